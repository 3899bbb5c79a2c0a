//! The rules by which requests complete, written once for Rust and for C.

mod control;
mod list;
mod queue;
mod routines;
mod single;
pub(crate) mod stall;
mod verdict;

pub use control::{cancel, free, start_all};
pub use list::{Listed, Requests};
pub use queue::Queue;
pub use routines::{Any, Mode, all, any, one, some};
pub(crate) use single::refused;
pub use single::{Completion, wait_for};
pub use verdict::Verdict;
