//! The C interface, built once for each ABI, and once more as `swath-c` for Rust programs.
//!
//! `tables/functions.txt` lists every function and names its body. The entry point that is made
//! from a row converts the arguments (`boundary::arguments`), calls the body, and hands an error to
//! the right handler (`entry`). A body checks what is left, calls `swath` and converts
//! back.

// A body has the parameters that the standard gives its function.
#![allow(clippy::too_many_arguments)]

mod attributes;
mod boundary;
mod buffers;
mod collective;
mod communicator;
mod completion;
mod conversions;
mod datatype;
mod dynamic;
mod entry;
mod environment;
mod error_codes;
mod fast_path;
mod file;
mod fortran;
mod fortran_info;
mod graph;
mod group;
mod handlers;
mod info;
mod intercommunicator;
#[cfg(linked)]
mod linked;
#[cfg(mpich)]
mod mpich;
mod operation;
mod partitioned;
mod point_to_point;
mod probes;
mod queue;
mod request;
mod session;
mod status;
mod tool;
mod topology;
#[cfg(mpich)]
mod unsupported;
mod window;

use communicator::Comm;
use datatype::Datatype;
use file::File;
use group::Group;
use handlers::Errhandler;
use info::Info;
#[cfg(linked)]
pub use linked::{CommunicatorHandle, Mpi, RawCommunicator};
use operation::Op;
use probes::Message;
use queue::Queue;
use request::Request;
use session::Session;
use status::Status;
use window::Win;

// A Rust program chooses its own.
#[cfg(not(linked))]
#[global_allocator]
static ALLOCATOR: swath::raw::reserve::ReserveAllocator = swath::raw::reserve::ReserveAllocator;

/// This ABI's values, from `tables/constants.txt`.
#[allow(dead_code)]
mod constants {
    use std::ffi::c_int;

    use crate::boundary::Handle;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

/// Their safety contract is the MPI standard's.
#[allow(non_snake_case, unused, clippy::undocumented_unsafe_blocks, clippy::needless_question_mark)]
mod entry_points {
    use std::ffi::{c_char, c_int, c_void};

    use swath::raw::Kind;
    use swath::raw::completion::Mode;

    use crate::boundary::{FromC, Handle};
    use crate::collective::Ending::Blocking;
    use crate::entry::{Outcome, Owner, enter, enter_shared, set_null};
    use crate::{Comm, Datatype, File, Session, Win};

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}
