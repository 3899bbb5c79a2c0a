//! The figures of every pair of hosts. A link is the path between two hosts, whatever it crosses.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::table::Unit;
use super::words::some_of;

#[derive(Serialize, Deserialize)]
pub(in crate::bench) struct Links {
    /// At least two, all different.
    pub(in crate::bench) hosts: Vec<String>,
    /// For each host, whether its measuring rank lacked a core of its own.
    pub(in crate::bench) shared_cores: Vec<bool>,
    pub(in crate::bench) rounds: usize,
    /// The further rounds, in which slow links were measured again.
    pub(in crate::bench) repeats: usize,
    /// How many the median link's bandwidth has.
    pub(in crate::bench) samples: usize,
    #[serde(skip_deserializing)]
    pub(in crate::bench) outliers: Vec<Outlier>,
    pub(in crate::bench) bandwidth: Matrix,
    pub(in crate::bench) latency: Matrix,
}

/// A figure from each host to each other one.
#[derive(Serialize, Deserialize)]
pub(in crate::bench) struct Matrix {
    pub(in crate::bench) unit: Unit,
    pub(in crate::bench) bytes: usize,
    /// What [`Matrix::find_typical`] gave when the report was judged.
    #[serde(skip_deserializing)]
    pub(in crate::bench) typical: f64,
    /// By sender and receiver. Only the diagonal is absent.
    pub(in crate::bench) matrix: Vec<Vec<Option<f64>>>,
}

/// Something that is much slower than the typical link.
#[derive(Serialize)]
pub(in crate::bench) struct Outlier {
    pub(in crate::bench) kind: Scope,
    pub(in crate::bench) hosts: Vec<String>,
    /// The places of those hosts in [`Links::hosts`].
    #[serde(skip)]
    pub(in crate::bench) members: Vec<usize>,
    pub(in crate::bench) slow_links: usize,
    pub(in crate::bench) links: usize,
    /// This and the rest are medians of its slow links. A link's first host is the slower to send.
    pub(in crate::bench) sends: f64,
    pub(in crate::bench) receives: f64,
    pub(in crate::bench) latency: f64,
    pub(in crate::bench) slowdown: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::bench) enum Scope {
    /// Hosts that are fast among themselves and slow to the rest, as behind a bad switch.
    Group,
    Host,
    Link,
}

impl fmt::Display for Outlier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Scope::Group => write!(out, "group ({})", some_of(&self.hosts)),
            Scope::Host => write!(out, "host {}", self.hosts[0]),
            Scope::Link => write!(out, "link {} to {}", self.hosts[0], self.hosts[1]),
        }
    }
}

impl Links {
    /// Each pair of hosts once.
    pub(in crate::bench) fn pairs(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let count = self.hosts.len();
        (0..count).flat_map(move |a| (a + 1..count).map(move |b| [a, b]))
    }

    pub(in crate::bench) fn has_shared_cores(&self, pair: [usize; 2]) -> bool {
        pair.iter().any(|&host| self.shared_cores[host])
    }

    /// The bandwidth of a link's slower direction.
    pub(in crate::bench) fn least_bandwidth(&self, [a, b]: [usize; 2]) -> f64 {
        self.bandwidth.at(a, b).min(self.bandwidth.at(b, a))
    }
}

impl Matrix {
    pub(in crate::bench) fn empty(unit: Unit, bytes: usize, hosts: usize) -> Self {
        Self { unit, bytes, typical: 0.0, matrix: vec![vec![None; hosts]; hosts] }
    }

    pub(in crate::bench) fn at(&self, from: usize, to: usize) -> f64 {
        self.matrix[from][to].expect("the hosts differ")
    }

    /// Keeps the faster of `value` and what was there: noise only ever slows a link.
    pub(in crate::bench) fn improve(&mut self, from: usize, to: usize, value: f64) {
        // More digits would only be noise, and make the JSON of a large cluster longer.
        let value = format!("{value:.3e}").parse().expect("it is a number");
        let cell = &mut self.matrix[from][to];
        *cell = cell.filter(|&old| self.unit.slowdown(value, old) > 1.0).or(Some(value));
    }

    pub(in crate::bench) fn sent_by(&self, host: usize) -> Vec<f64> {
        self.matrix[host].iter().flatten().copied().collect()
    }

    pub(in crate::bench) fn received_by(&self, host: usize) -> Vec<f64> {
        self.matrix.iter().filter_map(|row| row[host]).collect()
    }

    /// What a sound link does: the median, over the hosts, of the fast quartile of each one's
    /// links. A plain median would not do, since one bad host in four spoils half of all links.
    pub(in crate::bench) fn find_typical(&self) -> f64 {
        let of_host = |host| self.unit.quantile(self.sent_by(host), 4);
        self.unit.median((0..self.matrix.len()).map(of_host).collect())
    }
}

#[cfg(test)]
impl Links {
    /// Hosts `n0`, `n1` and so on, with a latency of 1 µs.
    pub(in crate::bench) fn example(
        hosts: usize,
        mut bandwidth: impl FnMut(usize, usize) -> f64,
    ) -> Self {
        let mut fill = |unit, bytes, is_latency: bool| {
            let mut cell = |from, to| if is_latency { 1.0 } else { bandwidth(from, to) };
            let row = |from| (0..hosts).map(|to| (from != to).then(|| cell(from, to))).collect();
            Matrix { unit, bytes, typical: 0.0, matrix: (0..hosts).map(row).collect() }
        };
        Self {
            hosts: (0..hosts).map(|host| format!("n{host}")).collect(),
            shared_cores: vec![false; hosts],
            rounds: hosts - 1,
            repeats: 0,
            samples: 100,
            outliers: Vec::new(),
            bandwidth: fill(Unit::GigabytesPerSecond, 1 << 18, false),
            latency: fill(Unit::Microseconds, 8, true),
        }
    }
}
