//! What the engine needs from the job around it, and what it learns of departed peers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use swath_transport::net::Network;
use swath_transport::shm::Host;
use swath_transport::{Error, Rank};

use crate::request::Table;

/// What all the lanes of a rank know of the job.
pub struct Setup {
    pub rank: Rank,
    pub ranks: u32,
    /// Known only to the job's ranks.
    pub key: u64,
    pub table: &'static Table,
    /// Its members are reached through shared memory, and all others through the network.
    pub host: Option<Arc<Host>>,
    pub services: Box<dyn RuntimeServices>,
    /// The bytes of unreceived eager messages that a lane holds. The same on every rank.
    pub eager_budget: usize,
    /// Whether large messages within the host may move by cross-memory attach.
    pub has_cross_memory: bool,
    /// Ranks outnumber the CPUs that they may use, so a wait should not spin.
    pub is_crowded: bool,
    /// Whether the timer thread may be started. A simulation polls instead.
    pub has_timer: bool,
}

impl Setup {
    pub(crate) fn is_of_other_job(&self, peer: Rank) -> bool {
        peer >= self.ranks
    }
}

/// The launcher, the clock and the network, or a test's substitutes for them.
pub trait RuntimeServices: Send + Sync {
    /// The endpoint of a new lane; `None` in a job without a network.
    fn open_network(&self, lane: usize) -> Result<Option<Box<dyn Network>>, Error>;

    /// The address of a peer's lane, or `None` if it is not known yet.
    fn address(&self, lane: usize, peer: Rank) -> Result<Option<Vec<u8>>, Error>;

    /// From now on, the departure of this peer on the network is to be reported.
    fn watch(&self, peer: Rank);

    /// The network has lost this peer, which may not know.
    fn give_up_on(&self, _peer: Rank) {}

    /// Whether a peer on the network has polled since the last call for it. `None` if unknown.
    fn has_polled(&self, _peer: Rank) -> Option<bool> {
        Some(false)
    }

    /// For how many seconds a connection may stand still while both of its ranks poll.
    fn stall_limit(&self) -> u32 {
        u32::MAX
    }

    /// This rank and the peer, with their hosts and devices, as "from A to B".
    fn describe_ends(&self, peer: Rank) -> String {
        format!("to rank {peer}")
    }

    /// Whether this is a process of another job that closing must not wait for.
    fn is_disconnected(&self, _peer: Rank) -> bool {
        false
    }

    /// The processes of other jobs that must be closing too, before a close that delivers returns.
    fn awaited_at_close(&self) -> Vec<Rank> {
        Vec::new()
    }

    /// What has been learned since the last call, which was about 100 ms ago. Must not block.
    fn departures(&self) -> Vec<Departure>;

    /// Nanoseconds on a steady clock.
    fn now(&self) -> u64;

    fn warn(&self, warning: &str);
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Departure {
    pub rank: Rank,
    /// `None` if it ended in good order.
    pub loss: Option<String>,
}

impl Departure {
    pub fn left(rank: Rank) -> Self {
        Self { rank, loss: None }
    }

    pub fn lost(rank: Rank, cause: impl Display) -> Self {
        Self { rank, loss: Some(cause.to_string()) }
    }
}

/// The ranks that are gone. The first report of each is final.
#[derive(Default)]
pub struct Departures {
    known: Mutex<BTreeMap<Rank, Departure>>,
    /// Spares each operation on a window the mutex.
    is_any: AtomicBool,
}

impl Departures {
    /// Returns the departure if it is new.
    pub(crate) fn record(&self, departure: Departure) -> Option<Departure> {
        let mut known = self.known.lock().expect("not poisoned");
        self.is_any.store(true, Relaxed);
        let is_new = !known.contains_key(&departure.rank);
        is_new.then(|| known.entry(departure.rank).or_insert(departure).clone())
    }

    pub fn of(&self, rank: Rank) -> Option<Departure> {
        self.known.lock().expect("not poisoned").get(&rank).cloned()
    }

    /// How many ranks are gone. It only grows, so a change means a new departure.
    pub fn count(&self) -> usize {
        self.known.lock().expect("not poisoned").len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.is_any.load(Relaxed)
    }

    pub(crate) fn all(&self) -> Vec<Departure> {
        self.known.lock().expect("not poisoned").values().cloned().collect()
    }
}
