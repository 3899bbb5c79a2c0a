//! Puts, gets and accumulates, with and without a request.

use swath::raw::window::{Access, Target};
use swath::raw::{Predefined, Region, Type};
use swath::{ErrorClass, Result};

use super::{Rank, Win};
use crate::boundary::{Address, Handle, Out, fail, natural};
use crate::constants::MPI_DATATYPE_NULL;
use crate::datatype::Committed;
use crate::{Datatype, Op, Request};

/// The last argument of an operation, which says how it completes.
pub(crate) trait Completes {
    fn run(self, window: &Win, access: Access) -> Result<()>;
}

/// At the next synchronisation.
pub(crate) struct InEpoch;
pub(crate) type ByRequest = Out<Handle<Request>>;

impl Completes for InEpoch {
    #[inline(always)]
    fn run(self, window: &Win, access: Access) -> Result<()> {
        window.core.issue(access)
    }
}

impl Completes for ByRequest {
    fn run(self, window: &Win, access: Access) -> Result<()> {
        self.issue(window.core.start(access)?)
    }
}

#[inline(always)]
fn target(
    Rank(rank): Rank,
    displacement: i64,
    count: usize,
    of: Committed,
) -> Result<Target<'static>> {
    if count > 0 && of.handle == MPI_DATATYPE_NULL {
        return fail(ErrorClass::Type, "target_datatype is the null handle");
    }
    Ok(Target { rank, displacement, count, datatype: of.core })
}

#[inline(always)]
fn predefined(op: &Op) -> Result<Predefined> {
    match op.as_predefined() {
        Some(operation) => Ok(operation),
        None => fail(ErrorClass::Operation, "a window takes no operation of the program's own"),
    }
}

/// `MPI_NO_OP` ignores the origin's arguments, so they are checked only here.
#[inline(always)]
fn operand(
    (address, count, datatype): (Address, i64, Handle<Datatype>),
    operation: Predefined,
) -> Result<Option<(Region, &'static Type)>> {
    if operation == Predefined::NoOp {
        return Ok(None);
    }
    let count = natural(count, "origin_count", ErrorClass::Count)?;
    let datatype = Committed::or_null(datatype, "origin_datatype")?;
    Ok(Some((datatype.region(address, count)?, datatype.core)))
}

#[inline(always)]
pub(crate) fn put<C: Completes>(
    origin: Address,
    count: usize,
    datatype: Committed,
    rank: Rank,
    displacement: i64,
    target_count: usize,
    target_type: Committed,
    window: &Win,
    completes: C,
) -> Result<()> {
    let target = target(rank, displacement, target_count, target_type)?;
    completes.run(window, Access::put(datatype.region(origin, count)?, target)?)
}

#[inline(always)]
pub(crate) fn get<C: Completes>(
    origin: Address,
    count: usize,
    datatype: Committed,
    rank: Rank,
    displacement: i64,
    target_count: usize,
    target_type: Committed,
    window: &Win,
    completes: C,
) -> Result<()> {
    let target = target(rank, displacement, target_count, target_type)?;
    completes.run(window, Access::get(datatype.region(origin, count)?, target)?)
}

pub(crate) fn accumulate<C: Completes>(
    origin: Address,
    count: i64,
    datatype: Handle<Datatype>,
    rank: Rank,
    displacement: i64,
    target_count: usize,
    target_type: Committed,
    op: &Op,
    window: &Win,
    completes: C,
) -> Result<()> {
    let target = target(rank, displacement, target_count, target_type)?;
    let operation = predefined(op)?;
    let operand = operand((origin, count, datatype), operation)?;
    completes.run(window, Access::accumulate(operand, operation, None, target)?)
}

pub(crate) fn get_accumulate<C: Completes>(
    origin: Address,
    count: i64,
    datatype: Handle<Datatype>,
    result: Address,
    result_count: usize,
    result_type: Committed,
    rank: Rank,
    displacement: i64,
    target_count: usize,
    target_type: Committed,
    op: &Op,
    window: &Win,
    completes: C,
) -> Result<()> {
    let target = target(rank, displacement, target_count, target_type)?;
    let (operation, result) = (predefined(op)?, result_type.region(result, result_count)?);
    let operand = operand((origin, count, datatype), operation)?;
    completes.run(window, Access::accumulate(operand, operation, Some(result), target)?)
}

#[inline(always)]
pub(crate) fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: Committed,
    rank: Rank,
    displacement: i64,
    op: &Op,
    window: &Win,
) -> Result<()> {
    let (operation, result) = (predefined(op)?, datatype.region(result, 1)?);
    let operand = operand((origin, 1, datatype.handle), operation)?;
    let target = target(rank, displacement, 1, datatype)?;
    window.core.issue(Access::accumulate(operand, operation, Some(result), target)?)
}

pub(crate) fn compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: Committed,
    rank: Rank,
    displacement: i64,
    window: &Win,
) -> Result<()> {
    let [origin, compare, result] = [origin, compare, result].map(|it| datatype.region(it, 1));
    let target = target(rank, displacement, 1, datatype)?;
    window.core.issue(Access::compare_and_swap(origin?, &compare?, result?, target)?)
}
