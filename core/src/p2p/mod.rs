//! Point-to-point communication.

pub(crate) mod address;
mod async_probe;
#[allow(missing_docs)]
pub mod buffered;
mod count;
pub mod exchange;
pub(crate) mod halo;
pub mod message;
mod packed;
pub mod partitioned;
mod point_to_point;
pub(crate) mod probe;
mod scoped;
