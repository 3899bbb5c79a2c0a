//! The collectives that only move data. An argument that the standard calls insignificant, away
//! from the root or beside `MPI_IN_PLACE`, is never looked at.

use std::ffi::c_int;

use swath::Result;
use swath::raw::{Blocks, Buffer, Collective};

use super::blocks::{DATA, RECEIVE, SEND, Type, buffer, mixed, own, varying};
use super::{Ending, Role};
use crate::Comm;
use crate::boundary::{Address, Array, Integers};
use crate::datatype::Committed;

pub(crate) fn barrier(comm: &Comm, ending: Ending) -> Result<()> {
    ending.perform(Collective::Barrier, comm)
}

pub(crate) fn bcast(
    address: Address,
    count: i64,
    datatype: Type,
    root: c_int,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let Role { root, is_root, has_block } = Role::of(root, comm)?;
    let buffer =
        if is_root || has_block { buffer(address, count, datatype, DATA)? } else { Buffer::EMPTY };
    ending.perform(Collective::Broadcast { buffer, root }, comm)
}

pub(crate) fn gather(
    send: Address,
    send_count: i64,
    send_type: Type,
    receive: Address,
    count: i64,
    datatype: Type,
    root: c_int,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let role @ Role { root, is_root, .. } = Role::of(root, comm)?;
    let all = if is_root { buffer(receive, count, datatype, RECEIVE)? } else { Buffer::EMPTY };
    let input = role.own(send, send_count, send_type, SEND)?;
    ending.perform(Collective::Gather { input, output: Blocks::Even(all), root }, comm)
}

pub(crate) fn gatherv(
    send: Address,
    send_count: i64,
    send_type: Type,
    receive: Address,
    counts: Integers,
    places: Integers,
    datatype: Type,
    root: c_int,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let role @ Role { root, is_root, .. } = Role::of(root, comm)?;
    let all =
        is_root.then(|| varying(receive, (counts, places), (datatype, RECEIVE), comm.core.peers()));
    let (input, all) = (role.own(send, send_count, send_type, SEND)?, all.unwrap_or(Ok(vec![]))?);
    ending.perform(Collective::Gather { input, output: Blocks::Listed(&all), root }, comm)
}

pub(crate) fn scatter(
    send: Address,
    count: i64,
    datatype: Type,
    receive: Address,
    receive_count: i64,
    receive_type: Type,
    root: c_int,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let role @ Role { root, is_root, .. } = Role::of(root, comm)?;
    let all = if is_root { buffer(send, count, datatype, SEND)? } else { Buffer::EMPTY };
    let output = role.own(receive, receive_count, receive_type, RECEIVE)?;
    ending.perform(Collective::Scatter { input: Blocks::Even(all), output, root }, comm)
}

pub(crate) fn scatterv(
    send: Address,
    counts: Integers,
    places: Integers,
    datatype: Type,
    receive: Address,
    receive_count: i64,
    receive_type: Type,
    root: c_int,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let role @ Role { root, is_root, .. } = Role::of(root, comm)?;
    let all = is_root.then(|| varying(send, (counts, places), (datatype, SEND), comm.core.peers()));
    let all = all.unwrap_or(Ok(vec![]))?;
    let output = role.own(receive, receive_count, receive_type, RECEIVE)?;
    ending.perform(Collective::Scatter { input: Blocks::Listed(&all), output, root }, comm)
}

pub(crate) fn allgather(
    send: Address,
    send_count: i64,
    send_type: Type,
    receive: Address,
    count: usize,
    datatype: Committed,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let input = own(send, send_count, send_type, SEND)?;
    let output = Blocks::Even(datatype.buffer(receive, count)?);
    ending.perform(Collective::AllGather { input, output }, comm)
}

pub(crate) fn allgatherv(
    send: Address,
    send_count: i64,
    send_type: Type,
    receive: Address,
    counts: Integers,
    places: Integers,
    datatype: Type,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let input = own(send, send_count, send_type, SEND)?;
    let all = varying(receive, (counts, places), (datatype, RECEIVE), comm.core.peers())?;
    ending.perform(Collective::AllGather { input, output: Blocks::Listed(&all) }, comm)
}

pub(crate) fn alltoall(
    send: Address,
    send_count: i64,
    send_type: Type,
    receive: Address,
    receive_count: usize,
    receive_type: Committed,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let input = own(send, send_count, send_type, SEND)?.map(Blocks::Even);
    let output = Blocks::Even(receive_type.buffer(receive, receive_count)?);
    ending.perform(Collective::AllToAll { input, output }, comm)
}

fn exchange(
    input: Option<Result<Vec<Buffer>>>,
    output: Vec<Buffer>,
    comm: &Comm,
    ending: Ending,
) -> Result<()> {
    let input = input.transpose()?;
    let (input, output) = (input.as_deref().map(Blocks::Listed), Blocks::Listed(&output));
    ending.perform(Collective::AllToAll { input, output }, comm)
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
    let input = || varying(send, (send_counts, send_places), (send_type, SEND), comm.core.peers());
    let output = varying(receive, (counts, places), (datatype, RECEIVE), comm.core.peers())?;
    exchange((!send.is_in_place()).then(input), output, comm, ending)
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
    let input = || mixed(send, (send_counts, send_places), send_types, comm.core.peers());
    let output = mixed(receive, (counts, places), types, comm.core.peers())?;
    exchange((!send.is_in_place()).then(input), output, comm, ending)
}
