//! Reduction operations.

use std::borrow::Cow;
use std::ffi::c_int;
use std::mem::transmute;
use std::sync::{Arc, OnceLock};

use swath::Result;
use swath::raw::{Basic, Operation, Predefined, Reducer};

use crate::Datatype;
use crate::boundary::{Address, Bits, Callback, Convention, Handle, Language, Object, Out, object};
use crate::constants::*;
use crate::datatype::Committed;

/// Sets `inout = input op inout`, for a count of a datatype.
type Function = dyn Fn(*const u8, *mut u8, usize, Handle<Datatype>) + Send + Sync;

pub(crate) enum Op {
    /// With its reducer for each predefined type, so that a short reduction need not build one.
    Predefined(Operation, Box<[OnceLock<Reducer>]>),
    User {
        function: Arc<Function>,
        commutative: bool,
        largest_count: usize,
    },
}

object!(Op as Bits, 0x72, "an operation", MPI_ERR_OP, MPI_OP_NULL);

pub(crate) fn define() {
    for (handle, operation) in [
        (MPI_SUM, Predefined::Sum),
        (MPI_PROD, Predefined::Product),
        (MPI_MIN, Predefined::Min),
        (MPI_MAX, Predefined::Max),
        (MPI_BAND, Predefined::BitAnd),
        (MPI_BOR, Predefined::BitOr),
        (MPI_BXOR, Predefined::BitXor),
        (MPI_LAND, Predefined::And),
        (MPI_LOR, Predefined::Or),
        (MPI_LXOR, Predefined::Xor),
        (MPI_MINLOC, Predefined::MinLocation),
        (MPI_MAXLOC, Predefined::MaxLocation),
        (MPI_REPLACE, Predefined::Replace),
        (MPI_NO_OP, Predefined::NoOp),
    ] {
        let reducers = Basic::ALL.iter().map(|_| OnceLock::new()).collect();
        Op::table().define(handle, Op::Predefined(Operation::predefined(operation), reducers));
    }
}

impl Op {
    #[inline(always)]
    pub(crate) fn as_predefined(&self) -> Option<Predefined> {
        if let Self::Predefined(operation, _) = self { operation.as_predefined() } else { None }
    }

    #[inline(always)]
    pub(crate) fn bind(&self, datatype: Committed) -> Result<Cow<'_, Reducer>> {
        match self.kept_reducer(datatype).and_then(OnceLock::get) {
            Some(reducer) => Ok(Cow::Borrowed(reducer)),
            None => self.bind_anew(datatype).map(Cow::Owned),
        }
    }

    #[inline(always)]
    fn kept_reducer(&self, datatype: Committed) -> Option<&OnceLock<Reducer>> {
        let Self::Predefined(_, reducers) = self else { return None };
        reducers.get(datatype.core.as_basic()? as usize)
    }

    #[inline(never)]
    fn bind_anew(&self, datatype: Committed) -> Result<Reducer> {
        let reducer = match self {
            Self::Predefined(operation, _) => operation.bind(datatype.core)?,
            Self::User { function, commutative, largest_count } => {
                bind_user(function, *commutative, *largest_count, datatype)?
            }
        };
        if let Some(kept) = self.kept_reducer(datatype) {
            kept.get_or_init(|| reducer.clone());
        }
        Ok(reducer)
    }
}

/// Holds the datatype's handle, which the function is given, for as long as the reduction runs.
fn bind_user(
    function: &Arc<Function>,
    commutative: bool,
    largest_count: usize,
    datatype: Committed,
) -> Result<Reducer> {
    // The null datatype has no handle to hold, and no element to call the function on.
    if datatype.is_null() {
        return Ok(Operation::user(true, |_, _, _| {}).bind(datatype.core)?);
    }
    let (function, held) = (function.clone(), datatype.handle.hold("datatype")?);
    let in_pieces = move |input: *const u8, inout: *mut u8, count: usize| {
        for first in (0..count).step_by(largest_count) {
            let (offset, count) = (first as isize * held.core.extent(), count - first);
            let (input, inout) = (input.wrapping_offset(offset), inout.wrapping_offset(offset));
            function(input, inout, count.min(largest_count), held.handle);
        }
    };
    Ok(Operation::user(commutative, in_pieces).bind(datatype.core)?)
}

type UserFunction<Count> =
    unsafe extern "C" fn(*const u8, *mut u8, *mut Count, *mut Handle<Datatype>);

pub(crate) fn op_create(
    Callback(user): Callback<UserFunction<c_int>>,
    commutative: bool,
    op: Out<Handle<Op>>,
) -> Result<()> {
    type Proxy =
        unsafe extern "C" fn(*const u8, *mut u8, c_int, Handle<Datatype>, UserFunction<c_int>);
    let language = Language::of_new_object();
    // SAFETY: the program gave this function for this purpose, and its bindings the convention.
    let function = Arc::new(move |mut input, mut inout, count, mut datatype| unsafe {
        let mut count = count as c_int;
        match language.convention() {
            None => user(input, inout, &mut count, &mut datatype),
            // Only Intel's `mpi_f08` says so: its compiler passes even these pointers by reference.
            Some(Convention::Fortran) => {
                user((&raw mut input).cast(), (&raw mut inout).cast(), &mut count, &mut datatype);
            }
            Some(Convention::Cxx(proxy)) => {
                transmute::<Address, Proxy>(proxy)(input, inout, count, datatype, user);
            }
        }
    });
    op.give(Op::table().insert(Op::User { function, commutative, largest_count: i32::MAX as _ })?)
}

pub(crate) fn op_create_c(
    Callback(user): Callback<UserFunction<usize>>,
    commutative: bool,
    op: Out<Handle<Op>>,
) -> Result<()> {
    // SAFETY: the program gave this function for this purpose.
    let function = Arc::new(move |input, inout, mut count, mut datatype| unsafe {
        user(input, inout, &mut count, &mut datatype);
    });
    op.give(Op::table().insert(Op::User { function, commutative, largest_count: usize::MAX })?)
}

pub(crate) fn op_free(op: Out<Handle<Op>>) -> Result<()> {
    op.get().freeable("op")?;
    op.give(op.get().release())
}

pub(crate) fn op_commutative(op: &Op, flag: Out<c_int>) -> Result<()> {
    flag.give(match op {
        Op::Predefined(operation, _) => operation.is_commutative(),
        Op::User { commutative, .. } => *commutative,
    })
}

pub(crate) fn reduce_local(
    input: Address,
    inout: Address,
    count: usize,
    datatype: Committed,
    op: &Op,
) -> Result<()> {
    let (input, inout) = (datatype.base(input, count)?, datatype.base(inout, count)?);
    // SAFETY: the program passes `count` of the datatype in each buffer.
    Ok(unsafe { op.bind(datatype)?.apply(input, inout, count) }?)
}
