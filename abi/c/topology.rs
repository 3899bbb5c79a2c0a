//! Cartesian topologies.

use std::ffi::c_int;

use swath::raw::{Shape, create};
use swath::{Error, ErrorClass, Grid, Result};

use crate::Comm;
use crate::boundary::{Array, Handle, Integers, Out, fail, natural};
use crate::constants::*;

fn grid_of(comm: &Comm) -> Result<&Grid> {
    let missing = || Error::new(ErrorClass::Topology, "comm has no Cartesian topology");
    comm.core.grid().ok_or_else(missing)
}

fn flags(array: Array<c_int>, length: usize) -> Result<Vec<bool>> {
    Ok(array.read(length)?.iter().map(|&flag| flag != 0).collect())
}

fn write(array: Array<c_int>, values: &[usize]) -> Result<()> {
    array.write(values.iter().map(|&value| value as c_int))
}

fn new_grid(axes: c_int, dimensions: Integers, periodic: Array<c_int>) -> Result<Grid> {
    let axes = natural(axes, "ndims", ErrorClass::Dimensions)?;
    Grid::new(&dimensions.naturals(axes, ErrorClass::Dimensions)?, &flags(periodic, axes)?)
}

/// The grid of `comm`, if `room` is enough for its axes.
fn grid_within(comm: &Comm, room: c_int) -> Result<&Grid> {
    let grid = grid_of(comm)?;
    let axes = grid.dimensions().len();
    if natural(room, "maxdims", ErrorClass::Argument)? < axes {
        return fail(ErrorClass::Argument, format!("maxdims is {room}, but there are {axes} axes"));
    }
    Ok(grid)
}

pub(crate) fn dims_create(ranks: c_int, axes: c_int, dimensions: Array<c_int>) -> Result<()> {
    let given = dimensions.read(natural(axes, "ndims", ErrorClass::Dimensions)?)?.iter();
    let given = given.map(|&length| natural(length, "an element of dims", ErrorClass::Dimensions));
    let mut lengths = given.collect::<Result<Vec<_>>>()?;
    Grid::balance(natural(ranks, "nnodes", ErrorClass::Argument)?, &mut lengths)?;
    write(dimensions, &lengths)
}

/// Ranks keep their order, which the standard allows whatever `reorder` says.
pub(crate) fn cart_create(
    comm: &Comm,
    axes: c_int,
    dimensions: Integers,
    periodic: Array<c_int>,
    _reorder: bool,
    new: Out<Handle<Comm>>,
) -> Result<()> {
    let grid = new_grid(axes, dimensions, periodic)?;
    new.give(comm.child(create::cartesian(&comm.core, grid)?)?)
}

pub(crate) fn cart_sub(comm: &Comm, kept: Array<c_int>, new: Out<Handle<Comm>>) -> Result<()> {
    let kept = flags(kept, grid_of(comm)?.dimensions().len())?;
    new.give(comm.child(create::subgrid(&comm.core, &kept)?)?)
}

pub(crate) fn cart_map(
    comm: &Comm,
    axes: c_int,
    dimensions: Integers,
    periodic: Array<c_int>,
    new_rank: Out<c_int>,
) -> Result<()> {
    let rank = create::cartesian_rank(&comm.core, &new_grid(axes, dimensions, periodic)?)?;
    new_rank.give(rank.map_or(MPI_UNDEFINED, |rank| rank as c_int))
}

pub(crate) fn topo_test(comm: &Comm, kind: Out<c_int>) -> Result<()> {
    kind.give(match comm.core.topology().map(|topology| &topology.shape) {
        Some(Shape::Grid(_)) => MPI_CART,
        Some(Shape::Graph(_)) => MPI_GRAPH,
        Some(Shape::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    })
}

pub(crate) fn cartdim_get(comm: &Comm, axes: Out<c_int>) -> Result<()> {
    axes.give(grid_of(comm)?.dimensions().len() as c_int)
}

pub(crate) fn cart_get(
    comm: &Comm,
    room: c_int,
    dimensions: Array<c_int>,
    periodic: Array<c_int>,
    coordinates: Array<c_int>,
) -> Result<()> {
    let grid = grid_within(comm, room)?;
    write(dimensions, grid.dimensions())?;
    periodic.write(grid.periodic().iter().map(|&flag| flag.into()))?;
    write(coordinates, &grid.coordinates(comm.core.rank())?)
}

pub(crate) fn cart_rank(comm: &Comm, coordinates: Array<c_int>, rank: Out<c_int>) -> Result<()> {
    let grid = grid_of(comm)?;
    let coordinates = coordinates.read(grid.dimensions().len())?.iter().map(|&at| at as isize);
    rank.give(grid.rank_at(&coordinates.collect::<Vec<_>>())? as c_int)
}

pub(crate) fn cart_coords(
    comm: &Comm,
    rank: c_int,
    room: c_int,
    coordinates: Array<c_int>,
) -> Result<()> {
    let rank = natural(rank, "rank", ErrorClass::Rank)?;
    write(coordinates, &grid_within(comm, room)?.coordinates(rank)?)
}

pub(crate) fn cart_shift(
    comm: &Comm,
    axis: c_int,
    distance: c_int,
    source: Out<c_int>,
    destination: Out<c_int>,
) -> Result<()> {
    let axis = natural(axis, "direction", ErrorClass::Argument)?;
    let (from, to) = grid_of(comm)?.shift(comm.core.rank(), axis, distance as isize)?;
    source.set(from.map_or(MPI_PROC_NULL, |rank| rank as c_int));
    destination.give(to.map_or(MPI_PROC_NULL, |rank| rank as c_int))
}
