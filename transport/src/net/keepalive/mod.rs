//! Tells a rank that a peer has died, finalized, or been cut off, whatever carries their messages.
//!
//! A keepalive connection is an idle TCP connection from a watcher to a peer's port. The peer's
//! kernel accepts it and answers its keepalive probes, so a peer that computes or is stopped never
//! looks dead, and no thread is needed.
//!
//! `connection` is the watcher's end, `port` the peer's, and `wire` what they say. `barrier` is
//! the wait in `MPI_Finalize`.

mod address;
mod barrier;
mod connection;
mod port;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::address::Address;
pub(super) use self::address::choose as choose_ip;
use self::barrier::Barrier;
use self::connection::Connection;
pub use self::connection::Departure;
use self::port::Port;
use self::wire::{Proofs, Stage};
use crate::net::Options;
use crate::{Error, Rank};

/// The kernel counts its milliseconds in 31 bits.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);
/// The longest that a rank sleeps in the barrier before it looks at its launcher.
const BARRIER_TICK: Duration = Duration::from_millis(100);

/// One rank's port, and its connections to the peers that it watches.
pub struct Keepalive {
    rank: Rank,
    ranks: u32,
    key: u64,
    timeout: Duration,
    port: Port,
    watched: HashSet<Rank>,
    connections: Vec<Connection>,
}

/// What the barrier needs from the job.
pub trait Directory {
    /// What [`Keepalive::address`] gave on `peer`. `None` if it is lost or cannot be watched.
    fn address(&mut self, peer: Rank) -> Option<Vec<u8>>;

    /// The ranks newly known to be dead. Called at least ten times a second. An error ends the wait.
    fn deaths(&mut self) -> Result<Vec<Rank>, Error>;
}

/// Each peer costs two descriptors, and the usual soft limit is 1,024.
pub(super) fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

impl Keepalive {
    /// Listens on loopback in a job on one host, and else on the interface of `device`, which is
    /// an interface or an RDMA device. A cut link is reported within `timeout`.
    pub fn open(
        job: &Options,
        host: String,
        device: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let Options { rank, ranks, key, one_host, .. } = *job;
        let ip = address::choose(one_host, device)?;
        let port = Port::open(ip, host, Proofs::of(rank, key))
            .map_err(Error::during(&format!("cannot listen on {ip}")))?;
        raise_descriptor_limit();

        let (timeout, (watched, connections)) = (timeout.min(LONGEST_TIMEOUT), Default::default());
        Ok(Self { rank, ranks, key, timeout, port, watched, connections })
    }

    /// What a peer passes to [`Keepalive::watch`].
    pub fn address(&self) -> Vec<u8> {
        self.port.address.to_string().into_bytes()
    }

    pub fn is_watching(&self, peer: Rank) -> bool {
        self.watched.contains(&peer)
    }

    /// Connects to `peer`, unless it has been watched before or `address` is empty. Never blocks.
    pub fn watch(&mut self, peer: Rank, address: &[u8]) -> Result<(), Error> {
        if self.watched.insert(peer) {
            self.connect(peer, address)?;
        }
        Ok(())
    }

    /// Tells whether the peer can be watched.
    fn connect(&mut self, peer: Rank, address: &[u8]) -> Result<bool, Error> {
        if address.is_empty() {
            return Ok(false);
        }
        let address = Address::parse(address)
            .ok_or_else(|| Error::new(format!("rank {peer} published a malformed address")))?;
        // Dialling such an address would reach this host, whose refusal says nothing of the peer.
        let own = &self.port.address;
        if address.host != own.host && (address.ip.is_loopback() || address.ip == own.ip) {
            return Ok(false);
        }
        let proofs = Proofs::of(peer, self.key);
        self.connections.push(Connection::new(self.rank, peer, address, proofs, self.timeout));
        Ok(true)
    }

    /// The watched peers that have left since the last call. Never blocks.
    pub fn check(&mut self) -> Vec<Departure> {
        self.admit();
        self.port.answer_pings();
        let mut ready = connection::ready(&self.connections, None, Duration::ZERO).into_iter();
        let mut departures = Vec::new();
        self.connections.retain_mut(|it| {
            let departure = it.advance(ready.next() == Some(true)).or_else(|| it.announced());
            departure.map(|departure| departures.push(departure)).is_none()
        });
        // A peer that was cut off may come back, and would then wait for this rank for ever.
        departures.iter().filter(|it| !it.clean).for_each(|it| self.port.give_up_on(it.rank));
        departures
    }

    /// Whether `peer` has made a check since the last call for it, as it does only while it polls.
    /// `None` if it is not being watched.
    pub fn has_polled(&mut self, peer: Rank) -> Option<bool> {
        self.connections.iter_mut().find(|it| it.peer == peer).map(Connection::ping)
    }

    /// Accepts the watchers that are waiting, as every check does.
    pub fn admit(&mut self) {
        self.port.admit();
    }

    /// Tells `peer`, now or once it watches, that this rank counts it as lost. Its own network
    /// may never say so.
    pub fn give_up_on(&mut self, peer: Rank) {
        self.port.give_up_on(peer);
    }

    /// How many connections were dropped for a wrong proof.
    pub fn strays(&self) -> u64 {
        self.port.strays
    }

    /// Tells the watchers that this rank's end is clean. Dropping without it is a death.
    pub fn leave(mut self) {
        self.port.announce(Stage::Finalized);
    }

    /// Leaves, and then waits until every other rank has left or is lost.
    pub fn leave_and_wait(mut self, job: &mut impl Directory) -> Result<(), Error> {
        self.port.announce(Stage::Finalized);
        self.connections.clear();
        let (mut barrier, mut announced) = (Barrier::new(self.rank, self.ranks), Stage::Finalized);
        let mut dead = std::collections::HashSet::new();
        loop {
            while let Some(peer) = barrier.next_to_watch() {
                if dead.contains(&peer)
                    || !self.connect(peer, &job.address(peer).unwrap_or_default())?
                {
                    barrier.gone(peer);
                }
            }
            if barrier.stage() > announced {
                announced = barrier.stage();
                self.port.announce(announced);
            }
            if announced == Stage::AllFinalized {
                return Ok(());
            }
            let listener = Some(self.port.listener.as_fd());
            let mut ready =
                connection::ready(&self.connections, listener, BARRIER_TICK).into_iter();
            self.port.admit();
            self.connections.retain_mut(|it| {
                let is_gone =
                    it.advance(ready.next() == Some(true)).is_some() || dead.contains(&it.peer);
                barrier.heard(it.peer, it.stage);
                if is_gone {
                    barrier.gone(it.peer);
                }
                barrier.awaits(it.peer)
            });
            // A dead rank's connections stay open for as long as a child that it forked.
            dead.extend(job.deaths()?);
        }
    }
}
