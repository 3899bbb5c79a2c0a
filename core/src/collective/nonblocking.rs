//! Runs a schedule from wakers: the poll that finishes a round's last message starts the next.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Wake, Waker};

use swath_datatype::Region;
use swath_progress::{Channel, ChannelRef, Ending, Handle, Kind, Outcome, contain_panic, is_alone};

use super::error_state::Payload;
use super::lock::{Guard, Lock};
use super::messages::{Pending, TaggedChannel};
use super::plan::MOST_PHASES;
use super::schedule::{Action, Cursor, Schedule};
use crate::completion::external::Subrequests;
use crate::error::Error;

/// A nonblocking or persistent collective. The wakers of its pending messages keep it alive.
pub(super) struct Nonblocking {
    pub(super) channel: Channel,
    /// How many wakes are still to come in this round. The thread that brings this to zero goes on.
    unfinished: AtomicUsize,
    state: Lock<State>,
}

struct State {
    schedule: Schedule,
    cursor: Cursor,
    /// That of the run's first phase.
    tag: i32,
    pending: Vec<Pending>,
    /// By step: a persistent request for its message, under which the memory stays registered.
    prepared: Vec<Option<Handle>>,
    /// What the run finishes.
    request: Option<Handle>,
    /// The channel of a request that is not persistent. Its schedule ends with the run.
    owner: Option<ChannelRef>,
    /// Of the last run. The request's holder will ask for it.
    failure: Option<Error>,
}

/// Who takes the steps. That decides what becomes of the short receives that end a round.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    /// It posts them.
    Poll,
    /// It stops before them, since a wait may follow.
    Start,
    /// It takes their messages with no request, if they come soon.
    Wait,
}

/// Why the steps have stopped.
enum Pause {
    Ended,
    Pending,
    BeforeReceives,
}

impl Nonblocking {
    /// One that is given a schedule for each run, by [`Nonblocking::load`].
    pub(super) fn empty(channel: &Channel) -> Arc<Self> {
        Self::assemble(Schedule::default(), channel, Vec::new())
    }

    /// One that has `channel` to itself.
    pub(super) fn persistent(schedule: Schedule, channel: &Channel) -> Arc<Self> {
        let prepare = |(peer, bytes, is_sent): (usize, &Region, bool)| {
            let kind = if is_sent { Kind::Send } else { Kind::Receive };
            let is_remote = !channel.shares_memory_with(peer as u32);
            is_remote.then(|| channel.prepare(kind, bytes.clone(), peer as i32, 0).ok())?
        };
        let prepared = schedule.long_messages().map(|it| it.and_then(prepare)).collect();
        Self::assemble(schedule, channel, prepared)
    }

    fn assemble(schedule: Schedule, channel: &Channel, prepared: Vec<Option<Handle>>) -> Arc<Self> {
        let (cursor, pending) = (schedule.cursor(), Vec::with_capacity(schedule.widest_round()));
        let (tag, request, owner, failure) = Default::default();
        let state = State { schedule, cursor, tag, pending, prepared, request, owner, failure };
        Arc::new(Self { channel: channel.clone(), unfinished: 0.into(), state: Lock::new(state) })
    }

    /// Prepares one run, for a request of `owner`. The last run has ended.
    #[inline(always)]
    pub(super) fn load(&self, schedule: Schedule, tag: i32, owner: ChannelRef) {
        let mut state = self.state.lock();
        (state.schedule, state.tag, state.owner) = (schedule, tag, Some(owner));
    }

    /// Starts a run that finishes `request`. True if it has stopped before receives, and needs one
    /// wake to go on.
    ///
    /// # Safety
    /// `request` is an active external request of the channel, or of the owner that was just loaded.
    /// The last run has ended.
    #[inline(always)]
    pub(super) unsafe fn start(self: &Arc<Self>, request: Handle, caller: Caller) -> bool {
        let mut state = self.state.lock();
        if state.owner.is_none() {
            // A failed run may leave notices unreceived, which the next must not match.
            state.tag = state.tag.wrapping_add(MOST_PHASES as i32) & i32::MAX;
        }
        (state.cursor, state.request) = (state.schedule.cursor(), Some(request));
        self.proceed(state, caller)
    }

    /// One of the round's wakes.
    #[inline(always)]
    pub(super) fn resume(self: &Arc<Self>, caller: Caller) {
        if self.count_down() {
            self.proceed(self.state.lock(), caller);
        }
    }

    /// The error of the last run, if that failed.
    pub(super) fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Each decrement releases its thread's writes to the thread that makes the last one.
    #[inline(always)]
    fn count_down(&self) -> bool {
        (is_alone() && self.unfinished.load(Relaxed) == 1)
            || self.unfinished.fetch_sub(1, AcqRel) == 1
    }

    /// Takes steps for as long as it can. True if it has stopped before receives.
    #[inline(always)]
    fn proceed<'a>(self: &'a Arc<Self>, mut state: Guard<'a, State>, caller: Caller) -> bool {
        loop {
            match state.take_steps(&self.channel, caller) {
                Pause::Ended => {
                    self.end(state);
                    return false;
                }
                Pause::BeforeReceives => {
                    self.unfinished.store(1, Relaxed);
                    return true;
                }
                Pause::Pending => match self.await_round(state) {
                    Some(finished) => state = finished,
                    None => return false,
                },
            }
        }
    }

    /// Leaves the round to the wakers of its messages, unless they have all finished.
    #[inline(never)]
    fn await_round<'a>(self: &'a Arc<Self>, state: Guard<'a, State>) -> Option<Guard<'a, State>> {
        // The one more keeps other threads out until the lock is free.
        self.unfinished.store(state.pending.len() + 1, Relaxed);
        let (table, waker) = (self.channel.engine.table(), Waker::from(self.clone()));
        // SAFETY: each request is ours until it is harvested.
        let is_finished = |it: &&Pending| !unsafe { table.wake_on(it.handle, &waker) };
        self.unfinished.fetch_sub(state.pending.iter().filter(is_finished).count(), AcqRel);
        drop(state);
        self.count_down().then(|| self.state.lock())
    }

    #[inline(always)]
    fn end(&self, mut state: Guard<State>) {
        state.failure = state.cursor.errors.take_result().err();
        let ending = if state.failure.is_none() { Ending::Done } else { Ending::Failed };
        let (request, owner) = (state.request.take().expect("a run ends once"), state.owner.take());
        if owner.is_some() {
            Self::drop_schedule(state);
        } else {
            drop(state);
        }
        let (engine, owner) = (self.channel.engine, owner.as_ref().unwrap_or(&self.channel));
        // SAFETY: the promise made to `start`, and every message has finished.
        unsafe { engine.finish_external(owner, request, Outcome::empty(ending)) };
    }

    #[inline(never)]
    fn drop_schedule(mut state: Guard<State>) {
        let schedule = mem::take(&mut state.schedule);
        drop(state);
        // This may drop the user's closure. A panic in that does not spoil the result.
        contain_panic(|| drop(schedule));
    }
}

impl State {
    /// The messages in `pending` must all have finished.
    #[inline(never)]
    fn take_steps(&mut self, channel: &Channel, caller: Caller) -> Pause {
        let Self { schedule, cursor, pending, prepared, .. } = self;
        let first = TaggedChannel { channel, tag: self.tag };
        if !pending.is_empty() {
            for message in pending.drain(..) {
                // SAFETY: it has finished, and leaves the list.
                unsafe { first.harvest(message, &mut cursor.errors) };
            }
        }
        while let Some(action) = schedule.next(cursor) {
            let (messages, step) = (first.after(cursor.phase), cursor.step - 1);
            let (errors, prepared) = (&mut cursor.errors, || prepared.get(step).copied().flatten());
            let started = match action {
                Action::Send { to, data } if messages.try_send(to, data) => continue,
                Action::Send { to, data } => match prepared() {
                    // SAFETY: the request is this step's, and its last round was harvested.
                    Some(request) => Some(unsafe { messages.restart(request, None) }),
                    None => messages.start_send_request(to, Payload::Data(data.clone()), errors),
                },
                Action::Notify { to, notice } => {
                    messages.start_send_request(to, Payload::Notice(notice), errors)
                }
                Action::Receive { into, expected, ends_round } => {
                    match (caller, ends_round && pending.is_empty()) {
                        (Caller::Start, true) => {
                            cursor.step = step;
                            return Pause::BeforeReceives;
                        }
                        (Caller::Wait, true) if messages.try_receive(into, expected, errors) => {
                            continue;
                        }
                        _ => {}
                    }
                    match prepared().filter(|_| errors.is_ok()) {
                        // SAFETY: as above.
                        Some(request) => Some(unsafe { messages.restart(request, Some(expected)) }),
                        None => messages.start_receive(into.clone(), expected, errors),
                    }
                }
                Action::FinishRound if pending.is_empty() => continue,
                Action::FinishRound => return Pause::Pending,
            };
            pending.extend(started);
        }
        Pause::Ended
    }
}

impl Wake for Nonblocking {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.resume(Caller::Poll);
    }
}

impl Subrequests for Nonblocking {
    fn inspect(&self, visit: &mut dyn FnMut(Handle)) {
        // If the lock is held, a round is starting, so the collective is not stalled.
        if let Some(state) = self.state.try_lock() {
            state.pending.iter().for_each(|it| visit(it.handle));
        }
    }
}

impl Drop for Nonblocking {
    fn drop(&mut self) {
        for &request in self.state.lock().prepared.iter().flatten() {
            // SAFETY: it is not active, since its waker would have kept this alive.
            unsafe { self.channel.engine.table().release(request) };
        }
    }
}
