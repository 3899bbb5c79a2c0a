//! One of a job's programs, and how a rank of it is started.

use std::env;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid};
use rustix::thread::sched_setaffinity;

use crate::pmi::{self, IDENTITY};
use crate::signals;
use crate::topology::cpu_set;

/// Scripts choose a GPU or a CPU by these variables of Hydra and Open MPI. On one host they equal
/// the rank and the size.
const RANK_VARIABLES: [&str; 4] =
    ["PMI_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"];
const SIZE_VARIABLES: [&str; 3] = ["PMI_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"];

/// Programs such as mpi4py take these for proof that Open MPI launched them.
const OPEN_MPI_IDENTITY: [&str; 2] = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"];

/// Without these, runtimes that bypass C's `stdout` would lose buffered lines in a crash.
const UNBUFFERED: [(&str, &str); 2] =
    [("GFORTRAN_UNBUFFERED_PRECONNECTED", "y"), ("PYTHONUNBUFFERED", "1")];

/// The variables that would tell a rank that it belongs to the job around its launcher.
fn outer_job() -> impl Iterator<Item = &'static str> {
    let of_pmi = IDENTITY.into_iter().filter(|name| name.starts_with("PMI"));
    of_pmi.chain(OPEN_MPI_IDENTITY).chain(["PMI_SPAWNED"])
}

/// A program, and the consecutive ranks that run it.
#[derive(Debug, Clone, Default)]
pub struct Program {
    /// As the user wrote it, and as the program gets it in `argv[0]`.
    pub name: OsString,
    /// The executable, if `name` is not to be searched for in `PATH`.
    pub path: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    pub ranks: u32,
    /// The working directory, from which a relative path to the executable also starts.
    pub directory: Option<PathBuf>,
    /// The launcher's own variables are not passed on.
    pub clears_environment: bool,
    /// Variables to set or to remove, in order.
    pub environment: Vec<(OsString, Option<OsString>)>,
}

impl Program {
    /// A spawned program. The variables that tell its parent who it is are left out.
    pub(crate) fn of(command: pmi::Command) -> Self {
        let pmi::Command { name, path, arguments, ranks, directory, environment, .. } = command;
        let of_a_rank = [&RANK_VARIABLES[..], &SIZE_VARIABLES, &["PWD"]].concat();
        let of_a_rank = Vec::from_iter(of_a_rank.into_iter().chain(outer_job()));
        let kept =
            environment.into_iter().filter(|(name, _)| of_a_rank.iter().all(|it| it != name));
        let environment = kept.map(|(name, value)| (name, Some(value))).collect();
        let (path, directory) = (Some(path), Some(directory));
        Self { name, path, arguments, ranks, directory, clears_environment: true, environment }
    }

    /// The file that the name stands for. This searches `folders`, then `PATH`, and last the ranks'
    /// working directory, as Open MPI does. Relative paths start from that directory.
    pub fn find(&self, folders: &[PathBuf]) -> Option<PathBuf> {
        let directory = self.directory.as_deref().unwrap_or(Path::new(""));
        if self.name.as_encoded_bytes().contains(&b'/') {
            return Some(directory.join(&self.name)).filter(|path| path.exists());
        }
        let path = self.variable("PATH").or_else(|| env::var_os("PATH"));
        let path = path.unwrap_or_else(|| "/usr/bin:/bin".into());
        let folders = folders.iter().cloned().chain(env::split_paths(&path)).chain([".".into()]);
        let mut paths = folders.map(|folder| directory.join(folder).join(&self.name));
        paths.find(|path| Self::is_executable(path))
    }

    pub(crate) fn is_executable(path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    }

    /// The value that the program's ranks get for a variable, unless the launcher sets it itself.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        match self.environment.iter().rfind(|(other, _)| other == name) {
            Some((_, value)) => value.clone(),
            None => env::var_os(name).filter(|_| !self.clears_environment),
        }
    }

    /// The command for one rank of a job of `size` ranks, which is to inherit `socket`.
    pub(super) fn command(&self, rank: u32, size: u32, socket: &UnixStream) -> Command {
        let mut command = Command::new(self.path.as_ref().map_or(&*self.name, |it| it.as_ref()));
        command.arg0(&self.name).args(&self.arguments);
        if self.clears_environment {
            command.env_clear();
        }
        if let Some(directory) = &self.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        for name in outer_job() {
            command.env_remove(name);
        }
        command.env("PMI_FD", socket.as_raw_fd().to_string());
        command.envs(RANK_VARIABLES.map(|name| (name, rank.to_string())));
        command.envs(SIZE_VARIABLES.map(|name| (name, size.to_string())));
        command.envs(UNBUFFERED.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// Starts a rank that inherits `socket`, is bound to `cpus`, and dies with the launcher.
pub(super) fn spawn(
    mut command: Command,
    socket: UnixStream,
    cpus: Option<&[usize]>,
) -> io::Result<Child> {
    let (descriptor, cpus, launcher) = (socket.as_raw_fd(), cpus.map(cpu_set), getpid());
    let prepare = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(launcher) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        signals::unblock_all();
        if let Some(cpus) = &cpus {
            sched_setaffinity(None, cpus)?;
        }
        // SAFETY: `socket` is open until the spawn has returned.
        Ok(fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::empty())?)
    };
    // SAFETY: `prepare` makes system calls only, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.spawn()
}
