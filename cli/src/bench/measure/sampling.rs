//! Takes samples in batches until a row's time is up. One rank leads: it holds the clock, and tells
//! the others how long each batch is.

use std::time::{Duration, Instant};

use crate::bench::Failure;

/// Enough for a steady `p99`.
const MOST_SAMPLES: usize = 200_000;

pub(super) struct Samples {
    /// How many bytes or operations each sample is for.
    pub(super) work: usize,
    /// The leader has at least one.
    pub(super) times: Vec<Duration>,
}

#[derive(Default)]
pub(super) struct Laps {
    last: Option<Instant>,
    pub(super) times: Vec<Duration>,
}

impl Laps {
    /// Records the time since the batch's previous mark.
    #[inline]
    pub(super) fn mark(&mut self) {
        let now = Instant::now();
        self.times.extend(self.last.replace(now).map(|last| now - last));
    }
}

/// `batch` takes the given number of samples. `agree` gives every rank the leader's argument.
pub(super) fn sample(
    budget: Duration,
    agree: impl Fn(usize) -> swath::Result<usize>,
    mut batch: impl FnMut(usize, &mut Laps) -> Result<(), Failure>,
) -> Result<Vec<Duration>, Failure> {
    let mut laps = Laps::default();
    // Connects, touches the buffers, and registers them where that is needed.
    batch(1, &mut laps)?;
    laps.times.clear();

    let start = Instant::now();
    // On a bad link, one sample can take longer than the whole row should.
    let mut count = 1;
    loop {
        count = agree(count)?;
        if count == 0 {
            return Ok(laps.times);
        }
        laps.times.reserve(count);
        laps.last = None;
        let began = Instant::now();
        batch(count, &mut laps)?;
        if start.elapsed() >= budget || laps.times.len() >= MOST_SAMPLES {
            count = 0;
        } else if began.elapsed() < budget / 8 {
            count *= 2;
        }
    }
}
