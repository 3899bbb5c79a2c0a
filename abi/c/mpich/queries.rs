//! MPICH's questions about its extensions.

use std::ffi::{c_int, c_void};

use swath::Result;

use crate::boundary::{Handle, Out};
use crate::completion::request_get_status;
use crate::entry::{Owner, enter};
use crate::status::StatusOut;
use crate::{Comm, Request};

pub(crate) fn no() -> c_int {
    0
}

pub(crate) fn gpu_query_support(_kind: c_int, is_supported: Out<c_int>) -> Result<()> {
    is_supported.give(false)
}

pub(crate) fn comm_test_threadcomm(_: &Comm, flag: Out<c_int>) -> Result<()> {
    flag.give(false)
}

pub(crate) fn request_is_complete(request: Handle<Request>) -> c_int {
    let mut flag = 0;
    enter("MPIX_Request_is_complete", false, Owner::Nobody, || {
        request_get_status(request, Out::new(&raw mut flag, "flag")?, StatusOut::IGNORED)
    });
    flag
}

/// A null pointer, since `MPIX_Async_start` makes nothing that could have a state.
pub(crate) fn async_get_state(_: *mut c_void) -> i64 {
    0
}
