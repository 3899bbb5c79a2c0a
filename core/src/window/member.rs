//! How this rank reaches the memory of the ranks on its host, its own included.
//!
//! Processor atomics and cross-memory attach take no lock. Each runs under an [`Unlocked`] guard,
//! and only while a flag of its target allows it. Whoever sets that flag waits for the guards.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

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
        } else if let Some(word) = atomic::word_at(effect, target)
            && let Some(_guard) =
                self.unless(Kind::Atomic, &self.segment.locks(position).needs_lock)
        {
            // SAFETY: until the flag is set and the guard is gone, every accumulate comes this way.
            unsafe { atomic::apply(effect, (word, target.len()), operand, result) }
        } else {
            self.apply_locked(position, effect, target, [operand, result]);
        }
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

    /// Either this sees the flag, or [`Member::set_and_wait`] sees the count: all four steps are
    /// sequentially consistent.
    #[inline(always)]
    fn unless(&self, kind: Kind, flag: &AtomicBool) -> Option<Unlocked<'_>> {
        if flag.load(Relaxed) {
            return None;
        }
        let count = &self.segment.unlocked_accesses(self.position)[kind as usize];
        count.fetch_add(1, SeqCst);
        let guard = Unlocked(count);
        (!flag.load(SeqCst)).then_some(guard)
    }

    #[cold]
    fn set_and_wait(&self, kind: Kind, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        for (position, &rank) in self.segment.members().iter().enumerate() {
            let (count, mut backoff) =
                (&self.segment.unlocked_accesses(position)[kind as usize], Backoff::default());
            while count.load(SeqCst) != 0 && self.engine.departures.of(rank).is_none() {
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
