//! How the launcher's threads sleep, and how its helper threads wake the supervisor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, Timespec, eventfd, poll};
use rustix::io::Errno;

/// Why a job failed.
#[derive(Clone, Default)]
pub(crate) struct Failure {
    pub(crate) status: u8,
    /// `None` if there is nothing for the launcher to add.
    pub(crate) message: Option<String>,
}

/// Wakes the supervisor, which polls its descriptor.
#[derive(Clone)]
pub(crate) struct Notifier(Arc<(OwnedFd, OnceLock<Failure>)>);

impl Notifier {
    pub(crate) fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new((event, OnceLock::new()))))
    }

    pub(crate) fn wake(&self) {
        // It fails only if the counter is full, and then the supervisor is awake.
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    /// Whether `wake` has been called since the last time.
    pub(crate) fn was_woken(&self) -> bool {
        rustix::io::read(self, &mut [0; 8]).is_ok()
    }

    /// Asks the supervisor to end the job. The first failure is kept.
    pub(crate) fn fail(&self, failure: Failure) {
        self.0.1.get_or_init(|| failure);
        self.wake();
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.0.1.get().cloned()
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// Sleeps until a descriptor is ready, the deadline passes or a signal arrives.
pub(crate) fn poll_until(watched: &mut [PollFd], deadline: Option<Instant>) -> io::Result<()> {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    match poll(watched, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
