//! The commonest operations on memory that this process can load and store. Each applies the rules
//! of its general form, but makes no error: on `None`, the caller must use that form.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence, fence};

use swath_datatype::{Basic, Predefined, Region};

use super::atomic;
use super::effect::adds_integers;
use super::lock::LockKind;
use super::raw_window::RawWindow;

/// A full fence, given that an atomic update follows. On x86-64 that is one itself.
#[inline(always)]
fn fence_before_update() {
    if cfg!(target_arch = "x86_64") { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

impl RawWindow {
    /// The target's position on this host and its `length` adjacent bytes, if they may be accessed.
    #[inline(always)]
    fn reach_fast(&self, rank: usize, displacement: i64, length: usize) -> Option<(usize, Region)> {
        let entry = self.member.segment.table().get(rank)?;
        let (member, base) = (entry.member()?, self.base_of(rank, entry)?);
        // The parts of a dynamic window are empty, so its operations end here.
        let start = entry.locate(displacement, 0..length as isize).filter(|_| length > 0)?;
        self.channel.engine.departures.is_empty().then_some(())?;
        self.epochs.admit_fast(rank as u32)?;
        // SAFETY: the bytes lie in the target's part of the window.
        Some((member, unsafe { Region::contiguous(base.wrapping_offset(start as isize), length) }))
    }

    /// A put whose two buffers are contiguous and equally long.
    #[inline(always)]
    pub fn put_fast(&self, operand: &Region, rank: usize, displacement: i64) -> Option<()> {
        let (_, target) = self.reach_fast(rank, displacement, operand.len())?;
        operand.copy_to(&target);
        Some(())
    }

    /// The same for a get.
    #[inline(always)]
    pub fn get_fast(&self, result: &Region, rank: usize, displacement: i64) -> Option<()> {
        let (_, target) = self.reach_fast(rank, displacement, result.len())?;
        target.copy_to(result);
        Some(())
    }

    /// The same for a fetch-and-op that adds to a counter. Both regions hold one `unit`.
    #[inline(always)]
    pub fn fetch_and_op_fast(
        &self,
        (operation, unit): (Predefined, Basic),
        [operand, result]: [&Region; 2],
        (rank, displacement): (usize, i64),
    ) -> Option<()> {
        let (member, target) = self.reach_fast(rank, displacement, result.len())?;
        let word = atomic::word_at(unit, &target).filter(|_| adds_integers(operation, unit))?;
        let _guard = self.member.allow_atomic(member)?;
        // SAFETY: that is the word, and the guard keeps other accumulates to atomics.
        unsafe { atomic::add(word, operand, result) };
        Some(())
    }

    /// A lock that can be granted at once.
    #[inline(always)]
    pub fn lock_fast(&self, rank: u32, kind: LockKind) -> Option<()> {
        let lock = self.near_lock(rank).filter(|_| self.channel.engine.departures.is_empty())?;
        self.epochs.lock_fast(
            rank,
            #[inline(always)]
            || lock.request_fast(self.member.position, kind),
        )
    }

    /// An unlock that nobody waits for, on a window whose operations are all loads and stores.
    #[inline(always)]
    pub fn unlock_fast(&self, rank: u32) -> Option<()> {
        (!self.is_served).then_some(())?;
        self.attend_to_others();
        fence_before_update(); // the release starts with one
        let lock = self.near_lock(rank).filter(|_| self.channel.engine.departures.is_empty())?;
        self.epochs.unlock_fast(
            rank,
            #[inline(always)]
            || lock.release_fast(self.member.position),
        )
    }

    /// A flush of a window whose operations are all loads and stores.
    #[inline(always)]
    pub fn flush_fast(&self, rank: usize) -> Option<()> {
        (!self.is_served && rank < self.member.segment.table().len()).then_some(())?;
        self.epochs.check_locked_fast(rank as u32)?;
        self.finish_direct();
        self.channel.engine.departures.is_empty().then_some(())
    }
}
