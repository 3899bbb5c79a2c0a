//! Takes the figures. Every rank goes through the same tables, and sleeps in a barrier during those
//! in which it has no part. Rank 0 leads them all.

mod collectives;
mod cores;
mod data;
mod harvest;
mod layout;
mod links;
mod machines;
mod messages;
mod one_sided;
mod pair;
mod plan;
mod rounds;
mod sampling;
mod team;
mod warnings;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use swath::Communicator;

use self::cores::CpuTimes;
use self::harvest::Harvester;
pub(super) use self::layout::Layout;
use self::links::{Suspects, Tournament};
use self::machines::Cluster;
use self::messages::Shape;
use self::pair::Pair;
pub(super) use self::plan::{Plan, Work};
use self::sampling::Samples;
use self::team::Team;
use super::Failure;
use super::report::{FORMAT_VERSION, Kind, Links, Report, Row, Table, Unit};

/// Collective. Only rank 0 gets the report.
pub(super) fn run(
    world: &Communicator,
    layout: &Layout,
    plan: &Plan,
    suspects: Suspects<'_>,
) -> Result<Option<Report>, Failure> {
    let cluster = Cluster::gather(world, layout)?;
    let bench = Bench { world, layout, plan, bar: progress_bar(world, layout, plan)? };
    let (began, mut report) = (CpuTimes::now(), Report::default());
    // The pair comes first: each further connection and communicator makes its polls longer.
    for &kind in &plan.tables {
        report.tables.extend(bench.table(kind)?.map(|table| (kind, table)));
        world.barrier()?;
    }
    if plan.has_links {
        report.links =
            bench.links(cluster.as_ref(), suspects).map_err(|it| format!("links, {it}"))?;
        world.barrier()?;
    }
    let mut has_waited = vec![0; world.size()];
    world.gather(&[u8::from(began.has_waited_since())][..], &mut has_waited[..], 0)?;
    let Some(cluster) = cluster else { return Ok(None) };

    let labels = cluster.labels();
    let shared_cores = bench.shared_cores(&cluster, &has_waited, report.links.as_ref());
    report.warnings.extend(warnings::shared_cores(&labels, &shared_cores));
    report.warnings.extend(warnings::few_samples(&report));
    report.warnings.extend(warnings::sizes_left_out(plan));
    report.warnings.extend(warnings::unlike_hosts(&labels, &cluster.machines));
    Ok(Some(Report {
        version: FORMAT_VERSION,
        swath: env!("CARGO_PKG_VERSION").into(),
        quick: plan.is_quick,
        route: cluster.route(layout),
        conditions: cluster.into_conditions(layout, plan.budget.as_secs_f64()),
        ..report
    }))
}

fn progress_bar(
    world: &Communicator,
    layout: &Layout,
    plan: &Plan,
) -> Result<ProgressBar, Failure> {
    let rows: usize = plan.tables.iter().map(|&kind| plan.cases(kind).len()).sum();
    let rounds = if plan.has_links { rounds::tournament(layout.hosts.len()).len() } else { 0 };
    let bar = match world.rank() {
        0 => ProgressBar::new((rows + rounds) as u64),
        _ => ProgressBar::hidden(),
    };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
    Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

struct Bench<'a> {
    world: &'a Communicator,
    layout: &'a Layout,
    plan: &'a Plan,
    bar: ProgressBar,
}

/// On rank 0, unless the table has no row.
type Measured = Result<Option<Table>, Failure>;

impl Bench<'_> {
    fn table(&self, kind: Kind) -> Measured {
        use Kind::*;
        let (one_way, both_ways) = (Shape::one_way, Shape::both_ways);
        match kind {
            Latency => self.of_the_pair(kind, messages::round_trips),
            Bandwidth | Rate => {
                self.of_the_pair(kind, |pair, it| messages::stream(pair, one_way(it)))
            }
            Bidirectional => {
                self.of_the_pair(kind, |pair, it| messages::stream(pair, both_ways(it)))
            }
            Harvest => {
                let Some(pair) = self.pair() else { return Ok(None) };
                let mut harvester = Harvester::new(&pair);
                self.rows(kind, None, |pending| harvester.measure(pending))
            }
            Put => self.of_a_window(kind, one_sided::put),
            Get => self.of_a_window(kind, one_sided::get),
            Atomic => self.of_a_window(kind, |ranks, _| one_sided::fetch_and_add(ranks)),
            PairsBandwidth | PairsRate => self.of_pairs(kind, &self.layout.many_pairs(), one_way),
            Bisection => self.of_pairs(kind, &self.layout.bisection(), both_ways),
            Barrier => self.of_all(kind, |team, _| collectives::barrier(team)),
            Broadcast => self.of_all(kind, collectives::broadcast),
            AllReduce => self.of_all(kind, collectives::all_reduce),
            AllGather => self.of_all(kind, collectives::all_gather),
            AllToAll => self.of_all(kind, collectives::all_to_all),
        }
    }

    fn pair(&self) -> Option<Pair<'_>> {
        Pair::of(self.world, self.layout.pair(), self.plan.budget)
    }

    /// Collective. The members get a communicator, in which they keep their order.
    fn subset(&self, is_member: bool) -> swath::Result<Option<Communicator>> {
        self.world.split(is_member.then_some(0), 0)
    }

    fn of_the_pair(
        &self,
        kind: Kind,
        row: impl Fn(&Pair<'_>, usize) -> Result<Samples, Failure>,
    ) -> Measured {
        self.pair().map_or(Ok(None), |pair| self.rows(kind, None, |bytes| row(&pair, bytes)))
    }

    fn of_a_window(
        &self,
        kind: Kind,
        row: impl Fn((&Pair<'_>, &Communicator), usize) -> Result<Samples, Failure>,
    ) -> Measured {
        let Some(both) = self.subset(self.pair().is_some())? else { return Ok(None) };
        self.of_the_pair(kind, |pair, bytes| row((pair, &both), bytes))
    }

    fn of_pairs(&self, kind: Kind, pairs: &[[usize; 2]], shape: fn(usize) -> Shape) -> Measured {
        let budget = self.plan.budget;
        let pair = pairs.iter().find_map(|&ranks| Pair::of(self.world, ranks, budget));
        let Some((ranks, pair)) = self.subset(pair.is_some())?.zip(pair) else { return Ok(None) };
        let team = Team { ranks: &ranks, budget };
        self.rows(kind, Some(ranks.size()), |bytes| messages::streams(&team, &pair, shape(bytes)))
    }

    fn of_all(&self, kind: Kind, row: impl Fn(&Team<'_>, usize) -> collectives::Times) -> Measured {
        let team = Team { ranks: self.world, budget: self.plan.budget };
        self.rows(kind, Some(self.world.size()), |bytes| {
            Ok(Samples { work: 1, times: row(&team, bytes)? })
        })
    }

    /// `row` gets the amount of a case, and counts its work in operations.
    fn rows(
        &self,
        kind: Kind,
        ranks: Option<usize>,
        mut row: impl FnMut(usize) -> Result<Samples, Failure>,
    ) -> Measured {
        let (unit, mut rows) = (kind.unit(), Vec::new());
        for case in self.plan.cases(kind) {
            let label = kind.name_of_row(case);
            self.bar.set_message(label.clone());
            let Samples { work, times } =
                row(case.amount()).map_err(|cause| format!("{label}: {cause}"))?;
            let work = if unit == Unit::GigabytesPerSecond { work * case.amount() } else { work };
            rows.extend((self.world.rank() == 0).then(|| Row::new(case, unit, work, times)));
            self.bar.inc(1);
        }
        Ok((!rows.is_empty()).then(|| Table {
            description: kind.description().into(),
            unit,
            ranks,
            rows,
        }))
    }

    fn links(
        &self,
        cluster: Option<&Cluster>,
        suspects: Suspects<'_>,
    ) -> Result<Option<Links>, Failure> {
        let (world, first_ranks) = (self.world, &self.layout.first_ranks());
        let Some(hosts) = &self.subset(first_ranks.contains(&world.rank()))? else {
            return Ok(None);
        };
        let tournament =
            Tournament { world, hosts, first_ranks, plan: self.plan, began: CpuTimes::now() };
        let Some(cluster) = cluster else { return tournament.follow().map(|()| None) };
        self.bar.set_message("links");
        tournament
            .lead((cluster.labels(), cluster.crowded(first_ranks)), suspects, &self.bar)
            .map(Some)
    }

    /// For each host, whether a rank of it that measured lacked a core of its own.
    fn shared_cores(
        &self,
        cluster: &Cluster,
        has_waited: &[u8],
        links: Option<&Links>,
    ) -> Vec<bool> {
        let ranks: Vec<_> = match self.plan.tables.last() {
            None => Vec::new(),
            Some(&last) if last < Kind::PairsBandwidth => self.layout.pair().into(),
            Some(_) => (0..self.world.size()).collect(),
        };
        let none = || vec![false; self.layout.hosts.len()];
        let mut hosts = links.map_or_else(none, |links| links.shared_cores.clone());
        for (&rank, is_crowded) in ranks.iter().zip(cluster.crowded(&ranks)) {
            hosts[self.layout.host_of[rank]] |= is_crowded || has_waited[rank] != 0;
        }
        hosts
    }
}
