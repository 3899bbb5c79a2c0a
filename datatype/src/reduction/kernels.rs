//! The loops of the predefined reductions, and the table of which types allow which.

use std::ffi::c_char;
use std::ops::{Add, Mul, Sub};

use crate::merge::Kernel;
use crate::types::Basic;

/// MPI's predefined operations. The first four are in the order of `wide_floats.c`'s tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Predefined {
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    And,
    Or,
    Xor,
    MinLocation,
    MaxLocation,
    Replace,
    NoOp,
}

impl Predefined {
    /// Every operation, in the order of their discriminants.
    pub const ALL: [Self; 14] = {
        use Predefined::*;
        [
            Sum,
            Product,
            Min,
            Max,
            BitAnd,
            BitOr,
            BitXor,
            And,
            Or,
            Xor,
            MinLocation,
            MaxLocation,
            Replace,
            NoOp,
        ]
    };

    /// Its loop for arrays of `basic`, if MPI allows the two together in a reduction.
    #[inline]
    pub fn kernel(self, basic: Basic) -> Option<Kernel> {
        find(self, basic, Instructions::best())
    }
}

/// The bytes that a loop loads from both inputs before it stores. Because it does so, it
/// vectorises even though the output may be an input.
const BLOCK_BYTES: usize = 64;

/// The instructions that a kernel may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Instructions {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Instructions {
    #[inline]
    pub(super) fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return Self::Avx2;
        }
        Self::Portable
    }
}

/// Which of two values to keep, or how to merge them. A type, so that each loop inlines it.
trait Rule<T> {
    fn merge(left: T, right: T) -> T;
}

#[inline(always)]
unsafe fn blocks<T: Copy, R: Rule<T>, const LANES: usize>(
    left: *const T,
    right: *const T,
    out: *mut T,
    count: usize,
) {
    let whole = count - count % LANES;
    // SAFETY: the contract of `Kernel`; no index reaches `count`.
    unsafe {
        for block in 0..count / LANES {
            let mut lanes = left.cast::<[T; LANES]>().add(block).read_unaligned();
            let others = right.cast::<[T; LANES]>().add(block).read_unaligned();
            for lane in 0..LANES {
                lanes[lane] = R::merge(lanes[lane], others[lane]);
            }
            out.cast::<[T; LANES]>().add(block).write_unaligned(lanes);
        }
        for index in whole..count {
            let (left, right) = (left.add(index), right.add(index));
            out.add(index).write_unaligned(R::merge(left.read_unaligned(), right.read_unaligned()));
        }
    }
}

fn kernel<T: Copy, R: Rule<T>, const LANES: usize>(instructions: Instructions) -> Option<Kernel> {
    macro_rules! compiled {
        ($(#[$feature:meta])?) => {{
            $(#[$feature])?
            unsafe extern "C" fn run<T: Copy, R: Rule<T>, const LANES: usize>(
                left: *const u8,
                right: *const u8,
                out: *mut u8,
                count: usize,
            ) {
                // SAFETY: the contract of `Kernel`.
                unsafe { blocks::<T, R, LANES>(left.cast(), right.cast(), out.cast(), count) }
            }
            Some(run::<T, R, LANES>)
        }};
    }
    match instructions {
        Instructions::Portable => compiled!(),
        #[cfg(target_arch = "x86_64")]
        Instructions::Avx2 => compiled!(#[target_feature(enable = "avx2")]),
    }
}

/// Defines a rule for each of some types.
macro_rules! rule {
    ($rule:ident for $($number:ty),*: |$a:ident, $b:ident| $result:expr) => {$(
        impl Rule<$number> for $rule {
            #[inline(always)]
            fn merge($a: $number, $b: $number) -> $number {
                $result
            }
        }
    )*};
}

struct Sum;
struct Product;
struct Min;
struct Max;
struct BitAnd;
struct BitOr;
struct BitXor;
struct And;
struct Or;
struct Xor;

// Only an integer's order depends on its sign, so the other rules serve both kinds.
rule!(Sum for u8, u16, u32, u64, u128: |a, b| a.wrapping_add(b));
rule!(Product for u8, u16, u32, u64, u128: |a, b| a.wrapping_mul(b));
rule!(BitAnd for u8, u16, u32, u64, u128: |a, b| a & b);
rule!(BitOr for u8, u16, u32, u64, u128: |a, b| a | b);
rule!(BitXor for u8, u16, u32, u64, u128: |a, b| a ^ b);
rule!(And for u8, u16, u32, u64, u128: |a, b| ((a != 0) & (b != 0)).into());
rule!(Or for u8, u16, u32, u64, u128: |a, b| ((a | b) != 0).into());
rule!(Xor for u8, u16, u32, u64, u128: |a, b| ((a != 0) ^ (b != 0)).into());
rule!(Sum for f32, f64: |a, b| a + b);
rule!(Product for f32, f64: |a, b| a * b);
rule!(Sum for [f32; 2], [f64; 2]: |a, b| [a[0] + b[0], a[1] + b[1]]);
rule!(Product for [f32; 2], [f64; 2]: |a, b| complex_product(a, b));

#[inline(always)]
fn complex_product<T>([a, ai]: [T; 2], [b, bi]: [T; 2]) -> [T; 2]
where
    T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    [a * b - ai * bi, a * bi + ai * b]
}

#[inline(always)]
fn is_nan<T: PartialOrd>(value: &T) -> bool {
    value.partial_cmp(value).is_none()
}

/// Whether `a` is the more extreme. A NaN always is, so that it reaches the result from any rank.
#[inline(always)]
fn beats<T: PartialOrd, const GREATEST: bool>(a: &T, b: &T) -> bool {
    (if GREATEST { a > b } else { a < b }) | is_nan(a)
}

impl<T: PartialOrd> Rule<T> for Min {
    #[inline(always)]
    fn merge(a: T, b: T) -> T {
        if beats::<T, false>(&a, &b) { a } else { b }
    }
}

impl<T: PartialOrd> Rule<T> for Max {
    #[inline(always)]
    fn merge(a: T, b: T) -> T {
        if beats::<T, true>(&a, &b) { a } else { b }
    }
}

/// The more extreme value with its location; of equal values, the one at the lower location.
#[inline(always)]
pub fn locate<V: PartialOrd, L: PartialOrd, const GREATEST: bool>(a: (V, L), b: (V, L)) -> (V, L) {
    let tie = a.0 == b.0 || (is_nan(&a.0) && is_nan(&b.0));
    let first = if tie { a.1 < b.1 } else { beats::<V, GREATEST>(&a.0, &b.0) };
    if first { a } else { b }
}

unsafe extern "C" fn pairs<V: PartialOrd, L: PartialOrd, const GREATEST: bool>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    // Each half of a pair is as wide as its wider member.
    let half = size_of::<V>().max(size_of::<L>());
    for at in (0..count).map(|index| index * 2 * half) {
        // SAFETY: the contract of `Kernel`; only the members are touched.
        unsafe {
            let read = |from: *const u8| {
                let (value, location) = (from.add(at).cast::<V>(), from.add(at + half).cast::<L>());
                (value.read_unaligned(), location.read_unaligned())
            };
            let (value, location) = locate::<V, L, GREATEST>(read(left), read(right));
            out.add(at).cast::<V>().write_unaligned(value);
            out.add(at + half).cast::<L>().write_unaligned(location);
        }
    }
}

/// `struct float_kernels` in `wide_floats.c`. They are absent if the C compiler lacks the type.
#[repr(C)]
struct FloatKernels {
    real: [Option<Kernel>; 4],
    complex: [Option<Kernel>; 2],
}

unsafe extern "C" {
    safe static swath_half_kernels: FloatKernels;
    safe static swath_quad_kernels: FloatKernels;
    safe static swath_extended_kernels: FloatKernels;
    safe static swath_extended_min_location: Kernel;
    safe static swath_extended_max_location: Kernel;
}

/// The loop for an operation on a type, if MPI allows the two together (MPI 5.0, section 6.9.2).
/// As other libraries do, it takes `char` for a small integer, and Fortran's integers for C's.
#[inline]
pub(super) fn find(operation: Predefined, basic: Basic, using: Instructions) -> Option<Kernel> {
    /// Matches the operation against the rules named, each on its type.
    macro_rules! among {
        ($($number:ty: $($rule:ident)+),+) => {
            match operation {
                $($(Predefined::$rule => {
                    kernel::<$number, $rule, { BLOCK_BYTES / size_of::<$number>() }>(using)
                })+)+
                _ => None,
            }
        };
    }
    macro_rules! integer {
        ($ordered:ty, $bits:ty) => {
            among!($ordered: Min Max, $bits: Sum Product BitAnd BitOr BitXor And Or Xor)
        };
    }
    let located = |min: Kernel, max: Kernel| match operation {
        Predefined::MinLocation => Some(min),
        Predefined::MaxLocation => Some(max),
        _ => None,
    };
    macro_rules! pair {
        ($value:ty, $location:ty) => {
            located(pairs::<$value, $location, false>, pairs::<$value, $location, true>)
        };
    }
    let wide = |kernels: &[Option<Kernel>]| kernels.get(operation as usize).copied().flatten();
    match basic {
        Basic::Packed | Basic::WideChar => None,
        Basic::Byte => among!(u8: BitAnd BitOr BitXor),
        Basic::Char => integer!(c_char, u8),
        Basic::I8 => integer!(i8, u8),
        Basic::I16 => integer!(i16, u16),
        Basic::I32 => integer!(i32, u32),
        Basic::I64 | Basic::Long => integer!(i64, u64),
        Basic::I128 => integer!(i128, u128),
        Basic::U8 => integer!(u8, u8),
        Basic::U16 => integer!(u16, u16),
        Basic::U32 => integer!(u32, u32),
        Basic::U64 | Basic::UnsignedLong => integer!(u64, u64),
        Basic::U128 => integer!(u128, u128),
        Basic::Logical8 => among!(u8: And Or Xor),
        Basic::Logical16 => among!(u16: And Or Xor),
        Basic::Logical32 => among!(u32: And Or Xor),
        Basic::Logical64 => among!(u64: And Or Xor),
        Basic::Logical128 => among!(u128: And Or Xor),
        Basic::F32 => among!(f32: Sum Product Min Max),
        Basic::F64 => among!(f64: Sum Product Min Max),
        Basic::ComplexF32 => among!([f32; 2]: Sum Product),
        Basic::ComplexF64 => among!([f64; 2]: Sum Product),
        Basic::F16 => wide(&swath_half_kernels.real),
        Basic::F128 => wide(&swath_quad_kernels.real),
        Basic::LongDouble => wide(&swath_extended_kernels.real),
        Basic::ComplexF16 => wide(&swath_half_kernels.complex),
        Basic::ComplexF128 => wide(&swath_quad_kernels.complex),
        Basic::ComplexLongDouble => wide(&swath_extended_kernels.complex),
        Basic::ShortInt => pair!(i16, i32),
        Basic::TwoInt => pair!(i32, i32),
        Basic::LongInt => pair!(i64, i32),
        Basic::FloatInt => pair!(f32, i32),
        Basic::DoubleInt => pair!(f64, i32),
        Basic::TwoF32 => pair!(f32, f32),
        Basic::TwoF64 => pair!(f64, f64),
        Basic::LongDoubleInt => located(swath_extended_min_location, swath_extended_max_location),
    }
}
