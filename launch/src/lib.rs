//! Starts ranks, and joins a job under any launcher. Internal to Swath: nothing here is stable.
//!
//! [`Job`] is a rank's side, [`Launch`] the side of the local launcher, and [`pmi`] the wire
//! between them. [`Lifelines`] tell a rank of peers that it has lost.

mod error;
mod job;
mod launcher;
mod lifelines;
pub mod pmi;
mod signals;
pub mod topology;

pub use error::Error;
pub use job::{Departure, Job, News};
pub use launcher::{Launch, Outcome, Output};
pub use lifelines::Lifelines;

/// This host's name, for messages.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
