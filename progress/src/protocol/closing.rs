//! The steps by which a lane ends without losing a message, or waiting for one that never comes.

use swath_transport::Rank;

use super::Protocol;
use super::credits::Senders;
use super::peer::{Peer, Route};
use super::wire::{GOODBYE, control};
use crate::request::Ending;

impl Protocol {
    /// Fails the receives that have not matched and, if `sends_too`, the sends. Whatever starts
    /// from now on fails too. They name this rank as the one that is gone.
    pub(crate) fn fail_unmatched(&mut self, sends_too: bool) {
        let Self { peers, matcher, completions, sends, .. } = self;
        let ending = Ending::Lost(peers.job.rank);
        peers.is_closing = true;
        self.probes.wake(None, completions);
        for (receive, ending) in matcher.posted.remove_if(|_| Some(ending)) {
            completions.end(receive, ending);
        }
        if sends_too {
            sends.cancel_if((peers, completions), |_, _| Some(ending));
        }
    }

    pub(crate) fn is_receiving(&self) -> bool {
        !self.receives.is_empty() || !self.remote.is_empty()
    }

    pub(crate) fn has_queued_sends(&self) -> bool {
        self.peers.all_unflushed().any(|peer| peer.sends.len() > 0 && !peer.said_goodbye)
    }

    pub(crate) fn has_said_goodbye(&self, rank: Rank) -> bool {
        self.peers.find(rank).is_some_and(|peer| peer.said_goodbye)
    }

    /// Whether a peer may still take something that we have for it.
    pub(crate) fn is_sending(&self) -> bool {
        let may_match = |peer: &Peer| !peer.said_goodbye && !peer.is_gone();
        let is_owed =
            |peer: &Peer| !peer.streams.is_empty() || may_match(peer) && peer.has_backlog();
        self.sends.receivers().any(|rank| self.peers.find(rank).is_some_and(may_match))
            || self.peers.all_unflushed().any(is_owed)
    }

    /// Tells every peer that we will match nothing more, and start no more sends.
    pub(crate) fn say_goodbye(&mut self) {
        self.peers.told_goodbye = 0;
        self.say_goodbye_to_new_peers();
    }

    pub(crate) fn say_goodbye_to_new_peers(&mut self) {
        while let Some(&rank) = self.peers.known.get(self.peers.told_goodbye) {
            self.peers.told_goodbye += 1;
            self.peers.get(rank).unanswered_goodbyes += 1;
            self.peers.send_control(rank, control(GOODBYE, 0, 0));
        }
    }

    /// Whether every peer on the network has all that we sent, or wants nothing more.
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.peers.known.iter().zip(self.peers.all()).all(|(&rank, peer)| {
            !matches!(peer.route, Route::Network(_))
                || peer.said_goodbye
                || peer.unanswered_goodbyes == 0
                || self.peers.job.services.is_disconnected(rank)
        })
    }

    pub(crate) fn is_closing_or_gone(&self, rank: Rank) -> bool {
        self.peers.find(rank).is_some_and(|peer| peer.said_goodbye || peer.is_gone())
    }

    pub(crate) fn is_drained(&self) -> bool {
        !self.peers.has_unsent() && self.peers.endpoint.network.iter().all(|it| it.is_drained())
    }

    /// Closes the network, and ends the sends that no peer took.
    pub(crate) fn close(&mut self) {
        self.peers.known.clone().into_iter().for_each(|rank| self.on_departure(rank, false));
        self.fail_unmatched(true);
        self.peers.endpoint.network = None;
    }
}
