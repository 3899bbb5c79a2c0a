//! The PMI-1 client, for `swath run`, Hydra and Slurm's pmi2 plugin, which speaks both versions.

mod dynamic;

use std::collections::HashMap;
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::client::{Client, Departure, JobInfo, News, missing, number_hosts};
use super::detect;
use super::dynamic::Launcher;
use super::wire::{MAPPING_KEY, Message, OWN_STORE, Parser, parse_mapping};
use crate::error::{Context, Error};

/// Bytes in one piece of a value. In hex and with its key, it fits Slurm's 1,024-byte line.
const PIECE_LIMIT: usize = 384;

/// How long an aborting rank lets the launcher take its status before it exits anyway.
const ABORT_TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Pmi1 {
    socket: OwnedFd,
    parser: Parser,
    rank: u32,
    store: String,
    piece: usize,
    deaths: Vec<Departure>,
    /// The cause of each, by its parent.
    failed_spawns: HashMap<String, String>,
}

pub(super) fn connect(socket: RawFd) -> Result<(impl Client, JobInfo), Error> {
    let identity = detect::number::<u32>("PMI_RANK").zip(detect::number::<u32>("PMI_SIZE"));
    let (rank, size) = identity.filter(|(rank, size)| rank < size).ok_or_else(|| {
        Error::new("PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank of a job")
    })?;
    // SAFETY: the launcher opened it for this process, and the flag below prevents a second claim.
    let socket = unsafe { OwnedFd::from_raw_fd(socket) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC).cannot("claim the launcher's socket")?;
    let starter = detect::peer_process(socket.as_fd());

    let (parser, store, deaths, failed_spawns) = Default::default();
    let mut pmi = Pmi1 { socket, parser, rank, store, piece: PIECE_LIMIT, deaths, failed_spawns };
    let welcome = pmi.require("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
    let keeps_going = welcome.field("swath_keep_going").is_some();
    if keeps_going {
        pmi.send("swath_subscribe")?;
    }
    if let Some(limit) = pmi.require("get_maxes", "maxes")?.number::<usize>("vallen_max") {
        pmi.piece = (limit.saturating_sub(2) / 2).clamp(1, PIECE_LIMIT);
    }
    let named = pmi.require("get_my_kvsname", "my_kvsname")?;
    pmi.store = named.field("kvsname").unwrap_or_default().into();

    let hosts = match pmi.fetch(MAPPING_KEY)?.and_then(|map| parse_mapping(&map, size)) {
        Some(hosts) => hosts,
        None => pmi.hosts_by_name(size)?,
    };
    let question =
        if pmi.store.starts_with(OWN_STORE) { "get_appnum swath=1" } else { "get_appnum" };
    // Slurm answers -1.
    let appnum = pmi.ask(question, "appnum")?.number("appnum").unwrap_or(0);
    let needs_abort = !pmi.store.starts_with(OWN_STORE);
    Ok((pmi, JobInfo { rank, appnum, hosts, starter, keeps_going, needs_abort }))
}

fn lost() -> Error {
    Error::new("the launcher is gone")
}

impl Pmi1 {
    fn send(&mut self, request: &str) -> Result<(), Error> {
        self.send_bytes(format!("cmd={request}\n").as_bytes())
    }

    fn send_bytes(&mut self, mut rest: &[u8]) -> Result<(), Error> {
        while !rest.is_empty() {
            let sent = retry_on_intr(|| send(&self.socket, rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.map_err(|_| lost())?..];
        }
        Ok(())
    }

    /// The next reply if it has arrived. Reports of deaths and of failed spawns are kept.
    fn try_receive(&mut self) -> Result<Option<Message>, Error> {
        loop {
            while let Some(message) = self.parser.next_message()? {
                match message.command() {
                    "swath_death" => self.deaths.extend(death(&message)),
                    "swath_spawn_failed" => {
                        let parent = message.field("parent").map(String::from);
                        self.failed_spawns.extend(parent.zip(cause(&message)));
                    }
                    _ => return Ok(Some(message)),
                }
            }
            let mut bytes = [0; 2048];
            match retry_on_intr(|| recv(&self.socket, &mut bytes, RecvFlags::DONTWAIT)) {
                Err(Errno::AGAIN) => return Ok(None),
                Ok((0, _)) | Err(_) => return Err(lost()),
                Ok((length, _)) => self.parser.feed(&bytes[..length]),
            }
        }
    }

    fn wait(&self, limit: Option<&Timespec>) {
        // Whatever went wrong, the next read reports it.
        let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], limit);
    }

    fn ask(&mut self, request: &str, expected: &str) -> Result<Message, Error> {
        self.send(request)?;
        self.await_reply(request, expected)
    }

    fn await_reply(&mut self, request: &str, expected: &str) -> Result<Message, Error> {
        loop {
            self.wait(None);
            match self.try_receive()? {
                Some(reply) if reply.command() == expected => return Ok(reply),
                Some(reply) => return Err(refusal(request, &reply)),
                None => {}
            }
        }
    }

    fn require(&mut self, request: &str, expected: &str) -> Result<Message, Error> {
        let reply = self.ask(request, expected)?;
        if reply.succeeded() { Ok(reply) } else { Err(refusal(request, &reply)) }
    }

    fn fetch(&mut self, key: &str) -> Result<Option<String>, Error> {
        let reply = self.ask(&format!("get kvsname={} key={key}", self.store), "get_result")?;
        Ok(reply.field("value").filter(|_| reply.succeeded()).map(String::from))
    }

    /// Hydra gives no map when an irregular one would not fit in a value.
    fn hosts_by_name(&mut self, size: u32) -> Result<Vec<u32>, Error> {
        self.put("host-name", crate::topology::host_name().as_bytes())?;
        self.fence()?;
        number_hosts(size, |rank| self.get(rank, "host-name"))
    }
}

fn cause(message: &Message) -> Option<String> {
    String::from_utf8(hex::decode(message.field("cause")?).ok()?).ok()
}

fn death(message: &Message) -> Option<Departure> {
    Some(Departure { rank: message.number("rank")?, clean: false, cause: cause(message)? })
}

fn refusal(request: &str, reply: &Message) -> Error {
    let command = request.split(' ').next().unwrap_or_default();
    Error::new(format!("the launcher answered the PMI request {command} with {}", reply.excerpt()))
}

/// A value travels as pieces in hex, each led by `m` if more follow and by `e` at the end.
impl Client for Pmi1 {
    fn put(&mut self, key: &str, mut value: &[u8]) -> Result<(), Error> {
        for index in 0.. {
            let piece;
            (piece, value) = value.split_at(value.len().min(self.piece));
            let lead = if value.is_empty() { 'e' } else { 'm' };
            let (store, rank, piece) = (&self.store, self.rank, hex::encode(piece));
            let request =
                format!("put kvsname={store} key=swath-{rank}-{key}-{index} value={lead}{piece}");
            self.require(&request, "put_result")?;
            if value.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<(), Error> {
        self.require("barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        let mut value = Vec::new();
        for index in 0.. {
            let text = self.fetch(&format!("swath-{rank}-{key}-{index}"))?.unwrap_or_default();
            let (lead, piece) = text.split_at_checked(1).ok_or_else(|| missing(rank, key))?;
            value.extend(hex::decode(piece).cannot(format_args!("decode {key} of rank {rank}"))?);
            if lead != "m" {
                break;
            }
        }
        Ok(value)
    }

    fn news(&mut self) -> News {
        let launcher_lost = self.try_receive().is_err();
        News { launcher_lost, deaths: std::mem::take(&mut self.deaths) }
    }

    fn abort(&mut self, status: u8) {
        if self.send(&format!("abort exitcode={status}")).is_ok() {
            self.wait(Some(&ABORT_TIMEOUT));
        }
    }

    fn finish(&mut self) -> Result<(), Error> {
        self.require("finalize", "finalize_ack").map(drop)
    }

    fn launcher(&mut self) -> Option<&mut dyn Launcher> {
        Some(self)
    }

    fn reconnect(&self) -> Result<(Box<dyn Client>, JobInfo), Error> {
        if !self.store.starts_with(OWN_STORE) {
            return Err(Error::new(
                "this launcher lets a process join only once: open the session before MPI_Finalize",
            ));
        }
        let socket = self.socket.try_clone().cannot("reuse the launcher's socket")?;
        let (client, info) = connect(socket.into_raw_fd())?;
        Ok((Box::new(client), info))
    }
}
