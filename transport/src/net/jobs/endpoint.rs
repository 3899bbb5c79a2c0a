//! The endpoint of a lane that reaches other jobs. It passes whatever concerns a rank of this job
//! to the job's own network, if there is one.
//!
//! A connection is made when either of two processes first needs it. If both dial at once there are
//! two: each process sends on the first that was proven to it, and reads both. The end of either is
//! the end of the peer.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::connection::{Connection, Hello, RECORD_LIMIT, records};
use super::socket::{Address, Role};
use super::table::PeerTable;
use crate::net::timeouts::coarse_time;
use crate::net::{Attempt, Events, Memory, Network, Registration, RemoteKey, RemoteMemory, Rest};
use crate::{Error, Rank};

/// Of a lane that has no other network.
const PACKET_LIMIT: usize = 64 << 10;
/// The listener's number among those of the connections.
const LISTENER: u64 = 0;
/// Bounds the descriptors that strangers can take up.
const UNPROVEN_LIMIT: usize = 256;
/// A peer's end is reported this late, so that its other connection is read first, and so that its
/// launcher, which knows the cause, can act.
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// While there is no connection, one poll in this many looks for a first one.
const IDLE_POLLS: u32 = 64;
const EVENTS_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
enum Stage {
    /// It was accepted, and its hello has not come.
    Unproven,
    /// It was dialled, and this hello must come.
    Dialled(Rank, Hello),
    Proven(Rank),
}

pub struct Endpoint {
    own_network: Option<Box<dyn Network>>,
    table: Arc<PeerTable>,
    address: Address,
    events: OwnedFd,
    buffer: Box<[u8]>,
    connections: HashMap<u64, (Connection, Stage)>,
    next_number: u64,
    /// The proven ones come first, in the order of their proofs.
    by_peer: HashMap<Rank, Vec<u64>>,
    /// The connections that wait for room.
    blocked: HashSet<u64>,
    /// Oldest first.
    unproven: VecDeque<u64>,
    /// The peers that are yet to be reported, with when and why a connection ended.
    ended: VecDeque<(Rank, Duration, Errno)>,
    /// The peers whose listener had no room for a call.
    to_redial: Vec<Rank>,
    next_check: Duration,
    polls: u32,
    strays: u64,
}

impl Endpoint {
    pub fn open(table: Arc<PeerTable>) -> Result<Self, Error> {
        let failed = || Error::during("cannot watch the connections to other jobs");
        let events = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed())?;
        let address = table.with_listener(|listener| {
            let added =
                epoll::add(&events, &*listener, EventData::new_u64(LISTENER), EventFlags::IN);
            added.map(|()| listener.address).map_err(failed())
        })?;
        let (connections, by_peer, blocked, unproven, ended) = Default::default();
        Ok(Self {
            own_network: None,
            table,
            address,
            events,
            buffer: vec![0; 2 * RECORD_LIMIT].into(),
            connections,
            next_number: LISTENER + 1,
            by_peer,
            blocked,
            unproven,
            ended,
            to_redial: Vec::new(),
            next_check: Duration::ZERO,
            polls: 0,
            strays: 0,
        })
    }

    /// The endpoint that takes the place of the lane's own.
    pub fn beside(mut self, own_network: Option<Box<dyn Network>>) -> Box<dyn Network> {
        assert!(own_network.as_ref().is_none_or(|it| it.packet_limit() <= RECORD_LIMIT));
        self.own_network = own_network;
        Box::new(self)
    }

    /// The job's own network, if that is what reaches `peer`.
    fn network_to(&mut self, peer: Rank) -> Option<&mut (dyn Network + 'static)> {
        self.own_network.as_deref_mut().filter(|_| !self.table.is_of_other_job(peer))
    }

    fn add(&mut self, connection: Connection, stage: Stage) -> Result<u64, Errno> {
        let number = self.next_number;
        epoll::add(&self.events, &connection, EventData::new_u64(number), EventFlags::IN)?;
        self.next_number += 1;
        self.connections.insert(number, (connection, stage));
        Ok(number)
    }

    fn reach(&mut self, peer: Rank) {
        match if self.by_peer.contains_key(&peer) { Ok(()) } else { self.dial(peer) } {
            Ok(()) => {}
            Err(Errno::AGAIN) => self.to_redial.push(peer),
            // What a peer sent before it ended may still wait at the listener.
            Err(cause) => self.ended.push_back((peer, coarse_time(), cause)),
        }
    }

    fn dial(&mut self, peer: Rank) -> Result<(), Errno> {
        let address = self.table.address(peer).ok_or(Errno::HOSTUNREACH)?;
        let hello = Hello::of_caller(&address, self.table.own(), None);
        let mut connection = Connection::new(address.dial(self.table.link_timeout)?, hello.bytes());
        connection.flush();
        let answer = hello.signed(&address, Role::Listener);
        let number = self.add(connection, Stage::Dialled(peer, answer))?;
        self.by_peer.entry(peer).or_default().push(number);
        self.watch_room(number);
        Ok(())
    }

    /// Asks to hear of room on a connection for just as long as it has something unsent.
    fn watch_room(&mut self, number: u64) {
        let (connection, _) = &self.connections[&number];
        let (has_changed, flags) = match connection.has_unsent() {
            true => (self.blocked.insert(number), EventFlags::IN | EventFlags::OUT),
            false => (!self.blocked.is_empty() && self.blocked.remove(&number), EventFlags::IN),
        };
        if has_changed {
            // Changing the events of a descriptor that is in the set cannot fail.
            let _ = epoll::modify(&self.events, connection, EventData::new_u64(number), flags);
        }
    }

    fn close(&mut self, number: u64, cause: Errno) {
        let Some((connection, stage)) = self.connections.remove(&number) else { return };
        // A forked child would otherwise keep the socket in the set.
        let _ = epoll::delete(&self.events, &connection);
        self.blocked.remove(&number);
        let (Stage::Dialled(peer, _) | Stage::Proven(peer)) = stage else {
            self.strays += 1;
            return self.unproven.retain(|&other| other != number);
        };
        let Some(numbers) = self.by_peer.get_mut(&peer) else { return };
        numbers.retain(|&other| other != number);
        self.ended.push_back((peer, coarse_time(), cause));
    }

    /// A caller for which no descriptor is left stays in the kernel's queue.
    fn accept(&mut self, events: &mut dyn Events) {
        for _ in 0..EVENTS_AT_ONCE {
            let Ok(Some(socket)) = self.table.with_listener(|it| it.accept()) else { return };
            let connection = Connection::new(socket, Vec::new());
            let Ok(number) = self.add(connection, Stage::Unproven) else { continue };
            self.unproven.push_back(number);
            self.receive(number, events);
            if self.unproven.len() > UNPROVEN_LIMIT {
                self.close(self.unproven[0], Errno::PROTO);
            }
        }
    }

    fn receive(&mut self, number: u64, events: &mut dyn Events) {
        let Some((connection, stage)) = self.connections.get_mut(&number) else { return };
        let (mut buffer, mut stage) = (std::mem::take(&mut self.buffer), *stage);
        let limit = if let Stage::Proven(_) = stage { RECORD_LIMIT } else { size_of::<Hello>() };
        let result = connection.receive(&mut buffer, limit).and_then(|length| {
            records(&buffer[..length]).try_for_each(|record| {
                let Stage::Proven(peer) = stage else {
                    let peer = self.greet(number, stage, record).ok_or(Errno::PROTO)?;
                    stage = Stage::Proven(peer);
                    events.peer_connected(peer);
                    return Ok(());
                };
                events.packet_from(peer, record);
                Ok(())
            })
        });
        self.buffer = buffer;
        result.unwrap_or_else(|cause| self.close(number, cause));
    }

    /// The peer that a connection leads to, if its first record proves that.
    fn greet(&mut self, number: u64, stage: Stage, record: &[u8]) -> Option<Rank> {
        let hello: Hello = bytemuck::try_pod_read_unaligned(record).ok()?;
        if let Stage::Dialled(peer, answer) = stage {
            return self.trust(number, (hello == answer).then_some(peer)?).map(|_| peer);
        }
        (hello == hello.signed(&self.address, Role::Caller)).then_some(())?;
        let peer =
            self.table.number(hello.caller()).filter(|&it| self.table.is_of_other_job(it))?;
        if let Some(status) = hello.abort() {
            self.table.abort.get_or_init(|| (peer, status));
        }
        let answer = hello.signed(&self.address, Role::Listener);
        self.trust(number, peer)?.send(bytemuck::bytes_of(&answer), &[]);
        self.unproven.retain(|&other| other != number);
        self.watch_room(number);
        Some(peer)
    }

    /// From now on, packets for `peer` may take this connection.
    fn trust(&mut self, number: u64, peer: Rank) -> Option<&mut Connection> {
        let numbers = self.by_peer.entry(peer).or_default();
        numbers.retain(|&other| other != number);
        let is_proven = |other: &u64| matches!(self.connections[other].1, Stage::Proven(_));
        numbers.insert(numbers.partition_point(is_proven), number);
        let (connection, stage) = self.connections.get_mut(&number)?;
        *stage = Stage::Proven(peer);
        Some(connection)
    }

    fn poll_sockets(&mut self, events: &mut dyn Events) {
        let mut room = [MaybeUninit::uninit(); EVENTS_AT_ONCE];
        // An interrupted call finds nothing, and the next one looks again.
        let Ok((ready, _)) = epoll::wait(&self.events, &mut room, Some(&Default::default())) else {
            return;
        };
        for &mut epoll::Event { flags, data, .. } in ready {
            let number = data.u64();
            if number == LISTENER {
                self.accept(events);
                continue;
            }
            if flags != EventFlags::OUT {
                self.receive(number, events);
            }
            if let Some((connection, _)) = self.connections.get_mut(&number) {
                connection.flush();
                self.watch_room(number);
            }
        }
    }

    fn report_ends(&mut self, events: &mut dyn Events) {
        let now = coarse_time();
        if let Some(timeout) = self.table.link_timeout.filter(|_| now >= self.next_check) {
            self.next_check = now + Duration::from_secs(1);
            let cut = self.connections.iter().filter(|(_, it)| it.0.is_cut(timeout / 3 * 2));
            let cut = Vec::from_iter(cut.map(|(&number, _)| number));
            cut.into_iter().for_each(|number| self.close(number, Errno::TIMEDOUT));
        }
        while let Some((peer, _, cause)) = self.ended.pop_front_if(|it| now >= it.1 + REPORT_DELAY)
        {
            // After an abort, no call may return an error that the program could survive.
            if self.table.heard_abort().is_some() {
                continue;
            }
            let place = self.table.address(peer).map_or("its host".into(), |it| it.place());
            let cause = match cause {
                Errno::CONNRESET => format!("it ended without finalizing on {place}"),
                Errno::CONNREFUSED => format!("it has ended on {place}"),
                cause => format!("the connection to {place} has failed: {cause}"),
            };
            events.peer_failed(peer, Error::new(cause));
        }
    }
}

impl Network for Endpoint {
    fn address(&self) -> Vec<u8> {
        self.own_network.as_ref().map(|it| it.address()).unwrap_or_default()
    }

    fn packet_limit(&self) -> usize {
        self.own_network.as_ref().map_or(PACKET_LIMIT, |it| it.packet_limit())
    }

    /// The table has the addresses of other jobs.
    fn introduce(&mut self, peer: Rank, address: &[u8]) -> Result<(), Error> {
        if let Some(network) = self.network_to(peer) {
            return network.introduce(peer, address);
        }
        self.reach(peer);
        Ok(())
    }

    fn send(&mut self, peer: Rank, head: &[u8], body: &[u8]) -> Result<Attempt, Error> {
        if let Some(network) = self.network_to(peer) {
            return network.send(peer, head, body);
        }
        // With no connection, the peer is about to be called again, or to be reported.
        let Some(&number) = self.by_peer.get(&peer).and_then(|numbers| numbers.first()) else {
            return Ok(if self.to_redial.contains(&peer) {
                Attempt::Busy
            } else {
                Attempt::Accepted
            });
        };
        // Anyone may have taken the address of a peer that has ended.
        let Some((connection, Stage::Proven(_))) = self.connections.get_mut(&number) else {
            return Ok(Attempt::Busy);
        };
        let is_taken = connection.send(head, body);
        self.watch_room(number);
        Ok(if is_taken { Attempt::Accepted } else { Attempt::Busy })
    }

    fn flush(&mut self) {
        self.own_network.iter_mut().for_each(|network| network.flush());
    }

    fn poll(&mut self, events: &mut dyn Events) {
        self.own_network.iter_mut().for_each(|network| network.poll(events));
        std::mem::take(&mut self.to_redial).into_iter().for_each(|peer| self.reach(peer));
        let is_idle = self.connections.is_empty() && self.ended.is_empty();
        if !is_idle || self.polls.is_multiple_of(IDLE_POLLS) {
            self.poll_sockets(events);
            self.report_ends(events);
        }
        self.polls = self.polls.wrapping_add(1);
    }

    unsafe fn register_for(&mut self, peer: Rank, memory: Memory) -> Option<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.network_to(peer)?.register_for(peer, memory) }
    }

    fn deregister(&mut self, id: u64) {
        self.own_network.iter_mut().for_each(|network| network.deregister(id));
    }

    unsafe fn read(
        &mut self,
        peer: Rank,
        remote_key: RemoteKey,
        into: Memory,
        token: u32,
    ) -> Result<Option<Attempt>, Error> {
        // SAFETY: the caller's promise.
        self.network_to(peer)
            .map_or(Ok(None), |it| unsafe { it.read(peer, remote_key, into, token) })
    }

    /// For the ranks of this job alone.
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.own_network.as_mut()?.remote_memory()
    }

    fn disconnect(&mut self, peer: Rank) {
        if let Some(network) = self.network_to(peer) {
            return network.disconnect(peer);
        }
        self.to_redial.retain(|&other| other != peer);
        let numbers = self.by_peer.remove(&peer).unwrap_or_default();
        numbers.into_iter().for_each(|number| self.close(number, Errno::CONNABORTED));
    }

    fn is_drained(&self) -> bool {
        self.own_network.iter().all(|network| network.is_drained())
            && self.connections.values().all(|(connection, _)| connection.is_drained())
    }

    fn needs_poll(&self) -> bool {
        !self.blocked.is_empty()
            || !self.to_redial.is_empty()
            || self.own_network.iter().any(|network| network.needs_poll())
    }

    fn gains_by_coalescing(&self) -> bool {
        self.own_network.iter().all(|network| network.gains_by_coalescing())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        let own = self.own_network.iter().flat_map(|network| network.descriptors());
        own.chain([self.events.as_raw_fd()]).collect()
    }

    fn arm(&mut self) -> Rest {
        self.polls = 0; // a first caller may be what ends the sleep
        self.own_network.as_mut().map_or(Rest::Sleep, |network| network.arm())
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let own = self.own_network.iter().flat_map(|network| network.counters());
        let made = self.next_number - (LISTENER + 1) - self.strays;
        own.chain([("job_connections", made), ("dropped_job_connections", self.strays)]).collect()
    }

    fn awaited_work(&self, peer: Rank) -> Option<u32> {
        self.own_network.as_ref().filter(|_| !self.table.is_of_other_job(peer))?.awaited_work(peer)
    }

    fn describe(&self) -> String {
        let own = self.own_network.iter().map(|network| network.describe() + "; ");
        let (open, full) = (self.connections.len(), self.blocked.len());
        own.chain([format!("{open} connections to other jobs, {full} of them full")]).collect()
    }

    fn describe_peer(&self, peer: Rank) -> String {
        match &self.own_network {
            Some(network) if !self.table.is_of_other_job(peer) => network.describe_peer(peer),
            _ => format!("rank {} of another job", self.table.process(peer).rank),
        }
    }
}

impl Drop for Endpoint {
    /// Later callers are refused, so that they do not wait for this process.
    fn drop(&mut self) {
        *self.table.listener.lock().expect("not poisoned") = None;
    }
}
