//! Message passing for HPC clusters.

mod error;
#[doc(hidden)]
pub mod raw;

pub use error::{Error, ErrorClass, Result};
