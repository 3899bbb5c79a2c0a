//! Ports, and the stream on which the roots of two groups describe their groups to each other.
//!
//! A caller proves that it has the port's name, and waits. An accept answers with a proof of its
//! own, and the caller confirms. So a caller that has given up is passed over.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::socket::{Address, Listener, Role};
use crate::Error;

/// More callers than this wait in the kernel's queue, unless one that is silent can be dropped.
const CALLER_LIMIT: usize = 128;
/// No group takes this much to describe.
const MESSAGE_LIMIT: u64 = 1 << 31;
/// Starts each message, since a joined socket may lead to anything.
const MARK: [u8; 8] = *b"swath\0\0\x01";

/// Does the process's other work between the sleeps of a wait. It returns how long the next sleep
/// may be, or an error that ends the wait.
pub type Progress<'a> = &'a mut dyn FnMut() -> Result<Duration, Error>;

pub struct Port {
    listener: Listener,
    /// Those whose proof has not been read, oldest first.
    callers: Mutex<VecDeque<OwnedFd>>,
}

pub struct Stream(OwnedFd);

/// It is text, so that a shell can send it.
pub(super) fn caller_proof(address: &Address) -> String {
    format!("{:016x}", address.prove(Role::Caller, &[]))
}

fn sleep(watched: &mut [PollFd], limit: Duration) {
    // Whatever went wrong, the next read or write reports it.
    let _ = poll(watched, Some(&limit.try_into().unwrap_or_default()));
}

impl Port {
    /// A port for callers on this machine.
    pub fn open() -> Result<Self, Error> {
        Ok(Self { listener: Listener::open()?, callers: Mutex::default() })
    }

    /// The same port, which also listens on the interface of `device`, or else on the best one.
    pub fn for_other_machines(
        mut self,
        device: Option<&str>,
        link_timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        self.listener.admit_other_machines(device, link_timeout).map(|()| self)
    }

    pub fn address(&self) -> Address {
        self.listener.address
    }

    /// Waits for a caller that has the port's name.
    pub fn accept(&self, progress: Progress) -> Result<Stream, Error> {
        let answer = self.address().prove(Role::Listener, &[]).to_le_bytes();
        loop {
            let limit = progress()?;
            if let Some(caller) = self.next_caller(limit)?
                && caller.write(&answer, progress)?
                && caller.read(&mut [0], progress)?
            {
                return Ok(caller);
            }
        }
    }

    /// The first caller with the right proof. If there is none, this sleeps for up to `limit`.
    pub(super) fn next_caller(&self, limit: Duration) -> Result<Option<Stream>, Error> {
        let proof = caller_proof(&self.address());
        let (mut callers, mut position) = (self.callers.lock().expect("not poisoned"), 0);
        while let Some(caller) = callers.get(position) {
            let mut heard = [0; 16];
            match recv(caller, &mut heard, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => position += 1,
                Ok((16, _)) if heard == *proof.as_bytes() => {
                    return Ok(callers.remove(position).map(Stream));
                }
                _ => drop(callers.remove(position)),
            }
        }
        if let Some(caller) = self.listener.accept()? {
            callers.push_back(caller);
            if callers.len() > CALLER_LIMIT {
                callers.pop_front();
            }
            return Ok(None);
        }
        let sockets = callers.iter().map(AsFd::as_fd).chain([self.listener.as_fd()]);
        let readable = |socket| PollFd::from_borrowed_fd(socket, PollFlags::IN);
        sleep(&mut Vec::from_iter(sockets.map(readable)), limit);
        Ok(None)
    }
}

impl Stream {
    /// Waits until the port at `address` accepts, for at most `limit`.
    pub fn connect(
        address: &Address,
        limit: Duration,
        link_timeout: Option<Duration>,
        progress: Progress,
    ) -> Result<Self, Error> {
        let (place, began) = (address.place(), Instant::now());
        let closed = format!("no such port is open on {place}");
        let timed = &mut || match began.elapsed() < limit {
            true => progress(),
            false => Err(Error::new(format!("the port on {place} did not accept in {limit:?}"))),
        };
        let stream = loop {
            match address.dial(link_timeout) {
                Err(Errno::AGAIN) => sleep(&mut [], timed()?),
                dialled => break Self(dialled.map_err(Error::during(&closed))?),
            }
        };
        let mut answer = [0; 8];
        let is_accepted = stream.write(caller_proof(address).as_bytes(), timed)?
            && stream.read(&mut answer, timed)?
            && answer == address.prove(Role::Listener, &[]).to_le_bytes()
            && stream.write(&[1], progress)?;
        is_accepted.then_some(stream).ok_or(Error::new(closed))
    }

    /// On a socket of the program's, of which it reads no byte that is not its own.
    pub fn join(socket: BorrowedFd) -> Result<Self, Error> {
        let is_stream = rustix::net::sockopt::socket_type(socket)
            .is_ok_and(|kind| kind == rustix::net::SocketType::STREAM);
        if !is_stream || rustix::net::getpeername(socket).is_err() {
            return Err(Error::new("the descriptor is not a connected stream socket"));
        }
        socket.try_clone_to_owned().map(Self).map_err(Error::during("cannot use the socket"))
    }

    /// Gives `own` to the other end, and returns what that has given.
    pub fn swap(&self, own: &[u8], progress: Progress) -> Result<Vec<u8>, Error> {
        const HEAD: usize = MARK.len() + size_of::<u64>();
        let message = [&MARK[..], &(own.len() as u64).to_le_bytes(), own].concat();
        let (mut unsent, mut received, mut expected) = (&message[..], Vec::new(), HEAD);
        let hung_up = || Error::new("the other side has hung up");
        // Both ends write at once, so each must read meanwhile.
        while !unsent.is_empty() || received.len() < expected {
            let mut bytes = [0; 16 << 10];
            let room = bytes.len().min(expected - received.len());
            let sent = self.try_write(unsent).ok_or_else(hung_up)?;
            let read = self.try_read(&mut bytes[..room]).ok_or_else(hung_up)?;
            unsent = &unsent[sent..];
            received.extend_from_slice(&bytes[..read]);
            if read > 0 && received.len() == HEAD {
                let length = received.strip_prefix(&MARK).and_then(|rest| rest.try_into().ok());
                let length = length.map(u64::from_le_bytes).filter(|&it| it <= MESSAGE_LIMIT);
                expected += length.ok_or(Error::new("the other side is not Swath"))? as usize;
            }
            if sent + read == 0 {
                let mut flags = PollFlags::empty();
                flags.set(PollFlags::OUT, !unsent.is_empty());
                flags.set(PollFlags::IN, room > 0);
                sleep(&mut [PollFd::new(&self.0, flags)], progress()?);
            }
        }
        Ok(received.split_off(HEAD))
    }

    /// How many bytes have gone, or `None` if the connection has ended.
    fn try_write(&self, bytes: &[u8]) -> Option<usize> {
        if bytes.is_empty() {
            return Some(0);
        }
        match send(&self.0, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            other => other.ok(),
        }
    }

    pub(super) fn try_read(&self, into: &mut [u8]) -> Option<usize> {
        if into.is_empty() {
            return Some(0);
        }
        match recv(&self.0, into, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            other => other.ok().map(|(length, _)| length).filter(|&length| length > 0),
        }
    }

    /// False if the connection ends first.
    fn write(&self, bytes: &[u8], progress: Progress) -> Result<bool, Error> {
        self.repeat(bytes.len(), PollFlags::OUT, progress, |done| self.try_write(&bytes[done..]))
    }

    fn read(&self, into: &mut [u8], progress: Progress) -> Result<bool, Error> {
        self.repeat(into.len(), PollFlags::IN, progress, |done| self.try_read(&mut into[done..]))
    }

    fn repeat(
        &self,
        length: usize,
        ready: PollFlags,
        progress: Progress,
        mut step: impl FnMut(usize) -> Option<usize>,
    ) -> Result<bool, Error> {
        let mut done = 0;
        while done < length {
            match step(done) {
                None => return Ok(false),
                Some(0) => sleep(&mut [PollFd::new(&self.0, ready)], progress()?),
                Some(more) => done += more,
            }
        }
        Ok(true)
    }
}
