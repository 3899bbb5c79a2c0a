//! The Rust types that messages can carry.

use std::any::TypeId;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::sync::{LazyLock, OnceLock};

use swath_datatype::{Basic, Type};

/// A type that can be sent and received: an integer, a float, a `bool`, an array or a tuple of
/// elements, or a struct of elements with `#[derive(Element)]`. With the feature `num-complex`, also
/// `Complex32` and `Complex64`.
///
/// ```
/// use swath::Element;
///
/// #[derive(Clone, Copy, Element)]
/// struct Particle<T> {
///     is_charged: bool,
///     position: [T; 3],
/// }
///
/// assert_eq!(Particle::<f64>::PACKED_SIZE, 25);
/// ```
///
/// Padding is never sent. Fields travel in memory order, so use `#[repr(C)]` if the ranks run
/// different programs.
///
/// Any byte but 0 arrives in a `bool` as `true`. `char`, enums and references are not elements,
/// because a peer could send bytes that are no valid value of them.
///
/// # Safety
/// Implement this by deriving it only. The hidden items must describe every byte of the type but
/// its padding. Zeros must make a valid value, and so must whatever a region of its type stores.
#[diagnostic::on_unimplemented(
    note = "messages carry numbers, booleans, arrays, tuples, and structs that derive `swath::Element`"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The bytes that one takes in a message: its size without padding.
    const PACKED_SIZE: usize;

    /// Whether a slice of these is its own packed form, and takes any bits.
    #[doc(hidden)]
    const DENSE: bool = Self::PACKED_SIZE == size_of::<Self>();

    /// Its extent is the type's size.
    #[doc(hidden)]
    fn raw_type() -> &'static Type;
}

macro_rules! numbers {
    ($($number:ty: $basic:ident),*) => {$(
        // SAFETY: a number has no padding, and every bit pattern is one.
        unsafe impl Element for $number {
            const PACKED_SIZE: usize = Basic::$basic.size();

            #[inline]
            fn raw_type() -> &'static Type {
                const { &Type::basic(Basic::$basic) }
            }
        }

        const _: () = assert!(<$number>::DENSE);
    )*};
}

numbers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64, f32: F32, f64: F64);
numbers!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64);
#[cfg(feature = "num-complex")]
numbers!(num_complex::Complex32: ComplexF32, num_complex::Complex64: ComplexF64);

// SAFETY: a region of this type stores only 0 and 1.
unsafe impl Element for bool {
    const PACKED_SIZE: usize = 1;
    const DENSE: bool = false;

    fn raw_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(Type::boolean);
        &TYPE
    }
}

// SAFETY: it has no bytes.
unsafe impl<T: ?Sized + Send + Sync + 'static> Element for PhantomData<T> {
    const PACKED_SIZE: usize = 0;

    fn raw_type() -> &'static Type {
        <[u8; 0]>::raw_type()
    }
}

// SAFETY: an array is its elements, each at a multiple of their size.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const PACKED_SIZE: usize = T::PACKED_SIZE * N;
    const DENSE: bool = T::DENSE || N == 0;

    fn raw_type() -> &'static Type {
        // SAFETY: as above.
        unsafe { cached::<Self>(|| T::raw_type().contiguous(N).expect(NESTED)) }
    }
}

macro_rules! tuple {
    ($($index:tt: $field:ident),*) => {
        // SAFETY: every field is an element, and is described.
        unsafe impl<$($field: Element),*> Element for ($($field),*) {
            const PACKED_SIZE: usize = 0 $(+ $field::PACKED_SIZE)*;
            const DENSE: bool = Self::PACKED_SIZE == size_of::<Self>() $(&& $field::DENSE)*;

            fn raw_type() -> &'static Type {
                let describe = || Field::structure::<Self>(&mut [
                    $(Field { offset: offset_of!(Self, $index), raw_type: $field::raw_type }),*
                ]);
                // SAFETY: as above.
                unsafe { cached::<Self>(describe) }
            }
        }
    };
}

tuple!(0: A, 1: B);
tuple!(0: A, 1: B, 2: C);
tuple!(0: A, 1: B, 2: C, 3: D);

const NESTED: &str = "an element nests within the datatypes' limit";

/// The type of a generic element, built on first use: a generic function cannot have a static of
/// its own. A program has few such types, so they form a list, which is read without a lock.
///
/// # Safety
/// `describe` gives the type that [`Element`] requires of `T`.
pub unsafe fn cached<T: 'static>(describe: fn() -> Type) -> &'static Type {
    struct Entry {
        id: TypeId,
        raw: Type,
        next: OnceLock<Box<Entry>>,
    }
    static FIRST: OnceLock<Box<Entry>> = OnceLock::new();

    let (id, mut link) = (TypeId::of::<T>(), &FIRST);
    loop {
        match link.get() {
            Some(entry) if entry.id == id => return &entry.raw,
            Some(entry) => link = &entry.next,
            // Describing may add entries itself, so it runs before the link is claimed.
            None => _ = link.set(Box::new(Entry { id, raw: describe(), next: OnceLock::new() })),
        }
    }
}

/// One field of a struct, as the macros see it.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    offset: usize,
    raw_type: fn() -> &'static Type,
}

impl Field {
    /// The function is never called: it names the field's type.
    pub fn new<S, F: Element>(offset: usize, _: fn(&S) -> F) -> Self {
        Self { offset, raw_type: F::raw_type }
    }

    /// The field's [`Element::PACKED_SIZE`].
    pub const fn packed_size<S, F: Element>(_: fn(&S) -> F) -> usize {
        F::PACKED_SIZE
    }

    /// The field's [`Element::DENSE`].
    pub const fn is_dense<S, F: Element>(_: fn(&S) -> F) -> bool {
        F::DENSE
    }

    /// The type of a struct `S`. Fields go in memory order, which is how a dense `S` is sent.
    pub fn structure<S>(fields: &mut [Self]) -> Type {
        fields.sort_by_key(|field| field.offset);
        Type::structure(fields.iter().map(|field| (1, field.offset as isize, (field.raw_type)())))
            .and_then(|fields| fields.resized(0, size_of::<S>() as isize))
            .expect(NESTED)
    }
}

/// Makes a struct an [`Element`], given its name and the names of all its fields, as in
/// `element!(Particle { id, position })`.
///
/// It does not compile if a field is missing from the list, or is not an element itself.
#[deprecated = "use `#[derive(swath::Element)]`"]
#[macro_export]
macro_rules! element {
    ($name:ty { $($field:tt),* $(,)? }) => {
        // SAFETY: `Field` takes only elements, and the struct expression below compiles only if
        // the type is a struct and these are all its fields.
        unsafe impl $crate::Element for $name {
            const PACKED_SIZE: usize =
                0 $(+ $crate::raw::Field::packed_size(|value: &Self| value.$field))*;
            const DENSE: bool = <Self as $crate::Element>::PACKED_SIZE == ::std::mem::size_of::<Self>()
                $(&& $crate::raw::Field::is_dense(|value: &Self| value.$field))*;

            fn raw_type() -> &'static $crate::raw::Type {
                let _all_fields = |_value: &Self| Self { $($field: _value.$field),* };
                static TYPE: ::std::sync::OnceLock<$crate::raw::Type> = ::std::sync::OnceLock::new();
                TYPE.get_or_init(|| {
                    $crate::raw::Field::structure::<Self>(&mut [$($crate::raw::Field::new(
                        ::std::mem::offset_of!(Self, $field),
                        |value: &Self| value.$field,
                    )),*])
                })
            }
        }
    };
}
