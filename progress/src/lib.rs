//! The request table, matching, protocols and lanes. Internal to Swath: nothing here is stable.
//!
//! A message goes down through `requests` (a slot in `table`), `lane` (who may work) and
//! `protocol::sending` to a transport. It comes up through `protocol::incoming`, `matching` and
//! `protocol::receiving`, which finishes a request for a `waiter`, the `finder` or a ready list.

mod channel;
mod closing;
mod engine;
mod finder;
mod finished;
mod handle;
mod helpers;
mod lane;
mod layout;
pub mod matching;
mod members;
#[cfg(all(test, loom))]
mod models;
mod operation;
mod polling;
mod protocol;
mod region;
mod requests;
pub mod simulation;
mod sleepers;
mod surroundings;
mod sync;
mod table;
mod timer;
mod waiter;

pub use channel::{Channel, Context};
pub use closing::Unsent;
pub use engine::{Engine, Setup};
pub use finder::{Found, Words};
pub use handle::Handle;
pub use helpers::spawn_helper;
pub use layout::{Kernel, Layout, Merge, Shape};
pub use members::Members;
pub use operation::{ANY, Ending, Kind, NOBODY, Operation, Outcome};
pub use polling::Lanes;
pub use protocol::{Probed, WIRE_VERSION};
pub use region::Region;
pub use requests::Refusal;
pub use surroundings::{Departure, Surroundings};
pub use swath_transport::shm::LANES;
pub use sync::{detect_threads, is_alone, promise_one_thread};
pub use table::{Attachment, Phase, READY_LIST_LIMIT, REQUEST_LIMIT, ReadyList, Table};
pub use waiter::Waiter;
