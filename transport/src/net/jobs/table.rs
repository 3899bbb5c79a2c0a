//! The table of peers. The ranks of this job have their own numbers. Processes of other jobs get
//! the numbers after those, in the order in which this process hears of them, so such a number
//! means nothing to anyone else. No number is used twice.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags, poll};
use siphasher::sip::SipHasher;

use super::connection::{Connection, Hello};
use super::socket::{Address, Listener, MACHINE};
use crate::{Error, Rank};

/// How long an aborting process waits for its connections to other machines.
const ABORT_LIMIT: Duration = Duration::from_millis(300);
/// Above every number that a launcher gives to a host.
const FIRST_HOST: u32 = 1 << 31;

/// A process, as every process names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    /// It follows from the job's key, and does not give that away.
    pub job: u64,
    pub rank: Rank,
}

/// What a process tells those of other jobs about itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Contact {
    pub address: Address,
    /// The number of its host within its job.
    host: u64,
}

pub struct PeerTable {
    own: Process,
    ranks: u32,
    pub(super) link_timeout: Option<Duration>,
    entries: Mutex<Entries>,
    /// Spares a job that never connects the mutex.
    has_others: AtomicBool,
    /// Absent until another job needs this process, and once its endpoint has closed.
    pub(super) listener: Mutex<Option<Listener>>,
    /// The first peer that has said that it aborts, and its status.
    pub(super) abort: OnceLock<(Rank, u8)>,
}

#[derive(Default)]
struct Entries {
    others: Vec<(Process, Option<Contact>)>,
    numbers: HashMap<Process, Rank>,
    hosts: HashMap<(u64, u64), u32>,
}

impl PeerTable {
    /// Opens nothing.
    pub fn new(key: u64, rank: Rank, ranks: u32, link_timeout: Option<Duration>) -> Self {
        let own = Process { job: SipHasher::new_with_keys(key, 0).hash(b"job"), rank };
        let (entries, has_others, listener, abort) = Default::default();
        Self { own, ranks, link_timeout, entries, has_others, listener, abort }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn own(&self) -> Process {
        self.own
    }

    #[inline]
    pub fn is_of_other_job(&self, peer: Rank) -> bool {
        peer >= self.ranks
    }

    /// Whether this process has heard of any other job.
    pub fn has_other_jobs(&self) -> bool {
        self.has_others.load(Relaxed)
    }

    pub fn process(&self, peer: Rank) -> Process {
        match peer.checked_sub(self.ranks) {
            Some(index) => self.entries().others[index as usize].0,
            None => Process { rank: peer, ..self.own },
        }
    }

    /// Adds the process if it is new. `None` if it claims to be a rank that this job lacks.
    pub fn number(&self, process: Process) -> Option<Rank> {
        if process.job == self.own.job {
            return (process.rank < self.ranks).then_some(process.rank);
        }
        let Entries { others, numbers, .. } = &mut *self.entries();
        Some(*numbers.entry(process).or_insert_with(|| {
            others.push((process, None));
            self.has_others.store(true, Relaxed);
            self.ranks + (others.len() - 1) as u32
        }))
    }

    /// Does nothing for a rank of this job.
    pub fn learn(&self, peer: Rank, contact: Contact) {
        let Some(index) = peer.checked_sub(self.ranks) else { return };
        self.entries().others[index as usize].1 = Some(contact);
    }

    fn contact(&self, peer: Rank) -> Option<Contact> {
        self.entries().others.get(peer.checked_sub(self.ranks)? as usize)?.1
    }

    /// `None` for a rank of this job, and for a process whose contact has not been learned.
    pub fn address(&self, peer: Rank) -> Option<Address> {
        self.contact(peer).map(|contact| contact.address)
    }

    /// For a process of another job: a number that it shares with its job's ranks on its host.
    pub fn host_of(&self, peer: Rank) -> u32 {
        let host = (self.process(peer).job, self.contact(peer).map_or(u64::MAX, |it| it.host));
        let hosts = &mut self.entries().hosts;
        let next = FIRST_HOST + hosts.len() as u32;
        *hosts.entry(host).or_insert(next)
    }

    /// The same for all processes that have this one's kernel and network namespace.
    pub fn machine(&self) -> u64 {
        *MACHINE
    }

    pub(super) fn with_listener<T>(
        &self,
        act: impl FnOnce(&mut Listener) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut listener = self.listener.lock().expect("not poisoned");
        if listener.is_none() {
            *listener = Some(Listener::open()?);
        }
        act(listener.as_mut().expect("it has just been opened"))
    }

    /// This process's contact. `host` is its host's number within its job.
    pub fn own_contact(&self, host: u32) -> Result<Contact, Error> {
        self.with_listener(|it| Ok(Contact { address: it.address, host: host.into() }))
    }

    /// From now on, this process also listens on the interface of `device`, or else on the best one.
    pub fn admit_other_machines(&self, device: Option<&str>) -> Result<(), Error> {
        self.with_listener(|it| it.admit_other_machines(device, self.link_timeout))
    }

    /// The peer of another job that has aborted, and its status. Polls of the endpoint find it.
    pub fn heard_abort(&self) -> Option<(Rank, u8)> {
        self.abort.get().copied()
    }

    /// Tells `peers` that this process aborts. It dials them anew, because the thread that aborts
    /// cannot wait for the endpoint.
    pub fn announce_abort(&self, peers: impl IntoIterator<Item = Rank>, status: u8) {
        let dial = |peer| {
            let address = self.address(peer)?;
            let socket = address.dial(None).ok()?;
            Some(Connection::new(
                socket,
                Hello::of_caller(&address, self.own, Some(status)).bytes(),
            ))
        };
        let began = Instant::now();
        for mut connection in Vec::from_iter(peers.into_iter().filter_map(dial)) {
            let left = ABORT_LIMIT.saturating_sub(began.elapsed()).try_into().unwrap_or_default();
            let _ = poll(&mut [PollFd::new(&connection, PollFlags::OUT)], Some(&left));
            connection.flush();
        }
    }
}
