//! Moves frames and bulk data between ranks, knowing nothing of tags, communicators or requests.
//! Internal to Swath: nothing here is stable.

mod error;
mod frame;
mod mapping;
pub mod memory;
pub mod net;
pub mod shm;
mod sync;

pub use error::Error;
pub use frame::Header;
pub use mapping::{Mapping, prefer_huge_pages};

/// A process's rank in the whole job. Higher numbers stand for processes of other jobs: see
/// [`net::jobs::PeerTable`].
pub type Rank = u32;
