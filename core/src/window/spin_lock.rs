//! A lock for short work, in memory that processes share. It names its holder, so that the others
//! can take it from one that has ended.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use swath_progress::Engine;

use super::waiting::Backoff;

const FREE: u32 = 0;

/// This process among those that share a lock. They may be of several jobs, so a lock names them by
/// their positions.
#[derive(Clone, Copy)]
pub(super) struct Locker<'a> {
    pub(super) engine: &'a Engine,
    pub(super) position: u32,
    /// The peer at each position.
    pub(super) members: &'a [u32],
}

impl Locker<'_> {
    pub(super) fn has_ended(self, position: usize) -> bool {
        self.engine.has_ended(self.members[position])
    }
}

/// Free as zeros. Otherwise each field is a position, plus one.
pub(super) struct SpinLock {
    holder: AtomicU32,
    /// One that has waited long. Nobody else takes the lock first, lest it starve.
    next: AtomicU32,
}

pub(super) struct SpinGuard<'a> {
    lock: &'a SpinLock,
    /// The last holder was lost, and may have left its work half done.
    pub(super) is_inherited: bool,
}

impl SpinLock {
    #[inline(always)]
    pub(super) fn lock(&self, locker: Locker) -> SpinGuard<'_> {
        self.try_lock(locker)
            .unwrap_or_else(|| SpinGuard { lock: self, is_inherited: self.wait(locker) })
    }

    /// `None` if it would have to wait.
    #[inline(always)]
    pub(super) fn try_lock(&self, locker: Locker) -> Option<SpinGuard<'_>> {
        let is_taken = self.next.load(Relaxed) == FREE && self.take_from(FREE, locker);
        is_taken.then(|| SpinGuard { lock: self, is_inherited: false })
    }

    /// Acquires the release of the last guard's drop.
    #[inline(always)]
    fn take_from(&self, holder: u32, locker: Locker) -> bool {
        self.holder.compare_exchange(holder, locker.position + 1, Acquire, Relaxed).is_ok()
    }

    /// Returns whether it was taken from a lost holder. This runs no waker.
    #[cold]
    fn wait(&self, locker: Locker) -> bool {
        let (own, mut backoff) = (locker.position + 1, Backoff::default());
        let replace_next = |old, new| _ = self.next.compare_exchange(old, new, Relaxed, Relaxed);
        loop {
            let is_tick = backoff.pause();
            if is_tick {
                locker.engine.check_failures();
            }
            let is_void = |who| who == FREE || is_tick && locker.has_ended(who as usize - 1);
            let (holder, next) = (self.holder.load(Relaxed), self.next.load(Relaxed));
            let may_take = next == own || is_void(next);
            if may_take && is_void(holder) && self.take_from(holder, locker) {
                replace_next(next, FREE);
                return holder != FREE;
            }
            if may_take && backoff.is_napping() {
                replace_next(next, own);
            }
        }
    }
}

impl Drop for SpinGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.holder.store(FREE, Release);
    }
}
