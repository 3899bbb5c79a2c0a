//! Two ranks that measure, and how they keep in step.

use std::time::Duration;

use swath::Communicator;

use super::sampling::{Laps, sample};
use crate::bench::Failure;

/// These are above the tags of the harvest table.
pub(super) const DATA: u32 = 1 << 29;
const CONTROL: u32 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub(super) world: &'a Communicator,
    pub(super) other: usize,
    /// This rank holds the clock. In a stream that runs one way, it sends.
    pub(super) leads: bool,
    /// The time for one row.
    pub(super) budget: Duration,
}

impl<'a> Pair<'a> {
    /// `None` unless this rank is one of `ranks`, of which the first leads.
    pub(super) fn of(world: &'a Communicator, ranks: [usize; 2], budget: Duration) -> Option<Self> {
        let place = ranks.iter().position(|&rank| rank == world.rank())?;
        Some(Self { world, other: ranks[1 - place], leads: place == 0, budget })
    }

    pub(super) fn tell(&self, number: usize) -> swath::Result<()> {
        self.world.send(&[number as u64], self.other, CONTROL)
    }

    pub(super) fn hear(&self) -> swath::Result<usize> {
        let mut number = [0_u64];
        self.world.receive(&mut number, self.other, CONTROL)?;
        Ok(number[0] as usize)
    }

    /// Gives both ranks the leader's `number`.
    pub(super) fn agree(&self, number: usize) -> swath::Result<usize> {
        if self.leads { self.tell(number).map(|()| number) } else { self.hear() }
    }

    /// On the leader, `batch` marks the start of each sample and the end of the last.
    pub(super) fn sample(
        &self,
        batch: impl FnMut(usize, &mut Laps) -> Result<(), Failure>,
    ) -> Result<Vec<Duration>, Failure> {
        sample(self.budget, |count| self.agree(count), batch)
    }
}
