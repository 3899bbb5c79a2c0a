//! The Rust API of the crate `swath-c`, which links this interface into a Rust program.
//!
//! The loader gives a C library the program's `MPI_` functions before those of any shared library.
//! Its calls therefore reach the program's own copy of `swath`, and so the same engine.

#![warn(missing_docs)]

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;

use swath::{Communicator, ErrorClass, ErrorHandler, Result, Universe};

use crate::boundary::{Handle, Object, Out, fail, lock};
use crate::constants::*;
use crate::handlers::Handled;
use crate::{Comm, communicator, conversions, environment, handlers, info};

/// C's `MPI_Comm`: an `int` in the MPICH ABI.
#[cfg(mpich)]
pub type RawCommunicator = c_int;
/// C's `MPI_Comm`: a pointer in the standard ABI.
#[cfg(not(mpich))]
pub type RawCommunicator = *mut c_void;

/// MPI as C libraries see it, from `MPI_Init_thread` to `MPI_Finalize`, on a `Universe`'s engine.
///
/// ```no_run
/// # unsafe extern "C" fn solve(_: swath_c::RawCommunicator) {}
/// let universe = swath::init()?;
/// let mpi = swath_c::Mpi::start(&universe)?;
/// let host = mpi.lend(&universe.world().split_by_host()?)?;
/// // SAFETY: the C function takes an `MPI_Comm`, and does not keep it.
/// unsafe { solve(host.as_raw()) };
/// # Ok::<(), swath::Error>(())
/// ```
///
/// Dropping it is C's `MPI_Finalize`, but leaves the engine to the `Universe`. That runs the
/// callbacks on `MPI_COMM_SELF`, in which libraries close their files.
#[derive(Debug)]
pub struct Mpi<'universe> {
    /// False if C had called `MPI_Init` already, and so will call `MPI_Finalize` too.
    has_started: bool,
    universe: PhantomData<&'universe Universe>,
}

/// The C handle of a Rust communicator, from [`Mpi::lend`]. Dropping it frees the handle.
///
/// ```no_run
/// fn for_fortran(mpi: &swath_c::Mpi, row: &swath::Communicator, call: impl Fn(i32)) -> swath::Result<()> {
///     let handle: swath_c::CommunicatorHandle = mpi.lend(row)?;
///     call(handle.as_fortran());
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct CommunicatorHandle<'mpi> {
    number: c_int,
    mpi: PhantomData<&'mpi Mpi<'mpi>>,
}

impl<'universe> Mpi<'universe> {
    /// Lets C libraries call MPI, at `MPI_THREAD_MULTIPLE`. It needs no other rank.
    ///
    /// # Errors
    /// If their calls would go to another MPI library, or if a library of the other ABI is loaded.
    /// Like `MPI_Init`, it also fails once C has finalized, so keep one `Mpi` for the whole program.
    pub fn start(universe: &'universe Universe) -> Result<Self> {
        check_loaded_libraries()?;
        let has_started = !environment::is_initialized();
        if has_started {
            let predefined =
                [(MPI_COMM_WORLD, universe.world()), (MPI_COMM_SELF, universe.alone())];
            let names = predefined.map(|(_, core)| core.name());
            info::define();
            handlers::define();
            environment::start(MPI_THREAD_MULTIPLE)?;
            for ((handle, core), name) in predefined.into_iter().zip(names) {
                core.set_name(&name);
                show_handler(handle.get("comm")?)?;
            }
        }
        Ok(Self { has_started, universe: PhantomData })
    }

    /// A C handle for `communicator` itself: the two share their messages, their order of
    /// collectives and their error handler.
    pub fn lend(&self, communicator: &Communicator) -> Result<CommunicatorHandle<'_>> {
        if !environment::is_running() {
            return fail(ErrorClass::Other, "a C library has called MPI_Finalize");
        }
        let comm = Comm::new(communicator.clone());
        communicator::comm_set_name(&comm, communicator.name().as_bytes())?;
        show_handler(&comm)?;
        let number = conversions::to_int(Comm::table().insert(comm)?);
        Ok(CommunicatorHandle { number, mpi: PhantomData })
    }

    /// Finalizes as dropping does, and returns the error that dropping would print.
    pub fn finalize(mut self) -> Result<()> {
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        match std::mem::take(&mut self.has_started) && environment::is_initialized() {
            true => environment::finalize(),
            false => Ok(()),
        }
    }
}

impl Drop for Mpi<'_> {
    fn drop(&mut self) {
        // A library's callback could wait for the other ranks, while the panic is to end the job.
        if !std::thread::panicking() {
            self.end().unwrap_or_else(swath::raw::say);
        }
    }
}

impl CommunicatorHandle<'_> {
    /// The `MPI_Comm`, which is valid until `self` is dropped.
    pub fn as_raw(&self) -> RawCommunicator {
        conversions::from_int::<Comm>(self.number).bits() as _
    }

    /// The same as Fortran's integer, which `MPI_Comm_c2f` would give.
    pub fn as_fortran(&self) -> c_int {
        self.number
    }
}

impl Drop for CommunicatorHandle<'_> {
    fn drop(&mut self) {
        let mut handle: Handle<Comm> = conversions::from_int(self.number);
        // The library may have freed it already. After a panic, its callbacks must not run.
        if handle.get("comm").is_ok() && !std::thread::panicking() {
            let freed = Out::new(&raw mut handle, "comm").and_then(communicator::comm_free);
            freed.unwrap_or_else(swath::raw::say);
        }
    }
}

/// Sets what `MPI_Comm_get_errhandler` gives, and what C's new communicators inherit.
fn show_handler(comm: &Comm) -> Result<()> {
    let is_fatal = matches!(comm.core.error_handler(), ErrorHandler::Fatal);
    let handler = if is_fatal { MPI_ERRORS_ARE_FATAL } else { MPI_ERRORS_RETURN };
    *lock(comm.slot()) = Some(handler.hold("errhandler")?);
    Ok(())
}

fn check_loaded_libraries() -> Result<()> {
    let (other_abi, cure): (&[&CStr], _) = match cfg!(mpich) {
        true => (&[c"libmpi_abi.so.1"], "turn off"),
        false => (&[c"libmpi.so.12", c"libmpich.so.12"], "turn on"),
    };
    if let Some(name) = other_abi.iter().find(|name| is_loaded(name)) {
        let cause =
            format!("a C library uses the ABI of {name:?}: {cure} the feature `mpich` of swath-c");
        return fail(ErrorClass::Other, cause);
    }
    // A linker may export the functions that it sees a library use. Hardly any uses this one.
    // SAFETY: the name ends with a zero.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"PMPI_Pcontrol".as_ptr()) };
    if !found.is_null() && object_of(found) != object_of(object_of as *const c_void) {
        let cause = "C libraries would call another MPI library than this program's: link with -rdynamic, \
                     by printing `cargo::rustc-link-arg=-rdynamic` in build.rs";
        return fail(ErrorClass::Other, cause);
    }
    Ok(())
}

fn is_loaded(name: &CStr) -> bool {
    // SAFETY: this loads nothing, and closes only the reference that it has just taken.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !library.is_null() && libc::dlclose(library) == 0
    }
}

/// Where the program or library that holds `address` begins.
fn object_of(address: *const c_void) -> *mut c_void {
    // SAFETY: zeros make null pointers, and the call only writes `info`.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info.dli_fbase
    }
}
