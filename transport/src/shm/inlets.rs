//! The receiving ends of one lane's rings.
//!
//! Only rings in recent use are polled, so an idle poll does not grow with quiet peers. The sender
//! of any other ring knocks at the lane's door.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::task::Poll;

use super::alarm::ROOM;
use super::geometry::{Door, Member};
use super::host::{Direction, Host, MappedRing};
use super::ring::{Consumer, spin};
use super::shuttle;
use crate::{Error, Header, Rank};

/// Polling this many rings is cheaper than making their senders knock.
const ALWAYS_POLLED: usize = 8;
/// A ring that stays empty for this many polls is parked. Parking costs a system call.
const POLLS_PER_SWEEP: u32 = 4096;

/// The frames from one sender. Short ones can be read from its ring directly.
pub struct Frames {
    pub ring: Consumer,
    shuttle: Option<shuttle::End>,
}

impl Frames {
    /// Shows the next frame to `read`, in place, and frees it unless that declines. Its payload is
    /// `None` if the length that the sender wrote is impossible.
    #[inline(always)]
    pub fn pop_if<R>(
        &mut self,
        read: impl FnOnce(Header, Option<&[u8]>) -> Option<R>,
    ) -> Option<R> {
        self.ring.pop_if(
            #[inline(always)]
            |header, payload| match &self.shuttle {
                Some(shuttle) => shuttle.unload(header, payload, read),
                None => read(header, payload),
            },
        )
    }
}

struct Inlet {
    frames: Frames,
    rank: Rank,
    sender: NonNull<Member>,
    taken_at_sweep: u64,
    ring: MappedRing,
}

pub struct Inlets {
    polled: Vec<Inlet>,
    door: NonNull<Door>,
    polls_until_sweep: u32,
    parked: Vec<Inlet>,
    lane: usize,
    host: Arc<Host>,
}

// SAFETY: the pointers lead to atomics in memory that `host` keeps mapped.
unsafe impl Send for Inlets {}

/// Wakes a member of `host` if it sleeps until its ring has room.
#[inline(always)]
fn report_room(host: &Host, sender: NonNull<Member>) {
    // SAFETY: `host` keeps the directory mapped.
    let sender = unsafe { sender.as_ref() };
    if sender.alarm.may_await(ROOM, host.fences) {
        host.wake(sender, ROOM);
    }
}

impl Inlets {
    /// Once for each lane.
    pub fn open(host: &Arc<Host>, lane: usize) -> Self {
        Self {
            polled: Vec::new(),
            door: NonNull::from(&host.member(host.own).doors[lane]),
            polls_until_sweep: POLLS_PER_SWEEP,
            parked: Vec::new(),
            lane,
            host: host.clone(),
        }
    }

    #[inline(always)]
    fn door<'host>(&self) -> &'host Door {
        // SAFETY: `host` keeps the directory mapped, and no caller keeps the result.
        unsafe { self.door.as_ref() }
    }

    /// Whether a poll would find anything.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.polled.iter().any(|inlet| inlet.frames.ring.has_frame())
            || self.door().knocked.load(Relaxed) != 0
    }

    /// Whether a poll would find anything, or has quiet rings to park.
    #[inline(always)]
    pub fn needs_poll(&self) -> bool {
        self.polled.len() > ALWAYS_POLLED || self.has_news()
    }

    /// Gives `read` each ring that has frames, with its sender.
    #[inline(always)]
    pub fn poll(&mut self, mut read: impl FnMut(Rank, &mut Frames)) -> Result<(), (Rank, Error)> {
        if self.door().knocked.load(Relaxed) != 0 {
            self.answer_door()?;
        }
        for Inlet { frames, rank, sender, .. } in &mut self.polled {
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

    /// For each look of a wait whose message may be too long for a slot.
    #[inline(always)]
    pub fn expect_payload(&self) {
        self.polled.iter().take(ALWAYS_POLLED).for_each(|inlet| inlet.frames.ring.expect_payload());
    }

    /// Gives `take` the first ring that has a frame within `looks`, with its sender. `Ready(None)`
    /// means that a poll is needed.
    #[inline(always)]
    pub fn take_first<R>(
        &mut self,
        looks: u32,
        take: impl FnOnce(Rank, &mut Frames) -> Option<R>,
    ) -> Poll<Option<R>> {
        if self.door().knocked.load(Relaxed) != 0 || self.polled.len() > ALWAYS_POLLED {
            return Poll::Ready(None);
        }
        let inlet = match &mut self.polled[..] {
            [only] => only.frames.ring.awaits_frame(looks).then_some(only),
            several => spin(looks, || several.iter().position(|it| it.frames.ring.has_frame()))
                .map(|position| &mut several[position]),
        };
        let Some(Inlet { frames, rank, sender, .. }) = inlet else { return Poll::Pending };
        let taken = take(*rank, frames);
        report_room(&self.host, *sender);
        Poll::Ready(taken)
    }

    #[cold]
    fn answer_door(&mut self) -> Result<(), (Rank, Error)> {
        let mut result = Ok(());
        let door = self.door();
        door.knocked.swap(0, Acquire);
        let members = self.host.ranks().len();
        for (word, callers) in door.callers[..members.div_ceil(64)].iter().enumerate() {
            let bits = callers.swap(0, Acquire);
            for position in (word * 64..members).take(64).filter(|at| bits >> (at % 64) & 1 != 0) {
                result = result.and(self.start_polling(position));
            }
        }
        result
    }

    fn start_polling(&mut self, position: usize) -> Result<(), (Rank, Error)> {
        let rank = self.host.ranks()[position];
        if let Some(parked) = self.parked.iter().position(|inlet| inlet.rank == rank) {
            self.polled.push(self.parked.swap_remove(parked));
        } else if self.polled.iter().all(|inlet| inlet.rank != rank) {
            let shuttle =
                self.host.open_shuttle(self.lane, position).map_err(|error| (rank, error))?;
            let opened = self.host.open_ring(self.lane, Direction::From, position);
            let (ring, parts) = opened.map_err(|error| (rank, error))?;
            // SAFETY: `open_ring` gives this end out once, and `ring` is kept beside it.
            let frames = Frames { ring: unsafe { Consumer::new(parts) }, shuttle };
            let sender = NonNull::from(self.host.member(position));
            self.polled.push(Inlet { frames, rank, sender, taken_at_sweep: 0, ring });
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
        let is_quiet = |inlet: &mut Inlet| {
            let taken = inlet.frames.ring.taken();
            std::mem::replace(&mut inlet.taken_at_sweep, taken) == taken
        };
        let quiet: Vec<Inlet> = self.polled.extract_if(.., is_quiet).collect();
        if quiet.is_empty() {
            return;
        }
        quiet.iter().for_each(|inlet| inlet.ring.head().polled.store(0, Relaxed));
        // Either a sender sees that it must knock, or we see its frame.
        self.host.fences.heavy();
        for inlet in quiet {
            let list =
                if inlet.frames.ring.has_frame() { &mut self.polled } else { &mut self.parked };
            list.push(inlet);
        }
    }

    /// How many rings a poll looks at.
    pub fn polled(&self) -> usize {
        self.polled.len()
    }
}
