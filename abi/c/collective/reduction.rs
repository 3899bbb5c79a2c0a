//! The collectives that reduce.

use std::ffi::c_int;

use swath::raw::{Buffer, Collective, Operands, Reducer};
use swath::{ErrorClass, Result};

use super::blocks::Type;
use super::{Ending, Role};
use crate::boundary::{Address, Handle, Integers, fail, natural};
use crate::datatype::Committed;
use crate::{Comm, Op};

/// This rank reads `count` and gets `kept` of the result.
#[inline(always)]
fn operands<'a>(
    (send, count): (Address, usize),
    (receive, kept): (Address, usize),
    datatype: Committed,
    reducer: &'a Reducer,
    comm: &Comm,
) -> Result<Operands<'a>> {
    // An intercommunicator has no use for `MPI_IN_PLACE`, which then fails as a buffer.
    let is_in_place = send.is_in_place() && !comm.core.is_inter();
    let input = datatype.buffer(if is_in_place { receive } else { send }, count)?;
    Ok(Operands { input, output: datatype.base(receive, kept)?, reducer })
}

pub(crate) fn reduce(
    send: Address,
    receive: Address,
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let Role { root, is_root, has_block } = Role::of(root, comm)?;
    if !is_root && !has_block {
        // Whatever the collective, such a process only counts it.
        return ending.perform(Collective::Broadcast { buffer: Buffer::EMPTY, root }, comm);
    }
    let count = natural(count, "count", ErrorClass::Count)?;
    let datatype = Committed::or_null(datatype, "datatype")?;
    let reducer = op.get("op")?.bind(datatype)?;
    let send = if has_block { send } else { receive };
    if send.is_in_place() && !is_root {
        return fail(ErrorClass::Buffer, "only the root may work in place");
    }
    let kept = if is_root { count } else { 0 };
    let operands = operands((send, count), (receive, kept), datatype, &reducer, comm)?;
    ending.perform(Collective::Reduce { operands, root }, comm)
}

/// The reductions that give each rank a whole vector.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    AllRanks,
    Inclusive,
    Exclusive,
}

#[inline(always)]
pub(crate) fn reduce_over(
    send: Address,
    receive: Address,
    count: usize,
    datatype: Committed,
    op: &Op,
    comm: &Comm,
    ending: Ending,
    scope: Scope,
) -> Result<()> {
    let kept = if scope == Scope::Exclusive && comm.core.rank() == 0 { 0 } else { count };
    let reducer = op.bind(datatype)?;
    let operands = operands((send, count), (receive, kept), datatype, &reducer, comm)?;
    let collective = match scope {
        Scope::AllRanks => Collective::AllReduce(operands),
        Scope::Inclusive => Collective::Scan(operands),
        Scope::Exclusive => Collective::ExclusiveScan(operands),
    };
    ending.perform(collective, comm)
}

pub(crate) fn reduce_scatter(
    send: Address,
    receive: Address,
    counts: Integers,
    datatype: Committed,
    op: &Op,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let (counts, reducer) =
        (counts.naturals(comm.core.size(), ErrorClass::Count)?, op.bind(datatype)?);
    let total = counts.iter().copied().fold(0, usize::saturating_add);
    let operands =
        operands((send, total), (receive, counts[comm.core.rank()]), datatype, &reducer, comm)?;
    ending.perform(Collective::ReduceScatter { operands, counts: Some(&counts) }, comm)
}

pub(crate) fn reduce_scatter_block(
    send: Address,
    receive: Address,
    count: usize,
    datatype: Committed,
    op: &Op,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let (total, reducer) = (count.saturating_mul(comm.core.size()), op.bind(datatype)?);
    let operands = operands((send, total), (receive, count), datatype, &reducer, comm)?;
    ending.perform(Collective::ReduceScatter { operands, counts: None }, comm)
}
