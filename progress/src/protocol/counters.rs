//! What a lane counts for `SWATH_STATS`.

use super::Protocol;

#[derive(Default, Clone, Copy)]
pub(super) struct Traffic {
    messages: u64,
    bytes: u64,
}

impl Traffic {
    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes as u64;
    }
}

/// Traffic is counted by its sender.
#[derive(Default)]
pub(super) struct Counters {
    pub(super) shared_eager: Traffic,
    pub(super) shared_streamed: Traffic,
    pub(super) network_eager: Traffic,
    pub(super) network_streamed: Traffic,
    /// Read by the receiver, with no copy.
    pub(super) network_read: Traffic,
    pub(super) unexpected_peak: usize,
    pub(super) dropped: u64,
}

impl Protocol {
    pub(crate) fn counters(&self) -> Vec<(String, u64)> {
        let counters = &self.counters;
        let copied = [
            ("shm_eager", counters.shared_eager),
            ("shm_rendezvous", counters.shared_streamed),
            ("network_eager", counters.network_eager),
            ("network_rendezvous", counters.network_streamed),
        ];
        let traffic = copied.into_iter().chain([("network_rdma", counters.network_read)]);
        let others = [
            ("copied_bytes", copied.iter().map(|(_, traffic)| traffic.bytes).sum()),
            ("unexpected_peak", counters.unexpected_peak as u64),
            ("dropped_frames", counters.dropped),
        ];
        let network = self.network.iter().flat_map(|network| network.counters());
        traffic
            .flat_map(|(name, Traffic { messages, bytes })| {
                [(format!("{name}_messages"), messages), (format!("{name}_bytes"), bytes)]
            })
            .chain(others.into_iter().chain(network).map(|(name, count)| (name.to_owned(), count)))
            .collect()
    }
}
