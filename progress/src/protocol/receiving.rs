//! Where messages meet receives and probes, and where eager bytes are returned as credit.

use std::task::Poll;

use swath_transport::{Header, Rank};

use super::Protocol;
use super::frame::{CREDIT, EAGER, Offer, RETRACTED, control};
use super::inbound::receipt;
use super::peer::{MESSAGE_COST, Queued};
use super::stash::Stashed;
use crate::channel::ChannelState;
use crate::matching::{Envelope, Nodes};
use crate::table::Stage;
use crate::{Context, Ending, Outcome, Region};

/// A message that no receive has matched yet.
#[derive(Debug)]
pub(super) struct Message {
    from: Rank,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Eager(Stashed),
    Offered(Offer),
}

/// What a probe learns of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Probed {
    pub envelope: Envelope,
    pub length: u64,
}

impl Message {
    fn length(&self) -> u64 {
        match &self.body {
            Body::Eager(stashed) => stashed.bytes().len() as u64,
            Body::Offered(offer) => offer.length,
        }
    }
}

/// How a receive with room for `room` bytes ends, if all goes well.
#[inline(always)]
pub(super) fn outcome_of(envelope: Envelope, length: u64, room: usize) -> Outcome {
    let ending = if length > room as u64 { Ending::Truncated } else { Ending::Done };
    Outcome { source: envelope.source, tag: envelope.tag, length, ending }
}

impl Protocol {
    #[inline(always)]
    pub(super) fn start_receive(&mut self, index: u32) {
        let pattern = self.table.key(index);
        if (self.is_watchful || !self.unexpected.is_empty()) && self.ends_at_once(index, pattern) {
            return;
        }
        self.table.slot(index).stage.set(Stage::Posted);
        self.posted.post(self.table, pattern, index);
    }

    #[inline(never)]
    fn ends_at_once(&mut self, index: u32, pattern: Envelope) -> bool {
        if let Some(node) = self.unexpected.find(pattern) {
            let (envelope, message) = self.unexpected.remove(node);
            self.receive_early(index, envelope, message);
            return true;
        }
        let channel = &self.table.operation_at(index).channel;
        let lost = self.is_watchful.then(|| self.watch(channel, pattern.source)).flatten();
        lost.map(|rank| self.end(index, Ending::Lost(rank))).is_some()
    }

    #[inline(always)]
    pub(super) fn eager_arrived(
        &mut self,
        from: Rank,
        envelope: Envelope,
        bytes: &[u8],
    ) -> Option<u32> {
        let matched = self.posted.take(self.table, envelope);
        match matched {
            Some(index) => self.receive_bytes(index, from, envelope, bytes),
            None => self.keep_eager(from, envelope, bytes),
        }
        matched
    }

    #[inline(always)]
    fn receive_bytes(&mut self, index: u32, from: Rank, envelope: Envelope, bytes: &[u8]) {
        let region = &self.table.operation_at(index).region;
        if bytes.len() <= region.len() {
            region.write(0, bytes);
            self.finish(index, outcome_of(envelope, bytes.len() as u64, usize::MAX));
        } else {
            self.receive_truncated(index, envelope, bytes);
        }
        self.owe(from, bytes.len());
    }

    #[inline(always)]
    fn owe(&mut self, from: Rank, consumed: usize) {
        let threshold = self.credit_share / 4;
        let peer = self.peer(from);
        peer.owed += consumed + MESSAGE_COST;
        if peer.owed >= threshold {
            self.return_credit(from);
        }
    }

    /// For a receive that has no request: the message, if it has come already. `Pending` lets it
    /// take the next frame, which no posted receive or unmatched message comes before.
    #[inline(always)]
    pub(crate) fn take_early(
        &mut self,
        pattern: Envelope,
        region: &Region,
    ) -> Poll<Option<Outcome>> {
        if let Some(node) = self.unexpected.find(pattern) {
            return Poll::Ready(self.take_stashed(node, region));
        }
        let is_idle = self.posted.is_empty()
            && !self.is_watchful
            && self.unflushed.is_empty()
            && self.wakers.is_empty();
        if is_idle { Poll::Pending } else { Poll::Ready(None) }
    }

    #[inline(never)]
    fn take_stashed(&mut self, node: u32, region: &Region) -> Option<Outcome> {
        let message = self.unexpected.get(node).1;
        if matches!(message.body, Body::Offered(_)) || message.length() > region.len() as u64 {
            return None;
        }
        let (envelope, Message { from, body: Body::Eager(stashed) }) = self.unexpected.remove(node)
        else {
            unreachable!("just checked")
        };
        let outcome = self.take_bytes(from, envelope, stashed.bytes(), region);
        self.stash.recycle(stashed);
        Some(outcome)
    }

    /// `None` leaves the frame for a poll.
    #[inline(always)]
    pub(crate) fn take_frame(
        &mut self,
        pattern: Envelope,
        region: &Region,
        from: Rank,
        header: Header,
        bytes: &[u8],
    ) -> Option<Outcome> {
        let envelope = Envelope::from_words(header.words)?;
        if header.kind != EAGER || !pattern.accepts(envelope) || bytes.len() > region.len() {
            return None;
        }
        Some(self.take_bytes(from, envelope, bytes, region))
    }

    #[inline(always)]
    fn take_bytes(
        &mut self,
        from: Rank,
        envelope: Envelope,
        bytes: &[u8],
        region: &Region,
    ) -> Outcome {
        region.write(0, bytes);
        self.owe(from, bytes.len());
        self.unpolled_receives = self.unpolled_receives.wrapping_add(1);
        outcome_of(envelope, bytes.len() as u64, usize::MAX)
    }

    #[cold]
    fn receive_truncated(&mut self, index: u32, envelope: Envelope, bytes: &[u8]) {
        let region = &self.table.operation_at(index).region;
        region.write(0, &bytes[..region.len()]);
        self.finish_rarely(index, outcome_of(envelope, bytes.len() as u64, region.len()));
    }

    #[cold]
    fn return_credit(&mut self, to: Rank) {
        let owed = std::mem::take(&mut self.peer(to).owed);
        self.enqueue(to, Queued::Control(control(CREDIT, owed as u64, 0)));
    }

    #[inline(never)]
    fn keep_eager(&mut self, from: Rank, envelope: Envelope, bytes: &[u8]) {
        let body = Body::Eager(self.stash.keep(bytes));
        self.keep(envelope, Message { from, body });
    }

    #[inline(always)]
    fn keep(&mut self, envelope: Envelope, message: Message) {
        self.unexpected.add(envelope, message);
        self.counters.unexpected_peak = self.counters.unexpected_peak.max(self.unexpected.len());
    }

    pub(super) fn offer_arrived(&mut self, from: Rank, envelope: Envelope, offer: Offer) {
        self.peer(from); // so that it hears our goodbye, if we never take the offer
        match self.posted.take(self.table, envelope) {
            Some(index) => self.accept(index, from, envelope, offer),
            None if self.broken.contains(&envelope.context) => self.enqueue(from, receipt(offer)),
            None => self.keep(envelope, Message { from, body: Body::Offered(offer) }),
        }
    }

    /// Releases senders that may not know of the loss that broke `context`.
    pub(super) fn discard_offers(&mut self, context: Context) {
        for node in self.unexpected.by_arrival() {
            if let (envelope, &Message { from, body: Body::Offered(offer) }) =
                self.unexpected.get(node)
                && envelope.context == context
            {
                self.unexpected.remove(node);
                self.enqueue(from, receipt(offer));
            }
        }
    }

    #[inline(always)]
    fn receive_early(&mut self, index: u32, envelope: Envelope, Message { from, body }: Message) {
        match body {
            Body::Eager(stashed) => {
                self.receive_bytes(index, from, envelope, stashed.bytes());
                self.stash.recycle(stashed);
            }
            Body::Offered(offer) => self.accept(index, from, envelope, offer),
        }
    }

    /// Answers a retraction, unless the offer has been matched: then the match is the answer.
    pub(super) fn give_back(&mut self, to: Rank, envelope: Envelope, transfer: u32) {
        let is_it = |message: &Message| {
            message.from == to
                && matches!(message.body, Body::Offered(it) if it.transfer == transfer)
        };
        if let Some(node) = self.unexpected.search(envelope, is_it) {
            self.unexpected.remove(node);
            self.enqueue(to, Queued::Control(control(RETRACTED, transfer.into(), 0)));
        }
    }

    /// The oldest message that fits, or the lost rank that stops any from coming.
    pub(crate) fn probe(
        &mut self,
        channel: &ChannelState,
        source: i32,
        tag: i32,
    ) -> Result<Option<Probed>, Rank> {
        match self.unexpected.find(Envelope { context: channel.context, source, tag }) {
            Some(node) => Ok(Some(self.probed(node))),
            None if self.is_watchful => self.watch(channel, source).map_or(Ok(None), Err),
            None => Ok(None),
        }
    }

    fn probed(&self, node: u32) -> Probed {
        let (envelope, message) = self.unexpected.get(node);
        Probed { envelope, length: message.length() }
    }

    /// Sets aside, for the claim at `index`, the message that a probe has just found.
    pub(crate) fn claim(&mut self, index: u32, probed: Probed) {
        let node = self.unexpected.find(probed.envelope).expect("just probed");
        self.claimed.insert(index, self.unexpected.remove(node));
    }

    #[inline(never)]
    pub(super) fn receive_claimed(&mut self, index: u32) {
        let (envelope, message) = self.claimed.remove(&index).expect("a claim is received once");
        self.receive_early(index, envelope, message);
    }

    /// The messages that no receive has matched, oldest first.
    pub(crate) fn unmatched(&self) -> Vec<Probed> {
        self.unexpected.by_arrival().into_iter().map(|node| self.probed(node)).collect()
    }
}
