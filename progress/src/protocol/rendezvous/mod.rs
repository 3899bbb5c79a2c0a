//! The rendezvous protocol: a message stays with its sender until a receive has matched it.
//!
//! The sender announces the message with an RTS. Once that has matched, the receiver either reads
//! the message itself and sends a FIN, or sends a CTS, which the sender answers with DATA frames.
//! It reads by RDMA on a network, and by cross-memory attach within a host. Each side numbers its own *transfers*, and frames name them by these numbers.

mod receive;
mod send;

use swath_transport::Rank;
use swath_transport::net::Memory;

pub(super) use self::receive::{Receives, send_fin};
pub(super) use self::send::Sends;
use super::completions::Completions;
use super::endpoint::Endpoint;
use super::peers::Peers;
use crate::request::Active;

/// Below this length, copying through a ring is faster than a system call.
const ATTACH_FROM: usize = 32 << 10;

/// The parts of a lane through which a transfer sends frames and finishes its request.
type Parts<'lane> = (&'lane mut Peers, &'lane mut Completions);

/// The first `length` bytes of a request's buffer, if they are worth RDMA: contiguous, and too many
/// for one packet.
fn rdma_memory(endpoint: &Endpoint, request: &Active, length: usize) -> Option<Memory> {
    let base = request.operation().region.as_contiguous()?;
    let owner = request.persistent_serial();
    (length > endpoint.payload_limit).then_some(Memory { base, length, owner })
}

/// The start of a request's buffer, if its first `length` bytes are worth cross-memory attach with
/// `peer`: contiguous, and many.
fn attachable(peers: &mut Peers, peer: Rank, request: &Active, length: usize) -> Option<*mut u8> {
    let is_shared = peers.attachable_ring_to(peer).is_some();
    request.operation().region.as_contiguous().filter(|_| is_shared && length >= ATTACH_FROM)
}

/// Whether an eager send that has found no room should take a rendezvous, which its receiver can
/// finish while the sender computes.
pub(super) fn is_better_announced(peers: &mut Peers, to: Rank, send: &Active) -> bool {
    !send.is_awaited() && attachable(peers, to, send, send.operation().region.len()).is_some()
}
