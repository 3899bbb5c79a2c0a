//! Moves frames and bulk data between ranks, knowing nothing of tags, communicators or requests.
//! Internal to Swath: nothing here is stable.

mod error;
mod frame;
mod mapping;
pub mod memory;
pub mod network;
mod ofi;
pub mod registration;
pub mod select;
pub mod shm;
pub mod sim;
mod sync;
#[cfg_attr(not(feature = "verbs"), path = "verbs/absent.rs")]
mod verbs;

pub use error::Error;
pub use frame::Header;
pub use mapping::{Mapping, prefer_huge_pages};

/// A process's number in the whole job.
pub type Rank = u32;
