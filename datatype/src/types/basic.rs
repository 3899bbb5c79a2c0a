//! The predefined types. Names that no rule of MPI tells apart share one kind.

use std::ffi::c_long;

use crate::error::{Error, ErrorClass, Result};

macro_rules! kinds {
    ($($kind:ident = $form:expr, [$($name:ident)*];)*) => {
        /// A predefined type.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Basic {
            $($kind),*
        }

        impl Basic {
            /// Every kind, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// The kind of a predefined type, from its name in C, such as `MPI_INT`.
            pub fn from_name(name: &str) -> Option<Self> {
                match name.strip_prefix("MPI_")? {
                    $($(stringify!($name) => Some(Self::$kind),)*)*
                    "2INT" | "2INTEGER" => Some(Self::TwoInt),
                    "2REAL" => Some(Self::TwoF32),
                    "2DOUBLE_PRECISION" => Some(Self::TwoF64),
                    _ => None,
                }
            }

            pub(crate) const fn form(self) -> Form {
                use {Basic::*, Form::*};
                match self {
                    $(Self::$kind => $form),*
                }
            }
        }
    };
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Form {
    /// One number of this many bytes, aligned to its size.
    Scalar(usize),
    /// Two numbers that count as one element.
    Complex(Basic),
    /// A value and its location, laid out as a C struct. They count as two elements.
    Pair(Basic, Basic),
}

kinds! {
    Byte = Scalar(1), [BYTE];
    Packed = Scalar(1), [PACKED];
    Char = Scalar(1), [CHAR CHARACTER];
    WideChar = Scalar(4), [WCHAR];
    I8 = Scalar(1), [INT8_T SIGNED_CHAR INTEGER1];
    I16 = Scalar(2), [INT16_T SHORT INTEGER2];
    I32 = Scalar(4), [INT32_T INT INTEGER INTEGER4];
    I64 = Scalar(8), [INT64_T LONG_LONG LONG_LONG_INT INTEGER8 AINT COUNT OFFSET];
    I128 = Scalar(16), [INTEGER16];
    U8 = Scalar(1), [UINT8_T UNSIGNED_CHAR];
    U16 = Scalar(2), [UINT16_T UNSIGNED_SHORT];
    U32 = Scalar(4), [UINT32_T UNSIGNED];
    U64 = Scalar(8), [UINT64_T UNSIGNED_LONG_LONG];
    U128 = Scalar(16), [];
    Long = Scalar(8), [LONG];
    UnsignedLong = Scalar(8), [UNSIGNED_LONG];
    Logical8 = Scalar(1), [C_BOOL CXX_BOOL LOGICAL1];
    Logical16 = Scalar(2), [LOGICAL2];
    Logical32 = Scalar(4), [LOGICAL LOGICAL4];
    Logical64 = Scalar(8), [LOGICAL8];
    Logical128 = Scalar(16), [LOGICAL16];
    F16 = Scalar(2), [REAL2];
    F32 = Scalar(4), [FLOAT REAL REAL4];
    F64 = Scalar(8), [DOUBLE DOUBLE_PRECISION REAL8];
    F128 = Scalar(16), [REAL16];
    LongDouble = Scalar(16), [LONG_DOUBLE];
    ComplexF16 = Complex(F16), [COMPLEX4];
    ComplexF32 = Complex(F32), [C_FLOAT_COMPLEX C_COMPLEX CXX_FLOAT_COMPLEX COMPLEX COMPLEX8];
    ComplexF64 = Complex(F64), [C_DOUBLE_COMPLEX CXX_DOUBLE_COMPLEX DOUBLE_COMPLEX COMPLEX16];
    ComplexF128 = Complex(F128), [COMPLEX32];
    ComplexLongDouble = Complex(LongDouble), [C_LONG_DOUBLE_COMPLEX CXX_LONG_DOUBLE_COMPLEX];
    ShortInt = Pair(I16, I32), [SHORT_INT];
    TwoInt = Pair(I32, I32), [];
    LongInt = Pair(Long, I32), [LONG_INT];
    FloatInt = Pair(F32, I32), [FLOAT_INT];
    DoubleInt = Pair(F64, I32), [DOUBLE_INT];
    LongDoubleInt = Pair(LongDouble, I32), [LONG_DOUBLE_INT];
    TwoF32 = Pair(F32, F32), [];
    TwoF64 = Pair(F64, F64), [];
}

const _: () = assert!(size_of::<c_long>() == 8, "Swath needs a 64-bit platform");

/// The families that `MPI_Type_match_size` searches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

impl TypeClass {
    /// The size of the smallest Fortran kind with this decimal precision and exponent range. At
    /// least one of the two must be given.
    pub fn size_of_kind(self, precision: Option<i32>, range: Option<i32>) -> Result<usize> {
        // Each kind's size, precision and range. The reals' are those of IEEE 754.
        let kinds: &[(usize, i32, i32)] = match self {
            Self::Integer => &[(1, 0, 2), (2, 0, 4), (4, 0, 9), (8, 0, 18), (16, 0, 38)],
            Self::Real => &[(4, 6, 37), (8, 15, 307), (16, 33, 4931)],
            Self::Complex => return Self::Real.size_of_kind(precision, range).map(|size| 2 * size),
        };
        let found = kinds.iter().find(|kind| precision <= Some(kind.1) && range <= Some(kind.2));
        found.filter(|_| precision.or(range).is_some()).map(|kind| kind.0).ok_or_else(|| {
            let [precision, range] =
                [precision, range].map(|it| it.map_or("undefined".into(), |it| it.to_string()));
            let cause = format!("no type has the precision {precision} and the range {range}");
            Error::new(ErrorClass::Argument, cause)
        })
    }
}

impl Basic {
    /// The number of bytes that one packs to.
    pub const fn size(self) -> usize {
        match self.form() {
            Form::Scalar(size) => size,
            Form::Complex(part) => 2 * part.size(),
            Form::Pair(value, location) => value.size() + location.size(),
        }
    }

    /// The name in C of the sized type of this class and size.
    pub fn match_size(class: TypeClass, size: usize) -> Result<String> {
        let family = format!("{class:?}").to_uppercase();
        let name = format!("MPI_{family}{size}");
        let missing = || Error::new(ErrorClass::Argument, format!("no {family} has {size} bytes"));
        Self::from_name(&name).map(|_| name).ok_or_else(missing)
    }

    /// The size in external32.
    pub(super) fn external_size(self) -> usize {
        match self {
            Self::Long | Self::UnsignedLong => 4,
            Self::WideChar => 2,
            _ => self.size(),
        }
    }

    pub(super) const fn alignment(self) -> usize {
        match self.form() {
            Form::Scalar(size) => size,
            Form::Complex(part) => part.size(),
            Form::Pair(value, location) if value.size() > location.size() => value.size(),
            Form::Pair(_, location) => location.size(),
        }
    }

    pub(super) const fn has_padding(self) -> bool {
        matches!(self.form(), Form::Pair(value, location) if value.size() != location.size())
    }
}
