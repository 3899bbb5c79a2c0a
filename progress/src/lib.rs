//! The request table, matching, protocols and lanes. Internal to Swath: nothing here is stable.

mod layout;
mod members;
mod region;

pub use layout::{Layout, Shape};
pub use members::Members;
pub use region::Region;
