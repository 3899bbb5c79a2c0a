//! Moves frames and bulk data between ranks, knowing nothing of tags, communicators or requests.
//! Internal to Swath: nothing here is stable.

mod error;
pub mod memory;
pub mod network;
mod ofi;
pub mod registration;
pub mod select;

pub use error::Error;

/// A process's number in the whole job.
pub type Rank = u32;
