//! `swath run` and `mpiexec`.

mod library;

use std::env;
use std::error::Error;
use std::ffi::OsString;

use clap::{Parser, ValueEnum};
use swath_launch::{Launch, Outcome};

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
    let (program, arguments) = options.command.split_first().expect("clap requires a program");
    let mut launch = Launch::new(program, options.ranks)
        .args(arguments)
        .bind(options.bind == Bind::Auto)
        .keep_going(options.keep_going)
        .take_signals();
    for (name, value) in library::environment(program) {
        launch = launch.env(name, value);
    }
    // hwloc's plugins find GPUs and read XML, and loading them takes longer than starting a job.
    const PLUGINS: &str = "HWLOC_PLUGINS_PATH";
    if env::var_os(PLUGINS).is_none() {
        // SAFETY: this process has no other thread yet.
        unsafe { env::set_var(PLUGINS, "/dev/null") };
        launch = launch.env_remove(PLUGINS);
    }
    Ok(report(launch.run()?))
}

/// Prints why a job failed, and returns its status.
pub(crate) fn report(outcome: Outcome) -> u8 {
    if let Some(failure) = outcome.failure {
        eprintln!("swath: {failure}");
    }
    outcome.status
}

pub(crate) fn as_mpiexec() -> Result<u8, Box<dyn Error>> {
    let mut words: Vec<_> = env::args_os().collect();
    // `-np` is no flag that clap can express. Past the program's name it is the program's own.
    let mut at = 1;
    while let Some(flag) = words.get_mut(at).filter(|it| it.as_encoded_bytes().starts_with(b"-")) {
        if flag == "-np" {
            *flag = "-n".into();
        }
        at += if flag == "-n" || flag == "--ranks" || flag == "--bind" { 2 } else { 1 };
    }
    let command = <Options as clap::CommandFactory>::command().version(env!("CARGO_PKG_VERSION"));
    let options = clap::FromArgMatches::from_arg_matches(&command.get_matches_from(words))?;
    if let Some(nodes) = allocated_nodes().filter(|&nodes| nodes > 1) {
        eprintln!(
            "swath: warning: this allocation has {nodes} nodes, but this mpiexec starts every rank \
             on {}. To use them all, start the job with srun --mpi=pmix, Hydra or Open MPI's mpiexec",
            swath_launch::host_name()
        );
    }
    run(options)
}

/// By Slurm, Grid Engine, PBS or LSF.
fn allocated_nodes() -> Option<usize> {
    let count = |name| env::var(name).ok()?.trim().parse().ok();
    let listed = |name| {
        let list = std::fs::read_to_string(env::var_os(name)?).ok()?;
        Some(list.split_whitespace().collect::<std::collections::HashSet<_>>().len())
    };
    let counted = ["SLURM_JOB_NUM_NODES", "NHOSTS"].into_iter().find_map(count);
    counted.or_else(|| ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"].into_iter().find_map(listed))
}
