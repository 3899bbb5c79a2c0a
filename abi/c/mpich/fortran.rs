//! What MPICH's and Intel's Fortran libraries expect to find in the C library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use crate::boundary::coded;
use crate::constants::MPI_F_STATUS_SIZE;
use crate::entry::Owner;
use crate::fortran::{MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE};

// The values of Fortran's logicals.
#[unsafe(no_mangle)]
static MPIR_fortran_true: AtomicI32 = AtomicI32::new(1);
#[unsafe(no_mangle)]
static MPIR_fortran_false: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPII_F_TRUE: c_int = 1;
#[unsafe(no_mangle)]
static MPII_F_FALSE: c_int = 0;

macro_rules! addresses {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        static $name: AtomicPtr<u8> = AtomicPtr::new(null_mut());
    )*};
}

// Where the variables of `mpif.h` are.
addresses! {
    MPIR_F_MPI_BOTTOM, MPIR_F_MPI_IN_PLACE, MPIR_F_MPI_BUFFER_AUTOMATIC, MPIR_F_MPI_UNWEIGHTED,
    MPIR_F_MPI_WEIGHTS_EMPTY, MPI_F_ERRCODES_IGNORE, MPI_F_ARGVS_NULL, MPI_F_ARGV_NULL
}

/// Finds those variables in their common blocks. Intel's Fortran library calls this at start-up.
/// MPICH's has a function of the same name, which this one hides if it is loaded first.
#[unsafe(no_mangle)]
extern "C" fn mpirinitf_() {
    const INTEGER: usize = size_of::<c_int>();
    // Only MPICH's own can see the blocks of a library that was loaded with `dlopen`.
    if let Some(hidden) = [c"libmpifort.so.12", c"libmpichfort.so.12"].into_iter().find_map(own_in)
    {
        return hidden();
    }
    let members: [(&AtomicPtr<u8>, &CStr, usize); _] = [
        (&MPIR_F_MPI_BOTTOM, c"mpipriv1_", 0),
        (&MPIR_F_MPI_IN_PLACE, c"mpipriv1_", INTEGER),
        (&MPI_F_STATUS_IGNORE, c"mpipriv1_", 2 * INTEGER),
        (&MPI_F_STATUSES_IGNORE, c"mpipriv2_", 0),
        (&MPI_F_ERRCODES_IGNORE, c"mpipriv2_", MPI_F_STATUS_SIZE as usize * INTEGER),
        (&MPI_F_ARGVS_NULL, c"mpiprivc_", 0),
        (&MPI_F_ARGV_NULL, c"mpiprivc_", 1),
        (&MPIR_F_MPI_UNWEIGHTED, c"mpifcmb5_", 0),
        (&MPIR_F_MPI_WEIGHTS_EMPTY, c"mpifcmb9_", 0),
        (&MPIR_F_MPI_BUFFER_AUTOMATIC, c"mpifcmba_", 0),
    ];
    for (address, block, offset) in members {
        // SAFETY: the name is a C string.
        let block = unsafe { libc::dlsym(libc::RTLD_DEFAULT, block.as_ptr()) };
        if !block.is_null() {
            address.store(block.cast::<u8>().wrapping_add(offset), Relaxed);
        }
    }
}

/// The `mpirinitf_` of a Fortran library that is loaded, and has its own.
fn own_in(library: &CStr) -> Option<extern "C" fn()> {
    // SAFETY: the names are C strings, nothing new is loaded, and the symbol is such a function.
    unsafe {
        let library =
            NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        let found = NonNull::new(libc::dlsym(library.as_ptr(), c"mpirinitf_".as_ptr()))?.as_ptr();
        (found != mpirinitf_ as *mut c_void)
            .then(|| transmute::<*mut c_void, extern "C" fn()>(found))
    }
}

/// A code is its class here, so the message that follows the class is not read.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Err_create_code(
    _previous: c_int,
    _is_fatal: c_int,
    _routine: *const c_char,
    _line: c_int,
    class: c_int,
) -> c_int {
    class
}

/// # Safety
/// `routine` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Err_return_comm(
    _: *mut c_void,
    routine: *const c_char,
    code: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let routine = unsafe { CStr::from_ptr(routine) }.to_string_lossy();
    Owner::Nobody.raise(&routine, coded(code, "the Fortran library refused an argument"))
}

macro_rules! allocator {
    ($($name:ident = $function:ident($($parameter:ident: $type:ty),*) $(-> $returns:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) $(-> $returns)? {
            // SAFETY: the contract is that of the C library's function.
            unsafe { libc::$function($($parameter),*) }
        }
    )*};
}

allocator! {
    impi_malloc = malloc(size: usize) -> *mut c_void;
    impi_calloc = calloc(count: usize, size: usize) -> *mut c_void;
    impi_realloc = realloc(memory: *mut c_void, size: usize) -> *mut c_void;
    impi_free = free(memory: *mut c_void);
}
