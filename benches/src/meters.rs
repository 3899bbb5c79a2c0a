//! Clocks and memory gauges.

use std::fs;
use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};

pub(crate) const MIB: f64 = 1024.0 * 1024.0;

/// The process's resident memory at some moment, shared pages included.
pub(crate) struct Resident(f64);

impl Resident {
    pub(crate) fn now() -> Self {
        Self(status("VmRSS:"))
    }

    /// In bytes.
    pub(crate) fn growth(&self) -> f64 {
        status("VmRSS:") - self.0
    }

    /// The same at the process's peak, which must have come since.
    pub(crate) fn peak_growth(&self) -> f64 {
        status("VmHWM:") - self.0
    }
}

fn status(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    1024.0 * line.and_then(|kib| kib.trim().parse::<f64>().ok()).expect("Linux reports memory")
}

/// Nanoseconds on a clock that all of the host's processes share.
pub(crate) fn host_time() -> f64 {
    read(ClockId::Monotonic)
}

/// Nanoseconds that all the process's threads have run.
pub(crate) fn cpu_time() -> f64 {
    read(ClockId::ProcessCPUTime)
}

fn read(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median over 15 batches of the nanoseconds that one of `steps` takes.
pub(crate) fn cost(
    steps: usize,
    mut step: impl FnMut() -> swath::Result<()>,
) -> swath::Result<f64> {
    let batch = |_| {
        let began = Instant::now();
        (0..steps).try_for_each(|_| step())?;
        Ok(began.elapsed().as_nanos() as f64 / steps as f64)
    };
    (0..15).map(batch).collect::<swath::Result<_>>().map(median)
}
