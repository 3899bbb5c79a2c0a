//! What becomes of requests when a peer leaves or is lost.

use swath_transport::Rank;

use super::Protocol;
use super::peer::Route;
use crate::channel::ChannelState;
use crate::{ANY, Ending};

impl Protocol {
    /// After everything that arrived from the peer has been delivered.
    pub(crate) fn depart(&mut self, rank: Rank, is_lost: bool) {
        let old = std::mem::replace(&mut self.quiet_peer(rank).route, Route::Left);
        if let (Route::Network(circuit), Some(network)) = (&old, &mut self.network)
            && circuit.is_introduced
        {
            network.sever(rank);
        }
        if is_lost {
            self.peer(rank).route = Route::Lost;
            self.lost.push(rank);
            self.is_watchful = true;
        }
        self.is_stirred = true;
        self.abandon_inbound(rank);
        self.abandon_outbound(rank, is_lost);
        self.flush_peer(rank);
        if is_lost {
            self.fail_dependents();
        }
    }

    fn fail_dependents(&mut self) {
        // Withdrawing one may finish another, whose holder then frees it: read them all first.
        let doom = |index| Some((index, self.broken_by(&self.table.operation_at(index).channel)?));
        let doomed: Vec<_> = self.outbound.iter().filter_map(|(_, it)| doom(it.request)).collect();
        doomed.into_iter().for_each(|(index, lost)| self.withdraw(index, Ending::Lost(lost)));
        for index in self.posted.all(self.table) {
            let operation = self.table.operation_at(index);
            if let Some(lost) = self.watch(&operation.channel, operation.peer) {
                self.withdraw(index, Ending::Lost(lost));
            }
        }
    }

    /// Whether the peer has said that it is leaving, so that a broken connection is no loss.
    pub(crate) fn heard_goodbye(&self, rank: Rank) -> bool {
        self.known(rank).is_some_and(|peer| peer.said_goodbye)
    }

    fn is_lost(&self, rank: Rank) -> bool {
        self.known(rank).is_some_and(|peer| matches!(peer.route, Route::Lost))
    }

    /// A lost member of a channel for collectives.
    pub(super) fn broken_by(&self, channel: &ChannelState) -> Option<Rank> {
        let mut lost = self.lost.iter().filter(|_| channel.context.is_for_collectives());
        lost.find(|&&rank| channel.members.position_of(rank).is_some()).copied()
    }

    /// The lost rank that dooms a receive from `source`. Otherwise meets a rank that could send
    /// its message, so that its loss will be noticed.
    pub(super) fn watch(&mut self, channel: &ChannelState, source: i32) -> Option<Rank> {
        if let Some(lost) = self.broken_by(channel) {
            if self.broken.insert(channel.context) {
                self.discard_offers(channel.context);
            }
            return Some(lost);
        }
        let candidates = if source == ANY {
            0..channel.members.count()
        } else {
            source as u32..source as u32 + 1
        };
        let mut others =
            candidates.filter(|&at| at != channel.rank).map(|at| channel.members.job_rank(at));
        let first = others.clone().next()?;
        let Some(living) = others.find(|&rank| !self.is_lost(rank)) else { return Some(first) };
        self.peer(living);
        None
    }
}
