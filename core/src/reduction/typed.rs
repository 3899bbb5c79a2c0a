//! Reductions for Rust, whose types rule out an operation that does not apply.

use std::{fmt, marker::PhantomData, mem::offset_of, sync::Arc};

use super::kernels::locate;
use super::{Function, Operation, Predefined};
use crate::Element;
use crate::datatype::Type;
use crate::element::{Field, cached};

mod sealed {
    pub trait Sealed {}
}

/// An integer, a float, or an array of them, which is reduced entry by entry.
pub trait Number: Element + sealed::Sealed {}

/// An integer, or an array of them.
pub trait Integer: Number {}

macro_rules! mark {
    ($marker:path: $($number:ty)*) => {
        $(impl $marker for $number {})*
        impl<T: $marker, const N: usize> $marker for [T; N] {}
    };
}

mark!(sealed::Sealed: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
mark!(Number: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
mark!(Integer: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

/// A value and where it was found, for [`Reduction::min_location`] and
/// [`Reduction::max_location`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Located<T> {
    /// What is compared.
    pub value: T,
    /// Usually a rank or an index.
    pub location: usize,
}

// SAFETY: both fields are elements, and both are described.
unsafe impl<T: Element> Element for Located<T> {
    const PACKED_SIZE: usize = T::PACKED_SIZE + usize::PACKED_SIZE;

    fn raw_type() -> &'static Type {
        cached::<Self>(|| {
            Field::structure::<Self>(&mut [
                Field::new(offset_of!(Self, value), |pair: &Self| pair.value),
                Field::new(offset_of!(Self, location), |pair: &Self| pair.location),
            ])
        })
    }
}

/// How a collective merges the ranks' elements of `T`.
///
/// ```
/// use swath::Reduction;
///
/// let total = Reduction::<f64>::sum();
/// let saturating = Reduction::commutative(u8::saturating_add);
/// // Composes the maps x -> a * x + b, in rank order.
/// let compose = Reduction::ordered(|[a, b]: [f64; 2], [c, d]| [a * c, b * c + d]);
/// ```
#[derive(Clone)]
pub struct Reduction<T> {
    raw: Operation,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Element> Reduction<T> {
    /// Merges with an associative and commutative function, in any order.
    pub fn commutative(merge: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::closure(true, merge)
    }

    /// Merges with an associative function, whose first argument comes from the lower ranks.
    pub fn ordered(merge: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::closure(false, merge)
    }

    /// To be bound only to `T`'s own type, or to a `Datatype<T>`'s.
    #[doc(hidden)]
    #[inline]
    pub fn raw(&self) -> &Operation {
        &self.raw
    }

    fn closure(commutative: bool, merge: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let each = move |left: *const u8, right: *const u8, out: *mut u8, count: usize| {
            let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
            for index in 0..count {
                // SAFETY: a reducer passes arrays of `count` elements, of which any bits are valid.
                unsafe {
                    let (a, b) =
                        (left.add(index).read_unaligned(), right.add(index).read_unaligned());
                    out.add(index).write_unaligned(merge(a, b));
                }
            }
        };
        let function = Function::Elementwise(T::raw_type(), Arc::new(each));
        Self { raw: Operation { function, commutative }, element: PhantomData }
    }

    const fn predefined(operation: Predefined) -> Self {
        Self { raw: Operation::predefined(operation), element: PhantomData }
    }
}

impl<T: Number> Reduction<T> {
    /// The sum. Integers wrap.
    pub const fn sum() -> Self {
        Self::predefined(Predefined::Sum)
    }

    /// The product. Integers wrap.
    pub const fn product() -> Self {
        Self::predefined(Predefined::Product)
    }

    /// The least value, or NaN if any is.
    pub const fn min() -> Self {
        Self::predefined(Predefined::Min)
    }

    /// The greatest value, or NaN if any is.
    pub const fn max() -> Self {
        Self::predefined(Predefined::Max)
    }
}

impl<T: Integer> Reduction<T> {
    /// The bits that are set on every rank.
    pub const fn bit_and() -> Self {
        Self::predefined(Predefined::BitAnd)
    }

    /// The bits that are set on any rank.
    pub const fn bit_or() -> Self {
        Self::predefined(Predefined::BitOr)
    }

    /// The bits that are set on an odd number of ranks.
    pub const fn bit_xor() -> Self {
        Self::predefined(Predefined::BitXor)
    }
}

impl<T: Element + PartialOrd> Reduction<Located<T>> {
    /// The least value, at the lowest location that has it.
    pub fn min_location() -> Self {
        Self::extreme::<false>()
    }

    /// The greatest value, at the lowest location that has it.
    pub fn max_location() -> Self {
        Self::extreme::<true>()
    }

    fn extreme<const GREATEST: bool>() -> Self {
        Self::commutative(|a, b| {
            let (value, location) =
                locate::<T, usize, GREATEST>((a.value, a.location), (b.value, b.location));
            Located { value, location }
        })
    }
}

impl<T> fmt::Debug for Reduction<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(formatter)
    }
}
