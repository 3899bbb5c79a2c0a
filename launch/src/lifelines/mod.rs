//! Tells a rank that a peer has died, finished, or been cut off, whatever carries their messages.
//!
//! A lifeline is an idle TCP connection to the peer's port. The peer's kernel accepts it and
//! answers its keepalives, so a peer that computes or is stopped never looks dead, and no thread
//! is needed. On it, the peer proves the job's key, the watcher does the same and gives its rank,
//! and the peer says one last word: goodbye, that it must make room, or that it has given up on the
//! watcher.

mod address;
mod line;

use std::collections::{HashSet, VecDeque};
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::Context;
use crate::{Departure, Error};
use address::Address;
use line::Line;

const GOODBYE: u8 = b'.';
const CALL_AGAIN: u8 = b'?';
const GIVEN_UP: u8 = b'!';

/// The kernel counts its milliseconds in 31 bits.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// Bounds the descriptors that strangers can take up.
const UNPROVEN_LIMIT: usize = 128;

/// What each end of a lifeline to one rank sends. Neither gives the key away.
#[derive(Clone, Copy)]
struct Proofs {
    greeting: [u8; 8],
    answer: [u8; 8],
}

impl Proofs {
    fn of(rank: u32, key: u64) -> Self {
        let sign =
            |role| siphasher::sip::SipHasher::new_with_keys(key, role).hash(&rank.to_le_bytes());
        Self { greeting: sign(0).to_le_bytes(), answer: sign(1).to_le_bytes() }
    }
}

/// One rank's port, and its lifelines to others.
pub struct Lifelines {
    rank: u32,
    key: u64,
    timeout: Duration,
    proofs: Proofs,
    address: Address,
    listener: TcpListener,
    /// Bound and not listening: the kernel's refusal here shows that the host can be reached.
    _echo: OwnedFd,
    unproven: VecDeque<TcpStream>,
    /// With their ranks.
    watchers: Vec<(u32, TcpStream)>,
    given_up: HashSet<u32>,
    watched: HashSet<u32>,
    lines: Vec<Line>,
    strays: u64,
}

impl Lifelines {
    /// Listens on loopback in a job on one host, and else on the interface of `device`, which is
    /// an interface or an RDMA device. A cut link is reported within `timeout`.
    pub fn open(
        rank: u32,
        key: u64,
        one_host: bool,
        device: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let timeout = timeout.min(LONGEST_TIMEOUT);
        let ip = address::choose(one_host, device)?;
        let listen = || {
            let bound = || {
                let socket = line::socket_for(ip)?;
                rustix::net::bind(&socket, &SocketAddr::new(ip, 0))?;
                let name = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
                Ok::<_, Errno>((socket, name.port()))
            };
            let ((listener, port), (echo, echo_port)) = (bound()?, bound()?);
            rustix::net::listen(&listener, i32::MAX)?;
            Ok::<_, Errno>((
                listener,
                echo,
                Address { ip, port, echo_port, host: crate::host_name() },
            ))
        };
        let (listener, _echo, address) = listen().cannot(format_args!("listen on {ip}"))?;
        // Each peer costs two descriptors, and the usual soft limit is 1,024.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        let (listener, proofs) = (listener.into(), Proofs::of(rank, key));
        let (unproven, watchers, given_up, watched, lines, strays) = Default::default();
        Ok(Self {
            rank,
            key,
            timeout,
            proofs,
            address,
            listener,
            _echo,
            unproven,
            watchers,
            given_up,
            watched,
            lines,
            strays,
        })
    }

    /// What a peer passes to [`Lifelines::watch`].
    pub fn address(&self) -> Vec<u8> {
        self.address.to_string().into_bytes()
    }

    pub fn is_watching(&self, peer: u32) -> bool {
        self.watched.contains(&peer)
    }

    /// Starts a lifeline to `peer`, unless there has been one or `address` is empty. Never blocks.
    pub fn watch(&mut self, peer: u32, address: &[u8]) -> Result<(), Error> {
        if !self.watched.insert(peer) || address.is_empty() {
            return Ok(());
        }
        let address = Address::parse(address)
            .ok_or_else(|| Error::new(format!("rank {peer} published a malformed address")))?;
        // Dialling such an address would reach this host, whose refusal says nothing of the peer.
        let ambiguous = address.host != self.address.host
            && (address.ip.is_loopback() || address.ip == self.address.ip);
        if !ambiguous {
            let proofs = Proofs::of(peer, self.key);
            self.lines.push(Line::new(self.rank, peer, address, proofs, self.timeout));
        }
        Ok(())
    }

    /// The watched peers that have left since the last call. Never blocks.
    pub fn check(&mut self) -> Vec<Departure> {
        self.admit();
        let mut watched: Vec<PollFd> = self.lines.iter().filter_map(Line::interest).collect();
        // An interrupted call finds nothing ready, and the next one looks again.
        let _ = poll(&mut watched, Some(&Timespec::default()));
        let ready: Vec<_> = watched.iter().map(|it| !it.revents().is_empty()).collect();
        let (mut ready, mut departures) = (ready.into_iter(), Vec::new());
        self.lines.retain_mut(|line| {
            let due = line.interest().is_none() || ready.next() == Some(true);
            let departure = line.advance(due);
            departure.map(|departure| departures.push(departure)).is_none()
        });
        departures
    }

    /// Tells `peer`, now or once it watches, that this rank's network has lost it. Its own network
    /// may never say so.
    pub fn give_up_on(&mut self, peer: u32) {
        if self.given_up.insert(peer) {
            let lines = self.watchers.iter().filter(|(rank, _)| *rank == peer);
            lines.for_each(|(_, watcher)| say(watcher, &[GIVEN_UP]));
        }
    }

    /// How many connections were dropped for a wrong proof.
    pub fn strays(&self) -> u64 {
        self.strays
    }

    /// Tells the watchers that this rank's end is clean. Dropping without it is a death.
    pub fn leave(mut self) {
        self.admit();
        let proven = self.watchers.iter().map(|(_, watcher)| watcher);
        proven.chain(&self.unproven).for_each(|watcher| say(watcher, &[GOODBYE]));
    }

    /// Accepts the watchers that are waiting, as every check does.
    pub fn admit(&mut self) {
        for watcher in std::mem::take(&mut self.unproven) {
            self.examine(watcher);
        }
        // The bound keeps a flood of connections from holding up the rank.
        for _ in 0..1 << 16 {
            match self.listener.accept() {
                Ok((watcher, _)) => {
                    say(&watcher, &self.proofs.greeting);
                    self.examine(watcher);
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(_) => break,
            }
            if self.unproven.len() > UNPROVEN_LIMIT
                && let Some(oldest) = self.unproven.pop_front()
            {
                say(&oldest, &[CALL_AGAIN]);
            }
        }
    }

    fn examine(&mut self, watcher: TcpStream) {
        let mut heard = [0; 12];
        match recv(&watcher, &mut heard, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => self.unproven.push_back(watcher),
            Ok((0, _)) | Err(_) => {}
            Ok((12, _)) if heard.starts_with(&self.proofs.answer) => {
                let [.., a, b, c, d] = heard;
                let rank = u32::from_le_bytes([a, b, c, d]);
                if self.given_up.contains(&rank) {
                    say(&watcher, &[GIVEN_UP]);
                }
                self.watchers.push((rank, watcher));
            }
            Ok(_) => self.strays += 1,
        }
    }
}

/// So few bytes always fit, and travel in one segment. A broken connection shows at the next read.
fn say(socket: impl std::os::fd::AsFd, bytes: &[u8]) {
    let _ = send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

#[cfg(test)]
mod tests;
