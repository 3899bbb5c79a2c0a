//! What the library takes Fortran's types to be. That is fixed, so a program cannot set it.

use std::ffi::c_int;

use swath::raw::{self, Basic, Type};
use swath::{ErrorClass, Result};

use crate::Info;
use crate::boundary::{Address, Handle, Out, coded, fail, null};
use crate::constants::*;

const DEFAULT_KINDS: [&str; 4] = ["logical", "integer", "real", "double_precision"];
const OPTIONAL_KINDS: [(&str, &[&str]); 5] = [
    ("logical", &["1", "2", "4", "8", "16"]),
    ("integer", &["1", "2", "4", "8", "16"]),
    ("real", &["2", "4", "8", "16"]),
    ("complex", &["4", "8", "16", "32"]),
    ("double_complex", &[""]),
];

fn size_of_kind(kind: &str) -> Option<usize> {
    Basic::from_name(&format!("MPI_{}", kind.to_uppercase())).map(|it| Type::basic(it).size())
}

fn fixed() -> Result<()> {
    Err(coded(MPI_ERR_ABI, "Swath knows Fortran's types already"))
}

/// In MPICH's ABI there is none, since the optional types that a program has depend on the version
/// of the header that it was built with.
pub(crate) fn abi_get_fortran_info(info: Out<Handle<Info>>) -> Result<()> {
    if cfg!(mpich) {
        return info.give(MPI_INFO_NULL);
    }
    let sizes = DEFAULT_KINDS
        .map(|kind| (format!("mpi_{kind}_size"), size_of_kind(kind).unwrap_or(0).to_string()));
    let kinds = OPTIONAL_KINDS
        .into_iter()
        .flat_map(|(class, sizes)| sizes.iter().map(move |size| format!("{class}{size}")));
    let supported = kinds
        .map(|kind| (format!("mpi_{kind}_supported"), size_of_kind(&kind).is_some().to_string()));
    Info(raw::Info::of(sizes.into_iter().chain(supported))).give(info)
}

pub(crate) fn abi_set_fortran_info(_: &Info) -> Result<()> {
    fixed()
}

/// True is 1 and false is 0, as in gfortran and flang.
pub(crate) fn abi_get_fortran_booleans(
    size: c_int,
    yes: Address,
    no: Address,
    is_set: Out<c_int>,
) -> Result<()> {
    let Some(size) = size_of_kind(&format!("logical{size}")) else {
        return fail(ErrorClass::Argument, format!("no LOGICAL has {size} bytes"));
    };
    for (value, out, name) in [(1_u128, yes, "logical_true"), (0, no, "logical_false")] {
        if out == Address::NULL {
            return Err(null(name));
        }
        let low = if cfg!(target_endian = "little") { 0 } else { size_of::<u128>() - size };
        // SAFETY: the caller has room for a LOGICAL of this size.
        unsafe { out.0.copy_from(value.to_ne_bytes()[low..].as_ptr(), size) };
    }
    is_set.give(true)
}

pub(crate) fn abi_set_fortran_booleans(_: c_int, _: Address, _: Address) -> Result<()> {
    fixed()
}
