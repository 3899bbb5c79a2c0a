//! The `swath` command, which is `mpiexec` when it is called by that name.

mod bench;
mod info;
mod run;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Message passing for HPC clusters.
#[derive(Parser)]
#[command(name = "swath", version)]
enum Command {
    /// Start ranks of a program on this host
    Run(run::Options),
    /// Measure the network, and find the hosts and links that are slow
    Bench(Box<bench::Options>),
    /// List this host's transports and devices, and check the settings as a job would
    Info(info::Options),
    /// Print the shell commands that make MPI programs load Swath under another launcher
    Env,
}

fn main() -> ExitCode {
    ExitCode::from(dispatch().unwrap_or_else(|error| {
        eprintln!("swath: {error}");
        1
    }))
}

fn dispatch() -> Result<u8, Box<dyn Error>> {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    // Distributions add a suffix, as in `mpiexec.mpich`.
    if called.file_stem().is_some_and(|name| name == "mpiexec" || name == "mpirun") {
        return Ok(run::mpiexec::run());
    }
    match Command::parse() {
        Command::Run(options) => run::run(options),
        Command::Bench(options) => bench::run(*options),
        Command::Info(options) => info::run(&options),
        Command::Env => run::library::print_variables(),
    }
}
