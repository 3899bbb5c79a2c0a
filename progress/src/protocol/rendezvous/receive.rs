//! The receiver's half of a rendezvous, from the moment that an RTS matches a receive.
//!
//! [`Receives::grant`] lets the message come, in one of three ways. The first two need both buffers
//! to be contiguous, and nothing more of the sender, so they complete while it computes.
//!
//! - On a network, we read the sender's registered buffer by RDMA, and then send a FIN.
//! - Within a host, we copy it by cross-memory attach, and then send a FIN. A sender that is polling
//!   copies a part too, and says so with WRITTEN.
//! - Otherwise, or if one of those is refused, we send a CTS, and the sender answers with DATA.
//!
//! A message from a rank to itself does not come here: `Sends::copy_own` completes it in one copy.

use bytemuck::bytes_of;
use slab::Slab;
use swath_transport::net::Attempt;
use swath_transport::shm::{CrossMemory, Ends, Part};
use swath_transport::{Error, Header, Rank};

use super::{Parts, attachable, rdma_memory};
use crate::matching::Envelope;
use crate::protocol::completions::Completions;
use crate::protocol::credits::Senders;
use crate::protocol::peer::Route;
use crate::protocol::peers::Peers;
use crate::protocol::wire::{self, Malformed, Rts, control};
use crate::request::{Active, Ending, Outcome};

/// If its sender has nothing else to do, a message of up to this length is faster through a ring. It
/// stays in the caches, and cross-memory attach spends longer on pinning its pages than on the copy.
const LONGEST_IDLE_COPY: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Receives {
    transfers: Slab<Transfer>,
}

struct Transfer {
    request: Active,
    from: Rank,
    rts: Rts,
    /// How the receive ends if its sender lives.
    outcome: Outcome,
    /// As much of the message as the receive has room for.
    wanted: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its read waits in the peer's backlog.
    ToBeRead,
    /// The device is writing the buffer, so only the read's completion may end the request.
    BeingRead,
    /// The sender is writing its part of a cross-memory copy.
    BeingWritten { has_our_part: bool },
    /// A CTS has been sent, and so many bytes have come.
    Cleared(usize),
}

impl Transfer {
    /// The header of an answer to the RTS. `number` is ours for the transfer.
    fn answer(&self, kind: u8, number: u32, word: u64) -> Header {
        control(kind, u64::from(self.rts.transfer) << 32 | u64::from(number), word)
    }

    fn send_cts(&mut self, peers: &mut Peers, number: u32) {
        self.state = State::Cleared(0);
        peers.send_control(self.from, self.answer(wire::CTS, number, self.wanted as u64));
    }

    /// Copies, by cross-memory attach, the part that the sender does not take on. `None` if the
    /// message cannot be copied so, or is better sent through the ring.
    fn attach(&self, peers: &mut Peers, number: u32) -> Option<Part> {
        let (peer, length) = (self.rts.remote_key.address, self.wanted);
        (self.rts.is_idle == 0 || length > LONGEST_IDLE_COPY).then_some(())?;
        let own = attachable(peers, self.from, &self.request, length)?;
        (self.rts.is_readable != 0 && peers.can_attach_to(self.from)).then_some(())?;
        let ring = peers.ring_to(self.from)?;
        let copy = ring.cross_memory().begin();
        if CrossMemory::has_several_pieces(length) {
            // With no room for this frame, we copy everything ourselves.
            let header = self.answer(wire::WRITE_REQUEST, number, copy.into());
            let place = [own.expose_provenance() as u64, length as u64];
            ring.send(header, size_of_val(&place), |into| into.copy_from_slice(bytes_of(&place)));
        }
        // SAFETY: the request stays active until the sender has sent WRITTEN, or can write no more.
        let part = unsafe { ring.cross_memory().read(Ends { own, peer, length }) };
        Some(Part { is_copied: part.is_copied && !ring.is_given_up(), ..part })
    }

    fn complete(self, (peers, done): Parts<'_>) {
        send_fin(peers, self.from, self.rts);
        done.finish(self.request, self.outcome);
    }

    fn fail(self, done: &mut Completions) {
        done.finish(self.request, Outcome { ending: Ending::Lost(self.from), ..self.outcome });
    }
}

/// Tells the sender that nothing more of its message is needed.
pub(crate) fn send_fin(peers: &mut Peers, to: Rank, rts: Rts) {
    peers.send_control(to, control(wire::FIN, rts.transfer.into(), 0));
}

impl Receives {
    pub(crate) fn is_empty(&self) -> bool {
        self.transfers.is_empty()
    }

    /// `request` has matched an RTS.
    #[inline(never)]
    pub(crate) fn grant(
        &mut self,
        (peers, done): Parts<'_>,
        request: Active,
        (from, envelope, rts): (Rank, Envelope, Rts),
    ) {
        let room = request.operation().region.len();
        let (wanted, outcome) =
            (rts.length.min(room as u64) as usize, Outcome::received(envelope, rts.length, room));
        let is_rdma = rts.is_readable != 0
            && matches!(peers.get(from).route, Route::Network(_))
            && rdma_memory(&peers.endpoint, &request, wanted).is_some();
        let transfer = Transfer { request, from, rts, outcome, wanted, state: State::ToBeRead };
        if peers.get(from).is_gone() {
            return transfer.fail(done);
        } else if wanted == 0 {
            return transfer.complete((peers, done));
        }
        let number = self.transfers.insert(transfer) as u32;
        if is_rdma {
            peers.get(from).reads.push_back(number);
            let has_started = self.start_reads(peers, from);
            return peers.end_flush(from, has_started);
        }
        let transfer = &mut self.transfers[number as usize];
        match transfer.attach(peers, number) {
            Some(part) if part.length < wanted => {
                transfer.state = State::BeingWritten { has_our_part: part.is_copied }
            }
            Some(part) if part.is_copied => {
                self.transfers.remove(number as usize).complete((peers, done))
            }
            _ => transfer.send_cts(peers, number),
        }
    }

    pub(crate) fn on_written(
        &mut self,
        (peers, done): Parts<'_>,
        from: Rank,
        [number, is_copied]: [u64; 2],
    ) -> Result<(), Malformed> {
        let transfer = (self.transfers.get_mut(number as usize))
            .filter(|it| it.from == from && matches!(it.state, State::BeingWritten { .. }))
            .ok_or("it was not asked to write")?;
        match transfer.state == (State::BeingWritten { has_our_part: true }) && is_copied != 0 {
            true => self.transfers.remove(number as usize).complete((peers, done)),
            false => transfer.send_cts(peers, number as u32),
        }
        Ok(())
    }

    /// Starts the RDMA reads from a peer, as far as the network has room. True if none is left.
    pub(crate) fn start_reads(&mut self, peers: &mut Peers, from: Rank) -> bool {
        while let Some(&number) = peers.get(from).reads.front() {
            let transfer = &mut self.transfers[number as usize];
            let attempt = peers.on_network(from, |endpoint, connection| {
                let into = rdma_memory(endpoint, &transfer.request, transfer.wanted);
                let Some(network) = endpoint.reach(connection)? else {
                    return Ok(Some(Attempt::Busy));
                };
                let into = into.expect("checked when it matched");
                // SAFETY: in the state `BeingRead`, only `on_read_ended` ends the request.
                unsafe { network.read(from, transfer.rts.remote_key, into, number) }
            });
            match attempt {
                Some(Some(Attempt::Accepted)) => transfer.state = State::BeingRead,
                // The network declines to read into this buffer.
                Some(None) => transfer.send_cts(peers, number),
                Some(Some(Attempt::Busy)) | None => return false,
            }
            peers.get(from).reads.pop_front();
            peers.note_sent_on_network();
        }
        true
    }

    pub(crate) fn on_read_ended(
        &mut self,
        (peers, done): Parts<'_>,
        number: u32,
        result: Result<(), Error>,
    ) {
        let transfer = self.transfers.remove(number as usize);
        match peers.or_lose(transfer.from, result) {
            Some(()) => transfer.complete((peers, done)),
            None => transfer.fail(done),
        }
    }

    pub(crate) fn on_data(
        &mut self,
        done: &mut Completions,
        from: Rank,
        [number, offset]: [u64; 2],
        bytes: &[u8],
    ) -> Result<(), Malformed> {
        let (number, offset) = (number as usize, offset as usize);
        let transfer = (self.transfers.get_mut(number))
            .filter(|it| it.from == from && it.state == State::Cleared(offset))
            .filter(|it| bytes.len() <= it.wanted - offset)
            .ok_or("its data was not asked for")?;
        transfer.request.operation().region.write(offset, bytes);
        transfer.state = State::Cleared(offset + bytes.len());
        if offset + bytes.len() == transfer.wanted {
            let Transfer { request, outcome, .. } = self.transfers.remove(number);
            done.finish(request, outcome);
        }
        Ok(())
    }

    /// Fails the transfers from a peer that is gone, except those that the device is still writing.
    pub(crate) fn on_departure(&mut self, (peers, done): Parts<'_>, from: Rank) {
        peers.get(from).reads.clear();
        let failed: Vec<usize> = (self.transfers.iter())
            .filter(|(_, it)| it.from == from && it.state != State::BeingRead)
            .map(|(number, _)| number)
            .collect();
        failed.into_iter().for_each(|number| self.transfers.remove(number).fail(done));
    }
}
