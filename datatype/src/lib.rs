//! Layouts, packing and reduction kernels, which know nothing of ranks or requests.
//! Internal to Swath: nothing here is stable.
//!
//! A [`Type`] is compiled to a [`Layout`], whose loops pack and unpack. A count of a type at an
//! address is a [`Region`], which messages read and write. A [`Reducer`] combines such buffers.

mod clamp;
mod error;
mod layout;
mod merge;
mod reduction;
mod region;
mod types;

pub use error::{Error, ErrorClass, Result};
pub use layout::{Layout, Outline, Shape};
pub use merge::{Kernel, Merge};
pub use reduction::{Operation, Predefined, Reducer, locate};
pub use region::{Mapping, Region, copy_short};
pub use types::{
    Basic, Bound, DistributedAxis, Distribution, Order, SubarrayAxis, Type, TypeClass,
};
