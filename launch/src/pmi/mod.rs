//! The process management interface (PMI), by which ranks learn who they are and exchange addresses.
//!
//! [`Job`] is a rank's side. It talks to the launcher through one of three clients: `pmi1`, `pmix`
//! or `singleton`. `server` is the side of Swath's launcher, and `wire` is the format of PMI-1.
//! `dynamic` is what spawning and names need of a launcher.

mod client;
mod detect;
mod dynamic;
mod job;
mod names;
mod pmi1;
mod pmix;
mod server;
mod singleton;
mod stdio;
mod wire;

pub use client::{Departure, News};
pub(crate) use detect::IDENTITY;
pub use dynamic::{Command, Launcher, Spawn};
pub use job::Job;
pub(crate) use names::Names;
pub(crate) use server::{Fatal, Server, Spawner};
pub use stdio::flush_output_then;
pub use wire::{Message, Parser, exit_status, parse_mapping};
