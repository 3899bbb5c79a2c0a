//! Array arguments. Their length comes from another argument, and an empty one is never looked at.

use std::ffi::c_int;
use std::slice;

use swath::raw::reserve;
use swath::{ErrorClass, Result};

use super::{FromC, fail, from_c, natural, null};

pub(crate) struct Array<T> {
    start: *mut T,
    name: &'static str,
}

impl<T> FromC<*mut T> for Array<T> {
    #[inline]
    unsafe fn from_c(start: *mut T, name: &'static str) -> Result<Self> {
        Ok(Self { start, name })
    }
}

impl<T> FromC<*const T> for Array<T> {
    #[inline]
    unsafe fn from_c(start: *const T, name: &'static str) -> Result<Self> {
        Ok(Self { start: start.cast_mut(), name })
    }
}

from_c!(*mut c_int => Array<[c_int; 3]>, |start, name| Ok(Self { start: start.cast(), name }));

impl<T: Copy> Array<T> {
    /// Unchecked, for an argument that may be null.
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// The first of `length` elements. Not null, even when there are none.
    #[inline]
    pub(crate) fn start(&self, length: usize) -> Result<*mut T> {
        match length {
            0 => Ok(std::ptr::dangling_mut()),
            _ if self.start.is_null() => Err(null(self.name)),
            _ if length > isize::MAX as usize / size_of::<T>() => {
                fail(ErrorClass::Count, "an array that long does not fit in memory")
            }
            _ => Ok(self.start),
        }
    }

    pub(crate) fn read(&self, length: usize) -> Result<&[T]> {
        // SAFETY: the caller of the MPI function passed this many.
        Ok(unsafe { slice::from_raw_parts(self.start(length)?, length) })
    }

    /// Takes the values whole first, since the program may pass one array as input and output.
    pub(crate) fn write(&self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let (given, mut values) = (values.into_iter(), Vec::new());
        values.try_reserve_exact(given.size_hint().0).map_err(|_| reserve::exhausted())?;
        values.extend(given);
        // SAFETY: the caller of the MPI function made room for this many.
        unsafe {
            self.start(values.len())?.copy_from_nonoverlapping(values.as_ptr(), values.len())
        };
        Ok(())
    }
}

/// An array of `int` in one form of a function, and of 64-bit integers in another.
pub(crate) enum Integers {
    Small(Array<c_int>),
    Large(Array<i64>),
}

from_c!(*const c_int, *mut c_int => Integers, |start, name| {
    Ok(Self::Small(Array { start: start as *mut c_int, name }))
});
from_c!(*const i64 => Integers, |start, name| Ok(Self::Large(Array { start: start.cast_mut(), name })));

impl Integers {
    pub(crate) fn read(&self, length: usize) -> Result<Vec<i64>> {
        match self {
            Self::Small(array) => reserve::collect(array.read(length)?.iter().map(|&it| it.into())),
            Self::Large(array) => reserve::collect(array.read(length)?.iter().copied()),
        }
    }

    /// Refuses a negative element with an error of `class`.
    pub(crate) fn naturals(&self, length: usize, class: ErrorClass) -> Result<Vec<usize>> {
        let (Self::Small(Array { name, .. }) | Self::Large(Array { name, .. })) = self;
        let convert = |(index, value): (usize, i64)| {
            usize::try_from(value).or_else(|_| natural(value, &format!("{name}[{index}]"), class))
        };
        let values = self.read(length)?;
        values.iter().copied().enumerate().try_for_each(|it| convert(it).map(drop))?;
        reserve::collect(values.into_iter().map(|value| value as usize))
    }
}
