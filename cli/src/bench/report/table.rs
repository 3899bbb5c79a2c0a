//! A table of figures, with a row for each size.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(in crate::bench) struct Table {
    #[serde(default)]
    pub(in crate::bench) description: String,
    pub(in crate::bench) unit: Unit,
    /// How many ranks took part, unless it was just the pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::bench) ranks: Option<usize>,
    pub(in crate::bench) rows: Vec<Row>,
}

impl Table {
    pub(in crate::bench) fn row(&self, case: Case) -> Option<&Row> {
        self.rows.iter().find(|row| row.case == case)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::bench) enum Unit {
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

    pub(in crate::bench) fn is_time(self) -> bool {
        matches!(self, Self::Microseconds | Self::Nanoseconds)
    }

    /// How many times as long the same work takes at `value` as at `reference`.
    pub(in crate::bench) fn slowdown(self, value: f64, reference: f64) -> f64 {
        if self.is_time() { value / reference } else { reference / value }
    }

    /// Sorts `values` from fast to slow, and gives the one that is `1 / parts` of the way along,
    /// rounding towards the fast end. There is at least one.
    pub(in crate::bench) fn quantile(self, mut values: Vec<f64>, parts: usize) -> f64 {
        values
            .sort_unstable_by(|a, b| if self.is_time() { a.total_cmp(b) } else { b.total_cmp(a) });
        values[(values.len() - 1) / parts]
    }

    pub(in crate::bench) fn median(self, values: Vec<f64>) -> f64 {
        self.quantile(values, 2)
    }

    pub(in crate::bench) fn label(self) -> &'static str {
        match self {
            Self::Microseconds => "µs",
            Self::Nanoseconds => "ns",
            Self::GigabytesPerSecond => "GB/s",
            Self::MillionsPerSecond => "million messages/s",
        }
    }
}

/// What varies down a table.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::bench) enum Case {
    Bytes(usize),
    Pending(usize),
    Ranks(usize),
}

impl Case {
    pub(in crate::bench) fn amount(self) -> usize {
        let (Self::Bytes(amount) | Self::Pending(amount) | Self::Ranks(amount)) = self;
        amount
    }

    pub(in crate::bench) fn heading(self) -> &'static str {
        match self {
            Self::Bytes(_) => "size",
            Self::Pending(_) => "pending",
            Self::Ranks(_) => "ranks",
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&match *self {
            Self::Bytes(bytes) if bytes.is_multiple_of(1 << 20) => format!("{} MiB", bytes >> 20),
            Self::Bytes(bytes) if bytes.is_multiple_of(1 << 10) => format!("{} KiB", bytes >> 10),
            Self::Bytes(bytes) => format!("{bytes} B"),
            Self::Pending(count) | Self::Ranks(count) => {
                indicatif::HumanCount(count as u64).to_string()
            }
        })
    }
}

/// Percentiles are of time, so for a rate `p99` is the slow end too.
#[derive(Serialize, Deserialize)]
pub(in crate::bench) struct Row {
    #[serde(flatten)]
    pub(in crate::bench) case: Case,
    pub(in crate::bench) best: f64,
    pub(in crate::bench) p50: f64,
    pub(in crate::bench) p90: f64,
    pub(in crate::bench) p99: f64,
    pub(in crate::bench) samples: usize,
}

impl Row {
    /// Each of `times`, of which there is at least one, is for `work` bytes or operations.
    pub(in crate::bench) fn new(
        case: Case,
        unit: Unit,
        work: usize,
        mut times: Vec<Duration>,
    ) -> Self {
        times.sort_unstable();
        let [best, p50, p90, p99] = [0, 50, 90, 99].map(|percent| {
            let nearest_rank = (times.len() * percent).div_ceil(100).max(1);
            unit.value(work, times[nearest_rank - 1])
        });
        Self { case, best, p50, p90, p99, samples: times.len() }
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
