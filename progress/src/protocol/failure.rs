//! What becomes of requests when a peer leaves or is lost.

use swath_transport::Rank;

use super::Protocol;
use super::credits::Senders;
use super::matcher::{Body, Message};
use super::peer::Route;
use super::peers::Peers;
use super::rendezvous::send_fin;
use crate::matching::{ANY, Context};
use crate::request::{ChannelState, Ending};
use crate::services::Departure;

impl Protocol {
    /// Call this after everything that arrived from the peer has been delivered.
    pub(crate) fn on_departure(&mut self, rank: Rank, is_lost: bool) {
        let Self { peers, completions, credits, sends, receives, .. } = self;
        let old = peers.set_route(rank, if is_lost { Route::Lost } else { Route::Left });
        match (old, &mut peers.endpoint.network) {
            (Some(Route::Network(it)), Some(network)) if it.is_introduced => {
                network.disconnect(rank)
            }
            (Some(Route::Shared(ring)), _) => ring.await_writes(),
            _ => {}
        }
        peers.lost.extend(is_lost.then_some(rank));
        peers.may_fail = true;
        completions.made_progress = true;
        credits.on_release(peers.account(rank), rank, usize::MAX);
        receives.on_departure((peers, completions), rank);
        sends.on_departure((peers, completions), rank);
        self.remote.start_waiting(peers, completions);
        self.flush_peer(rank);
        self.fail_dependents();
        self.probes.wake(None, &mut self.completions);
    }

    /// Fails the unmatched requests that a departure has made hopeless.
    fn fail_dependents(&mut self) {
        let Self { peers, matcher, completions, sends, .. } = self;
        sends.cancel_if((peers, completions), |peers, it| {
            peers.missing_for_collective(&it.channel, it.peer).map(Ending::Lost)
        });
        let failed = matcher.posted.remove_if(|it| {
            let lost = peers
                .missing_for_collective(&it.channel, it.peer)
                .or_else(|| watch_source(peers, &it.channel, it.peer));
            Some((lost?, it.channel.context))
        });
        for (receive, (lost, context)) in failed {
            self.completions.end(receive, Ending::Lost(lost));
            self.fail_context(context, lost);
        }
    }

    /// The departed rank that keeps any message from coming from `source`, if there is one.
    pub(super) fn watch(&mut self, channel: &ChannelState, source: i32) -> Option<Rank> {
        let missing = self.peers.missing_for_collective(channel, source);
        missing
            .inspect(|&rank| self.fail_context(channel.context, rank))
            .or_else(|| watch_source(&mut self.peers, channel, source))
    }

    /// After a receive of a collective has failed for a loss, no RTS of that context will be matched.
    fn fail_context(&mut self, context: Context, missing: Rank) {
        if context.is_for_collectives() && self.peers.lost.contains(&missing) {
            self.refuse_messages(context);
        }
    }

    /// The senders may not know of the loss, so each RTS gets a FIN, now or when it comes.
    pub(crate) fn refuse_messages(&mut self, context: Context) {
        if !self.matcher.failed_contexts.insert(context) {
            return;
        }
        for number in self.matcher.unexpected.by_arrival() {
            if let (envelope, &Message { from, body: Body::Rts(rts) }) =
                self.matcher.unexpected.get(number)
                && envelope.context == context
            {
                self.matcher.remove(number);
                send_fin(&mut self.peers, from, rts);
            }
        }
    }

    /// The next loss that this lane has noticed. After a goodbye, a broken connection is no loss.
    pub(crate) fn take_departure(&mut self) -> Option<Departure> {
        let Departure { rank, mut loss } = self.peers.new_losses.pop()?;
        if self.has_said_goodbye(rank) {
            loss = None;
        } else if let Some(Route::Network(it)) = self.peers.find(rank).map(|peer| &peer.route)
            && it.is_unused()
            && it.has_unsent()
        {
            let ends = self.peers.job.services.describe_ends(rank);
            loss = loss.map(|cause| format!("there is no connection {ends}: {cause}"));
        }
        Some(Departure { rank, loss })
    }
}

/// Opens a route to one living rank that could send a receive's message, so that its loss will be
/// noticed. If every such rank is lost, returns the first.
fn watch_source(peers: &mut Peers, channel: &ChannelState, source: i32) -> Option<Rank> {
    let positions =
        if source == ANY { 0..channel.members.count() } else { source as u32..source as u32 + 1 };
    let own = peers.job.rank;
    let mut others = positions.map(|at| channel.members.job_rank(at)).filter(|&rank| rank != own);
    let first = others.clone().next()?;
    let is_living =
        |&rank: &Rank| !peers.find(rank).is_some_and(|it| matches!(it.route, Route::Lost));
    let Some(living) = others.find(is_living) else { return Some(first) };
    peers.get(living);
    None
}
