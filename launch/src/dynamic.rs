//! A rank's way to spawn jobs and to publish names.
//!
//! A process that no launcher started runs Swath's launcher itself, on threads. It then ends as that
//! launcher would: after its spawned jobs, and with the status of their first failure.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, Once, OnceLock};

use rustix::process::{Pid, getpid};

use crate::error::Error;
use crate::launcher::{Jobs, Launch, Place, Program};
use crate::pmi::{Command, Job, Launcher, Spawn, flush_output_then};
use crate::topology::{ThisHost, host_name};

impl Job {
    pub fn launcher(&mut self) -> &mut dyn Launcher {
        self.outside_launcher().unwrap_or_else(|| {
            // Start-up comes here, so this runs after the program's handlers, which may finalize.
            static ONCE: Once = Once::new();
            // SAFETY: the handler is a function of this library, which is never unloaded.
            ONCE.call_once(|| _ = unsafe { libc::atexit(await_spawned_jobs) });
            Box::leak(Box::new(InProcess))
        })
    }

    /// How many processes can usefully run, this job's included.
    pub fn universe_size(&mut self) -> u32 {
        let given = env::var("MPIEXEC_UNIVERSE_SIZE").ok().and_then(|it| it.trim().parse().ok());
        let size = given.or_else(|| match self.launcher().is_swath() {
            true => self.launcher_cpus().try_into().ok(),
            false => self.launcher().universe_size(),
        });
        size.unwrap_or(0).max(self.size())
    }

    /// Checks a command and finds its executable, which may be in `folders`.
    pub fn resolve(&mut self, mut command: Command, folders: &[PathBuf]) -> Result<Command, Error> {
        let is_swath = self.launcher().is_swath();
        let hosts = command.hosts.iter().flat_map(|list| list.split(','));
        let mut names = hosts.map(|host| ThisHost::split_slots(host.trim()).0.to_lowercase());
        let elsewhere = names.find(|name| !ThisHost::describe().is_named(name));
        if let Some(name) = elsewhere.as_ref().filter(|_| is_swath) {
            let own = host_name();
            let cause = "and this launcher starts ranks on no other";
            return Err(Error::new(format!("{name:?} is not this host, {own}, {cause}")));
        }
        let here = env::current_dir().unwrap_or_default();
        command.directory = here.join(&command.directory).components().collect();
        let folders = Vec::from_iter(folders.iter().map(|folder| here.join(folder)));
        let find = |directory: &PathBuf| {
            Program { directory: Some(directory.clone()), ..Program::of(command.clone()) }
                .find(&folders)
        };
        let (name, directory) = (command.name.display(), command.directory.display());
        // Other launchers would end the whole job for these mistakes.
        command.path = match [&command.directory, &here].into_iter().find_map(find) {
            found if elsewhere.is_some() => found.unwrap_or(command.name.clone().into()),
            _ if !command.directory.is_dir() => {
                return Err(Error::new(format!(
                    "cannot start {name}: {directory} is not a directory"
                )));
            }
            Some(path) if Program::is_executable(&path) => path,
            _ => {
                return Err(Error::new(format!(
                    "cannot start {name}: No such file, or it is not executable"
                )));
            }
        };
        if is_swath {
            command.environment.splice(..0, env::vars_os());
        }
        Ok(command)
    }
}

/// This process's place as the first job of its own launcher.
static PLACE: LazyLock<Place> = LazyLock::new(|| Jobs::begin(Launch::new("", 1)));
/// The process that has spawned. A forked copy has no launcher's threads to wait for.
static SPAWNER: OnceLock<Pid> = OnceLock::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static FAILED_SPAWNS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

struct InProcess;

impl Launcher for InProcess {
    fn is_swath(&self) -> bool {
        true
    }

    fn spawn(&mut self, spawn: &Spawn) -> Result<(), Error> {
        SPAWNER.get_or_init(getpid);
        let parent = spawn.parent.clone();
        PLACE.spawn(spawn.clone(), move |cause| match cause {
            Some(cause) => {
                _ = FAILED_SPAWNS.lock().expect("not poisoned").insert(parent.clone(), cause)
            }
            None if PLACE.ending().is_some() && !IS_EXITING.load(SeqCst) => {
                let status = report();
                // SAFETY: ends the process. Exit handlers are skipped because they may call back in.
                flush_output_then(move || unsafe { libc::_exit(status) })
            }
            None => {}
        });
        Ok(())
    }

    fn spawn_failure(&mut self, parent: &str) -> Option<String> {
        FAILED_SPAWNS.lock().expect("not poisoned").remove(parent)
    }

    fn parent(&mut self) -> Result<Option<String>, Error> {
        Ok(None)
    }

    fn set_connected(&mut self, is_connected: bool) -> Result<(), Error> {
        PLACE.set_connected(is_connected);
        Ok(())
    }

    fn publish(&mut self, name: &str, value: &str) -> Result<bool, Error> {
        Ok(PLACE.jobs.names.publish(name, value))
    }

    fn look_up(&mut self, name: &str) -> Result<Option<String>, Error> {
        Ok(PLACE.jobs.names.look_up(name))
    }

    fn unpublish(&mut self, name: &str) -> Result<bool, Error> {
        Ok(PLACE.jobs.names.unpublish(name))
    }
}

/// Prints the first failure of the spawned jobs, and returns its status.
fn report() -> i32 {
    // Several jobs may end at once, and the first takes the outcome.
    static STATUS: OnceLock<u8> = OnceLock::new();
    let status = STATUS.get_or_init(|| {
        let outcome = PLACE.jobs.outcome();
        if let Some(failure) = outcome.failure {
            let _ = io::stderr().write_all(format!("swath: {failure}\n").as_bytes());
        }
        outcome.status
    });
    (*status).into()
}

extern "C" fn await_spawned_jobs() {
    if SPAWNER.get() != Some(&getpid()) {
        return;
    }
    IS_EXITING.store(true, SeqCst);
    // Finalizing has disconnected this process. If it has not finalized, it takes its jobs along.
    PLACE.end_dependents();
    PLACE.jobs.await_spawned_jobs();
    if let status @ 1.. = report() {
        // SAFETY: the C library then runs the remaining handlers, and exits with this status.
        unsafe { libc::exit(status) }
    }
}
