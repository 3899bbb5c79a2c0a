//! Arrays that never move, and whose untouched parts take no memory.

use std::mem::MaybeUninit;

use swath_transport::{Error, Mapping};

/// Most programs stay within this much of each array. Past it, huge pages spare a deep table its
/// TLB misses.
const SMALL_PAGE_BYTES: usize = 256 << 10;

/// Room for a `T` for as long as the process lives, filled with zeros.
pub(super) fn map<T>() -> Result<&'static mut MaybeUninit<T>, Error> {
    let mapping = Box::leak(Box::new(Mapping::private(size_of::<T>())?));
    // SAFETY: the mapping is page-aligned, large enough, never unmapped and known to nobody else.
    Ok(unsafe { mapping.base().cast().as_mut() })
}

pub(super) fn prefer_huge_pages<T>(array: &[T]) {
    let small = SMALL_PAGE_BYTES / size_of::<T>();
    swath_transport::prefer_huge_pages(&array[small..]);
}
