//! An array that never moves, and whose untouched part takes no memory.

use std::marker::PhantomData;
use std::ops::Deref;

use swath_transport::{Error, Mapping};

/// Its elements are never dropped.
pub(super) struct Zeroed<T> {
    mapping: Mapping,
    length: usize,
    elements: PhantomData<T>,
}

impl<T> Zeroed<T> {
    /// # Safety
    /// All zeros is a valid `T`.
    pub(super) unsafe fn new(length: usize) -> Result<Self, Error> {
        let mapping = Mapping::private(length * size_of::<T>())?;
        Ok(Self { mapping, length, elements: PhantomData })
    }
}

impl<T> Deref for Zeroed<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, holds `length` elements and started as zeros.
        unsafe { std::slice::from_raw_parts(self.mapping.base().as_ptr().cast(), self.length) }
    }
}
