//! The PMI-1 server. It never blocks on a rank, which may be stopped.
//!
//! Beyond PMI-1, a job that outlives its ranks says so at `init`. A client that then sends
//! `swath_subscribe` is sent a `swath_death` for each dead rank. Swath's own client adds `swath=1`
//! to `get_appnum`, which tells it from another MPI library.
//!
//! A spawn is requested by `swath_spawn_part`s and a `swath_spawn`, which have no reply. If it fails,
//! the rank is sent a `swath_spawn_failed`. A rank says by `swath_connected` whether it is connected
//! to another job.

use std::collections::HashMap;
use std::io::{self, Write};
use std::mem;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::dynamic::Spawn;
use super::names::Names;
use super::wire::{MAPPING_KEY, Message, OWN_STORE, PARENT_KEY, Parser, exit_status};

/// Bounds what a broken rank can make the launcher keep.
const SPAWN_LIMIT: usize = 64 << 20;

/// The rank that has asked for a spawn, and which of its programs.
#[derive(Clone, Copy)]
pub(crate) struct Spawner {
    rank: usize,
    program: u32,
}

/// A rank's reason to end the job.
pub(crate) enum Fatal {
    Abort(u8),
    /// A clause that follows the rank's name.
    Violation(String),
}

#[derive(Default)]
struct Connection {
    socket: Option<UnixStream>,
    appnum: u32,
    parser: Parser,
    unsent: Vec<u8>,
    /// Between `init` and `finalize`.
    joined: bool,
    /// A rank that is a script may run several programs in turn. Each has a store of its own.
    programs: u32,
    fencing: bool,
    subscribed: bool,
    is_swath: bool,
    /// To another job: now, and at any time.
    is_connected: bool,
    has_connected: bool,
    /// The parts of a spawn that have come.
    spawn: Vec<u8>,
}

pub(crate) struct Server {
    pub(crate) keep_going: bool,
    connections: Vec<Connection>,
    values: HashMap<(u32, String), String>,
    /// Kept for ranks that subscribe later.
    deaths: Vec<String>,
    has_warned: bool,
    names: Arc<Names>,
    /// For the supervisor to take.
    pub(crate) spawns: Vec<(Spawner, Spawn)>,
}

impl Server {
    /// A spawned job has a `parent`, which the first program of each rank gets.
    pub(crate) fn new(keep_going: bool, names: Arc<Names>, parent: Option<String>) -> Self {
        let (connections, deaths, has_warned, spawns) = Default::default();
        let values = parent.map(|parent| ((1, PARENT_KEY.into()), parent)).into_iter().collect();
        Self { keep_going, connections, values, deaths, has_warned, names, spawns }
    }

    pub(crate) fn add(&mut self, socket: UnixStream, appnum: u32) {
        self.connections.push(Connection { socket: Some(socket), appnum, ..Connection::default() });
    }

    /// What to wait for, by rank. A rank is not read while it leaves replies unread.
    pub(crate) fn interests(&self) -> impl Iterator<Item = (usize, PollFd<'_>)> {
        self.connections.iter().enumerate().filter_map(|(rank, connection)| {
            let flags = if connection.unsent.is_empty() { PollFlags::IN } else { PollFlags::OUT };
            Some((rank, PollFd::new(connection.socket.as_ref()?, flags)))
        })
    }

    pub(crate) fn is_joined(&self, rank: usize) -> bool {
        self.connections[rank].joined
    }

    pub(crate) fn has_finalized(&self, rank: usize) -> bool {
        self.connections[rank].programs > 0 && !self.is_joined(rank)
    }

    /// Whether the rank is connected to another job, or was when it died.
    pub(crate) fn is_connected(&self, rank: usize) -> bool {
        self.connections[rank].is_connected
    }

    pub(crate) fn have_all_connected(&self) -> bool {
        self.connections.iter().all(|connection| connection.has_connected)
    }

    pub(crate) fn announce_failed_spawn(&mut self, to: Spawner, parent: &str, cause: &str) {
        let connection = &mut self.connections[to.rank];
        if connection.joined && connection.programs == to.program {
            connection
                .send(&format!("swath_spawn_failed parent={parent} cause={}", hex::encode(cause)));
        }
    }

    /// The ranks that others are waiting for at a fence.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = usize> {
        let waiting = self.connections.iter().any(|connection| connection.fencing);
        (0..self.connections.len()).filter(move |&rank| waiting && !self.connections[rank].fencing)
    }

    pub(crate) fn announce_death(&mut self, rank: usize, cause: &str) {
        let news = format!("swath_death rank={rank} cause={}", hex::encode(cause));
        self.connections.iter_mut().filter(|it| it.subscribed).for_each(|it| it.send(&news));
        self.deaths.push(news);
    }

    /// Answers the requests that have arrived from a rank.
    pub(crate) fn serve(&mut self, rank: usize) -> Result<(), Fatal> {
        self.connections[rank].flush();
        self.connections[rank].receive();
        let mut answer_all = || loop {
            match self.connections[rank].parser.next_message() {
                Ok(Some(request)) => self.answer(rank, &request)?,
                Ok(None) => return Ok(()),
                Err(error) => return Err(Fatal::Violation(format!("broke PMI: {error}"))),
            }
        };
        // Hanging up also tells an aborting rank that it has been heard.
        answer_all().inspect_err(|_| self.connections[rank].socket = None)
    }

    fn answer(&mut self, rank: usize, request: &Message) -> Result<(), Fatal> {
        let size = self.connections.len();
        let connection = &mut self.connections[rank];
        let store = connection.programs;
        connection.is_swath |= request.field("swath").is_some();
        let is_underway = ["barrier_in", "finalize"].contains(&request.command());
        if is_underway && !connection.is_swath && !mem::replace(&mut self.has_warned, true) {
            let _ = writeln!(
                io::stderr(),
                "swath: warning: rank {rank} has started an MPI library that is not this Swath. \
                 It may be linked statically: rebuild it with Swath's mpicc."
            );
        }
        let service = request.field("service").unwrap_or_default();
        let reply = match (request.command(), request.field("key"), request.field("value")) {
            ("init", ..) if connection.joined => {
                return Err(Fatal::Violation("started twice without finalizing".into()));
            }
            ("init", ..) => {
                (connection.joined, connection.is_swath) = (true, false);
                connection.programs += 1;
                let extra = if self.keep_going { " swath_keep_going=1" } else { "" };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc=0{extra}")
            }
            ("get_maxes", ..) => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            ("get_appnum", ..) => format!("appnum appnum={}", connection.appnum),
            ("get_universe_size", ..) => format!("universe_size size={size}"),
            ("get_my_kvsname", ..) => {
                format!("my_kvsname kvsname={OWN_STORE}{}", std::process::id())
            }
            ("put", Some(key), Some(value)) => {
                self.values.insert((store, key.into()), value.into());
                "put_result rc=0".into()
            }
            ("get", Some(MAPPING_KEY), _) => format!("get_result rc=0 value=(vector,(0,1,{size}))"),
            ("get", Some(key), _) => match self.values.get(&(store, key.into())) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=no_such_key".into(),
            },
            ("barrier_in", ..) => {
                connection.fencing = true;
                self.release_fence();
                return Ok(());
            }
            ("swath_subscribe", ..) => {
                connection.subscribed = true;
                self.deaths.iter().for_each(|news| connection.send(news));
                return Ok(());
            }
            ("swath_spawn_part", ..) if connection.spawn.len() < SPAWN_LIMIT => {
                let part = request.field("bytes").and_then(|part| hex::decode(part).ok());
                connection.spawn.extend(part.unwrap_or_default());
                return Ok(());
            }
            ("swath_spawn", ..) => {
                let spawn = Spawn::decode(&mem::take(&mut connection.spawn));
                let spawn = spawn.ok_or(Fatal::Violation("sent a malformed spawn".into()))?;
                self.spawns.push((Spawner { rank, program: store }, spawn));
                return Ok(());
            }
            ("swath_connected", ..) => {
                connection.is_connected = request.number("is") == Some(true);
                connection.has_connected |= connection.is_connected;
                "swath_connected_ack".into()
            }
            ("publish_name", ..) => {
                let port = request.field("port").unwrap_or_default();
                format!("publish_result rc={}", u8::from(!self.names.publish(service, port)))
            }
            ("lookup_name", ..) => match self.names.look_up(service) {
                Some(port) => format!("lookup_result rc=0 port={port}"),
                None => "lookup_result rc=1".into(),
            },
            ("unpublish_name", ..) => {
                format!("unpublish_result rc={}", u8::from(!self.names.unpublish(service)))
            }
            ("finalize", ..) => {
                (connection.joined, connection.subscribed) = (false, false);
                "finalize_ack".into()
            }
            ("abort", ..) => {
                return Err(Fatal::Abort(exit_status(request.number("exitcode").unwrap_or(1))));
            }
            _ => {
                let request = request.excerpt();
                return Err(Fatal::Violation(format!("sent the unknown PMI request {request}")));
            }
        };
        connection.send(&reply);
        Ok(())
    }

    fn release_fence(&mut self) {
        if self.connections.iter().all(|connection| connection.fencing) {
            for connection in &mut self.connections {
                connection.fencing = false;
                connection.send("barrier_out");
            }
        }
    }
}

impl Connection {
    fn receive(&mut self) {
        let Some(socket) = &self.socket else { return };
        let mut bytes = [0; 4096];
        match recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok((0, _)) | Err(_) => self.socket = None,
            Ok((length, _)) => self.parser.feed(&bytes[..length]),
        }
    }

    fn send(&mut self, reply: &str) {
        self.unsent.extend(format!("cmd={reply}\n").bytes());
        self.flush();
    }

    fn flush(&mut self) {
        let Some(socket) = self.socket.as_ref().filter(|_| !self.unsent.is_empty()) else { return };
        match send(socket, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(length) => drop(self.unsent.drain(..length)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => self.unsent.clear(),
        }
    }
}
