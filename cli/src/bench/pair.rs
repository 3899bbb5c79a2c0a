//! The two ranks that measure, and how they keep in step. Rank 0 leads: it holds the clock, and
//! tells its partner how long each batch is.

use std::time::{Duration, Instant};

use swath::Communicator;
use swath::raw::Runtime;

use super::Failure;
use super::report::Route;

/// Above the tags that carry data.
const CONTROL: u32 = 1 << 30;
/// Enough for a steady `p99`.
const MOST_SAMPLES: usize = 200_000;

pub(super) struct Pair<'a> {
    pub(super) world: &'a Communicator,
    pub(super) other: usize,
    /// The time for one row.
    budget: Duration,
}

/// The times between successive calls of [`Laps::mark`].
pub(super) struct Laps {
    last: Option<Instant>,
    times: Vec<Duration>,
}

impl Laps {
    #[inline]
    pub(super) fn mark(&mut self) {
        let now = Instant::now();
        self.times.extend(self.last.replace(now).map(|last| now - last));
    }
}

impl<'a> Pair<'a> {
    /// Rank 0 and the first rank on another host, or rank 1. The others get `None`, once the pair
    /// has finished.
    pub(super) fn form(world: &'a Communicator, budget: Duration) -> Result<Option<Self>, Failure> {
        if world.size() < 2 {
            return Err(
                "swath bench needs two ranks: launch it with -n 2, or run it by itself".into()
            );
        }
        let host = |rank: usize| Runtime::get().cluster.host_of(rank as u32);
        let partner = (1..world.size()).find(|&rank| host(rank) != host(0)).unwrap_or(1);
        let other = match world.rank() {
            0 => partner,
            rank if rank == partner => 0,
            _ => {
                world.receive(&mut [0_u8; 0], 0, CONTROL)?;
                return Ok(None);
            }
        };
        Ok(Some(Self { world, other, budget }))
    }

    pub(super) fn leads(&self) -> bool {
        self.world.rank() == 0
    }

    pub(super) fn dismiss_others(&self) -> swath::Result<()> {
        let mut idle = (1..self.world.size()).filter(|&rank| self.leads() && rank != self.other);
        idle.try_for_each(|rank| self.world.send(&[0_u8; 0], rank, CONTROL))
    }

    pub(super) fn route(&self) -> swath::Result<Route> {
        let host = swath_launch::host_name();
        self.world.send(host.as_bytes(), self.other, CONTROL)?;
        let other_host = self.world.matched_probe(self.other, CONTROL)?.receive_vec()?;

        let fabric = Runtime::get().cluster.fabric_to(self.other as u32);
        let name = fabric.map_or("shm".into(), |fabric| fabric.name());
        let mut parts = name.splitn(2, '/').map(str::to_owned);
        Ok(Route {
            transport: parts.next().unwrap_or_default(),
            provider: parts.next(),
            device: fabric.map(|fabric| fabric.device()),
            ranks: [self.world.rank(), self.other],
            hosts: [host, String::from_utf8_lossy(&other_host).into_owned()],
        })
    }

    pub(super) fn tell(&self, number: usize) -> swath::Result<()> {
        self.world.send(&[number as u64], self.other, CONTROL)
    }

    pub(super) fn hear(&self) -> swath::Result<usize> {
        let mut number = [0_u64];
        self.world.receive(&mut number, self.other, CONTROL)?;
        Ok(number[0] as usize)
    }

    /// Runs batches until the time is up. `batch` runs the given number of rounds, and on the
    /// leader marks each one. The leader gets at least one time, and its partner none.
    pub(super) fn sample(
        &self,
        mut batch: impl FnMut(usize, &mut Laps) -> Result<(), Failure>,
    ) -> Result<Vec<Duration>, Failure> {
        let mut laps = Laps { last: None, times: Vec::with_capacity(2 * MOST_SAMPLES) };
        // Touches the buffers, and registers them where that is needed.
        batch(2, &mut laps)?;
        laps.times.clear();

        let start = Instant::now();
        let mut rounds = 4;
        loop {
            rounds = if self.leads() { self.tell(rounds).map(|()| rounds) } else { self.hear() }?;
            if rounds == 0 {
                return Ok(laps.times);
            }
            let began = Instant::now();
            laps.last = None;
            batch(rounds, &mut laps)?;
            if start.elapsed() >= self.budget || laps.times.len() >= MOST_SAMPLES {
                rounds = 0;
            } else if began.elapsed() < self.budget / 8 {
                rounds *= 2;
            }
        }
    }
}
