//! From an error to its C code, and back.
//!
//! The library returns plain classes, because programs compare codes with them. The cause goes
//! with the thread instead: the string of a class also tells its latest error on this thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use swath::{Error, ErrorClass, Result};

use crate::constants::*;

const CLASSES: &[(ErrorClass, c_int)] = &[
    (ErrorClass::Buffer, MPI_ERR_BUFFER),
    (ErrorClass::Count, MPI_ERR_COUNT),
    (ErrorClass::Type, MPI_ERR_TYPE),
    (ErrorClass::Tag, MPI_ERR_TAG),
    (ErrorClass::Communicator, MPI_ERR_COMM),
    (ErrorClass::Rank, MPI_ERR_RANK),
    (ErrorClass::Root, MPI_ERR_ROOT),
    (ErrorClass::Group, MPI_ERR_GROUP),
    (ErrorClass::Operation, MPI_ERR_OP),
    (ErrorClass::Topology, MPI_ERR_TOPOLOGY),
    (ErrorClass::Dimensions, MPI_ERR_DIMS),
    (ErrorClass::Request, MPI_ERR_REQUEST),
    (ErrorClass::Argument, MPI_ERR_ARG),
    (ErrorClass::Truncate, MPI_ERR_TRUNCATE),
    (ErrorClass::InStatus, MPI_ERR_IN_STATUS),
    (ErrorClass::Pending, MPI_ERR_PENDING),
    (ErrorClass::PeerLost, MPI_ERR_PROC_ABORTED),
    (ErrorClass::NoMemory, MPI_ERR_NO_MEM),
    (ErrorClass::ValueTooLarge, MPI_ERR_VALUE_TOO_LARGE),
    (ErrorClass::Unsupported, MPI_ERR_UNSUPPORTED_OPERATION),
    (ErrorClass::Access, MPI_ERR_ACCESS),
    (ErrorClass::AccessMode, MPI_ERR_AMODE),
    (ErrorClass::BadFile, MPI_ERR_BAD_FILE),
    (ErrorClass::File, MPI_ERR_FILE),
    (ErrorClass::FileExists, MPI_ERR_FILE_EXISTS),
    (ErrorClass::NoSuchFile, MPI_ERR_NO_SUCH_FILE),
    (ErrorClass::NoSpace, MPI_ERR_NO_SPACE),
    (ErrorClass::Quota, MPI_ERR_QUOTA),
    (ErrorClass::ReadOnly, MPI_ERR_READ_ONLY),
    (ErrorClass::Io, MPI_ERR_IO),
    (ErrorClass::NotSame, MPI_ERR_NOT_SAME),
    (ErrorClass::Conversion, MPI_ERR_CONVERSION),
    (ErrorClass::FileInUse, MPI_ERR_FILE_IN_USE),
    (ErrorClass::Displacement, MPI_ERR_DISP),
    (ErrorClass::WindowRange, MPI_ERR_RMA_RANGE),
    (ErrorClass::WindowSync, MPI_ERR_RMA_SYNC),
    (ErrorClass::WindowAttach, MPI_ERR_RMA_ATTACH),
    (ErrorClass::WindowShared, MPI_ERR_RMA_SHARED),
    (ErrorClass::WindowFlavor, MPI_ERR_RMA_FLAVOR),
    (ErrorClass::Port, MPI_ERR_PORT),
    (ErrorClass::Spawn, MPI_ERR_SPAWN),
    (ErrorClass::Name, MPI_ERR_NAME),
    (ErrorClass::Service, MPI_ERR_SERVICE),
];

thread_local! {
    static CAUSES: RefCell<BTreeMap<c_int, String>> = const { RefCell::new(BTreeMap::new()) };
}

/// An error that C sees as `code`, which may be one that only C has.
#[cold]
pub(crate) fn coded(code: c_int, cause: impl Into<String>) -> Error {
    let known = CLASSES.iter().find(|&&(_, known)| known == code);
    Error::new(known.map_or(ErrorClass::Other, |&(class, _)| class), cause).with_foreign_code(code)
}

/// What a callback returned, as a result.
pub(crate) fn returned(code: c_int, callback: &str) -> Result<()> {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(coded(code, format!("the {callback} callback returned the error {code}"))),
    }
}

/// The code of `error`. Remembers the cause for `MPI_Error_string`.
#[cold]
pub(crate) fn code_of(error: &Error) -> c_int {
    let known = CLASSES.iter().find(|&&(class, _)| class == error.class());
    let code = error.foreign_code().unwrap_or(known.map_or(MPI_ERR_OTHER, |&(_, code)| code));
    // A thread that is ending has lost its causes, and needs none.
    let _ = CAUSES.try_with(|causes| causes.borrow_mut().insert(code, error.bare_cause().into()));
    code
}

/// Why this thread was last given `code`.
pub(crate) fn latest_cause(code: c_int) -> Option<String> {
    CAUSES.try_with(|causes| causes.borrow().get(&code).cloned()).ok().flatten()
}
