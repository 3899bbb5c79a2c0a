//! Message passing for HPC clusters.
//!
//! ```
//! # fn main() -> swath::Result<()> {
//! let universe = swath::init()?;
//! let world = universe.world();
//! let (next, mut token) = ((world.rank() + 1) % world.size(), [0u64]);
//! world.send_receive((&[42u64], next, 0), (&mut token, swath::Any, 0))?;
//! assert_eq!(token, [42]);
//! # Ok(()) }
//! ```
//!
//! Start a program with `swath run -n 4 PROGRAM`, or under a cluster's launcher.
//!
//! | To | Use |
//! |---|---|
//! | Send and receive, blocking | [`Communicator::send`], [`Communicator::receive`] |
//! | Overlap them, on owned buffers | [`Communicator::start_send`], [`Request`] |
//! | Overlap them, on borrowed buffers | [`scope`] |
//! | Complete a few requests | [`wait_all`], [`wait_some`], [`wait_any`] |
//! | Complete some of very many | [`RequestSet`] |
//! | Receive a message of unknown size | [`Communicator::matched_probe`] |
//! | Send structs, columns and blocks | [`Element`](trait@Element), [`Datatype`] |
//! | Send any `serde` value | `Communicator::values`, with the feature `serde` |
//! | Exchange the ghost cells of an array | [`Halo`] |
//! | Run a collective | [`Communicator::all_reduce`] and its like on slices, or [`Collective`] |
//! | Move large messages by RDMA, with no copy | [`Allocation`] |
//! | Read and write other ranks' memory | [`Window`] |
//! | Write one file from all ranks | [`ParallelFile`] |
//! | Test on several ranks | [`testing`] |

// What only `raw` exports is exempt.
#![warn(missing_docs)]

// The derive macro's paths start with the crate's name.
extern crate self as swath;

#[allow(missing_docs)]
mod added_errors;
#[allow(missing_docs)]
mod attribute;
mod buffer;
#[allow(missing_docs)]
mod collective;
mod communicator;
#[allow(missing_docs)]
mod completion;
mod datatype;
#[allow(missing_docs)]
mod dynamic;
mod element;
mod error;
mod fatal;
mod handler;
#[allow(missing_docs)]
mod info;
#[allow(missing_docs)]
mod instance;
mod io;
mod latest;
mod p2p;
#[doc(hidden)]
pub mod raw;
mod reduction;
mod request;
#[allow(missing_docs)]
mod reserve;
#[allow(missing_docs)]
mod session;
#[allow(missing_docs)]
mod start;
mod status;
pub mod testing;
#[allow(missing_docs)]
mod tool;
mod universe;
#[cfg(feature = "serde")]
mod values;
mod window;

pub use buffer::{
    Allocation, AnyBuffer, Borrowed, Buffer, BufferMut, Owned, OwnedBuffer, View, pack, unpack,
};
pub use collective::Neighbours;
pub use communicator::grid::Grid;
pub use communicator::group::{Group, Similarity};
pub use communicator::intercommunicator::Intercommunicator;
pub use communicator::{Buffers, Collective, Communicator};
pub use datatype::Datatype;
pub use element::Element;
pub use error::{Error, ErrorClass, Result};
pub use handler::ErrorHandler;
pub use io::file::File;
pub use io::parallel_file::ParallelFile;
pub use p2p::address::{Any, Destination, Source, Tag};
pub use p2p::halo::{Halo, Interior};
pub use p2p::probe::Message;
pub use reduction::{Arithmetic, Integer, Located, Number, Reduction};
pub use request::{
    Completable, Inserter, Rejected, Request, RequestSet, Scope, ScopedRequest, scope, start_all,
    test_all, test_any, test_some, wait_all, wait_any, wait_some,
};
pub use status::Status;
pub use swath_derive::Element;
pub use universe::{Options, Universe, init};
#[cfg(feature = "serde")]
pub use values::Values;
pub use window::typed::{Epoch, Window};

/// Keeps the manual's examples compiling.
#[cfg(doctest)]
#[doc = concat!(include_str!("../../docs/rust.md"), include_str!("../../docs/threads.md"))]
#[doc = include_str!("../../docs/files.md")]
#[doc = include_str!("../../docs/windows.md")]
struct Manual;
