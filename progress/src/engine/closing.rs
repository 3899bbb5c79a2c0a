//! Ending an engine so that no message is lost.

use std::time::{Duration, Instant};

use swath_transport::Rank;

use super::Engine;
use crate::protocol::Protocol;
use crate::request::ChannelState;

/// How long the last acknowledgements get to leave. Their receivers may have ended already.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// What becomes of sends that no receive has matched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unsent {
    /// Wait until each is received, or its receiver ends.
    Deliver,
    /// Take each back from its receiver, and fail it.
    Cancel,
}

impl Engine {
    fn on_all_lanes(&self, act: impl Fn(&mut Protocol)) {
        self.lanes().for_each(|lane| act(&mut lane.enter()));
    }

    fn until_all_lanes(&self, is_over: impl Fn(&mut Protocol) -> bool) {
        self.wait_until(|| self.lanes().all(|lane| is_over(&mut lane.enter())));
    }

    /// How many goodbyes the lanes have had. It only grows.
    pub fn goodbyes(&self) -> usize {
        self.lanes().map(|lane| lane.enter().peers.goodbyes).sum()
    }

    /// Whether `rank` is closing, and all that it will ever send on `channel` has arrived.
    pub fn has_said_goodbye(&self, channel: &ChannelState, rank: Rank) -> bool {
        self.lane_of(channel).enter().has_said_goodbye(rank)
    }

    /// Waits until every receive that has matched on the channel's lane has its data.
    pub fn await_matched_receives(&self, channel: &ChannelState) {
        self.wait_until(|| !self.lane_of(channel).enter().is_receiving());
    }

    fn drain(&self) {
        let began = Instant::now();
        while !self.lanes().all(|lane| lane.enter().is_drained()) && began.elapsed() < DRAIN_LIMIT {
            self.poll();
            self.check_failures();
            std::thread::yield_now();
        }
    }

    /// Waits until no transfer needs this rank any more, or until `gives_up`. The engine stays open.
    pub fn deliver_sends(&self, gives_up: impl Fn() -> bool) {
        let is_idle =
            |it: &Protocol| !it.is_receiving() && !it.has_queued_sends() && !it.is_sending();
        self.wait_until(|| gives_up() || self.lanes().all(|lane| is_idle(&lane.enter())));
        self.drain();
    }

    /// Waits only for peers to poll and, if it delivers, for receivers and for connected jobs.
    /// Afterwards no peer or device touches the program's memory. Returns the final counters.
    pub fn close(&self, unsent: Unsent) -> std::collections::BTreeMap<String, u64> {
        self.poll();
        self.until_all_lanes(|lane| {
            lane.fail_unmatched(unsent == Unsent::Cancel);
            !lane.is_receiving() && !lane.has_queued_sends()
        });
        if self.lanes().any(|lane| lane.enter().is_sending()) {
            // Peers may be waiting for us to take a send of theirs, or for one that never comes.
            self.on_all_lanes(Protocol::say_goodbye);
            self.until_all_lanes(|lane| {
                lane.fail_unmatched(unsent == Unsent::Cancel);
                lane.say_goodbye_to_new_peers();
                !lane.is_sending()
            });
        }
        self.on_all_lanes(Protocol::say_goodbye);
        self.until_all_lanes(|lane| lane.is_acknowledged());
        if unsent == Unsent::Deliver {
            self.await_other_jobs();
        }
        self.drain();
        self.stop_progress_thread();
        self.timer.stop();
        let counters = self.counters();
        self.descriptors.lock().expect("not poisoned").clear();
        self.on_all_lanes(Protocol::close);
        self.poll();
        self.job.host.iter().for_each(|host| host.leave());
        counters
    }
}
