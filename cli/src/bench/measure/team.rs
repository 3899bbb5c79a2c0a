//! Many ranks that measure at once. A sample starts with a barrier, and is the slowest rank's time.

use std::time::{Duration, Instant};

use swath::{Communicator, Reduction};

use super::sampling::sample;
use crate::bench::Failure;

pub(super) struct Team<'a> {
    /// Its rank 0 leads.
    pub(super) ranks: &'a Communicator,
    pub(super) budget: Duration,
}

impl Team<'_> {
    /// `round` gets its number, and returns what [`Team::time`] gave it.
    pub(super) fn sample(
        &self,
        mut round: impl FnMut(usize) -> Result<Duration, Failure>,
    ) -> Result<Vec<Duration>, Failure> {
        let agree = |count| {
            let mut count = [count as u64];
            self.ranks.broadcast(&mut count, 0).map(|()| count[0] as usize)
        };
        let mut numbers = 0..;
        sample(self.budget, agree, |count, laps| {
            let nanoseconds =
                numbers.by_ref().take(count).map(|it| Ok(round(it)?.as_nanos() as u64));
            let mut nanoseconds = nanoseconds.collect::<Result<Vec<_>, Failure>>()?;
            self.ranks.all_reduce(&mut nanoseconds[..], &Reduction::max())?;
            laps.times.extend(nanoseconds.into_iter().map(Duration::from_nanos));
            Ok(())
        })
    }

    pub(super) fn time<E: Into<Failure>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, Failure> {
        self.ranks.barrier()?;
        let began = Instant::now();
        work().map_err(Into::into)?;
        Ok(began.elapsed())
    }
}
