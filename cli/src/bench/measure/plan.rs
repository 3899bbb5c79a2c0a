//! What to measure: the user's choices, and what they come to in this job.

use std::str::FromStr;
use std::time::Duration;

use swath::raw::settings;

use super::layout::Layout;
use crate::bench::report::{Case, Kind};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const MOST_BYTES: usize = 256 * MIB;
/// The most that a rank holds in blocks for all ranks. A host may have 128 ranks, with two such buffers each.
pub(super) const MOST_BYTES_OF_BLOCKS: usize = 32 * MIB;

const GROUPS: [(&str, &[Kind]); 4] = {
    use Kind::*;
    [
        ("pair", &[Latency, Bandwidth, Rate, Harvest, Bidirectional]),
        ("one_sided", &[Put, Get, Atomic]),
        ("pairs", &[PairsBandwidth, PairsRate]),
        ("collectives", &[Barrier, Broadcast, AllReduce, AllGather, AllToAll]),
    ]
};

#[derive(clap::Args)]
pub(in crate::bench) struct Work {
    /// Sample each row for 0.1 s instead of 1 s
    #[arg(long)]
    quick: bool,
    /// Sample each row, and each round of links, for this long: 250ms, 5s
    #[arg(long, value_parser = time, conflicts_with = "quick")]
    time: Option<Duration>,
    /// Tables, or groups of them: links, pair, one_sided, pairs, bisection, collectives [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    tables: Vec<Choice>,
    /// Message sizes, in place of each table's own: 8,4k,1M
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = size)]
    sizes: Vec<usize>,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    let found = settings::seconds(text.trim()).filter(|it| allowed.contains(it));
    found.ok_or("it must be a time from 1 ms to 1 h, such as 250ms")
}

fn size(text: &str) -> Result<usize, &'static str> {
    let found = settings::bytes(text.trim()).filter(|it| (1..=MOST_BYTES).contains(it));
    found.ok_or("it must be a size from 1 B to 256 MiB, such as 64k")
}

/// One word of `--tables`.
#[derive(Clone, PartialEq)]
enum Choice {
    /// Whatever suits the job.
    All,
    Links,
    Tables(Vec<Kind>),
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tables = Kind::ALL.map(|kind| (kind.name(), Self::Tables(vec![kind])));
        let groups = GROUPS.map(|(name, kinds)| (name, Self::Tables(kinds.to_vec())));
        let mut known = vec![("all", Self::All), ("links", Self::Links)];
        known.extend(groups.into_iter().chain(tables));
        let letters = |name: &str| name.to_ascii_lowercase().replace(['_', '-', ' '], "");
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        let found = known.into_iter().find(|(name, _)| letters(name) == letters(text));
        Ok(found.ok_or_else(|| format!("the names are {}", names.join(", ")))?.1)
    }
}

pub(in crate::bench) struct Plan {
    /// In the order of [`Kind::ALL`].
    pub(in crate::bench) tables: Vec<Kind>,
    pub(in crate::bench) has_links: bool,
    pub(super) is_quick: bool,
    /// The time for one row, or for one round of links.
    pub(super) budget: Duration,
    /// The user's, ascending. Empty if each table has its own.
    pub(super) sizes: Vec<usize>,
    ranks: usize,
}

impl Plan {
    pub(in crate::bench) fn new(work: &Work, layout: &Layout) -> Result<Self, String> {
        if layout.ranks() < 2 {
            return Err(
                "swath bench needs two ranks: launch it with -n 2, or run it by itself".into()
            );
        }
        let has_hosts = layout.hosts.len() > 1;
        let takes_all = work.tables.is_empty() || work.tables.contains(&Choice::All);
        let is_named = |kind| {
            work.tables
                .iter()
                .any(|it| matches!(it, Choice::Tables(named) if named.contains(&kind)))
        };
        let names_links = work.tables.contains(&Choice::Links);
        if !has_hosts && (names_links || is_named(Kind::Bisection)) {
            return Err("the tables links and bisection need a job on several hosts".into());
        }
        let suits = |kind| match kind {
            Kind::PairsBandwidth | Kind::PairsRate => layout.many_pairs().len() > 1,
            Kind::Bisection => has_hosts,
            _ => true,
        };
        let mut sizes = work.sizes.clone();
        sizes.sort_unstable();
        sizes.dedup();
        Ok(Self {
            tables: Kind::ALL
                .into_iter()
                .filter(|&it| is_named(it) || takes_all && suits(it))
                .collect(),
            has_links: has_hosts && (takes_all || names_links),
            is_quick: work.quick,
            budget: work.time.unwrap_or(Duration::from_millis(if work.quick { 100 } else { 1000 })),
            sizes,
            ranks: layout.ranks(),
        })
    }

    /// The rows of a table, which are none if every size is too large for it.
    pub(super) fn cases(&self, kind: Kind) -> Vec<Case> {
        let usual: &[usize] = match kind {
            Kind::Harvest => return [64, 4096, 65_536, 1_000_000].map(Case::Pending).into(),
            Kind::Barrier => return vec![Case::Ranks(self.ranks)],
            Kind::Atomic => return vec![Case::Bytes(size_of::<u64>())],
            Kind::Latency => &[8, 64, 512, 4 * KIB, 16 * KIB, 64 * KIB, MIB],
            Kind::Bandwidth => &[4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB],
            Kind::Rate => &[8, 64, KIB],
            Kind::Bidirectional | Kind::PairsBandwidth => &[16 * KIB, MIB],
            Kind::PairsRate => &[8, KIB],
            Kind::Bisection => &[MIB],
            Kind::Put | Kind::Get | Kind::Broadcast | Kind::AllReduce => &[8, 4 * KIB, MIB],
            Kind::AllGather | Kind::AllToAll => &[8, 4 * KIB],
        };
        let element = if kind == Kind::AllReduce { size_of::<f64>() } else { 1 };
        let sizes = if self.sizes.is_empty() { usual } else { &self.sizes };
        let sizes = sizes.iter().filter(|&&bytes| self.fits(kind, bytes));
        let mut cases: Vec<_> = sizes.map(|it| Case::Bytes(it.next_multiple_of(element))).collect();
        cases.dedup();
        cases
    }

    pub(super) fn fits(&self, kind: Kind, bytes: usize) -> bool {
        !matches!(kind, Kind::AllGather | Kind::AllToAll)
            || bytes * self.ranks <= MOST_BYTES_OF_BLOCKS
    }

    /// The sizes for a link's latency and for its bandwidth.
    pub(super) fn link_sizes(&self) -> [usize; 2] {
        [*self.sizes.first().unwrap_or(&8), *self.sizes.last().unwrap_or(&(256 * KIB))]
    }
}
