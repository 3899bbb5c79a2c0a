//! Start-up and its end, versions, clocks and memory.

use std::ffi::{c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::{self, ThreadId};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use swath::raw::{self, Usage, User, memory};
use swath::{ErrorClass, ErrorHandler, Result};

use crate::boundary::{Address, Array, Handle, Object, Out, TextOut, coded, fail, lock, natural};
use crate::constants::*;
use crate::handlers::set_errhandler;
use crate::{
    Comm, File, Info, Message, Queue, Win, attributes, buffers, communicator, datatype, group,
    operation,
};

const NOT_STARTED: u8 = 0;
const RUNNING: u8 = 1;
const FINALIZED: u8 = 2;

/// Of `MPI_Init` and `MPI_Finalize`. Sessions do not change it.
static STAGE: AtomicU8 = AtomicU8::new(NOT_STARTED);
/// The open sessions, and one more between `MPI_Init` and `MPI_Finalize`.
static USERS: Mutex<usize> = Mutex::new(0);
/// Written under the lock of `USERS`, so that it does not change during start-up.
static HAS_THREADED_TOOL: AtomicBool = AtomicBool::new(false);
static HAS_USERS: AtomicBool = AtomicBool::new(false);
/// The thread of `MPI_Init` and the level that it was given, or else those of the first session.
static THREADING: Mutex<Option<(ThreadId, c_int)>> = Mutex::new(None);

#[inline(always)]
pub(crate) fn is_running() -> bool {
    // Pairs with the release in `add_user`.
    HAS_USERS.load(Acquire)
}

pub(crate) fn moment() -> &'static str {
    match STAGE.load(Acquire) {
        NOT_STARTED if lock(&THREADING).is_some() => "before MPI_Init, while no session is open",
        NOT_STARTED => "before MPI_Init",
        RUNNING => "after MPI_Init",
        _ => "after MPI_Finalize",
    }
}

/// Counts a user, whom `start` adds to core's instance.
pub(crate) fn add_user<T>(start: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut users = lock(&USERS);
    let started = start()?;
    lock(&THREADING).get_or_insert((thread::current().id(), MPI_THREAD_MULTIPLE));
    datatype::predefined::define();
    group::define();
    operation::define();
    *users += 1;
    HAS_USERS.store(true, Release);
    Ok(started)
}

/// The reverse. `stop` is told whether this is the last user, and may wait for other ranks.
pub(crate) fn remove_user(stop: impl FnOnce(bool) -> Result<()>) -> Result<()> {
    let is_last = *lock(&USERS) == 1;
    let stopped = stop(is_last);
    let mut users = lock(&USERS);
    *users -= 1;
    HAS_USERS.store(*users > 0, Release);
    stopped
}

/// Lets a tool's thread read counters while the program is in MPI.
pub(crate) fn allow_threaded_tool() {
    let _users = lock(&USERS);
    HAS_THREADED_TOOL.store(true, Relaxed);
    raw::Runtime::started().into_iter().for_each(raw::Runtime::allow_threads);
}

/// Whether `MPI_Init` has been called, and `MPI_Finalize` has not.
pub(crate) fn is_initialized() -> bool {
    STAGE.load(Acquire) == RUNNING
}

pub(crate) fn start(level: c_int) -> Result<()> {
    if STAGE.load(Acquire) != NOT_STARTED {
        return fail(ErrorClass::Other, format!("MPI cannot be started {}", moment()));
    }
    let started = add_user(|| {
        let is_threaded = level == MPI_THREAD_MULTIPLE || HAS_THREADED_TOOL.load(Relaxed);
        let usage = Usage { is_threaded, has_progress_thread: false, handler: ErrorHandler::Fatal };
        // SAFETY: below the highest level, the program has promised that its calls never overlap.
        unsafe { raw::start(usage) }
    })?;
    *lock(&THREADING) = Some((thread::current().id(), level));
    communicator::define(started)?;
    MPI_INFO_ENV.get("info")?.0.set(b"maxprocs", started.world.size().to_string().as_bytes())?;
    STAGE.store(RUNNING, Release);
    Ok(())
}

/// The level that is provided.
pub(crate) fn thread_level(required: c_int) -> c_int {
    let mut lower = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED].into_iter();
    lower.find(|&level| level >= required).unwrap_or(MPI_THREAD_MULTIPLE)
}

type Arguments = Array<*mut *mut c_char>;

pub(crate) fn init(_: Array<c_int>, _: Arguments) -> Result<()> {
    start(MPI_THREAD_SINGLE)
}

pub(crate) fn init_thread(
    _: Array<c_int>,
    _: Arguments,
    required: c_int,
    provided: Option<Out<c_int>>,
) -> Result<()> {
    let level = thread_level(required);
    start(level)?;
    provided.map_or(Ok(()), |provided| provided.give(level))
}

pub(crate) fn initialized(flag: Out<c_int>) -> Result<()> {
    flag.give(STAGE.load(Acquire) != NOT_STARTED)
}

/// The callbacks of the attributes still have all of MPI. If one fails, MPI ends all the same, since
/// the other ranks wait for this one.
pub(crate) fn finalize() -> Result<()> {
    if !is_initialized() {
        return fail(ErrorClass::Other, format!("the call is not allowed {}", moment()));
    }
    let predefined = [MPI_COMM_SELF, MPI_COMM_WORLD];
    let deleted = predefined.map(attributes::discard).into_iter().collect::<Result<()>>();
    let ended = remove_user(|is_last| {
        let datatypes = DATATYPES.iter().filter(|_| is_last);
        let deleted = Vec::from_iter(datatypes.map(|&(datatype, _)| attributes::discard(datatype)));
        buffers::process().forget();
        deleted.into_iter().collect::<Result<()>>().and(raw::stop(User::World))
    });
    STAGE.store(FINALIZED, Release);
    let result = deleted.and(ended);
    if !is_running() {
        // A later session gets a new engine, which must not be given the objects of this one.
        Comm::table().invalidate_all();
        Win::table().invalidate_all();
        File::table().invalidate_all();
        Message::table().invalidate_all();
        Queue::table().invalidate_all();
    } else if result.is_ok() {
        // Their handlers also get the errors that belong to no communicator.
        predefined.into_iter().try_for_each(|it| set_errhandler(it, MPI_ERRORS_ARE_FATAL))?;
    }
    predefined.into_iter().for_each(|it| Comm::table().invalidate(it));
    result
}

pub(crate) fn finalized(flag: Out<c_int>) -> Result<()> {
    flag.give(STAGE.load(Acquire) == FINALIZED)
}

/// Ends the whole job, whatever the communicator.
pub(crate) fn abort(_: Handle<Comm>, code: c_int) -> Result<()> {
    raw::abort(code, format_args!("MPI_Abort was called with the code {code}"))
}

fn threading() -> (ThreadId, c_int) {
    lock(&THREADING).expect("MPI has a user")
}

pub(crate) fn query_thread(provided: Out<c_int>) -> Result<()> {
    provided.give(threading().1)
}

pub(crate) fn is_thread_main(flag: Out<c_int>) -> Result<()> {
    flag.give(threading().0 == thread::current().id())
}

pub(crate) fn get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result<()> {
    version.set(MPI_VERSION);
    subversion.give(MPI_SUBVERSION)
}

pub(crate) fn get_library_version(version: TextOut, length: Out<c_int>) -> Result<()> {
    let text = concat!("Swath ", env!("CARGO_PKG_VERSION"));
    length.give(version.write(text, MPI_MAX_LIBRARY_VERSION_STRING))
}

pub(crate) fn abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result<()> {
    let version = if cfg!(mpich) { (-1, -1) } else { (1, 0) };
    major.set(version.0);
    minor.give(version.1)
}

pub(crate) fn abi_get_info(info: Out<Handle<Info>>) -> Result<()> {
    Info::of(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, "8")))
        .give(info)
}

pub(crate) fn get_processor_name(name: TextOut, length: Out<c_int>) -> Result<()> {
    length.give(name.write(swath_launch::host_name(), MPI_MAX_PROCESSOR_NAME))
}

/// Lists no resource, since no split by one is offered.
pub(crate) fn get_hw_resource_info(info: Out<Handle<Info>>) -> Result<()> {
    Info::default().give(info)
}

pub(crate) fn alloc_mem(size: i64, hints: Option<&Info>, base: Out<Address>) -> Result<()> {
    base.set(Address::NULL);
    let alignment = hints.and_then(|hints| hints.0.alignment()).unwrap_or(memory::ALIGNMENT);
    let start = memory::allocate_aligned(natural(size, "size", ErrorClass::Argument)?, alignment);
    base.give(Address(start.map_err(|error| coded(MPI_ERR_NO_MEM, error.to_string()))?.as_ptr()))
}

pub(crate) fn free_mem(base: Address) -> Result<()> {
    if base == Address::NULL {
        return Ok(());
    }
    // SAFETY: the program has finished with the memory.
    unsafe { memory::free(base.0) }.map_err(|error| coded(MPI_ERR_BASE, error.to_string()))
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub(crate) fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub(crate) fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

/// Exists for profilers to wrap.
pub(crate) fn pcontrol(_level: c_int) -> c_int {
    MPI_SUCCESS
}
