//! The request table, matching, protocols and lanes. Internal to Swath: nothing here is stable.

mod members;

pub use members::Members;
