//! The sending end of one ring, which also gets the receiver's attention when it must.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::alarm::{FRAME, Fences};
use super::geometry::Member;
use super::host::{Direction, Host, MappedRing};
use super::ring::Producer;
use crate::sync::fence;
use crate::{Error, Header};

pub struct Outlet {
    producer: Producer,
    ring: MappedRing,
    receiver: NonNull<Member>,
    fences: Fences,
    lane: usize,
    host: Arc<Host>,
}

// SAFETY: `receiver` points at atomics in memory that `host` keeps mapped.
unsafe impl Send for Outlet {}

impl Outlet {
    /// Opens the ring to the member at `position`; once for each lane and member.
    pub fn open(host: &Arc<Host>, lane: usize, position: usize) -> Result<Self, Error> {
        let (ring, parts) = host.open_ring(lane, Direction::To, position)?;
        // SAFETY: `open_ring` gives this end out once, and `ring` is kept beside it.
        let producer = unsafe { Producer::new(parts) };
        let receiver = NonNull::from(host.member(position));
        Ok(Self { producer, ring, receiver, fences: host.fences, lane, host: host.clone() })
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
        if !self.producer.push(header, length, fill) {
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
