//! When a poll reads the network, which can cost a system call. That would be most of the time of
//! a message within a host, so a poll skips the network while no request depends on it.

/// The network is read at least once in this many polls, for unexpected messages and for peers
/// that ask for credit or a connection.
const MOST_SKIPS: u16 = 768;

#[derive(Default)]
pub(super) struct Demand {
    /// False if the rank is alone on its host, so that skipping would gain nothing.
    pub(super) may_skip: bool,
    /// At least as many as the posted receives that a message from another host could match.
    pub(super) receives: usize,
    /// Something has been sent, and a transfer or a packet may still be under way.
    pub(super) is_busy: bool,
    skips_left: u16,
    /// How often the network has been read.
    pub(super) reads: u64,
}

impl Demand {
    /// Whether this poll reads the network. `awaits_local` means that the caller waits for just one
    /// request, whose peer is on this host.
    #[inline(always)]
    pub(super) fn is_due(&mut self, awaits_local: bool) -> bool {
        let is_needed = !awaits_local && (self.receives > 0 || self.is_busy);
        let is_due = is_needed || !self.may_skip || self.skips_left == 0;
        self.skips_left = if is_due { MOST_SKIPS } else { self.skips_left - 1 };
        is_due
    }

    /// Whether the last poll left the network unread.
    pub(super) fn was_skipped(&self) -> bool {
        self.skips_left < MOST_SKIPS
    }

    /// Makes the next poll read the network.
    pub(super) fn insist(&mut self) {
        self.skips_left = 0;
    }
}
