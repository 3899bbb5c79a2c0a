//! The memory that a window's ranks on one host, its *members*, share.
//!
//! It holds a table with an entry for every rank of the window, then each member's locks, and then
//! the members' parts of an allocated window. So a host keeps the table once.

use std::fs::File;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use bytemuck::{Pod, Zeroable};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use swath_transport::Mapping;

use super::lock::{Lock, LockHead};
use super::spin_lock::{Locker, SpinLock};
use crate::error::{Error, ErrorClass, Result};

/// Locks of different members lie this far apart, and so share no cache line.
const LINE: usize = 128;

/// What a host knows of one rank's part of the window.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub(super) size: u64,
    /// The bytes in a unit of displacement.
    pub(super) unit: u64,
    /// For a member: its offset in the segment if it was allocated, or else its own address for it.
    /// For another rank, the address that goes with `key`.
    pub(super) place: u64,
    /// For RDMA, or [`Entry::NO_KEY`].
    pub(super) key: u64,
    /// Its position among the members, or [`Entry::ELSEWHERE`].
    pub(super) member: u64,
}

impl Entry {
    pub(super) const ELSEWHERE: u64 = u64::MAX;
    pub(super) const NO_KEY: u64 = u64::MAX;

    #[inline(always)]
    pub(super) fn member(&self) -> Option<usize> {
        (self.member != Self::ELSEWHERE).then_some(self.member as usize)
    }

    /// A displacement in bytes, if the `span` around it lies in this part.
    #[inline(always)]
    pub(super) fn locate(&self, displacement: i64, span: Range<isize>) -> Option<i64> {
        let start = u64::try_from(displacement).ok()?.checked_mul(self.unit)?;
        start.checked_add_signed(span.start as i64)?;
        (start.checked_add_signed(span.end as i64)? <= self.size).then_some(start as i64)
    }
}

/// A member's locks. The claims of its window lock follow, and then, on a line that only the member
/// writes, the counts of its unlocked accesses.
#[repr(C)]
pub(super) struct Locks {
    pub(super) accumulates: SpinLock,
    /// Accumulates on the member hold that lock, and no longer use the processor's atomics.
    pub(super) needs_lock: AtomicBool,
    /// The member has taken its memory back.
    pub(super) is_withdrawn: AtomicBool,
    window: LockHead,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    ranks: usize,
    members: usize,
    first_locks: usize,
    locks_stride: usize,
}

impl Geometry {
    pub(super) fn new(ranks: usize, members: usize) -> Self {
        let first_locks = (ranks * size_of::<Entry>()).next_multiple_of(LINE);
        let locks_stride = (size_of::<Locks>() + members + 1).next_multiple_of(LINE) + LINE;
        Self { ranks, members, first_locks, locks_stride }
    }

    /// Where the table and the locks end.
    pub(super) fn end(&self) -> usize {
        self.first_locks + self.members * self.locks_stride
    }
}

pub(super) struct Segment {
    _reservation: Mapping,
    base: NonNull<u8>,
    geometry: Geometry,
    /// The members' ranks in the job.
    members: Box<[u32]>,
}

// SAFETY: the table is constant, the locks are atomics, and the rest is reached by raw pointers.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Maps `length` bytes of `file`, or of private memory, at a multiple of `alignment`.
    pub(super) fn map(
        file: Option<&File>,
        (length, alignment): (usize, usize),
        ranks: usize,
        members: Box<[u32]>,
    ) -> Result<Self> {
        let geometry = Geometry::new(ranks, members.len());
        assert!(length >= geometry.end() && alignment >= rustix::param::page_size());
        let no_memory = |cause: String| Error::new(ErrorClass::NoMemory, cause);
        let reservation = Mapping::private(length.saturating_add(alignment))
            .map_err(|cause| no_memory(cause.to_string()))?;
        // SAFETY: the reservation is longer by `alignment`.
        let base = unsafe { reservation.base().add(reservation.base().align_offset(alignment)) };
        if let Some(file) = file {
            let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
            // SAFETY: this replaces only a part of the reservation, which nothing has used.
            unsafe { mmap(base.as_ptr().cast(), length, rights, flags | MapFlags::FIXED, file, 0) }
                .map_err(|cause| no_memory(format!("cannot map {length} bytes: {cause}")))?;
        }
        Ok(Self { _reservation: reservation, base, geometry, members })
    }

    /// # Safety
    /// No member reads the table meanwhile.
    pub(super) unsafe fn fill_table(&self, entries: impl Iterator<Item = Entry>) {
        for (rank, entry) in (0..self.geometry.ranks).zip(entries) {
            // SAFETY: the table has an entry for each rank, and the caller has it alone.
            unsafe { self.base.cast::<Entry>().add(rank).write(entry) };
        }
    }

    #[inline(always)]
    pub(super) fn table(&self) -> &[Entry] {
        // SAFETY: the segment starts with the table, which is not written while it is read.
        unsafe { slice::from_raw_parts(self.base.as_ptr().cast(), self.geometry.ranks) }
    }

    #[inline(always)]
    pub(super) fn at(&self, offset: u64) -> *mut u8 {
        self.base.as_ptr().wrapping_add(offset as usize)
    }

    pub(super) fn members(&self) -> &[u32] {
        &self.members
    }

    #[inline(always)]
    fn locks_at(&self, member: usize) -> NonNull<Locks> {
        let Geometry { members, first_locks, locks_stride, .. } = self.geometry;
        assert!(member < members);
        // SAFETY: the geometry has a stride for each member.
        unsafe { self.base.add(first_locks + member * locks_stride).cast() }
    }

    #[inline(always)]
    pub(super) fn locks(&self, member: usize) -> &Locks {
        // SAFETY: the locks are atomics that are valid as zeros.
        unsafe { self.locks_at(member).as_ref() }
    }

    #[inline(always)]
    pub(super) fn unlocked_accesses(&self, member: usize) -> &[AtomicU32; 2] {
        // SAFETY: the stride's last line is for these atomics, which are valid as zeros.
        unsafe { self.locks_at(member).byte_add(self.geometry.locks_stride - LINE).cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn window_lock<'a>(&'a self, member: usize, locker: Locker<'a>) -> Lock<'a> {
        // SAFETY: the stride has room for the claims, which are atomics that are valid as zeros.
        let claims: &[AtomicU8] = unsafe {
            let first = self.locks_at(member).add(1).cast().as_ptr();
            slice::from_raw_parts(first, self.geometry.members + 1)
        };
        Lock { head: &self.locks(member).window, claims, locker }
    }

    /// Releases the claims of the members that have ended. Returns the job rank of a holder that
    /// counts as lost but still runs, and so keeps the lock.
    #[cold]
    pub(super) fn drop_lost_claims(&self, lock: Lock) -> Option<u32> {
        let mut lost_holder = None;
        for (claimant, &rank) in self.members.iter().enumerate() {
            let Some(departure) = lock.locker.engine.departures.of(rank) else { continue };
            if lock.locker.has_ended(claimant) {
                lock.release(claimant);
            } else if departure.loss.is_some() && lock.is_held_by(claimant) {
                lost_holder = Some(rank);
            }
        }
        lost_holder
    }
}
