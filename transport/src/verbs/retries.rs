//! How the link timeout is spent. An idle connection is probed within a fifth of it, and the device
//! retries for up to two fifths, which leaves room for a card that takes twice as long as asked.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A count of 7 would mean no limit on Soft-RoCE.
pub(super) const RETRIES: u8 = 6;

/// With the first, the last retry leaves after 3.2 s, so a link may always drop for 2 s.
const EXPONENTS: std::ops::RangeInclusive<u8> = 17..=31;

/// For a job that has turned the timeout off. A device cannot do without one.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// The device waits 4.096 µs × 2 to this power for each acknowledgement.
    pub(super) exponent: u8,
    /// How long a port or a route may be missing.
    pub(super) outage: Duration,
    /// Between looks at the device and at idle connections.
    pub(super) round: Duration,
}

impl Patience {
    pub(super) fn new(link_timeout: Option<Duration>) -> Self {
        let timeout = link_timeout.unwrap_or(USUAL_TIMEOUT);
        let outage = timeout / 5 * 2;
        let round = timeout.min(USUAL_TIMEOUT) / 10;
        let exponent = EXPONENTS.rev().find(|&exponent| retry_time(exponent) <= outage);
        Self { exponent: exponent.unwrap_or(*EXPONENTS.start()), outage, round }
    }
}

fn retry_time(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent) * u32::from(1 + RETRIES)
}

/// Seconds and no finer matter here, and this clock is cheap enough for every poll.
#[inline]
pub(super) fn coarse_time() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_timeout_outlasts_a_flap_and_covers_a_slow_card() {
        for timeout in (10..5000).map(Duration::from_secs).chain([Duration::MAX]) {
            let Patience { exponent, round, .. } = Patience::new(Some(timeout));
            let retries = retry_time(exponent);
            assert!(retries / 7 * 6 > Duration::from_secs(3), "{timeout:?}");
            assert!(2 * round + 2 * retries <= timeout, "{timeout:?}");
            assert!(retries > timeout / 5 || exponent == 31, "{timeout:?}");
        }
    }
}
