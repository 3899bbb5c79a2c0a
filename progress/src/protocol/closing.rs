//! The steps by which a lane ends without losing a message or waiting for one that never comes.

use swath_transport::Rank;

use super::Protocol;
use super::frame::{GOODBYE, control};
use super::peer::{Peer, Queued, Route};
use crate::Ending;

impl Protocol {
    /// Cancels the receives that have not matched and, if `sends_too`, the sends.
    pub(crate) fn cancel_unmatched(&mut self, sends_too: bool) {
        let mut requests = self.posted.all(self.table);
        if sends_too {
            requests.extend(self.outbound.iter().map(|(_, outbound)| outbound.request));
        }
        requests.into_iter().for_each(|index| self.withdraw(index, Ending::Cancelled));
    }

    pub(crate) fn is_receiving(&self) -> bool {
        !self.inbound.is_empty()
    }

    /// Whether a send is unfinished that its peer may still take.
    pub(crate) fn is_sending(&self) -> bool {
        let may_take = |rank: Rank| self.known(rank).is_some_and(Peer::may_receive);
        self.outbound.iter().any(|(_, outbound)| may_take(outbound.to)) || self.has_backlog()
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.unflushed.iter().any(|&rank| self.known(rank).is_some_and(Peer::has_backlog))
    }

    /// Tells every peer that we will match nothing more.
    pub(crate) fn say_goodbye(&mut self) {
        for position in 0..self.met.len() {
            let rank = self.met[position];
            self.peer(rank).unanswered_goodbyes += 1;
            self.enqueue(rank, Queued::Control(control(GOODBYE, 0, 0)));
        }
    }

    /// Whether every peer on the network has all that we sent, or wants nothing more.
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.met.iter().filter_map(|&rank| self.known(rank)).all(|peer| {
            !matches!(peer.route, Route::Network(_))
                || peer.said_goodbye
                || peer.unanswered_goodbyes == 0
        })
    }

    pub(crate) fn is_drained(&self) -> bool {
        !self.is_holding() && self.network.as_ref().is_none_or(|network| network.is_drained())
    }

    /// Closes the network, and ends the sends that no peer took.
    pub(crate) fn close(&mut self) {
        self.met.clone().into_iter().for_each(|rank| self.depart(rank, false));
        self.cancel_unmatched(true);
        self.network = None;
    }
}

impl Peer {
    fn may_receive(&self) -> bool {
        !self.said_goodbye && matches!(self.route, Route::Shared(_) | Route::Network(_))
    }

    fn has_backlog(&self) -> bool {
        !self.said_goodbye && !self.backlog.is_empty() || !self.streams.is_empty()
    }
}
