//! `swath bench`: measures two ranks through the public Rust API, checking what arrives.

mod harvest;
mod messages;
mod pair;
mod plot;
mod report;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use swath_launch::{Job, Launch, Output};

use self::pair::Pair;
use self::report::{Case, FORMAT_VERSION, Report, Row, Table, Unit};

type Failure = Box<dyn std::error::Error>;

const LATENCY_BYTES: [usize; 7] = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 1 << 20];
const BANDWIDTH_BYTES: [usize; 6] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
const RATE_BYTES: [usize; 3] = [8, 64, 1 << 10];
const PENDING: [usize; 4] = [64, 4096, 65_536, 1_000_000];
const ROWS: usize = LATENCY_BYTES.len() + BANDWIDTH_BYTES.len() + RATE_BYTES.len() + PENDING.len();

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Take fewer samples, and finish within ten seconds
    #[arg(long)]
    quick: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also draw the results into this file
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or("the plot is an SVG picture, so its name must end in .svg")
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |cause| format!("cannot write {}: {cause}", path.display())
}

/// Fails before the measuring rather than after it, and leaves the file as it is.
fn check_writable(path: &Path) -> Result<(), String> {
    let file = |is_new| OpenOptions::new().write(true).create_new(is_new).open(path);
    let probe = if path.exists() {
        file(false).map(drop)
    } else {
        file(true).and_then(|_| std::fs::remove_file(path))
    };
    probe.map_err(unwritable(path))
}

pub(crate) fn run(options: Options) -> Result<u8, Failure> {
    if !Job::is_launched() {
        options.plot.as_deref().map(check_writable).transpose()?;
        let launch = Launch::new(std::env::current_exe()?, 2).args(std::env::args_os().skip(1));
        return Ok(crate::run::report(launch.output(Output::Inherit).take_signals().run()?));
    }
    let universe = swath::init()?;
    // Ending the job here spares the user an echo of the error from each other rank.
    let report = take_part(universe.world(), &options)
        .unwrap_or_else(|error| universe.abort(1, &error.to_string()));
    universe.finalize()?;
    report.map_or(Ok(()), |report| publish(&report, &options))?;
    Ok(0)
}

/// Only rank 0 gets the report.
fn take_part(world: &swath::Communicator, options: &Options) -> Result<Option<Report>, Failure> {
    if world.rank() == 0 {
        options.plot.as_deref().map(check_writable).transpose()?;
    }
    let budget = Duration::from_millis(if options.quick { 100 } else { 1000 });
    let Some(pair) = Pair::form(world, budget)? else { return Ok(None) };
    let report = measure(&pair, options.quick)?;
    pair.dismiss_others()?;
    Ok(pair.leads().then_some(report))
}

fn measure(pair: &Pair<'_>, quick: bool) -> Result<Report, Failure> {
    let bar = if pair.leads() { ProgressBar::new(ROWS as u64) } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);

    // `row` returns the work of one sample, and the time of each.
    type Measure<'a> = &'a mut dyn FnMut(usize) -> Result<(usize, Vec<Duration>), Failure>;
    let table = |name, description, unit, cases: &[Case], row: Measure<'_>| {
        let mut rows = Vec::new();
        for &case in cases {
            bar.set_message(format!("{name}, {case}"));
            let (work, times) =
                row(case.amount()).map_err(|cause| format!("{name}, {case}: {cause}"))?;
            rows.extend(pair.leads().then(|| Row::new(case, unit, work, times)));
            bar.inc(1);
        }
        Ok::<_, Failure>(Table { name, description, unit, rows })
    };

    let mut harvester = harvest::Harvester::new(pair);
    Ok(Report {
        version: FORMAT_VERSION,
        swath: env!("CARGO_PKG_VERSION"),
        quick,
        route: pair.route()?,
        latency: table(
            "latency",
            "half of a blocking round trip",
            Unit::Microseconds,
            &LATENCY_BYTES.map(Case::Bytes),
            &mut |bytes| Ok((2, messages::round_trips(pair, bytes)?)),
        )?,
        bandwidth: table(
            "bandwidth",
            "one way, in windows of persistent requests",
            Unit::GigabytesPerSecond,
            &BANDWIDTH_BYTES.map(Case::Bytes),
            &mut |bytes| Ok((messages::window(bytes) * bytes, messages::stream(pair, bytes)?)),
        )?,
        rate: table(
            "rate",
            "one way, in windows of persistent requests",
            Unit::MillionsPerSecond,
            &RATE_BYTES.map(Case::Bytes),
            &mut |bytes| Ok((messages::window(bytes), messages::stream(pair, bytes)?)),
        )?,
        harvest: table(
            "harvest",
            "to match, harvest and repost one receive of a RequestSet",
            Unit::Nanoseconds,
            &PENDING.map(Case::Pending),
            &mut |pending| Ok((harvest::BURST, harvester.measure(pending)?)),
        )?,
    })
}

fn publish(report: &Report, options: &Options) -> Result<(), Failure> {
    let title = format!("Swath {}: {}", report.swath, report.route);
    let text = match options.json {
        true => serde_json::to_string_pretty(report)?,
        false => {
            report.tables().iter().fold(title.clone(), |text, table| format!("{text}\n\n{table}"))
        }
    };
    // Either result is still worth having if the other cannot be written.
    let printed = writeln!(io::stdout(), "{text}");
    if let Some(path) = &options.plot {
        std::fs::write(path, plot::draw(&title, report.tables())?).map_err(unwritable(path))?;
    }
    Ok(printed?)
}
