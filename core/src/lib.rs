//! Message passing for HPC clusters.

#[allow(dead_code, reason = "no communicator runs the plans yet")]
mod collective;
mod communicator;
mod completion;
mod datatype;
mod element;
mod error;
#[allow(dead_code, reason = "no communicator has a group yet")]
mod group;
mod handler;
#[doc(hidden)]
pub mod raw;
mod reduction;
mod runtime;
mod start;
mod status;
pub mod testing;
#[allow(dead_code, reason = "no communicator has a grid yet")]
mod topology;

pub use communicator::Communicator;
pub use datatype::Datatype;
pub use element::Element;
pub use error::{Error, ErrorClass, Result};
pub use group::{Group, Similarity};
pub use handler::ErrorHandler;
pub use reduction::{Integer, Located, Number, Reduction};
pub use status::Status;
pub use topology::Grid;
