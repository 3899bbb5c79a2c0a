//! The arrays and views of `ndarray` as buffers. Their elements travel in logical order, so the two
//! sides of a message may have different strides.

use ndarray::{Array, ArrayRef, ArrayView, ArrayViewMut, Dimension};

use super::{Borrowed, Buffer, BufferMut, Owned, Sealed, SealedMut, Selection};
use crate::datatype::Datatype;
use crate::element::Element;
use crate::error::Result;

const HAS_GAPS: &str = "an array with gaps is no slice";

/// `first` points to the array's first element in logical order.
fn select<T: Element, D: Dimension>(array: &ArrayRef<T, D>, first: *mut T) -> Result<Selection<T>> {
    if array.is_standard_layout() {
        return Ok(Selection::adjacent(std::ptr::slice_from_raw_parts_mut(first, array.len())));
    }
    let (datatype, before_first) = Datatype::of_axes(array.shape(), array.strides())?;
    Ok(Selection { base: first.wrapping_sub(before_first), count: 1, datatype: Some(datatype) })
}

macro_rules! readable {
    ($($array:ty),*) => {$(
        // SAFETY: the selection is the array's own elements.
        unsafe impl<T: Element, D: Dimension> Sealed for $array {}

        impl<T: Element, D: Dimension> Buffer for $array {
            type Element = T;

            fn elements(&self) -> &[T] {
                self.as_slice_memory_order().expect(HAS_GAPS)
            }

            fn selection(&self) -> Result<Selection<T>> {
                select::<T, D>(self, self.as_ptr().cast_mut())
            }
        }
    )*};
}

macro_rules! writable {
    ($($array:ty),*) => {$(
        // SAFETY: no other array shares the elements.
        unsafe impl<T: Element, D: Dimension> SealedMut for $array {}

        impl<T: Element, D: Dimension> BufferMut for $array {
            fn elements_mut(&mut self) -> &mut [T] {
                self.as_slice_memory_order_mut().expect(HAS_GAPS)
            }

            fn selection_mut(&mut self) -> Result<Selection<T>> {
                let first = self.as_mut_ptr();
                select::<T, D>(self, first)
            }
        }
    )*};
}

// A write can move the elements of a shared array, so those are passed as their views.
readable!(ArrayRef<T, D>, Array<T, D>, ArrayViewMut<'_, T, D>, ArrayView<'_, T, D>);
writable!(ArrayRef<T, D>, Array<T, D>, ArrayViewMut<'_, T, D>);

// SAFETY: its elements are on the heap, and only its drop frees them.
unsafe impl<T: Element, D: Dimension + 'static> Owned for Array<T, D> {}
// SAFETY: a view borrows its elements as a reference does.
unsafe impl<T, D> Borrowed for ArrayView<'_, T, D> {}
// SAFETY: as above.
unsafe impl<T, D> Borrowed for ArrayViewMut<'_, T, D> {}
