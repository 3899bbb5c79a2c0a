//! What the functions under the heading `[unsupported]` do.

use std::ffi::c_int;
use std::sync::Once;

use swath::raw::say;
use swath::{Error, ErrorClass};

use crate::boundary::code_of;
use crate::entry::{Owner, enter};

/// `first` belongs to the function. Programs that let errors return seldom look at them.
pub(crate) fn refuse(routine: &'static str, anytime: bool, owner: Owner, first: &Once) -> c_int {
    let error = Error::new(ErrorClass::Unsupported, format!("Swath does not support {routine}"));
    first.call_once(|| say(&error));
    // Those belong to tool interfaces, whose errors never go to a handler.
    if anytime { code_of(&error) } else { enter(routine, false, owner, || Err(error)) }
}
