//! Requests, matching, protocols and lanes. Internal to Swath: nothing here is stable.
//!
//! Each module uses only those that are listed before it:
//!
//! | Module | Job |
//! |---|---|
//! | `sync`, `unwind` | Atomics, and the program's panics |
//! | `matching` | The posted and unexpected queues |
//! | `request` | The request table |
//! | `services` | The job around the engine |
//! | `protocol` | Eager and rendezvous messages, flow control and lost peers, for one lane |
//! | `wait` | Sleeping, waking and the timer |
//! | `lane` | Which thread may run a lane's protocol |
//! | `completion` | Finding the finished requests in an array |
//! | `engine` | All lanes together, and the calls of the layer above |

mod completion;
mod engine;
mod lane;
pub mod matching;
#[cfg(all(test, loom))]
mod models;
mod protocol;
mod request;
mod services;
pub mod simulation;
mod sync;
mod unwind;
mod wait;

pub use completion::{Found, Words};
pub use engine::{Channel, Engine, Refusal, Unsent, Waiter};
pub use matching::{ANY, Context, Lanes};
pub use protocol::{EAGER_BUDGET, Probed, WIRE_VERSION};
pub use request::{
    Attachment, ChannelRef, ChannelState, Ending, Handle, Kind, Members, Operation, Outcome,
    PROC_NULL, Phase, READY_LIST_LIMIT, REQUEST_LIMIT, ReadyList, Table,
};
pub use services::{Departure, RuntimeServices, Setup};
pub use swath_datatype::Region;
pub use swath_transport::shm::LANES;
pub use sync::{detect_threads, is_alone, is_only_caller, promise_one_thread};
pub use unwind::{abort_on_panic, contain_panic};
pub use wait::spawn_helper;
