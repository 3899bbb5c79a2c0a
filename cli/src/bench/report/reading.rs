//! Reads a report back. What passes here can be judged and drawn without further checks.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{FORMAT_VERSION, Kind, Links, Matrix, Report, Table, Unit};

/// The report of 2,000 hosts takes about 150 MiB.
const MOST_BYTES: u64 = 512 << 20;
const NO_REPORT: &str = "it is not a report of `swath bench --json`";

pub(in crate::bench) fn load(path: &Path) -> Result<Report, String> {
    let read = || {
        let mut text = String::new();
        let file = File::open(path).map_err(|cause| cause.to_string())?;
        match file.take(MOST_BYTES).read_to_string(&mut text) {
            Ok(length) if length as u64 == MOST_BYTES => Err("it is longer than 512 MiB".into()),
            Ok(_) => parse(text.trim_start_matches('\u{feff}')),
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                Err(format!("{NO_REPORT}, nor any text in UTF-8"))
            }
            Err(cause) => Err(cause.to_string()),
        }
    };
    read().map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

pub(in crate::bench) fn parse(text: &str) -> Result<Report, String> {
    let value: Value = serde_json::from_str(text).map_err(|cause| match cause.is_eof() {
        true if text.trim().is_empty() => "it is empty".into(),
        true => format!("it is truncated: the JSON breaks off at line {}", cause.line()),
        false => format!("{NO_REPORT}, nor any JSON: {cause}"),
    })?;
    // A later version may have renamed anything else.
    match value["version"].as_u64() {
        Some(version) if version > FORMAT_VERSION.into() => {
            return Err(format!(
                "it has the later format version {version}, and this Swath reads version {FORMAT_VERSION}"
            ));
        }
        Some(version) if version == u64::from(FORMAT_VERSION) => {}
        _ if value["version"].is_null() => return Err(format!("{NO_REPORT}: it has no version")),
        _ => {
            let found = &value["version"];
            return Err(format!(
                "{NO_REPORT}: its version is {found}, and not the integer {FORMAT_VERSION}"
            ));
        }
    }
    if Kind::ALL.iter().map(|kind| kind.name()).chain(["links"]).all(|it| value[it].is_null()) {
        return Err(format!("{NO_REPORT}: it has no table"));
    }
    let report = Report::deserialize(value).map_err(|cause| format!("it is damaged: {cause}"))?;
    for links in report.runs().filter_map(|run| run.links.as_ref()) {
        check_links(links).map_err(|cause| format!("it is damaged: in \"links\", {cause}"))?;
    }
    Ok(report)
}

/// Passes over the fields that a later release has added.
pub(super) fn known_tables<'de, D: Deserializer<'de>>(
    rest: D,
) -> Result<BTreeMap<Kind, Table>, D::Error> {
    let mut fields = BTreeMap::<String, Value>::deserialize(rest)?;
    let found = Kind::ALL.into_iter().filter_map(|kind| Some((kind, fields.remove(kind.name())?)));
    let read = |(kind, value): (Kind, Value)| match read_table(kind, value) {
        Ok(table) => Ok((kind, table)),
        Err(cause) => Err(D::Error::custom(format!("in {:?}, {cause}", kind.name()))),
    };
    found.map(read).collect()
}

fn is_figure(value: f64) -> bool {
    (1e-12..1e12).contains(&value)
}

fn check_unit(found: Unit, expected: Unit) -> Result<(), String> {
    match found == expected {
        true => Ok(()),
        false => Err(format!("the unit is {} and not {}", found.label(), expected.label())),
    }
}

fn read_table(kind: Kind, value: Value) -> Result<Table, String> {
    let table = Table::deserialize(value).map_err(|cause| cause.to_string())?;
    check_unit(table.unit, kind.unit())?;
    if table.rows.is_empty() {
        return Err("there is no row".into());
    }
    for (number, row) in (1..).zip(&table.rows) {
        let figures = [row.case.amount() as f64, row.best, row.p50, row.p90, row.p99];
        if let Some(wrong) = figures.iter().find(|&&it| !is_figure(it)) {
            return Err(format!("row {number} has the impossible figure {wrong}"));
        }
    }
    Ok(table)
}

fn check_links(links: &Links) -> Result<(), String> {
    let count = links.hosts.len();
    if count < 2 || links.hosts.iter().collect::<HashSet<_>>().len() != count {
        return Err("there must be two hosts or more, with different names".into());
    }
    if links.shared_cores.len() != count {
        return Err("\"shared_cores\" does not have an entry for each host".into());
    }
    check_matrix(&links.bandwidth, Unit::GigabytesPerSecond, &links.hosts)?;
    check_matrix(&links.latency, Unit::Microseconds, &links.hosts)
}

fn check_matrix(found: &Matrix, unit: Unit, hosts: &[String]) -> Result<(), String> {
    check_unit(found.unit, unit)?;
    let (rows, count) = (&found.matrix, hosts.len());
    if rows.len() != count || rows.iter().any(|row| row.len() != count) {
        return Err(format!("a matrix is not {count} by {count}"));
    }
    for (from, row) in rows.iter().enumerate() {
        let is_right = |to: usize| row[to].map_or(from == to, |it| from != to && is_figure(it));
        if let Some(to) = (0..count).find(|&to| !is_right(to)) {
            return Err(format!(
                "the figure from {:?} to {:?} is impossible",
                hosts[from], hosts[to]
            ));
        }
    }
    Ok(())
}
