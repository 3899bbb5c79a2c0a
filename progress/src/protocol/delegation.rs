//! Puts and gets within a host, on memory that only the target has mapped.
//!
//! The origin can copy alone by cross-memory attach, which costs a system call. A target that is
//! polling does better, so the origin first *delegates*: all of a short copy, whose bytes then travel
//! in a frame, or half of a long one, which puts both cores to work.
//!
//! The target may be computing. So a word in shared memory decides who takes a delegation, and an
//! origin that gets no quick answer takes its own back. It makes no other until that one is answered.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, try_pod_read_unaligned};
use swath_datatype::Region;
use swath_transport::Rank;
use swath_transport::net::Direction;
use swath_transport::shm::{Ends, Receiver, Sender};

use super::Protocol;
use super::credits::Senders;
use super::peer::{Delegate, Route};
use super::wire::{self, Malformed, control};
use crate::matching::{Context, NONE};

/// Up to this length, two copies through a ring cost less than one by a system call.
const LONGEST_IN_FRAME: usize = 32 << 10;
/// From this length, half of a copy takes longer than two frames and the start of a system call.
const HALVED_FROM: usize = 16 << 10;
/// How often the origin looks for the answer to a short copy. That takes about as long as the
/// system call would.
const LOOKS: u32 = 64;
/// After a run of delegations that it had to take back, the origin skips up to this many.
const MOST_SKIPS: u8 = 64;

/// The start of a delegation's payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    number: u32,
    length: u32,
}

/// Whether a copy is short. The two rings of a pair have one size, so origin and target agree.
fn fits_frame(ring: &Sender, length: usize) -> bool {
    length <= LONGEST_IN_FRAME.min(ring.payload_limit() - size_of::<Head>())
}

#[derive(Default)]
pub(super) struct Delegations {
    /// The addresses of this rank's windows, by their contexts.
    exposed: BTreeMap<u64, Range<u64>>,
    /// The target that the lane's owner is waiting for, and where an answer's bytes go.
    awaited: Option<(Rank, Region)>,
    /// Whether that target has made the copy.
    is_done: bool,
}

impl Protocol {
    /// Lets the host's ranks delegate copies on these bytes, or with `None` no longer.
    ///
    /// # Safety
    /// The bytes may be read and written until the next call for this context.
    pub(crate) unsafe fn expose_on_host(&mut self, context: Context, bytes: Option<Range<u64>>) {
        let (exposed, key) = (&mut self.delegations.exposed, bytemuck::cast(context));
        match bytes {
            Some(bytes) => exposed.insert(key, bytes),
            None => exposed.remove(&key),
        };
    }

    /// Returns once the bytes have arrived. False if they have to go some other way.
    ///
    /// # Safety
    /// Our end may be accessed in that direction, and `peer` has exposed its end under `context`.
    pub(crate) unsafe fn copy_within_host(
        &mut self,
        receiver: &mut Receiver,
        (context, peer): (Context, Rank),
        direction: Direction,
        ends: Ends,
    ) -> bool {
        let Some(ring) = self.peers.ring_to(peer) else { return false };
        let (own, other) = ends.split_at(match ends.length {
            length if fits_frame(ring, length) => 0,
            length @ HALVED_FROM.. if self.peers.can_attach_to(peer) => length / 2,
            length => length,
        });
        let is_half = own.length > 0;
        // SAFETY: the caller's promise, which holds for each part.
        let is_copied = unsafe {
            if other.length > 0
                && self.delegate(receiver, (context, peer), direction, other, is_half)
            {
                let is_copied = !is_half || self.attach(peer, direction, own);
                let is_done = self.await_answer(receiver, peer, if is_half { 1 } else { LOOKS });
                self.remote.delegated_bytes += if is_done { other.length as u64 } else { 0 };
                is_copied && (is_done || self.attach(peer, direction, other))
            } else {
                self.attach(peer, direction, ends)
            }
        };
        is_copied.then(|| self.remote.count(true, ends.length));
        is_copied
    }

    /// # Safety
    /// Our end may be accessed in that direction, and so may the peer's.
    unsafe fn attach(&mut self, peer: Rank, direction: Direction, ends: Ends) -> bool {
        let ring = self.peers.attachable_ring_to(peer);
        // SAFETY: the caller's promise.
        ring.is_some_and(|ring| unsafe { ring.cross_memory().copy_whole(direction, ends) })
    }

    /// Asks the target to make a copy, unless it is unlikely to. If so, [`Protocol::await_answer`]
    /// must follow.
    ///
    /// # Safety
    /// Our end may be accessed in that direction until that has returned.
    unsafe fn delegate(
        &mut self,
        receiver: &mut Receiver,
        (context, to): (Context, Rank),
        direction: Direction,
        ends: Ends,
        is_half: bool,
    ) -> bool {
        if self.peers.get(to).delegate.is_unanswered {
            self.poll_rings(receiver, NONE);
        }
        let (job, peer) = (self.peers.job, self.peers.get(to));
        let (Route::Shared(ring), Ok(length)) = (&mut peer.route, u32::try_from(ends.length))
        else {
            return false;
        };
        // With half of a put in a frame, the origin would still copy every byte itself.
        let is_short = fits_frame(ring, ends.length) && !(is_half && direction == Direction::Put);
        let delegate = &mut peer.delegate;
        let has_to_skip = delegate.skips > 0;
        delegate.skips -= u8::from(has_to_skip);
        if has_to_skip || delegate.is_unanswered || job.is_crowded || ring.is_receiver_asleep() {
            return false;
        }
        // SAFETY: the caller's promise.
        let own = unsafe { Region::contiguous(ends.own, ends.length) };
        let (head, address) = (
            Head { number: delegate.number.wrapping_add(1), length },
            ends.own.expose_provenance() as u64,
        );
        let (kind, body, answer) = match direction {
            Direction::Put => (wire::DELEGATED_PUT, own.slice(0, ends.length), Region::EMPTY),
            Direction::Get => (wire::DELEGATED_GET, None, own.clone()),
        };
        let body = if is_short { body.unwrap_or_default() } else { bytes_of(&address) };
        let fill = |payload: &mut [u8]| {
            let (start, rest) = payload.split_at_mut(size_of::<Head>());
            start.copy_from_slice(bytes_of(&head));
            swath_datatype::copy_short(body, rest);
        };
        let header = control(kind, bytemuck::cast(context), ends.peer);
        if !ring.send(header, size_of::<Head>() + body.len(), fill) {
            return false;
        }
        (delegate.number, delegate.is_unanswered) = (head.number, true);
        self.delegations.awaited = Some((to, if is_short { answer } else { Region::EMPTY }));
        self.delegations.is_done = false;
        true
    }

    /// Whether the target has made the copy. If not, it never will.
    fn await_answer(&mut self, receiver: &mut Receiver, from: Rank, looks: u32) -> bool {
        // Polling also serves a target that is waiting for us in the same way.
        let mut is_answered = |this: &mut Self| {
            std::hint::spin_loop();
            this.poll_rings(receiver, NONE);
            this.delegations.awaited.is_none()
        };
        if !(0..looks).any(|_| is_answered(self)) {
            let number = self.peers.get(from).delegate.number;
            if self
                .peers
                .ring_to(from)
                .is_none_or(|it| it.cross_memory().take_own_delegation(number))
            {
                let Delegate { skips, next_skips, .. } = &mut self.peers.get(from).delegate;
                (*skips, *next_skips) = (*next_skips, MOST_SKIPS.min(2 * *next_skips + 1));
            } else {
                while !(0..LOOKS).any(|_| is_answered(self))
                    && self.peers.ring_to(from).is_some_and(|ring| !ring.is_receiver_dead())
                {
                    std::thread::yield_now();
                    self.poll(None, None);
                }
            }
        }
        self.delegations.awaited = None;
        self.delegations.is_done
    }

    pub(super) fn on_delegation(
        &mut self,
        from: Rank,
        direction: Direction,
        [context, address]: [u64; 2],
        payload: &[u8],
    ) -> Result<(), Malformed> {
        let (head, body) = payload.split_at_checked(size_of::<Head>()).ok_or(wire::WRONG_SIZE)?;
        let Head { number, length } = try_pod_read_unaligned(head).or(Err(wire::WRONG_SIZE))?;
        let is_exposed = self.delegations.exposed.get(&context).is_some_and(|window| {
            window.contains(&address) && u64::from(length) <= window.end - address
        });
        let (own, length) = (std::ptr::with_exposed_provenance_mut(address as usize), length as _);
        let answer = |is_done: bool| control(wire::DELEGATION_ANSWER, is_done.into(), 0);
        let Some(ring) = self.peers.ring_to(from) else { return Ok(()) };
        // SAFETY: the region is used only if the bytes are exposed.
        let target = unsafe { Region::contiguous(own, length) };
        // The origin waits for whoever takes its delegation, so the answer must be able to leave now.
        let take = |ring: &mut Sender| {
            is_exposed && ring.reserve(0).is_some() && ring.cross_memory().take_delegation(number)
        };
        let is_answered = match direction {
            Direction::Get if fits_frame(ring, length) => {
                take(ring)
                    && (ring.send(answer(true), length, |into| target.read(0, into))
                        || ring.send(answer(false), 0, |_| {}))
            }
            // A copy that comes with an address is far longer than that address.
            Direction::Put if body.len() == length => {
                take(ring) && {
                    target.write(0, body);
                    ring.send(answer(true), 0, |_| {})
                }
            }
            _ => {
                let peer = try_pod_read_unaligned(body).or(Err(wire::WRONG_SIZE))?;
                let ends = Ends { own, peer, length };
                self.peers.attachable_ring_to(from).is_some_and(|ring| {
                    take(ring) && {
                        // SAFETY: our end is exposed, and the origin keeps its own until the answer.
                        let is_done =
                            unsafe { ring.cross_memory().copy_whole(direction.reverse(), ends) };
                        ring.send(answer(is_done), 0, |_| {})
                    }
                })
            }
        };
        if !is_answered {
            self.peers.send_control(from, answer(false));
        }
        Ok(())
    }

    pub(super) fn on_delegation_answer(
        &mut self,
        from: Rank,
        is_done: bool,
        payload: &[u8],
    ) -> Result<(), Malformed> {
        let was_asked = std::mem::take(&mut self.peers.get(from).delegate.is_unanswered);
        was_asked.then_some(()).ok_or("it answers no delegation")?;
        if let Some((_, into)) = self.delegations.awaited.take_if(|(target, _)| *target == from) {
            self.delegations.is_done = is_done && payload.len() == into.len();
            self.delegations.is_done.then(|| into.write(0, payload));
            self.peers.get(from).delegate.next_skips = 0;
        }
        Ok(())
    }
}
