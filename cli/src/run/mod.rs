//! `swath run`, and what `mpiexec` shares with it.

pub(crate) mod library;
pub(crate) mod mpiexec;

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use clap::{Parser, ValueEnum};
use swath_launch::{Launch, Outcome, Program};

/// Start ranks of a program on this host
#[derive(Parser)]
#[command(name = "swath")]
pub(crate) struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    ranks: u32,

    /// Whether ranks are pinned to CPUs
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    bind: Bind,

    /// When a rank dies, tell the others and let them live
    #[arg(long)]
    keep_going: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Bind {
    /// Split this command's CPUs among the ranks
    Auto,
    /// Let every rank use all of them
    None,
}

pub(crate) fn run(options: Options) -> Result<u8, Box<dyn Error>> {
    let mut words = options.command.into_iter();
    let name = words.next().expect("clap requires a program");
    let program =
        Program { name, arguments: words.collect(), ranks: options.ranks, ..Program::default() };
    let hwloc = HwlocPlugins::disable();
    let launch = launch_of(vec![program], &hwloc).bind(options.bind == Bind::Auto);
    Ok(report(launch.keep_going(options.keep_going).run()?))
}

/// A job of one or more programs, which load this installation's library and get its signals.
fn launch_of(mut programs: Vec<Program>, hwloc: &HwlocPlugins) -> Launch {
    for program in &mut programs {
        hwloc.restore_in(program);
        library::redirect(program);
    }
    let mut programs = programs.into_iter();
    let first = Launch::of(programs.next().expect("a job has a program"));
    programs.fold(first, Launch::and).prepare_spawned(library::redirect).take_signals()
}

/// hwloc's plugins find GPUs and read XML, and loading them takes longer than starting a job.
struct HwlocPlugins {
    is_disabled: bool,
}

impl HwlocPlugins {
    const PATH: &str = "HWLOC_PLUGINS_PATH";

    /// Leaves a path that the user has set.
    fn disable() -> Self {
        let is_disabled = env::var_os(Self::PATH).is_none();
        if is_disabled {
            // SAFETY: the command starts its first thread with the job, which comes later.
            unsafe { env::set_var(Self::PATH, "/dev/null") };
        }
        Self { is_disabled }
    }

    fn restore_in(&self, program: &mut Program) {
        if self.is_disabled {
            program.environment.insert(0, (Self::PATH.into(), None));
        }
    }
}

/// Prints why a job failed, and returns its status.
pub(crate) fn report(outcome: Outcome) -> u8 {
    outcome.failure.inspect(|failure| say(failure));
    outcome.status
}

/// Unlike `eprintln!`, this keeps the job's status if standard error cannot be written.
pub(crate) fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("swath: {message}\n").as_bytes());
}
