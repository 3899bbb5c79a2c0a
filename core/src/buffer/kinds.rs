//! The standard types that are buffers.

use std::slice;
use std::sync::Arc;

use super::{Allocation, Borrowed, Buffer, BufferMut, Owned, Sealed, SealedMut, Selection};
use crate::element::Element;
use crate::error::Result;

/// Implements the traits for a type whose elements are one slice, which `$view` gives.
macro_rules! adjacent {
    ([$($generics:tt)*] $buffer:ty, $element:ty, $view:expr $(, $view_mut:expr)?) => {
        // SAFETY: the selection is a slice that the buffer lends.
        unsafe impl<$($generics)*> Sealed for $buffer {}

        impl<$($generics)*> Buffer for $buffer {
            type Element = $element;

            #[inline(always)]
            fn elements(&self) -> &[$element] {
                $view(self)
            }
        }

        adjacent!(@mutable [$($generics)*] $buffer, $element $(, $view_mut)?);
    };
    (@mutable [$($generics:tt)*] $buffer:ty, $element:ty) => {};
    (@mutable [$($generics:tt)*] $buffer:ty, $element:ty, $view_mut:expr) => {
        // SAFETY: as above.
        unsafe impl<$($generics)*> SealedMut for $buffer {}

        impl<$($generics)*> BufferMut for $buffer {
            #[inline(always)]
            fn elements_mut(&mut self) -> &mut [$element] {
                $view_mut(self)
            }
        }
    };
}

adjacent!([T: Element] [T], T, AsRef::as_ref, AsMut::as_mut);
adjacent!([T: Element, const N: usize] [T; N], T, AsRef::as_ref, AsMut::as_mut);
adjacent!([T: Element] Vec<T>, T, AsRef::as_ref, AsMut::as_mut);
adjacent!([T: Element] Box<[T]>, T, AsRef::as_ref, AsMut::as_mut);
adjacent!([T: Element] Arc<[T]>, T, AsRef::as_ref);
adjacent!([T: Element] Allocation<T>, T, std::ops::Deref::deref, std::ops::DerefMut::deref_mut);

macro_rules! scalars {
    ($($scalar:ty),*) => {$(adjacent!([] $scalar, $scalar, slice::from_ref, slice::from_mut);)*};
}

scalars!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f32, f64, bool);
#[cfg(feature = "num-complex")]
scalars!(num_complex::Complex32, num_complex::Complex64);

macro_rules! owned {
    ($($buffer:ty),*) => {$(
        // SAFETY: its elements are on the heap, and only its drop frees them.
        unsafe impl<T: Element> Owned for $buffer {}
    )*};
}

owned!(Vec<T>, Box<[T]>, Arc<[T]>, Allocation<T>);

macro_rules! references {
    ($($reference:ty),*) => {$(
        // SAFETY: the selection is that of a buffer which the reference keeps borrowed.
        unsafe impl<B: Buffer + ?Sized> Sealed for $reference {}
        // SAFETY: a borrow lasts for its lifetime, whatever becomes of the reference.
        unsafe impl<B: ?Sized> Borrowed for $reference {}

        impl<B: Buffer + ?Sized> Buffer for $reference {
            type Element = B::Element;

            #[inline(always)]
            fn elements(&self) -> &[B::Element] {
                B::elements(self)
            }

            #[inline(always)]
            fn selection(&self) -> Result<Selection<B::Element>> {
                B::selection(self)
            }
        }
    )*};
}

references!(&B, &mut B);

// SAFETY: the borrow is exclusive.
unsafe impl<B: BufferMut + ?Sized> SealedMut for &mut B {}

impl<B: BufferMut + ?Sized> BufferMut for &mut B {
    #[inline(always)]
    fn elements_mut(&mut self) -> &mut [B::Element] {
        B::elements_mut(self)
    }

    #[inline(always)]
    fn selection_mut(&mut self) -> Result<Selection<B::Element>> {
        B::selection_mut(self)
    }
}

// SAFETY: it has no elements.
unsafe impl Owned for () {}
// SAFETY: as above.
unsafe impl Borrowed for () {}
// SAFETY: what holds for each of the two holds for the pair.
unsafe impl<I: Owned, O: Owned> Owned for (I, O) {}
// SAFETY: as above.
unsafe impl<I: Borrowed, O: Borrowed> Borrowed for (I, O) {}
