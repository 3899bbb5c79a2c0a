//! What binaries that were built against MPICH need beyond the standard: its data symbols, the
//! functions that MPI 3.0 removed, and the hooks of its bindings for C++ and Fortran.

mod fortran;
pub(crate) mod queries;

use std::ffi::c_int;
use std::sync::Arc;

use swath::Result;

use crate::boundary::{Address, Callback, Convention, Handle, Language, Object, Out};
pub(crate) use crate::datatype::constructors::{IN_BYTES, indexed, structure, vector};
pub(crate) use crate::datatype::get_address;
pub(crate) use crate::handlers::{create_errhandler, get_errhandler, set_errhandler};
use crate::{Datatype, Errhandler, Op};

pub(crate) static WEIGHTS: [c_int; 2] = [0; 2];

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: &c_int = &WEIGHTS[0];
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: &c_int = &WEIGHTS[1];

#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: Address = Address(std::ptr::dangling_mut());

pub(crate) fn type_extent(datatype: &Datatype, extent: Out<i64>) -> Result<()> {
    extent.give(datatype.core.extent() as i64)
}

pub(crate) fn type_lb(datatype: &Datatype, bound: Out<i64>) -> Result<()> {
    bound.give(datatype.core.lower_bound() as i64)
}

pub(crate) fn type_ub(datatype: &Datatype, bound: Out<i64>) -> Result<()> {
    bound.give((datatype.core.lower_bound() + datatype.core.extent()) as i64)
}

// A constructor that fails gives the null handle, and then these have nothing to set.

#[unsafe(no_mangle)]
extern "C" fn MPII_Op_set_cxx(op: Handle<Op>, proxy: Address) {
    set_convention(op, Convention::Cxx(proxy));
}

#[unsafe(no_mangle)]
extern "C" fn MPII_Op_set_f08(op: Handle<Op>) {
    set_convention(op, Convention::Fortran);
}

#[unsafe(no_mangle)]
extern "C" fn MPII_Errhandler_set_cxx(handler: Handle<Errhandler>, proxy: Address) {
    set_convention(handler, Convention::Cxx(proxy));
}

fn set_convention<T: Object>(made: Handle<T>, convention: Convention) {
    if made != T::NULL {
        Language::set_for_newest(convention);
    }
}

type Destructor = Option<Callback<unsafe extern "C" fn(Address)>>;

/// What an `_x` callback is given, destroyed with the last use of the callback.
struct State(Address, Destructor);

impl State {
    fn address(&self) -> Address {
        self.0
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(Callback(destroy)) = self.1 {
            // SAFETY: the program gave this function for this purpose.
            unsafe { destroy(self.0) };
        }
    }
}

pub(crate) fn op_create_x(
    user: Callback<unsafe extern "C" fn(*const u8, *mut u8, usize, Handle<Datatype>, Address)>,
    destructor: Destructor,
    commutative: bool,
    state: Address,
    op: Out<Handle<Op>>,
) -> Result<()> {
    let state = State(state, destructor);
    // SAFETY: the program gave this function for this purpose.
    let function = Arc::new(move |input, inout, count, datatype| unsafe {
        user.0(input, inout, count, datatype, state.address());
    });
    op.give(Op::table().insert(Op::User { function, commutative, largest_count: usize::MAX })?)
}

pub(crate) fn create_errhandler_x<T: Object>(
    user: Callback<unsafe extern "C" fn(Handle<T>, c_int, Address)>,
    destructor: Destructor,
    state: Address,
    handler: Out<Handle<Errhandler>>,
) -> Result<()> {
    let state = State(state, destructor);
    // SAFETY: the program gave this function for this purpose.
    let function = move |owner, code| unsafe { user.0(owner, code, state.address()) };
    Errhandler::give_user(function, handler)
}
