//! Watches a running job and decides when it ends. The first failure gives the job's status.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::process::{getpgid, getpid, kill_process, waitid, waitpid};

use super::events::{Failure, Notifier, poll_until};
use super::group::Group;
use super::jobs::{FIRST, Place};
use crate::pmi::{Fatal, Server, Spawner};
use crate::signals::{self, Signals};
use crate::topology::host_name;

/// After a rank fails before it has initialised, the others get this long to print why and exit.
const TERM_DELAY: Duration = Duration::from_millis(300);

/// After a rank fails that has finalized, the others get this long to finalize too.
const FINALIZE_DELAY: Duration = Duration::from_secs(5);

/// The time from SIGTERM to SIGKILL.
const KILL_DELAY: Duration = Duration::from_millis(700);

/// After a clean end, children that hold the ranks' output, such as filters, get this long to end.
const CHILDREN_DELAY: Duration = Duration::from_secs(5);

/// The status that timeout(1) uses.
const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Failed { terminate: Instant },
    Terminated { kill: Instant },
    Killed,
}

/// Who asked for a spawn, its parent, and why it failed.
type FailedSpawn = (Spawner, String, String);

pub(super) struct Supervisor {
    place: Place,
    failed_spawns: (Sender<FailedSpawn>, Receiver<FailedSpawn>),
    group: Group,
    signals: Option<Signals>,
    server: Server,
    /// `None` once reaped.
    ranks: Vec<Option<Child>>,
    /// Woken when a rank has exited, its output cannot be written, or another job has news.
    notifier: Notifier,
    time_limit: Option<Instant>,
    phase: Phase,
    first_failure: Option<Failure>,
}

impl Supervisor {
    pub(super) fn new(
        place: Place,
        group: Group,
        server: Server,
        signals: Option<Signals>,
        notifier: Notifier,
        time_limit: Option<Instant>,
    ) -> Self {
        place.set_notifier(notifier.clone());
        place.set_group(Pid::from_raw(group.id()));
        Self {
            place,
            failed_spawns: channel(),
            group,
            signals,
            server,
            ranks: Vec::new(),
            notifier,
            time_limit,
            phase: Phase::Running,
            first_failure: None,
        }
    }

    pub(super) fn group(&self) -> &Group {
        &self.group
    }

    pub(super) fn add(&mut self, child: Child, socket: UnixStream, appnum: u32) -> io::Result<()> {
        let (process, notifier) = (Pid::from_child(&child), self.notifier.clone());
        self.ranks.push(Some(child));
        self.server.add(socket, appnum);
        if self.signals.is_none() {
            // SIGCHLD belongs to the caller, and a pidfd for each rank would cost a descriptor.
            signals::spawn(move || {
                let _ = waitid(WaitId::Pid(process), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
                notifier.wake();
            })?;
        }
        Ok(())
    }

    /// Returns how the job ended, which is status 0 if nothing failed. `pipes` are the read ends of
    /// the ranks' output.
    pub(super) fn run(mut self, mut pipes: Vec<Arc<OwnedFd>>) -> io::Result<Failure> {
        self.notifier.wake(); // it may have been told to end already
        while self.ranks.iter().any(Option::is_some) {
            self.step(&mut Vec::new(), self.deadline())?;
            self.check_fence();
            self.check_deadline();
        }
        let deadline = Instant::now() + CHILDREN_DELAY;
        while self.first_failure.is_none() && !pipes.is_empty() {
            if Instant::now() >= deadline {
                let message = format!(
                    "warning: killed the ranks' children, which still held their output \
                     {CHILDREN_DELAY:?} after the job's end"
                );
                self.record(0, Some(message));
            }
            self.step(&mut pipes, Some(deadline))?;
        }
        while self.place.number == FIRST && self.place.jobs.has_spawned_jobs() {
            self.step(&mut Vec::new(), self.time_limit)?;
            if self.time_limit.is_some_and(|limit| Instant::now() >= limit) {
                self.time_out("spawned jobs".into());
            }
        }
        Ok(self.first_failure.take().unwrap_or_default())
    }

    /// Sleeps until something happens, and handles it. Drops those `pipes` that have no writer.
    fn step(&mut self, pipes: &mut Vec<Arc<OwnedFd>>, deadline: Option<Instant>) -> io::Result<()> {
        let (ranks, mut watched): (Vec<_>, Vec<_>) = self.server.interests().unzip();
        // With no flags, only a hang-up is reported, however much is still to be read.
        watched.extend(pipes.iter().map(|pipe| PollFd::new(pipe, PollFlags::empty())));
        watched.push(PollFd::new(&self.notifier, PollFlags::IN));
        watched.extend(self.signals.iter().map(|signals| PollFd::new(signals, PollFlags::IN)));
        poll_until(&mut watched, deadline)?;
        let ready: Vec<_> = watched.iter().map(|it| !it.revents().is_empty()).collect();
        let mut hung_up = ready[ranks.len()..].iter();
        pipes.retain(|_| hung_up.next() == Some(&false));

        let mut exited = self.notifier.was_woken();
        while let Some(signal) = self.signals.as_ref().and_then(Signals::pending) {
            exited |= signal == Signal::CHILD;
            self.forward(signal);
        }
        // Deaths come first, since they are the cause of any abort that arrives with them.
        if exited {
            self.reap()?;
        }
        let requests = ranks.into_iter().zip(ready).filter(|(_, ready)| *ready);
        requests.for_each(|(rank, _)| self.serve(rank));
        if let Some(Failure { status, message }) = self.notifier.failure() {
            self.record(status, message);
            self.place.jobs.end_all(Signal::TERM);
        }
        for (spawner, parent, cause) in self.failed_spawns.1.try_iter() {
            self.server.announce_failed_spawn(spawner, &parent, &cause);
        }
        if let Some(signal) = self.place.ending() {
            // The deaths that follow are no failures of their own.
            self.first_failure.get_or_insert_default();
            self.terminate(signal);
        }
        Ok(())
    }

    fn serve(&mut self, rank: usize) {
        let was_connected = self.server.is_connected(rank);
        let served = self.server.serve(rank);
        if self.server.is_connected(rank) != was_connected {
            self.place.set_connected((0..self.ranks.len()).any(|it| self.server.is_connected(it)));
            if self.first_failure.is_none() && self.server.have_all_connected() {
                self.place.set_started();
            }
        }
        for (spawner, spawn) in self.server.spawns.drain(..) {
            let (failed, notifier) = (self.failed_spawns.0.clone(), self.notifier.clone());
            let parent = spawn.parent.clone();
            self.place.spawn(spawn, move |cause| {
                // If this job has ended, nobody is waiting.
                let _ = cause.map(|cause| failed.send((spawner, parent.clone(), cause)));
                notifier.wake();
            });
        }
        match served {
            Ok(()) => return,
            Err(Fatal::Abort(status)) => self.record(status, None),
            Err(Fatal::Violation(what)) => self.record(1, Some(about_rank(rank, &what))),
        }
        self.terminate(Signal::TERM);
    }

    fn reap(&mut self) -> io::Result<()> {
        for rank in 0..self.ranks.len() {
            let Some(child) = &mut self.ranks[rank] else { continue };
            let ended = match child.try_wait() {
                // A program that runs this launcher itself may have taken the status.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::CHILD) => {
                    Some(ExitStatus::default())
                }
                other => other?,
            };
            if let Some(status) = ended {
                self.ranks[rank] = None;
                self.serve(rank);
                self.handle_exit(rank, status);
            }
        }
        if self.place.number == FIRST && getpid().is_init() {
            self.reap_orphans();
        }
        Ok(())
    }

    /// As PID 1, the launcher inherits every process whose parent has died.
    fn reap_orphans(&self) {
        let children = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        for child in children.split_whitespace().filter_map(|it| Pid::from_raw(it.parse().ok()?)) {
            if self.processes().all(|rank| rank != child) {
                let _ = waitpid(Some(child), WaitOptions::NOHANG);
            }
        }
    }

    fn handle_exit(&mut self, rank: usize, exit: ExitStatus) {
        let has_started = self.place.has_started();
        let (status, what) = match (exit.signal(), exit.code().unwrap_or(0) as u8) {
            (Some(signal), _) => {
                (128 + signal as u8, format!("was killed by {}", signals::describe(signal)))
            }
            (None, 0) if self.server.is_joined(rank) => (1, "exited without finalizing".into()),
            (None, 0) if has_started => return,
            (None, status) => (status, format!("exited with status {status}")),
        };
        let when = if has_started { "" } else { " before it had started MPI" };
        self.record(status, Some(about_rank(rank, &format!("{what}{when}"))));
        if !has_started {
            self.terminate(Signal::TERM);
        } else if self.server.keep_going {
            if self.server.is_joined(rank) {
                self.server.announce_death(rank, &format!("it {what} on {}", host_name()));
            }
        } else if exit.signal().is_some() || self.server.is_joined(rank) {
            self.terminate(Signal::TERM);
        } else if let Phase::Running = self.phase {
            let delay = if self.server.has_finalized(rank) { FINALIZE_DELAY } else { TERM_DELAY };
            let at = Instant::now() + delay;
            self.phase = Phase::Failed { terminate: self.time_limit.unwrap_or(at).min(at) };
        }
    }

    fn check_fence(&mut self) {
        let Phase::Running = self.phase else { return };
        let gone = self.server.awaited().find(|&rank| self.ranks[rank].is_none());
        if let Some(rank) = gone {
            let what = "exited without joining the job, while other ranks wait for it";
            self.record(1, Some(about_rank(rank, what)));
            self.terminate(Signal::TERM);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running => self.time_limit,
            Phase::Failed { terminate: at } | Phase::Terminated { kill: at } => Some(at),
            Phase::Killed => None,
        }
    }

    fn check_deadline(&mut self) {
        if self.deadline().is_none_or(|deadline| Instant::now() < deadline) {
            return;
        }
        match self.phase {
            Phase::Running => self.time_out(format!("ranks {:?}", Vec::from_iter(self.living()))),
            // Ranks that have finalized wait for no other, and may be writing their results.
            Phase::Failed { .. } if self.living().all(|rank| self.server.has_finalized(rank)) => {
                self.phase = Phase::Running;
            }
            Phase::Failed { .. } => self.terminate(Signal::TERM),
            Phase::Terminated { .. } | Phase::Killed => {
                self.signal(Signal::KILL);
                self.phase = Phase::Killed;
            }
        }
    }

    /// The time limit is reported in place of a death that the job was meant to survive.
    fn time_out(&mut self, left: String) {
        let message = format!("the time limit passed with {left} still running");
        self.time_limit = None;
        self.place.jobs.overrule(Failure { status: TIMED_OUT, message: Some(message) });
        self.place.jobs.end_all(Signal::TERM);
    }

    fn forward(&mut self, signal: Signal) {
        match signal {
            Signal::CHILD => {}
            Signal::USR1 | Signal::USR2 | Signal::CONT | Signal::TSTP => {
                self.signal(signal);
                self.place.jobs.signal_spawned_jobs(signal);
                if signal == Signal::TSTP {
                    let _ = kill_process(getpid(), Signal::STOP);
                }
            }
            _ => {
                let message = format!("ended the job on {}", signals::describe(signal.as_raw()));
                self.place.jobs.record(Failure {
                    status: 128 + signal.as_raw() as u8,
                    message: Some(message),
                });
                self.place.jobs.end_all(signal);
            }
        }
    }

    fn record(&mut self, status: u8, message: Option<String>) {
        if self.first_failure.is_some() {
            return;
        }
        let mut failure = Failure { status, message };
        if self.place.has_started() {
            if let (number @ 1.., Some(message)) = (self.place.number, &mut failure.message) {
                *message = format!("in spawned job {number}, {message}");
            }
            self.place.jobs.record(failure.clone());
        }
        self.first_failure = Some(failure);
    }

    fn terminate(&mut self, signal: Signal) {
        if let Phase::Running | Phase::Failed { .. } = self.phase {
            self.place.end_dependents();
            self.signal(signal);
            self.phase = Phase::Terminated { kill: Instant::now() + KILL_DELAY };
        }
    }

    /// Reaches each process once, a rank that has left the group included.
    fn signal(&self, signal: Signal) {
        self.group.signal(signal);
        for rank in self.processes() {
            if getpgid(Some(rank)).is_ok_and(|group| group.as_raw_pid() != self.group.id()) {
                let _ = rustix::process::kill_process_group(rank, signal);
            }
        }
    }

    fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(|&rank| self.ranks[rank].is_some())
    }

    fn processes(&self) -> impl Iterator<Item = Pid> {
        self.ranks.iter().flatten().map(Pid::from_child)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.place.set_group(None);
        self.signal(Signal::KILL);
        for rank in self.processes() {
            let _ = retry_on_intr(|| waitpid(Some(rank), WaitOptions::empty()));
        }
    }
}

fn about_rank(rank: usize, what: &str) -> String {
    format!("rank {rank} on {} {what}", host_name())
}
