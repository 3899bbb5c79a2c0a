//! Noticing departed peers and blocked sends, about ten times a second.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use swath_transport::Rank;

use super::Engine;
use crate::lane::Lane;
use crate::services::Departure;

/// How often a waiting or testing rank checks for failures.
pub(super) const TICK: Duration = Duration::from_millis(100);
const SECOND: u64 = 1_000_000_000;
/// A network reports in batches. This many polls read all that a departed peer had sent.
const DRAINING_POLLS: usize = 64;

impl Engine {
    /// How many requests have ever failed. While it stays the same, none needs to be looked for.
    #[inline(always)]
    pub fn failures(&self) -> u64 {
        self.failures.load(Acquire)
    }

    /// Checks for failures, if a tick has passed. Whatever polls without waiting calls this.
    #[inline]
    pub fn check_failures(&self) {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        let now = time.tv_sec as u64 * SECOND + time.tv_nsec as u64;
        let due = self.next_tick.load(Relaxed);
        if now >= due {
            self.run_tick(due, now);
        }
    }

    /// Does the work of the tick that is `due`, unless another thread has taken it.
    #[cold]
    #[inline(never)]
    fn run_tick(&self, due: u64, now: u64) {
        let next = now + TICK.as_nanos() as u64;
        if self.next_tick.compare_exchange(due, next, Relaxed, Relaxed).is_err() {
            return;
        }
        self.learn(self.job.services.departures());
        let is_new_second = due.saturating_sub(TICK.as_nanos() as u64) / SECOND != now / SECOND;
        if is_new_second {
            self.lanes().filter_map(Lane::try_enter).for_each(|mut it| it.check_for_stalls());
        }
        if let Some(rank) =
            self.lanes().filter_map(Lane::try_enter).filter_map(|mut it| it.tick()).last()
        {
            let warning = format!(
                "a send to rank {rank} is waiting for its receive, because that rank has no room \
                 for more unreceived messages: receive them sooner, or raise SWATH_EAGER_BUDGET \
                 from {} bytes",
                self.job.eager_budget
            );
            self.credit_warning.call_once(|| self.job.services.warn(&warning));
        }
    }

    /// Whether `rank` has departed and can no longer reach this host's memory. One that counts as
    /// lost may still be running on this host.
    pub fn has_ended(&self, rank: Rank) -> bool {
        self.departures.of(rank).is_some()
            && !self.job.host.as_ref().is_some_and(|host| host.is_running(rank))
    }

    /// Acts on departures at once.
    pub fn learn(&self, departures: Vec<Departure>) {
        let new: Vec<_> =
            departures.into_iter().filter_map(|it| self.departures.record(it)).collect();
        // A lost rank that still runs must not trust what it reads from a buffer that we hand back.
        for lost in new.iter().filter(|it| it.loss.is_some()) {
            self.job.host.iter().for_each(|host| host.give_up_on(lost.rank));
        }
        self.tell_lanes(&new);
    }

    pub(super) fn tell_lanes(&self, departures: &[Departure]) {
        for lane in self.lanes().filter(|_| !departures.is_empty()) {
            let mut guard = lane.enter();
            // A message that has arrived whole can still be received.
            for _ in 0..DRAINING_POLLS {
                guard.completions.made_progress = false;
                guard.poll();
                if !guard.completions.made_progress {
                    break;
                }
            }
            departures.iter().for_each(|it| guard.on_departure(it.rank, it.loss.is_some()));
        }
    }
}
