//! Reductions for Rust, whose types rule out an operation that does not apply.

use std::{fmt, marker::PhantomData};

use swath_datatype::{Operation, Predefined, locate};
use swath_derive::Element;

use crate::element::Element;

mod sealed {
    pub trait Sealed {}
}

/// What has a sum and a product: a [`Number`], a complex number, or an array of them.
///
/// ```no_run
/// fn total<T: swath::Arithmetic>(world: &swath::Communicator, own: T) -> swath::Result<T> {
///     world.all_reduce_one(own, &swath::Reduction::sum())
/// }
/// ```
pub trait Arithmetic: Element + sealed::Sealed {}

/// An integer, a float, or an array of them, which is reduced entry by entry.
///
/// ```no_run
/// fn greatest<T: swath::Number>(world: &swath::Communicator, own: T) -> swath::Result<T> {
///     world.all_reduce_one(own, &swath::Reduction::max())
/// }
/// ```
pub trait Number: Arithmetic {}

/// An integer, or an array of them.
///
/// ```no_run
/// fn all_flags<T: swath::Integer>(world: &swath::Communicator, own: T) -> swath::Result<T> {
///     world.all_reduce_one(own, &swath::Reduction::bit_or())
/// }
/// ```
pub trait Integer: Number {}

macro_rules! mark {
    ($marker:path: $($number:ty)*) => {
        $(impl $marker for $number {})*
        impl<T: $marker, const N: usize> $marker for [T; N] {}
    };
}

mark!(sealed::Sealed: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
mark!(Arithmetic: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
mark!(Number: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
mark!(Integer: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

#[cfg(feature = "num-complex")]
mod complex {
    use num_complex::{Complex32, Complex64};

    impl super::sealed::Sealed for Complex32 {}
    impl super::sealed::Sealed for Complex64 {}
    impl super::Arithmetic for Complex32 {}
    impl super::Arithmetic for Complex64 {}
}

/// A value and where it was found, for [`Reduction::min_location`] and
/// [`Reduction::max_location`].
///
/// ```no_run
/// # let universe = swath::init()?;
/// # let (world, seconds) = (universe.world(), 1.5);
/// let own = swath::Located { value: seconds, location: world.rank() };
/// let slowest = world.all_reduce_one(own, &swath::Reduction::max_location())?.location;
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Element)]
#[repr(C)]
pub struct Located<T> {
    /// What is compared.
    pub value: T,
    /// Usually a rank or an index.
    pub location: usize,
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
    #[inline]
    pub(crate) fn raw(&self) -> &Operation {
        &self.raw
    }

    fn closure(commutative: bool, merge: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let each = move |left: *const u8, right: *const u8, out: *mut u8, count: usize| {
            let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
            for index in 0..count {
                // SAFETY: a reducer passes arrays of `count` elements, and stages them if not
                // all bits are valid.
                unsafe {
                    let (a, b) =
                        (left.add(index).read_unaligned(), right.add(index).read_unaligned());
                    out.add(index).write_unaligned(merge(a, b));
                }
            }
        };
        Self { raw: Operation::elementwise(commutative, T::raw_type(), each), element: PhantomData }
    }

    const fn predefined(operation: Predefined) -> Self {
        Self { raw: Operation::predefined(operation), element: PhantomData }
    }
}

impl<T: Arithmetic> Reduction<T> {
    /// The sum. Integers wrap.
    pub const fn sum() -> Self {
        Self::predefined(Predefined::Sum)
    }

    /// The product. Integers wrap.
    pub const fn product() -> Self {
        Self::predefined(Predefined::Product)
    }
}

impl<T: Number> Reduction<T> {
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

impl Reduction<bool> {
    /// Whether it is true on every rank.
    pub const fn all() -> Self {
        Self::predefined(Predefined::And)
    }

    /// Whether it is true on any rank.
    pub const fn any() -> Self {
        Self::predefined(Predefined::Or)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::Datatype;

    fn reduced<T: Element>(
        reduction: Reduction<T>,
        datatype: Datatype<T>,
        left: &[T],
        right: &[T],
    ) -> Vec<T> {
        assert!(datatype.buffer_len(1).unwrap() <= left.len().min(right.len()));
        let (reducer, mut out) = (reduction.raw().bind(datatype.raw()).unwrap(), right.to_vec());
        // SAFETY: the lengths were checked.
        unsafe { reducer.apply(left.as_ptr().cast(), out.as_mut_ptr().cast(), 1) }.unwrap();
        out
    }

    #[test]
    fn a_nan_survives_min_and_max_from_either_side() {
        for reduction in [Reduction::min(), Reduction::max()] {
            let (left, right) = ([[f64::NAN, 1.0]; 9], [[1.0, f64::NAN]; 9]);
            let out = reduced(reduction, Datatype::element().contiguous(9).unwrap(), &left, &right);
            assert!(out.as_flattened().iter().all(|value| value.is_nan()));
        }
    }

    #[test]
    fn a_closure_sees_whole_elements_of_a_long_strided_type() {
        let (left, right): (Vec<_>, Vec<_>) =
            (0..9000).map(|index| ([index, 1], [2, index])).unzip();
        let ends = Reduction::ordered(|a: [u32; 2], b| [a[0], b[1]]);
        let out = reduced(ends, Datatype::element().strided(3000, 1, 3).unwrap(), &left, &right);
        assert!(
            (0..)
                .zip(out)
                .all(|(index, pair)| pair == [if index % 3 == 0 { index } else { 2 }, index])
        );
    }

    #[test]
    fn the_lower_location_wins_a_tie() {
        let located =
            |pairs: [(f32, usize); 3]| pairs.map(|(value, location)| Located { value, location });
        let (left, right) = (located([(1.0, 9), (2.0, 1), (3.0, 9)]), located([(2.0, 5); 3]));
        let three = Datatype::element().contiguous(3).unwrap();
        let least = reduced(Reduction::min_location(), three.clone(), &left, &right);
        assert_eq!(least, located([(1.0, 9), (2.0, 1), (2.0, 5)]));
        let greatest = reduced(Reduction::max_location(), three, &left, &right);
        assert_eq!(greatest, located([(2.0, 5), (2.0, 1), (3.0, 9)]));
    }
}
