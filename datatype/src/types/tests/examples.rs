//! Cases with known answers: the standard's examples, and the limits.

use std::ptr;

use crate::error::{ErrorClass, Result};
use crate::types::{
    Basic, Bound, DistributedAxis, Distribution, Order, SubarrayAxis, Type, TypeClass,
};

const INT: Type = Type::basic(Basic::I32);
const DOUBLE: Type = Type::basic(Basic::F64);

fn class<T: std::fmt::Debug>(result: Result<T>) -> ErrorClass {
    result.unwrap_err().class()
}

fn packed<T>(datatype: &Type, buffer: &[T], count: usize) -> Vec<u8> {
    assert!(datatype.span(count).unwrap().end as usize <= size_of_val(buffer));
    let mut bytes = vec![0; datatype.packed_size(count).unwrap()];
    // SAFETY: the span was checked.
    unsafe { datatype.pack(buffer.as_ptr().cast(), count, &mut bytes) }.unwrap();
    bytes
}

#[test]
fn an_extent_is_padded_to_alignment_unless_markers_set_it() {
    let padded = Type::structure([(1, 0, &DOUBLE), (1, 8, &Type::BYTE)]).unwrap();
    assert_eq!((padded.size(), padded.extent(), padded.true_extent()), (9, 16, 9));
    let marked = INT.resized(-3, 9).unwrap().contiguous(2).unwrap();
    assert_eq!((marked.lower_bound(), marked.extent()), (-3, 18));
    let sticky = Type::structure([(1, 0, &marked), (1, 64, &DOUBLE)]).unwrap();
    assert_eq!((sticky.lower_bound(), sticky.extent(), sticky.true_extent()), (-3, 18, 72));
}

#[test]
fn padding_counts_in_each_copy_only_once_one_is_misaligned() {
    let inner = INT.hvector(3, 4, 25).unwrap();
    let outer = inner.hvector(2, 3, 273).unwrap();
    assert_eq!((inner.extent(), outer.extent(), outer.true_extent()), (68, 480, 475));
    let late = Type::structure([(1, 3, &Type::BYTE), (1, 4, &INT)]).unwrap();
    let aligned = Type::structure([(1, 0, &Type::BYTE), (1, 0, &late)]).unwrap();
    assert_eq!((late.lower_bound() + late.extent(), aligned.extent()), (11, 8));
    let marked = Type::structure([(1, 0, &Type::marker(Bound::Lower)), (1, 0, &outer)]).unwrap();
    assert_eq!(marked.extent(), 476);
}

#[test]
fn pairs_are_laid_out_as_c_structs() {
    for (name, size, extent) in [
        ("MPI_SHORT_INT", 6, 8),
        ("MPI_2INT", 8, 8),
        ("MPI_DOUBLE_INT", 12, 16),
        ("MPI_LONG_DOUBLE_INT", 20, 32),
        ("MPI_2DOUBLE_PRECISION", 16, 16),
    ] {
        let pair = Type::basic(Basic::from_name(name).unwrap());
        assert_eq!((pair.size(), pair.extent(), pair.elements_in(size)), (size, extent, Some(2)));
    }
}

#[test]
fn match_size_names_a_sized_type_or_refuses() {
    assert_eq!(Basic::match_size(TypeClass::Real, 8).unwrap(), "MPI_REAL8");
    assert_eq!(Basic::match_size(TypeClass::Complex, 32).unwrap(), "MPI_COMPLEX32");
    assert_eq!(class(Basic::match_size(TypeClass::Integer, 3)), ErrorClass::Argument);
}

#[test]
fn an_empty_type_counts_only_an_empty_message() {
    let empty = INT.contiguous(0).unwrap();
    assert_eq!((empty.count_in(0), empty.elements_in(0)), (Some(0), Some(0)));
    assert_eq!((empty.count_in(4), empty.elements_in(4)), (None, None));
}

#[test]
fn absolute_addresses_pack_from_a_null_base() {
    let (first, second) = (Box::new(7_i32), 9_i32);
    let places = [&*first, &second].map(|value| ptr::from_ref(value).expose_provenance() as isize);
    let mut bytes = [0; 8];
    // SAFETY: the type selects the two integers.
    unsafe { INT.hindexed_block(1, places).unwrap().pack(ptr::null(), 1, &mut bytes) }.unwrap();
    assert_eq!(bytemuck::cast::<_, [i32; 2]>(bytes), [7, 9]);
}

#[test]
fn a_huge_type_costs_no_more_than_its_description() {
    let huge = Type::BYTE.hvector(1 << 30, 3, 0).unwrap().hvector(1 << 30, 1, 0).unwrap();
    assert_eq!(huge.elements_in((3 << 60) - 1), Some((3 << 60) - 1));
    let (mut memory, mut tail) = ([1, 2, 3], [0; 4]);
    // SAFETY: every block is the three bytes of `memory`.
    unsafe { huge.region(memory.as_mut_ptr(), 1) }.unwrap().read((3 << 60) - 4, &mut tail);
    assert_eq!(tail, [3, 1, 2, 3]);
}

#[test]
fn overflow_is_an_error() {
    let (wide, far) = (INT.resized(0, 1 << 62).unwrap(), isize::MAX - 2);
    let big = Type::BYTE.hvector(1 << 62, 1, 0).unwrap();
    for result in [
        DOUBLE.contiguous(1 << 60),
        DOUBLE.contiguous(usize::MAX),
        DOUBLE.hvector(1 << 60, 1, 0),
        DOUBLE.vector(2, 1, 1 << 60),
        wide.contiguous(2),
        wide.indexed([(1, 2)]),
        INT.hindexed([(1, far)]),
        INT.hindexed_block(1, [-far, far - 8]),
        INT.resized(far, 4),
        Type::structure([(1, 0, &big), (1, 0, &big)]),
        INT.subarray(&[SubarrayAxis { size: 1 << 31, start: 0, length: 1 }; 2], Order::C),
    ] {
        assert_eq!(class(result), ErrorClass::Argument);
    }
    assert_eq!(class(DOUBLE.packed_size(1 << 60)), ErrorClass::Count);
    assert_eq!(class(wide.span(3)), ErrorClass::Count);
    assert_eq!(class(DOUBLE.bytes_of_elements(1 << 60)), ErrorClass::Count);
}

#[test]
fn types_nest_up_to_the_limit_and_no_further() {
    let mut nested = Type::BYTE;
    for _ in 0..Type::NESTING_LIMIT {
        nested = Type::structure([(1, 3, &nested), (2, 0, &Type::basic(Basic::I8))]).unwrap();
    }
    assert_eq!(packed(&nested, &[5_u8; 1024], 1), [5; 2 * Type::NESTING_LIMIT + 1]);
    assert_eq!(class(nested.contiguous(1)), ErrorClass::Type);
    let axes = vec![SubarrayAxis { size: 1, start: 0, length: 1 }; 100_000];
    assert_eq!(class(INT.subarray(&axes, Order::C)), ErrorClass::Type);
}

#[test]
fn an_array_that_contradicts_itself_is_refused() {
    let dealt = |distribution, ranks| [DistributedAxis { size: 10, distribution, ranks }];
    for result in [
        INT.subarray(&[], Order::C),
        INT.subarray(&[SubarrayAxis { size: 4, start: 2, length: 3 }], Order::C),
        INT.darray(4, 0, &dealt(Distribution::Block(None), 3), Order::C),
        INT.darray(4, 0, &dealt(Distribution::Block(None), 0), Order::C),
        INT.darray(3, 0, &dealt(Distribution::Block(Some(3)), 3), Order::C),
        INT.darray(3, 0, &dealt(Distribution::Cyclic(Some(0)), 3), Order::C),
    ] {
        assert_eq!(class(result), ErrorClass::Argument);
    }
    assert_eq!(class(INT.darray(1, 1, &dealt(Distribution::None, 1), Order::C)), ErrorClass::Rank);
}

#[test]
fn packing_refuses_a_short_buffer_or_a_long_that_does_not_fit() {
    let (value, long) = (1_i64 << 31, Type::basic(Basic::Long));
    let base = ptr::from_ref(&value).cast();
    // SAFETY: each type selects the bytes of `value`.
    unsafe {
        assert_eq!(class(long.pack(base, 1, &mut [0; 7])), ErrorClass::Truncate);
        assert_eq!(class(long.pack_external(base, 1, &mut [0; 3])), ErrorClass::Truncate);
        assert_eq!(class(long.pack_external(base, 1, &mut [0; 4])), ErrorClass::ValueTooLarge);
    }
}

#[test]
fn a_long_double_is_a_binary128_in_external32() {
    let minus_one_and_a_half = (0xbfff_8000_u128 << 96).to_be_bytes();
    let (long_double, mut native, mut external) = (Type::basic(Basic::LongDouble), 0_u128, [0; 16]);
    let base = ptr::from_mut(&mut native).cast();
    // SAFETY: `native` has the 16 bytes of one.
    unsafe {
        long_double.unpack_external(base, 1, &minus_one_and_a_half).unwrap();
        long_double.pack_external(base, 1, &mut external).unwrap();
    }
    let x87 = 0xbfff_c000_0000_0000_0000;
    assert_eq!(native, if cfg!(target_arch = "x86_64") { x87 } else { 0xbfff_8000 << 96 });
    assert_eq!(external, minus_one_and_a_half);
}

#[test]
fn each_marker_decides_its_own_bound() -> Result<()> {
    let [lower, upper] = [Bound::Lower, Bound::Upper].map(Type::marker);
    let bounds = |of: &Type| (of.lower_bound(), of.extent(), of.size());
    let both = Type::structure([(1, -3, &lower), (1, 0, &INT), (1, 6, &upper)])?;
    assert_eq!(bounds(&both), (-3, 9, 4));
    assert_eq!(bounds(&both.contiguous(2)?), (-3, 18, 8));
    assert_eq!(bounds(&Type::structure([(1, 8, &DOUBLE), (1, 12, &upper)])?), (8, 4, 8));
    assert_eq!(bounds(&Type::structure([(1, -3, &lower), (1, 0, &INT)])?), (-3, 8, 4));
    assert_eq!(bounds(&Type::structure([(1, 0, &both), (1, 40, &INT)])?), (-3, 9, 8));
    assert_eq!(bounds(&both.resized(0, 4)?), (0, 4, 4));
    Ok(())
}

#[test]
fn scratch_follows_the_data_however_far_the_markers_are() -> Result<()> {
    let far = INT.hindexed([(1, 1 << 40)])?.resized(0, 4)?;
    let span = far.scratch_span(3)?;
    assert!(span.start <= 1 << 40 && span.end >= (1 << 40) + 12 && span.len() < 2 << 20);
    assert_eq!(INT.resized(-4, 16)?.scratch_span(2)?, -4..28);
    assert_eq!(INT.resized(0, -8)?.scratch_span(3)?, -16..4);
    Ok(())
}
