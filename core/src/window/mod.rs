//! One-sided communication. Nothing here but `typed` calls an error handler.
//!
//! Each module uses only those that are listed before it:
//!
//! | Module | Job |
//! |---|---|
//! | `hints`, `epochs` | A window's info keys, and which calls its open epochs allow |
//! | `effect`, `atomic`, `access` | What an operation does to memory, and the checks of its arguments |
//! | `waiting`, `spin_lock`, `lock` | The locks in memory that a host's ranks share |
//! | `segment` | That memory: the table of ranks, the locks, and allocated windows |
//! | `member` | Accesses within a host, and what keeps them atomic |
//! | `blocks`, `wire` | Active messages: operations cut into records, many to a batch |
//! | `exposed`, `remote_locks`, `server` | A target's side of them |
//! | `batch`, `link`, `links` | An origin's side of them |
//! | `raw_window`, `creation` | The untyped window, which C and Rust share |
//! | `communication`, `active_target`, `passive_target` | Its operations and its epochs |
//! | `fast_path` | The commonest of those, within a host |
//! | `typed` | The Rust API |

#[allow(missing_docs)]
pub(crate) mod access;
#[allow(missing_docs)]
mod active_target;
mod atomic;
mod batch;
mod blocks;
mod communication;
#[allow(missing_docs)]
pub(crate) mod creation;
mod effect;
mod epochs;
mod exposed;
mod fast_path;
mod hints;
mod link;
mod links;
#[allow(missing_docs)]
pub(crate) mod lock;
mod member;
#[cfg(test)]
mod model;
#[allow(missing_docs)]
mod passive_target;
#[allow(missing_docs)]
pub(crate) mod raw_window;
mod remote_locks;
mod segment;
mod server;
mod spin_lock;
pub(crate) mod typed;
mod waiting;
mod wire;

pub use link::Stage;
