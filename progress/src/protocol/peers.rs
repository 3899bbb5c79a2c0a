//! A lane's peers: opening a route to each, and putting frames on it.

use swath_transport::net::Network;
use swath_transport::shm::{BULK_BYTES, Piece, Sender};
use swath_transport::{Error, Header, Rank};

use super::connection::{Connection, append_head, append_payload};
use super::credits::{Account, OTHER_JOB_SHARE, Senders};
use super::endpoint::{Endpoint, Timing};
use super::peer::{Peer, Route};
use super::wire::Payload;
use crate::request::ChannelState;
use crate::services::{Departure, Setup};

/// Up to this length, a rendezvous in shared memory gains less by overlapping its two copies, or by
/// making one, than its round trip costs (rows latency/65536 and exchange/32768).
const LOCAL_EAGER_LIMIT: usize = 64 << 10;
/// A rank's rendezvous with itself has no round trip, and makes one copy.
const OWN_EAGER_LIMIT: usize = 16 << 10;

pub(crate) struct Peers {
    /// It grows when a process of another job is first named.
    by_rank: Vec<Option<Box<Peer>>>,
    /// The peers that have something to send.
    pub(super) unflushed: Vec<Rank>,
    /// A receive must check on its source, because there is a network or a peer has departed.
    pub(super) may_fail: bool,
    /// This rank is finalizing, so a message that starts now might never leave.
    pub(super) is_closing: bool,
    /// Something may be left for the timer, or for this rank itself, when the lane is left.
    pub(crate) has_outgoing: bool,
    /// Something has been sent or queued, so a sleeping thread must prepare its sleep anew.
    pub(crate) has_changed: bool,
    /// Losses that this lane has noticed, for the engine to tell every lane of.
    pub(crate) new_losses: Vec<Departure>,
    pub(crate) endpoint: Endpoint,
    /// The ranks that have an entry in `by_rank`.
    pub(super) known: Vec<Rank>,
    pub(super) lost: Vec<Rank>,
    /// How many goodbyes have come, and how many of the `known` have had our latest.
    pub(crate) goodbyes: usize,
    pub(super) told_goodbye: usize,
    /// Frames from this rank to itself, as in a packet.
    pub(super) own_frames: Vec<u8>,
    credit_share: usize,
    pub(crate) job: &'static Setup,
}

impl Peers {
    pub(super) fn new(
        job: &'static Setup,
        lane: usize,
        network: Option<Box<dyn Network>>,
        credit_share: usize,
    ) -> Self {
        Self {
            by_rank: std::iter::repeat_with(|| None).take(job.ranks as usize).collect(),
            unflushed: Vec::new(),
            may_fail: network.is_some(),
            is_closing: false,
            has_outgoing: false,
            has_changed: false,
            new_losses: Vec::new(),
            endpoint: Endpoint::new(job, lane, network),
            known: Vec::new(),
            lost: Vec::new(),
            goodbyes: 0,
            told_goodbye: 0,
            own_frames: Vec::new(),
            credit_share,
            job,
        }
    }

    /// Opens a route to the peer if it is new.
    #[inline(always)]
    pub(super) fn get(&mut self, rank: Rank) -> &mut Peer {
        if self.find(rank).is_none() {
            self.open(rank);
        }
        self.by_rank[rank as usize].as_mut().expect("it has been opened")
    }

    #[inline(always)]
    pub(super) fn find(&self, rank: Rank) -> Option<&Peer> {
        self.by_rank.get(rank as usize)?.as_deref()
    }

    #[inline(always)]
    pub(super) fn find_mut(&mut self, rank: Rank) -> Option<&mut Peer> {
        self.by_rank.get_mut(rank as usize)?.as_deref_mut()
    }

    /// `None` unless the peer is another process of this host.
    pub(super) fn ring_to(&mut self, rank: Rank) -> Option<&mut Sender> {
        if let Route::Shared(ring) = &mut self.get(rank).route { Some(ring) } else { None }
    }

    /// `None` too if cross-memory attach is switched off.
    pub(super) fn attachable_ring_to(&mut self, rank: Rank) -> Option<&mut Sender> {
        self.job.has_cross_memory.then_some(())?;
        self.ring_to(rank)
    }

    /// Whether the kernel allows it as well. The peer must have joined the host.
    pub(super) fn can_attach_to(&mut self, rank: Rank) -> bool {
        self.attachable_ring_to(rank).is_some_and(|ring| ring.cross_memory().is_allowed())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Peer> {
        self.known.iter().filter_map(|&rank| self.find(rank))
    }

    pub(super) fn all_unflushed(&self) -> impl Iterator<Item = &Peer> {
        self.unflushed.iter().filter_map(|&rank| self.find(rank))
    }

    #[cold]
    fn open(&mut self, rank: Rank) {
        let job = self.job;
        let route = match job.host.as_ref().and_then(|host| Some((host, host.position_of(rank)?))) {
            _ if rank == job.rank => Route::Own,
            Some((host, position)) => {
                let sender = Sender::open(host, self.endpoint.lane, position);
                self.or_lose(rank, sender).map_or(Route::Lost, Route::Shared)
            }
            None => {
                job.services.watch(rank);
                // Another job must not learn this one's key.
                let key = if job.is_of_other_job(rank) { 0 } else { job.key };
                Route::Network(Box::new(Connection::new(key, job.rank, rank)))
            }
        };
        self.set_route(rank, route);
        // Only a connection shows the loss of such a peer, and a flush makes one.
        if job.is_of_other_job(rank) {
            self.mark_unflushed(rank);
        }
    }

    /// Replaces the lane's network, if it has one, by one that also reaches other jobs.
    pub(crate) fn extend_network(
        &mut self,
        extend: impl FnOnce(Option<Box<dyn Network>>) -> Box<dyn Network>,
    ) {
        let network = extend(self.endpoint.network.take());
        self.endpoint.set_network(network);
        (self.may_fail, self.has_changed) = (true, true);
    }

    /// From now on, the departure of this peer is noticed.
    pub(crate) fn watch(&mut self, rank: Rank) {
        self.get(rank);
    }

    /// Returns the route that the peer had, if it is not new.
    pub(super) fn set_route(&mut self, rank: Rank, route: Route) -> Option<Route> {
        if let Some(peer) = self.find_mut(rank) {
            return Some(std::mem::replace(&mut peer.route, route));
        }
        let eager_limit = match &route {
            Route::Shared(sender) => sender.payload_limit().min(LOCAL_EAGER_LIMIT),
            Route::Network(_) => self.endpoint.payload_limit,
            Route::Own | Route::Left | Route::Lost => OWN_EAGER_LIMIT,
        };
        let share =
            if self.job.is_of_other_job(rank) { OTHER_JOB_SHARE } else { self.credit_share };
        let peer = Peer::new(route, eager_limit, share);
        self.by_rank.resize_with(self.by_rank.len().max(rank as usize + 1), || None);
        self.by_rank[rank as usize] = Some(Box::new(peer));
        self.known.push(rank);
        None
    }

    /// A transport's error loses the peer, when the lane is left.
    pub(crate) fn or_lose<T>(&mut self, rank: Rank, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.new_losses.push(Departure::lost(rank, error))).ok()
    }

    /// The rank that makes a collective's exchange with `peer` fail: any lost member, or that peer if
    /// it has left. Other requests stay pending on a peer that has left, since they can be cancelled.
    pub(super) fn missing_for_collective(&self, channel: &ChannelState, peer: i32) -> Option<Rank> {
        channel.context.is_for_collectives().then_some(())?;
        let lost = self.lost.iter().find(|&&rank| channel.members.position_of(rank).is_some());
        let named = u32::try_from(peer).ok().map(|position| channel.members.job_rank(position));
        lost.copied().or(named.filter(|&rank| self.find(rank).is_some_and(Peer::is_gone)))
    }

    /// Runs `act` on the connection to a peer. `None` if there is none, or on an error.
    pub(super) fn on_network<T>(
        &mut self,
        rank: Rank,
        act: impl FnOnce(&mut Endpoint, &mut Connection) -> Result<T, Error>,
    ) -> Option<T> {
        let Route::Network(connection) = &mut self.by_rank.get_mut(rank as usize)?.as_mut()?.route
        else {
            return None;
        };
        let result = act(&mut self.endpoint, connection);
        self.or_lose(rank, result)
    }

    /// Puts a frame on a peer's route. False if there is no room.
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        rank: Rank,
        header: Header,
        payload: Payload<'_>,
        timing: Timing,
    ) -> bool {
        match &mut self.get(rank).route {
            Route::Shared(sender) if payload.position().1 < BULK_BYTES => sender.send(
                header,
                payload.len(),
                #[inline(always)]
                |into| payload.copy_into(into),
            ),
            _ => self.transmit_otherwise(rank, header, payload, timing),
        }
    }

    #[inline(never)]
    fn transmit_otherwise(
        &mut self,
        rank: Rank,
        header: Header,
        payload: Payload<'_>,
        timing: Timing,
    ) -> bool {
        match &mut self.get(rank).route {
            Route::Shared(sender) => {
                let (offset, whole) = payload.position();
                let source = payload.as_slice().map_or(0, |bytes| bytes.as_ptr().addr());
                let piece = Piece { length: payload.len(), rest: whole - offset, source };
                sender.send_bulk(header, piece, |into| payload.copy_into(into))
            }
            Route::Network(_) => {
                let sent = self.on_network(rank, |endpoint, connection| {
                    Ok((
                        endpoint.send(connection, header, payload, timing)?,
                        connection.has_unsent(),
                    ))
                });
                let (is_sent, has_unsent) = sent.unwrap_or_default();
                if has_unsent {
                    self.mark_unflushed(rank);
                }
                if is_sent {
                    self.note_sent_on_network();
                }
                is_sent
            }
            Route::Own => {
                append_head(&mut self.own_frames, header, payload.len());
                append_payload(&mut self.own_frames, payload);
                self.mark_unflushed(rank);
                true
            }
            Route::Left => true,
            Route::Lost => false,
        }
    }

    /// Sends a peer's waiting control frames. False if some stay.
    pub(super) fn flush_controls(&mut self, rank: Rank) -> bool {
        while let Some(&header) = self.get(rank).controls.front() {
            if !self.try_control(rank, header) {
                return false;
            }
            self.get(rank).controls.pop_front();
        }
        true
    }

    /// False if the control frame has to wait for room.
    fn try_control(&mut self, rank: Rank, header: Header) -> bool {
        let is_sent = self.transmit(rank, header, Payload::NONE, Timing::WithFlush)
            || self.get(rank).is_gone();
        is_sent.then(|| self.note_sent()).is_some()
    }

    /// A message of `from` has matched a posted receive.
    pub(super) fn note_match(&mut self, from: Rank) {
        let is_remote = !self.get(from).is_local;
        let receives = &mut self.endpoint.demand.receives;
        *receives = receives.saturating_sub(is_remote.into());
    }

    pub(super) fn note_sent_on_network(&mut self) {
        self.endpoint.demand.is_busy = true;
        self.note_sent();
    }

    fn note_sent(&mut self) {
        (self.has_outgoing, self.has_changed) = (true, true);
    }

    /// Sends the packet that frames for a peer have been coalesced in. False if it stays.
    /// It also introduces a peer that has only sent, so that the network can watch it.
    pub(super) fn flush_packet(&mut self, rank: Rank) -> bool {
        !matches!(self.get(rank).route, Route::Network(_))
            || self.on_network(rank, Endpoint::flush) == Some(true)
    }

    /// Ends the flush of one peer. If it is not `is_complete`, later polls go on with it.
    pub(super) fn end_flush(&mut self, rank: Rank, is_complete: bool) {
        if !(self.flush_packet(rank) && is_complete) {
            self.mark_unflushed(rank);
        }
        self.endpoint.ring_doorbell();
    }

    #[inline]
    pub(super) fn mark_unflushed(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.get(rank).is_unflushed, true) {
            self.endpoint.demand.is_busy |= !self.get(rank).is_local;
            self.unflushed.push(rank);
            self.note_sent();
        }
    }

    /// Whether a poll has more to do than look at the rings.
    #[inline(always)]
    pub(crate) fn has_pending_work(&self) -> bool {
        self.endpoint.network.is_some() || !self.unflushed.is_empty()
    }

    /// Whether something waits for room in a ring.
    pub(crate) fn wants_room(&self) -> bool {
        self.all_unflushed().any(|peer| matches!(peer.route, Route::Shared(_)))
    }

    /// Whether something waits to be given to the network.
    pub(crate) fn has_unsent(&self) -> bool {
        self.all_unflushed().any(|peer| match &peer.route {
            Route::Network(it) => it.has_unsent() || !it.is_introduced || peer.has_backlog(),
            _ => false,
        })
    }

    /// Whether the network has accepted something that only a poll will move on.
    pub(crate) fn network_needs_poll(&self) -> bool {
        self.endpoint.network.as_ref().is_some_and(|network| network.needs_poll())
    }
}

impl Senders for Peers {
    #[inline(always)]
    fn account(&mut self, rank: Rank) -> &mut Account {
        &mut self.get(rank).account
    }

    /// Sends a control frame now, or after those that are waiting.
    fn send_control(&mut self, rank: Rank, header: Header) {
        let is_first = self.get(rank).controls.is_empty();
        let is_sent = is_first && self.try_control(rank, header);
        if !is_sent {
            self.get(rank).controls.push_back(header);
        }
        if is_first {
            self.end_flush(rank, is_sent);
        }
    }
}
