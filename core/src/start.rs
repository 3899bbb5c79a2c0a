//! Starting and stopping the one instance that `MPI_Init`, sessions and a `Universe` share.
//!
//! Its users are counted, and the last decides how it ends. `MPI_Finalize` and a `Universe` close
//! it. A session leaves it open until the process exits: ranks open and close their sessions at
//! different moments, so no rank can tell that the others have finished with it.

use std::cell::Cell;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use swath_progress::{Context, Members, Unsent};

use crate::collective::derived_context;
use crate::completion::watchdog::Liveness;
use crate::fatal::say;
use crate::handler::Predefined;
use crate::instance::runtime::{Runtime, check_running};
use crate::{Communicator, Error, ErrorClass, ErrorHandler, Result};

/// Finalizing waits this long before it says for what, unless `SWATH_WATCHDOG` is set.
const WARNING_DELAY: Duration = Duration::from_secs(10);

/// How a process is going to use Swath.
pub struct Usage {
    /// Several threads may be in Swath at once.
    pub is_threaded: bool,
    pub has_progress_thread: bool,
    /// What the first two communicators start with, unless they exist already.
    pub handler: ErrorHandler,
}

/// What start-up gives. It lasts as long as the process.
pub struct Started {
    pub runtime: &'static Runtime,
    pub world: Communicator,
    /// The communicator of this rank alone.
    pub alone: Communicator,
    /// Of a spawned job, until [`take_parent`].
    parent: Mutex<Option<Communicator>>,
}

/// Who has finished with the instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    /// `MPI_Finalize`.
    World,
    Session,
    Universe(Unsent),
}

struct Instance {
    /// The latest, which may have been closed.
    started: Option<&'static Started>,
    users: usize,
    /// Those of the users that are sessions.
    sessions: usize,
    has_exit_handler: bool,
    /// The process that started it. A forked copy does not speak for it.
    process: u32,
    has_failed: bool,
    /// Rust's requests and communicators may outlive a `Universe`, and must not meet a new engine.
    has_had_universe: bool,
    /// C has finalized while a `Universe` keeps the instance open, and its sends must still arrive.
    owes_sends: bool,
}

static INSTANCE: Mutex<Instance> = Mutex::new(Instance {
    started: None,
    users: 0,
    sessions: 0,
    has_exit_handler: false,
    process: 0,
    has_failed: false,
    has_had_universe: false,
    owes_sends: false,
});

fn instance() -> MutexGuard<'static, Instance> {
    INSTANCE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn started() -> Option<&'static Started> {
    instance().started
}

fn only_once() -> Error {
    Error::new(ErrorClass::Other, "Swath can be started only once in a process")
}

/// Adds a user. If the instance is not open, this joins the job, and waits for every rank to do so.
///
/// # Safety
/// Unless `usage.is_threaded`, the program's calls into Swath never overlap, up to the next start
/// that is threaded.
pub unsafe fn start(usage: Usage) -> Result<&'static Started> {
    // SAFETY: the caller's promise.
    unsafe { instance().add_user(usage, false) }
}

/// The same for a session. Two sessions of a low level may still be used by two threads at once.
pub(crate) fn start_session() -> Result<&'static Started> {
    let usage =
        Usage { is_threaded: true, has_progress_thread: false, handler: ErrorHandler::Fatal };
    // SAFETY: a threaded start promises nothing.
    unsafe { instance().add_user(usage, true) }
}

/// The same for a `Universe`, of which a process has one.
pub(crate) fn start_universe(has_progress_thread: bool) -> Result<&'static Started> {
    let usage = Usage { is_threaded: true, has_progress_thread, handler: ErrorHandler::Return };
    let mut instance = instance();
    if instance.has_had_universe {
        return Err(only_once());
    }
    // SAFETY: a threaded start promises nothing.
    unsafe { instance.add_user(usage, false) }.inspect(|_| instance.has_had_universe = true)
}

impl Instance {
    /// # Safety
    /// As for [`start`].
    unsafe fn add_user(&mut self, usage: Usage, is_session: bool) -> Result<&'static Started> {
        let started = match self.started.filter(|_| check_running().is_ok()) {
            _ if self.has_failed => return Err(only_once()),
            Some(open) => share(open, &usage)?,
            None if self.has_had_universe => return Err(only_once()),
            // SAFETY: the caller's promise.
            None => unsafe { open(usage) }.inspect_err(|_| self.has_failed = true)?,
        };
        (self.started, self.process) = (Some(started), std::process::id());
        self.count(1, is_session);
        Ok(started)
    }

    fn count(&mut self, change: isize, is_session: bool) {
        self.users = self.users.wrapping_add_signed(change);
        self.sessions = self.sessions.wrapping_add_signed(if is_session { change } else { 0 });
        let only_sessions = self.sessions > 0 && self.sessions == self.users;
        Predefined::get().inspect(|it| it.is_hidden.store(only_sessions, Relaxed));
    }
}

fn share(started: &'static Started, usage: &Usage) -> Result<&'static Started> {
    if usage.is_threaded {
        started.runtime.allow_threads();
    }
    if usage.has_progress_thread {
        started.runtime.start_progress_thread()?;
    }
    Ok(started)
}

/// # Safety
/// As for [`start`].
unsafe fn open(usage: Usage) -> Result<&'static Started> {
    // SAFETY: the caller's promise.
    let runtime = unsafe { crate::instance::join(usage.is_threaded) }?;
    finish_start(runtime, usage).inspect_err(|error| runtime.cluster.give_up(error))
}

fn finish_start(runtime: &'static Runtime, usage: Usage) -> Result<&'static Started> {
    let (engine, rank, ranks) = (runtime.engine, runtime.engine.rank(), runtime.engine.ranks());
    let assemble = |name, context, members, rank| {
        let (handler, heritage) = (usage.handler.clone(), Default::default());
        let made = Communicator::assemble(engine, context, members, rank, handler, heritage);
        made.inspect(|communicator| communicator.set_name(name))
    };
    let world = assemble("world", Context::new(0, 0, 0), Members::consecutive(0, ranks), rank)?;
    let alone = assemble("self", Context::new(rank, 1, 0), Members::consecutive(rank, 1), 0)?;
    let is_hidden = false.into();
    Predefined { world: world.channel().clone(), alone: alone.channel().clone(), is_hidden }
        .install();
    if usage.has_progress_thread || runtime.settings.has_progress_thread {
        runtime.start_progress_thread()?;
    }
    let parent = crate::dynamic::meet_parent(&world)?.into();
    Ok(Box::leak(Box::new(Started { runtime, world, alone, parent })))
}

/// The intercommunicator to the processes that have spawned this job. Only the first call gets it.
pub fn take_parent() -> Option<Communicator> {
    instance().started?.parent.lock().expect("not poisoned").take()
}

/// Takes away a user that [`start`] has added.
pub fn stop(user: User) -> Result<()> {
    let mut guard = instance();
    let Started { runtime, world, .. } = guard.started.expect("a user has started it");
    guard.count(-1, user == User::Session);
    guard.owes_sends |= !matches!(user, User::Universe(_));
    match (user, guard.users) {
        (User::World, 0) => return runtime.finalize_and_wait(),
        (User::Universe(_), 0) if guard.owes_sends => return runtime.finalize(Unsent::Deliver),
        (User::Universe(unsent), 0) => return runtime.finalize(unsent),
        (User::World, _) if !guard.has_had_universe => {
            drop(guard);
            // It fails only if a rank is lost, or has no session and so has closed.
            _ = await_other_ranks(runtime, world);
        }
        (User::Session, 0) => {
            if !std::mem::replace(&mut guard.has_exit_handler, true) {
                // SAFETY: the handler is a function of this library, which is never unloaded.
                unsafe { libc::atexit(close_at_exit) };
            }
            drop(guard);
            deliver_sends(runtime);
        }
        _ => {}
    }
    Ok(())
}

/// What a long wait says, once.
struct Warning(Cell<Option<Instant>>);

impl Warning {
    fn new(runtime: &Runtime) -> Self {
        Self(Instant::now().checked_add(runtime.settings.watchdog.unwrap_or(WARNING_DELAY)).into())
    }

    fn say_if_due(&self, text: impl Display) {
        if self.0.get().is_some_and(|due| Instant::now() > due) {
            self.0.set(None);
            say(text);
        }
    }
}

/// `MPI_Finalize` while a session keeps the instance open. Each rank first waits for the next one,
/// so that only the neighbour of a rank that is missing reports it.
fn await_other_ranks(runtime: &Runtime, world: &Communicator) -> Result<()> {
    let (engine, rank, ranks) = (runtime.engine, runtime.engine.rank(), runtime.engine.ranks());
    // On the world's own context, the barrier would match a collective that another rank is in.
    let context = derived_context(world.channel().context, "finalize");
    let (members, handler) = (Members::consecutive(0, ranks), ErrorHandler::Return);
    let all = Communicator::assemble(engine, context, members, rank, handler, Default::default())?;
    let (previous, next) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let mut sent = all.start_send(Vec::<u8>::new(), previous as usize, 0)?;
    let (channel, warning) = (all.channel(), Warning::new(runtime));
    engine.wait_until(|| {
        let is_over = !matches!(channel.probe(next as i32, 0), Ok(None))
            || Liveness::now(engine).missing_rank(engine, channel, next as i32).is_some();
        if !is_over {
            warning.say_if_due(format_args!(
                "MPI_Finalize is waiting for rank {next} to call it. A session is open, so a wait \
                 for this rank does not fail"
            ));
        }
        is_over
    });
    let has_heard = all.receive(&mut [0_u8; 0], next as usize, 0).is_ok();
    if !has_heard && engine.departures.of(next).is_none_or(|it| it.loss.is_none()) {
        say(format_args!(
            "MPI_Finalize: rank {next} had no session open, so it has left the job. No session \
             reaches it now, and its call lasts until this process exits"
        ));
    }
    _ = sent.wait();
    all.barrier()
}

fn deliver_sends(runtime: &Runtime) {
    let warning = Warning::new(runtime);
    runtime.engine.deliver_sends(|| {
        warning
            .say_if_due("MPI_Session_finalize is waiting for a send that no receive has matched");
        // Another thread may open a session meanwhile, and start sends that nobody matches yet.
        instance().users > 0
    });
}

extern "C" fn close_at_exit() {
    let Ok(mut instance) = INSTANCE.try_lock() else { return };
    // A handler of the program's may yet close a session, and then adds this one again.
    instance.has_exit_handler = false;
    if instance.users == 0
        && instance.process == std::process::id()
        && let Some(runtime) = Runtime::running()
    {
        runtime.finalize(Unsent::Cancel).unwrap_or_else(say);
    }
}
