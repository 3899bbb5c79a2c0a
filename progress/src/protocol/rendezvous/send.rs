//! The sender's half of a rendezvous: send an RTS, and then wait for a CTS, a FIN or a cancel.

use std::ops::Range;

use bytemuck::{Zeroable, bytes_of};
use slab::Slab;
use swath_datatype::{Merge, Region};
use swath_transport::Rank;
use swath_transport::net::RemoteKey;
use swath_transport::shm::Ends;

use super::{Parts, attachable, rdma_memory};
use crate::protocol::credits::Senders;
use crate::protocol::endpoint::Timing;
use crate::protocol::peer::Route;
use crate::protocol::peers::Peers;
use crate::protocol::wire::{self, Malformed, Payload, Rts, control};
use crate::request::{Active, Ending, Operation, Stage};

/// Sending one more piece costs about as long as copying this much.
const PIECE_COST: usize = 4 << 10;
/// More pieces would each be too short for the fastest copy loop (row stream/1048576).
const MOST_PIECES: usize = 8;
/// After so many ticks of a wait, sends that lack credit are reported as blocked.
const BLOCKED_TICKS: u32 = 20;

/// In shared memory, the receiver copies one piece out while the sender copies the next in.
fn piece_length(length: usize) -> usize {
    let pieces = (length / PIECE_COST).isqrt().clamp(2, MOST_PIECES);
    length.div_ceil(pieces).next_multiple_of(Merge::GRAIN).max(PIECE_COST)
}

#[derive(Default)]
pub(crate) struct Sends {
    transfers: Slab<Transfer>,
    /// Sends that end once their memory is deregistered. That needs the network, which is not at
    /// hand while it is reporting events.
    deregistrations: Vec<(u64, Active, Ending)>,
    /// How many of the transfers would have been eager but for credit.
    short_of_credit: usize,
    /// The ticks since one of those last ended.
    blocked_ticks: u32,
}

struct Transfer {
    request: Active,
    to: Rank,
    is_readable: bool,
    registration: Option<u64>,
    lacked_credit: bool,
    /// How the request ends if the receiver agrees to a cancel.
    cancelled_as: Option<Ending>,
    /// How many bytes have been sent.
    sent: usize,
    /// From the CTS: the receiver's number for the transfer, and how many bytes it wants.
    cleared: Option<(u32, usize)>,
}

impl Sends {
    /// Sends the RTS, or gives the request back if the route has no room.
    pub(crate) fn start(
        &mut self,
        peers: &mut Peers,
        to: Rank,
        request: Active,
        lacked_credit: bool,
    ) -> Result<(), Active> {
        let Operation { channel, region, tag, .. } = request.operation();
        let registered = peers.on_network(to, |endpoint, connection| {
            // A refused RTS could unpin the buffer, and each retry would pin it again.
            if !endpoint.make_room(connection, size_of::<Rts>())? {
                return Ok(None);
            }
            let memory = rdma_memory(endpoint, &request, region.len());
            // SAFETY: the request, and so its buffer, stays active until it is deregistered.
            Ok(endpoint.reach(connection)?.map(|it| unsafe { it.register_for(to, memory?) }))
        });
        if let Some(None) = registered {
            return Err(request); // no room, or the network cannot reach the peer yet
        }
        let (registration, transfer) =
            (registered.flatten().flatten(), self.transfers.vacant_key());
        let attached = attachable(peers, to, &request, region.len())
            .map(|base| RemoteKey { address: base.expose_provenance() as u64, key: 0 });
        let remote_key = registration.map(|it| it.remote_key).or(attached);
        let rts = Rts {
            length: region.len() as u64,
            transfer: transfer as u32,
            is_readable: remote_key.is_some().into(),
            is_idle: (request.is_awaited() && self.transfers.is_empty()).into(),
            remote_key: remote_key.unwrap_or(RemoteKey::zeroed()),
        };
        let registration = registration.map(|it| it.id);
        let header = wire::message(wire::RTS, channel.envelope(*tag));
        if !peers.transmit(to, header, Payload::Bytes(bytes_of(&rts)), Timing::WithFlush) {
            if let (Some(id), Some(network)) = (registration, &mut peers.endpoint.network) {
                network.deregister(id);
            }
            return Err(request);
        }
        request.set_stage(Stage::RtsSent, transfer as u64);
        self.short_of_credit += usize::from(lacked_credit);
        let (is_readable, cancelled_as, sent, cleared) = (remote_key.is_some(), None, 0, None);
        let new = Transfer {
            request,
            to,
            is_readable,
            registration,
            lacked_credit,
            cancelled_as,
            sent,
            cleared,
        };
        self.transfers.insert(new);
        Ok(())
    }

    /// A transfer to `from` whose RTS has had no answer yet.
    fn unanswered(&mut self, from: Rank, transfer: u32) -> Result<&mut Transfer, Malformed> {
        (self.transfers.get_mut(transfer as usize))
            .filter(|it| it.to == from && it.cleared.is_none())
            .ok_or("it answers no RTS")
    }

    pub(crate) fn on_cts(
        &mut self,
        peers: &mut Peers,
        from: Rank,
        [transfers, wanted]: [u64; 2],
    ) -> Result<(), Malformed> {
        let (ours, theirs) = ((transfers >> 32) as u32, transfers as u32);
        let transfer = self.unanswered(from, ours)?;
        if wanted > transfer.request.operation().region.len() as u64 {
            return Err("it asks for more than the message has");
        }
        transfer.cleared = Some((theirs, wanted as usize));
        peers.get(from).traffic.rendezvous.add(wanted as usize);
        peers.get(from).streams.push_back(ours);
        peers.mark_unflushed(from);
        Ok(())
    }

    /// Sends the data that a peer has asked for, as far as there is room. True if none is left.
    pub(crate) fn stream(&mut self, (peers, done): Parts<'_>, to: Rank) -> bool {
        while let Some(&number) = peers.get(to).streams.front() {
            let Transfer { request, sent, cleared, .. } = &mut self.transfers[number as usize];
            let (theirs, wanted) = cleared.expect("it has had its CTS");
            let region = &request.operation().region;
            let reached = send_pieces(peers, to, theirs, region, *sent..wanted);
            done.made_progress |= std::mem::replace(sent, reached) != reached;
            if reached < wanted {
                return false;
            }
            peers.get(to).streams.pop_front();
            self.end((peers, done), number, Ending::Done);
        }
        true
    }

    /// Joins in the receiver's cross-memory copy, if any of it is left.
    pub(crate) fn on_write_request(
        &mut self,
        peers: &mut Peers,
        from: Rank,
        [transfers, copy]: [u64; 2],
        [address, length]: [u64; 2],
    ) -> Result<(), Malformed> {
        let (request, length) =
            (&self.unanswered(from, (transfers >> 32) as u32)?.request, length as usize);
        let own = attachable(peers, from, request, length)
            .filter(|_| length <= request.operation().region.len());
        let Some((own, sender)) = own.zip(peers.ring_to(from)) else {
            return Err("it asks for a copy that the message does not allow");
        };
        // If our answer had to wait for room, the receiver would depend on our next call.
        if sender.reserve(0).is_none() {
            return Ok(());
        }
        // SAFETY: the send is active, and its buffer has that many bytes.
        let part = unsafe {
            sender.cross_memory().write(copy as u32, Ends { own, peer: address, length })
        };
        if part.length > 0 {
            let theirs = u64::from(transfers as u32);
            peers.send_control(from, control(wire::WRITTEN, theirs, part.is_copied.into()));
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.transfers.is_empty()
    }

    pub(crate) fn on_fin(
        &mut self,
        (peers, done): Parts<'_>,
        from: Rank,
        number: u32,
    ) -> Result<(), Malformed> {
        let transfer = self.unanswered(from, number)?;
        if transfer.is_readable {
            peers.get(from).traffic.read.add(transfer.request.operation().region.len());
        }
        self.end((peers, done), number, Ending::Done);
        Ok(())
    }

    /// Completes a send from this rank to itself, by one copy into its receive's buffer.
    pub(crate) fn copy_own(&mut self, (peers, done): Parts<'_>, number: u32, into: &Region) {
        let Transfer { request, to, .. } = &self.transfers[number as usize];
        request.operation().region.copy_to(into);
        peers.get(*to).traffic.rendezvous.add(request.operation().region.len().min(into.len()));
        self.end((peers, done), number, Ending::Done);
    }

    /// Asks the receiver to withdraw an RTS. A peer that has left can no longer match it.
    pub(crate) fn cancel(&mut self, (peers, done): Parts<'_>, number: u32, ending: Ending) {
        let transfer = &mut self.transfers[number as usize];
        if transfer.cleared.is_some() {
            return;
        }
        let (to, is_first) = (transfer.to, transfer.cancelled_as.replace(ending).is_none());
        if peers.get(to).is_gone() {
            self.end((peers, done), number, ending);
        } else if is_first {
            peers.send_control(to, control(wire::CANCEL, number.into(), 0));
        }
    }

    pub(crate) fn on_cancelled(
        &mut self,
        (peers, done): Parts<'_>,
        from: Rank,
        number: u32,
    ) -> Result<(), Malformed> {
        let ending = self.unanswered(from, number)?.cancelled_as.ok_or("it answers no cancel")?;
        self.end((peers, done), number, ending);
        Ok(())
    }

    /// Cancels each send for which `ending` gives one.
    pub(crate) fn cancel_if(
        &mut self,
        (peers, done): Parts<'_>,
        ending: impl Fn(&Peers, &Operation) -> Option<Ending>,
    ) {
        let chosen = |(number, it): (usize, &Transfer)| {
            Some((number as u32, ending(peers, it.request.operation())?))
        };
        for (number, ending) in self.transfers.iter().filter_map(chosen).collect::<Vec<_>>() {
            self.cancel((peers, done), number, ending);
        }
    }

    /// Ends the transfers to a peer that is gone. If it left in good order, an unanswered RTS stays
    /// open, because the program may still cancel its send.
    pub(crate) fn on_departure(&mut self, (peers, done): Parts<'_>, to: Rank) {
        peers.get(to).streams.clear();
        let is_lost = matches!(peers.get(to).route, Route::Lost);
        // A cancel is too late after a CTS, or after a FIN, which may have been lost with the peer.
        let ending_of = |it: &Transfer| match is_lost || it.cleared.is_some() {
            true => Some(Ending::Lost(to)),
            false => it.cancelled_as,
        };
        let ended: Vec<_> = (self.transfers.iter())
            .filter(|(_, it)| it.to == to)
            .filter_map(|(number, it)| Some((number as u32, ending_of(it)?)))
            .collect();
        ended.into_iter().for_each(|(number, ending)| self.end((peers, done), number, ending));
    }

    /// The request ends once its memory is closed to the peer.
    fn end(&mut self, (peers, done): Parts<'_>, number: u32, ending: Ending) {
        let Transfer { request, registration, lacked_credit, .. } =
            self.transfers.remove(number as usize);
        if lacked_credit {
            (self.short_of_credit, self.blocked_ticks) = (self.short_of_credit - 1, 0);
        }
        let Some(id) = registration else { return done.end(request, ending) };
        request.set_stage(Stage::Committed, 0);
        self.deregistrations.push((id, request, ending));
        self.deregister((peers, done));
    }

    pub(crate) fn deregister(&mut self, (peers, done): Parts<'_>) {
        while let Some(network) = &mut peers.endpoint.network
            && let Some((id, request, ending)) = self.deregistrations.pop()
        {
            network.deregister(id);
            done.end(request, ending);
        }
    }

    /// The peers that unfinished transfers go to.
    pub(crate) fn receivers(&self) -> impl Iterator<Item = Rank> {
        self.transfers.iter().map(|(_, it)| it.to)
    }

    /// The receiver of a send that lacks credit, once no such send has ended for a while.
    pub(crate) fn tick(&mut self) -> Option<Rank> {
        self.blocked_ticks += u32::from(self.short_of_credit > 0);
        let blocked = || self.transfers.iter().find(|(_, it)| it.lacked_credit);
        (self.blocked_ticks == BLOCKED_TICKS).then(blocked)?.map(|(_, it)| it.to)
    }
}

/// Sends `part` of a message as far as there is room, and returns the offset that it reached.
fn send_pieces(
    peers: &mut Peers,
    to: Rank,
    transfer: u32,
    region: &Region,
    part: Range<usize>,
) -> usize {
    let piece = match &peers.get(to).route {
        Route::Shared(sender) => piece_length(region.len()).min(sender.payload_limit()),
        Route::Network(_) => peers.endpoint.payload_limit,
        Route::Own | Route::Left | Route::Lost => return part.start,
    };
    let finds_no_room = |&offset: &usize| {
        let payload = Payload::Part { region, offset, length: piece.min(part.end - offset) };
        let header = control(wire::DATA, transfer.into(), offset as u64);
        !peers.transmit(to, header, payload, Timing::WithFlush)
    };
    part.clone().step_by(piece).find(finds_no_room).unwrap_or(part.end)
}
