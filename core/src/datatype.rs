//! Datatypes for Rust: layouts in whole elements, which never reach before the buffer's start.

use std::{fmt, marker::PhantomData, mem, ops::Range};

use swath_datatype::{Order, SubarrayAxis, Type};

use crate::element::Element;
use crate::error::{Error, ErrorClass, Result};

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

fn overflow() -> Error {
    swath_datatype::Error::overflow().into()
}

#[cold]
fn failed(method: &str, error: impl Into<Error>) -> Error {
    error.into().in_call(format_args!("Datatype::{method}"))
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
        Self::make("contiguous", || Ok(self.raw.contiguous(count)?))
    }

    /// `count` blocks of `length` copies, whose starts are `stride` apart.
    pub fn strided(&self, count: usize, length: usize, stride: usize) -> Result<Self> {
        Self::make("strided", || Ok(self.raw.vector(count, length, signed(stride)?)?))
    }

    /// The copies at these ranges of indices, in the order given.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let blocks = blocks.into_iter().map(|block| Ok((length(&block)?, signed(block.start)?)));
        Self::make("indexed", || Ok(self.raw.indexed(blocks.collect::<Result<Vec<_>>>()?)?))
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
        Self::make("subarray", || {
            Ok(self.raw.subarray(&axes.collect::<Result<Vec<_>>>()?, Order::C)?)
        })
    }

    /// The same selection, whose copies lie `extent` elements of `T` apart.
    pub fn resized(&self, extent: usize) -> Result<Self> {
        let bytes = extent.checked_mul(size_of::<T>()).ok_or_else(overflow);
        Self::make("resized", || Ok(self.raw.resized(0, signed(bytes?)?)?))
    }

    /// The distance from one copy to the next, in elements of `T`. Unless it was set, it runs from
    /// the lowest selected element to the highest.
    pub fn extent(&self) -> usize {
        self.raw.extent().unsigned_abs().checked_div(size_of::<T>()).unwrap_or(0)
    }

    /// The bytes in a message of `count` copies. **A buffer usually needs more**: see
    /// [`Datatype::buffer_len`].
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        self.raw.packed_size(count).map_err(|error| failed("packed_size", error))
    }

    /// The elements of `T` that a buffer needs to hold `count` copies, gaps included.
    #[inline]
    pub fn buffer_len(&self, count: usize) -> Result<usize> {
        let span = self.raw.span(count).map_err(|error| failed("buffer_len", error))?;
        Ok(span.end.unsigned_abs().div_ceil(size_of::<T>().max(1)))
    }

    /// The bytes of memory in [`Datatype::buffer_len`] elements.
    pub fn buffer_size(&self, count: usize) -> Result<usize> {
        let bytes = self.buffer_len(count)?.checked_mul(size_of::<T>());
        bytes.ok_or_else(|| failed("buffer_size", swath_datatype::Error::too_many(count)))
    }

    /// Checks that `count` copies fit a buffer of `length` elements.
    #[inline]
    pub(crate) fn check_room(&self, count: usize, length: usize) -> Result<()> {
        let needed = self.buffer_len(count)?;
        if needed > length {
            let cause =
                format!("the datatype needs {needed} elements, but the buffer has {length}");
            return Err(Error::new(ErrorClass::Buffer, cause));
        }
        Ok(())
    }

    /// The elements of an array that is not empty, in logical order, from the one at its lowest
    /// address. Also tells how far that lies before the first, which negative strides bring about.
    #[cfg(feature = "ndarray")]
    pub(crate) fn of_axes(lengths: &[usize], strides: &[isize]) -> Result<(Self, usize)> {
        let (mut raw, mut before_first, size) = (T::raw_type().clone(), 0, size_of::<T>() as isize);
        // An array spans at most `isize::MAX` bytes, but the stride of a single row can be anything.
        for (&length, &stride) in lengths.iter().zip(strides).rev().filter(|axis| *axis.0 > 1) {
            raw = raw.hvector(length, 1, stride * size)?;
            before_first += (length - 1) * stride.min(0).unsigned_abs();
        }
        Ok((Self::wrap(raw.hindexed_block(1, [before_first as isize * size])?), before_first))
    }

    /// What `count` copies of this select from the `inner` selection, which is taken as an array.
    /// Both selections must have been checked to lie within their buffers.
    pub(crate) fn within(&self, count: usize, inner: (&Self, usize)) -> Result<Self> {
        let inner = inner.0.ranges(inner.1)?;
        // Where each inner range starts in the array that the outer selection sees.
        let advance =
            |end: &mut usize, range: &Range<usize>| Some(mem::replace(end, *end + range.len()));
        let starts: Vec<_> = inner.iter().scan(0, advance).collect();
        let mut composed = Vec::new();
        for mut wanted in self.ranges(count)? {
            let first = starts.partition_point(|&start| start <= wanted.start) - 1;
            for (range, start) in inner[first..].iter().zip(&starts[first..]) {
                let from = range.start + (wanted.start - start);
                let taken = wanted.len().min(range.end - from);
                composed.push(from..from + taken);
                wanted.start += taken;
                if wanted.is_empty() {
                    break;
                }
            }
        }
        Self::element().indexed(composed)
    }

    /// The same selection from an array of `packed`, which is a `T` without its padding.
    pub(crate) fn of_packed(&self, packed: &Type) -> Result<Type> {
        if T::DENSE {
            return Ok(self.raw.clone());
        }
        let blocks = self.ranges(1)?.into_iter().map(|range| (range.len(), range.start as isize));
        Ok(packed.indexed(blocks)?.resized(0, signed(self.extent() * T::PACKED_SIZE)?)?)
    }

    /// The indices of the elements that `count` copies select, in packed order.
    pub(crate) fn ranges(&self, count: usize) -> Result<Vec<Range<usize>>> {
        let (mut ranges, mut packed) = (Vec::<Range<usize>>::new(), 0_usize);
        self.raw.for_each_run(count, |start, length| {
            // Padding splits an element into several runs. It is counted in the first of them.
            let skipped = packed.next_multiple_of(T::PACKED_SIZE) - packed;
            packed += length;
            if skipped < length {
                let first = (start as usize + skipped) / size_of::<T>();
                let end = first + (length - skipped).div_ceil(T::PACKED_SIZE);
                match ranges.last_mut() {
                    Some(last) if last.end == first => last.end = end,
                    _ => ranges.push(first..end),
                }
            }
        })?;
        Ok(ranges)
    }

    #[inline]
    pub(crate) fn raw(&self) -> &Type {
        &self.raw
    }

    fn make(method: &str, raw: impl FnOnce() -> Result<Type>) -> Result<Self> {
        raw().map(Self::wrap).map_err(|error| failed(method, error))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn packed<T: Element>(datatype: &Type, buffer: &[T], count: usize) -> Vec<u8> {
        assert!(datatype.span(count).unwrap().end as usize <= size_of_val(buffer));
        let mut bytes = vec![0; datatype.packed_size(count).unwrap()];
        // SAFETY: the span was checked.
        unsafe { datatype.pack(buffer.as_ptr().cast(), count, &mut bytes) }.unwrap();
        bytes
    }

    #[derive(Clone, Copy, swath_derive::Element)]
    #[repr(C)]
    struct Padded {
        flag: u8,
        values: [u16; 2],
    }

    #[derive(Clone, Copy, swath_derive::Element)]
    struct Reordered(u8, u32, u8, u16);

    #[test]
    fn a_structs_padding_is_never_sent() {
        let pairs = [[Padded { flag: 1, values: [0x0202, 0x0303] }; 2]];
        let datatype = <[Padded; 2]>::raw_type();
        assert_eq!(packed(datatype, &pairs, 1), [1, 2, 2, 3, 3].repeat(2));
        assert_eq!((Padded::DENSE, <[Padded; 2]>::PACKED_SIZE, datatype.extent()), (false, 10, 12));
        assert_eq!(datatype.elements_in(6), Some(4));
    }

    #[test]
    fn a_struct_without_padding_is_dense_in_any_field_order() {
        assert_eq!((Reordered::DENSE, Reordered::raw_type().is_dense()), (true, true));
    }

    #[test]
    fn typed_layouts_select_whole_elements_and_nest() -> Result<()> {
        let (grid, byte): (Vec<u8>, _) = ((0..24).collect(), Datatype::<u8>::element());
        let face = byte.subarray([2, 3, 4], [0..2, 1..3, 3..4])?;
        assert_eq!(packed(face.raw(), &grid, 1), [7, 11, 19, 23]);
        let columns = byte.strided(3, 1, 4)?.resized(1)?.indexed([3..4, 0..2])?;
        assert_eq!(packed(columns.raw(), &grid, 1), [3, 7, 11, 0, 4, 8, 1, 5, 9]);
        assert_eq!((columns.extent(), columns.buffer_len(2)?, face.extent()), (4, 16, 24));
        Ok(())
    }

    #[test]
    fn a_buffer_needs_more_than_the_packed_size() -> Result<()> {
        let ends = Datatype::<Padded>::element().strided(2, 1, 3)?;
        assert_eq!((ends.packed_size(2)?, ends.buffer_len(2)?, ends.buffer_size(2)?), (20, 8, 48));
        assert_eq!(ends.buffer_len(0)?, 0);
        Ok(())
    }
}
