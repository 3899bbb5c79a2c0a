//! `mpiexec` and `mpirun`, which take the command lines of Hydra, Intel MPI and Open MPI.
//!
//! `command_line` reads the words, by the table in `flags`, into a `Request`. This file makes a job
//! of it.

mod command_line;
mod environment;
mod flags;
mod hosts;
mod placement;
mod request;
mod values;

use std::env;
use std::io::{self, Write};

use swath_launch::topology::Binding;
use swath_launch::{Launch, Program, host_name};

use super::{HwlocPlugins, launch_of, report, say};
use command_line::Parsed;
use request::{Request, Segment};
use values::Result;

/// The status for a command line that is refused, as for `swath run`.
const USAGE_ERROR: u8 = 2;

/// Variables that give a time limit, in Hydra, Open MPI and Intel MPI.
const TIME_LIMITS: [&str; 3] = ["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT", "I_MPI_MPIEXEC_TIMEOUT"];

/// Returns the command's exit status.
pub(crate) fn run() -> u8 {
    let done = match command_line::parse(env::args_os().skip(1).collect()) {
        Ok(Parsed::Job(request)) => start(*request),
        Ok(Parsed::Text(text)) => {
            io::stdout().write_all(text.as_bytes()).map(|()| 0).map_err(Into::into)
        }
        Err(error) => {
            say(error);
            return USAGE_ERROR;
        }
    };
    done.inspect_err(|error| say(error)).unwrap_or(1)
}

fn start(request: Request) -> Result<u8> {
    let hwloc = HwlocPlugins::disable();
    request.placement.restrict_cpus()?;
    let programs = request.segments.iter().map(|segment| program(&request, segment));
    let binding = request.placement.binding();
    let launch = launch_of(programs.collect::<Result<_>>()?, &hwloc)
        .binding(binding.clone())
        .keep_going(request.keep_going)
        .routes(request.routes.clone())
        .input_rank(request.input_rank);
    let launch = with_time_limit(launch, &request)?;

    let ranks = launch.check()?;
    request.hosts.check_room(ranks, &request.placement)?;
    if let Some(nodes) = hosts::allocated_nodes().filter(|&nodes| nodes > 1) {
        say(format_args!(
            "warning: this allocation has {nodes} nodes, but this mpiexec starts every rank on {}. \
             To use them all, start the job with srun --mpi=pmix, Hydra or Open MPI's mpiexec",
            host_name()
        ));
    }
    if request.reports_bindings {
        report_bindings(&binding, ranks as usize)?;
    }
    Ok(report(launch.run()?))
}

/// Checks all that it can, so that one program does not start when another cannot.
fn program(request: &Request, segment: &Segment) -> Result<Program> {
    let (own, global) = (&segment.options, &request.global);
    let ranks = match segment.ranks {
        Some(ranks) => ranks,
        None => match request.placement.ranks()? {
            Some(ranks) => ranks,
            None => request.hosts.slots(segment.appnum).unwrap_or(1),
        },
    };
    let (name, arguments) = segment.command.split_first().expect("a segment has a program");
    let mut program = Program {
        name: name.clone(),
        arguments: arguments.to_vec(),
        ranks,
        directory: own.directory.clone().or_else(|| global.directory.clone()),
        ..Program::default()
    };
    environment::apply(&global.environment, &own.environment, &mut program);
    program.path = program.find(&[&own.folders[..], &global.folders].concat());
    if program.path.is_none() {
        let from = program.directory.as_ref().map(|it| format!(" from {}", it.display()));
        let (name, from) = (name.display(), from.unwrap_or_default());
        return Err(
            format!("cannot start {name}{from}: No such file, or it is not executable").into()
        );
    }
    Ok(program)
}

/// A flag overrules the variables.
fn with_time_limit(launch: Launch, request: &Request) -> Result<Launch> {
    let variable = TIME_LIMITS
        .into_iter()
        .find_map(|name| Some((name, env::var_os(name).filter(|value| !value.is_empty())?)));
    let limit = match (request.time_limit, variable) {
        (Some(limit), _) => limit,
        (None, Some((name, value))) => values::duration(&value)
            .map_err(|cause| format!("{name}={}: {cause}", value.display()))?,
        (None, None) => return Ok(launch),
    };
    Ok(if limit.is_zero() { launch } else { launch.time_limit(limit) })
}

fn report_bindings(binding: &Binding, ranks: usize) -> Result<()> {
    let (cpus, host) = (binding.cpus(ranks)?, host_name());
    for rank in 0..ranks {
        match cpus.get(rank) {
            Some(cpus) => say(format_args!("rank {rank} on {host} is bound to the CPUs {cpus:?}")),
            None => say(format_args!("rank {rank} on {host} is not bound")),
        }
    }
    Ok(())
}
