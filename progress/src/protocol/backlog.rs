//! Starting sends, and flushing what waits for room or credit.
//!
//! Messages to one peer leave in the order in which they started. A send that cannot leave at once
//! joins its peer's backlog, and every poll tries the front of each backlog again.

use swath_datatype::Region;
use swath_transport::Rank;

use super::Protocol;
use super::credits::{Request, Senders};
use super::eager::{self, Choice};
use super::endpoint::Timing;
use super::peer::Route;
use super::rendezvous::is_better_announced;
use super::wire::{self, Payload};
use crate::request::{Active, ChannelState, Ending, Finished, Kind, Operation, Outcome};

/// A lane is polled each time that a backlog has grown by this much. A program that only sends
/// would otherwise never read its returned credit, nor refill a ring (row unexpected).
const POLL_EVERY: usize = 16;

impl Protocol {
    /// Sends a message with no request, if it is eager and can leave now.
    #[inline(always)]
    pub(crate) fn send_immediately(
        &mut self,
        channel: &ChannelState,
        region: &Region,
        (to, tag): (i32, i32),
    ) -> bool {
        let (to, envelope) = (channel.members.job_rank(to as u32), channel.envelope(tag));
        !self.peers.is_closing
            && self.peers.find(to).is_some_and(|peer| eager::may_go_now(peer, region.len()))
            && eager::send(&mut self.peers, to, envelope, region, Timing::NowUnlessBurst)
    }

    /// The fast path of [`Protocol::send_immediately`]. Once the send is sure to succeed, `prepare`
    /// may make a finished request for it, or decline.
    #[inline(always)]
    pub(crate) fn send_fast<R>(
        &mut self,
        channel: &ChannelState,
        region: &Region,
        (to, tag): (i32, i32),
        prepare: impl FnOnce(&mut Finished) -> Option<R>,
    ) -> Option<R> {
        let peer = self.peers.find_mut(channel.members.job_rank(to as u32))?;
        let finished = &mut self.completions.finished;
        eager::send_inline(
            peer,
            channel.envelope(tag),
            region,
            #[inline(always)]
            || prepare(finished),
        )
    }

    /// True if the caller should poll.
    #[inline(always)]
    pub(super) fn start_send(&mut self, send: Active, kind: Kind) -> bool {
        let Operation { channel, region, peer, tag } = send.operation();
        if kind == Kind::Send && self.send_immediately(channel, region, (*peer, *tag)) {
            self.completions.finish_inline(send, Outcome::empty(Ending::Done));
            return false;
        }
        self.queue_send(send)
    }

    #[inline(never)]
    fn queue_send(&mut self, send: Active) -> bool {
        let to = send.operation().destination();
        let sends = &mut self.peers.get(to).sends;
        sends.push(send);
        if sends.len() == 1 {
            let is_complete = self.flush_peer(to);
            self.peers.end_flush(to, is_complete);
        }
        self.peers.get(to).sends.len() % POLL_EVERY == 1
    }

    /// Sends what has been waiting, as far as there is room and credit.
    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        if !self.peers.unflushed.is_empty() {
            self.flush_all_peers();
        }
    }

    #[inline(never)]
    fn flush_all_peers(&mut self) {
        let mut position = 0;
        while let Some(&rank) = self.peers.unflushed.get(position) {
            if self.flush_peer(rank) & self.peers.flush_packet(rank) {
                self.peers.get(rank).is_unflushed = false;
                self.peers.unflushed.swap_remove(position);
            } else {
                position += 1;
            }
        }
        self.peers.endpoint.ring_doorbell();
    }

    /// True if the peer's backlog is then empty.
    pub(super) fn flush_peer(&mut self, rank: Rank) -> bool {
        if self.peers.flush_controls(rank) {
            self.receives.start_reads(&mut self.peers, rank);
            // New messages go before the data of old ones, so that a long one delays no short one.
            while self.send_front(rank) {
                self.completions.made_progress = true;
            }
            self.sends.stream((&mut self.peers, &mut self.completions), rank);
        }
        !self.peers.get(rank).has_backlog()
    }

    /// Sends the first send of a peer's backlog. False if there is none, or if it has to stay.
    fn send_front(&mut self, to: Rank) -> bool {
        let peer = self.peers.get(to);
        let Some(front) = peer.sends.front() else {
            peer.credit.on_backlog_emptied();
            return false;
        };
        let length = front.operation().region.len();
        let choice = eager::choose(peer, front.kind(), length);
        if choice == Choice::NeedsCredit
            && peer.credit.request != Request::Refused
            && !peer.is_gone()
        {
            peer.credit.ask(length).into_iter().for_each(|ask| self.peers.send_control(to, ask));
            return false;
        }
        let send = peer.sends.remove_front();
        self.send(to, send, choice).map_err(|it| self.peers.get(to).sends.restore_front(it)).is_ok()
    }

    /// Gives the request back if the route has no room.
    fn send(&mut self, to: Rank, send: Active, choice: Choice) -> Result<(), Active> {
        let (peers, Operation { channel, region, peer, tag }) = (&mut self.peers, send.operation());
        let envelope = channel.envelope(*tag);
        let ending = if matches!(peers.get(to).route, Route::Lost) {
            Some(Ending::Lost(to))
        } else if send.kind() == Kind::Notice {
            let (header, cause) = (wire::message(wire::NOTICE, envelope), Payload::whole(region));
            peers.transmit(to, header, cause, Timing::WithFlush).then_some(Ending::Done)
        } else if choice == Choice::Eager
            && eager::send(peers, to, envelope, region, Timing::WithFlush)
        {
            Some(Ending::Done)
        } else if choice == Choice::Eager && !is_better_announced(peers, to, &send) {
            None
        } else if let Some(lost) = peers.missing_for_collective(channel, *peer) {
            Some(Ending::Lost(lost))
        } else {
            return self.sends.start(peers, to, send, choice == Choice::NeedsCredit);
        };
        let Some(ending) = ending else { return Err(send) };
        self.completions.end(send, ending);
        Ok(())
    }
}
