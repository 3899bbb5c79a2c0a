//! The lock of `MPI_Win_lock` on one rank, in memory that its host shares.
//!
//! Each *claimant* has a byte that says what it holds or waits for. The claimants are the host's
//! ranks, and last the target's server, which stands for all the ranks elsewhere. Nobody overtakes
//! a waiter, and the lock passes round the waiters in turn, so none starves.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use super::spin_lock::{Locker, SpinGuard, SpinLock};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

// The bits of a claim.
const WAITS: u8 = 1;
const HOLDS: u8 = 2;
const EXCLUSIVE: u8 = 4;

impl LockKind {
    #[inline(always)]
    fn bit(self) -> u8 {
        if self == Self::Exclusive { EXCLUSIVE } else { 0 }
    }
}

/// Valid as zeros. Only the holder of `guard` changes the other fields, or a claim.
#[repr(C)]
pub(super) struct LockHead {
    guard: SpinLock,
    holders: AtomicU32,
    waiters: AtomicU32,
    /// The claimant whose turn is next.
    turn: AtomicU32,
    is_exclusive: AtomicBool,
}

#[derive(Clone, Copy)]
pub(super) struct Lock<'a> {
    pub(super) head: &'a LockHead,
    pub(super) claims: &'a [AtomicU8],
    pub(super) locker: Locker<'a>,
}

fn add(count: &AtomicU32, change: i32) {
    count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
}

impl Lock<'_> {
    /// The claimant that stands for the ranks on other hosts.
    pub(super) fn server(&self) -> usize {
        self.claims.len() - 1
    }

    /// Acquires the last holder's release.
    #[inline]
    pub(super) fn is_held_by(&self, claimant: usize) -> bool {
        self.claims[claimant].load(Acquire) & HOLDS != 0
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        self.head.waiters.load(Relaxed) != 0
    }

    /// Takes the lock for a claimant that has no claim, or makes it a waiter.
    #[inline]
    pub(super) fn request(&self, claimant: usize, kind: LockKind) {
        let _guard = self.guard();
        if !self.grant_if_free(claimant, kind) {
            self.claims[claimant].store(WAITS | kind.bit(), Relaxed);
            add(&self.head.waiters, 1);
        }
    }

    /// The fast path of [`Lock::request`]. `None` if the claimant would have to wait.
    #[inline(always)]
    pub(super) fn request_fast(&self, claimant: usize, kind: LockKind) -> Option<()> {
        let _guard = self.head.guard.try_lock(self.locker)?;
        self.grant_if_free(claimant, kind).then_some(())
    }

    /// Ends a claim, granted or not. True if the server has got the lock, and must be told.
    #[inline]
    pub(super) fn release(&self, claimant: usize) -> bool {
        let _guard = self.guard();
        self.end_claim(claimant);
        self.has_waiters() && self.pass_on()
    }

    /// The fast path of [`Lock::release`]. `None` if another claimant is busy or waiting.
    #[inline(always)]
    pub(super) fn release_fast(&self, claimant: usize) -> Option<()> {
        let _guard = self.head.guard.try_lock(self.locker)?;
        (!self.has_waiters()).then(|| self.end_claim(claimant))
    }

    #[inline(always)]
    fn grant_if_free(&self, claimant: usize, kind: LockKind) -> bool {
        let is_free = !self.has_waiters() && self.admits(kind.bit());
        is_free.then(|| self.grant(claimant, kind.bit())).is_some()
    }

    #[inline(always)]
    fn end_claim(&self, claimant: usize) {
        let claim = self.claims[claimant].load(Relaxed);
        self.claims[claimant].store(0, Relaxed);
        add(&self.head.holders, -i32::from(claim & HOLDS != 0));
        add(&self.head.waiters, -i32::from(claim & WAITS != 0));
    }

    #[inline]
    fn admits(&self, kind: u8) -> bool {
        self.head.holders.load(Relaxed) == 0 || kind == 0 && !self.head.is_exclusive.load(Relaxed)
    }

    #[inline]
    fn grant(&self, claimant: usize, kind: u8) {
        add(&self.head.holders, 1);
        self.head.is_exclusive.store(kind == EXCLUSIVE, Relaxed);
        self.claims[claimant].store(HOLDS | kind, Release);
    }

    /// Grants the lock to the waiters in turn, up to the first that it cannot admit.
    fn pass_on(&self) -> bool {
        let (count, first) = (self.claims.len(), self.head.turn.load(Relaxed) as usize);
        let mut has_granted_server = false;
        for claimant in (first..first + count).map(|position| position % count) {
            let claim = self.claims[claimant].load(Relaxed);
            if claim & WAITS == 0 {
                continue;
            }
            if !self.admits(claim & EXCLUSIVE) {
                break;
            }
            add(&self.head.waiters, -1);
            self.head.turn.store(((claimant + 1) % count) as u32, Relaxed);
            self.grant(claimant, claim & EXCLUSIVE);
            has_granted_server |= claimant == self.server();
        }
        has_granted_server
    }

    #[inline]
    fn guard(&self) -> SpinGuard<'_> {
        let guard = self.head.guard.lock(self.locker);
        if guard.is_inherited {
            self.recount();
        }
        guard
    }

    /// Makes the head agree with the claims again.
    #[cold]
    fn recount(&self) {
        let with = |bits| self.claims.iter().filter(|it| it.load(Relaxed) & bits == bits).count();
        self.head.holders.store(with(HOLDS) as u32, Relaxed);
        self.head.waiters.store(with(WAITS) as u32, Relaxed);
        self.head.is_exclusive.store(with(HOLDS | EXCLUSIVE) > 0, Relaxed);
        self.pass_on();
    }
}
