//! A rank's view of its job: who it is, and a store through which ranks exchange addresses.

use rustix::process::{Pid, getpid, getppid};

use super::client::{Client, JobInfo, News};
use super::detect::{self, Interface};
use super::dynamic::Launcher;
use super::wire::exit_status;
use super::{pmi1, pmix, singleton, stdio};
use crate::error::Error;
use crate::topology;

/// This process's membership of a job.
pub struct Job {
    client: Box<dyn Client>,
    info: JobInfo,
    /// The process that joined, until it finishes. A forked copy does not speak for it.
    member: Option<Pid>,
    /// Ends each key, so that no value of an earlier membership is read.
    suffix: String,
}

impl Job {
    /// Joins the job that the environment describes, or makes a job of this one rank.
    pub fn join() -> Result<Self, Error> {
        let job = match detect::interface()? {
            Interface::None => return Ok(Self::new(singleton::connect())),
            Interface::Pmi1(socket) => Self::new(pmi1::connect(socket)?),
            Interface::Pmix => Self::new(pmix::connect()?),
        };
        stdio::make_line_buffered();
        detect::mark_joined();
        Ok(job)
    }

    /// Whether a launcher started this process as a rank. Ask before [`Job::join`].
    pub fn is_launched() -> bool {
        !matches!(detect::interface(), Ok(Interface::None))
    }

    fn new((client, info): (impl Client + 'static, JobInfo)) -> Self {
        Self { client: Box::new(client), info, member: Some(getpid()), suffix: String::new() }
    }

    /// Joins the same job again, after [`Job::finish`]. Every rank must do so.
    pub fn rejoin(&self) -> Result<Self, Error> {
        let (client, info) = self.client.reconnect()?;
        let earlier: u32 = self.suffix.parse().unwrap_or(0);
        Ok(Self { client, info, member: Some(getpid()), suffix: (earlier + 1).to_string() })
    }

    pub fn rank(&self) -> u32 {
        self.info.rank
    }

    pub fn size(&self) -> u32 {
        self.info.hosts.len() as u32
    }

    /// Which of the job's programs this rank runs, counted from 0: `MPI_APPNUM`.
    pub fn appnum(&self) -> u32 {
        self.info.appnum
    }

    pub fn set_appnum(&mut self, appnum: u32) {
        self.info.appnum = appnum;
    }

    /// A number that ranks share if, and only if, the launcher put them on one host.
    pub fn host_of(&self, rank: u32) -> u32 {
        self.info.hosts[rank as usize]
    }

    /// The ranks on this host, ascending, this one included.
    pub fn local_ranks(&self) -> Vec<u32> {
        (0..self.size())
            .filter(|&rank| self.host_of(rank) == self.host_of(self.info.rank))
            .collect()
    }

    /// How many CPUs this host's ranks have between them, by affinity and cgroup quota.
    pub fn cpus(&self) -> usize {
        let starter = if self.size() > 1 { self.info.starter.or_else(getppid) } else { None };
        topology::cpus_shared_with(starter)
    }

    /// How many CPUs the launcher may use on this host.
    pub(crate) fn launcher_cpus(&self) -> usize {
        topology::cpus_shared_with(self.info.starter)
    }

    pub(crate) fn outside_launcher(&mut self) -> Option<&mut dyn Launcher> {
        self.client.launcher()
    }

    /// Publishes a value under this rank, once for each key. Others can read it after a fence.
    /// A key is a short word of letters, digits and dashes.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.client.put(&format!("{key}{}", self.suffix), value)
    }

    /// Waits until every rank has called it.
    pub fn fence(&mut self) -> Result<(), Error> {
        self.client.fence()
    }

    pub fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        self.client.get(rank, &format!("{key}{}", self.suffix))
    }

    /// Whether the user has asked for the job to outlive its ranks.
    pub fn keeps_going(&self) -> bool {
        self.info.keeps_going
    }

    /// Whether the other ranks could wait for ever at a fence if this one exited. They do under
    /// Slurm, and under Hydra on other hosts.
    pub fn needs_abort(&self) -> bool {
        self.size() > 1 && self.info.needs_abort
    }

    /// Never blocks.
    pub fn news(&mut self) -> News {
        if self.is_member() { self.client.news() } else { News::default() }
    }

    /// Ends every rank. The caller has printed why.
    pub fn abort(&mut self, status: i32) -> ! {
        let status = exit_status(status);
        if self.is_member() {
            if self.info.needs_abort {
                stdio::wait_until_read();
            }
            self.client.abort(status);
        }
        // SAFETY: ends the process. Exit handlers are skipped because they may call back in.
        unsafe { libc::_exit(status.into()) }
    }

    /// Tells the launcher that this rank has finalized. Waits for no other rank.
    pub fn finish(&mut self) -> Result<(), Error> {
        if self.member.take() == Some(getpid()) { self.client.finish() } else { Ok(()) }
    }

    fn is_member(&self) -> bool {
        self.member == Some(getpid())
    }
}
