//! A report as text. Its length does not grow with the cluster, and the verdict comes last.

use std::collections::BTreeSet;

use crate::bench::report::{
    Case, Kind, Links, Report, Scope, Table, Unit, count, figure, list_libraries, printable,
};

/// Of outliers and of failures. The JSON has them all.
const MOST_LINES: usize = 20;

type Lines = Vec<String>;

pub(super) fn whole(report: &Report) -> String {
    let mut paragraphs = vec![heading(report)];
    paragraphs.extend(kinds(report).into_iter().map(
        |kind| match report.other_transports.is_empty() {
            true => table(kind, &report.tables[&kind]),
            false => comparison(kind, report),
        },
    ));
    for run in report.runs() {
        paragraphs.extend(run.links.as_ref().map(|found| links(&report.prefix_for(run), found)));
    }
    paragraphs.push(warnings(report).into_iter().chain(report.notes.iter().cloned()).collect());
    paragraphs.retain(|lines| !lines.is_empty());
    let join = |lines: &Lines| lines.iter().map(|line| printable(line) + "\n").collect::<String>();
    paragraphs.iter().map(join).collect::<Vec<_>>().join("\n")
}

/// The tables that any of the transports has.
pub(super) fn kinds(report: &Report) -> BTreeSet<Kind> {
    report.runs().flat_map(|run| run.tables.keys().copied()).collect()
}

/// A line for each transport, and then the conditions if the report has them.
pub(super) fn heading(report: &Report) -> Lines {
    let mut lines: Lines =
        report.runs().map(|run| format!("Swath {}: {}", run.swath, run.route)).collect();
    let conditions = &report.conditions;
    if let (Some(date), Some(processor)) = (&conditions.date, &conditions.processor) {
        let ranks = count(conditions.machines.iter().map(|it| it.ranks.len()).sum(), "rank");
        let (hosts, cpus) =
            (count(conditions.machines.len(), "host"), conditions.binding.join(" and "));
        let libraries = report.runs().flat_map(|run| run.conditions.libraries.clone()).collect();
        lines.push(format!("{date}; {ranks} on {hosts}; {processor}; CPUs {cpus}"));
        lines.extend(Some(list_libraries(&libraries)).filter(|list| !list.is_empty()));
    }
    lines
}

pub(super) fn warnings(report: &Report) -> Lines {
    let of_run = |run: &Report| -> Lines {
        // The transports ran on the same hosts, so most warnings are true of them all.
        let is_common = |warning| report.runs().all(|it| it.warnings.contains(warning));
        let prefix =
            |warning| if is_common(warning) { String::new() } else { report.prefix_for(run) };
        run.warnings.iter().map(|it| format!("warning: {}{it}", prefix(it))).collect()
    };
    let mut seen = BTreeSet::new();
    report.runs().flat_map(of_run).filter(|line| seen.insert(line.clone())).collect()
}

pub(super) fn failures(report: &Report) -> Lines {
    shortened(report.failures.iter().map(|failure| format!("failed: {failure}")), "")
}

fn shortened(mut lines: impl ExactSizeIterator<Item = String>, indent: &str) -> Lines {
    let mut shown: Lines = lines.by_ref().take(MOST_LINES).collect();
    if lines.len() > 0 {
        shown.push(format!("{indent}and {} more, which the JSON lists", lines.len()));
    }
    shown
}

fn columns(cells: impl IntoIterator<Item: ToString>, width: usize) -> String {
    cells.into_iter().map(|cell| format!(" {:>1$}", cell.to_string(), width - 1)).collect()
}

fn cell(value: f64, unit: Unit) -> String {
    if unit == Unit::Nanoseconds { format!("{value:.1}") } else { figure(value) }
}

fn title(kind: Kind, table: &Table) -> String {
    let ranks = table.ranks.map(|ranks| format!(" ({})", count(ranks, "rank"))).unwrap_or_default();
    format!("{} ({}): {}{ranks}", kind.name(), table.unit.label(), table.description)
}

fn table(kind: Kind, table: &Table) -> Lines {
    let headings = [table.rows[0].case.heading(), "best", "p50", "p90", "p99", "samples"];
    let rows = table.rows.iter().map(|row| {
        let [best, p50, p90, p99] =
            [row.best, row.p50, row.p90, row.p99].map(|it| cell(it, table.unit));
        columns([row.case.to_string(), best, p50, p90, p99, row.samples.to_string()], 11)
    });
    [title(kind, table), columns(headings, 11)].into_iter().chain(rows).collect()
}

/// The medians, with a column for each transport.
fn comparison(kind: Kind, report: &Report) -> Lines {
    let first = report.runs().find_map(|run| run.tables.get(&kind)).expect("some run has it");
    let names = report.runs().map(|run| run.route.name());
    let width = names.clone().map(|name| name.len() + 2).fold(11, usize::max);
    let rows = first.rows.iter().map(|row| {
        let median =
            |run: &Report| Some(cell(run.tables.get(&kind)?.row(row.case)?.p50, first.unit));
        columns([row.case], 11)
            + &columns(report.runs().map(|run| median(run).unwrap_or_default()), width)
    });
    let headings = columns([first.rows[0].case.heading()], 11) + &columns(names, width);
    [format!("{}; medians", title(kind, first)), headings].into_iter().chain(rows).collect()
}

fn links(prefix: &str, links: &Links) -> Lines {
    let Links { bandwidth, latency, outliers, .. } = links;
    let (hosts, rounds) = (count(links.hosts.len(), "host"), count(links.rounds, "round"));
    let repeats = match links.repeats {
        0 => String::new(),
        repeats => format!(", and {repeats} more for the slow ones"),
    };
    let [large, small] = [bandwidth.bytes, latency.bytes].map(Case::Bytes);
    let row = |slowdown: String, figures: [f64; 3], share: String, name: &str| {
        format!(
            "{}{}{share:>16}  {name}",
            columns([slowdown], 11),
            columns(figures.map(figure), 11)
        )
    };
    let typical = [bandwidth.typical, bandwidth.typical, latency.typical];
    let mut lines = vec![
        format!(
            "{prefix}links (GB/s at {large}, µs at {small}): every pair of {hosts}, in {rounds}{repeats}"
        ),
        columns(["slowdown", "sends", "receives", "latency"], 11) + &columns(["slow links"], 16),
        row("1.0".into(), typical, String::new(), "the typical link"),
    ];
    let rows = outliers.iter().map(|it| {
        let share = (it.kind != Scope::Link).then(|| format!("{} of {}", it.slow_links, it.links));
        let figures = [it.sends, it.receives, it.latency];
        row(format!("{:.1}", it.slowdown), figures, share.unwrap_or_default(), &it.to_string())
    });
    lines.extend(shortened(rows, &" ".repeat(62)));
    lines.push(summary(links));
    lines
}

pub(super) fn summary(links: &Links) -> String {
    let counted = |(kind, noun)| {
        let found = links.outliers.iter().filter(|it| it.kind == kind).count();
        (found > 0).then(|| count(found, noun))
    };
    let kinds = [(Scope::Group, "group"), (Scope::Host, "host"), (Scope::Link, "link")];
    match &*kinds.into_iter().filter_map(counted).collect::<Vec<_>>().join(", ") {
        "" => "No host or link stands out.".into(),
        found => format!("Standing out: {found}."),
    }
}
