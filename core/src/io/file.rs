//! File access whose requests complete beside messages.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use super::mode::Direction;
use super::open_file::OpenFile;
use super::parallel_file::at;
use super::storage::cannot;
use crate::buffer::{readable, writable};
use crate::{BufferMut, Communicator, ErrorHandler, OwnedBuffer, Rejected, Request, Result};

/// A file that this rank reads and writes in the background. A clone is the same file.
///
/// An access stores the packed form of its elements, reports its error when it completes, and
/// counts the bytes that it moved in its status. A read stops at the end of the file.
///
/// ```no_run
/// # let universe = swath::init()?;
/// let file = universe.open_file("mesh.data", std::fs::OpenOptions::new().read(true))?;
/// let mut request = file.start_read(vec![0.0; 4096], 0)?;
/// // Compute here.
/// let count = request.wait()?.count::<f64>();
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Clone)]
pub struct File(Arc<OpenFile>);

impl File {
    /// `alone` has only this rank.
    pub(crate) fn open(
        alone: &Communicator,
        path: &Path,
        options: &fs::OpenOptions,
    ) -> Result<Self> {
        let file = options.open(path).map_err(|cause| cannot("open", path, cause))?;
        Ok(Self(Arc::new(OpenFile::adopt(alone, file, path)?)))
    }

    /// Starts filling `into` from `offset`, in bytes.
    pub fn start_read<B: OwnedBuffer + BufferMut>(
        &self,
        into: B,
        offset: u64,
    ) -> Result<Request<B>, Rejected<B>> {
        let access = at(offset, Direction::Read, false);
        // SAFETY: the region is the buffer's.
        unsafe { self.0.start_owned("start_read", access, into, |into| writable(into)) }
    }

    /// Starts writing `data` at `offset`, in bytes.
    pub fn start_write<B: OwnedBuffer>(
        &self,
        data: B,
        offset: u64,
    ) -> Result<Request<B>, Rejected<B>> {
        let access = at(offset, Direction::Write, false);
        // SAFETY: the region is the buffer's.
        unsafe { self.0.start_owned("start_write", access, data, |data| readable(data)) }
    }

    /// Sets what happens to the errors of its requests, pending ones included.
    pub fn set_error_handler(&self, handler: ErrorHandler) {
        self.0.reporter().set_handler(handler);
    }

    /// The file itself, for blocking access, its size and syncing.
    pub fn as_std(&self) -> &fs::File {
        &self.0.storage().file
    }
}

impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0.reporter())
    }
}
