//! The limits that the user sets, and how a report is held against them.

use std::path::PathBuf;

use super::outliers::Diagnosis;
use crate::bench::report::{Kind, Links, Report, Unit, count, figure, some_of};

#[derive(clap::Args)]
pub(in crate::bench) struct Limits {
    /// Fail if a host or a link is this much slower than the typical link
    #[arg(long, value_name = "PERCENT", value_parser = slowdown)]
    pub(super) threshold: Option<f64>,
    /// Fail if a link has less: 12GB/s, 100Gbit/s
    #[arg(long, value_name = "RATE", value_parser = gigabytes_per_second)]
    min_bandwidth: Option<f64>,
    /// Fail if a link has more: 2us
    #[arg(long, value_name = "TIME", value_parser = microseconds)]
    max_latency: Option<f64>,
    /// Fail if slower than this earlier report
    #[arg(long, value_name = "FILE.json")]
    pub(in crate::bench) baseline: Option<PathBuf>,
    /// How much slower than the baseline a figure may be
    #[arg(long, value_name = "PERCENT", value_parser = slowdown, default_value = "20", requires = "baseline")]
    pub(super) tolerance: f64,
}

/// A number that is not negative, times what `scale` gives for its unit.
fn quantity(text: &str, scale: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let end = text.find(|it: char| it.is_alphabetic() || it == '%').unwrap_or(text.len());
    let number =
        text[..end].trim().parse::<f64>().ok().filter(|it| *it >= 0.0 && it.is_finite())?;
    Some(number * scale(text[end..].trim())?)
}

/// 30% is a slowdown of 1.3.
fn slowdown(text: &str) -> Result<f64, &'static str> {
    let share = quantity(text, |unit| matches!(unit, "" | "%").then_some(0.01));
    share.map(|share| 1.0 + share).ok_or("it must be a percentage, such as 20")
}

/// Here the case of one letter tells bytes from bits, so `gb/s` is refused.
fn gigabytes_per_second(text: &str) -> Result<f64, &'static str> {
    let scale = |unit: &str| {
        let unit = unit.strip_suffix("/s").or(unit.strip_suffix("ps")).unwrap_or(unit);
        match (unit, &*unit.to_ascii_lowercase()) {
            ("" | "GB", _) => Some(1.0),
            ("MB", _) => Some(1e-3),
            ("Gb", _) | (_, "gbit") => Some(1.0 / 8.0),
            ("Mb", _) | (_, "mbit") => Some(1e-3 / 8.0),
            _ => None,
        }
    };
    quantity(text, scale).ok_or("it must be a number of GB/s, or end in MB/s, Gbit/s or Mbit/s")
}

fn microseconds(text: &str) -> Result<f64, &'static str> {
    let scale = |unit: &str| match &*unit.to_lowercase() {
        "ns" => Some(1e-3),
        // The micro sign, and the Greek letter.
        "" | "us" | "\u{b5}s" | "\u{3bc}s" => Some(1.0),
        "ms" => Some(1e3),
        _ => None,
    };
    quantity(text, scale).ok_or("it must be a number of microseconds, or end in ns, us or ms")
}

impl Limits {
    /// Each limit on a figure that is set, with its flag, and the table that stands in for links.
    fn absolute(&self) -> impl Iterator<Item = (f64, &'static str, Kind)> {
        let bandwidth = self.min_bandwidth.map(|it| (it, "--min-bandwidth", Kind::Bandwidth));
        bandwidth.into_iter().chain(self.max_latency.map(|it| (it, "--max-latency", Kind::Latency)))
    }

    /// A limit that nothing is held against must not pass.
    pub(in crate::bench) fn check_applicable(
        &self,
        has_links: bool,
        tables: &[Kind],
    ) -> Result<(), String> {
        if has_links {
            return Ok(());
        }
        if self.threshold.is_some() {
            return Err("--threshold needs the table links, and so a job on several hosts".into());
        }
        match self.absolute().find(|(.., kind)| !tables.contains(kind)) {
            Some((_, flag, kind)) => {
                Err(format!("{flag} needs the table links or {}", kind.name()))
            }
            None => Ok(()),
        }
    }

    /// The links that would be reported, in two lists. Those of the second have a common cause,
    /// which many other links confirm.
    pub(in crate::bench) fn suspects(&self, links: &Links) -> [Vec<[usize; 2]>; 2] {
        let diagnosis = Diagnosis::new(links, self.threshold);
        let misses = |[bandwidth, latency]: [f64; 2]| {
            self.min_bandwidth.is_some_and(|it| bandwidth < it)
                || self.max_latency.is_some_and(|it| latency > it)
        };
        let figures =
            |pair| [Kind::Bandwidth, Kind::Latency].map(|kind| figure_of(links, pair, kind));
        let is_alone = |&pair: &[usize; 2]| {
            !diagnosis.has_a_blamed_host(pair)
                && (diagnosis.is_slow(pair) || !misses(diagnosis.typical))
        };
        let suspects = links.pairs().filter(|&it| diagnosis.is_slow(it) || misses(figures(it)));
        suspects.partition::<Vec<_>, _>(is_alone).into()
    }

    /// A sentence for each limit that `run` misses. Its outliers have been found.
    pub(super) fn failures(&self, run: &Report) -> Result<Vec<String>, String> {
        self.check_applicable(
            run.links.is_some(),
            &run.tables.keys().copied().collect::<Vec<_>>(),
        )?;
        let mut failures = Vec::new();
        if let (Some(_), Some(links)) = (self.threshold, &run.links)
            && !links.outliers.is_empty()
        {
            failures.push(format!("past --threshold: {}", some_of(&links.outliers)));
        }
        for (limit, flag, kind) in self.absolute() {
            let missed = match &run.links {
                Some(links) => missed_by_links(links, kind, limit),
                None => missed_by_the_pair(run, kind, limit),
            };
            failures.extend(
                missed.map(|it| format!("past {flag} of {}: {it}", with_unit(limit, kind.unit()))),
            );
        }
        Ok(failures)
    }
}

pub(super) fn with_unit(value: f64, unit: Unit) -> String {
    format!("{} {}", figure(value), unit.label())
}

fn figure_of(links: &Links, pair @ [a, b]: [usize; 2], kind: Kind) -> f64 {
    if kind == Kind::Latency { links.latency.at(a, b) } else { links.least_bandwidth(pair) }
}

fn missed_by_links(links: &Links, kind: Kind, limit: f64) -> Option<String> {
    let slowdown = |pair| kind.unit().slowdown(figure_of(links, pair, kind), limit);
    let missed: Vec<_> = links.pairs().filter(|&pair| slowdown(pair) > 1.0).collect();
    let &worst = missed.iter().max_by(|&&a, &&b| slowdown(a).total_cmp(&slowdown(b)))?;
    let ([a, b], all) =
        (worst.map(|host| &links.hosts[host]), count(links.pairs().count(), "link"));
    let figure = with_unit(figure_of(links, worst, kind), kind.unit());
    Some(format!("{} of {all}; the worst, between {a} and {b}, has {figure}", missed.len()))
}

fn missed_by_the_pair(run: &Report, kind: Kind, limit: f64) -> Option<String> {
    let slowdown = |value| kind.unit().slowdown(value, limit);
    let rows = run.tables[&kind].rows.iter();
    let fastest = rows.min_by(|a, b| slowdown(a.p50).total_cmp(&slowdown(b.p50)))?;
    let figure = with_unit(fastest.p50, kind.unit());
    (slowdown(fastest.p50) > 1.0)
        .then(|| format!("the fastest row, {}, has {figure}", fastest.case))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_people_type_them() {
        for typed in ["12.5", "12.5 GB/s", "12500MB/s", "100Gb/s", "100 Gbps", " 100gbit "] {
            assert_eq!(gigabytes_per_second(typed), Ok(12.5), "{typed}");
        }
        for typed in ["2", "2us", "2 µs", "2000NS", "0.002ms"] {
            assert_eq!(microseconds(typed), Ok(2.0), "{typed}");
        }
        assert_eq!([slowdown("50"), slowdown("50 %")], [Ok(1.5); 2]);
        for typed in ["", "-1", "nan", "inf", "1,5", "2 x", "100gb/s"] {
            assert!(
                slowdown(typed).or(microseconds(typed)).or(gigabytes_per_second(typed)).is_err()
            );
        }
    }
}
