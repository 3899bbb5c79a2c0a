//! Where everything lies in the host's file: the directory, the rings and then the shuttles.

use std::ptr::NonNull;

use super::LANES;
use super::alarm::Alarm;
use super::ring::{Freed, LINE, Parts, Slot};
use crate::sync::{AtomicU32, AtomicU64};

/// The most ranks on one host.
pub(super) const MEMBER_LIMIT: usize = 4096;

/// The start of the directory, which a [`Member`] for each rank follows.
#[repr(C, align(128))]
pub(super) struct Roster {
    /// Grows whenever a member's fate is settled.
    pub(super) departures: AtomicU32,
}

#[repr(C, align(128))]
pub(super) struct Member {
    /// Read after every send, so nothing that changes often shares its line.
    pub(super) alarm: Alarm,
    pub(super) fate: AtomicU32,
    pub(super) bell: AtomicU64,
    pub(super) doors: [Door; LANES],
}

/// Where senders whose rings a lane does not poll ask for its attention.
#[repr(C, align(128))]
pub(super) struct Door {
    pub(super) knocked: AtomicU32,
    /// One bit for each member.
    pub(super) callers: [AtomicU64; MEMBER_LIMIT / 64],
}

/// The start of a ring, which its slots and then its data area follow.
#[repr(C, align(128))]
pub(super) struct RingHead {
    /// Zero while the next frame must be announced at the consumer's door.
    pub(super) polled: AtomicU32,
    freed: Freed,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    members: usize,
    slot_count: usize,
    data_bytes: usize,
    /// Of each of a pair's two shuttles; zero for none.
    pub(super) shuttle_bytes: usize,
}

fn whole_pages(bytes: usize) -> usize {
    bytes.next_multiple_of(rustix::param::page_size())
}

impl Geometry {
    /// Long rings let a stream run further ahead; short ones keep a lane's all-to-all in 16 MiB.
    pub(super) fn new(members: usize) -> Self {
        let (slot_count, data_kib, shuttle_kib) = match members {
            ..=4 => (512, 1024, 1024),
            5..=16 => (512, 256, 128),
            17..=64 => (128, 64, 0),
            _ => (64, 16, 0),
        };
        // A message may start anywhere in the first line.
        let shuttle_bytes = if shuttle_kib > 0 { (shuttle_kib << 10) + LINE } else { 0 };
        Self { members, slot_count, data_bytes: data_kib << 10, shuttle_bytes }
    }

    pub(super) fn directory_bytes(self) -> usize {
        whole_pages(size_of::<Roster>() + self.members * size_of::<Member>())
    }

    pub(super) fn ring_bytes(self) -> usize {
        whole_pages(size_of::<RingHead>() + self.slot_count * size_of::<Slot>() + self.data_bytes)
    }

    pub(super) fn ring_offset(self, lane: usize, from: usize, to: usize) -> u64 {
        let rings_before = (lane * self.members + to) * self.members + from;
        self.directory_bytes() as u64 + rings_before as u64 * self.ring_bytes() as u64
    }

    /// The same from either of the two members.
    pub(super) fn shuttle_offset(self, lane: usize, one: usize, other: usize) -> u64 {
        let before = (lane * self.members + one.min(other)) * self.members + one.max(other);
        self.ring_offset(LANES, 0, 0) + before as u64 * whole_pages(2 * self.shuttle_bytes) as u64
    }

    pub(super) fn file_bytes(self) -> u64 {
        self.shuttle_offset(LANES, 0, 0)
    }

    /// # Safety
    /// `head` starts a mapping of [`Geometry::ring_bytes`].
    pub(super) unsafe fn ring_parts(self, head: NonNull<RingHead>) -> Parts {
        // SAFETY: `ring_bytes` counts the head, the slots and the data.
        let (freed, slots, data) = unsafe {
            let slots = head.add(1).cast::<Slot>();
            (NonNull::from(&head.as_ref().freed), slots, slots.add(self.slot_count).cast())
        };
        let (slot_count, data_bytes) = (self.slot_count as u64, self.data_bytes as u64);
        Parts { freed, slots, slot_count, data, data_bytes }
    }
}
