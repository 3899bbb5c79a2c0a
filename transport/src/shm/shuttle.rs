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

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::ring::{LINE, Producer};
use crate::{Header, Mapping};

/// In a frame's kind: its payload is in a shuttle, and its own payload is a [`Note`].
const ABOARD: u8 = 0x80;
/// Once the frame has been read, the shuttle is its receiver's.
const HANDS_OVER: u8 = 0x40;
/// Those two mean the second shuttle.
const SECOND: u8 = 0x20;
const FLAGS: u8 = ABOARD | HANDS_OVER | SECOND;

/// A payload's offset in its shuttle, and its length.
type Note = [u32; 2];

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

    /// Where `length` bytes at `offset` of one of them lie, if they fit.
    fn place(&self, number: usize, offset: usize, length: usize) -> Option<*mut u8> {
        let fits = length <= self.bytes.checked_sub(offset)?;
        fits.then(|| self.memory.base().as_ptr().wrapping_add(number * self.bytes + offset))
    }
}

/// Part of a message of at least [`BULK_BYTES`](super::BULK_BYTES).
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub length: usize,
    /// With what follows it in its message.
    pub rest: usize,
    /// The address that it is copied from. Any value is safe.
    pub source: usize,
}

/// The sending or the receiving end.
pub(super) struct End {
    shuttles: Arc<Shuttles>,
    /// The one that the sending end is filling, if any of it is used.
    current: usize,
    /// By the sending end, since the last hand-over.
    used: usize,
}

impl End {
    pub(super) fn new(shuttles: Arc<Shuttles>) -> Self {
        Self { shuttles, current: 0, used: 0 }
    }

    pub(super) fn is_loading(&self) -> bool {
        self.used > 0
    }

    /// False if this member holds none.
    fn choose(&mut self) -> bool {
        let Shuttles { is_held, latest, .. } = &*self.shuttles;
        let first = if self.is_loading() { self.current } else { latest.load(Relaxed) };
        // Acquires the reads that came before the hand-over.
        let held = [first, first ^ 1].into_iter().find(|&it| is_held[it].load(Acquire));
        held.inspect(|&held| self.current = held).is_some()
    }

    /// [`Producer::push`] for a piece. `fill` is also told whether it writes to a shuttle.
    pub(super) fn push(
        &mut self,
        ring: &mut Producer,
        mut header: Header,
        Piece { length, rest, source }: Piece,
        fill: impl FnOnce(&mut [u8], bool),
    ) -> bool {
        assert!(length <= rest && header.kind & FLAGS == 0);
        // A copy is a fifth faster between places that lie alike in their cache lines.
        let offset = self.used + source.wrapping_sub(self.used) % LINE;
        let place =
            self.choose().then(|| self.shuttles.place(self.current, offset, rest)).flatten();
        header.kind |= if self.current == 1 { SECOND } else { 0 };
        let is_sent = if let Some(start) = place {
            header.kind |= ABOARD | if length == rest { HANDS_OVER } else { 0 };
            ring.push(header, size_of::<Note>(), |note| {
                // SAFETY: we hold it, these bytes fit, and no frame since it came has named them.
                fill(unsafe { slice::from_raw_parts_mut(start, length) }, true);
                note.copy_from_slice(bytes_of::<Note>(&[offset as u32, length as u32]));
            })
        } else {
            // Only a hand-over empties a shuttle that an unfinished message has filled.
            header.kind |= if self.is_loading() { HANDS_OVER } else { 0 };
            ring.push(header, length, |into| fill(into, false))
        };
        if is_sent && header.kind & HANDS_OVER != 0 {
            self.used = 0;
            self.shuttles.is_held[self.current].store(false, Relaxed);
        } else if is_sent && place.is_some() {
            self.used = offset + length;
        }
        is_sent
    }

    /// Shows `read` a frame of the ring as it was meant. The frame counts as read unless that
    /// declines. Its payload is `None` if the place that the sender wrote is impossible.
    #[inline(always)]
    pub(super) fn unload<R>(
        &self,
        header: Header,
        mut payload: Option<&[u8]>,
        read: impl FnOnce(Header, Option<&[u8]>) -> Option<R>,
    ) -> Option<R> {
        let number = usize::from(header.kind & SECOND != 0);
        if header.kind & ABOARD != 0 {
            payload = payload.and_then(|note| {
                let [offset, length] = try_pod_read_unaligned::<Note>(note).ok()?.map(|it| it as _);
                let start = self.shuttles.place(number, offset, length)?;
                // SAFETY: these bytes fit, and the sender leaves them alone until it holds again.
                Some(unsafe { slice::from_raw_parts(start, length) })
            });
        }
        let result = read(Header { kind: header.kind & !FLAGS, ..header }, payload)?;
        if header.kind & HANDS_OVER != 0 {
            self.shuttles.latest.store(number, Relaxed);
            self.shuttles.is_held[number].store(true, Release);
        }
        Some(result)
    }
}
