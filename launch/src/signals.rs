//! Signals as data to read. Blocked signals reach even PID 1, which ignores unhandled ones.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr, thread};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use rustix::process::Signal;

const TAKEN: [c_int; 9] =
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGCHLD];

pub(crate) struct Signals {
    descriptor: OwnedFd,
    previous: libc::sigset_t,
}

impl Signals {
    /// Leaves alone what is ignored, as `nohup` asks.
    pub(crate) fn take() -> io::Result<Self> {
        // SAFETY: the default action runs no code. Were it ignored, exit statuses would be lost.
        unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };
        let taken = set_of(TAKEN.into_iter().filter(|&signal| !is_ignored(signal)));
        // SAFETY: the set is initialised.
        match unsafe { libc::signalfd(-1, &taken, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(Self {
                // SAFETY: it was just opened.
                descriptor: unsafe { OwnedFd::from_raw_fd(descriptor) },
                previous: mask(libc::SIG_BLOCK, &taken),
            }),
        }
    }

    pub(crate) fn pending(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.descriptor, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        mask(libc::SIG_SETMASK, &self.previous);
    }
}

pub(crate) fn unblock_all() {
    mask(libc::SIG_SETMASK, &set_of([]));
}

pub(crate) fn with_all_blocked<T>(action: impl FnOnce() -> T) -> T {
    let previous = mask(libc::SIG_BLOCK, &set_of(1..=libc::SIGRTMAX()));
    let result = action();
    mask(libc::SIG_SETMASK, &previous);
    result
}

/// Starts a helper thread, which takes no signal.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    with_all_blocked(|| thread::Builder::new().stack_size(256 << 10).spawn(work))
}

/// Such as "signal 9 (Killed)".
pub(crate) fn describe(signal: c_int) -> String {
    // SAFETY: `strsignal` returns a string for any number, valid until this thread's next call.
    let name = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal} ({})", name.to_string_lossy())
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and a null action only reads the current one.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` checks its number.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Changes this thread's mask, and returns the old one.
fn mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut previous = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut previous) };
    previous
}
