//! Which epochs this rank has open on a window, and which calls they allow.
//!
//! A fence opens an epoch only if an operation follows it. Until then, any other epoch may begin.

use std::cell::UnsafeCell;
use std::fmt::Display;
use std::sync::Mutex;

use swath_progress::{Handle, is_only_caller};

use crate::error::{Error, ErrorClass, Result};

/// Whether an epoch has really taken its locks. Under `MPI_MODE_NOCHECK` it has not.
pub(super) type IsAcquired = bool;

/// A tag of its own is quicker to test than one that the compiler packs into the vector.
#[derive(Default)]
#[repr(u8)]
enum AccessEpoch {
    #[default]
    None,
    Fence {
        is_used: bool,
    },
    /// The targets, in ascending order.
    Start(Vec<u32>),
    LockAll(IsAcquired),
}

#[derive(Default)]
struct State {
    access: AccessEpoch,
    /// By ascending rank. Empty unless `access` is `None`.
    locks: Vec<(u32, IsAcquired)>,
    /// During an exposure epoch, the receives by which its origins say that they have completed.
    exposure: Option<Vec<Handle>>,
}

#[derive(Default)]
pub(super) struct Epochs {
    mutex: Mutex<()>,
    state: UnsafeCell<State>,
}

// SAFETY: one thread at a time reaches the state; see `with`.
unsafe impl Sync for Epochs {}

#[cold]
fn misordered(cause: impl Display) -> Error {
    Error::new(ErrorClass::WindowSync, cause.to_string())
}

impl State {
    /// Where the lock on `target` is listed, or else where it belongs.
    #[inline(always)]
    fn find_lock(&self, target: u32) -> Result<usize, usize> {
        self.locks.binary_search_by_key(&target, |&(rank, _)| rank)
    }

    #[inline(always)]
    fn is_locked(&self, target: Option<u32>) -> bool {
        matches!(self.access, AccessEpoch::LockAll(_))
            || target.map_or(!self.locks.is_empty(), |it| self.find_lock(it).is_ok())
    }

    #[inline(always)]
    fn admit(&mut self, target: u32) -> bool {
        match &mut self.access {
            AccessEpoch::LockAll(_) => true,
            AccessEpoch::None => self.find_lock(target).is_ok(),
            AccessEpoch::Start(targets) => targets.binary_search(&target).is_ok(),
            AccessEpoch::Fence { is_used } => {
                *is_used = true;
                true
            }
        }
    }

    /// Fails if an access epoch is open, other than the locks of single ranks.
    #[inline]
    fn check_only_locks(&self) -> Result<()> {
        match self.access {
            AccessEpoch::None | AccessEpoch::Fence { is_used: false } => Ok(()),
            AccessEpoch::Fence { .. } => Err(misordered("operations are waiting for a fence")),
            AccessEpoch::Start(_) => Err(misordered("an epoch has been started and not completed")),
            AccessEpoch::LockAll(_) => Err(misordered("all ranks of the window are locked")),
        }
    }

    fn check_no_access(&self) -> Result<()> {
        match self.locks.first() {
            Some((rank, _)) => Err(misordered(format_args!("rank {rank} is still locked"))),
            None => self.check_only_locks(),
        }
    }

    fn check_no_exposure(&self) -> Result<()> {
        match self.exposure {
            Some(_) => Err(misordered("an epoch has been posted and not waited for")),
            None => Ok(()),
        }
    }
}

impl Epochs {
    /// Every operation comes through here, so a program with one thread skips the mutex.
    #[inline(always)]
    fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let _guard = (!is_only_caller()).then(|| self.mutex.lock().expect("not poisoned"));
        // SAFETY: only the program's calls come here. We hold the mutex or are the only one, and no
        // `act` polls or runs the program's code.
        act(unsafe { &mut *self.state.get() })
    }

    /// [`Epochs::with`] for a fast path. `None` if it would need the mutex.
    #[inline(always)]
    fn without_mutex<T>(&self, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        // SAFETY: as in `with`.
        if is_only_caller() { Some(act(unsafe { &mut *self.state.get() })) } else { None }
    }

    /// For an operation on `target`.
    #[inline(always)]
    pub(super) fn admit(&self, target: u32) -> Result<()> {
        #[cold]
        fn refusal(target: u32) -> Error {
            misordered(format_args!("no epoch is open that reaches rank {target}"))
        }
        self.with(|state| state.admit(target)).then_some(()).ok_or_else(|| refusal(target))
    }

    /// The fast path of [`Epochs::admit`].
    #[inline(always)]
    pub(super) fn admit_fast(&self, target: u32) -> Option<()> {
        self.without_mutex(
            #[inline(always)]
            |state| state.admit(target),
        )?
        .then_some(())
    }

    pub(super) fn check_none_open(&self) -> Result<()> {
        self.with(|state| state.check_no_access().and(state.check_no_exposure()))
    }

    pub(super) fn fence(&self, is_last: bool) -> Result<()> {
        self.with(|state| {
            if !matches!(state.access, AccessEpoch::Fence { .. }) {
                state.check_no_access()?;
            }
            state.check_no_exposure()?;
            state.access =
                if is_last { AccessEpoch::None } else { AccessEpoch::Fence { is_used: false } };
            Ok(())
        })
    }

    pub(super) fn start(&self, mut targets: Vec<u32>) -> Result<()> {
        targets.sort_unstable();
        self.with(|it| it.check_no_access().map(|()| it.access = AccessEpoch::Start(targets)))
    }

    /// Returns the targets.
    pub(super) fn complete(&self) -> Result<Vec<u32>> {
        self.with(|state| match std::mem::take(&mut state.access) {
            AccessEpoch::Start(targets) => Ok(targets),
            other => {
                state.access = other;
                Err(misordered("no epoch has been started"))
            }
        })
    }

    pub(super) fn post(&self) -> Result<()> {
        self.with(|state| {
            state.check_no_exposure()?;
            if matches!(state.access, AccessEpoch::Fence { .. }) {
                state.check_only_locks()?;
                state.access = AccessEpoch::None;
            }
            state.exposure = Some(Vec::new());
            Ok(())
        })
    }

    /// Makes the exposure epoch wait for these receives.
    pub(super) fn expose(&self, receives: Vec<Handle>) {
        self.with(|state| state.exposure = Some(receives));
    }

    /// Ends the exposure epoch, and gives its receives to the caller.
    pub(super) fn end_exposure(&self) -> Result<Vec<Handle>> {
        self.with(|it| it.exposure.take()).ok_or_else(|| misordered("no epoch has been posted"))
    }

    #[inline]
    pub(super) fn lock(&self, target: u32, is_acquired: IsAcquired) -> Result<()> {
        self.with(|state| {
            state.check_only_locks()?;
            let Err(position) = state.find_lock(target) else {
                return Err(misordered(format_args!("rank {target} is already locked")));
            };
            state.access = AccessEpoch::None;
            state.locks.insert(position, (target, is_acquired));
            Ok(())
        })
    }

    /// Fails unless `target` is locked by itself.
    #[inline]
    pub(super) fn lock_on(&self, target: u32) -> Result<IsAcquired> {
        self.with(|state| state.find_lock(target).ok().map(|position| state.locks[position].1))
            .ok_or_else(|| misordered(format_args!("rank {target} has not been locked by itself")))
    }

    /// Only now may another thread claim the same lock.
    #[inline]
    pub(super) fn unlock(&self, target: u32) {
        self.with(|state| _ = state.find_lock(target).map(|position| state.locks.remove(position)));
    }

    /// The fast path of [`Epochs::lock`], where no epoch is open. `acquire` may still decline.
    #[inline(always)]
    pub(super) fn lock_fast(
        &self,
        target: u32,
        acquire: impl FnOnce() -> Option<()>,
    ) -> Option<()> {
        self.without_mutex(
            #[inline(always)]
            |State { access, locks, .. }| {
                (matches!(access, AccessEpoch::None) && locks.is_empty()).then_some(())?;
                acquire().map(|()| locks.push((target, true)))
            },
        )?
    }

    /// The fast path of [`Epochs::unlock`], for the highest rank that is locked. `release` may still
    /// decline.
    #[inline(always)]
    pub(super) fn unlock_fast(
        &self,
        target: u32,
        release: impl FnOnce() -> Option<()>,
    ) -> Option<()> {
        self.without_mutex(
            #[inline(always)]
            |State { locks, .. }| {
                (locks.last() == Some(&(target, true))).then_some(())?;
                release().map(|()| _ = locks.pop())
            },
        )?
    }

    pub(super) fn lock_all(&self, is_acquired: IsAcquired) -> Result<()> {
        self.with(|it| it.check_no_access().map(|()| it.access = AccessEpoch::LockAll(is_acquired)))
    }

    pub(super) fn lock_on_all(&self) -> Result<IsAcquired> {
        self.with(|state| match state.access {
            AccessEpoch::LockAll(is_acquired) => Ok(is_acquired),
            _ => Err(misordered("the ranks have not all been locked together")),
        })
    }

    pub(super) fn unlock_all(&self) {
        self.with(|state| state.access = AccessEpoch::None);
    }

    /// The fast path of [`Epochs::check_locked`].
    #[inline(always)]
    pub(super) fn check_locked_fast(&self, target: u32) -> Option<()> {
        self.without_mutex(|state| state.is_locked(Some(target)))?.then_some(())
    }

    /// For a flush of one target, or of all that are locked.
    #[inline(always)]
    pub(super) fn check_locked(&self, target: Option<u32>) -> Result<()> {
        match (self.with(|state| state.is_locked(target)), target) {
            (true, _) => Ok(()),
            (false, Some(rank)) => Err(misordered(format_args!("rank {rank} is not locked"))),
            (false, None) => Err(misordered("no rank is locked")),
        }
    }
}
