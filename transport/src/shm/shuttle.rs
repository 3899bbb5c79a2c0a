//! A buffer that two members pass to and fro with their long messages.
//!
//! The lines of a message that has just been read are in the reader's cache, so it is far cheaper
//! to write the reply over them than into a ring, whose lines the other core used last (rows
//! latency/4096 and latency/65536). Only the holder writes, and the frame that ends a message hands
//! the shuttle over. Whoever does not hold it uses the ring.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::ring::Producer;
use crate::{Header, Mapping};

/// In a frame's kind: its payload is in the shuttle, and its own payload is that one's length.
const ABOARD: u8 = 0x80;
/// In a frame's kind: once it has been read, the shuttle is its receiver's.
const HANDS_OVER: u8 = 0x40;

/// What a member's two ends have in common.
#[derive(Debug)]
pub(super) struct Shuttle {
    memory: Mapping,
    bytes: usize,
    is_held: AtomicBool,
}

impl Shuttle {
    /// `memory` has `bytes`, and exactly one of the two members starts as its holder.
    pub(super) fn new(memory: Mapping, bytes: usize, is_held: bool) -> Self {
        Self { memory, bytes, is_held: is_held.into() }
    }
}

/// The sending or the receiving end. Both work a payload's place out from the lengths alone.
pub(super) struct End {
    shuttle: Arc<Shuttle>,
    /// Since the last hand-over.
    used: usize,
}

impl End {
    pub(super) fn new(shuttle: Arc<Shuttle>) -> Self {
        Self { shuttle, used: 0 }
    }

    /// Where `length` more bytes would lie, if they fit.
    fn place(&self, length: usize) -> Option<*mut u8> {
        let start = self.shuttle.memory.base().as_ptr().wrapping_add(self.used);
        (length <= self.shuttle.bytes - self.used).then_some(start)
    }

    fn advance(&mut self, kind: u8, length: usize) {
        if kind & HANDS_OVER != 0 {
            self.used = 0;
        } else if kind & ABOARD != 0 {
            self.used += length.next_multiple_of(64);
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.shuttle.is_held.load(Acquire) // with the reads that came before the hand-over
    }

    /// For the holder: [`Producer::push`] for the first `length` of a message's `rest`. `fill` is
    /// also told whether it writes to the shuttle.
    pub(super) fn push(
        &mut self,
        ring: &mut Producer,
        mut header: Header,
        (length, rest): (usize, usize),
        fill: impl FnOnce(&mut [u8], bool),
    ) -> bool {
        assert!(self.is_held() && length <= rest && header.kind & (ABOARD | HANDS_OVER) == 0);
        let is_sent = if let Some(start) = self.place(rest) {
            header.kind |= ABOARD | if length == rest { HANDS_OVER } else { 0 };
            ring.push(header, size_of::<u32>(), |note| {
                // SAFETY: these bytes fit, and no frame since the last hand-over has named them.
                fill(unsafe { slice::from_raw_parts_mut(start, length) }, true);
                note.copy_from_slice(&(length as u32).to_ne_bytes());
            })
        } else {
            // Only a hand-over empties a shuttle that an unfinished message has filled.
            header.kind |= if self.used > 0 { HANDS_OVER } else { 0 };
            ring.push(header, length, |into| fill(into, false))
        };
        if is_sent {
            self.advance(header.kind, length);
            self.shuttle.is_held.store(header.kind & HANDS_OVER == 0, Relaxed);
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
        if header.kind & ABOARD != 0 {
            let length = payload.and_then(|note| Some(u32::from_ne_bytes(note.try_into().ok()?)));
            payload = length.map(|length| length as usize).and_then(|length| {
                // SAFETY: these bytes fit, and the sender leaves them alone until it holds again.
                Some(unsafe { slice::from_raw_parts(self.place(length)?, length) })
            });
        }
        let length = payload.map_or(0, <[u8]>::len);
        let result =
            read(Header { kind: header.kind & !(ABOARD | HANDS_OVER), ..header }, payload)?;
        self.advance(header.kind, length);
        if header.kind & HANDS_OVER != 0 {
            self.shuttle.is_held.store(true, Release);
        }
        Some(result)
    }
}
