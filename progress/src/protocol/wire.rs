//! The frames that lanes exchange. Frames to one peer arrive in the order in which they were sent.
//!
//! A frame has a kind, two words and a payload. Each kind below says what they hold.

use bytemuck::{Pod, Zeroable};
use swath_datatype::Region;
use swath_transport::Header;
use swath_transport::net::RemoteKey;

use crate::matching::Envelope;

/// Changes whenever a frame, a packet or the layout of shared memory does.
pub const WIRE_VERSION: u32 = 8;

/// Words: the envelope. Payload: the whole message.
pub(super) const EAGER: u8 = 1;
/// Request to send. Words: the envelope. Payload: an [`Rts`].
pub(super) const RTS: u8 = 2;
/// Clear to send. Words: both transfers, with the sender's in the upper half; and the bytes wanted.
pub(super) const CTS: u8 = 3;
/// Words: the receiver's transfer, and an offset. Payload: the message's bytes at that offset.
pub(super) const DATA: u8 = 4;
/// The receiver needs nothing more from the sender's buffer. Words: the sender's transfer.
pub(super) const FIN: u8 = 5;
/// Words: the credit that is returned.
pub(super) const CREDIT: u8 = 6;
/// The sender wants an RTS withdrawn. Words: its transfer.
pub(super) const CANCEL: u8 = 7;
/// The RTS was still unmatched, and is withdrawn. Words: the sender's transfer.
pub(super) const CANCELLED: u8 = 8;
/// The sender will match nothing more and start no more sends, and wants to know that all it sent has arrived.
pub(super) const GOODBYE: u8 = 9;
pub(super) const GOODBYE_ACK: u8 = 10;
/// Words: the envelope. Payload: one byte, which says why a collective sends no data.
pub(super) const NOTICE: u8 = 11;
/// The sender has run out of credit. Words: what its next message costs.
pub(super) const CREDIT_REQUEST: u8 = 12;
/// The answer to that. Words: the credit that is returned, and the credit that is newly lent.
pub(super) const CREDIT_GRANT: u8 = 13;
/// The receiver wants unused credit back. Words: the most that it wants.
pub(super) const CREDIT_RECALL: u8 = 14;
/// The answer to that. Words: the credit that is given up.
pub(super) const CREDIT_RELEASE: u8 = 15;
/// The receiver is copying a message by cross-memory attach, and its sender may join in. Words: both
/// transfers as in a CTS, and the copy's number. Payload: the receiver's address,
/// and the bytes wanted.
pub(super) const WRITE_REQUEST: u8 = 16;
/// The sender has written its part. Words: the receiver's transfer, and not zero if it succeeded.
pub(super) const WRITTEN: u8 = 17;
/// Asks a window's target to make a put. Words: the window's context, and the target's address.
/// Payload: a number and the length; then the bytes of a short put, or else the origin's address.
pub(super) const DELEGATED_PUT: u8 = 18;
/// The same for a get, whose few bytes come with the answer.
pub(super) const DELEGATED_GET: u8 = 19;
/// Words: not zero if the target has made the copy.
pub(super) const DELEGATION_ANSWER: u8 = 20;

/// Announces a message whose bytes stay with the sender until a receive asks for them.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rts {
    pub(super) length: u64,
    pub(super) transfer: u32,
    /// Not zero if the receiver may read the message itself: by RDMA with `remote_key`, or within
    /// a host by cross-memory attach at its address.
    pub(super) is_readable: u16,
    /// Not zero if the sender has nothing to do but poll for this message.
    pub(super) is_idle: u16,
    pub(super) remote_key: RemoteKey,
}

const _: () = assert!(size_of::<Rts>() == 32);

/// The header of a frame whose words are numbers.
pub(super) fn control(kind: u8, first: u64, second: u64) -> Header {
    Header { kind, words: [first, second] }
}

/// The header of a frame that is matched to a receive.
#[inline(always)]
pub(super) fn message(kind: u8, envelope: Envelope) -> Header {
    Header { kind, words: envelope.to_words() }
}

/// A frame's payload, wherever it lies.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    Bytes(&'a [u8]),
    Part { region: &'a Region, offset: usize, length: usize },
}

impl<'a> Payload<'a> {
    pub(super) const NONE: Self = Self::Bytes(&[]);

    #[inline(always)]
    pub(super) fn whole(region: &'a Region) -> Self {
        Self::Part { region, offset: 0, length: region.len() }
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Part { length, .. } => length,
        }
    }

    /// Its offset in its message, and that message's length.
    #[inline(always)]
    pub(super) fn position(self) -> (usize, usize) {
        match self {
            Self::Bytes(bytes) => (0, bytes.len()),
            Self::Part { region, offset, .. } => (offset, region.len()),
        }
    }

    #[inline(always)]
    pub(super) fn copy_into(self, into: &mut [u8]) {
        match self {
            Self::Bytes(bytes) => into.copy_from_slice(bytes),
            Self::Part { region, offset, .. } => region.read(offset, into),
        }
    }

    /// `None` if the bytes are scattered.
    pub(super) fn as_slice(self) -> Option<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Part { region, offset, length } => region.slice(offset, length),
        }
    }
}

/// Why a frame or a packet was dropped.
pub(super) type Malformed = &'static str;

pub(super) const WRONG_SIZE: Malformed = "the payload has the wrong size for its frame";
