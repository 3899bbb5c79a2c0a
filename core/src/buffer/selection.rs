//! Where a buffer's elements are. Some buffers do not own their gaps, so this holds no slice.

use swath_datatype::{Region, Type};

use crate::datatype::Datatype;
use crate::element::Element;
use crate::error::Result;

/// Adjacent elements, or copies of a datatype. It lies within the buffer that it was taken from.
pub struct Selection<T> {
    pub(crate) base: *mut T,
    /// Of elements, or of the datatype's copies.
    pub(crate) count: usize,
    pub(crate) datatype: Option<Datatype<T>>,
}

impl<T: Element> Selection<T> {
    pub(crate) const EMPTY: Self =
        Self { base: std::ptr::dangling_mut(), count: 0, datatype: None };

    #[inline(always)]
    pub(crate) fn adjacent(elements: *mut [T]) -> Self {
        Self { base: elements.cast(), count: elements.len(), datatype: None }
    }

    /// What [`Selection::count`] counts.
    #[inline(always)]
    pub(crate) fn raw_type(&self) -> &Type {
        self.datatype.as_ref().map_or_else(|| T::raw_type(), Datatype::raw)
    }

    /// How many elements it selects.
    #[inline(always)]
    pub(crate) fn length(&self) -> Result<usize> {
        let Some(datatype) = &self.datatype else { return Ok(self.count) };
        Ok(datatype.raw().packed_size(self.count)?.checked_div(T::PACKED_SIZE).unwrap_or(0))
    }

    /// # Safety
    /// The elements stay valid for whatever is done with the region.
    #[inline(always)]
    pub(crate) unsafe fn region(&self) -> Result<Region> {
        // SAFETY: the caller's promise; a dense element is its own packed form.
        unsafe {
            match self.datatype {
                None if T::DENSE => {
                    Ok(Region::contiguous(self.base.cast(), self.count * size_of::<T>()))
                }
                _ => Ok(self.raw_type().region(self.base.cast(), self.count)?),
            }
        }
    }
}
