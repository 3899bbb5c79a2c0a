//! Reads from the environment which launcher, if any, started this process as a rank.
//!
//! A rank's children inherit its environment, which a threaded process cannot safely change. So a
//! rank that has joined binds an abstract socket named after itself, and its descendants find it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, fs, io, iter, process};

use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::{SocketType, sockopt};

use crate::error::Error;

/// How this process can reach its launcher.
pub(super) enum Interface {
    None,
    /// A socket that speaks PMI-1.
    Pmi1(RawFd),
    Pmix,
}

/// The variables by which launchers tell a rank who it is.
pub(crate) const IDENTITY: [&str; 8] = [
    "PMI_FD",
    "PMI_PORT",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "SLURM_STEP_ID",
    "SLURM_PROCID",
];

/// Variables that show a launcher at work, each with what to do if it offers no way to join.
const LAUNCHERS: [(&str, &str); 5] = [
    ("SLURM_STEP_NUM_TASKS", "pass --mpi=pmix or --mpi=pmi2 to srun"),
    ("OMPI_COMM_WORLD_SIZE", "use the mpiexec of Open MPI 4 or later"),
    ("PMI_SIZE", "use a launcher that sets PMI_FD, such as Hydra or srun --mpi=pmi2"),
    ("MV2_COMM_WORLD_SIZE", "use mpiexec.hydra in place of mpirun_rsh"),
    ("PALS_LOCAL_SIZE", "pass --pmi=pmix to mpiexec"),
];

pub(super) fn interface() -> Result<Interface, Error> {
    let descriptor = number::<RawFd>("PMI_FD");
    if let Some(socket) = descriptor.filter(|&socket| is_unclaimed_socket(socket)) {
        return Ok(Interface::Pmi1(socket));
    }
    let interface = if env::var_os("PMIX_RANK").is_some() {
        Ok(Interface::Pmix)
    } else if let Some(cause) = obstacle(descriptor) {
        Err(Error::new(cause))
    } else {
        return Ok(Interface::None);
    };
    if has_joined(process::id()) {
        return Err(Error::new(
            "this process has joined the job already, through another copy of Swath: a Rust program \
             shares its own with C libraries by linking the crate swath-c",
        ));
    }
    if ancestors().any(has_joined) { Ok(Interface::None) } else { interface }
}

/// Why this process, which is one of several ranks, cannot reach the others.
fn obstacle(descriptor: Option<RawFd>) -> Option<String> {
    if let Some(descriptor) = descriptor {
        return Some(format!(
            "PMI_FD names descriptor {descriptor}, which is not the launcher's socket: a wrapper \
             between the launcher and this program must leave it open"
        ));
    }
    if env::var_os("PMI_PORT").is_some() {
        return Some("the launcher offers PMI on a port: drop -pmi-port from mpiexec".into());
    }
    LAUNCHERS.iter().find_map(|(variable, advice)| {
        // The shell of an interactive allocation is a step of its own, with a reserved number.
        let interactive = number::<u32>("SLURM_STEP_ID").is_some_and(|step| step > 0xffff_fff0);
        let ranks = number::<u32>(variable).filter(|&ranks| ranks > 1 && !interactive)?;
        Some(format!(
            "the launcher started {ranks} ranks but offers neither PMI nor PMIx: {advice}"
        ))
    })
}

pub(super) fn number<T: std::str::FromStr>(variable: &str) -> Option<T> {
    env::var(variable).ok()?.trim().parse().ok()
}

/// Joining marks the socket close-on-exec, as most of a process's own sockets are.
fn is_unclaimed_socket(descriptor: RawFd) -> bool {
    if descriptor < 0 {
        return false;
    }
    // SAFETY: the descriptor is only queried, which fails harmlessly if it is closed.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    fcntl_getfd(socket).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
        && sockopt::socket_type(socket) == Ok(SocketType::STREAM)
        && peer_process(socket) != Some(rustix::process::getpid())
}

/// The process at the other end, unless it is outside this PID namespace.
pub(super) fn peer_process(socket: BorrowedFd) -> Option<rustix::process::Pid> {
    use std::os::fd::AsRawFd;
    // rustix's version of this call cannot represent the zero that stands for such a process.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `size` bytes to `peer`.
    unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut peer).cast(), &mut size) };
    rustix::process::Pid::from_raw(peer.pid)
}

pub(super) fn mark_joined() {
    // Without the mark a child gets an error in place of a job of its own, which is no reason to
    // fail this rank.
    let mark = mark_of(process::id()).and_then(|name| UnixDatagram::bind_addr(&name));
    std::mem::forget(mark);
}

fn has_joined(process: u32) -> bool {
    mark_of(process).and_then(|name| UnixDatagram::unbound()?.connect_addr(&name)).is_ok()
}

/// The name includes the identity variables. The ranks of a nested job have other values, so they
/// do not mistake themselves for children of the rank that launched them.
fn mark_of(process: u32) -> io::Result<SocketAddr> {
    let identity = BuildHasherDefault::<DefaultHasher>::new().hash_one(IDENTITY.map(env::var_os));
    SocketAddr::from_abstract_name(format!("swath-rank-{process}-{identity:x}"))
}

fn ancestors() -> impl Iterator<Item = u32> {
    iter::successors(Some(std::os::unix::process::parent_id()), |process| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    })
}
