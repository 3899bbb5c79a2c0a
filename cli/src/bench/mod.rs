//! `swath bench`: measures a job's hosts and network through the public Rust API, and checks the
//! data that arrives.
//!
//! `measure` makes a `report`, or `transports` makes one for each transport. `verdict` judges it,
//! and `output` prints and draws it.

mod measure;
mod options;
mod output;
mod report;
mod transports;
mod verdict;

use std::io;

use swath::Communicator;
use swath_launch::{Job, Launch, Output};

use self::measure::{Layout, Plan};
pub(crate) use self::options::Options;
use self::report::Report;
use self::verdict::Baseline;

type Failure = Box<dyn std::error::Error>;

/// The status of a run that was completed and missed a limit. Errors have 1, and wrong flags 2.
const MISSED_A_LIMIT: u8 = 3;

pub(crate) fn run(options: Options) -> Result<u8, Failure> {
    if let Some(path) = &options.load {
        let baseline = prepare(&options)?;
        return conclude(report::load(path)?, baseline.as_ref(), &options);
    }
    if !Job::is_launched() {
        let launch = Launch::new(std::env::current_exe()?, 2).args(std::env::args_os().skip(1));
        let outcome = launch.output(Output::Inherit).take_signals().run()?;
        // Rank 0 has said which limits were missed.
        let is_explained = outcome.status == MISSED_A_LIMIT;
        return Ok(if is_explained { outcome.status } else { crate::run::report(outcome) });
    }
    let universe = swath::init()?;
    // Ending the job here spares the user an echo of the error from each other rank.
    let (report, baseline) = take_part(universe.world(), &options)
        .unwrap_or_else(|error| universe.abort(1, &error.to_string()));
    universe.finalize()?;
    match report {
        Some(report) if options.relayed => {
            Ok(serde_json::to_writer(io::stdout(), &report).map(|()| 0)?)
        }
        Some(report) => conclude(report, baseline.as_ref(), &options),
        None => Ok(0),
    }
}

/// Finds what is wrong with the files before the measuring rather than after it.
fn prepare(options: &Options) -> Result<Option<Baseline>, Failure> {
    output::check_writable(&options.output)?;
    Ok(options.limits.baseline.as_deref().map(Baseline::load).transpose()?)
}

/// Only rank 0 gets the report and the baseline.
fn take_part(
    world: &Communicator,
    options: &Options,
) -> Result<(Option<Report>, Option<Baseline>), Failure> {
    let layout = Layout::of(world);
    let plan = Plan::new(&options.work, &layout);
    let mut baseline = None;
    if world.rank() == 0 && !options.relayed {
        let plan = plan.as_ref().map_err(String::clone)?;
        options.limits.check_applicable(plan.has_links, &plan.tables)?;
        baseline = prepare(options)?;
    }
    // Rank 0 alone reports a mistake.
    world.barrier()?;
    let report = match &*options.transports {
        named @ [_, ..] if !options.relayed => transports::compare(world, &layout, named)?,
        _ => measure::run(world, &layout, &plan?, &|links| options.limits.suspects(links))?,
    };
    Ok((report, baseline))
}

fn conclude(
    mut report: Report,
    baseline: Option<&Baseline>,
    options: &Options,
) -> Result<u8, Failure> {
    let judged = verdict::judge(&mut report, &options.limits, baseline);
    // The figures are worth having even if they cannot be judged.
    output::publish(&report, &options.output)?;
    judged?;
    Ok(if report.failures.is_empty() { 0 } else { MISSED_A_LIMIT })
}
