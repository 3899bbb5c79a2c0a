//! One end of a partitioned message, and the persistent messages that it is made of.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::task::{Wake, Waker};

use swath_progress::{
    Channel, Context, Ending, Handle, Kind, Outcome, PROC_NULL, Phase, Refusal, Region,
};

use crate::completion::external::Subrequests;
use crate::completion::restartable::Restartable;
use crate::completion::{Completion, refused};
use crate::{Error, ErrorClass, Result};

/// No partition has this number.
const DESCRIPTION_TAG: i32 = i32::MAX;

pub(super) struct Transfer {
    pub(super) kind: Kind,
    /// The communicator's, on which the program's request lives.
    channel: Channel,
    /// The one that carries the messages.
    private: Channel,
    region: Region,
    /// This end's own.
    partitions: usize,
    peer: i32,
    tag: i32,
    /// The sender's number of partitions, and the bytes of each.
    description: Box<[AtomicU64; 2]>,
    describing: Message,
    /// One for each of the sender's partitions. A receiver makes them once it has the description.
    parts: OnceLock<Vec<Message>>,
    /// For a sender, the partitions that this run has yet to send.
    is_due: Vec<AtomicBool>,
    /// The messages that have not finished, and one more while they are being started. The thread
    /// that brings it to zero takes the next step.
    unfinished: AtomicUsize,
    state: Mutex<State>,
    itself: Weak<Self>,
}

#[derive(Default)]
struct State {
    /// The program's request, from the start of a run to its end.
    running: Option<Handle>,
    is_described: bool,
    /// This run has started the receives of the parts, or lets their sends be started.
    is_moving: bool,
    error: Option<Error>,
}

/// A persistent request, which is inactive between runs. Its waker keeps the transfer alive.
struct Message {
    handle: Handle,
    table: &'static swath_progress::Table,
}

impl Message {
    fn new(channel: &Channel, kind: Kind, region: Region, peer: i32, tag: i32) -> Result<Self> {
        let handle = channel.prepare(kind, region, peer, tag).map_err(refused)?;
        Ok(Self { handle, table: channel.engine.table() })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: it is inactive, since a transfer that has started a message outlives it.
        unsafe { self.table.release(self.handle) };
    }
}

impl Transfer {
    pub(super) fn new(
        channel: &Channel,
        context: Context,
        kind: Kind,
        (region, partitions): (Region, usize),
        (peer, tag): (i32, i32),
    ) -> Result<Arc<Self>> {
        let (members, owner) = (channel.members.clone(), channel.owner.clone());
        let private = channel.engine.channel(context, members, channel.rank, owner)?;
        let own = [partitions, region.len().checked_div(partitions).unwrap_or(0)];
        let is_sender = kind == Kind::Send;
        let description =
            Box::new(own.map(|it| AtomicU64::new(if is_sender { it as u64 } else { 0 })));
        let (start, length) = (description.as_ptr().cast_mut(), size_of_val(&*description));
        // SAFETY: the box outlives the message, and is read only after that has finished.
        let bytes = unsafe { Region::contiguous(start.cast(), length) };
        let describing = Message::new(&private, kind, bytes, peer, DESCRIPTION_TAG)?;
        let mut parts = OnceLock::new();
        if is_sender {
            parts = cut(&private, kind, &region, peer, own)?.into();
        }
        Ok(Arc::new_cyclic(|itself| Self {
            kind,
            channel: channel.clone(),
            private,
            region,
            partitions,
            peer,
            tag,
            description,
            describing,
            is_due: parts.get().into_iter().flatten().map(|_| AtomicBool::new(false)).collect(),
            parts,
            unfinished: 0.into(),
            state: Mutex::default(),
            itself: itself.clone(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    fn parts(&self) -> &[Message] {
        self.parts.get().map_or(&[], Vec::as_slice)
    }

    fn description(&self) -> [usize; 2] {
        self.description.each_ref().map(|it| it.load(Relaxed) as usize)
    }

    pub(super) fn position(&self, partition: i32) -> Result<usize> {
        usize::try_from(partition).ok().filter(|&it| it < self.partitions).ok_or_else(|| {
            let cause = format!("there is no partition {partition} among {}", self.partitions);
            Error::new(ErrorClass::Argument, cause)
        })
    }

    /// Starts a message that `unfinished` counts already. False if it has finished, so that no
    /// waker will run.
    ///
    /// # Safety
    /// The message is inactive, and no other thread starts it.
    unsafe fn activate(&self, message: &Message) -> bool {
        let waker = Waker::from(self.itself.upgrade().expect("the caller has it"));
        // SAFETY: the caller's promise.
        unsafe {
            self.private.engine.activate(message.handle);
            message.table.wake_on(message.handle, &waker)
        }
    }

    /// Adds to a count that is above zero, and starts these messages.
    ///
    /// # Safety
    /// As for [`Transfer::activate`].
    unsafe fn activate_all(&self, messages: &[Message]) {
        self.unfinished.fetch_add(messages.len(), Relaxed);
        // SAFETY: the caller's promise.
        let finished = messages.iter().filter(|it| !unsafe { self.activate(it) }).count();
        self.unfinished.fetch_sub(finished, AcqRel);
    }

    /// Takes no lock, unless it ends the run.
    pub(super) fn send(&self, partition: usize) -> Result<()> {
        // Pairs with the release in `start`.
        if !self.is_due[partition].swap(false, Acquire) {
            return Err(match self.state().running {
                Some(_) => Error::new(
                    ErrorClass::Argument,
                    format!("partition {partition} is ready already"),
                ),
                None => Error::new(
                    ErrorClass::Request,
                    "the request is inactive, or all of it has been sent",
                ),
            });
        }
        // SAFETY: only one thread finds it due in a run, and the last run has ended.
        if !unsafe { self.activate(&self.parts()[partition]) } {
            self.count_down();
        }
        Ok(())
    }

    pub(super) fn has_arrived(&self, partition: usize) -> Result<bool> {
        let engine = self.channel.engine;
        engine.poll_among(self.channel.lanes());
        let found = self.look_for(partition);
        if matches!(found, Ok(false)) {
            engine.check_failures();
        }
        found
    }

    /// A partition that the sender does not fill arrives with the end of the run.
    fn look_for(&self, partition: usize) -> Result<bool> {
        let state = self.state();
        if state.running.is_none() {
            return state.error.clone().map_or(Ok(true), Err);
        }
        let (own, engine) = (self.region.len() / self.partitions, self.channel.engine);
        let Some(size) = state.is_moving.then(|| self.description()[1]).filter(|&it| it > 0) else {
            return Ok(false);
        };
        let needed = partition * own / size..((partition + 1) * own).div_ceil(size);
        let Some(needed) = self.parts().get(needed).filter(|it| !it.is_empty()) else {
            return Ok(false);
        };
        if !needed.iter().all(|it| it.table.is_finished(it.handle)) {
            return Ok(false);
        }
        // SAFETY: they have finished, and are harvested only under the lock.
        let error =
            needed.iter().find_map(|it| unsafe { Completion::inspect(engine, it.handle) }.error);
        error.map_or(Ok(true), |error| Err(self.truncation().unwrap_or(error)))
    }

    fn sent_bytes(&self) -> usize {
        self.description().into_iter().fold(1, usize::saturating_mul)
    }

    fn truncation(&self) -> Option<Error> {
        let (sent, room, Self { peer, tag, .. }) = (self.sent_bytes(), self.region.len(), self);
        let cause = || {
            format!("rank {peer} sent {sent} bytes with tag {tag}, to partitions of {room} in all")
        };
        (sent > room).then(|| Error::new(ErrorClass::Truncate, cause()))
    }

    fn count_down(&self) {
        // Each decrement releases its thread's writes to the thread that makes the last one.
        while self.unfinished.fetch_sub(1, AcqRel) == 1 {
            if let Some((request, outcome)) = self.step() {
                // SAFETY: nothing releases an unfinished request, and all its messages have ended.
                unsafe { self.channel.engine.finish_external(&self.channel, request, outcome) };
                return;
            }
        }
    }

    /// Harvests what has been started, all of which has finished. Then it either starts the
    /// receives and leaves one count to the caller, or ends the run.
    fn step(&self) -> Option<(Handle, Outcome)> {
        // SAFETY: the count has reached zero, and one thread gets here.
        let harvest =
            |it: &Message| unsafe { Completion::take(self.channel.engine, it.handle) }.0.error;
        let mut state = self.state();
        if !state.is_described {
            state.error = harvest(&self.describing);
            state.is_described = state.error.is_none();
        }
        if state.is_moving {
            let error = self.parts().iter().map(harvest).fold(None, Option::or);
            state.error = state.error.take().or(error.map(|it| self.truncation().unwrap_or(it)));
        } else if state.is_described {
            state.error = self.prepare_receives().err();
            if state.error.is_none() {
                state.is_moving = true;
                self.unfinished.store(1, Relaxed);
                // SAFETY: the last run has harvested them.
                unsafe { self.activate_all(self.parts()) };
                return None;
            }
        }
        let ending = if state.error.is_some() { Ending::Failed } else { Ending::Done };
        let length = self.sent_bytes().min(self.region.len()) as u64;
        let outcome = match self.kind {
            Kind::Receive if self.peer == PROC_NULL => Outcome::FROM_PROC_NULL,
            Kind::Receive => Outcome { source: self.peer, tag: self.tag, length, ending },
            _ => Outcome::empty(ending),
        };
        state.running.take().map(|request| (request, outcome))
    }

    fn prepare_receives(&self) -> Result<()> {
        if self.parts.get().is_none() {
            let parts = cut(&self.private, self.kind, &self.region, self.peer, self.description())?;
            self.parts.get_or_init(|| parts);
        }
        Ok(())
    }
}

/// A message for each of `count` pieces of `size` bytes. Those past the region's end are shorter.
fn cut(
    channel: &Channel,
    kind: Kind,
    region: &Region,
    peer: i32,
    [count, size]: [usize; 2],
) -> Result<Vec<Message>> {
    if count > channel.engine.table().limit() {
        return Err(refused(Refusal::TableFull));
    }
    let offset = |index: usize| index.saturating_mul(size).min(region.len());
    let part = |index| region.part(offset(index)..offset(index + 1));
    (0..count).map(|index| Message::new(channel, kind, part(index), peer, index as i32)).collect()
}

impl Restartable for Transfer {
    unsafe fn start(&self, handle: Handle, _: bool) {
        let mut state = self.state();
        (state.running, state.is_moving, state.error) =
            (Some(handle), self.kind == Kind::Send, None);
        self.unfinished.store(1 + self.is_due.len(), Relaxed);
        self.is_due.iter().for_each(|is_due| is_due.store(true, Release));
        if !state.is_described {
            // SAFETY: no run is under way but this one.
            unsafe { self.activate_all(std::slice::from_ref(&self.describing)) };
        }
        drop(state);
        self.count_down();
    }

    fn error(&self) -> Error {
        self.state().error.clone().expect("a run that fails keeps its error")
    }
}

impl Wake for Transfer {
    fn wake(self: Arc<Self>) {
        self.count_down();
    }
}

impl Subrequests for Transfer {
    fn inspect(&self, visit: &mut dyn FnMut(Handle)) {
        // If the lock is held, a step is being taken, so the transfer is not stalled.
        let Ok(_state) = self.state.try_lock() else { return };
        let messages = self.parts().iter().chain([&self.describing]);
        messages
            .filter(|it| it.table.phase(it.handle) == Phase::Active)
            .for_each(|it| visit(it.handle));
    }
}
