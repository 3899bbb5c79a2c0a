//! How this rank reaches the memory of the ranks on its host, its own included.
//!
//! Processor atomics and direct copies take no lock. Each runs under an [`Unlocked`] guard,
//! and only while a flag of its target allows it. Whoever sets that flag waits for the guards.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use rustix::thread::{MembarrierCommand, membarrier};
use swath_datatype::Region;
use swath_progress::{Engine, is_alone};

use super::atomic;
use super::effect::Effect;
use super::segment::Segment;
use super::spin_lock::Locker;
use super::waiting::Backoff;

#[derive(Clone)]
pub(super) struct Member {
    pub(super) segment: Arc<Segment>,
    /// This rank's position among the segment's members.
    pub(super) position: usize,
    pub(super) engine: &'static Engine,
    /// Every member has registered for `membarrier`.
    pub(super) has_membarrier: bool,
}

/// Each kind has its own count, so that long copies cannot hold up a wait for atomics.
#[derive(Clone, Copy)]
enum Kind {
    Atomic,
    Attach,
}

/// Counts one access that this rank is making with no lock.
pub(super) struct Unlocked<'a>(&'a AtomicU32);

impl Member {
    #[inline(always)]
    pub(super) fn locker(&self) -> Locker<'_> {
        Locker {
            engine: self.engine,
            position: self.position as u32,
            members: self.segment.members(),
        }
    }

    /// [`Effect::apply`] on the memory of the member at `position`, atomically if the effect asks.
    #[inline(always)]
    pub(super) fn apply(
        &self,
        position: usize,
        effect: &Effect,
        target: &Region,
        [operand, result]: [&Region; 2],
    ) {
        if !effect.is_atomic() {
            effect.apply(target, operand, result);
        } else if let Some(word) = atomic::word_at(effect.unit(target.len()), target)
            && let Some(_guard) = self.allow_atomic(position)
        {
            // SAFETY: that is the word, and the guard keeps other accumulates to atomics.
            unsafe { atomic::apply(effect, word, operand, result) }
        } else {
            self.apply_locked(position, effect, target, [operand, result]);
        }
    }

    /// Until the guard is gone, every accumulate on the member at `position` is a processor's
    /// atomic. `None` if they take its lock.
    #[inline(always)]
    pub(super) fn allow_atomic(&self, position: usize) -> Option<Unlocked<'_>> {
        self.unless(Kind::Atomic, &self.segment.locks(position).needs_lock)
    }

    /// Plain loads and stores are not atomic against the processor's atomics. So the first
    /// accumulate that needs them makes all later ones on that member take the lock.
    #[inline(never)]
    fn apply_locked(
        &self,
        position: usize,
        effect: &Effect,
        target: &Region,
        [operand, result]: [&Region; 2],
    ) {
        let locks = self.segment.locks(position);
        let guard = locks.accumulates.lock(self.locker());
        if guard.is_inherited || !locks.needs_lock.load(Relaxed) {
            self.set_and_wait(Kind::Atomic, &locks.needs_lock);
        }
        effect.apply(target, operand, result);
    }

    /// Keeps the member at `position` from taking its memory back. `None` if it has done so.
    #[inline]
    pub(super) fn hold_memory_of(&self, position: usize) -> Option<Unlocked<'_>> {
        self.unless(Kind::Attach, &self.segment.locks(position).is_withdrawn)
    }

    /// Returns once no member is using cross-memory attach on this rank, or will again.
    pub(super) fn withdraw_memory(&self) {
        self.set_and_wait(Kind::Attach, &self.segment.locks(self.position).is_withdrawn);
    }

    /// Whether the rare setter of a flag runs the fence for all, which spares each access its own.
    #[inline(always)]
    fn setter_fences(&self, kind: Kind) -> bool {
        self.has_membarrier && matches!(kind, Kind::Atomic)
    }

    /// Either this sees the flag, or [`Member::set_and_wait`] sees the count: all four steps are
    /// sequentially consistent, or the setter's `membarrier` makes them so.
    #[inline(always)]
    fn unless(&self, kind: Kind, flag: &AtomicBool) -> Option<Unlocked<'_>> {
        if flag.load(Relaxed) {
            return None;
        }
        let count = &self.segment.unlocked_accesses(self.position)[kind as usize];
        if self.setter_fences(kind) && is_alone() {
            count.store(count.load(Relaxed) + 1, Relaxed);
            compiler_fence(SeqCst);
        } else {
            count.fetch_add(1, SeqCst);
        }
        let guard = Unlocked(count);
        (!flag.load(SeqCst)).then_some(guard)
    }

    #[cold]
    fn set_and_wait(&self, kind: Kind, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        if self.setter_fences(kind) {
            membarrier(MembarrierCommand::GlobalExpedited).expect("it has been registered");
        }
        for (position, &rank) in self.segment.members().iter().enumerate() {
            let (count, mut backoff) =
                (&self.segment.unlocked_accesses(position)[kind as usize], Backoff::default());
            while count.load(SeqCst) != 0 && !self.engine.has_ended(rank) {
                if backoff.pause() {
                    self.engine.check_failures();
                }
            }
        }
    }
}

impl Drop for Unlocked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Only this process changes its count, so one thread needs no locked instruction.
        match is_alone() {
            true => self.0.store(self.0.load(Relaxed) - 1, Release),
            false => _ = self.0.fetch_sub(1, Release),
        }
    }
}
