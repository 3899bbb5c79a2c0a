//! A rank's engine: its lanes, and what concerns all of them.

mod channel;
mod closing;
mod failures;
mod other_jobs;
mod polling;
mod progress_thread;
mod remote;
mod requests;
#[cfg(test)]
mod tests;
mod waiter;

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Mutex, Once};

use crossbeam_utils::CachePadded;
use rustix::event::PollFd;
use swath_transport::shm::{LANES, Receiver};
use swath_transport::{Error, Rank};

pub use self::channel::{Channel, Refusal};
pub use self::closing::Unsent;
use self::progress_thread::ProgressThread;
pub use self::waiter::Waiter;
use crate::completion::{ArrayIndex, Found, Words};
use crate::lane::{Lane, Observer, Report, State};
use crate::matching::Lanes;
use crate::protocol::{Probed, Protocol};
use crate::request::Table;
use crate::services::{Departure, Departures, Setup};
use crate::wait::{Sleepers, Timer};

pub struct Engine {
    table: &'static Table,
    job: &'static Setup,
    /// Null, or a leaked lane.
    lanes: [AtomicPtr<Lane>; LANES],
    /// One bit for each open lane.
    open: AtomicU32,
    sleepers: Sleepers,
    failures: AtomicU64,
    /// Other threads have lately been using our CPU.
    is_contended: AtomicBool,
    pub is_crowded: bool,
    /// A lane's network has nothing to sleep on.
    lacks_descriptor: AtomicBool,
    next_tick: AtomicU64,
    pub departures: Departures,
    array_index: CachePadded<ArrayIndex>,
    timer: Timer,
    progress_thread: ProgressThread,
    /// Of the lanes' networks. Its lock also orders the opening of lanes.
    descriptors: Mutex<Vec<RawFd>>,
    /// The list that a sleeper passes to `poll`, kept so that going to sleep allocates nothing.
    sleep_list: Mutex<Vec<PollFd<'static>>>,
    timer_warning: Once,
    credit_warning: Once,
}

impl Engine {
    /// An engine that lives as long as the process.
    pub fn new(setup: Setup) -> &'static Self {
        let job: &Setup = Box::leak(Box::new(setup));
        Box::leak(Box::new(Self {
            table: job.table,
            job,
            lanes: Default::default(),
            open: AtomicU32::new(0),
            sleepers: Sleepers::new(job.host.clone()),
            failures: AtomicU64::new(0),
            is_contended: job.is_crowded.into(),
            is_crowded: job.is_crowded,
            lacks_descriptor: false.into(),
            next_tick: AtomicU64::new(0),
            departures: Departures::default(),
            array_index: CachePadded::default(),
            timer: Timer::new(job.has_timer),
            progress_thread: ProgressThread::default(),
            descriptors: Mutex::default(),
            sleep_list: Mutex::default(),
            timer_warning: Once::new(),
            credit_warning: Once::new(),
        }))
    }

    #[inline(always)]
    pub fn table(&self) -> &'static Table {
        self.table
    }

    pub fn rank(&self) -> Rank {
        self.job.rank
    }

    pub fn ranks(&self) -> u32 {
        self.job.ranks
    }

    #[inline(always)]
    fn lane(&self, number: usize) -> Option<&'static Lane> {
        // SAFETY: a lane is leaked, and published with release in `open_lane`.
        unsafe { self.lanes[number % LANES].load(Acquire).as_ref() }
    }

    #[inline(always)]
    fn open_lanes(&self) -> Lanes {
        Lanes(self.open.load(Acquire))
    }

    #[inline(always)]
    fn lanes(&self) -> impl Iterator<Item = &'static Lane> {
        self.lanes_among(Lanes::ALL)
    }

    #[inline(always)]
    fn lanes_among(&self, chosen: Lanes) -> impl Iterator<Item = &'static Lane> {
        let mut open = self.open_lanes().0 & chosen.0;
        std::iter::from_fn(move || {
            let number = (open != 0).then(|| open.trailing_zeros())?;
            open &= open - 1;
            self.lane(number as usize)
        })
    }

    fn open_lane(&'static self, number: usize) -> Result<&'static Lane, Error> {
        assert!(number < LANES); // before the lock, which a panic would poison
        let mut descriptors = self.descriptors.lock().expect("not poisoned");
        if let Some(lane) = self.lane(number) {
            return Ok(lane);
        }
        let network = self.job.services.open_network(number)?;
        if network.as_ref().is_some_and(|network| network.descriptors().is_empty()) {
            self.lacks_descriptor.store(true, Release);
        }
        descriptors.extend(network.iter().flat_map(|network| network.descriptors()));
        let receiver = self.job.host.as_ref().map(|host| Receiver::open(host, number));
        let state = State { receiver, protocol: Protocol::new(self.job, number, network) };
        let lane: &Lane =
            Box::leak(Box::new(Lane::new(number, self.table, &self.sleepers, self, state)));
        let mut guard = lane.enter();
        self.lanes[number].store(std::ptr::from_ref(lane).cast_mut(), Release);
        self.open.fetch_or(1 << number, Release);
        drop(descriptors);
        guard.completions.made_progress = true; // a sleeper must add the new descriptors
        guard.poll();
        self.departures.all().iter().for_each(|it| guard.on_departure(it.rank, it.loss.is_some()));
        Ok(lane)
    }

    /// Opens a lane, and gives its address if the job has a network.
    pub fn lane_address(&'static self, lane: usize) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.open_lane(lane)?.enter().peers.endpoint.network.as_ref().map(|it| it.address()))
    }

    /// See `ArrayIndex::find`.
    #[inline(always)]
    pub fn find_finished(&self, words: Words<'_>, own_pass: &mut u64) -> Option<Found<'_>> {
        self.array_index.find(self.table, self.lanes(), words, own_pass)
    }

    /// How many requests have ever finished on `lanes`. While it stays the same, a search of an
    /// unchanged array has nothing new to find. `None` if another thread is in one of the lanes.
    pub fn finish_count(&self, lanes: Lanes) -> Option<u64> {
        self.lanes_among(lanes).map(|lane| lane.with_finished(|list| list.total())).sum()
    }

    /// Wakes the waiting threads, after a change to what they wait for that no lane has seen.
    pub fn wake_waiters(&self) {
        if !crate::sync::is_alone() {
            crate::sync::fence(SeqCst);
            self.sleepers.wake();
        }
    }

    /// Totals over all lanes, for `SWATH_STATS`.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for (name, count) in self.lanes().flat_map(|lane| lane.enter().counters()) {
            *totals.entry(name).or_default() += count;
        }
        totals
    }

    /// The messages that no receive has matched.
    pub fn unmatched(&self) -> Vec<Probed> {
        self.lanes().flat_map(|lane| lane.enter().unmatched()).collect()
    }

    /// The state of every lane and its transports, as lines for the watchdog.
    pub fn describe(&self) -> Vec<String> {
        self.lanes().flat_map(|lane| lane.enter().describe()).collect()
    }

    /// The timer's work. It runs no waker, since the program may allow only its own threads to.
    /// A lane that is owned, or still has something to send, arms the timer again as it is left.
    fn poll_for_timer(&self) {
        for mut guard in self.lanes().filter_map(Lane::try_enter) {
            if guard.peers.has_unsent() || guard.peers.network_needs_poll() {
                guard.poll();
            }
        }
    }
}

impl Observer for Engine {
    fn record(&self, departure: Departure) -> Option<Departure> {
        self.departures.record(departure)
    }

    fn on_report(&'static self, report: Report) {
        if report.failures > 0 {
            self.failures.fetch_add(report.failures.into(), SeqCst);
        }
        if report.made_progress {
            self.sleepers.wake();
        }
        if report.needs_timer
            && let Err(cause) = self.timer.arm(|| self.poll_for_timer())
        {
            let warning = format!("sends may wait for the next call: no thread: {cause}");
            self.timer_warning.call_once(|| self.job.services.warn(&warning));
        }
        for lost in report.departures.iter().filter(|it| it.loss.is_some()) {
            self.job.services.give_up_on(lost.rank);
        }
        self.tell_lanes(&report.departures);
    }
}
