//! A buffer seen through a datatype.

use swath_progress::Region;

use super::sealed::Sealed;
use super::{Buffer, BufferMut, OwnedBuffer};
use crate::{Datatype, Element, Error, ErrorClass, Result};

/// The elements of a buffer that some copies of a [`Datatype`] select, from [`Datatype::over`].
pub struct View<B: Buffer> {
    buffer: B,
    datatype: Datatype<B::Element>,
    count: usize,
}

impl<T: Element> Datatype<T> {
    /// `count` copies of this layout, from the first element of `buffer`. A call that is given
    /// the view fails if the buffer is shorter than [`Datatype::buffer_len`].
    pub fn over<B: Buffer<Element = T>>(&self, buffer: B, count: usize) -> View<B> {
        View { buffer, datatype: self.clone(), count }
    }
}

impl<B: Buffer> View<B> {
    /// The buffer that it was made from.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Buffer> Sealed for View<B> {}

impl<B: Buffer> Buffer for View<B> {
    type Element = B::Element;

    #[inline]
    fn elements(&self) -> &[B::Element] {
        self.buffer.elements()
    }

    #[inline]
    unsafe fn select(&self, base: *mut B::Element, length: usize) -> Result<Region> {
        let needed = self.datatype.buffer_len(self.count)?;
        if needed > length {
            let cause =
                format!("the datatype needs {needed} elements, but the buffer has {length}");
            return Err(Error::new(ErrorClass::Buffer, cause));
        }
        // SAFETY: the caller's promise, and the selection lies within the elements.
        unsafe { self.datatype.raw().region(base.cast(), self.count) }
    }
}

impl<B: BufferMut> BufferMut for View<B> {
    #[inline]
    fn elements_mut(&mut self) -> &mut [B::Element] {
        self.buffer.elements_mut()
    }
}

impl<B: OwnedBuffer> OwnedBuffer for View<B> {}
