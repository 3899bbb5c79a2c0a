//! What a lane keeps for each rank that it has talked to.

use std::collections::VecDeque;

use swath_transport::Header;
use swath_transport::shm::Sender;

use super::connection::Connection;
use super::credits::{Account, Credit};
use crate::request::{Active, Stage};

#[derive(Default)]
#[allow(clippy::large_enum_variant, reason = "a box would cost every send within the host a load")]
pub(super) enum Route {
    Shared(Sender),
    Network(Box<Connection>),
    /// The peer is this rank. Its frames are delivered before the lane is left.
    Own,
    /// The peer has ended, and what is sent to it is dropped.
    #[default]
    Left,
    /// The peer is dead or unreachable, and what names it fails.
    Lost,
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) route: Route,
    /// The longest eager message.
    pub(super) eager_limit: usize,
    /// For our messages to the peer.
    pub(super) credit: Credit,
    /// For its messages to us.
    pub(super) account: Account,
    pub(super) sends: SendQueue,
    pub(super) traffic: Traffic,
    /// Control frames that wait for room. They go before all else, and never wait for credit.
    pub(super) controls: VecDeque<Header>,
    /// Rendezvous receives whose RDMA read has not started.
    pub(super) reads: VecDeque<u32>,
    /// Rendezvous sends that have had their CTS, and have data left to send.
    pub(super) streams: VecDeque<u32>,
    /// It is in the lane's list of peers that have something to send.
    pub(super) is_unflushed: bool,
    /// It is on this host. Unlike the route, this outlasts its departure.
    pub(super) is_local: bool,
    pub(super) said_goodbye: bool,
    pub(super) unanswered_goodbyes: u32,
    pub(super) delegate: Delegate,
}

impl Peer {
    pub(super) fn new(route: Route, eager_limit: usize, share: usize) -> Self {
        let is_local = matches!(route, Route::Shared(_) | Route::Own);
        let (credit, account) = (Credit::new(share), Account::new(share));
        Self { route, eager_limit, credit, account, is_local, ..Self::default() }
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self.route, Route::Left | Route::Lost)
    }

    /// Whether anything waits for room or credit.
    pub(super) fn has_backlog(&self) -> bool {
        self.controls.len() + self.sends.len() + self.reads.len() + self.streams.len() > 0
    }
}

/// Sends that have not left, in their order. A cancelled one leaves a gap, so that the others keep
/// their positions and a cancel takes constant time. The first entry is never a gap.
#[derive(Default)]
pub(super) struct SendQueue {
    entries: VecDeque<Option<Active>>,
    /// The position of the first entry.
    first: u64,
}

impl SendQueue {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn push(&mut self, send: Active) {
        send.set_stage(Stage::Backlogged, self.first + self.len() as u64);
        self.entries.push_back(Some(send));
    }

    pub(super) fn front(&self) -> Option<&Active> {
        self.entries.front()?.as_ref()
    }

    pub(super) fn remove_front(&mut self) -> Active {
        self.remove(self.first)
    }

    pub(super) fn remove(&mut self, position: u64) -> Active {
        let send = self.entries[(position - self.first) as usize].take();
        while self.entries.pop_front_if(|entry| entry.is_none()).is_some() {
            self.first += 1;
        }
        send.expect("the send is at its position")
    }

    /// Undoes [`SendQueue::remove_front`].
    pub(super) fn restore_front(&mut self, send: Active) {
        self.first -= 1;
        send.set_stage(Stage::Backlogged, self.first);
        self.entries.push_front(Some(send));
    }
}

/// What a rank knows of the puts and gets that it has delegated to a peer.
#[derive(Default)]
pub(super) struct Delegate {
    /// That of the latest.
    pub(super) number: u32,
    pub(super) is_unanswered: bool,
    /// How many of the next are not to be delegated.
    pub(super) skips: u8,
    /// The same, if the peer fails to take another.
    pub(super) next_skips: u8,
}

/// What has been sent to a peer, for `SWATH_STATS`.
#[derive(Default)]
pub(super) struct Traffic {
    pub(super) eager: Count,
    pub(super) rendezvous: Count,
    /// Read by the receiver, by RDMA or cross-memory attach.
    pub(super) read: Count,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Count {
    pub(super) messages: u64,
    pub(super) bytes: u64,
}

impl Count {
    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes as u64;
    }
}
