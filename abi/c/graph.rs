//! Graph and distributed-graph topologies. Ranks keep their order, whatever `reorder` says.

use std::ffi::c_int;
use std::iter::{repeat_n, zip};

use swath::raw::create::{self, Adjacent, Edges};
use swath::raw::{Graph, Shape, Topology};
use swath::{ErrorClass, Neighbours, Result};

use crate::boundary::{Array, Handle, Integers, Out, fail, from_c, natural};
use crate::constants::*;
use crate::{Comm, Info};

type New = Out<Handle<Comm>>;

/// An array of weights, which is absent for `MPI_UNWEIGHTED`.
pub(crate) struct Weights(Option<Array<c_int>>);

from_c!(*const c_int, *mut c_int => Weights, |start, name| {
    #[cfg(mpich)]
    let [unweighted, empty] = crate::mpich::WEIGHTS.each_ref().map(|it| std::ptr::from_ref(it).addr());
    #[cfg(not(mpich))]
    let [unweighted, empty] = [MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY];
    let array = if start.addr() == empty { std::ptr::null() } else { start as *const c_int };
    // SAFETY: the caller's promise.
    (start.addr() != unweighted).then(|| unsafe { Array::from_c(array, name) }).transpose().map(Self)
});

impl Weights {
    fn read(&self, length: usize) -> Result<Option<Vec<u32>>> {
        let Some(array) = &self.0 else { return Ok(None) };
        let checked =
            |&weight| natural(weight, "a weight", ErrorClass::Argument).map(|it| it as u32);
        array.read(length)?.iter().map(checked).collect::<Result<_>>().map(Some)
    }
}

fn length(value: c_int, name: &str) -> Result<usize> {
    natural(value, name, ErrorClass::Argument)
}

/// Writes as many of `values` as there is `room` for.
fn write(array: &Array<c_int>, room: usize, values: impl Iterator<Item = usize>) -> Result<()> {
    array.write(values.take(room).map(|value| value as c_int))
}

/// Programs give `MPI_PROC_NULL` at a boundary, as on a grid.
fn peers(ranks: &Integers, length: usize) -> Result<Vec<Option<usize>>> {
    let peer = |rank: i64| {
        (rank != MPI_PROC_NULL.into()).then(|| natural(rank, "a neighbour", ErrorClass::Rank))
    };
    ranks.read(length)?.into_iter().map(|rank| peer(rank).transpose()).collect()
}

fn new_graph(ranks: c_int, ends: Integers, edges: Integers) -> Result<Graph> {
    let ends = ends.naturals(length(ranks, "nnodes")?, ErrorClass::Argument)?;
    let edges = edges.naturals(ends.last().copied().unwrap_or(0), ErrorClass::Argument)?;
    Graph::new(ends, edges)
}

fn graph_of(comm: &Comm) -> Result<&Graph> {
    match comm.core.topology() {
        Some(Topology { shape: Shape::Graph(graph), .. }) => Ok(graph),
        _ => fail(ErrorClass::Topology, "comm has no graph topology"),
    }
}

fn distributed_graph_of(comm: &Comm) -> Result<(&Neighbours, Option<&[Vec<u32>; 2]>)> {
    match comm.core.topology() {
        Some(Topology { shape: Shape::Distributed(weights), neighbours }) => {
            Ok((neighbours, weights.as_ref()))
        }
        _ => fail(ErrorClass::Topology, "comm has no distributed graph topology"),
    }
}

pub(crate) fn graph_create(
    comm: &Comm,
    ranks: c_int,
    ends: Integers,
    edges: Integers,
    _reorder: bool,
    new: New,
) -> Result<()> {
    new.give(comm.child(create::graph(&comm.core, new_graph(ranks, ends, edges)?)?)?)
}

pub(crate) fn graph_map(
    comm: &Comm,
    ranks: c_int,
    ends: Integers,
    edges: Integers,
    new_rank: Out<c_int>,
) -> Result<()> {
    let rank = create::graph_rank(&comm.core, &new_graph(ranks, ends, edges)?)?;
    new_rank.give(rank.map_or(MPI_UNDEFINED, |rank| rank as c_int))
}

pub(crate) fn graphdims_get(comm: &Comm, ranks: Out<c_int>, edges: Out<c_int>) -> Result<()> {
    let graph = graph_of(comm)?;
    ranks.set(graph.ends().len() as c_int);
    edges.give(graph.edges().len() as c_int)
}

pub(crate) fn graph_get(
    comm: &Comm,
    most_ends: c_int,
    most_edges: c_int,
    ends: Array<c_int>,
    edges: Array<c_int>,
) -> Result<()> {
    let graph = graph_of(comm)?;
    write(&ends, length(most_ends, "maxindex")?, graph.ends().iter().copied())?;
    write(&edges, length(most_edges, "maxedges")?, graph.edges().iter().copied())
}

fn neighbours_in(comm: &Comm, rank: c_int) -> Result<&[usize]> {
    graph_of(comm)?.neighbours_of(natural(rank, "rank", ErrorClass::Rank)?)
}

pub(crate) fn graph_neighbors_count(comm: &Comm, rank: c_int, count: Out<c_int>) -> Result<()> {
    count.give(neighbours_in(comm, rank)?.len() as c_int)
}

pub(crate) fn graph_neighbors(
    comm: &Comm,
    rank: c_int,
    room: c_int,
    neighbours: Array<c_int>,
) -> Result<()> {
    write(&neighbours, length(room, "maxneighbors")?, neighbours_in(comm, rank)?.iter().copied())
}

pub(crate) fn dist_graph_create_adjacent(
    comm: &Comm,
    incoming: c_int,
    sources: Integers,
    source_weights: Weights,
    outgoing: c_int,
    destinations: Integers,
    destination_weights: Weights,
    _: Option<&Info>,
    _reorder: bool,
    new: New,
) -> Result<()> {
    let arguments = || {
        let (incoming, outgoing) = (length(incoming, "indegree")?, length(outgoing, "outdegree")?);
        let weights = match [source_weights.read(incoming)?, destination_weights.read(outgoing)?] {
            [Some(first), Some(second)] => Some([first, second]),
            // A side with no edges lacks no weights.
            [Some(first), None] if outgoing == 0 && incoming > 0 => Some([first, Vec::new()]),
            [None, Some(second)] if incoming == 0 && outgoing > 0 => Some([Vec::new(), second]),
            _ => None,
        };
        Ok(Adjacent {
            sources: peers(&sources, incoming)?,
            destinations: peers(&destinations, outgoing)?,
            weights,
        })
    };
    new.give(comm.child(create::adjacent_graph(&comm.core, arguments())?)?)
}

pub(crate) fn dist_graph_create(
    comm: &Comm,
    count: c_int,
    sources: Integers,
    degrees: Integers,
    destinations: Integers,
    weights: Weights,
    _: Option<&Info>,
    _reorder: bool,
    new: New,
) -> Result<()> {
    let arguments = || {
        let degrees = degrees.naturals(length(count, "n")?, ErrorClass::Argument)?;
        let sources = sources.naturals(degrees.len(), ErrorClass::Rank)?;
        let destinations = destinations.naturals(degrees.iter().sum(), ErrorClass::Rank)?;
        let weights = weights.read(destinations.len())?;
        let sources = zip(sources, degrees).flat_map(|(source, degree)| repeat_n(source, degree));
        Ok(Edges { ends: sources.zip(destinations).collect(), weights })
    };
    new.give(comm.child(create::distributed_graph(&comm.core, arguments())?)?)
}

pub(crate) fn dist_graph_neighbors_count(
    comm: &Comm,
    incoming: Out<c_int>,
    outgoing: Out<c_int>,
    is_weighted: Out<c_int>,
) -> Result<()> {
    let (neighbours, weights) = distributed_graph_of(comm)?;
    incoming.set(neighbours.sources().len() as c_int);
    outgoing.set(neighbours.destinations().len() as c_int);
    is_weighted.give(weights.is_some())
}

pub(crate) fn dist_graph_neighbors(
    comm: &Comm,
    most_sources: c_int,
    sources: Array<c_int>,
    source_weights: Weights,
    most_destinations: c_int,
    destinations: Array<c_int>,
    destination_weights: Weights,
) -> Result<()> {
    let (neighbours, weights) = distributed_graph_of(comm)?;
    let rooms = [length(most_sources, "maxindegree")?, length(most_destinations, "maxoutdegree")?];
    let rank = |peer: &Option<usize>| peer.map_or(MPI_PROC_NULL, |rank| rank as c_int);
    sources.write(neighbours.sources().iter().take(rooms[0]).map(rank))?;
    destinations.write(neighbours.destinations().iter().take(rooms[1]).map(rank))?;
    for (side, Weights(array)) in [source_weights, destination_weights].iter().enumerate() {
        if let Some((array, weights)) = array.as_ref().zip(weights) {
            write(array, rooms[side], weights[side].iter().map(|&weight| weight as usize))?;
        }
    }
    Ok(())
}
