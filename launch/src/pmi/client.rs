//! What the clients of all launchers have in common.

use std::collections::HashMap;

use rustix::process::Pid;

use super::dynamic::Launcher;
use crate::error::Error;

/// A rank that has left the job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Departure {
    pub rank: u32,
    /// It finalized, and was not lost.
    pub clean: bool,
    /// A clause that names the host, such as "it was killed by signal 9 (Killed) on node7".
    pub cause: String,
}

/// What the launcher has reported since the last call.
#[derive(Debug, Default)]
pub struct News {
    pub launcher_lost: bool,
    /// Only `swath run --keep-going` reports these.
    pub deaths: Vec<Departure>,
}

/// One way of talking to a launcher.
pub(super) trait Client: Send {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error>;
    fn fence(&mut self) -> Result<(), Error>;
    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error>;
    fn news(&mut self) -> News;
    fn abort(&mut self, status: u8);
    fn finish(&mut self) -> Result<(), Error>;
    /// `None` for a process that no launcher started.
    fn launcher(&mut self) -> Option<&mut dyn Launcher>;
    /// A new client, once this one has finished.
    fn reconnect(&self) -> Result<(Box<dyn Client>, JobInfo), Error>;
}

/// What a client learns when it connects.
#[derive(Default)]
pub(super) struct JobInfo {
    pub(super) rank: u32,
    pub(super) appnum: u32,
    /// Each rank's host number.
    pub(super) hosts: Vec<u32>,
    /// The process that started this host's ranks, and whose CPUs they share.
    pub(super) starter: Option<Pid>,
    pub(super) keeps_going: bool,
    /// The launcher may leave the job running when a rank fails. Swath's and Open MPI's do not.
    pub(super) needs_abort: bool,
}

/// Each rank's host number, from its host's name.
pub(super) fn number_hosts(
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

pub(super) fn missing(rank: u32, key: &str) -> Error {
    Error::new(format!("the launcher has no value of {key:?} from rank {rank}"))
}
