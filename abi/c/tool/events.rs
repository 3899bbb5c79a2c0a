//! Events, their sources, and enumerations. Swath has none of these, so each count is 0 and no
//! index, name or handle is valid.

use std::ffi::c_int;

use swath::Result;

use crate::boundary::{Out, coded};

pub(crate) fn count_none(count: Out<c_int>) -> Result<()> {
    count.give(0)
}

/// The body of each function whose row gives it only `code`.
pub(crate) fn none(code: c_int) -> Result<()> {
    Err(coded(code, "Swath has no events, sources or enumerations"))
}
