//! From a collective's addresses, counts and datatypes to its buffers.

use std::iter::zip;

use swath::raw::Buffer;
use swath::{ErrorClass, Result};

use crate::boundary::{Address, Array, Handle, Integers, fail, natural};
use crate::datatype::{Committed, Datatype, FIRST_PAGE};

pub(super) type Type = Handle<Datatype>;

/// The names of one side's count and datatype.
pub(super) type Side = [&'static str; 2];
pub(super) const DATA: Side = ["count", "datatype"];
pub(super) const SEND: Side = ["sendcount", "sendtype"];
pub(super) const RECEIVE: Side = ["recvcount", "recvtype"];

#[inline]
pub(super) fn buffer(
    address: Address,
    count: i64,
    datatype: Type,
    side: Side,
) -> Result<Buffer<'static>> {
    let count = natural(count, side[0], ErrorClass::Count)?;
    Committed::or_null(datatype, side[1])?.buffer(address, count)
}

/// A rank's own buffer, which is absent for `MPI_IN_PLACE`.
pub(super) fn own(
    address: Address,
    count: i64,
    datatype: Type,
    side: Side,
) -> Result<Option<Buffer<'static>>> {
    (!address.is_in_place()).then(|| buffer(address, count, datatype, side)).transpose()
}

/// Each rank's buffer. `type_of` gives its datatype, and the bytes in a unit of its displacement.
fn listed(
    base: Address,
    (counts, places): (Integers, Integers),
    ranks: usize,
    type_of: impl Fn(usize) -> Result<(Committed, isize)>,
) -> Result<Vec<Buffer<'static>>> {
    let block = |(rank, (count, place)): (usize, (usize, i64))| {
        // Programs leave the datatype of an empty block unset.
        if count == 0 {
            return Ok(Buffer::EMPTY);
        }
        let (datatype, unit) = type_of(rank)?;
        let Some(offset) = unit.checked_mul(place as isize) else {
            return fail(ErrorClass::Argument, format!("the displacement {place} overflows"));
        };
        // From `MPI_BOTTOM`, the displacement may be the address.
        if base != Address::NULL || offset < FIRST_PAGE {
            datatype.base(base, count)?;
        }
        datatype.buffer(Address(base.0.wrapping_offset(offset)), count)
    };
    zip(counts.naturals(ranks, ErrorClass::Count)?, places.read(ranks)?)
        .enumerate()
        .map(block)
        .collect()
}

/// The buffers of a `v` form.
pub(super) fn varying(
    base: Address,
    layout: (Integers, Integers),
    (datatype, side): (Type, Side),
    ranks: usize,
) -> Result<Vec<Buffer<'static>>> {
    let datatype = Committed::or_null(datatype, side[1])?;
    listed(base, layout, ranks, |_| Ok((datatype, datatype.core.extent())))
}

/// The buffers of a `w` form.
pub(super) fn mixed(
    base: Address,
    layout: (Integers, Integers),
    types: Array<Type>,
    ranks: usize,
) -> Result<Vec<Buffer<'static>>> {
    let types = types.read(ranks)?;
    listed(base, layout, types.len(), |rank| Ok((Committed::new(types[rank], "a datatype")?, 1)))
}
