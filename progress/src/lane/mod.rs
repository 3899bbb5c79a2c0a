//! A lane: one matcher with its rings and its endpoint, used by one thread at a time.

mod gate;

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use crossbeam_utils::{Backoff, CachePadded};
use swath_transport::net::Rest;
use swath_transport::shm::Receiver;

pub(crate) use self::gate::Gate;
use crate::matching::Lanes;
use crate::protocol::{Awaited, Protocol};
use crate::request::{Active, Finished, Kind, Table};
use crate::services::Departure;
use crate::sync::{Threads, is_alone};
use crate::unwind::wake;
use crate::wait::Sleepers;

thread_local! {
    /// An empty list that takes the place of a lane's due wakers, so that waking does not allocate.
    static SPARE_WAKERS: Cell<Vec<Waker>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct Lane {
    gate: CachePadded<Gate>,
    is_attended: CachePadded<AtomicBool>,
    pub(crate) table: &'static Table,
    sleepers: &'static Sleepers,
    engine: &'static dyn Observer,
    pub(crate) itself: Lanes,
    state: UnsafeCell<State>,
}

pub(crate) struct State {
    pub(crate) receiver: Option<Receiver>,
    pub(crate) protocol: Protocol,
}

/// What a lane reports once it has been left, because it concerns the other lanes too.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) made_progress: bool,
    pub(crate) needs_timer: bool,
    pub(crate) failures: u32,
    pub(crate) departures: Vec<Departure>,
}

pub(crate) trait Observer: Sync {
    /// Returns the departure if it is new.
    fn record(&self, departure: Departure) -> Option<Departure>;

    fn on_report(&'static self, report: Report);
}

// SAFETY: only the thread that has passed the gate touches the state, which is `Send`.
unsafe impl Sync for Lane {}

impl Lane {
    pub(crate) fn new(
        number: usize,
        table: &'static Table,
        sleepers: &'static Sleepers,
        engine: &'static dyn Observer,
        state: State,
    ) -> Self {
        let ((gate, is_attended), itself) = (Default::default(), Lanes::only(number));
        Self { gate, is_attended, table, sleepers, engine, itself, state: state.into() }
    }

    #[inline(always)]
    pub(crate) fn try_enter(&self) -> Option<LaneGuard<'_>> {
        self.gate.try_enter().then(|| LaneGuard(self))
    }

    /// Waits for the owner, so only what is rare uses this.
    pub(crate) fn enter(&self) -> LaneGuard<'_> {
        let backoff = Backoff::new();
        loop {
            match self.try_enter() {
                Some(guard) => return guard,
                None => backoff.snooze(),
            }
        }
    }

    /// For the fast paths: gives `work` the lane with no guard, if the process has one thread.
    /// What `work` leaves to report or to send waits until the lane is next polled.
    #[inline(always)]
    pub(crate) fn alone<R>(
        &self,
        work: impl FnOnce(Threads, &mut State) -> Option<R>,
    ) -> Option<R> {
        // SAFETY: no other thread is in the engine. This one holds no guard, because the engine
        // never calls the layer above while it has one.
        work(Threads::one()?, unsafe { &mut *self.state.get() })
    }

    /// Shows `read` the lane's finished requests. `None` if another thread is in the lane.
    #[inline(always)]
    pub(crate) fn with_finished<T>(&self, mut read: impl FnMut(&mut Finished) -> T) -> Option<T> {
        match self.alone(|_, it| Some(read(&mut it.protocol.completions.finished))) {
            None => self.try_enter().map(|mut guard| read(&mut guard.completions.finished)),
            value => value,
        }
    }

    /// Polls the lane unless it has an owner, and runs the wakers that are due. True if anything
    /// happened. See [`Protocol::poll`] for `awaited`.
    #[inline(always)]
    pub(crate) fn poll(&self, awaited: Option<Awaited>) -> bool {
        let is_idle = self.alone(
            #[inline(always)]
            |_, State { receiver, protocol }| {
                let has_work = receiver.as_ref().is_some_and(Receiver::needs_poll)
                    || protocol.peers.has_pending_work()
                    || !protocol.completions.wakers.is_empty()
                    || !protocol.peers.new_losses.is_empty();
                (!has_work).then_some(())
            },
        );
        is_idle.is_none() && self.try_enter().is_some_and(|guard| guard.poll_and_wake(awaited))
    }

    /// Notes that a thread polls this lane for requests of its own.
    #[inline(always)]
    pub(crate) fn attend(&self) {
        self.is_attended.store(true, Relaxed);
    }

    /// Whether any has since this was last asked.
    pub(crate) fn was_attended(&self) -> bool {
        let was_attended = self.is_attended.load(Relaxed);
        if was_attended {
            self.is_attended.store(false, Relaxed);
        }
        was_attended
    }

    /// Starts a request of this lane, or leaves it for the lane's owner to start.
    #[inline(always)]
    pub(crate) fn start(&self, request: Active, kind: Kind) {
        if self.gate.enter_or_submit(self.table.entries(), request.index()) {
            LaneGuard(self).start(request, kind);
        }
    }
}

/// Ownership of a lane. None of the program's code runs while one exists.
pub(crate) struct LaneGuard<'lane>(&'lane Lane);

impl LaneGuard<'_> {
    #[inline(always)]
    pub(crate) fn state(&mut self) -> &mut State {
        // SAFETY: a guard exists only behind the gate, one at a time.
        unsafe { &mut *self.0.state.get() }
    }

    #[inline(always)]
    fn start(&mut self, request: Active, kind: Kind) {
        if self.state().protocol.start(request, kind) {
            self.poll();
        }
    }

    /// Always reads the network. Runs no waker: those that become due wait for the next [`Lane::poll`].
    #[inline(never)]
    pub(crate) fn poll(&mut self) {
        let State { receiver, protocol } = self.state();
        protocol.insist_on_network();
        protocol.poll(receiver.as_mut(), None);
    }

    #[inline(never)]
    pub(crate) fn poll_and_wake(mut self, awaited: Option<Awaited>) -> bool {
        let State { receiver, protocol } = self.state();
        protocol.poll(receiver.as_mut(), awaited);
        if protocol.completions.wakers.is_empty() {
            return protocol.completions.made_progress | protocol.peers.has_changed;
        }
        let spare = SPARE_WAKERS.try_with(Cell::take).unwrap_or_default();
        let mut wakers = std::mem::replace(&mut protocol.completions.wakers, spare);
        drop(self);
        wakers.drain(..).for_each(wake);
        _ = SPARE_WAKERS.try_with(|spare| spare.set(wakers));
        true
    }

    /// Prepares the lane for a thread to sleep.
    pub(crate) fn rest(&mut self) -> Rest {
        let State { receiver, protocol } = self.state();
        // The sleeper's last poll skipped this lane if another thread had it. Room that was freed
        // before the sleep flag was set wakes nobody, so try to use it now.
        if protocol.peers.wants_room() && !is_alone() {
            protocol.flush();
        }
        protocol.insist_on_network(); // it may be what ends or prevents the sleep
        let (peers, completions) = (&mut protocol.peers, &protocol.completions);
        let has_work =
            completions.made_progress || peers.has_changed || !completions.wakers.is_empty();
        if has_work || receiver.as_ref().is_some_and(Receiver::has_frames) {
            return Rest::None;
        }
        let own = if peers.has_unsent() { Rest::Nap } else { Rest::Sleep };
        peers.endpoint.network.as_mut().map_or(own, |network| network.arm().min(own))
    }

    /// Leaves the lane when there is more to do than wake sleepers.
    #[cold]
    fn leave_slowly(&mut self) {
        let (lane, mut report) = (self.0, Report::default());
        loop {
            report.needs_timer = self.finish_sending();
            // Recorded before the lane is left, so that a failed request's holder finds the cause.
            while let Some(departure) = self.take_departure() {
                report.departures.extend(lane.engine.record(departure));
            }
            report.made_progress |= std::mem::take(&mut self.completions.made_progress)
                | std::mem::take(&mut self.peers.has_changed);
            report.failures += std::mem::take(&mut self.completions.failures);
            if lane.gate.try_leave() {
                return lane.engine.on_report(report);
            }
            lane.gate.take_submissions(lane.table.entries(), |index| {
                // SAFETY: `Lane::start` gave up the request's `Active` when it submitted it.
                let request = unsafe { Active::new(lane.table, index) };
                let kind = request.kind();
                self.start(request, kind);
            });
        }
    }
}

impl Drop for LaneGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Protocol { peers, completions, .. } = &**self;
        if completions.failures as usize | peers.new_losses.len() | usize::from(peers.has_outgoing)
            != 0
        {
            return self.leave_slowly();
        }
        let made_progress = std::mem::take(&mut self.completions.made_progress);
        if !self.0.gate.try_leave() {
            self.completions.made_progress = made_progress;
            self.leave_slowly();
        } else if made_progress {
            self.0.sleepers.wake();
        }
    }
}

impl Deref for LaneGuard<'_> {
    type Target = Protocol;

    #[inline(always)]
    fn deref(&self) -> &Protocol {
        // SAFETY: a guard exists only behind the gate, one at a time.
        unsafe { &(*self.0.state.get()).protocol }
    }
}

impl DerefMut for LaneGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Protocol {
        &mut self.state().protocol
    }
}
