//! What an operation does to its target's memory. An origin that can reach the memory runs this
//! itself, and otherwise the target does.

use swath_datatype::{Basic, Kernel, Operation, Predefined, Region, Type};

use crate::error::{Error, ErrorClass, Result};

/// The bytes of each side that are gathered at a time; they stay in the first-level cache.
const STAGING_BYTES: usize = 4096;
/// No predefined type that can be compared is longer.
pub(super) const COMPARED_BYTES: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) enum Effect {
    /// A put or a get.
    Copy,
    Accumulate(Accumulator),
    /// Stores the operand if the target starts with these bytes.
    SwapIf([u8; COMPARED_BYTES]),
}

/// A predefined operation, and the predefined type that it works on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Accumulator {
    pub(super) operation: Predefined,
    pub(super) unit: Basic,
    /// `MPI_REPLACE` and `MPI_NO_OP` need none.
    kernel: Option<Kernel>,
}

impl Accumulator {
    #[inline]
    pub(super) fn new(operation: Predefined, unit: Basic) -> Result<Self> {
        #[cold]
        fn refusal(operation: Predefined, unit: Basic) -> Error {
            let bound = Operation::predefined(operation).bind(&Type::basic(unit));
            bound.expect_err("it has no kernel").into()
        }
        let kernel = match operation {
            Predefined::Replace | Predefined::NoOp => None,
            _ => Some(operation.kernel(unit).ok_or_else(|| refusal(operation, unit))?),
        };
        Ok(Self { operation, unit, kernel })
    }
}

impl Effect {
    /// Whether it must be atomic against the others of which this is true.
    #[inline]
    pub(super) fn is_atomic(&self) -> bool {
        !matches!(self, Self::Copy)
    }

    /// The type of the elements that must not be cut in two.
    #[inline]
    pub(super) fn unit(&self, length: usize) -> Basic {
        match self {
            Self::Copy => Basic::Byte,
            Self::Accumulate(accumulator) => accumulator.unit,
            Self::SwapIf(_) => word_of(length).unwrap_or(Basic::Byte),
        }
    }

    /// Copies `target` to `result`, and then changes it by `operand`. Either may be empty.
    #[inline(always)]
    pub(super) fn apply(&self, target: &Region, operand: &Region, result: &Region) {
        if result.is_empty() {
            self.update(target, operand);
        } else if operand.is_empty() {
            target.copy_to(result);
        } else if operand.as_contiguous().is_some_and(|it| Some(it) == result.as_contiguous()) {
            self.apply_in_place(target, operand);
        } else {
            target.copy_to(result);
            self.update(target, operand);
        }
    }

    /// For a program that gives one buffer as both the operand and the result.
    #[cold]
    fn apply_in_place(&self, target: &Region, buffer: &Region) {
        let mut operand = vec![0; buffer.len()];
        buffer.read(0, &mut operand);
        target.copy_to(buffer);
        // SAFETY: the bytes outlive the region, and nothing else uses them.
        self.update(target, &unsafe { Region::contiguous(operand.as_mut_ptr(), operand.len()) });
    }

    #[inline(always)]
    pub(super) fn update(&self, target: &Region, operand: &Region) {
        match *self {
            Self::Accumulate(Accumulator { kernel: Some(kernel), unit, .. }) => {
                combine(kernel, unit, target, operand)
            }
            Self::SwapIf(expected) => {
                let (mut found, length) = ([0; COMPARED_BYTES], operand.len());
                target.read(0, &mut found[..length]);
                if found[..length] == expected[..length] {
                    operand.copy_to(target);
                }
            }
            _ => operand.copy_to(target),
        }
    }
}

#[inline(always)]
pub(super) fn adds_integers(operation: Predefined, unit: Basic) -> bool {
    use Basic::*;
    operation == Predefined::Sum && matches!(unit, I32 | I64 | U32 | U64 | Long | UnsignedLong)
}

/// The unsigned integer of `length` bytes.
fn word_of(length: usize) -> Option<Basic> {
    use Basic::*;
    [U8, U16, U32, U64, U128].into_iter().find(|word| word.size() == length)
}

/// Compare-and-swap compares bits, so MPI allows it only where that is equality.
pub(super) fn check_comparable(datatype: &Type) -> Result<()> {
    use Basic::*;
    match datatype.uniform().filter(|&basic| datatype.is_clone_of(&Type::basic(basic))) {
        Some(
            Byte | Char | I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128 | Long
            | UnsignedLong | Logical8 | Logical16 | Logical32 | Logical64 | Logical128,
        ) => Ok(()),
        _ => {
            let cause = "compare-and-swap needs a predefined integer, logical or byte type";
            Err(Error::new(ErrorClass::Type, cause))
        }
    }
}

#[inline(always)]
fn combine(kernel: Kernel, unit: Basic, target: &Region, operand: &Region) {
    let (unit, length) = (Type::basic(unit), target.len().min(operand.len()));
    match (target.as_contiguous(), operand.as_contiguous()) {
        // SAFETY: both regions hold that many elements, and the kernel is for their type.
        (Some(target), Some(operand)) if unit.is_dense() => unsafe {
            kernel(operand, target, target, length / unit.size())
        },
        _ => combine_staged(kernel, &unit, [target, operand], length),
    }
}

/// Gathers both sides into arrays of `unit`, which is what a kernel works on.
#[inline(never)]
fn combine_staged(kernel: Kernel, unit: &Type, [target, operand]: [&Region; 2], length: usize) {
    let step = STAGING_BYTES / unit.extent().unsigned_abs() * unit.size();
    let [mut packed, mut left, mut right] = [[0; STAGING_BYTES]; 3];
    for offset in (0..length).step_by(step) {
        let packed = &mut packed[..step.min(length - offset)];
        let count = packed.len() / unit.size();
        for (side, array) in [(operand, &mut left), (target, &mut right)] {
            if unit.is_dense() {
                side.read(offset, &mut array[..packed.len()]);
            } else {
                side.read(offset, packed);
                // SAFETY: the array has room for `count` elements with their padding.
                unsafe { unit.unpack(array.as_mut_ptr(), count, packed) }.expect("they fit");
            }
        }
        let out = right.as_mut_ptr();
        // SAFETY: both arrays hold `count` elements, and the kernel is for their type.
        unsafe { kernel(left.as_ptr(), out, out, count) };
        if unit.is_dense() {
            target.write(offset, &right[..packed.len()]);
        } else {
            // SAFETY: as above.
            unsafe { unit.pack(out, count, packed) }.expect("they fit");
            target.write(offset, packed);
        }
    }
}
