//! Files: MPI's I/O chapter, on POSIX calls alone.
//!
//! Every read and write takes one path. `access` finds its position and what its `view` selects
//! there, and `conversion` puts its data in the file's representation. Then `independent` moves the
//! bytes, or `two_phase` does where the ranks' pieces interleave. Both reach `storage` through
//! `locks`. A nonblocking access takes the same path on a thread of `background`.

#[allow(missing_docs)]
pub(crate) mod access;
pub(crate) mod background;
#[allow(missing_docs)]
pub(crate) mod conversion;
pub(crate) mod file;
mod group;
mod hints;
mod independent;
mod locks;
#[allow(missing_docs)]
pub(crate) mod mode;
#[allow(missing_docs)]
pub(crate) mod open_file;
pub(crate) mod parallel_file;
#[allow(missing_docs)]
pub(crate) mod pointers;
mod shared_pointer;
#[allow(missing_docs)]
pub(crate) mod storage;
mod two_phase;
#[allow(missing_docs)]
pub(crate) mod view;
