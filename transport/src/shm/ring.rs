//! A ring with one producer and one consumer, in memory that starts as zeros.
//!
//! Each frame takes a slot of one cache line, which holds a stamp, the header and, if it fits, the
//! payload. The stamp is the frame's sequence number. It is written last, and the consumer polls it.
//!
//! A longer payload goes to a separate data area, at a place that both ends work out from the
//! slots alone. Payload therefore never overwrites a stamp, and nothing is cleared between laps.
//!
//! While the consumer keeps up, the producer ends each lap of the data area early. The ring then
//! touches only its first pages, and those stay in the caches.

use std::cell::UnsafeCell;
use std::ops::ControlFlow;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::prefetch;
use crate::Header;
use crate::sync::{AtomicU32, AtomicU64};

pub(super) const LINE: usize = 64;
/// The longest payload that lies in its frame's slot.
pub const INLINE: usize = 40;
/// How many slots ahead the consumer prefetches. More would hide more of a cache miss, but would
/// pull lines away from the producer before it has written them.
const READ_AHEAD: u64 = 4;
/// The most payload that it prefetches while it waits. More would delay the producer (row latency/256).
const EXPECTED_BYTES: usize = 384;
/// The most frames that are read before their room is given back.
const RUN: u64 = 64;
/// After so many bytes the producer looks whether the ring is empty, which is a cache miss.
const SHORT_LAP: u64 = 16 << 10;
/// A flag in a slot's shape: the payload starts a new lap of the data area.
const STARTS_LAP: u32 = 1 << 31;
/// Close to the wrap, so that every busy ring exercises it, and more than a lap away, since an
/// unwritten slot holds zero.
const FIRST_STAMP: u32 = u32::MAX - 8192;

#[repr(C, align(64))]
pub(super) struct Slot {
    stamp: AtomicU32,
    /// The kind in the low byte, the payload's length above it, and [`STARTS_LAP`].
    shape: AtomicU32,
    words: [AtomicU64; 2],
    inline: UnsafeCell<[u8; INLINE]>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Slot>() == LINE);

impl Slot {
    /// The header words and the payload, if the frame is of `kind` and lies wholly in the slot.
    ///
    /// # Safety
    /// The frame has arrived, and is not freed while the payload is in use.
    #[inline(always)]
    unsafe fn as_short(&self, kind: u8) -> Option<([u64; 2], &[u8])> {
        // If the kind differs, the rotation puts its bits on top, and the length is too great.
        let length = (self.shape.load(Relaxed) ^ u32::from(kind)).rotate_right(8) as usize;
        // SAFETY: the producer leaves the slot alone until it is freed.
        let payload = unsafe { &*self.inline.get() }.get(..length)?;
        Some(([self.words[0].load(Relaxed), self.words[1].load(Relaxed)], payload))
    }
}

/// How much the consumer has finished with. The producer reads it when the ring looks full, and
/// once in a [`SHORT_LAP`].
#[repr(C, align(128))]
pub(super) struct Freed {
    slots: AtomicU64,
    bytes: AtomicU64,
}

/// Where a ring's parts lie. Both counts are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub(super) freed: NonNull<Freed>,
    pub(super) slots: NonNull<Slot>,
    pub(super) slot_count: u64,
    pub(super) data: NonNull<u8>,
    pub(super) data_bytes: u64,
}

/// What both ends keep: the ring, and how far this end has come in it.
#[derive(Clone)]
struct Cursor {
    parts: Parts,
    slot_mask: u64,
    slots: u64,
    bytes: u64,
}

// SAFETY: the parts are not tied to a thread, and each end is used through `&mut`.
unsafe impl Send for Cursor {}

impl Cursor {
    fn new(parts: Parts) -> Self {
        Self { parts, slot_mask: parts.slot_count - 1, slots: 0, bytes: 0 }
    }

    #[inline(always)]
    fn slot(&self) -> &Slot {
        self.slot_ahead(0)
    }

    #[inline(always)]
    fn slot_ahead(&self, distance: u64) -> &Slot {
        let position = (self.slots + distance) & self.slot_mask;
        // SAFETY: the position is below the count, and the parts outlive this end.
        unsafe { self.parts.slots.add(position as usize).as_ref() }
    }

    /// Up to [`RUN`] slots from the next on, as far as the ring's end.
    #[inline(always)]
    fn run(&self) -> &[Slot] {
        let position = self.slots & self.slot_mask;
        let count = RUN.min(self.parts.slot_count - position);
        // SAFETY: they lie below the count, and the parts outlive this end.
        unsafe { slice::from_raw_parts(self.parts.slots.add(position as _).as_ptr(), count as _) }
    }

    #[inline(always)]
    fn freed(&self) -> &Freed {
        // SAFETY: the parts outlive this end.
        unsafe { self.parts.freed.as_ref() }
    }

    #[inline(always)]
    fn stamp(&self) -> u32 {
        FIRST_STAMP.wrapping_add(self.slots as u32)
    }

    /// Whether the producer has published the next slot.
    #[inline(always)]
    fn has_frame(&self) -> bool {
        self.slot().stamp.load(Acquire) == self.stamp()
    }

    #[inline(always)]
    fn payload_limit(&self) -> usize {
        self.parts.data_bytes as usize / 4
    }

    /// Skips the rest of the data area, if any of it has been used in this lap.
    #[inline(always)]
    fn start_lap(&mut self) {
        self.bytes = (self.bytes + self.parts.data_bytes - 1) & !(self.parts.data_bytes - 1);
    }

    /// Where the next payload of `length` lies, and the byte cursor after it.
    /// It never straddles the end of the data area.
    #[inline(always)]
    fn place(&self, length: usize) -> (*mut u8, u64) {
        if length <= INLINE {
            return (self.slot().inline.get().cast(), self.bytes);
        }
        assert!(length <= self.payload_limit());
        let span = length.next_multiple_of(LINE) as u64;
        let mask = self.parts.data_bytes - 1;
        let fits = (self.bytes & mask) + span <= self.parts.data_bytes;
        let start = if fits { self.bytes } else { (self.bytes | mask) + 1 };
        (self.parts.data.as_ptr().wrapping_add((start & mask) as usize), start + span)
    }
}

pub(super) struct Producer {
    at: Cursor,
    /// How far the cursors may go, as last learned from the consumer.
    slot_limit: u64,
    byte_limit: u64,
    /// The byte cursor from which to try for a new lap.
    lap_end: u64,
}

impl Producer {
    /// # Safety
    /// The parts started as zeros, outlive the result, and have no other producer, ever.
    pub(super) unsafe fn new(parts: Parts) -> Self {
        let (slot_limit, byte_limit) = (parts.slot_count, parts.data_bytes);
        Self { at: Cursor::new(parts), slot_limit, byte_limit, lap_end: SHORT_LAP }
    }

    #[inline]
    pub(super) fn payload_limit(&self) -> usize {
        self.at.payload_limit()
    }

    /// Publishes a frame whose payload `fill` writes. False if there is no room.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        header: Header,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let starts_lap = length > INLINE && self.at.bytes >= self.lap_end && self.try_start_lap();
        let (payload, end) = self.at.place(length);
        let has_room = self.has_slot() && (length <= INLINE || end <= self.byte_limit);
        if !has_room && !self.find_room(end) {
            return false;
        }
        // SAFETY: `place` stays inside the ring, and the consumer has freed these bytes.
        fill(unsafe { slice::from_raw_parts_mut(payload, length) });
        self.at.bytes = end;
        self.publish(&self.at.clone(), header, length, if starts_lap { STARTS_LAP } else { 0 });
        true
    }

    /// If this is true, the next frame is sure to have room.
    #[inline(never)]
    fn try_start_lap(&mut self) -> bool {
        // Acquires the release in `Consumer::pop_if`.
        let is_empty = self.has_slot() && self.at.freed().bytes.load(Acquire) == self.at.bytes;
        if is_empty {
            self.at.start_lap();
            self.byte_limit = self.at.bytes + self.at.parts.data_bytes;
        }
        self.lap_end = self.at.bytes + SHORT_LAP;
        is_empty
    }

    /// [`Producer::push`] for at most [`INLINE`] bytes.
    ///
    /// # Safety
    /// [`Producer::has_slot`] holds.
    #[inline(always)]
    pub(super) unsafe fn push_short(
        &mut self,
        header: Header,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let at = self.at.clone();
        // SAFETY: the consumer has freed the slot.
        fill(unsafe { &mut (&mut *at.slot().inline.get())[..length] });
        self.publish(&at, header, length, 0);
    }

    /// Whether a frame of at most [`INLINE`] bytes is known to have room.
    #[inline(always)]
    pub(super) fn has_slot(&self) -> bool {
        self.at.slots != self.slot_limit
    }

    /// `at` is a copy of the cursor, which the compiler need not load again after each store.
    #[inline(always)]
    fn publish(&mut self, at: &Cursor, header: Header, length: usize, flags: u32) {
        let slot = at.slot();
        slot.words[0].store(header.words[0], Relaxed);
        slot.words[1].store(header.words[1], Relaxed);
        slot.shape.store(flags | (length as u32) << 8 | u32::from(header.kind), Relaxed);
        slot.stamp.store(at.stamp(), Release); // acquired by `Cursor::has_frame`
        self.at.slots = at.slots + 1;
    }

    #[cold]
    fn find_room(&mut self, end: u64) -> bool {
        // Both acquire the releases in `Consumer::pop_if`.
        self.slot_limit = self.at.freed().slots.load(Acquire) + self.at.parts.slot_count;
        let byte_limit = self.at.freed().bytes.load(Acquire) + self.at.parts.data_bytes;
        // The consumer may not know yet of a new lap.
        self.byte_limit = self.byte_limit.max(byte_limit);
        self.at.slots < self.slot_limit && end <= self.byte_limit
    }
}

/// Calls `look` until it finds something: up to `looks` times, and at least once. The pause between
/// calls lets the producer take the cache line that is being polled.
#[inline(always)]
pub(super) fn spin<T>(looks: u32, look: impl Fn() -> Option<T>) -> Option<T> {
    look().or_else(|| {
        (1..looks).find_map(|_| {
            std::hint::spin_loop();
            look()
        })
    })
}

/// The receiving end.
pub struct Consumer {
    at: Cursor,
}

impl Consumer {
    /// # Safety
    /// The parts started as zeros, outlive the result, and have no other consumer, ever.
    pub(super) unsafe fn new(parts: Parts) -> Self {
        Self { at: Cursor::new(parts) }
    }

    /// The number of frames taken so far.
    #[inline]
    pub fn taken(&self) -> u64 {
        self.at.slots
    }

    /// The most frames that can be waiting.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.at.parts.slot_count
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.at.has_frame()
    }

    /// Spins for a frame, testing the next slot up to `looks` times.
    #[inline(always)]
    pub(super) fn awaits_frame(&self, looks: u32) -> bool {
        let at = self.at.clone();
        spin(looks, || at.has_frame().then_some(())).is_some()
    }

    /// Prefetches the start of the next payload, which may have `length` bytes, so that those cache
    /// misses overlap the one on its slot.
    #[inline(always)]
    pub(super) fn expect_payload(&self, length: usize) {
        let offset = self.at.bytes & (self.at.parts.data_bytes - 1);
        let start = self.at.parts.data.as_ptr().wrapping_add(offset as usize);
        let lines = (0..length.min(EXPECTED_BYTES)).step_by(LINE).filter(|_| length > INLINE);
        lines.for_each(|at| prefetch::for_reading(start.wrapping_add(at)));
    }

    /// The header words of the frame `distance` after the next, if it has arrived.
    #[inline(always)]
    pub(super) fn words_ahead(&self, distance: u64) -> Option<[u64; 2]> {
        let slot = self.at.slot_ahead(distance);
        let has_arrived = slot.stamp.load(Acquire) == self.at.stamp().wrapping_add(distance as u32);
        has_arrived.then(|| [slot.words[0].load(Relaxed), slot.words[1].load(Relaxed)])
    }

    /// Shows `read` a run of the next frames, for as long as they are of `kind` and have at most
    /// [`INLINE`] bytes, and frees them. If `read` breaks, that frame is the last one taken.
    #[inline(always)]
    pub fn pop_short(
        &mut self,
        kind: u8,
        mut read: impl FnMut([u64; 2], &[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (run, first) = (self.at.run(), self.at.stamp());
        let (mut stamp, mut flow) = (first, ControlFlow::Continue(()));
        // Past the ring's end these fetch a little of the data area, which is cheaper than wrapping.
        let read_ahead = |slot: *const Slot, by| prefetch::for_reading(slot.wrapping_add(by as _));
        (1..READ_AHEAD).for_each(|distance| read_ahead(run.as_ptr(), distance));
        for slot in run {
            if slot.stamp.load(Acquire) != stamp {
                break;
            }
            read_ahead(slot, READ_AHEAD);
            // SAFETY: the frame has arrived, and is freed below.
            let Some((words, payload)) = (unsafe { slot.as_short(kind) }) else { break };
            stamp = stamp.wrapping_add(1);
            if read(words, payload).is_break() {
                flow = ControlFlow::Break(());
                break;
            }
        }
        self.at.slots += u64::from(stamp.wrapping_sub(first));
        self.free_slots();
        flow
    }

    /// Shows `read` the next frame, if it is of `kind` and has at most [`INLINE`] bytes. The frame
    /// is freed unless `read` returns `None`.
    #[inline(always)]
    pub fn pop_short_if<R>(
        &mut self,
        kind: u8,
        read: impl FnOnce([u64; 2], &[u8]) -> Option<R>,
    ) -> Option<R> {
        let at = self.at.clone();
        // SAFETY: the frame has arrived, and is freed below.
        let (words, payload) = at.has_frame().then(|| unsafe { at.slot().as_short(kind) })??;
        let result = read(words, payload)?;
        prefetch::for_reading(at.slot_ahead(READ_AHEAD));
        self.at.slots = at.slots + 1;
        self.free_slots();
        Some(result)
    }

    #[inline(always)]
    fn free_slots(&self) {
        self.at.freed().slots.store(self.at.slots, Release);
    }

    /// Shows the next frame to `read`, in place, and frees it unless `read` returns `None`. The
    /// payload is `None` if the producer wrote an impossible length.
    #[inline(always)]
    pub(super) fn pop_if<R>(
        &mut self,
        read: impl FnOnce(Header, Option<&[u8]>) -> Option<R>,
    ) -> Option<R> {
        if !self.has_frame() {
            return None;
        }
        (1..=READ_AHEAD).for_each(|distance| prefetch::for_reading(self.at.slot_ahead(distance)));
        let slot = self.at.slot();
        let shape = slot.shape.load(Relaxed);
        let words = [slot.words[0].load(Relaxed), slot.words[1].load(Relaxed)];
        let length = ((shape & !STARTS_LAP) >> 8) as usize;
        if shape & STARTS_LAP != 0 {
            self.at.start_lap();
        }
        let placed =
            (length <= INLINE || length <= self.at.payload_limit()).then(|| self.at.place(length));
        // SAFETY: `place` stays inside the ring, and the producer leaves these bytes alone until
        // they are freed below.
        let payload = placed.map(|(start, _)| unsafe { slice::from_raw_parts(start, length) });
        let result = read(Header { kind: shape as u8, words }, payload)?;
        self.at.slots += 1;
        self.at.bytes = placed.map_or(self.at.bytes, |(_, end)| end);
        self.at.freed().bytes.store(self.at.bytes, Release);
        self.free_slots();
        Some(result)
    }
}

#[cfg(all(test, loom))]
mod models;
#[cfg(all(test, not(loom)))]
mod tests;
