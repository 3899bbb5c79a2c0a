//! The sending end of one ring, which also gets the receiver's attention when it must.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::alarm::{FRAME, Fences};
use super::bulk::Copier;
use super::copy::copy_long;
use super::geometry::Member;
use super::host::{Direction, Host, MappedRing};
use super::processor::gains_by_claiming;
use super::ring::{INLINE, Producer};
use super::shuttle::{self, Piece};
use crate::sync::fence;
use crate::{Error, Header};

pub struct Outlet {
    producer: Producer,
    ring: MappedRing,
    receiver: NonNull<Member>,
    fences: Fences,
    copier: Copier,
    shuttle: Option<shuttle::End>,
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
        let shuttle = host.open_shuttle(lane, position)?;
        let (ring, parts) = host.open_ring(lane, Direction::To, position)?;
        // SAFETY: `open_ring` gives this end out once, and `ring` is kept beside it.
        let producer = unsafe { Producer::new(parts, gains_by_claiming()) };
        let receiver = NonNull::from(host.member(position));
        let (copier, fences, host) = (Copier::default(), host.fences, host.clone());
        Ok(Self { producer, ring, receiver, fences, copier, shuttle, lane, host })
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

    /// Whether a shuttle holds part of a message, and so stays here until its end.
    pub fn is_loading(&self) -> bool {
        self.shuttle.as_ref().is_some_and(shuttle::End::is_loading)
    }

    /// [`Outlet::send`] for every piece of a long message. `fill` is given the best way to copy.
    #[inline(never)]
    pub fn send_bulk(
        &mut self,
        header: Header,
        piece: Piece,
        fill: impl FnOnce(&mut [u8], &mut dyn FnMut(&[u8], &mut [u8])),
    ) -> bool {
        let fill = |into: &mut [u8], is_in_cache| match is_in_cache {
            true => fill(into, &mut copy_long),
            false => fill(into, &mut |from, into| self.copier.copy(from, into)),
        };
        let is_sent = match &mut self.shuttle {
            Some(shuttle) => shuttle.push(&mut self.producer, header, piece, fill),
            None => self.producer.push(header, piece.length, |into| fill(into, false)),
        };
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
