//! Collectives. Each algorithm is written once, as calls to a [`plan::Plan`].
//!
//! A [`Collective`] holds one rank's arguments and picks the algorithm. A [`CollectiveContext`]
//! gives it a tag, and runs it with one of two plans: `blocking` takes each step at once, and
//! `schedule` records the steps for `nonblocking` to take later, under a `request`.

mod algorithms;
mod blocking;
mod buffer;
mod call;
mod context;
mod error_state;
mod host_map;
mod inter;
mod lock;
mod messages;
#[cfg(test)]
mod model;
#[warn(missing_docs)]
mod neighbours;
mod nonblocking;
mod plan;
mod request;
mod schedule;
mod scratch;
mod subgroup;
mod trace;

pub use buffer::{Blocks, Buffer, Operands};
pub use call::Collective;
pub(crate) use call::check_shares;
pub use context::CollectiveContext;
pub(crate) use context::{ContextGuard, derived_context};
pub use host_map::HostMap;
pub use inter::{LOCAL_ROOT, Sides, THIS_ROOT};
pub use neighbours::Neighbours;
pub(crate) use request::Planned;
pub use trace::TracedStep;
