//! Joining and leaving the job from Rust.

use std::fs::OpenOptions;
use std::path::Path;

use crate::fatal::{abort, say};
use crate::instance::runtime::check_running;
use crate::io::background::finish_independent;
use crate::io::file::File;
use crate::request::unsent_at_the_end;
use crate::start::{Started, User, start_universe, stop};
use crate::{Communicator, Result};

/// Joins the job that this process was launched in, or runs alone as one rank. Once per process.
pub fn init() -> Result<Universe> {
    Options::new().init()
}

/// Choices for start-up.
///
/// ```
/// let universe = swath::Options::new().progress_thread(true).init()?;
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    progress_thread: bool,
}

impl Options {
    /// What [`init`] uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a thread that moves messages while the program computes, as
    /// `SWATH_PROGRESS=thread` does.
    pub fn progress_thread(self, wanted: bool) -> Self {
        Self { progress_thread: wanted }
    }

    /// See [`init`].
    pub fn init(self) -> Result<Universe> {
        start_universe(self.progress_thread).map(Universe).map_err(|error| error.in_call("init"))
    }
}

/// This process's membership of the job.
///
/// Dropping it finalizes: unmatched requests are cancelled, completed sends are delivered, and a
/// peer that waits for this rank gets an error. Unlike `MPI_Finalize`, it does not wait for the
/// other ranks to finalize. Dropping it in a panic ends the whole job.
///
/// ```
/// let universe = swath::init()?;
/// println!("rank {} of {}", universe.world().rank(), universe.world().size());
/// universe.finalize()?;
/// # Ok::<(), swath::Error>(())
/// ```
pub struct Universe(&'static Started);

impl Universe {
    /// Every rank of the job.
    pub fn world(&self) -> &Communicator {
        &self.0.world
    }

    /// This rank alone, which MPI calls `MPI_COMM_SELF`.
    pub fn alone(&self) -> &Communicator {
        &self.0.alone
    }

    /// Opens a file on this rank. Its handler starts as [`crate::ErrorHandler::Return`].
    pub fn open_file(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<File> {
        File::open(self.alone(), path.as_ref(), options).map_err(|error| error.in_call("open_file"))
    }

    /// Finalizes as dropping does, and returns the error that dropping would print.
    pub fn finalize(self) -> Result<()> {
        std::mem::forget(self);
        leave().map_err(|error| error.in_call("finalize"))
    }

    /// Prints `message` and ends every rank, with `status` as the job's.
    pub fn abort(&self, status: i32, message: &str) -> ! {
        abort(status, message)
    }
}

impl Drop for Universe {
    fn drop(&mut self) {
        if check_running().is_err() {
            return;
        }
        if std::thread::panicking() {
            abort(101, "ending the job after a panic");
        }
        leave().unwrap_or_else(say);
    }
}

fn leave() -> Result<()> {
    finish_independent();
    stop(User::Universe(unsent_at_the_end()))
}

impl std::fmt::Debug for Universe {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Universe").field(self.world()).finish()
    }
}
