//! From a C argument to the checked type that a body asks for.
//!
//! The pointer types here, in `arrays` and in `text` are only ever made from the arguments of the
//! call in progress. The caller's duties under the MPI standard are what make their methods sound.

use std::ffi::{c_int, c_void};
use std::{mem, ptr::NonNull};

use swath::{Error, ErrorClass, Result};

use crate::constants::{MPI_BUFFER_AUTOMATIC, MPI_IN_PLACE, MPI_UNDEFINED};

pub(crate) trait FromC<C>: Sized {
    /// `name` is the parameter's, for the error.
    ///
    /// # Safety
    /// A pointer must be null, a sentinel, or valid for what the standard says the call does to it.
    unsafe fn from_c(value: C, name: &'static str) -> Result<Self>;
}

/// Implements [`FromC`] by an expression for each of some C types.
macro_rules! from_c {
    ($($c:ty),+ => $rust:ty, |$value:ident, $name:pat_param| $body:expr) => {$(
        impl $crate::boundary::FromC<$c> for $rust {
            #[inline]
            #[allow(clippy::useless_conversion, clippy::unnecessary_cast)]
            unsafe fn from_c($value: $c, $name: &'static str) -> swath::Result<Self> {
                $body
            }
        }
    )+};
}
pub(crate) use from_c;

from_c!(c_int => c_int, |value, _| Ok(value));
from_c!(c_int => bool, |value, _| Ok(value != 0));
from_c!(c_int, i64 => i64, |value, _| Ok(value.into()));
// A `usize` is a count.
from_c!(c_int, i64 => usize, |value, name| natural(value, name, ErrorClass::Count));
from_c!(*const c_void, *mut c_void => Address, |value, _| Ok(Address(value as *mut u8)));

pub(crate) fn fail<T>(class: ErrorClass, cause: impl Into<String>) -> Result<T> {
    Err(Error::new(class, cause))
}

#[inline]
pub(crate) fn natural(value: impl Into<i64>, name: &str, class: ErrorClass) -> Result<usize> {
    #[cold]
    fn negative(value: i64, name: &str, class: ErrorClass) -> Error {
        Error::new(class, format!("{name} is {value}, and must not be negative"))
    }
    let value = value.into();
    usize::try_from(value).map_err(|_| negative(value, name, class))
}

#[cold]
pub(crate) fn null(name: &str) -> Error {
    Error::new(ErrorClass::Argument, format!("{name} is a null pointer"))
}

/// A `void *`: a buffer, or a value that only the program understands.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Address(pub(crate) *mut u8);

// SAFETY: it is a number here. The program answers for what its threads do with the memory.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    pub(crate) const NULL: Self = Self(std::ptr::null_mut());

    /// Where `value` is, for the program to read.
    pub(crate) fn of<T>(value: &T) -> Self {
        Self(std::ptr::from_ref(value).cast_mut().cast())
    }

    #[inline]
    pub(crate) fn is_in_place(self) -> bool {
        self.0.addr() == MPI_IN_PLACE
    }

    pub(crate) fn is_automatic(self) -> bool {
        self.0.addr() == MPI_BUFFER_AUTOMATIC
    }

    /// Whether this is null or a sentinel, which both ABIs keep within two of null.
    #[inline]
    pub(crate) fn is_special(self) -> bool {
        self.0.addr().wrapping_add(2) <= 4
    }
}

/// A pointer to one value, which the call writes and may read.
pub(crate) struct Out<T>(NonNull<T>);

impl<T: Copy> Out<T> {
    #[inline]
    pub(crate) fn new(pointer: *mut T, name: &str) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| null(name))
    }

    #[inline]
    pub(crate) fn get(&self) -> T {
        // SAFETY: the module's invariant.
        unsafe { self.0.read() }
    }

    #[inline]
    pub(crate) fn set(&self, value: impl Into<T>) {
        // SAFETY: the module's invariant.
        unsafe { self.0.write(value.into()) }
    }

    /// Sets the value as a body's last step.
    #[inline]
    pub(crate) fn give(&self, value: impl Into<T>) -> Result<()> {
        self.set(value);
        Ok(())
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Copy> FromC<*mut T> for Out<T> {
    #[inline]
    unsafe fn from_c(pointer: *mut T, name: &'static str) -> Result<Self> {
        Self::new(pointer, name)
    }
}

impl<T: Copy> FromC<*mut T> for Option<Out<T>> {
    #[inline]
    unsafe fn from_c(pointer: *mut T, _: &'static str) -> Result<Self> {
        Ok(NonNull::new(pointer).map(Out))
    }
}

// The standard spells `void **` as `void *`.
from_c!(*mut c_void => Out<Address>, |pointer, name| Out::new(pointer.cast(), name));

/// An output that is an `int` in one form of a function and 64 bits in another.
pub(crate) enum WideOut {
    Small(Out<c_int>),
    Large(Out<i64>),
}

from_c!(*mut c_int => WideOut, |pointer, name| Out::new(pointer, name).map(Self::Small));
from_c!(*mut i64 => WideOut, |pointer, name| Out::new(pointer, name).map(Self::Large));

impl WideOut {
    pub(crate) fn get(&self) -> i64 {
        match self {
            Self::Small(out) => out.get().into(),
            Self::Large(out) => out.get(),
        }
    }

    /// Gives `MPI_UNDEFINED` for no value, and for one that does not fit.
    #[inline]
    pub(crate) fn give(&self, value: Option<usize>) -> Result<()> {
        fn fitted<T: TryFrom<usize> + From<c_int>>(value: Option<usize>) -> T {
            value.and_then(|value| value.try_into().ok()).unwrap_or(MPI_UNDEFINED.into())
        }
        match self {
            Self::Small(out) => out.give(fitted::<c_int>(value)),
            Self::Large(out) => out.give(fitted::<i64>(value)),
        }
    }
}

/// One of the program's functions, of the type `F` that the prototype gives it.
#[derive(Clone, Copy)]
pub(crate) struct Callback<F>(pub(crate) F);

impl<F: Copy> FromC<*const c_void> for Option<Callback<F>> {
    unsafe fn from_c(pointer: *const c_void, _: &'static str) -> Result<Self> {
        const { assert!(size_of::<F>() == size_of::<*const c_void>()) };
        // SAFETY: `F` is a function pointer, and this one is not null.
        Ok((!pointer.is_null()).then(|| Callback(unsafe { mem::transmute_copy(&pointer) })))
    }
}

impl<F: Copy> FromC<*const c_void> for Callback<F> {
    unsafe fn from_c(pointer: *const c_void, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Option::from_c(pointer, name) }?.ok_or_else(|| null(name))
    }
}
