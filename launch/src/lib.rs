//! Starts ranks, and joins a job under any launcher. Internal to Swath: nothing here is stable.
//!
//! [`Job`] is a rank's side, [`Launch`] the side of the local launcher, and [`pmi`] the wire
//! between them.

mod dynamic;
mod error;
mod launcher;
pub mod pmi;
mod signals;
pub mod topology;

pub use error::Error;
pub use launcher::{Launch, Outcome, Output, Pattern, Program, Route, Routes};
pub use pmi::{Command, Departure, Job, Launcher, News, Spawn, flush_output_then};
pub use topology::host_name;
