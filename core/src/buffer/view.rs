//! A buffer seen through a datatype.

use super::{Borrowed, Buffer, BufferMut, Owned, Sealed, SealedMut, Selection};
use crate::datatype::Datatype;
use crate::element::Element;
use crate::error::Result;

/// The elements of a buffer that some copies of a [`Datatype`] select, from [`Datatype::over`].
///
/// ```
/// let matrix = [[1_u8, 2, 3], [4, 5, 6]].concat();
/// let column = swath::Datatype::element().strided(2, 1, 3)?;
/// let mut bytes = Vec::new();
/// swath::pack(&column.over(&matrix[1..], 1), &mut bytes)?;
/// assert_eq!(bytes, [2, 5]);
/// # Ok::<(), swath::Error>(())
/// ```
pub struct View<B: Buffer> {
    buffer: B,
    /// Relative to the base of the buffer's selection, also where the buffer is itself a view.
    copies: Result<(Datatype<B::Element>, usize)>,
}

impl<T: Element> Datatype<T> {
    /// `count` copies of this layout, from the first element of `buffer`. A call that is given
    /// the view fails if the buffer is shorter than [`Datatype::buffer_len`].
    ///
    /// If `buffer` is a view, its selected elements count as the buffer, in their packed order.
    /// Making such a view takes time and memory for each run of adjacent elements.
    pub fn over<B: Buffer<Element = T>>(&self, buffer: B, count: usize) -> View<B> {
        View { copies: buffer.selection().and_then(|inner| self.select_from(inner, count)), buffer }
    }

    fn select_from(&self, inner: Selection<T>, count: usize) -> Result<(Self, usize)> {
        self.check_room(count, inner.length()?)?;
        match &inner.datatype {
            None => Ok((self.clone(), count)),
            Some(datatype) => Ok((self.within(count, (datatype, inner.count))?, 1)),
        }
    }
}

impl<B: Buffer> View<B> {
    /// The buffer that it was made from.
    pub fn into_inner(self) -> B {
        self.buffer
    }

    #[inline]
    fn selection_at(&self, base: *mut B::Element) -> Result<Selection<B::Element>> {
        let (datatype, count) = self.copies.clone()?;
        Ok(Selection { base, count, datatype: Some(datatype) })
    }
}

// SAFETY: the copies were found to lie within the buffer, which the view keeps from changing size.
unsafe impl<B: Buffer> Sealed for View<B> {}
// SAFETY: as above.
unsafe impl<B: BufferMut> SealedMut for View<B> {}
// SAFETY: its elements are the buffer's.
unsafe impl<B: Buffer + Owned> Owned for View<B> {}
// SAFETY: as above, and a region has its own reference to the datatype's layout.
unsafe impl<B: Buffer + Borrowed> Borrowed for View<B> {}

impl<B: Buffer> Buffer for View<B> {
    type Element = B::Element;

    #[inline]
    fn elements(&self) -> &[B::Element] {
        self.buffer.elements()
    }

    #[inline]
    fn selection(&self) -> Result<Selection<B::Element>> {
        self.selection_at(self.buffer.selection()?.base)
    }
}

impl<B: BufferMut> BufferMut for View<B> {
    #[inline]
    fn elements_mut(&mut self) -> &mut [B::Element] {
        self.buffer.elements_mut()
    }

    #[inline]
    fn selection_mut(&mut self) -> Result<Selection<B::Element>> {
        let base = self.buffer.selection_mut()?.base;
        self.selection_at(base)
    }
}
