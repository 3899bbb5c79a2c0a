//! Two buffers that two members pass to and fro with their long messages.
//!
//! The lines of a message that has just been read are in the reader's cache, so it is far cheaper
//! to write the next message over them than into a ring, whose lines the other core used last (rows
//! latency/4096 and allreduce/1048576). Only a shuttle's holder writes to it, and the frame that
//! ends a message hands it over. Each member starts with one, so that both sides of an exchange
//! have one. A member that holds none uses the ring.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::ring::Producer;
use crate::{Header, Mapping};

/// In a frame's kind: its payload is in a shuttle, and its own payload is that one's length.
const ABOARD: u8 = 0x80;
/// Once the frame has been read, the shuttle is its receiver's.
const HANDS_OVER: u8 = 0x40;
/// Those two mean the second shuttle.
const SECOND: u8 = 0x20;
const FLAGS: u8 = ABOARD | HANDS_OVER | SECOND;

/// What a member's two ends have in common.
#[derive(Debug)]
pub(super) struct Shuttles {
    memory: Mapping,
    /// Of each.
    bytes: usize,
    is_held: [AtomicBool; 2],
    /// The one that came last, and so is warmer.
    latest: AtomicUsize,
}

impl Shuttles {
    /// `memory` has twice `bytes`. The other member starts with the other shuttle.
    pub(super) fn new(memory: Mapping, bytes: usize, held: usize) -> Self {
        Self { memory, bytes, is_held: [0, 1].map(|it| (it == held).into()), latest: held.into() }
    }
}

/// The sending or the receiving end. Both work a payload's place out from the lengths alone.
pub(super) struct End {
    shuttles: Arc<Shuttles>,
    /// The one that the sending end is filling, if any of it is used.
    current: usize,
    /// Since the last hand-over.
    used: usize,
}

impl End {
    pub(super) fn new(shuttles: Arc<Shuttles>) -> Self {
        Self { shuttles, current: 0, used: 0 }
    }

    pub(super) fn is_loading(&self) -> bool {
        self.used > 0
    }

    /// Where `length` more bytes would lie, if they fit.
    fn place(&self, length: usize) -> Option<*mut u8> {
        let Shuttles { memory, bytes, .. } = &*self.shuttles;
        let start = memory.base().as_ptr().wrapping_add(self.current * bytes + self.used);
        (length <= bytes - self.used).then_some(start)
    }

    fn advance(&mut self, kind: u8, length: usize) {
        if kind & HANDS_OVER != 0 {
            self.used = 0;
        } else if kind & ABOARD != 0 {
            self.used += length.next_multiple_of(64);
        }
    }

    /// False if this member holds none.
    fn choose(&mut self) -> bool {
        let Shuttles { is_held, latest, .. } = &*self.shuttles;
        let first = if self.is_loading() { self.current } else { latest.load(Relaxed) };
        // Acquires the reads that came before the hand-over.
        let held = [first, first ^ 1].into_iter().find(|&it| is_held[it].load(Acquire));
        held.inspect(|&held| self.current = held).is_some()
    }

    /// [`Producer::push`] for the first `length` of a message's `rest`. `fill` is also told whether
    /// it writes to a shuttle.
    pub(super) fn push(
        &mut self,
        ring: &mut Producer,
        mut header: Header,
        (length, rest): (usize, usize),
        fill: impl FnOnce(&mut [u8], bool),
    ) -> bool {
        assert!(length <= rest && header.kind & FLAGS == 0);
        let place = self.choose().then(|| self.place(rest)).flatten();
        header.kind |= if self.current == 1 { SECOND } else { 0 };
        let is_sent = if let Some(start) = place {
            header.kind |= ABOARD | if length == rest { HANDS_OVER } else { 0 };
            ring.push(header, size_of::<u32>(), |note| {
                // SAFETY: we hold it, these bytes fit, and no frame since it came has named them.
                fill(unsafe { slice::from_raw_parts_mut(start, length) }, true);
                note.copy_from_slice(&(length as u32).to_ne_bytes());
            })
        } else {
            // Only a hand-over empties a shuttle that an unfinished message has filled.
            header.kind |= if self.is_loading() { HANDS_OVER } else { 0 };
            ring.push(header, length, |into| fill(into, false))
        };
        if is_sent {
            self.advance(header.kind, length);
            if header.kind & HANDS_OVER != 0 {
                self.shuttles.is_held[self.current].store(false, Relaxed);
            }
        }
        is_sent
    }

    /// Shows `read` a frame of the ring as it was meant. The frame counts as read unless that
    /// declines. Its payload is `None` if the length that the sender wrote is impossible.
    #[inline(always)]
    pub(super) fn unload<R>(
        &mut self,
        header: Header,
        mut payload: Option<&[u8]>,
        read: impl FnOnce(Header, Option<&[u8]>) -> Option<R>,
    ) -> Option<R> {
        self.current = usize::from(header.kind & SECOND != 0);
        if header.kind & ABOARD != 0 {
            let length = payload.and_then(|note| Some(u32::from_ne_bytes(note.try_into().ok()?)));
            payload = length.map(|length| length as usize).and_then(|length| {
                // SAFETY: these bytes fit, and the sender leaves them alone until it holds again.
                Some(unsafe { slice::from_raw_parts(self.place(length)?, length) })
            });
        }
        let length = payload.map_or(0, <[u8]>::len);
        let result = read(Header { kind: header.kind & !FLAGS, ..header }, payload)?;
        self.advance(header.kind, length);
        if header.kind & HANDS_OVER != 0 {
            self.shuttles.latest.store(self.current, Relaxed);
            self.shuttles.is_held[self.current].store(true, Release);
        }
        Some(result)
    }
}
