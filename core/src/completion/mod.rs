//! The rules by which requests complete, written once for Rust and for C.

mod causes;
mod control;
mod errors;
pub(crate) mod external;
mod fairness;
mod list;
mod queue;
mod record;
pub(crate) mod restartable;
mod routines;
mod scan;
mod shared_queue;
mod single;
pub(crate) mod watchdog;

pub(crate) use causes::{out_of_memory, refused};
pub use control::{cancel, free_and_poll, start_all};
pub(crate) use control::{free, on_request};
pub use errors::ErrorSummary;
pub use list::{Listed, Mode, Requests};
pub(crate) use queue::{Queue, reserve_token};
pub use record::Completion;
pub use routines::{Any, all, any, one, some};
pub use shared_queue::SharedQueue;
pub(crate) use single::block_on;
pub use single::wait_for;
