//! Dynamic processes: ports, spawning and published names. Nothing here calls an error handler.
//!
//! Each way to an intercommunicator gives the roots of two groups a stream between them. The rest
//! is the same as in `MPI_Intercomm_create`.

mod meeting;
mod names;
mod ports;
mod soft;
mod spawn;

pub use names::{look_up_name, publish_name, unpublish_name};
pub use ports::{accept, close_port, connect, disconnect, join, open_port};
pub(crate) use spawn::meet_parent;
pub use spawn::{Program, Spawned, spawn};
