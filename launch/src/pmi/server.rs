//! The PMI-1 server. It never blocks on a rank, which may be stopped.
//!
//! Beyond PMI-1, a job that outlives its ranks says so at `init`. A client that then sends
//! `swath_subscribe` is sent a `swath_death` for each dead rank. Swath's own client adds `swath=1`
//! to `get_appnum`, which tells it from another MPI library.

use std::collections::HashMap;
use std::io::{self, Write};
use std::mem;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::wire::{MAPPING_KEY, Message, OWN_STORE, Parser, exit_status};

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
}

pub(crate) struct Server {
    keep_going: bool,
    connections: Vec<Connection>,
    values: HashMap<(u32, String), String>,
    /// Kept for ranks that subscribe later.
    deaths: Vec<String>,
    has_warned: bool,
}

impl Server {
    pub(crate) fn new(keep_going: bool) -> Self {
        let (connections, values, deaths, has_warned) = Default::default();
        Self { keep_going, connections, values, deaths, has_warned }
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
