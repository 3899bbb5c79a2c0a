//! The sending end of one ring, which also gets the receiver's attention when it must.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::alarm::{FRAME, Fences};
use super::bulk::Copier;
use super::geometry::Member;
use super::host::{Direction, Host, MappedRing};
use super::ring::{INLINE, Producer};
use crate::sync::fence;
use crate::{Error, Header};

pub struct Outlet {
    producer: Producer,
    ring: MappedRing,
    receiver: NonNull<Member>,
    fences: Fences,
    copier: Copier,
    lane: usize,
    host: Arc<Host>,
}

// SAFETY: `receiver` points at atomics in memory that `host` keeps mapped.
unsafe impl Send for Outlet {}

/// A send that cannot fail.
pub struct Vacancy<'outlet> {
    outlet: &'outlet mut Outlet,
    length: usize,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub fn send(self, header: Header, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: the producer had a slot, and has been borrowed since.
        unsafe { self.outlet.producer.push_short(header, self.length, fill) };
        self.outlet.announce(true);
    }
}

impl Outlet {
    /// Opens the ring to the member at `position`; once for each lane and member.
    pub fn open(host: &Arc<Host>, lane: usize, position: usize) -> Result<Self, Error> {
        let (ring, parts) = host.open_ring(lane, Direction::To, position)?;
        // SAFETY: `open_ring` gives this end out once, and `ring` is kept beside it.
        let producer = unsafe { Producer::new(parts) };
        let receiver = NonNull::from(host.member(position));
        let copier = Copier::default();
        Ok(Self { producer, ring, receiver, fences: host.fences, copier, lane, host: host.clone() })
    }

    #[inline]
    pub fn payload_limit(&self) -> usize {
        self.producer.payload_limit()
    }

    #[inline(always)]
    fn receiver(&self) -> &Member {
        // SAFETY: `host` keeps the directory mapped.
        unsafe { self.receiver.as_ref() }
    }

    /// Sends a frame whose payload `fill` writes. False if the ring is full.
    #[inline(always)]
    pub fn send(&mut self, header: Header, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let is_sent = self.producer.push(header, length, fill);
        self.announce(is_sent)
    }

    /// Room for a frame, if it has at most [`INLINE`] bytes and that is known with no look at the
    /// receiver's end.
    #[inline(always)]
    pub fn vacancy(&mut self, length: usize) -> Option<Vacancy<'_>> {
        (length <= INLINE && self.producer.has_slot()).then_some(Vacancy { outlet: self, length })
    }

    /// [`Outlet::send`] for a payload of at least [`BULK_BYTES`](super::BULK_BYTES).
    #[inline(never)]
    pub fn send_bulk(&mut self, header: Header, payload: &[u8]) -> bool {
        let is_sent =
            self.producer.push(header, payload.len(), |into| self.copier.copy(payload, into));
        self.announce(is_sent)
    }

    /// Passes `is_sent` on.
    #[inline(always)]
    fn announce(&self, is_sent: bool) -> bool {
        if !is_sent {
            return false;
        }
        let may_sleep = self.receiver().alarm.may_await(FRAME, self.fences);
        if may_sleep || self.ring.head().polled.load(Relaxed) == 0 {
            self.get_attention();
        }
        true
    }

    #[cold]
    fn get_attention(&self) {
        fence(SeqCst);
        let polled = &self.ring.head().polled;
        if polled.load(Relaxed) == 0 {
            polled.store(1, Relaxed);
            // Both are acquired by `Inlets::answer_door`.
            let door = &self.receiver().doors[self.lane];
            door.callers[self.host.own / 64].fetch_or(1 << (self.host.own % 64), Release);
            door.knocked.swap(1, Release);
        }
        self.host.wake(self.receiver(), FRAME);
    }
}
