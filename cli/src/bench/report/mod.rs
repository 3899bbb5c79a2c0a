//! The results. As JSON they are a public format: see `docs/bench.md`.

mod kind;
mod links;
mod reading;
mod table;
mod words;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) use self::kind::Kind;
pub(super) use self::links::{Links, Matrix, Outlier, Scope};
pub(super) use self::reading::{load, parse};
pub(super) use self::table::{Case, Row, Table, Unit};
pub(super) use self::words::{count, figure, printable, some_of};

/// Raised when a field changes its meaning or goes away.
pub(super) const FORMAT_VERSION: u32 = 1;

/// The figures of one transport.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) version: u32,
    pub(super) swath: String,
    pub(super) quick: bool,
    #[serde(flatten)]
    pub(super) route: Route,
    #[serde(flatten)]
    pub(super) conditions: Conditions,
    #[serde(flatten, deserialize_with = "reading::known_tables")]
    pub(super) tables: BTreeMap<Kind, Table>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) links: Option<Links>,
    /// Reasons to doubt the figures.
    #[serde(default)]
    pub(super) warnings: Vec<String>,
    /// What was compared with the baseline. Like `failures`, it covers the other transports too,
    /// and is made afresh for a report that is loaded.
    #[serde(skip_deserializing)]
    pub(super) notes: Vec<String>,
    #[serde(skip_deserializing)]
    pub(super) failures: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) other_transports: Vec<Report>,
}

impl Report {
    /// This transport's figures, and then the others'.
    pub(super) fn runs(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(&self.other_transports)
    }

    /// What goes before a sentence about `run`, to tell it from the other runs of this report.
    pub(super) fn prefix_for(&self, run: &Self) -> String {
        if self.other_transports.is_empty() {
            String::new()
        } else {
            format!("{}: ", run.route.name())
        }
    }
}

/// What the messages of the pair really went over.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) transport: String,
    pub(super) provider: Option<String>,
    pub(super) device: Option<String>,
    /// The two ranks of the pair, and the host of each.
    pub(super) ranks: [usize; 2],
    pub(super) hosts: [String; 2],
}

impl Route {
    /// Such as `ofi/tcp`.
    pub(super) fn name(&self) -> String {
        let provider = self.provider.as_ref().map(|provider| format!("/{provider}"));
        format!("{}{}", self.transport, provider.unwrap_or_default())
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

/// When and on what the figures were taken. The first release recorded none of it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Conditions {
    pub(super) date: Option<String>,
    /// The time for one row.
    pub(super) seconds: Option<f64>,
    /// Rank 0's, as are the libraries.
    pub(super) processor: Option<String>,
    /// The CPUs of each rank of the pair.
    pub(super) binding: Vec<String>,
    pub(super) libraries: BTreeMap<String, String>,
    pub(super) machines: Vec<Machine>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) name: String,
    pub(super) processor: String,
    pub(super) kernel: String,
    pub(super) libraries: BTreeMap<String, String>,
    /// That of its first rank.
    pub(super) device: Option<String>,
    pub(super) ranks: Vec<usize>,
    /// The CPUs of each of those ranks.
    pub(super) binding: Vec<String>,
}

/// Such as `libfabric 1.17, libibverbs 1.14.44.0`.
pub(super) fn list_libraries(libraries: &BTreeMap<String, String>) -> String {
    let each = libraries.iter().map(|(name, version)| format!("{name} {version}"));
    each.collect::<Vec<_>>().join(", ")
}
