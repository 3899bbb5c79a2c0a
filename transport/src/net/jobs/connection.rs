//! Records on one stream socket: a length, and then so many bytes. Each direction starts with a
//! hello, and the records after it are packets.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable, bytes_of};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, sendmsg};

use super::socket::{Address, Role};
use super::table::Process;

/// No network's packet is longer.
pub(super) const RECORD_LIMIT: usize = 1 << 20;
const LENGTH: usize = size_of::<u32>();

/// Names the caller, and shows that its writer knows the listener's secret.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    job: u64,
    rank: u32,
    /// Zero, or one more than the status with which the caller aborts.
    abort: u32,
    proof: u64,
}

impl Hello {
    pub(super) fn of_caller(listener: &Address, caller: Process, abort: Option<u8>) -> Self {
        let abort = abort.map_or(0, |status| u32::from(status) + 1);
        Self { job: caller.job, rank: caller.rank, abort, proof: 0 }.signed(listener, Role::Caller)
    }

    pub(super) fn signed(self, listener: &Address, role: Role) -> Self {
        Self { proof: listener.prove(role, bytes_of(&Self { proof: 0, ..self })), ..self }
    }

    pub(super) fn caller(&self) -> Process {
        Process { job: self.job, rank: self.rank }
    }

    pub(super) fn abort(&self) -> Option<u8> {
        self.abort.checked_sub(1).map(|status| status as u8)
    }

    /// As a record.
    pub(super) fn bytes(&self) -> Vec<u8> {
        [&(size_of::<Self>() as u32).to_le_bytes(), bytes_of(self)].concat()
    }
}

pub(super) struct Connection {
    socket: OwnedFd,
    /// The rest of a record that the socket had no room for.
    unsent: Vec<u8>,
    /// The start of a record that has not arrived whole.
    partial: Vec<u8>,
    opened: Instant,
}

impl Connection {
    pub(super) fn new(socket: OwnedFd, unsent: Vec<u8>) -> Self {
        Self { socket, unsent, partial: Vec::new(), opened: Instant::now() }
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// How many of the bytes have gone. A broken socket swallows them all: only a read reports its
    /// end, so that what the peer sent before is not lost.
    fn write(&self, parts: &[IoSlice]) -> usize {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        match sendmsg(&self.socket, parts, &mut SendAncillaryBuffer::default(), flags) {
            Ok(length) => length,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
            Err(_) => parts.iter().map(|part| part.len()).sum(),
        }
    }

    /// True if nothing is left unsent.
    pub(super) fn flush(&mut self) -> bool {
        if self.has_unsent() {
            let sent = self.write(&[IoSlice::new(&self.unsent)]);
            self.unsent.drain(..sent);
        }
        !self.has_unsent()
    }

    /// Takes `head` and `body` as one record, unless an earlier one is still unsent.
    pub(super) fn send(&mut self, head: &[u8], body: &[u8]) -> bool {
        if !self.flush() {
            return false;
        }
        let length = ((head.len() + body.len()) as u32).to_le_bytes();
        let parts = [&length, head, body];
        let mut sent = self.write(&parts.map(IoSlice::new));
        for part in parts {
            self.unsent.extend_from_slice(part.get(sent..).unwrap_or_default());
            sent = sent.saturating_sub(part.len());
        }
        true
    }

    /// Reads once, and returns the length of the whole records that `buffer` then starts with. An
    /// error ends the connection, as does a record longer than `limit`.
    pub(super) fn receive(&mut self, buffer: &mut [u8], limit: usize) -> Result<usize, Errno> {
        let kept = self.partial.len();
        let end = match recv(&self.socket, &mut buffer[kept..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(0),
            Ok((0, _)) => return Err(Errno::CONNRESET),
            other => kept + other?.0,
        };
        buffer[..kept].copy_from_slice(&self.partial);
        if buffer[..end].first_chunk().is_some_and(|&it| u32::from_le_bytes(it) as usize > limit) {
            return Err(Errno::PROTO);
        }
        let whole = records(&buffer[..end]).map(|record| LENGTH + record.len()).sum();
        if end - whole > LENGTH + RECORD_LIMIT {
            return Err(Errno::PROTO);
        }
        self.partial.clear();
        self.partial.extend_from_slice(&buffer[whole..end]);
        Ok(whole)
    }

    /// `None` for a Unix socket.
    fn tcp_state(&self) -> Option<libc::tcp_info> {
        // SAFETY: zeros are a valid `tcp_info`, and the kernel writes at most `length` bytes.
        unsafe {
            let (mut state, socket) =
                (std::mem::zeroed::<libc::tcp_info>(), self.socket.as_raw_fd());
            let (into, mut length) = ((&raw mut state).cast(), size_of_val(&state) as _);
            let status =
                libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut length);
            (status == 0).then_some(state)
        }
    }

    /// Whether the peer's kernel has all that was sent.
    pub(super) fn is_drained(&self) -> bool {
        !self.has_unsent() && self.tcp_state().is_none_or(|it| it.tcpi_unacked == 0)
    }

    /// Whether the peer's kernel has answered nothing for `limit`, though asked. `TCP_USER_TIMEOUT`
    /// would also end the connection to a peer that only computes while its socket is full.
    pub(super) fn is_cut(&self, limit: Duration) -> bool {
        self.opened.elapsed() > limit
            && self.tcp_state().is_some_and(|it| {
                it.tcpi_retransmits.max(it.tcpi_probes) >= 3
                    && Duration::from_millis(it.tcpi_last_ack_recv.into()) > limit
            })
    }
}

/// The whole records that `bytes` start with.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&length, rest) = bytes.split_first_chunk::<LENGTH>()?;
        let record;
        (record, bytes) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
        Some(record)
    })
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
