//! Measures Swath against its targets, and prints each figure with its verdict.
//!
//! `swath-targets [NAME...]` runs the named cases, or all. Each case is a job of its own, whose
//! ranks are this program again. The status is 1 if a target is missed or a case cannot run.

mod endings;
mod floods;
mod harvest;
mod hosts;
mod latency;
mod meters;
mod simulated;
mod sleep;
mod threads;

use std::process::ExitCode;
use std::time::Duration;
use std::{env, fmt};

use swath::Communicator;
use swath_launch::{Launch, Output};

type Error = Box<dyn std::error::Error>;
type Result<T> = std::result::Result<T, Error>;

/// Marks the arguments of a rank.
const AS_RANK: &str = "--as-rank";
const MET: &str = "met   ";
const MISSED: &str = "MISSED";

const SHM: &[(&str, &str)] = &[("SWATH_TRANSPORT", "shm")];
const TCP: &[(&str, &str)] = &[("SWATH_TRANSPORT", "ofi"), ("FI_PROVIDER", "tcp")];
const OFI_SHM: &[(&str, &str)] = &[("SWATH_TRANSPORT", "ofi"), ("FI_PROVIDER", "shm")];
const TCP_WITH_THREAD: &[(&str, &str)] = &[TCP[0], TCP[1], ("SWATH_PROGRESS", "thread")];

struct Case {
    name: &'static str,
    ranks: u32,
    environment: &'static [(&'static str, &'static str)],
    /// Measures what the case is compared with, just before its job.
    baseline: fn() -> Result<f64>,
    /// Runs on every rank. Whichever rank knows a figure returns it.
    rank: Body,
}

enum Body {
    InWorld(fn(&Communicator, f64) -> Result<Vec<Figure>>),
    /// Starts Swath itself, or not at all.
    Bare(fn() -> Result<Vec<Figure>>),
}

const fn case(
    name: &'static str,
    ranks: u32,
    environment: &'static [(&str, &str)],
    rank: Body,
) -> Case {
    Case { name, ranks, environment, baseline: || Ok(0.0), rank }
}

const CASES: &[Case] = {
    use Body::{Bare, InWorld};
    &[
        Case {
            baseline: latency::floor,
            ..case("latency-shm", 2, SHM, InWorld(latency::against_floor))
        },
        Case {
            baseline: latency::pingpong,
            ..case("latency-tcp", 2, TCP, InWorld(latency::against_pingpong))
        },
        case("harvest", 2, SHM, InWorld(|world, _| harvest::by_depth(world))),
        case("pending-memory", 1, SHM, InWorld(|world, _| harvest::memory(world))),
        case("futures", 1, SHM, InWorld(|world, _| harvest::futures(world))),
        case("sleep-shm", 2, SHM, InWorld(|world, _| sleep::against_socket(world))),
        case("sleep-tcp", 2, TCP, InWorld(|world, _| sleep::against_socket(world))),
        case("sleep-ofi-shm", 2, OFI_SHM, InWorld(|world, _| sleep::without_wait_object(world))),
        case("threads", 2, SHM, InWorld(|world, _| threads::rate(world))),
        case("progress-thread", 2, TCP_WITH_THREAD, InWorld(|world, _| threads::progress(world))),
        case("ending-shm", 1, SHM, Bare(endings::measure)),
        case("ending-tcp", 1, TCP, Bare(endings::measure)),
        case("flood", 2, SHM, Bare(floods::late_receiver)),
        case("all-to-all", 64, SHM, Bare(floods::all_to_all)),
        case("incast", 1, &[], Bare(simulated::incast)),
        case("scale", 1, &[], Bare(simulated::scale)),
        case("hosts", 1, &[], Bare(hosts::measure)),
    ]
};

struct Figure {
    name: String,
    value: f64,
    target: f64,
    is_upper_limit: bool,
    unit: &'static str,
}

impl Figure {
    fn at_most(name: impl Into<String>, value: f64, target: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, target, is_upper_limit: true, unit }
    }

    fn at_least(name: impl Into<String>, value: f64, target: f64, unit: &'static str) -> Self {
        Self { is_upper_limit: false, ..Self::at_most(name, value, target, unit) }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, value, target, unit, .. } = self;
        let (sign, is_met) =
            if self.is_upper_limit { ('≤', value <= target) } else { ('≥', value >= target) };
        let verdict = if is_met { MET } else { MISSED };
        write!(formatter, "{verdict} {value:>9.2} {sign} {target:>7.2} {unit:<5} {name}")
    }
}

fn find(name: &str) -> Result<&'static Case> {
    let names = || CASES.iter().map(|case| case.name).collect::<Vec<_>>().join(", ");
    let found = CASES.iter().find(|case| case.name.eq_ignore_ascii_case(name));
    Ok(found.ok_or_else(|| format!("there is no case {name:?}; there are {}", names()))?)
}

impl Case {
    fn be_rank(&self, baseline: f64) -> Result<bool> {
        let figures = match self.rank {
            Body::InWorld(measure) => measure(swath::init()?.world(), baseline)?,
            Body::Bare(measure) => measure()?,
        };
        figures.iter().for_each(|figure| println!("{figure}"));
        Ok(true)
    }

    /// The lines that the ranks printed.
    fn run(&self) -> Result<String> {
        let arguments = [AS_RANK, self.name, &(self.baseline)()?.to_string()];
        let launch = Launch::new(env::current_exe()?, self.ranks).args(arguments);
        let launch =
            self.environment.iter().fold(launch, |launch, (name, value)| launch.env(name, value));
        let ended = launch.output(Output::Capture).time_limit(Duration::from_secs(300)).run()?;
        match ended.status {
            0 => Ok(ended.output),
            _ => Err(format!("{}{}", ended.output, ended.failure.unwrap_or_default()).into()),
        }
    }
}

fn judge(cases: Vec<&Case>) -> bool {
    let judge_one = |case: &Case| {
        let lines = case.run().unwrap_or_else(|error| format!("{MISSED} it did not run: {error}"));
        lines.lines().for_each(|line| println!("{:<16} {line}", case.name));
        lines.contains(MET) && !lines.contains(MISSED)
    };
    cases.into_iter().map(judge_one).filter(|&is_met| !is_met).count() == 0
}

fn run(arguments: &[String]) -> Result<bool> {
    match arguments {
        [mark, name, baseline] if mark == AS_RANK => find(name)?.be_rank(baseline.parse()?),
        [mark, name] if mark == endings::AS_LAUNCHER => endings::be_launcher(name),
        [mark, name] if mark == endings::AS_RANK => endings::be_rank(name),
        [] => Ok(judge(CASES.iter().collect())),
        names => Ok(judge(names.iter().map(|name| find(name)).collect::<Result<_>>()?)),
    }
}

fn main() -> ExitCode {
    let outcome = run(&Vec::from_iter(env::args().skip(1)));
    let all_met = outcome.inspect_err(|error| eprintln!("swath-targets: {error}")).unwrap_or(false);
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
