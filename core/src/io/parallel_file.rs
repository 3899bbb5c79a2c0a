//! The Rust API of a file that the ranks of a communicator open together.

use std::fmt;
use std::path::Path;

use swath_datatype::{Region, Type};

use super::access::Access;
use super::mode::{AccessMode, Direction};
use super::open_file::OpenFile;
use super::pointers::Position;
use super::view::ViewTypes;
use crate::buffer::{readable, writable};
use crate::info::Info;
use crate::instance::runtime::check_running;
use crate::{
    Buffer, BufferMut, Communicator, Datatype, Element, ErrorHandler, OwnedBuffer, Rejected,
    Request, Result, Status,
};

/// A file that the ranks of a communicator open together, each with its own view of it.
///
/// The file holds packed elements in this machine's byte order. A rank's *view* selects some of
/// them, and an access moves consecutive elements of the view. Offsets count those elements; until
/// [`ParallelFile::set_view`], the view is every byte. A read stops at the end of the file, and its
/// status has the true count.
///
/// Every rank must call the methods that take `self` or `&mut self`, in the same order. Errors go
/// to the file's handler, which starts as [`ErrorHandler::Return`].
///
/// ```
/// use swath::{Datatype, ParallelFile};
///
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// # let path = std::env::temp_dir().join(format!("swath-columns-{}", std::process::id()));
/// // Each rank has one column of a matrix with 100 rows.
/// let (rank, columns) = (world.rank(), world.size());
/// let mut file = ParallelFile::create(world, &path)?;
/// file.set_view(0, &Datatype::<f64>::element().subarray([100, columns], [0..100, rank..rank + 1])?)?;
/// file.write_all(&[rank as f64; 100], 0)?;
/// file.close()?;
/// # assert_eq!(std::fs::read(&path)?.len(), 800);
/// # std::fs::remove_file(path)?;
/// # Ok::<(), swath::Error>(())
/// ```
pub struct ParallelFile(OpenFile);

impl ParallelFile {
    /// Opens a file for reading. Every rank calls this.
    pub fn open(communicator: &Communicator, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(communicator, path.as_ref(), AccessMode::READ_ONLY)
    }

    /// Opens a file for reading and writing, and creates it if it is missing. Every rank calls this.
    pub fn open_or_create(communicator: &Communicator, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(communicator, path.as_ref(), AccessMode::READ_WRITE | AccessMode::CREATE)
    }

    /// Like [`ParallelFile::open_or_create`], and empties the file.
    pub fn create(communicator: &Communicator, path: impl AsRef<Path>) -> Result<Self> {
        let mut file = Self::open_or_create(communicator, path)?;
        file.set_size(0).map(|()| file)
    }

    fn open_in(communicator: &Communicator, path: &Path, mode: AccessMode) -> Result<Self> {
        check_running()
            .and_then(|()| OpenFile::open(communicator, path, Ok(mode), None, false).map(Self))
            .map_err(|error| error.in_call("ParallelFile::open"))
    }

    /// Makes this rank see the elements that copies of `layout` select, one after another at its
    /// [extent](Datatype::extent), from `displacement` bytes into the file. Ranks may give different
    /// arguments. The elements must be in ascending order.
    pub fn set_view<T: Element>(&mut self, displacement: u64, layout: &Datatype<T>) -> Result<()> {
        let types = Type::BYTE.contiguous(T::PACKED_SIZE).map_err(Into::into).and_then(|etype| {
            let filetype = layout.of_packed(&etype)?;
            Ok(ViewTypes { displacement: Some(signed(displacement)), etype, filetype })
        });
        self.0.call("set_view", || self.0.set_view(types, None).map(drop))
    }

    /// Sets one of MPI's hints, such as `cb_nodes`. Rank 0's counts, and an unknown one is ignored.
    pub fn set_hint(&mut self, key: &str, value: &str) -> Result<()> {
        self.0.call("set_hint", || self.0.set_hints(Some(&Info::of([(key, value)]))))
    }

    /// Fills `into` from `offset` of the view, without the other ranks.
    pub fn read(&self, into: &mut (impl BufferMut + ?Sized), offset: u64) -> Result<Status> {
        // SAFETY: the access ends before the borrow does.
        self.access("read", Direction::Read, false, unsafe { writable(into) }, offset)
    }

    /// Writes `data` at `offset` of the view, without the other ranks.
    pub fn write(&self, data: &(impl Buffer + ?Sized), offset: u64) -> Result<Status> {
        // SAFETY: as above.
        self.access("write", Direction::Write, false, unsafe { readable(data) }, offset)
    }

    /// [`ParallelFile::read`] on every rank at once, which is faster where their views interleave.
    pub fn read_all(
        &mut self,
        into: &mut (impl BufferMut + ?Sized),
        offset: u64,
    ) -> Result<Status> {
        // SAFETY: as above.
        self.access("read_all", Direction::Read, true, unsafe { writable(into) }, offset)
    }

    /// [`ParallelFile::write`] on every rank at once, which is faster where their views interleave.
    pub fn write_all(&mut self, data: &(impl Buffer + ?Sized), offset: u64) -> Result<Status> {
        // SAFETY: as above.
        self.access("write_all", Direction::Write, true, unsafe { readable(data) }, offset)
    }

    /// Starts a [`ParallelFile::read_all`], which goes on while the program does something else.
    pub fn start_read_all<B: OwnedBuffer + BufferMut>(
        &mut self,
        into: B,
        offset: u64,
    ) -> Result<Request<B>, Rejected<B>> {
        let access = at(offset, Direction::Read, true);
        // SAFETY: the region is the buffer's.
        unsafe { self.0.start_owned("start_read_all", access, into, |into| writable(into)) }
    }

    /// Starts a [`ParallelFile::write_all`], which goes on while the program does something else.
    pub fn start_write_all<B: OwnedBuffer>(
        &mut self,
        data: B,
        offset: u64,
    ) -> Result<Request<B>, Rejected<B>> {
        let access = at(offset, Direction::Write, true);
        // SAFETY: the region is the buffer's.
        unsafe { self.0.start_owned("start_write_all", access, data, |data| readable(data)) }
    }

    fn access(
        &self,
        routine: &str,
        direction: Direction,
        is_collective: bool,
        region: Result<Region>,
        offset: u64,
    ) -> Result<Status> {
        let access = at(offset, direction, is_collective);
        self.0.call(routine, || self.0.access(access, region.map(Into::into)).into_result())
    }

    /// The file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.0.call("size", || self.0.size())
    }

    /// Cuts or extends the file to `size` bytes, which must be the same on every rank.
    pub fn set_size(&mut self, size: u64) -> Result<()> {
        self.0.call("set_size", || self.0.set_size(signed(size)))
    }

    /// Waits for every rank's accesses, and puts what they wrote in storage, where all can read it.
    pub fn sync(&mut self) -> Result<()> {
        self.0.call("sync", || self.0.group().agree(self.0.sync()).and_then(|()| self.0.sync()))
    }

    /// Syncs the file and closes it. Dropping it only closes it, on this rank.
    pub fn close(self) -> Result<()> {
        self.0.call("close", || self.0.close())
    }

    /// Sets what happens to the errors of its calls and of its requests, pending ones included.
    pub fn set_error_handler(&self, handler: ErrorHandler) {
        self.0.reporter().set_handler(handler);
    }
}

impl fmt::Debug for ParallelFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0.reporter())
    }
}

/// No file reaches the largest offset, so one that is larger still is refused like it.
fn signed(offset: u64) -> i64 {
    offset.try_into().unwrap_or(i64::MAX)
}

pub(super) fn at(offset: u64, direction: Direction, is_collective: bool) -> Access {
    Access { direction, position: Position::Explicit(signed(offset)), is_collective }
}

impl OpenFile {
    /// Runs a call of the Rust API, and gives its error to the handler.
    fn call<T>(&self, routine: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        check_running()
            .and_then(|()| body())
            .map_err(|error| self.reporter().report(routine, error))
    }

    /// # Safety
    /// The region is valid for `access` while `buffer` lives untouched.
    pub(super) unsafe fn start_owned<B: OwnedBuffer>(
        &self,
        routine: &str,
        access: Access,
        buffer: B,
        region_of: impl FnOnce(&mut B) -> Result<Region>,
    ) -> Result<Request<B>, Rejected<B>> {
        let start = |buffer: &mut B| {
            self.call(routine, || self.start(access, region_of(buffer).map(Into::into)))
        };
        // SAFETY: the request is new, and the caller vouches for its region.
        unsafe { Request::adopt(buffer, start) }
    }
}
