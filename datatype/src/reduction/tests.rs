//! Reductions against a serial model that works on one wide value at a time.

use proptest::prelude::*;

use super::kernels::{Instructions, find};
use super::{Operation, Predefined, Predefined::*};
use crate::error::ErrorClass;
use crate::types::tests::type_map::{Memory, Sample, overlaps, samples, seeded};
use crate::types::{Basic, Basic::*, Type};

const ARITHMETIC: &[Predefined] = &[Sum, Product, Min, Max];
const BITWISE: &[Predefined] = &[BitAnd, BitOr, BitXor];
const LOGICAL: &[Predefined] = &[And, Or, Xor];
const LOCATING: &[Predefined] = &[MinLocation, MaxLocation];
const ONE_SIDED: &[Predefined] = &[Replace, NoOp];

/// The operations that a type allows, and the kinds of the numbers in one.
fn family(basic: Basic) -> (Vec<Predefined>, Vec<Basic>) {
    let complex = |part| (vec![Sum, Product], vec![part; 2]);
    let pair = |value, location| (LOCATING.into(), vec![value, location]);
    match basic {
        Packed | WideChar => (vec![], vec![basic]),
        Byte => (BITWISE.into(), vec![basic]),
        Logical8 | Logical16 | Logical32 | Logical64 | Logical128 => (LOGICAL.into(), vec![basic]),
        F16 | F32 | F64 | F128 | LongDouble => (ARITHMETIC.into(), vec![basic]),
        ComplexF16 => complex(F16),
        ComplexF32 => complex(F32),
        ComplexF64 => complex(F64),
        ComplexF128 => complex(F128),
        ComplexLongDouble => complex(LongDouble),
        ShortInt => pair(I16, I32),
        TwoInt => pair(I32, I32),
        LongInt => pair(I64, I32),
        FloatInt => pair(F32, I32),
        DoubleInt => pair(F64, I32),
        LongDoubleInt => pair(LongDouble, I32),
        TwoF32 => pair(F32, F32),
        TwoF64 => pair(F64, F64),
        _ => ([ARITHMETIC, BITWISE, LOGICAL].concat(), vec![basic]),
    }
}

/// A small integer as a number of this kind.
fn encode(kind: Basic, value: i128) -> Vec<u8> {
    let float = |exponent_bits: u32, fraction_bits: u32, explicit_one: bool| {
        let Some(power) = value.unsigned_abs().checked_ilog2() else { return 0 };
        let width = fraction_bits + u32::from(explicit_one);
        let fraction = (value.abs() << (fraction_bits - power)) & ((1 << width) - 1);
        let exponent = (1 << (exponent_bits - 1)) - 1 + i128::from(power);
        (i128::from(value < 0) << exponent_bits | exponent) << width | fraction
    };
    let bits = match kind {
        F16 => float(5, 10, false),
        F32 => float(8, 23, false),
        F64 => float(11, 52, false),
        LongDouble if cfg!(target_arch = "x86_64") => float(15, 63, true),
        F128 | LongDouble => float(15, 112, false),
        _ => value,
    };
    bits.to_le_bytes()[..kind.size()].into()
}

fn model(operation: Predefined, kind: Basic, a: [i128; 2], b: [i128; 2]) -> [i128; 2] {
    let unsigned = matches!(kind, U8 | U16 | U32 | U64 | U128 | UnsignedLong)
        || (kind == Char && std::ffi::c_char::MIN == 0);
    let order = |value: &[i128; 2]| (unsigned && value[0] < 0, value[0]);
    match operation {
        Sum => [a[0] + b[0], a[1] + b[1]],
        Product => [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]],
        Min => std::cmp::min_by_key(a, b, order),
        Max => std::cmp::max_by_key(a, b, order),
        BitAnd => [a[0] & b[0], 0],
        BitOr => [a[0] | b[0], 0],
        BitXor => [a[0] ^ b[0], 0],
        And => [(a[0] != 0 && b[0] != 0).into(), 0],
        Or => [(a[0] != 0 || b[0] != 0).into(), 0],
        Xor => [((a[0] != 0) != (b[0] != 0)).into(), 0],
        MinLocation => a.min(b),
        MaxLocation => std::cmp::max_by_key(a, b, |pair| (pair[0], -pair[1])),
        Replace | NoOp => unreachable!("no type allows them"),
    }
}

/// An unaligned array of a predefined type, whose padding is 0xee.
fn array(basic: Basic, values: &[[i128; 2]]) -> Vec<u8> {
    let (parts, extent) = (family(basic).1, Type::basic(basic).extent() as usize);
    let mut bytes = vec![0xee; 1 + values.len() * extent];
    for (element, value) in bytes[1..].chunks_mut(extent).zip(values) {
        for ((room, &kind), &number) in
            element.chunks_mut(extent / parts.len()).zip(&parts).zip(value)
        {
            room[..kind.size()].copy_from_slice(&encode(kind, number));
        }
    }
    bytes
}

fn check_kernel(operation: Predefined, basic: Basic, using: Instructions, count: usize) {
    let parts = family(basic).1.len();
    // A float's product of zero has a sign, which the model lacks.
    let numbers: &[i128] =
        if operation == Product { &[-13, 3, 17, -7, 29] } else { &[-9, 0, 2, 0, 100] };
    let values = |period: usize| -> Vec<[i128; 2]> {
        let second = |index: usize| {
            if parts == 2 { (index * period % 3 + period) as i128 % 4 + 1 } else { 0 }
        };
        (0..count).map(|index| [numbers[index / period % 5], second(index)]).collect()
    };
    let (a, b) = (values(1), values(5));
    let results: Vec<_> = a.iter().zip(&b).map(|(&a, &b)| model(operation, basic, a, b)).collect();
    for target in 0..3 {
        let mut buffers = [array(basic, &a), array(basic, &b), array(basic, &vec![[1; 2]; count])];
        let bases = buffers.each_mut().map(|buffer| buffer[1..].as_mut_ptr());
        // SAFETY: each buffer holds `count` elements.
        unsafe { find(operation, basic, using).unwrap()(bases[0], bases[1], bases[target], count) };
        assert!(
            buffers[target] == array(basic, &results),
            "{operation:?} of {count} {basic:?}, {using:?}"
        );
    }
}

#[test]
fn every_allowed_pair_matches_the_model_and_the_rest_are_refused() {
    for &basic in Basic::ALL {
        for operation in [ARITHMETIC, BITWISE, LOGICAL, LOCATING, ONE_SIDED].concat() {
            let bound = Operation::predefined(operation).bind(&Type::basic(basic));
            if !family(basic).0.contains(&operation) {
                assert_eq!(bound.unwrap_err().class(), ErrorClass::Operation);
                continue;
            }
            assert!(bound.unwrap().is_commutative());
            for count in [0, 1, 64, 151] {
                check_kernel(operation, basic, Instructions::Portable, count);
                check_kernel(operation, basic, Instructions::best(), count);
            }
        }
    }
}

#[test]
fn a_predefined_operation_refuses_a_mixed_type() {
    let mixed = Type::structure([(1, 0, &Type::basic(I32)), (1, 4, &Type::basic(F32))]).unwrap();
    assert_eq!(Operation::predefined(Sum).bind(&mixed).unwrap_err().class(), ErrorClass::Operation);
}

/// Reduces two copies of a sample into each of the three buffers in turn. `merge` is the model, on
/// the packed bytes of a `unit`.
fn check_layout(
    sample: &Sample,
    operation: &Operation,
    unit: usize,
    merge: fn(&[u8], &[u8]) -> Vec<u8>,
) {
    let (map, reducer) = (sample.map.repeated(2), operation.bind(&sample.datatype).unwrap());
    for target in 0..3 {
        let mut buffers = [1, 2, 3].map(|seed| Memory::around(&map, seed));
        let mut expected = buffers.clone();
        for places in map.bytes().chunks(unit) {
            let mut read = |input: usize| -> Vec<u8> {
                places.iter().map(|&place| buffers[input].at(place, 1)[0]).collect()
            };
            for (&place, byte) in places.iter().zip(merge(&read(0), &read(1))) {
                expected[target].at(place, 1)[0] = byte;
            }
        }
        let bases = buffers.each_mut().map(Memory::base);
        // SAFETY: each memory surrounds the data.
        unsafe { reducer.combine(bases[0], bases[1], bases[target], 2) }.unwrap();
        assert!(buffers == expected, "into buffer {target}");
    }
}

fn disjoint(basic: Basic) -> impl Strategy<Value = Sample> {
    samples(&[basic]).prop_filter("overlapping", |sample| !overlaps(&sample.map.repeated(2)))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_derived_type_is_reduced_around_its_gaps(numbers in disjoint(U16), pairs in disjoint(ShortInt)) {
        check_layout(&numbers, &Operation::predefined(Sum), 2, |a, b| {
            let [a, b] = [a, b].map(bytemuck::pod_read_unaligned::<u16>);
            a.wrapping_add(b).to_ne_bytes().into()
        });
        check_layout(&pairs, &Operation::predefined(MinLocation), 6, |a, b| {
            let key = |pair: &&[u8]| -> (i16, i32) {
                (bytemuck::pod_read_unaligned(&pair[..2]), bytemuck::pod_read_unaligned(&pair[2..]))
            };
            std::cmp::min_by_key(a, b, key).into()
        });
    }

    #[test]
    fn a_users_function_keeps_its_operands_in_order(sample in disjoint(U8)) {
        let map = sample.map.clone();
        let subtract = Operation::user(false, move |input, inout, count| {
            for place in map.repeated(count).bytes() {
                let (a, b) = (input.wrapping_offset(place), inout.wrapping_offset(place));
                // SAFETY: the buffers hold `count` of the sample.
                unsafe { *b = (*a).wrapping_sub(*b) };
            }
        });
        check_layout(&sample, &subtract, 1, |a, b| vec![a[0].wrapping_sub(b[0])]);
    }
}

#[test]
fn overlapping_buffers_are_reduced_as_they_were_before_the_call() {
    let reducer = Operation::predefined(Sum).bind(&Type::basic(U32)).unwrap();
    for (input, inout) in [(0, 1), (1, 0), (0, 0), (0, 99)] {
        let mut words: Vec<u32> = (0..200).collect();
        let base = words.as_mut_ptr();
        // SAFETY: both ranges of 100 lie in the vector.
        unsafe { reducer.apply(base.add(input).cast(), base.add(inout).cast(), 100) }.unwrap();
        assert!((0..100).all(|at| words[inout + at] as usize == input + inout + 2 * at));
    }
}
