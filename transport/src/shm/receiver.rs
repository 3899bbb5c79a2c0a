//! The receiving ends of one lane's rings.
//!
//! Only rings in recent use are polled, so the cost of a poll does not grow with the number of idle
//! peers. The others are *parked*, and their sender rings the lane's doorbell with its next frame.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::task::Poll;

use super::exchange::Block;
use super::geometry::{Doorbell, Member, RingHead};
use super::host::{Direction, Host};
use super::ring::{Consumer, spin};
use super::sleep_flag::ROOM;
use crate::{Error, Header, Rank};

/// Up to this many rings are never parked, because polling them is cheaper than the doorbell.
const ALWAYS_POLLED: usize = 8;
/// A ring that stays empty for this many polls is parked. Parking costs a system call.
const POLLS_PER_SWEEP: u32 = 4096;

/// The frames from one sender. Short ones can be read from its ring directly.
pub struct Frames {
    pub ring: Consumer,
    block: Arc<Block>,
}

impl Frames {
    /// Shows the next frame to `read`, in place, and frees it unless `read` returns `None`. The
    /// payload is `None` if the sender wrote an impossible length.
    #[inline(always)]
    pub fn pop_if<R>(
        &mut self,
        read: impl FnOnce(Header, Option<&[u8]>) -> Option<R>,
    ) -> Option<R> {
        self.ring.pop_if(
            #[inline(always)]
            |header, payload| self.block.resolve(header, payload, read),
        )
    }
}

/// One ring, and the member that writes it.
struct Source {
    frames: Frames,
    rank: Rank,
    sender: NonNull<Member>,
    /// How many frames had been taken at the last sweep for idle rings.
    taken_at_sweep: u64,
    head: NonNull<RingHead>,
}

pub struct Receiver {
    polled: Vec<Source>,
    doorbell: NonNull<Doorbell>,
    polls_until_sweep: u32,
    parked: Vec<Source>,
    lane: usize,
    host: Arc<Host>,
}

// SAFETY: the pointers lead to atomics in memory that `host` keeps mapped.
unsafe impl Send for Receiver {}

/// Wakes `sender`, a member of `host`, if it is asleep waiting for room in a ring.
#[inline(always)]
fn report_room(host: &Host, sender: NonNull<Member>) {
    // SAFETY: `host` keeps the directory mapped.
    let sender = unsafe { sender.as_ref() };
    if sender.sleep_flag.may_be_set(ROOM, host.fences) {
        host.wake(sender, ROOM);
    }
}

impl Receiver {
    /// Call it once for each lane.
    pub fn open(host: &Arc<Host>, lane: usize) -> Self {
        Self {
            polled: Vec::new(),
            doorbell: NonNull::from(&host.member(host.own).doorbells[lane]),
            polls_until_sweep: POLLS_PER_SWEEP,
            parked: Vec::new(),
            lane,
            host: host.clone(),
        }
    }

    #[inline(always)]
    fn doorbell<'host>(&self) -> &'host Doorbell {
        // SAFETY: `host` keeps the directory mapped, and no caller keeps the result.
        unsafe { self.doorbell.as_ref() }
    }

    /// Whether a poll would find anything.
    #[inline(always)]
    pub fn has_frames(&self) -> bool {
        self.polled.iter().any(|source| source.frames.ring.has_frame())
            || self.doorbell().is_rung.load(Relaxed) != 0
    }

    /// Whether a poll would find anything, or has idle rings to park.
    #[inline(always)]
    pub fn needs_poll(&self) -> bool {
        self.polled.len() > ALWAYS_POLLED || self.has_frames()
    }

    /// Gives `read` each ring that has frames, with its sender.
    #[inline(always)]
    pub fn poll(&mut self, mut read: impl FnMut(Rank, &mut Frames)) -> Result<(), (Rank, Error)> {
        if self.doorbell().is_rung.load(Relaxed) != 0 {
            self.answer_doorbell()?;
        }
        for Source { frames, rank, sender, .. } in &mut self.polled {
            if frames.ring.has_frame() {
                read(*rank, frames);
                report_room(&self.host, *sender);
            }
        }
        if self.polled.len() > ALWAYS_POLLED {
            self.count_towards_sweep();
        }
        Ok(())
    }

    /// The header words of up to `limit` waiting frames of each ring, which stay where they are.
    pub fn preview(&self, limit: u64) -> impl Iterator<Item = [u64; 2]> {
        self.polled
            .iter()
            .flat_map(move |it| (0..limit).map_while(|at| it.frames.ring.words_ahead(at)))
    }

    /// Tests the ring of the `wanted` sender, or else all rings, up to `looks` times. It gives `take`
    /// the first that has a frame, with its sender. `Pending` means that none had one, and
    /// `Ready(None)` that a full poll is needed. The payload's likely `length` is only a hint.
    #[inline(always)]
    pub fn take_first<R>(
        &mut self,
        (looks, length): (u32, usize),
        wanted: impl FnOnce() -> Option<Rank>,
        take: impl FnOnce(Rank, &mut Frames) -> Option<R>,
    ) -> Poll<Option<R>> {
        if self.doorbell().is_rung.load(Relaxed) != 0 {
            return Poll::Ready(None);
        }
        let mut sources = &mut self.polled[..];
        if sources.len() > 1
            && let Some(rank) = wanted()
        {
            let Some(only) = sources.iter_mut().find(|it| it.rank == rank) else {
                return Poll::Ready(None);
            };
            sources = std::slice::from_mut(only);
        }
        let source = match sources {
            [only] => {
                only.frames.ring.expect_payload(length);
                only.frames.ring.awaits_frame(looks).then_some(only)
            }
            many if many.len() > ALWAYS_POLLED => return Poll::Ready(None),
            several => spin(looks, || several.iter().position(|it| it.frames.ring.has_frame()))
                .map(|position| &mut several[position]),
        };
        let Some(Source { frames, rank, sender, .. }) = source else { return Poll::Pending };
        let taken = take(*rank, frames);
        report_room(&self.host, *sender);
        Poll::Ready(taken)
    }

    #[cold]
    fn answer_doorbell(&mut self) -> Result<(), (Rank, Error)> {
        let mut result = Ok(());
        let doorbell = self.doorbell();
        doorbell.is_rung.swap(0, Acquire);
        let members = self.host.ranks().len();
        for (word, senders) in doorbell.senders[..members.div_ceil(64)].iter().enumerate() {
            let bits = senders.swap(0, Acquire);
            for position in (word * 64..members).take(64).filter(|at| bits >> (at % 64) & 1 != 0) {
                result = result.and(self.start_polling(position));
            }
        }
        result
    }

    fn start_polling(&mut self, position: usize) -> Result<(), (Rank, Error)> {
        let rank = self.host.ranks()[position];
        if let Some(parked) = self.parked.iter().position(|source| source.rank == rank) {
            self.polled.push(self.parked.swap_remove(parked));
        } else if self.polled.iter().all(|source| source.rank != rank) {
            let opened = self.host.open_ring(self.lane, Direction::From, position);
            let (block, head, parts) = opened.map_err(|error| (rank, error))?;
            // SAFETY: `open_ring` gives this end out once, and `host` keeps it mapped.
            let frames = Frames { ring: unsafe { Consumer::new(parts) }, block };
            let sender = NonNull::from(self.host.member(position));
            self.polled.push(Source { frames, rank, sender, taken_at_sweep: 0, head });
        }
        Ok(())
    }

    #[inline(never)]
    fn count_towards_sweep(&mut self) {
        self.polls_until_sweep -= 1;
        if self.polls_until_sweep > 0 {
            return;
        }
        self.polls_until_sweep = POLLS_PER_SWEEP;
        let is_idle = |source: &mut Source| {
            let taken = source.frames.ring.taken();
            std::mem::replace(&mut source.taken_at_sweep, taken) == taken
        };
        let idle: Vec<Source> = self.polled.extract_if(.., is_idle).collect();
        if idle.is_empty() {
            return;
        }
        // SAFETY: `host` keeps the rings mapped.
        idle.iter().for_each(|source| unsafe { source.head.as_ref() }.is_polled.store(0, Relaxed));
        // After this fence, either a sender sees that it must ring the doorbell, or we see its frame.
        self.host.fences.heavy();
        for source in idle {
            let list =
                if source.frames.ring.has_frame() { &mut self.polled } else { &mut self.parked };
            list.push(source);
        }
    }

    /// How many rings a poll looks at.
    pub fn polled(&self) -> usize {
        self.polled.len()
    }
}
