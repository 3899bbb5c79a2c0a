//! Reaching the processes of other jobs. All traffic with them is on the first lane.

use swath_transport::Rank;
use swath_transport::net::Network;

use super::Engine;
use crate::lane::LaneGuard;

impl Engine {
    fn first_lane(&self) -> LaneGuard<'static> {
        self.lane(0).expect("start-up opens the first lane").enter()
    }

    /// Call it before any such process is named. `extend` is given the lane's network, if it has
    /// one, and returns one that also reaches other jobs.
    pub fn extend_network(
        &self,
        extend: impl FnOnce(Option<Box<dyn Network>>) -> Box<dyn Network>,
    ) {
        let mut descriptors = self.descriptors.lock().expect("not poisoned");
        let mut guard = self.first_lane();
        guard.peers.extend_network(extend);
        let mut added =
            Vec::from_iter(guard.peers.endpoint.network.iter().flat_map(|it| it.descriptors()));
        added.retain(|descriptor| !descriptors.contains(descriptor));
        descriptors.extend(added);
        drop(descriptors);
        guard.completions.made_progress = true; // a sleeper must add the new descriptors
    }

    /// Connects to those of `peers` that are of other jobs, so that their loss is noticed though no
    /// request names them.
    pub fn watch(&self, peers: &[Rank]) {
        let mut others = peers.iter().filter(|&&peer| self.job.is_of_other_job(peer)).peekable();
        if others.peek().is_some() {
            let mut guard = self.first_lane();
            others.for_each(|&peer| guard.peers.watch(peer));
            guard.poll();
        }
    }

    /// For an engine that has said goodbye.
    pub(super) fn await_other_jobs(&self) {
        let mut awaited = self.job.services.awaited_at_close();
        if awaited.is_empty() {
            return;
        }
        self.watch(&awaited);
        self.wait_until(|| {
            let mut guard = self.first_lane();
            guard.say_goodbye_to_new_peers();
            while awaited.pop_if(|peer| guard.is_closing_or_gone(*peer)).is_some() {}
            awaited.is_empty() && guard.is_acknowledged()
        });
    }
}
