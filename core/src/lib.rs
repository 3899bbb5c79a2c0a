//! Message passing for HPC clusters.

mod datatype;
mod element;
mod error;
#[doc(hidden)]
pub mod raw;
mod reduction;

pub use datatype::Datatype;
pub use element::Element;
pub use error::{Error, ErrorClass, Result};
pub use reduction::{Integer, Located, Number, Reduction};
