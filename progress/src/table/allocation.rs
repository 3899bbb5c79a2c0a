//! Taking slots for requests, and giving them back.

use std::sync::atomic::Ordering::Relaxed;

use super::slot::Upkeep;
use super::{Phase, Table};
use crate::sync::Threads;
use crate::{Ending, Handle, Kind, LANES, Operation, Outcome};

/// Slots that a lane takes at a time, so that neighbours in memory serve the same lane.
const BLOCK: u32 = 64;

impl Table {
    /// `None` when the table is full.
    #[inline(always)]
    pub(crate) fn allocate(
        &self,
        kind: Kind,
        operation: Operation,
        phase: Phase,
    ) -> Option<Handle> {
        let pool = operation.channel.context.lane();
        let index =
            self.take_free(Threads::now(), pool).or_else(|| self.allocate_elsewhere(pool))?;
        // SAFETY: the slot has just been taken.
        Some(unsafe { self.fill(index, pool, kind, operation, phase) })
    }

    /// A slot that has been used before, if `pool` has one.
    #[inline(always)]
    pub(crate) fn take_free(&self, threads: Threads, pool: usize) -> Option<u32> {
        self.pools[pool % LANES].pop(threads, &self.entries)
    }

    /// # Safety
    /// The caller has taken the slot, and it holds no request.
    #[inline(always)]
    pub(crate) unsafe fn give_free(&self, threads: Threads, pool: usize, index: u32) {
        self.pools[pool % LANES].push(threads, &self.entries, index);
    }

    /// Makes a request of a slot that returns to `pool`.
    ///
    /// # Safety
    /// As for [`Table::give_free`].
    #[inline(always)]
    pub(crate) unsafe fn fill(
        &self,
        index: u32,
        pool: usize,
        kind: Kind,
        operation: Operation,
        phase: Phase,
    ) -> Handle {
        let (slot, entry) = (self.slot(index), self.entry(index));
        // A claim gets its region later.
        let is_plain = !matches!(kind, Kind::External | Kind::Claim)
            && operation.region.as_contiguous().is_some();
        // SAFETY: the caller's promise.
        unsafe { (*slot.operation.get()).write(operation) };
        slot.kind.set(kind);
        slot.upkeep.set(if is_plain { Upkeep::None } else { Upkeep::Drops });
        slot.pool.set(pool as u8);
        let handle = entry.handle(index);
        entry.set(handle, phase);
        handle
    }

    #[cold]
    fn allocate_elsewhere(&self, pool: usize) -> Option<u32> {
        let limit = self.limit;
        let block_end = |start: u32| (start < limit).then(|| limit.min(start + BLOCK));
        let Ok(start) = self.untouched.fetch_update(Relaxed, Relaxed, block_end) else {
            return self.pools.iter().find_map(|other| other.pop(Threads::now(), &self.entries));
        };
        (start + 1..block_end(start)?)
            .rev()
            .for_each(|at| self.pools[pool].push(Threads::now(), &self.entries, at));
        Some(start)
    }

    /// Ends a finished request: a persistent one becomes idle, and any other is released.
    /// True if it lives on.
    ///
    /// # Safety
    /// The caller holds `handle`, and has seen it finished.
    #[inline(always)]
    pub unsafe fn retire(&self, handle: Handle) -> bool {
        let is_persistent = self.is_persistent(handle);
        if is_persistent {
            self.entry(handle.index()).set(handle, Phase::Idle);
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.release(handle) };
        }
        is_persistent
    }

    /// Releases a request that has finished well and leaves nothing to tidy up, as most do.
    /// `None`, and nothing has changed, for any other handle.
    ///
    /// # Safety
    /// The caller holds `handle`, if it is live.
    #[inline(always)]
    pub unsafe fn take_plain(&self, handle: Handle) -> Option<Outcome> {
        let (index, slot) = (handle.index(), self.slot(handle.index()));
        if !self.entry(index).is_simply_done(handle) {
            return None;
        }
        let outcome = slot.outcome();
        let is_plain = outcome.ending == Ending::Done && slot.upkeep.get() == Upkeep::None;
        if is_plain {
            // SAFETY: the caller's promise, and there is nothing to drop.
            unsafe { self.vacate(handle) };
        }
        is_plain.then_some(outcome)
    }

    /// # Safety
    /// The caller holds `handle`, which is idle or finished and on no ready list, and gives it up.
    #[inline]
    pub unsafe fn release(&self, handle: Handle) {
        let (index, slot) = (handle.index(), self.slot(handle.index()));
        // SAFETY: the slot is the caller's, and these are set while it is live.
        unsafe {
            let region = std::ptr::read(&self.operation_at(index).region);
            let attachment = (slot.kind.get() == Kind::External)
                .then(|| (*self.annexes[index as usize].attachment.get()).assume_init_read());
            self.vacate(handle);
            drop((region, attachment));
        }
    }

    /// # Safety
    /// As for [`Table::release`]. The region and any attachment are forgotten.
    #[inline(always)]
    unsafe fn vacate(&self, handle: Handle) {
        // SAFETY: the caller's promise.
        unsafe {
            match Threads::one() {
                Some(one) => self.vacate_for(one, handle),
                None => self.vacate_among_threads(handle),
            }
        }
    }

    /// # Safety
    /// As for [`Table::vacate`].
    #[cold]
    #[inline(never)]
    unsafe fn vacate_among_threads(&self, handle: Handle) {
        // SAFETY: the caller's promise.
        unsafe { self.vacate_for(Threads { is_one: false }, handle) }
    }

    /// # Safety
    /// As for [`Table::vacate`].
    #[inline(always)]
    unsafe fn vacate_for(&self, threads: Threads, handle: Handle) {
        let index = handle.index();
        self.entry(index).set(handle.next(), Phase::Invalid);
        // SAFETY: the slot is the caller's until it is given back.
        unsafe {
            let channel = std::ptr::read(&self.operation_at(index).channel);
            self.give_free(threads, self.slot(index).pool.get().into(), index);
            channel.drop_for(threads);
        }
    }
}
