//! The local launcher: starts ranks on this host, serves them PMI-1, and ends them together.

mod events;
mod group;
mod input;
mod jobs;
mod output;
mod program;
mod supervisor;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::error::{Context, Error};
use crate::pmi::{Server, Spawn};
use crate::signals::Signals;
use crate::topology::Binding;
use events::{Failure, Notifier};
use group::Group;
pub(crate) use jobs::{Jobs, Place};
use output::Forwarder;
pub use output::{Pattern, Route, Routes};
pub use program::Program;
use supervisor::Supervisor;

/// The launcher holds a rank's PMI socket and its two output pipes.
const DESCRIPTORS_PER_RANK: u64 = 3;
const DESCRIPTORS_IN_RESERVE: u64 = 16;

/// Where the ranks' output goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// By the job's [`Routes`], in whole lines.
    Lines,
    /// The ranks write to the launcher's streams themselves, and can tell a terminal.
    Inherit,
    /// Into [`Outcome::output`], in whole lines. No rank gets the launcher's input.
    Capture,
}

/// How a job ended.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// That of the first failure: an exit status, or 128 plus a signal.
    pub status: u8,
    /// The first failure or a warning, for the caller to print. A rank that aborts prints its own.
    pub failure: Option<String>,
    pub output: String,
}

/// A job to start on this host.
#[derive(Debug, Clone)]
pub struct Launch {
    /// Never empty.
    programs: Vec<Program>,
    binding: Binding,
    keep_going: bool,
    take_signals: bool,
    input_rank: Option<u32>,
    output: Output,
    routes: Routes,
    time_limit: Option<Duration>,
    /// Is given each program that a rank spawns.
    prepare_spawned: fn(&mut Program),
    /// Of a spawned job.
    parent: Option<String>,
}

impl Launch {
    pub fn new(program: impl Into<OsString>, ranks: u32) -> Self {
        Self::of(Program { name: program.into(), ranks, ..Program::default() })
    }

    pub fn of(program: Program) -> Self {
        Self {
            programs: vec![program],
            binding: Binding::default(),
            keep_going: false,
            take_signals: false,
            input_rank: Some(0),
            output: Output::Lines,
            routes: Routes::default(),
            time_limit: None,
            prepare_spawned: |_| {},
            parent: None,
        }
    }

    /// Adds a program, which gets the next ranks and the next `MPI_APPNUM`.
    pub fn and(mut self, program: Program) -> Self {
        self.programs.push(program);
        self
    }

    /// Adds arguments to the last program.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let last = self.programs.last_mut().expect("a job has a program");
        last.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable in every program.
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.with_variable((name.into(), Some(value.into())))
    }

    pub fn env_remove(self, name: impl Into<OsString>) -> Self {
        self.with_variable((name.into(), None))
    }

    fn with_variable(mut self, variable: (OsString, Option<OsString>)) -> Self {
        self.programs.iter_mut().for_each(|program| program.environment.push(variable.clone()));
        self
    }

    /// Whether each rank is bound to a share of the caller's CPUs, as it is by default.
    pub fn bind(self, bind: bool) -> Self {
        self.binding(if bind { Binding::Shares } else { Binding::None })
    }

    pub fn binding(self, binding: Binding) -> Self {
        Self { binding, ..self }
    }

    /// Whether the other ranks are told of a death and live on. An abort still ends them.
    pub fn keep_going(self, keep_going: bool) -> Self {
        Self { keep_going, ..self }
    }

    /// Passes the process's signals on to the ranks. For a caller with no other thread.
    pub fn take_signals(self) -> Self {
        Self { take_signals: true, ..self }
    }

    pub fn output(self, output: Output) -> Self {
        Self { output, ..self }
    }

    pub fn routes(self, routes: Routes) -> Self {
        Self { routes, ..self }
    }

    /// Which rank gets the caller's standard input. The default is rank 0.
    pub fn input_rank(self, input_rank: Option<u32>) -> Self {
        Self { input_rank, ..self }
    }

    /// Past this, the job ends with status 124.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// Sets what may change each program that a rank spawns.
    pub fn prepare_spawned(self, prepare_spawned: fn(&mut Program)) -> Self {
        Self { prepare_spawned, ..self }
    }

    /// Runs the job and those that it spawns to their end, and leaves none of their processes.
    pub fn run(&self) -> Result<Outcome, Error> {
        let place = Jobs::begin(self.clone());
        let ended = self.run_at(&place).inspect_err(|_| place.jobs.end_all(Signal::TERM));
        place.jobs.await_spawned_jobs();
        place.jobs.record(ended?);
        Ok(place.jobs.outcome())
    }

    /// The spawned job with this number. Its ranks are not bound, since the CPUs are shared out.
    fn for_spawn(&self, Spawn { parent, commands }: Spawn, number: u32) -> Self {
        let mut programs = Vec::from_iter(commands.into_iter().map(Program::of));
        programs.iter_mut().for_each(self.prepare_spawned);
        let (keep_going, output, routes) =
            (self.keep_going, self.output, self.routes.for_job(number));
        let like_this = Self { programs, keep_going, output, routes, ..Self::new("", 1) };
        Self { parent: Some(parent), ..like_this }
            .bind(false)
            .input_rank(None)
            .env("PMI_SPAWNED", "1")
    }

    /// Returns how this job ended, which is status 0 if nothing failed.
    fn run_at(&self, place: &Place) -> Result<Failure, Error> {
        let size = self.check()?;
        let deadline = self.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let cpus = self.binding.cpus(size as usize)?;
        let notifier = Notifier::new().cannot("watch the ranks")?;
        let is_captured = self.output == Output::Capture;
        let mut forwarder = Forwarder::new(size, &self.routes, is_captured, notifier.clone())?;
        let signals = self.take_signals.then(Signals::take).transpose().cannot("take signals")?;
        let group = Group::new().cannot("make a process group")?;
        let server = Server::new(self.keep_going, place.jobs.names.clone(), self.parent.clone());
        let mut supervisor =
            Supervisor::new(place.clone(), group, server, signals, notifier.clone(), deadline);

        let programs = self.programs.iter().zip(0..);
        let programs = programs.flat_map(|it| std::iter::repeat_n(it, it.0.ranks as usize));
        for ((program, appnum), rank) in programs.zip(0..) {
            let cpus = cpus.get(rank as usize).map(Vec::as_slice);
            let mut start = || {
                let (mut child, socket) =
                    self.spawn(program, rank, size, cpus, supervisor.group())?;
                forwarder.add(rank, &mut child);
                let terminal_input = child.stdin.take();
                supervisor.add(child, socket, appnum)?;
                terminal_input.map_or(Ok(()), input::relay)
            };
            start().cannot(format_args!("start {}", program.name.display()))?;
        }
        let pipes = forwarder.pipes().cloned().collect();
        let forwarding = forwarder.start().cannot("forward the ranks' output")?;
        let ended = supervisor.run(pipes).cannot("watch the ranks")?;
        place.jobs.capture(&forwarding.finish());
        // Writing can fail after the last rank has exited.
        Ok(notifier.failure().filter(|_| ended.status == 0).unwrap_or(ended))
    }

    /// Refuses a job that cannot start, and returns its number of ranks.
    pub fn check(&self) -> Result<u32, Error> {
        if self.programs.iter().any(|program| program.ranks == 0) {
            return Err(Error::new("a job needs at least one rank"));
        }
        let size: u64 = self.programs.iter().map(|program| u64::from(program.ranks)).sum();
        let only_rank = self.routes.only_rank.filter(|_| self.parent.is_none());
        let mut named = self.input_rank.into_iter().chain(only_rank);
        if let Some(rank) = named.find(|&rank| u64::from(rank) >= size) {
            return Err(Error::new(format!("a job of {size} ranks has no rank {rank}")));
        }
        self.reserve_descriptors(size)?;
        size.try_into().cannot("count the ranks")
    }

    fn reserve_descriptors(&self, ranks: u64) -> Result<(), Error> {
        let files = self.routes.stdout.file.iter().chain(&self.routes.stderr.file).count() as u64;
        let needed = ranks * (DESCRIPTORS_PER_RANK + files) + DESCRIPTORS_IN_RESERVE;
        let limit = getrlimit(Resource::Nofile);
        if limit.current.is_none_or(|current| needed <= current) {
            return Ok(());
        }
        setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit }).map_err(|_| {
            Error::new(format!("{ranks} ranks need {needed} open files: raise `ulimit -n`"))
        })
    }

    /// Returns the rank's process, and the launcher's end of its PMI socket.
    fn spawn(
        &self,
        program: &Program,
        rank: u32,
        size: u32,
        cpus: Option<&[usize]>,
        group: &Group,
    ) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = program.command(rank, size, &theirs);
        let is_reader = self.input_rank == Some(rank) && self.output != Output::Capture;
        command.process_group(group.id());
        command.stdin(if is_reader { input::for_reader() } else { Stdio::null() });
        if self.output != Output::Inherit {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        Ok((program::spawn(command, theirs, cpus)?, ours))
    }
}
