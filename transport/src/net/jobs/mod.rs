//! The way to the processes of other jobs, by stream sockets: Unix ones within a host, and TCP
//! between hosts. It needs no library, and does not depend on the transport that either job chose.
//!
//! | Module | Job |
//! |---|---|
//! | `socket` | Addresses with their secrets, listening and dialling |
//! | `port` | Where the roots of two groups first meet |
//! | `start_watch` | Noticing that a new process has ended, when its launcher will not say |
//! | `table` | The number that this process gives to each process of another job |
//! | `connection` | Packets on one socket |
//! | `endpoint` | All connections, beside the job's own network |

mod connection;
mod endpoint;
mod port;
mod socket;
mod start_watch;
mod table;
#[cfg(test)]
mod tests;

pub use endpoint::Endpoint;
pub use port::{Port, Progress, Stream};
pub use socket::Address;
pub use start_watch::StartWatch;
pub use table::{Contact, PeerTable, Process};
