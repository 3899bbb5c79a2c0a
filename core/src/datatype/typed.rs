//! Datatypes for Rust: layouts in whole elements, which never reach before the buffer's start.

use std::{fmt, marker::PhantomData, ops::Range};

use super::placement::overflow;
use super::{Order, SubarrayAxis, Type, too_many};
use crate::{Element, Error, ErrorClass, Result};

/// A selection of elements from a buffer of `T`, such as a matrix's column or a grid's face.
///
/// Start from [`Datatype::element`]. Each method arranges copies of the datatype that it is called
/// on, and measures in that datatype's [extent](Datatype::extent), so layouts nest.
///
/// ```
/// use swath::Datatype;
///
/// // One column of a matrix with 100 rows of 8.
/// let column = Datatype::<f64>::element().strided(100, 1, 8)?;
/// assert_eq!(column.packed_size(1)?, 800);
/// assert_eq!(column.buffer_len(1)?, 793);
///
/// // With an extent of one element, a count of 3 means three neighbouring columns.
/// assert_eq!(column.resized(1)?.buffer_len(3)?, 795);
/// # Ok::<(), swath::Error>(())
/// ```
///
/// # Errors
/// A method fails if a size overflows, or if datatypes nest more than 256 deep.
#[derive(Clone)]
pub struct Datatype<T> {
    raw: Type,
    element: PhantomData<fn() -> T>,
}

fn signed(value: usize) -> Result<isize> {
    value.try_into().map_err(|_| overflow())
}

impl<T: Element> Datatype<T> {
    /// One `T`.
    pub fn element() -> Self {
        Self::wrap(T::raw_type().clone())
    }

    /// `count` adjacent copies.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.raw.contiguous(count).map(Self::wrap)
    }

    /// `count` blocks of `length` copies, whose starts are `stride` apart.
    pub fn strided(&self, count: usize, length: usize, stride: usize) -> Result<Self> {
        self.raw.vector(count, length, signed(stride)?).map(Self::wrap)
    }

    /// The copies at these ranges of indices, in the order given.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let blocks = blocks.into_iter().map(|block| Ok((length(&block)?, signed(block.start)?)));
        self.raw.indexed(blocks.collect::<Result<Vec<_>>>()?).map(Self::wrap)
    }

    /// A box within an array of these `sizes`, whose last axis varies fastest. Its extent is the
    /// whole array.
    pub fn subarray<const AXES: usize>(
        &self,
        sizes: [usize; AXES],
        ranges: [Range<usize>; AXES],
    ) -> Result<Self> {
        let axes = (sizes.into_iter().zip(ranges)).map(|(size, range)| {
            Ok(SubarrayAxis { size, start: range.start, length: length(&range)? })
        });
        self.raw.subarray(&axes.collect::<Result<Vec<_>>>()?, Order::C).map(Self::wrap)
    }

    /// The same selection, whose copies lie `extent` elements of `T` apart.
    pub fn resized(&self, extent: usize) -> Result<Self> {
        let bytes = extent.checked_mul(size_of::<T>()).ok_or_else(overflow)?;
        self.raw.resized(0, signed(bytes)?).map(Self::wrap)
    }

    /// The distance from one copy to the next, in elements of `T`. Unless it was set, it runs from
    /// the lowest selected element to the highest.
    pub fn extent(&self) -> usize {
        self.raw.extent().unsigned_abs().checked_div(size_of::<T>()).unwrap_or(0)
    }

    /// The bytes in a message of `count` copies. **A buffer usually needs more**: see
    /// [`Datatype::buffer_len`].
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        self.raw.packed_size(count)
    }

    /// The elements of `T` that a buffer needs to hold `count` copies, gaps included.
    #[inline]
    pub fn buffer_len(&self, count: usize) -> Result<usize> {
        Ok(self.raw.span(count)?.end.unsigned_abs().div_ceil(size_of::<T>().max(1)))
    }

    /// The bytes of memory in [`Datatype::buffer_len`] elements.
    pub fn buffer_size(&self, count: usize) -> Result<usize> {
        self.buffer_len(count)?.checked_mul(size_of::<T>()).ok_or_else(|| too_many(count))
    }

    #[doc(hidden)]
    #[inline]
    pub fn raw(&self) -> &Type {
        &self.raw
    }

    fn wrap(raw: Type) -> Self {
        Self { raw, element: PhantomData }
    }
}

fn length(range: &Range<usize>) -> Result<usize> {
    let backwards =
        || Error::new(ErrorClass::Argument, format!("the range {range:?} runs backwards"));
    range.end.checked_sub(range.start).ok_or_else(backwards)
}

impl<T: Element> fmt::Debug for Datatype<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Datatype"))
            .field("element", &std::any::type_name::<T>())
            .field("packed_size", &self.raw.size())
            .field("extent", &self.extent())
            .finish()
    }
}
