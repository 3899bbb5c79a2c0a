//! Taking frames off the rings and the network, and giving each to the part that it is for.
//!
//! Nothing that a peer wrote is trusted: a frame that makes no sense is dropped and counted.

use std::fmt::Display;
use std::ops::ControlFlow;

use bytemuck::try_pod_read_unaligned;
use swath_transport::net::{Direction, Events};
use swath_transport::shm::{Frames, Receiver};
use swath_transport::{Error, Header, Rank};

use super::Protocol;
use super::connection::{split_frame, split_packet};
use super::credits::{Senders, cost_of};
use super::eager;
use super::matcher::Body;
use super::peer::Route;
use super::rendezvous::send_fin;
use super::wire::{self, Malformed, WRONG_SIZE, control};
use crate::matching::{Envelope, NONE};
use crate::request::{Ending, Handle};

/// How many frames of a ring have their receives prefetched before a poll.
const PREFETCHED_FRAMES: u64 = 64;
/// Later drops are only counted, so that a flood of them cannot fill a log.
const REPORTED_DROPS: u64 = 3;
const NEGATIVE: Malformed = "the source or tag is negative";

/// The one request that a poll's caller waits for.
#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    pub(crate) handle: Handle,
    /// Its peer's rank in the job, if it names one.
    pub(crate) peer: Option<Rank>,
}

impl Protocol {
    /// Delivers what has arrived, and sends what is waiting. It stops reading a ring once `awaited`
    /// has matched, which leaves later messages there for receives that are not posted yet.
    #[inline(always)]
    pub(crate) fn poll(&mut self, receiver: Option<&mut Receiver>, awaited: Option<Awaited>) {
        if let Some(receiver) = receiver {
            if awaited.is_none() && self.matcher.posted.is_deep() {
                self.prefetch_receives(receiver);
            }
            self.poll_rings(receiver, awaited.map_or(NONE, |it| it.handle.index()));
        }
        if self.peers.has_pending_work() {
            self.poll_beyond_rings(awaited.and_then(|it| it.peer));
        }
    }

    /// `awaited` is the index of a request, or [`NONE`].
    #[inline(always)]
    pub(super) fn poll_rings(&mut self, receiver: &mut Receiver, awaited: u32) {
        if let Err((rank, error)) = receiver.poll(|from, it| self.read_ring(from, it, awaited)) {
            self.peer_failed(rank, error);
        }
    }

    /// Fetches the receives that a burst will match all at once, so that their misses overlap.
    #[inline(never)]
    fn prefetch_receives(&self, receiver: &Receiver) {
        let envelopes = receiver.preview(PREFETCHED_FRAMES).filter_map(Envelope::from_words);
        envelopes.for_each(|envelope| self.matcher.posted.prefetch(envelope));
    }

    #[inline(never)]
    fn read_ring(&mut self, from: Rank, frames: &mut Frames, awaited: u32) {
        self.completions.made_progress = true;
        // One lap holds all that had arrived, and a flood cannot keep us here.
        let end = frames.ring.taken() + frames.ring.capacity();
        while self.read_inline_messages(from, frames, awaited).is_continue()
            && frames.ring.taken() < end
            && frames.ring.has_frame()
            && self.read_frame(from, frames) != Some(awaited)
        {}
    }

    /// The fast path of [`Protocol::read_frame`], for a run of messages that fit their slots.
    #[inline(always)]
    fn read_inline_messages(
        &mut self,
        from: Rank,
        frames: &mut Frames,
        awaited: u32,
    ) -> ControlFlow<()> {
        let mut cost = 0;
        let flow = frames.ring.pop_short(
            wire::EAGER,
            #[inline(always)]
            |words, bytes| {
                let matched = self.on_eager(from, words, bytes);
                cost += matched.map_or(0, |_| cost_of(bytes.len()));
                if matched == Some(awaited) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            },
        );
        if cost > 0 {
            self.credits.consume(&mut self.peers, from, cost);
        }
        flow
    }

    #[inline(never)]
    fn read_frame(&mut self, from: Rank, frames: &mut Frames) -> Option<u32> {
        frames.pop_if(|header, payload| Some(self.dispatch(from, header, payload))).flatten()
    }

    /// Returns the index of the receive that the frame finished, if it was an eager message.
    #[inline(always)]
    fn dispatch(&mut self, from: Rank, header: Header, payload: Option<&[u8]>) -> Option<u32> {
        let (wire::EAGER, Some(bytes)) = (header.kind, payload) else {
            let handled = (payload.ok_or("the frame is longer than its ring allows"))
                .and_then(|payload| self.dispatch_other(from, header, payload));
            handled.unwrap_or_else(|cause| self.drop_frame(from, cause));
            return None;
        };
        let matched = self.on_eager(from, header.words, bytes)?;
        self.credits.consume(&mut self.peers, from, cost_of(bytes.len()));
        Some(matched)
    }

    /// Returns the index of the receive that it matched. The caller then consumes its credit.
    #[inline(always)]
    fn on_eager(&mut self, from: Rank, words: [u64; 2], bytes: &[u8]) -> Option<u32> {
        let Some(envelope) = Envelope::from_words(words) else {
            self.drop_frame(from, NEGATIVE);
            return None;
        };
        let Some(receive) = self.matcher.posted.take(envelope) else {
            self.matcher.keep_eager(from, words[0], words[1], bytes);
            self.probes.on_message(envelope, &mut self.completions);
            return None;
        };
        let index = receive.index();
        eager::complete(&mut self.completions, receive, envelope, bytes);
        Some(index)
    }

    #[inline(never)]
    fn dispatch_other(
        &mut self,
        from: Rank,
        header: Header,
        payload: &[u8],
    ) -> Result<(), Malformed> {
        let Self { peers, matcher, completions: done, credits, sends, receives, .. } = self;
        let (words, envelope) = (header.words, Envelope::from_words(header.words).ok_or(NEGATIVE));
        let (transfer, [first, second]) = (words[0] as u32, words.map(|word| word as usize));
        match header.kind {
            wire::RTS => {
                let (rts, envelope) =
                    (try_pod_read_unaligned(payload).or(Err(WRONG_SIZE))?, envelope?);
                // Opens the route, by which the sender gets our goodbye if we never match.
                peers.get(from);
                match matcher.posted.take(envelope) {
                    Some(receive) => {
                        peers.note_match(from);
                        self.receive_rts(receive, (from, envelope, rts));
                    }
                    None if matcher.failed_contexts.contains(&envelope.context) => {
                        send_fin(peers, from, rts)
                    }
                    None => {
                        matcher.keep_rts(from, envelope, rts);
                        self.probes.on_message(envelope, done);
                    }
                }
            }
            wire::CTS => sends.on_cts(peers, from, words)?,
            wire::DATA => receives.on_data(done, from, words, payload)?,
            wire::WRITE_REQUEST => {
                let place = try_pod_read_unaligned(payload).or(Err(WRONG_SIZE))?;
                sends.on_write_request(peers, from, words, place)?;
            }
            wire::WRITTEN => receives.on_written((peers, done), from, words)?,
            wire::FIN => sends.on_fin((peers, done), from, transfer)?,
            // An RTS that has matched needs no answer here, since its CTS or FIN is one.
            wire::CANCEL => {
                if let Some(number) = matcher.find_rts(from, transfer) {
                    matcher.remove(number);
                    peers.send_control(from, control(wire::CANCELLED, transfer.into(), 0));
                }
            }
            wire::CANCELLED => sends.on_cancelled((peers, done), from, transfer)?,
            wire::NOTICE => {
                let (&cause, envelope) = (payload.first().ok_or(WRONG_SIZE)?, envelope?);
                match matcher.posted.take(envelope) {
                    Some(receive) => done.end(receive, Ending::Notice(cause)),
                    None => _ = matcher.keep(envelope, from, Body::Notice(cause)),
                }
            }
            wire::DELEGATED_PUT => self.on_delegation(from, Direction::Put, words, payload)?,
            wire::DELEGATED_GET => self.on_delegation(from, Direction::Get, words, payload)?,
            wire::DELEGATION_ANSWER => self.on_delegation_answer(from, first != 0, payload)?,
            wire::CREDIT => peers.get(from).credit.on_return(first)?,
            wire::CREDIT_REQUEST => credits.on_request(peers, from, first),
            wire::CREDIT_GRANT => {
                peers.get(from).credit.on_grant(first, second)?;
                // The flush also forgets a refusal that no send is left to act on.
                peers.mark_unflushed(from);
            }
            wire::CREDIT_RECALL => {
                let peer = peers.get(from);
                // Credit that a waiting send is about to use is not given up.
                let answer = peer.credit.on_recall(if peer.sends.len() == 0 { first } else { 0 });
                peers.send_control(from, answer);
            }
            wire::CREDIT_RELEASE => credits.on_release(peers.account(from), from, first),
            wire::GOODBYE => {
                peers.get(from).said_goodbye = true;
                peers.goodbyes += 1;
                peers.send_control(from, control(wire::GOODBYE_ACK, 0, 0));
            }
            wire::GOODBYE_ACK => {
                let unanswered = &mut peers.get(from).unanswered_goodbyes;
                *unanswered = unanswered.checked_sub(1).ok_or("it answers no goodbye")?;
            }
            _ => return Err("the frame's kind is unknown"),
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn drop_frame(&mut self, from: Rank, cause: Malformed) {
        self.drop_malformed(format_args!("a frame from rank {from}"), cause);
    }

    #[cold]
    fn drop_malformed(&mut self, what: impl Display, cause: Malformed) {
        self.dropped += 1;
        if self.dropped <= REPORTED_DROPS {
            self.peers.job.services.warn(&format!("dropped {what}: {cause}"));
        }
    }

    #[inline(never)]
    fn poll_beyond_rings(&mut self, awaited: Option<Rank>) {
        self.peers.endpoint.polls += 1;
        self.flush();
        self.dispatch_own_frames();
        let awaits_local =
            awaited.and_then(|rank| self.peers.find(rank)).is_some_and(|it| it.is_local);
        if self.peers.endpoint.demand.is_due(awaits_local) {
            self.read_network();
        }
    }

    /// Reads a batch of the network's completions, and sends what they call for.
    pub(super) fn read_network(&mut self) {
        let Some(mut network) = self.peers.endpoint.network.take() else { return };
        network.poll(self);
        self.peers.endpoint.network = Some(network);
        self.sends.deregister((&mut self.peers, &mut self.completions));
        self.remote.start_waiting(&mut self.peers, &mut self.completions);
        self.flush();
        let has_transfers = !self.sends.is_empty() || self.is_receiving();
        let is_busy = has_transfers || self.peers.has_unsent() || self.peers.network_needs_poll();
        let demand = &mut self.peers.endpoint.demand;
        demand.reads += 1;
        demand.is_busy &= is_busy;
        // A wildcard receive that is cancelled, or matched within the host, is not counted off.
        if self.matcher.posted.is_empty() {
            demand.receives = 0;
        }
    }

    /// Call this before leaving the lane. True if something is left that only a poll will send.
    #[inline(always)]
    pub(crate) fn finish_sending(&mut self) -> bool {
        self.dispatch_own_frames();
        let needs_timer = self.peers.has_unsent()
            // A send has usually left by now, but only its completion tells.
            || self.peers.network_needs_poll() && {
                self.read_network();
                self.peers.has_unsent() || self.peers.network_needs_poll()
            };
        self.peers.has_outgoing = needs_timer || !self.peers.unflushed.is_empty();
        needs_timer
    }

    /// Delivers what this rank has sent itself, and what that makes it send itself in turn.
    #[inline(always)]
    fn dispatch_own_frames(&mut self) {
        while !self.peers.own_frames.is_empty() {
            std::hint::cold_path();
            let mut frames = std::mem::take(&mut self.peers.own_frames);
            self.dispatch_all(self.peers.job.rank, &frames);
            if self.peers.own_frames.is_empty() {
                frames.clear();
                self.peers.own_frames = frames;
            }
            self.flush();
        }
    }

    fn dispatch_packet(&mut self, packet: &[u8]) -> Result<(), Malformed> {
        let (head, frames) = split_packet(packet)?;
        if head.key != self.peers.job.key {
            return Err("it lacks the job's key");
        }
        if head.sender >= self.peers.job.ranks {
            return Err("its sender is not a rank of the job");
        }
        self.admit_packet(head.sender, head.number, frames)
    }

    #[inline(always)]
    fn admit_packet(&mut self, from: Rank, number: u32, frames: &[u8]) -> Result<(), Malformed> {
        let connection = match &mut self.peers.get(from).route {
            Route::Network(connection) => connection,
            Route::Left | Route::Lost => return Ok(()),
            _ => return Err("its sender does not use the network to reach us"),
        };
        if !connection.admit(number, frames)? {
            return Ok(());
        }
        if !connection.is_introduced {
            self.peers.mark_unflushed(from);
        }
        self.insist_on_network(); // more packets may follow
        self.dispatch_all(from, frames);
        while let Some(Some(frames)) = self.peers.on_network(from, |_, it| Ok(it.next_early())) {
            self.dispatch_all(from, &frames);
        }
        Ok(())
    }

    fn dispatch_all(&mut self, from: Rank, mut frames: &[u8]) {
        self.completions.made_progress = true;
        while !frames.is_empty() {
            match split_frame(frames) {
                Ok((header, payload, rest)) => {
                    let matched = self.dispatch(from, header, Some(payload));
                    matched.into_iter().for_each(|_| self.peers.note_match(from));
                    frames = rest;
                }
                Err(cause) => return self.drop_frame(from, cause),
            }
        }
    }
}

impl Events for Protocol {
    fn packet(&mut self, packet: &[u8]) {
        self.dispatch_packet(packet).unwrap_or_else(|cause| self.drop_malformed("a packet", cause));
    }

    /// The key and the sender in its head mean nothing here.
    fn packet_from(&mut self, peer: Rank, packet: &[u8]) {
        split_packet(packet)
            .and_then(|(head, frames)| self.admit_packet(peer, head.number, frames))
            .unwrap_or_else(|cause| self.drop_malformed("a packet of another job", cause));
    }

    /// With a route, it gets our goodbye.
    fn peer_connected(&mut self, peer: Rank) {
        self.peers.watch(peer);
    }

    fn read_ended(&mut self, token: u32, result: Result<(), Error>) {
        let parts = (&mut self.peers, &mut self.completions);
        match token & super::remote::TOKEN_BIT {
            0 => self.receives.on_read_ended(parts, token, result),
            _ => self.remote.on_ended(parts, token, result),
        }
    }

    fn peer_failed(&mut self, peer: Rank, cause: Error) {
        self.peers.or_lose::<()>(peer, Err(cause));
    }
}
