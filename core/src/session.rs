//! Sessions, and the process sets from which they make groups.

use std::sync::Arc;

use swath_progress::Channel;

use crate::communicator::creation::split;
use crate::handler::{Reporter, SessionId};
use crate::info::{Info, MEMORY_KINDS};
use crate::start::{Started, User, start_session, started, stop};
use crate::{Communicator, Error, ErrorClass, ErrorHandler, Group, Result, p2p};

/// From the lowest to the highest.
const THREAD_LEVELS: [&str; 4] =
    ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"];

/// One user of the instance, from [`Session::open`] to [`Session::close`].
pub struct Session {
    started: &'static Started,
    /// It carries no message. It lets the requests of flushes reach the session's handler.
    channel: Channel,
    id: SessionId,
    thread_level: &'static str,
}

impl Session {
    pub const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

    pub fn open(hints: Option<&Info>) -> Result<Self> {
        let thread_level = thread_level(hints)?;
        let started = start_session()?;
        let (alone, id) = (started.alone.channel(), SessionId::new());
        let reporter = Reporter::new("session", "", ErrorHandler::Fatal);
        let channel = alone.engine.channel(alone.context, alone.members.clone(), 0, reporter);
        Ok(Self { started, channel: channel.expect("its lane is open"), id, thread_level })
    }

    /// Call it once. The messages in the session's buffer go on.
    pub fn close(&self) -> Result<()> {
        self.buffer().forget();
        stop(User::Session)
    }

    pub fn reporter(&self) -> Arc<Reporter> {
        Reporter::of(&self.channel)
    }

    /// For the buffered sends of its communicators that have no buffer of their own.
    pub fn buffer(&self) -> p2p::buffered::Owner<'_> {
        p2p::buffered::Owner::session(self.id, &self.channel)
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        Info::of([("thread_level", self.thread_level), MEMORY_KINDS])
    }

    /// The members of a process set. The letter case of `name` does not matter.
    pub fn group(&self, name: &[u8]) -> Result<Group> {
        process_set(self.started, name).map(|set| set.in_session(self.id)).ok_or_else(|| {
            let (name, known) = (name.escape_ascii(), Self::PROCESS_SETS.join(" and "));
            let cause = format!("there is no process set `{name}`: the sets are {known}");
            Error::new(ErrorClass::Argument, cause)
        })
    }

    pub fn process_set_info(&self, name: &[u8]) -> Result<Info> {
        Ok(Info::of([("mpi_size", self.group(name)?.size().to_string())]))
    }
}

fn process_set(started: &Started, name: &[u8]) -> Option<Group> {
    let mut sets = Session::PROCESS_SETS.into_iter().zip([&started.world, &started.alone]);
    sets.find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name)).map(|(_, it)| it.group())
}

/// A communicator of the ranks that share the process set `name`. A rank gets none if it knows no
/// such set, or if `parent` derives from no session.
pub fn split_by_process_set(
    parent: &Communicator,
    name: &[u8],
    key: i64,
) -> Result<Option<Communicator>> {
    let all = parent.group();
    let set = all.session.and_then(|_| process_set(started()?, name));
    let lowest = set.map(|set| all.intersection(&set).translate(0, &all)).transpose()?.flatten();
    split(parent, lowest.map(|rank| rank as i64), key)
}

/// The level that `hints` ask for, or else the highest.
fn thread_level(hints: Option<&Info>) -> Result<&'static str> {
    let Some(asked) = hints.and_then(|hints| hints.get(b"thread_level")) else {
        return Ok(THREAD_LEVELS[3]);
    };
    let is_asked = |level: &&str| level.as_bytes().eq_ignore_ascii_case(asked.trim_ascii());
    THREAD_LEVELS.into_iter().find(is_asked).ok_or_else(|| {
        let (asked, known) = (asked.escape_ascii(), THREAD_LEVELS.join(", "));
        Error::new(ErrorClass::Argument, format!("thread_level is `{asked}`, not one of {known}"))
    })
}
