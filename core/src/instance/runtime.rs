//! What a process keeps from start-up to its end.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use swath_progress::{Channel, Context, Engine, LANES, Unsent};

use super::cluster::Cluster;
use super::settings::Settings;
use crate::fatal::say;
use crate::handler::Predefined;
use crate::latest::Latest;
use crate::{Error, ErrorClass, Result};

/// NICs ration endpoints, and each one makes every poll longer.
const NETWORK_LANES: usize = 4;
/// The contexts below this are the world's and the one of each rank alone.
pub(crate) const FIRST_SERIAL: u64 = 2;

static RUNTIME: Latest<Runtime> = Latest::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

pub struct Runtime {
    pub engine: &'static Engine,
    pub cluster: &'static Cluster,
    pub(crate) settings: Settings,
    /// Several threads may be in Swath at once, so communicators are spread over lanes.
    pub(super) is_threaded: AtomicBool,
    pub(crate) next_serial: AtomicU64,
    pub(super) final_counters: OnceLock<BTreeMap<String, u64>>,
    /// The one that `MPI_Finalize` ended, if a session has started this one afterwards.
    pub(crate) earlier: Option<&'static Self>,
}

impl Runtime {
    pub(crate) fn install(self) -> &'static Self {
        let runtime = RUNTIME.set(self);
        IS_FINALIZED.store(false, Release);
        runtime
    }

    pub(crate) fn is_threaded(&self) -> bool {
        self.is_threaded.load(Relaxed)
    }

    /// Takes back a promise that calls never overlap.
    pub fn allow_threads(&self) {
        if !self.is_threaded.swap(true, Relaxed) {
            swath_progress::detect_threads();
        }
    }

    #[inline(always)]
    pub fn started() -> Option<&'static Self> {
        RUNTIME.get()
    }

    /// The same, unless it has been finalized.
    pub(crate) fn running() -> Option<&'static Self> {
        Self::started().filter(|_| check_running().is_ok())
    }

    /// For code that holds a communicator or a request, which only start-up can have made.
    #[inline(always)]
    pub fn get() -> &'static Self {
        Self::started().expect("Swath has started")
    }

    /// The channel of `MPI_COMM_WORLD`, for requests that belong to no communicator.
    pub fn world_channel(&self) -> &'static Channel {
        &Predefined::get().expect("Swath has started").world
    }

    /// A context that no other communicator of the job has had.
    pub fn fresh_context(&self) -> Result<Context> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        if serial >= Context::SERIAL_LIMIT {
            return Err(Error::new(ErrorClass::NoMemory, "this rank has made 2^35 communicators"));
        }
        let lanes = match (self.is_threaded(), self.cluster.has_network()) {
            (false, _) => 1,
            (true, true) => NETWORK_LANES,
            (true, false) => LANES,
        };
        Ok(Context::new(self.engine.rank(), serial, (serial - 1) as usize % lanes))
    }

    /// From now on, requests finish and futures wake while the program does something else.
    #[inline]
    pub fn start_progress_thread(&self) -> Result<()> {
        self.engine.start_progress_thread(place_progress_thread).map_err(no_progress_thread)
    }

    /// The same, but only once the program has been away for a moment. That costs its calls less.
    pub(crate) fn start_standby_thread(&self) -> Result<()> {
        self.engine.start_standby_thread(place_progress_thread).map_err(no_progress_thread)
    }

    /// Leaves the job, once every message that was sent has arrived.
    pub fn finalize(&self, unsent: Unsent) -> Result<()> {
        self.close(unsent)?;
        self.cluster.leave()
    }

    /// `MPI_Finalize`: delivers every send, and tells the other ranks that this one has finalized.
    /// Then waits until each of them has done the same or is lost.
    pub fn finalize_and_wait(&self) -> Result<()> {
        self.close(Unsent::Deliver)?;
        let is_lost = |rank| self.engine.departures.of(rank).is_some_and(|it| it.loss.is_some());
        self.cluster.leave_and_wait(&is_lost)
    }

    /// What `SWATH_STATS` would print now.
    pub(crate) fn counters(&self) -> BTreeMap<String, u64> {
        let live = || self.with_cluster_counters(self.engine.counters());
        self.final_counters.get().cloned().unwrap_or_else(live)
    }

    fn with_cluster_counters(&self, mut counters: BTreeMap<String, u64>) -> BTreeMap<String, u64> {
        counters.insert("dropped_connections".into(), self.cluster.strays());
        counters.insert("short_of_endpoints".into(), self.cluster.was_refused_a_lane().into());
        counters
    }

    fn close(&self, unsent: Unsent) -> Result<()> {
        if IS_FINALIZED.swap(true, Release) {
            return Err(finalized());
        }
        let counters = self.with_cluster_counters(self.engine.close(unsent));
        self.cluster.others.close(self.cluster);
        let counters = self.final_counters.get_or_init(|| counters);
        if self.settings.prints_counters {
            let listed: Vec<_> =
                counters.iter().map(|(name, count)| format!("{name}={count}")).collect();
            say(format_args!("{}", listed.join(" ")));
        }
        Ok(())
    }
}

fn place_progress_thread() {
    let cpu = swath_launch::topology::progress_cpu().filter(|&id| id < libc::CPU_SETSIZE as usize);
    cpu.map(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
}

fn no_progress_thread(cause: std::io::Error) -> Error {
    Error::new(ErrorClass::Other, format!("cannot start the progress thread: {cause}"))
}

#[inline(always)]
pub(crate) fn check_running() -> Result<()> {
    if IS_FINALIZED.load(Acquire) { Err(finalized()) } else { Ok(()) }
}

#[cold]
fn finalized() -> Error {
    Error::new(ErrorClass::Other, "Swath has been finalized")
}
