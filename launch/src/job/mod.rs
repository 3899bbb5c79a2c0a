//! A rank's view of its job: who it is, and a store through which ranks exchange addresses.

mod alone;
pub(crate) mod detect;
mod output;
mod pmix;
mod wire;

use std::collections::HashMap;

use rustix::process::{Pid, getpid, getppid};

use crate::{Error, topology};
use detect::Offer;

/// A rank that has left the job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Departure {
    pub rank: u32,
    /// It finalized, and was not lost.
    pub clean: bool,
    /// A clause that names the host, such as "it was killed by signal 9 (Killed) on node7".
    pub cause: String,
}

/// What the launcher has said since the last look.
#[derive(Debug, Default)]
pub struct News {
    pub launcher_lost: bool,
    /// Only `swath run --keep-going` reports these.
    pub deaths: Vec<Departure>,
}

/// One way of talking to a launcher.
trait Client: Send {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error>;
    fn fence(&mut self) -> Result<(), Error>;
    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error>;
    fn news(&mut self) -> News;
    fn abort(&mut self, status: u8);
    fn finish(&mut self) -> Result<(), Error>;
}

/// This process's membership of a job.
pub struct Job {
    client: Box<dyn Client>,
    rank: u32,
    /// Each rank's host number.
    hosts: Vec<u32>,
    /// The process that started this host's ranks, and whose CPUs they share.
    starter: Option<Pid>,
    /// The process that joined, until it finishes. A forked copy does not speak for it.
    member: Option<Pid>,
    keeps_going: bool,
    /// The launcher is neither Swath's nor Open MPI's, which end a job when a rank fails.
    is_unattended: bool,
}

impl Job {
    /// Joins the job that the environment describes, or makes a job of this one rank.
    pub fn join() -> Result<Self, Error> {
        let job = match detect::offer()? {
            Offer::None => return Ok(Self::new(alone::Alone::default(), 0, vec![0], None)),
            Offer::Wire(socket) => wire::join(socket)?,
            Offer::Pmix => pmix::join()?,
        };
        detect::mark_joined();
        Ok(job)
    }

    /// Whether a launcher started this process as a rank. Ask before [`Job::join`].
    pub fn is_launched() -> bool {
        !matches!(detect::offer(), Ok(Offer::None))
    }

    fn new(
        client: impl Client + 'static,
        rank: u32,
        hosts: Vec<u32>,
        starter: Option<Pid>,
    ) -> Self {
        Self {
            client: Box::new(client),
            rank,
            hosts,
            starter,
            member: Some(getpid()),
            keeps_going: false,
            is_unattended: false,
        }
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.hosts.len() as u32
    }

    /// A number that ranks share if, and only if, the launcher put them on one host.
    pub fn host_of(&self, rank: u32) -> u32 {
        self.hosts[rank as usize]
    }

    /// The ranks on this host, ascending, this one included.
    pub fn local_ranks(&self) -> Vec<u32> {
        (0..self.size()).filter(|&rank| self.host_of(rank) == self.host_of(self.rank)).collect()
    }

    /// How many CPUs this host's ranks have between them, by affinity and cgroup quota.
    pub fn cpus(&self) -> usize {
        let starter = if self.size() > 1 { self.starter.or_else(getppid) } else { None };
        topology::cpus_shared_with(starter)
    }

    /// Files a value under this rank, once for each key. Others can read it after a fence.
    /// A key is a short word of letters, digits and dashes.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.client.put(key, value)
    }

    /// Waits until every rank has called it.
    pub fn fence(&mut self) -> Result<(), Error> {
        self.client.fence()
    }

    pub fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        self.client.get(rank, key)
    }

    /// Whether the user has asked for the job to outlive its ranks.
    pub fn keeps_going(&self) -> bool {
        self.keeps_going
    }

    /// Whether the other ranks could wait for ever at a fence if this one exited. They do under
    /// Slurm, and under Hydra on other hosts.
    pub fn needs_abort(&self) -> bool {
        self.size() > 1 && self.is_unattended
    }

    /// Never blocks.
    pub fn news(&mut self) -> News {
        if self.is_member() { self.client.news() } else { News::default() }
    }

    /// Ends every rank. The caller has printed why.
    pub fn abort(&mut self, status: i32) -> ! {
        let status = exit_status(status);
        if self.is_member() {
            if self.is_unattended {
                output::let_launcher_read();
            }
            self.client.abort(status);
        }
        // SAFETY: ends the process. Exit handlers are skipped because they may call back in.
        unsafe { libc::_exit(status.into()) }
    }

    /// Tells the launcher that this rank's exit is no accident. Waits for no other rank.
    pub fn finish(&mut self) -> Result<(), Error> {
        if self.member.take() == Some(getpid()) { self.client.finish() } else { Ok(()) }
    }

    fn is_member(&self) -> bool {
        self.member == Some(getpid())
    }
}

/// The eight bits that a shell sees, without turning a failure into success.
pub(crate) fn exit_status(status: i32) -> u8 {
    (status as u8).max((status != 0).into())
}

/// Each rank's host number, from its host's name.
fn number_hosts(
    ranks: u32,
    mut name: impl FnMut(u32) -> Result<Vec<u8>, Error>,
) -> Result<Vec<u32>, Error> {
    let mut numbers = HashMap::new();
    let number = |rank| {
        let next = numbers.len() as u32;
        Ok(*numbers.entry(name(rank)?).or_insert(next))
    };
    (0..ranks).map(number).collect()
}

fn missing(rank: u32, key: &str) -> Error {
    Error::new(format!("the launcher has no value of {key:?} from rank {rank}"))
}
