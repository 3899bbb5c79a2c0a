//! Cross-memory attach: the kernel copies a message straight from one process to another.
//!
//! The receiver can copy all of a message, so it completes while its sender computes. A sender that
//! is polling joins in, which puts both cores to work. The two take pieces by a counter that they
//! share: the receiver reads its pieces, and the sender writes the others.

use std::io::ErrorKind;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use libc::iovec;

use crate::net::Direction;

/// A shorter piece would spend too much of its time on the system call.
const LEAST_PIECE: usize = 32 << 10;
/// A longer one would leave one core idle for too long at the end.
const MOST_PIECE: usize = 256 << 10;
/// Too short for a process to end, be reaped, and have its id given to another.
const PROBE_LASTS: Duration = Duration::from_micros(100);

/// Proves which process a process id names, which containers and the reuse of ids put in doubt.
#[derive(Debug, Clone, Copy)]
pub(super) struct Identity {
    pub(super) process: libc::pid_t,
    /// Where that process keeps `secret`, in memory of its own.
    pub(super) address: u64,
    pub(super) secret: u64,
}

/// What the two processes share for the copies in one direction. Valid as zeros.
#[repr(C)]
pub(super) struct Pieces {
    /// The latest copy's number in the upper half, and its first untaken piece in the lower.
    next: AtomicU64,
    /// The sender may be writing to the receiver's memory.
    is_writing: AtomicBool,
    /// The number of the sender's latest delegated put or get that either process has taken.
    taken_delegation: AtomicU32,
}

/// The two ends of a contiguous message, as one of the processes sees them.
#[derive(Debug, Clone, Copy)]
pub struct Ends {
    pub own: *mut u8,
    pub peer: u64,
    pub length: usize,
}

impl Ends {
    #[inline]
    pub fn split_at(self, length: usize) -> (Self, Self) {
        let (own, peer) = (self.own.wrapping_add(length), self.peer.wrapping_add(length as u64));
        (Self { length, ..self }, Self { own, peer, length: self.length - length })
    }
}

/// What one of the two processes did of a copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    /// The bytes that it took on. The other process answers for the rest.
    pub length: usize,
    /// False if the kernel refused any of them.
    pub is_copied: bool,
}

/// One lane's access to the memory of one peer.
pub struct CrossMemory {
    peer: Identity,
    /// `None` until the first probe.
    is_allowed: Option<bool>,
    /// When a probe for a put last succeeded.
    probed: Option<Instant>,
    incoming: NonNull<Pieces>,
    outgoing: NonNull<Pieces>,
    copies: u32,
}

impl CrossMemory {
    /// # Safety
    /// Both pointers outlive the result. The peer has the same two, the other way round.
    pub(super) unsafe fn new(peer: Identity, [incoming, outgoing]: [NonNull<Pieces>; 2]) -> Self {
        Self { peer, is_allowed: None, probed: None, incoming, outgoing, copies: 0 }
    }

    fn pieces<'shared>(&self) -> [&'shared Pieces; 2] {
        // SAFETY: they outlive this value, and no caller keeps them longer.
        unsafe { [self.incoming.as_ref(), self.outgoing.as_ref()] }
    }

    /// Whether the kernel has let us read the peer, and has refused nothing since.
    pub fn is_allowed(&mut self) -> bool {
        self.is_allowed.unwrap_or_else(|| self.probe())
    }

    fn probe(&mut self) -> bool {
        // SAFETY: no byte of ours is named.
        let is_read =
            unsafe { self.read_piece(Ends { own: std::ptr::null_mut(), peer: 0, length: 0 }) };
        *self.is_allowed.insert(is_read)
    }

    /// Whether a message has enough pieces for its sender to take some.
    pub fn has_several_pieces(length: usize) -> bool {
        length >= 2 * LEAST_PIECE
    }

    /// Begins a copy to this process. Its number lets the sender join in.
    pub fn begin(&mut self) -> u32 {
        self.copies = self.copies.wrapping_add(1);
        // The frame that tells the sender of the copy releases this.
        self.pieces()[0].next.store(u64::from(self.copies) << 32, Relaxed);
        self.copies
    }

    /// Reads every piece of the latest copy that the sender does not take.
    ///
    /// # Safety
    /// Our end may be written, here and by the peer, until the peer has reported on its part.
    pub unsafe fn read(&mut self, ends: Ends) -> Part {
        // SAFETY: the caller's promise.
        take_pieces(self.pieces()[0], self.copies, ends, |piece| unsafe { self.read_piece(piece) })
    }

    /// Writes the pieces that are left of the peer's copy with this `number`, if any are.
    ///
    /// # Safety
    /// Our end may be read, and the peer has asked for this copy.
    pub unsafe fn write(&mut self, number: u32, ends: Ends) -> Part {
        let pieces = self.pieces()[1];
        let is_open = piece_at(pieces.next.load(Relaxed), number, ends).is_some();
        // The request may be old. If the peer has died since, its id may name another process.
        if !is_open || self.is_allowed == Some(false) || !self.probe() {
            return Part { length: 0, is_copied: true };
        }
        pieces.is_writing.store(true, Relaxed); // released by taking a piece
        // SAFETY: the caller's promise.
        let part = take_pieces(pieces, number, ends, |piece| unsafe { self.write_piece(piece) });
        pieces.is_writing.store(false, Release);
        part
    }

    /// Takes a copy that the peer has delegated, unless the peer has taken it back. One number is in
    /// use at a time, and frames order all else.
    #[inline]
    pub fn take_delegation(&self, number: u32) -> bool {
        self.pieces()[0].taken_delegation.swap(number, Relaxed) != number
    }

    /// The same for the process that delegated it.
    pub fn take_own_delegation(&self, number: u32) -> bool {
        self.pieces()[1].taken_delegation.swap(number, Relaxed) != number
    }

    /// A put or a get, with no part for the peer. False if the kernel refused any of it.
    ///
    /// # Safety
    /// Our end may be accessed in that direction, and the peer has exposed its end.
    pub unsafe fn copy_whole(&mut self, direction: Direction, ends: Ends) -> bool {
        if self.is_allowed == Some(false) {
            return false;
        }
        match direction {
            // SAFETY: the caller's promise.
            Direction::Get => unsafe { self.read_piece(ends) },
            // SAFETY: as above, and the probe shows that the id still names the peer.
            Direction::Put => self.has_fresh_probe() && unsafe { self.write_piece(ends) },
        }
    }

    /// A probe costs as much as a short put, so the puts of one moment share it.
    fn has_fresh_probe(&mut self) -> bool {
        let now = Instant::now();
        if self.probed.is_none_or(|then| now - then > PROBE_LASTS) {
            self.probed = self.probe().then_some(now);
        }
        self.probed.is_some()
    }

    /// # Safety
    /// Our end may be read, and the peer's may be written.
    unsafe fn write_piece(&mut self, piece: Ends) -> bool {
        let [own, peer] = vectors(piece);
        // SAFETY: the caller's promise. The kernel checks the peer's address.
        let written = unsafe { libc::process_vm_writev(self.peer.process, &own, 1, &peer, 1, 0) };
        self.is_complete(written, piece.length)
    }

    /// Whether the peer may still be writing a piece that it took.
    pub(super) fn is_being_written(&self) -> bool {
        self.pieces()[0].is_writing.load(Acquire)
    }

    /// Reads the peer's secret in the same call, to be sure whose bytes these are.
    ///
    /// # Safety
    /// Our end may be written.
    unsafe fn read_piece(&mut self, piece: Ends) -> bool {
        let (mut found, length) = (0u64, size_of::<u64>());
        let secret =
            vectors(Ends { own: (&raw mut found).cast(), peer: self.peer.address, length });
        let [own, peer] = [0, 1].map(|end| [secret[end], vectors(piece)[end]]);
        // SAFETY: the caller's promise, and `found` has room. The kernel checks the peer's addresses.
        let read = unsafe {
            libc::process_vm_readv(self.peer.process, own.as_ptr(), 2, peer.as_ptr(), 2, 0)
        };
        self.is_complete(read, length + piece.length) && found == self.peer.secret
    }

    /// Judges the result of a system call. Errors other than a refusal concern only one buffer,
    /// such as a device's memory.
    fn is_complete(&mut self, result: isize, length: usize) -> bool {
        let is_refusal =
            |kind| matches!(kind, ErrorKind::PermissionDenied | ErrorKind::Unsupported);
        if result < 0 && is_refusal(std::io::Error::last_os_error().kind()) {
            self.is_allowed = Some(false);
        }
        result == length as isize
    }
}

fn vectors(Ends { own, peer, length }: Ends) -> [iovec; 2] {
    let bases = [own.cast(), std::ptr::without_provenance_mut(peer as usize)];
    bases.map(|iov_base| iovec { iov_base, iov_len: length })
}

/// After a failure it still takes pieces, so that the two parts add up to the message.
fn take_pieces(
    pieces: &Pieces,
    number: u32,
    ends: Ends,
    mut copy: impl FnMut(Ends) -> bool,
) -> Part {
    let take = |next| piece_at(next, number, ends).map(|_| next + 1);
    let mut part = Part { length: 0, is_copied: true };
    while let Ok(next) = pieces.next.fetch_update(AcqRel, Acquire, take) {
        let piece = piece_at(next, number, ends).expect("it has been taken");
        part =
            Part { length: part.length + piece.length, is_copied: part.is_copied && copy(piece) };
    }
    part
}

/// The piece that a value of [`Pieces::next`] names, if it is of the copy `number` and within the
/// message. There is an even number of pieces, so that the two processes finish together.
fn piece_at(next: u64, number: u32, ends: Ends) -> Option<Ends> {
    let length = ends.length;
    let piece = match CrossMemory::has_several_pieces(length) {
        true => length.div_ceil(2 * length.div_ceil(2 * MOST_PIECE)),
        false => length,
    };
    let offset = (next as u32 as usize).checked_mul(piece).filter(|&offset| offset < length)?;
    let (_, rest) = ends.split_at(offset);
    (next >> 32 == u64::from(number)).then_some(Ends { length: piece.min(rest.length), ..rest })
}
