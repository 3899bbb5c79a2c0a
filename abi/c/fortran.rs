//! Where Fortran's ignored statuses are, for C code that is passed one.

use std::ptr::{from_ref, null_mut};
use std::sync::atomic::{AtomicI32, AtomicPtr};

use crate::constants::MPI_F_STATUS_SIZE;

type Status = [AtomicI32; MPI_F_STATUS_SIZE as usize];

// The Fortran library writes these when it starts.
#[unsafe(no_mangle)]
pub(crate) static MPI_F_STATUS_IGNORE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
#[unsafe(no_mangle)]
pub(crate) static MPI_F_STATUSES_IGNORE: AtomicPtr<u8> = AtomicPtr::new(null_mut());

// Swath's `mpi_f08` and MPICH's give their variables these names, and the loader makes them one.
#[unsafe(no_mangle)]
static MPIR_F08_MPI_STATUS_IGNORE_OBJ: Status = [const { AtomicI32::new(0) }; _];
#[unsafe(no_mangle)]
static MPIR_F08_MPI_STATUSES_IGNORE_OBJ: Status = [const { AtomicI32::new(0) }; _];

#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: AtomicPtr<Status> =
    AtomicPtr::new(from_ref(&MPIR_F08_MPI_STATUS_IGNORE_OBJ).cast_mut());
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: AtomicPtr<Status> =
    AtomicPtr::new(from_ref(&MPIR_F08_MPI_STATUSES_IGNORE_OBJ).cast_mut());
