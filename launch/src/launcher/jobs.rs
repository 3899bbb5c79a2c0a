//! The jobs of one launcher: the first, and those that ranks spawn. Each spawned job runs as the
//! first does, on a thread of its own.
//!
//! The jobs share their names and their first failure. A job that fails before it has started only
//! fails its spawn. One that fails later ends those that are connected, if it is connected itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};

use super::events::{Failure, Notifier};
use super::{Launch, Outcome};
use crate::pmi::{Names, Spawn};
use crate::signals;

/// The number of the first job.
pub(crate) const FIRST: u32 = 0;

pub(crate) struct Jobs {
    /// What spawned jobs are started like.
    model: Launch,
    pub(crate) names: Arc<Names>,
    state: Mutex<State>,
    /// Tells of the end of a spawned job.
    has_ended: Condvar,
}

struct State {
    /// The first job, and the spawned ones that have not ended.
    members: BTreeMap<u32, Member>,
    last_number: u32,
    first_failure: Option<Failure>,
    /// No more jobs are started.
    is_ending: bool,
    captured: String,
}

#[derive(Default)]
struct Member {
    /// The job that is waiting for this one to start.
    starter: Option<u32>,
    is_connected: bool,
    /// It is to end, by this signal.
    ending: Option<Signal>,
    notifier: Option<Notifier>,
    /// The process group of its ranks, while that exists.
    group: Option<Pid>,
}

impl Member {
    fn end(&mut self, signal: Signal) {
        if self.ending.is_none() {
            self.ending = Some(signal);
            self.notifier.iter().for_each(Notifier::wake);
        }
    }
}

/// One job's place among them.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) number: u32,
}

impl Jobs {
    /// Returns the place of the first job.
    pub(crate) fn begin(model: Launch) -> Place {
        let members = [(FIRST, Member::default())].into();
        let (first_failure, is_ending, captured) = Default::default();
        let state =
            State { members, last_number: FIRST, first_failure, is_ending, captured }.into();
        let jobs = Self { model, names: Arc::default(), state, has_ended: Condvar::new() };
        Place { jobs: Arc::new(jobs), number: FIRST }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    pub(super) fn has_spawned_jobs(&self) -> bool {
        self.state().members.len() > 1
    }

    pub(crate) fn await_spawned_jobs(&self) {
        drop(self.has_ended.wait_while(self.state(), |state| state.members.len() > 1));
    }

    /// Keeps the first failure. One with status 0 is only a warning, and gives way.
    pub(super) fn record(&self, failure: Failure) {
        let first = &mut self.state().first_failure;
        let weight = |it: &Failure| (it.status != 0, it.status == 0 && it.message.is_some());
        if first.as_ref().is_none_or(|first| weight(first) < weight(&failure)) {
            *first = Some(failure);
        }
    }

    pub(super) fn overrule(&self, failure: Failure) {
        self.state().first_failure = Some(failure);
    }

    pub(crate) fn outcome(&self) -> Outcome {
        let mut state = self.state();
        let Failure { status, message } = state.first_failure.take().unwrap_or_default();
        Outcome { status, failure: message, output: std::mem::take(&mut state.captured) }
    }

    pub(super) fn capture(&self, output: &str) {
        self.state().captured.push_str(output);
    }

    pub(super) fn end_all(&self, signal: Signal) {
        let mut state = self.state();
        state.is_ending = true;
        state.members.values_mut().for_each(|member| member.end(signal));
    }

    pub(super) fn signal_spawned_jobs(&self, signal: Signal) {
        for group in self.state().members.range(FIRST + 1..).filter_map(|(_, it)| it.group) {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Place {
    fn with_member<T>(&self, act: impl FnOnce(&mut Member) -> T) -> T {
        act(self.jobs.state().members.get_mut(&self.number).expect("a job leaves last"))
    }

    pub(super) fn set_notifier(&self, notifier: Notifier) {
        self.with_member(|member| member.notifier = Some(notifier));
    }

    pub(super) fn set_group(&self, group: Option<Pid>) {
        self.with_member(|member| member.group = group);
    }

    pub(crate) fn set_connected(&self, is_connected: bool) {
        self.with_member(|member| member.is_connected = is_connected);
    }

    pub(super) fn set_started(&self) {
        self.with_member(|member| member.starter = None);
    }

    pub(super) fn has_started(&self) -> bool {
        self.with_member(|member| member.starter.is_none())
    }

    /// The signal by which another job's failure, or the launcher's, is to end this job.
    pub(crate) fn ending(&self) -> Option<Signal> {
        self.with_member(|member| member.ending)
    }

    /// This job is ending before its time, and with it those that depend on it.
    pub(crate) fn end_dependents(&self) {
        let is_connected = self.with_member(|it| it.is_connected && it.starter.is_none());
        for (_, other) in self.jobs.state().members.iter_mut().filter(|it| *it.0 != self.number) {
            if other.starter.map_or(is_connected && other.is_connected, |it| it == self.number) {
                other.end(Signal::TERM);
            }
        }
    }

    /// Starts a job. Once none of its processes is left, `on_end` gets the cause if it never started.
    pub(crate) fn spawn(
        &self,
        spawn: Spawn,
        on_end: impl Fn(Option<String>) + Clone + Send + 'static,
    ) {
        let mut state = self.jobs.state();
        if state.is_ending {
            drop(state);
            return on_end(Some("the launcher is ending".into()));
        }
        state.last_number += 1;
        let place = Self { jobs: self.jobs.clone(), number: state.last_number };
        state
            .members
            .insert(place.number, Member { starter: Some(self.number), ..Member::default() });
        drop(state);
        // Each job reserves descriptors only for itself.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        let (own_place, own_end) = (place.clone(), on_end.clone());
        let run = move || {
            own_end(own_place.run_spawned(spawn));
            own_place.leave();
        };
        if let Err(cause) = signals::spawn(run) {
            on_end(Some(format!("cannot start a thread: {cause}")));
            place.leave();
        }
    }

    /// Returns why the job never started, if so.
    fn run_spawned(&self, spawn: Spawn) -> Option<String> {
        let ended = self.jobs.model.for_spawn(spawn, self.number).run_at(self);
        let failure =
            ended.unwrap_or_else(|error| Failure { status: 1, message: Some(error.to_string()) });
        if self.has_started() {
            self.jobs.record(failure);
            return None;
        }
        let status = failure.status;
        Some(
            failure
                .message
                .unwrap_or(format!("it aborted with status {status} before it had started")),
        )
    }

    fn leave(&self) {
        let mut state = self.jobs.state();
        state.members.remove(&self.number);
        state.members[&FIRST].notifier.iter().for_each(Notifier::wake);
        self.jobs.has_ended.notify_all();
    }
}
