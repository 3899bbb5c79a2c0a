//! An array that never moves, and whose untouched part takes no memory.

use std::marker::PhantomData;
use std::ops::Deref;

use swath_transport::{Error, Mapping};

/// Most programs stay within this. Past it, huge pages spare a deep table its TLB misses.
const SMALL_PAGE_BYTES: usize = 256 << 10;

/// Its elements are never dropped. The constant length lets the compiler drop bounds checks.
pub(super) struct Zeroed<T, const LENGTH: usize> {
    mapping: Mapping,
    elements: PhantomData<T>,
}

impl<T, const LENGTH: usize> Zeroed<T, LENGTH> {
    /// # Safety
    /// All zeros is a valid `T`.
    pub(super) unsafe fn new() -> Result<Self, Error> {
        let mapping = Mapping::private(size_of::<[T; LENGTH]>())?;
        mapping.prefer_huge_pages(SMALL_PAGE_BYTES);
        Ok(Self { mapping, elements: PhantomData })
    }
}

impl<T, const LENGTH: usize> Deref for Zeroed<T, LENGTH> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, holds the elements and started as zeros.
        unsafe { std::slice::from_raw_parts(self.mapping.base().as_ptr().cast(), LENGTH) }
    }
}
