//! Zeroed memory, from Swath's allocator or from the program's.

use std::alloc::{Layout, alloc_zeroed};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use swath_transport::memory;

use crate::element::Element;
use crate::error::{Error, ErrorClass, Result};

/// A buffer of fixed length that an RDMA device moves without a copy: Rust's `MPI_Alloc_mem`.
///
/// Swath sees when it is freed, and so can keep it registered with the device between messages.
/// That holds for any slice of it, too. Once part of it has been sent by RDMA, the job's ranks may
/// be able to read all of it until it is dropped. It needs no [`Universe`](crate::Universe).
///
/// ```
/// # fn main() -> swath::Result<()> {
/// let mut face = swath::Allocation::<f64>::zeroed(4096)?;
/// face[..64].fill(1.0);
/// assert_eq!(face.iter().sum::<f64>(), 64.0);
/// # Ok(()) }
/// ```
pub struct Allocation<T: Element>(NonNull<[T]>);

// SAFETY: it owns its elements, as a box does, and they are `Send` and `Sync`.
unsafe impl<T: Element> Send for Allocation<T> {}
// SAFETY: as above.
unsafe impl<T: Element> Sync for Allocation<T> {}

impl<T: Element> Allocation<T> {
    /// `length` elements whose bytes are all zero.
    ///
    /// # Errors
    /// [`ErrorClass::NoMemory`] if the system has no room for them.
    pub fn zeroed(length: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= memory::ALIGNMENT, "the element is aligned too strictly") };
        let base = memory::allocate(length.saturating_mul(size_of::<T>())).map_err(|cause| {
            Error::new(ErrorClass::NoMemory, cause.to_string()).in_call("Allocation::zeroed")
        })?;
        Ok(Self(NonNull::slice_from_raw_parts(base.cast(), length)))
    }

    /// A copy of `elements`. Fails as [`Allocation::zeroed`] does.
    pub fn from_slice(elements: &[T]) -> Result<Self> {
        let mut copy = Self::zeroed(elements.len())?;
        copy.copy_from_slice(elements);
        Ok(copy)
    }
}

impl<T: Element> Deref for Allocation<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is ours, aligned and initialised, and zeros make an element.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Element> DerefMut for Allocation<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { self.0.as_mut() }
    }
}

impl<T: Element> Drop for Allocation<T> {
    fn drop(&mut self) {
        // SAFETY: a request that uses the memory owns or borrows `self`, so none is left. Should
        // the system refuse to unmap it, it only leaks.
        let _ = unsafe { memory::free(self.0.as_ptr().cast()) };
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Allocation<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(formatter)
    }
}

/// A vector of `count` elements whose bytes are zero. A lack of memory is an error, not an abort.
pub(crate) fn zeroed<T: Element>(count: usize) -> Result<Vec<T>> {
    let failure = || {
        let cause =
            format!("there is no memory for a message of {count} {}", std::any::type_name::<T>());
        Error::new(ErrorClass::NoMemory, cause)
    };
    let layout = Layout::array::<T>(count).map_err(|_| failure())?;
    let start = match layout.size() {
        0 => std::ptr::dangling_mut(),
        // SAFETY: the size is not zero.
        _ => unsafe { alloc_zeroed(layout) }.cast::<T>(),
    };
    if start.is_null() {
        return Err(failure());
    }
    // SAFETY: the memory has a vector's layout, and zeros make valid elements.
    Ok(unsafe { Vec::from_raw_parts(start, count, count) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_holds_its_elements_in_swaths_memory() {
        for length in [0, 3, 100_000] {
            let elements: Vec<u128> = (0..length).collect();
            let copy = Allocation::from_slice(&elements).unwrap();
            assert_eq!(copy[..], elements);
            let find = |base: usize| memory::holding(base, size_of_val(&elements[..]));
            let (base, found) = (copy.as_ptr().addr(), find(copy.as_ptr().addr()));
            drop(copy);
            assert!(found.is_some() && find(base) != found);
        }
    }

    #[test]
    fn a_length_that_overflows_is_an_error() {
        let error = Allocation::<u64>::zeroed(usize::MAX / 8 + 2).unwrap_err();
        assert_eq!(error.class(), ErrorClass::NoMemory);
    }
}
