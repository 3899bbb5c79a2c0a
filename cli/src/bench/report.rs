//! The results, as text and as JSON. The JSON is a public format: see `docs/bench.md`.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// Raised when a field changes its meaning or goes away.
pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) version: u32,
    pub(super) swath: &'static str,
    pub(super) quick: bool,
    #[serde(flatten)]
    pub(super) route: Route,
    pub(super) latency: Table,
    pub(super) bandwidth: Table,
    pub(super) rate: Table,
    pub(super) harvest: Table,
}

impl Report {
    pub(super) fn tables(&self) -> [&Table; 4] {
        [&self.latency, &self.bandwidth, &self.rate, &self.harvest]
    }
}

/// What the messages really went over.
#[derive(Serialize)]
pub(super) struct Route {
    pub(super) transport: String,
    pub(super) provider: Option<String>,
    pub(super) device: Option<String>,
    /// The two ranks that measured, and the host of each.
    pub(super) ranks: [usize; 2],
    pub(super) hosts: [String; 2],
}

#[derive(Serialize)]
pub(super) struct Table {
    #[serde(skip)]
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) unit: Unit,
    pub(super) rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) enum Unit {
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "ns")]
    Nanoseconds,
    #[serde(rename = "GB/s")]
    GigabytesPerSecond,
    #[serde(rename = "M/s")]
    MillionsPerSecond,
}

impl Unit {
    /// `work` is how many bytes or operations took `time`.
    fn value(self, work: usize, time: Duration) -> f64 {
        let nanoseconds = time.as_nanos().max(1) as f64 / work as f64;
        match self {
            Self::Microseconds => nanoseconds / 1e3,
            Self::Nanoseconds => nanoseconds,
            Self::GigabytesPerSecond => 1.0 / nanoseconds,
            Self::MillionsPerSecond => 1e3 / nanoseconds,
        }
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Microseconds => "µs",
            Self::Nanoseconds => "ns",
            Self::GigabytesPerSecond => "GB/s",
            Self::MillionsPerSecond => "million messages/s",
        }
    }
}

/// What varies down a table.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Case {
    Bytes(usize),
    Pending(usize),
}

impl Case {
    pub(super) fn amount(self) -> usize {
        let (Self::Bytes(amount) | Self::Pending(amount)) = self;
        amount
    }

    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Bytes(_) => "size",
            Self::Pending(_) => "pending",
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&match *self {
            Self::Bytes(bytes) if bytes >= 1 << 20 => format!("{} MiB", bytes >> 20),
            Self::Bytes(bytes) if bytes >= 1 << 10 => format!("{} KiB", bytes >> 10),
            Self::Bytes(bytes) => format!("{bytes} B"),
            Self::Pending(count) => indicatif::HumanCount(count as u64).to_string(),
        })
    }
}

/// Percentiles are of time, so for a rate `p99` is the slow end too.
#[derive(Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    pub(super) case: Case,
    pub(super) best: f64,
    pub(super) p50: f64,
    pub(super) p90: f64,
    pub(super) p99: f64,
    pub(super) samples: usize,
}

impl Row {
    /// Each of `times`, of which there is at least one, is for `work` bytes or operations.
    pub(super) fn new(case: Case, unit: Unit, work: usize, mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let [best, p50, p90, p99] = [0, 50, 90, 99].map(|percent| {
            let nearest_rank = (times.len() * percent).div_ceil(100).max(1);
            unit.value(work, times[nearest_rank - 1])
        });
        Self { case, best, p50, p90, p99, samples: times.len() }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "transport {}", self.transport)?;
        for (label, name) in [("provider", &self.provider), ("device", &self.device)] {
            if let Some(name) = name {
                write!(out, ", {label} {name}")?;
            }
        }
        let Self { ranks, hosts, .. } = self;
        write!(out, ", from rank {} on {} to rank {} on {}", ranks[0], hosts[0], ranks[1], hosts[1])
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} ({}): {}", self.name, self.unit.label(), self.description)?;
        let heading = self.rows.first().map_or("", |row| row.case.heading());
        for title in [heading, "best", "p50", "p90", "p99", "samples"] {
            write!(out, "{title:>11}")?;
        }
        let decimals = if self.unit == Unit::Nanoseconds { 1 } else { 3 };
        for row in &self.rows {
            write!(out, "\n{:>11}", row.case)?;
            for value in [row.best, row.p50, row.p90, row.p99] {
                write!(out, "{value:>11.decimals$}")?;
            }
            write!(out, "{:>11}", row.samples)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_run_from_fast_to_slow_in_every_unit() {
        let times: Vec<_> = (1..=100).rev().map(Duration::from_micros).collect();
        let row = |unit, work| {
            let row = Row::new(Case::Bytes(8), unit, work, times.clone());
            [row.best, row.p50, row.p90, row.p99].map(|value| (value * 1e3).round() / 1e3)
        };
        assert_eq!(row(Unit::Microseconds, 2), [0.5, 25.0, 45.0, 49.5]);
        assert_eq!(row(Unit::Nanoseconds, 1000), [1.0, 50.0, 90.0, 99.0]);
        assert_eq!(row(Unit::GigabytesPerSecond, 9000), [9.0, 0.18, 0.1, 0.091]);
        assert_eq!(row(Unit::MillionsPerSecond, 9), [9.0, 0.18, 0.1, 0.091]);
    }

    #[test]
    fn one_sample_too_short_for_the_clock_still_gives_numbers() {
        let row = Row::new(Case::Bytes(8), Unit::GigabytesPerSecond, 8, vec![Duration::ZERO]);
        assert!(row.p99.is_finite() && row.best == row.p99);
    }
}
