//! Collectives. The blocking, the nonblocking and the persistent form of each share one body.

mod blocks;
pub(crate) mod movement;
pub(crate) mod neighbourhood;
pub(crate) mod reduction;

use std::ffi::c_int;

use swath::raw::{Buffer, Collective, LOCAL_ROOT, THIS_ROOT};
use swath::{ErrorClass, Result};

use self::blocks::{Side, Type};
use crate::boundary::{Address, FromC, Handle, Out, natural};
use crate::constants::{MPI_PROC_NULL, MPI_ROOT};
use crate::{Comm, Info, Request};

pub(crate) enum Ending {
    Blocking,
    Request(Out<Handle<Request>>),
    Persistent(Out<Handle<Request>>),
}

impl FromC<*mut Handle<Request>> for Ending {
    unsafe fn from_c(request: *mut Handle<Request>, name: &'static str) -> Result<Self> {
        Out::new(request, name).map(Self::Request)
    }
}

/// No hint changes a persistent collective.
impl FromC<(Handle<Info>, *mut Handle<Request>)> for Ending {
    unsafe fn from_c(
        (hints, request): (Handle<Info>, *mut Handle<Request>),
        name: &'static str,
    ) -> Result<Self> {
        // SAFETY: a handle is no pointer.
        unsafe { Option::<&Info>::from_c(hints, "info") }?;
        Out::new(request, name).map(Self::Persistent)
    }
}

impl Ending {
    #[inline(always)]
    fn perform(self, collective: Collective, comm: &Comm) -> Result<()> {
        // SAFETY: the program leaves the buffers to the library until the collective completes.
        unsafe {
            match self {
                Self::Blocking => collective.run(&comm.core),
                Self::Request(request) => request.issue(collective.start(&comm.core)?),
                Self::Persistent(request) => request.issue(collective.prepare(&comm.core)?),
            }
        }
    }
}

/// What a process does in a collective that has a root.
#[derive(Clone, Copy)]
struct Role {
    /// As core names it. Core checks the upper limit.
    root: usize,
    is_root: bool,
    /// Only in the root's group of an intercommunicator does a process have no block of its own.
    has_block: bool,
}

impl Role {
    #[inline]
    fn of(root: c_int, comm: &Comm) -> Result<Self> {
        let is_inter = comm.core.is_inter();
        let (root, has_block) = match root {
            MPI_ROOT if is_inter => (THIS_ROOT, false),
            MPI_PROC_NULL if is_inter => (LOCAL_ROOT, false),
            _ => (natural(root, "root", ErrorClass::Root)?, true),
        };
        let is_root = root == if is_inter { THIS_ROOT } else { comm.core.rank() };
        Ok(Self { root, is_root, has_block })
    }

    /// [`blocks::own`], unless the process has no block.
    fn own(
        self,
        address: Address,
        count: i64,
        datatype: Type,
        side: Side,
    ) -> Result<Option<Buffer<'static>>> {
        if self.has_block { blocks::own(address, count, datatype, side) } else { Ok(None) }
    }
}
