//! What the engine asks of a network: libfabric, verbs and the simulator all implement this.
//!
//! A packet that was accepted arrives whole and once, in any order, or its peer is reported
//! failed. The engine numbers packets, names their sender and checks the job key, so an endpoint
//! need not know who sent what it receives. No call blocks, and one thread calls at a time.

pub mod jobs;
pub mod keepalive;
mod ofi;
mod path_settings;
mod ranking;
mod remote_memory;
pub mod select;
pub mod sim;
pub(crate) mod timeouts;
#[cfg_attr(not(feature = "verbs"), path = "verbs/absent.rs")]
mod verbs;

use std::os::fd::RawFd;
use std::time::Duration;

pub use self::path_settings::PathSettings;
pub use self::remote_memory::{Direction, RemoteAccess, RemoteMemory};
pub use crate::memory::Memory;
use crate::memory::registration::Policy;
use crate::{Error, Rank};

/// No endpoint's address is longer.
pub const ADDRESS_LIMIT: usize = 240;

/// What a network needs to know of the job.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub rank: Rank,
    pub ranks: u32,
    /// This rank's place among those of its host, and their number.
    pub local_rank: u32,
    pub local_ranks: u32,
    /// Known only to the job's ranks. A network that makes its own connections checks it.
    pub key: u64,
    /// Every rank is on this host, so an IP provider listens on loopback only.
    pub one_host: bool,
    /// `SWATH_DEVICE`: the device (`NAME` or `NAME:PORT`) or interface to use.
    pub device: Option<String>,
    /// Devices and interfaces in groups that are equally far from this rank's CPUs, nearest first.
    pub nearest: Vec<Vec<String>>,
    pub path: PathSettings,
    /// `SWATH_LINK_TIMEOUT`: how soon a network that watches its own links reports a cut one.
    pub link_timeout: Option<Duration>,
    /// When the program's memory is registered, where that pins pages.
    pub registration: Policy,
}

/// What a usable transport has on this host.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    /// Of the library beneath it.
    pub version: Option<String>,
    pub devices: Vec<Device>,
}

#[derive(Debug, Clone)]
pub struct Device {
    pub provider: Option<String>,
    /// What `SWATH_DEVICE` would say.
    pub name: String,
    /// Its address or state; may be empty.
    pub detail: String,
}

/// A chosen provider and device, on which each lane opens an endpoint of its own.
pub trait Fabric: Send + Sync {
    /// The transport and provider, such as `ofi/tcp`. Ranks can talk only if theirs are equal.
    fn name(&self) -> String;

    /// The device or interface.
    fn device(&self) -> String;

    /// The device's address, and whatever else decides whom it can reach. May be empty.
    fn detail(&self) -> String;

    /// A device or a limit may refuse any endpoint but the first.
    fn open(&self) -> Result<Box<dyn Network>, Error>;
}

/// One lane's endpoint. Dropping it closes it, after which nothing touches user memory.
pub trait Network: Send {
    /// What a peer passes to [`Network::introduce`].
    fn address(&self) -> Vec<u8>;

    /// The longest packet: at least 1 KiB, and the same on every rank of one fabric.
    fn packet_limit(&self) -> usize;

    /// Called once for a peer, before any other call names it. Packets from a peer may arrive
    /// before it is introduced.
    fn introduce(&mut self, peer: Rank, address: &[u8]) -> Result<(), Error>;

    /// Sends `head` followed by `body` as one packet; both are free on return.
    /// An error means that the peer cannot be reached.
    fn send(&mut self, peer: Rank, head: &[u8], body: &[u8]) -> Result<Attempt, Error>;

    /// Ends a run of sends and reads, which may be held until now to share a doorbell.
    fn flush(&mut self);

    /// Reads one batch of completions.
    fn poll(&mut self, events: &mut dyn Events);

    /// Lets `peer` read `memory`. `None` when that is impossible or dearer than copying, and the
    /// engine then sends the bytes as packets.
    ///
    /// # Safety
    /// `memory` stays readable until [`Network::deregister`].
    unsafe fn register_for(&mut self, peer: Rank, memory: Memory) -> Option<Registration>;

    /// Ends a registration, once its peer has finished reading or has been disconnected.
    fn deregister(&mut self, id: u64);

    /// Starts filling `into` from the start of `remote_key`, in as many pieces as the device needs.
    /// [`Attempt::Accepted`] promises one [`Events::read_ended`] with `token`. `None` declines,
    /// for the reasons of [`Network::register_for`].
    ///
    /// # Safety
    /// `into` stays writable until that event.
    unsafe fn read(
        &mut self,
        peer: Rank,
        remote_key: RemoteKey,
        into: Memory,
        token: u32,
    ) -> Result<Option<Attempt>, Error>;

    /// `None` unless the device can serve windows.
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        None
    }

    /// Gives up on a dead or departed peer: its sends no longer count for
    /// [`Network::is_drained`], and its reads end soon.
    fn disconnect(&mut self, peer: Rank);

    /// Every accepted packet will reach its receiver with no further call here, so the caller may
    /// stop polling, or close the endpoint. Until then, poll and ask again.
    ///
    /// Asking may cost a work request, so it is not for every send.
    fn is_drained(&self) -> bool;

    /// Whether an accepted packet may leave only if the endpoint is polled. It is asked after each
    /// [`Network::flush`], so it must be cheap. The default suits a device that takes every packet
    /// at once.
    fn needs_poll(&self) -> bool {
        false
    }

    /// Whether a send costs so much, as a system call does, that delaying some to share one pays.
    fn gains_by_coalescing(&self) -> bool {
        true
    }

    /// What to sleep on; fixed for the endpoint's life. Empty if no event can end a sleep.
    fn descriptors(&self) -> Vec<RawFd>;

    /// Prepares for a sleep, which lasts well under a second: polls also serve timers.
    fn arm(&mut self) -> Rest;

    /// Named totals for `SWATH_STATS`.
    fn counters(&self) -> Vec<(&'static str, u64)>;

    /// A number that changes as the work for `peer` completes. `None` if no completion is awaited.
    fn awaited_work(&self, _peer: Rank) -> Option<u32> {
        None
    }

    /// The endpoint's state, as one line for the watchdog.
    fn describe(&self) -> String {
        String::new()
    }

    /// The same for one peer, which need not have been introduced.
    fn describe_peer(&self, _peer: Rank) -> String {
        String::new()
    }
}

/// Where [`Network::poll`] reports.
pub trait Events {
    /// The bytes are untrusted, and have no particular alignment.
    fn packet(&mut self, packet: &[u8]);

    /// The same from a process of another job, which has proved who it is.
    fn packet_from(&mut self, _peer: Rank, packet: &[u8]) {
        self.packet(packet);
    }

    /// A process of another job now has a connection to this one.
    fn peer_connected(&mut self, _peer: Rank) {}

    /// The device will not touch the memory of the read, or of the [`RemoteAccess`], again.
    fn read_ended(&mut self, token: u32, result: Result<(), Error>);

    /// May be reported more than once.
    fn peer_failed(&mut self, peer: Rank, cause: Error);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Attempt {
    Accepted,
    /// Back-pressure: nothing was done. Poll, then try again.
    Busy,
}

/// How the caller of [`Network::arm`] may rest. Ordered from the lightest sleep to the deepest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rest {
    /// There is work: poll again.
    None,
    /// Some event would wake no descriptor, so sleep only briefly.
    Nap,
    /// Any event, the end of back-pressure included, makes a descriptor readable.
    Sleep,
}

/// What a peer needs in order to read registered memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RemoteKey {
    pub address: u64,
    pub key: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Registration {
    /// For [`Network::deregister`].
    pub id: u64,
    pub remote_key: RemoteKey,
}
