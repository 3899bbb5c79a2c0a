//! Compares a report with an earlier one, by the medians that both have.

use std::path::Path;

use super::limits::with_unit;
use crate::bench::report::{self, Links, Matrix, Report, Unit, count, some_of};

pub(in crate::bench) struct Baseline {
    file: String,
    report: Report,
}

/// One figure, now and in the baseline.
struct Change {
    name: String,
    unit: Unit,
    now: f64,
    before: f64,
}

impl Change {
    fn slowdown(&self) -> f64 {
        self.unit.slowdown(self.now, self.before)
    }
}

impl Baseline {
    pub(in crate::bench) fn load(path: &Path) -> Result<Self, String> {
        Ok(Self { file: path.display().to_string(), report: report::load(path)? })
    }

    /// Adds to the report's notes and failures. `tolerance` is the slowdown that still passes.
    pub(super) fn compare(&self, report: &mut Report, tolerance: f64) -> Result<(), String> {
        let (mut changes, mut notes, file) = (Vec::new(), Vec::new(), &self.file);
        for run in report.runs() {
            let (prefix, transport) = (report.prefix_for(run), run.route.name());
            let earlier = match self.report.runs().find(|it| it.route.name() == transport) {
                Some(earlier) => earlier,
                // An upgrade may have changed the transport, and a fall back to TCP must not pass.
                None if report.other_transports.is_empty() => {
                    notes.push(format!(
                        "{file} was measured over {}, and this over {transport}",
                        self.report.route.name()
                    ));
                    &self.report
                }
                None => {
                    notes.push(format!("{file} has no figures for {transport}"));
                    continue;
                }
            };
            let (mut found, unlike) = changes_of_tables(run, earlier);
            if !unlike.is_empty() {
                notes.push(format!(
                    "{prefix}{file} has another number of ranks in {}",
                    some_of(unlike)
                ));
            }
            if let (Some(now), Some(before)) = (&run.links, &earlier.links) {
                found.extend(changes_of_links(now, before, tolerance));
            }
            changes.extend(
                found.into_iter().map(|it| Change { name: format!("{prefix}{}", it.name), ..it }),
            );
        }
        report.notes.extend(notes);
        if changes.is_empty() {
            return Err(format!(
                "{file} has no figure in common with this run: use the same --tables, --sizes and ranks"
            ));
        }
        let compared = count(changes.len(), "figure");
        changes.retain(|change| change.slowdown() > tolerance);
        changes.sort_by(|a, b| b.slowdown().total_cmp(&a.slowdown()));
        let (slower, percent) = (changes.len(), ((tolerance - 1.0) * 100.0) as f32);
        report.notes.push(format!(
            "compared {compared} with {file}: {slower} slower by more than {percent}%"
        ));
        report.failures.extend(changes.iter().map(|change| {
            let [now, before] = [change.now, change.before].map(|it| with_unit(it, change.unit));
            let percent = (change.slowdown() - 1.0) * 100.0;
            format!(
                "{} is {percent:.0}% slower than the baseline: {now}, and was {before}",
                change.name
            )
        }));
        Ok(())
    }
}

/// Also gives the tables that cannot be compared.
fn changes_of_tables(run: &Report, earlier: &Report) -> (Vec<Change>, Vec<&'static str>) {
    let (mut changes, mut unlike) = (Vec::new(), Vec::new());
    for (kind, table) in &run.tables {
        match earlier.tables.get(kind) {
            Some(old) if old.ranks != table.ranks => unlike.push(kind.name()),
            Some(old) => changes.extend(table.rows.iter().filter_map(|row| {
                let (name, before) = (kind.name_of_row(row.case), old.row(row.case)?.p50);
                Some(Change { name, unit: table.unit, now: row.p50, before })
            })),
            None => {}
        }
    }
    (changes, unlike)
}

/// The typical link, and the median link of each host that is in both reports.
fn changes_of_links(links: &Links, earlier: &Links, tolerance: f64) -> Vec<Change> {
    type Side = (&'static str, fn(&Matrix, usize) -> Vec<f64>);
    let bandwidth: &[Side] = &[("from", Matrix::sent_by), ("to", Matrix::received_by)];
    let mut changes = Vec::new();
    for (name, now, before, sides) in [
        ("bandwidth", &links.bandwidth, &earlier.bandwidth, bandwidth),
        ("latency", &links.latency, &earlier.latency, &bandwidth[..1]),
    ] {
        if now.bytes != before.bytes {
            continue;
        }
        let change =
            |name, [figure, before]: [f64; 2]| Change { name, unit: now.unit, now: figure, before };
        let typical =
            change(format!("the typical link's {name}"), [now, before].map(Matrix::find_typical));
        // When the whole network is slower, a line for each host would say nothing more.
        let hosts = if typical.slowdown() > tolerance { &[][..] } else { &links.hosts };
        changes.push(typical);
        for (place, host) in hosts.iter().enumerate() {
            let Some(old_place) = earlier.hosts.iter().position(|it| it == host) else { continue };
            for (side, figures) in sides {
                let medians =
                    [figures(now, place), figures(before, old_place)].map(|it| now.unit.median(it));
                changes.push(change(format!("the {name} {side} {host}"), medians));
            }
        }
    }
    changes
}
