//! The collectives among the neighbours of a topology.

use swath::raw::{Blocks, Buffer, Collective};
use swath::{Error, ErrorClass, Neighbours, Result};

use super::Ending;
use super::blocks::{RECEIVE, SEND, Type, mixed, varying};
use crate::Comm;
use crate::boundary::{Address, Array, Integers};
use crate::datatype::Committed;

#[inline(always)]
fn neighbours_of(comm: &Comm) -> Result<&Neighbours> {
    comm.core.neighbours().ok_or_else(|| Error::new(ErrorClass::Topology, "comm has no topology"))
}

/// The first block of one side. A process with no neighbour there needs no buffer.
#[inline(always)]
fn first(
    address: Address,
    count: usize,
    datatype: Committed,
    peers: &[Option<usize>],
) -> Result<Buffer<'static>> {
    let is_used = peers.iter().any(Option::is_some);
    if is_used { datatype.buffer(address, count) } else { Ok(Buffer::EMPTY) }
}

pub(crate) fn allgather(
    send: Address,
    send_count: usize,
    send_type: Committed,
    receive: Address,
    count: usize,
    datatype: Committed,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let neighbours = neighbours_of(comm)?;
    let input = first(send, send_count, send_type, neighbours.destinations())?;
    let output = Blocks::Even(first(receive, count, datatype, neighbours.sources())?);
    ending.perform(Collective::NeighbourAllGather { neighbours, input, output }, comm)
}

pub(crate) fn allgatherv(
    send: Address,
    send_count: usize,
    send_type: Committed,
    receive: Address,
    counts: Integers,
    places: Integers,
    datatype: Type,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let neighbours = neighbours_of(comm)?;
    let input = first(send, send_count, send_type, neighbours.destinations())?;
    let all = varying(receive, (counts, places), (datatype, RECEIVE), neighbours.sources().len())?;
    let output = Blocks::Listed(&all);
    ending.perform(Collective::NeighbourAllGather { neighbours, input, output }, comm)
}

#[inline(always)]
pub(crate) fn alltoall(
    send: Address,
    send_count: usize,
    send_type: Committed,
    receive: Address,
    count: usize,
    datatype: Committed,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let neighbours = neighbours_of(comm)?;
    let input = Blocks::Even(first(send, send_count, send_type, neighbours.destinations())?);
    let output = Blocks::Even(first(receive, count, datatype, neighbours.sources())?);
    ending.perform(Collective::NeighbourAllToAll { neighbours, input, output }, comm)
}

/// `input` and `output` are given their number of blocks.
fn exchange(
    input: impl FnOnce(usize) -> Result<Vec<Buffer<'static>>>,
    output: impl FnOnce(usize) -> Result<Vec<Buffer<'static>>>,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let neighbours = neighbours_of(comm)?;
    let input = input(neighbours.destinations().len())?;
    let output = output(neighbours.sources().len())?;
    let (input, output) = (Blocks::Listed(&input), Blocks::Listed(&output));
    ending.perform(Collective::NeighbourAllToAll { neighbours, input, output }, comm)
}

pub(crate) fn alltoallv(
    send: Address,
    send_counts: Integers,
    send_places: Integers,
    send_type: Type,
    receive: Address,
    counts: Integers,
    places: Integers,
    datatype: Type,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let input = |blocks| varying(send, (send_counts, send_places), (send_type, SEND), blocks);
    let output = |blocks| varying(receive, (counts, places), (datatype, RECEIVE), blocks);
    exchange(input, output, comm, ending)
}

pub(crate) fn alltoallw(
    send: Address,
    send_counts: Integers,
    send_places: Integers,
    send_types: Array<Type>,
    receive: Address,
    counts: Integers,
    places: Integers,
    types: Array<Type>,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let input = |blocks| mixed(send, (send_counts, send_places), send_types, blocks);
    exchange(input, |blocks| mixed(receive, (counts, places), types, blocks), comm, ending)
}
