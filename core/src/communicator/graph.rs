//! Making communicators with a graph. Ranks keep their order. Nothing here calls an error handler.
//!
//! A distributed graph costs a rank time and memory by its own edges, and about log₂ of the
//! communicator's size in messages. A rank whose arguments are invalid passes their error, and takes
//! part so that all ranks fail.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::{iter, slice};

use bytemuck::{Pod, Zeroable};
use swath_datatype::{Basic, Operation, Predefined, Type};

use super::Communicator;
use super::agreement::bytes_of;
use super::creation::{check_room, of_first_ranks};
use super::parent::Parent;
use super::topology::{Graph, Shape, Topology};
use crate::collective::{Blocks, Buffer, Collective, ContextGuard, Neighbours, Operands};
use crate::error::{Error, ErrorClass, Result};

/// A rank's own edges. `None` is `MPI_PROC_NULL`, which keeps a block's place.
#[derive(Debug, Default)]
pub struct Adjacent {
    /// The ranks that it receives from.
    pub sources: Vec<Option<usize>>,
    /// The ranks that it sends to.
    pub destinations: Vec<Option<usize>>,
    /// Those of the sources and those of the destinations.
    pub weights: Option<[Vec<u32>; 2]>,
}

/// Edges between any ranks.
#[derive(Debug)]
pub struct Edges {
    /// The source and the destination of each.
    pub ends: Vec<(usize, usize)>,
    /// One for each edge.
    pub weights: Option<Vec<u32>>,
}

/// Of the first ranks, as many as the graph has.
pub fn graph(communicator: &Communicator, graph: Graph) -> Result<Option<Communicator>> {
    let size = graph.ends().len();
    check_room(communicator, size, ErrorClass::Argument)?;
    of_first_ranks(communicator, size, |rank| Topology::of_graph(graph, rank))
}

/// The rank that this process would have in [`graph`], if any.
pub fn graph_rank(parent: &Communicator, graph: &Graph) -> Result<Option<usize>> {
    let size = graph.ends().len();
    check_room(parent, size, ErrorClass::Argument)?;
    Ok(Some(parent.rank()).filter(|&rank| rank < size))
}

/// Each edge should be given by both its ends. If one is not, the graph can still be queried, but
/// its neighbourhood collectives fail.
pub fn adjacent_graph(communicator: &Communicator, own: Result<Adjacent>) -> Result<Communicator> {
    communicator.check_intra()?;
    let (parent, rank) = (Parent::enter(communicator)?, communicator.rank());
    let own = own.and_then(|own| {
        check_ranks(
            own.sources.iter().chain(&own.destinations).flatten().copied(),
            communicator.size(),
        )?;
        Ok(own)
    });
    let balance = own.as_ref().map_or(0, |own| {
        let outgoing = own.destinations.iter().flatten().map(|&to| hash_of((rank, to)));
        let incoming =
            own.sources.iter().flatten().map(|&from| hash_of((from, rank)).wrapping_neg());
        outgoing.chain(incoming).fold(0, u64::wrapping_add)
    });
    let total = sum(&parent.guard, balance, fault_of(&own));
    finish(&parent, rank, own?, total? == 0)
}

/// Any rank may give any edge. A rank's neighbours are ordered by the rank that gave the edge, and
/// then as that rank gave them.
pub fn distributed_graph(
    communicator: &Communicator,
    given: Result<Edges>,
) -> Result<Communicator> {
    communicator.check_intra()?;
    let (parent, rank) = (Parent::enter(communicator)?, communicator.rank());
    let given = given.and_then(|given| {
        check_ranks(given.ends.iter().flat_map(|&(from, to)| [from, to]), communicator.size())?;
        Ok(given)
    });
    let halves = given.as_ref().map_or(Vec::new(), |given| halves_of(given, rank));
    let delivered = deliver(&parent.guard, halves, fault_of(&given));
    let (is_weighted, mut halves) = (given?.weights.is_some(), delivered?);
    halves.sort_unstable_by_key(|half| half.order);
    let (outgoing, incoming): (Vec<_>, Vec<_>) = halves.iter().partition(|it| it.is_outgoing != 0);
    let peers = |halves: &[&Half]| halves.iter().map(|half| Some(half.peer as usize)).collect();
    let weights = |halves: &[&Half]| halves.iter().map(|half| half.weight).collect();
    let weights = is_weighted.then(|| [weights(&incoming), weights(&outgoing)]);
    let own = Adjacent { sources: peers(&incoming), destinations: peers(&outgoing), weights };
    finish(&parent, rank, own, true)
}

fn finish(
    parent: &Parent,
    rank: usize,
    own: Adjacent,
    is_consistent: bool,
) -> Result<Communicator> {
    let neighbours = Neighbours::in_graph(rank, own.sources, own.destinations, is_consistent);
    let topology = Topology { shape: Shape::Distributed(own.weights), neighbours };
    parent.copy(parent.agree_on_context_cheaply()?, Some(Arc::new(topology)))
}

fn check_ranks(mut ranks: impl Iterator<Item = usize>, size: usize) -> Result<()> {
    let Some(rank) = ranks.find(|&rank| rank >= size) else { return Ok(()) };
    let cause = format!("an edge names rank {rank}, but the communicator has {size} ranks");
    Err(Error::new(ErrorClass::Rank, cause))
}

/// Its class is the one that the other ranks get.
fn fault_of<T>(arguments: &Result<T>) -> Option<Error> {
    arguments.as_ref().err().map(|error| Error::new(ErrorClass::Topology, error.to_string()))
}

fn hash_of(edge: (usize, usize)) -> u64 {
    let mut hasher = DefaultHasher::new();
    edge.hash(&mut hasher);
    hasher.finish()
}

/// It wraps around.
fn sum(guard: &ContextGuard, mut value: u64, fault: Option<Error>) -> Result<u64> {
    let (word, output) = (Type::basic(Basic::U64), (&raw mut value).cast());
    let reducer = &Operation::predefined(Predefined::Sum).bind(&word)?;
    // SAFETY: the value outlives the collective.
    unsafe {
        let input = Buffer::new(output, 1, &word)?;
        guard.run(&Collective::AllReduce(Operands { input, output, reducer }), fault)?;
    }
    Ok(value)
}

/// What one end of an edge must learn of it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Half {
    /// The rank that gave the edge, and its index there. Both ends sort repeated edges alike by it.
    order: [u64; 2],
    owner: u32,
    peer: u32,
    is_outgoing: u32,
    weight: u32,
}

fn halves_of(given: &Edges, rank: usize) -> Vec<Half> {
    let weights = given.weights.iter().flatten().copied().chain(iter::repeat(1));
    let halves = |((index, &(from, to)), weight): ((u64, &(usize, usize)), u32)| {
        [(from, to, 1), (to, from, 0)].map(|(owner, peer, is_outgoing)| {
            let (order, owner, peer) = ([rank as u64, index], owner as u32, peer as u32);
            Half { order, owner, peer, is_outgoing, weight }
        })
    };
    (0..).zip(&given.ends).zip(weights).flat_map(halves).collect()
}

/// Takes each half to its owner, as Bruck's all-to-all does: in the round for each power of two,
/// those whose way has that bit travel that far. So no rank needs to know who will send to it.
fn deliver(
    guard: &ContextGuard,
    mut held: Vec<Half>,
    mut fault: Option<Error>,
) -> Result<Vec<Half>> {
    let (rank, size) = (guard.channel().rank as usize, guard.channel().members.count() as usize);
    for distance in (0..size.next_power_of_two().ilog2()).map(|level| 1 << level) {
        let (before, after) = ((rank + size - distance) % size, (rank + distance) % size);
        let ring = Neighbours::in_graph(rank, vec![Some(before)], vec![Some(after)], true);
        let moves = |half: &mut Half| ((half.owner as usize + size - rank) % size) & distance != 0;
        let (mut leaving, mut count) = (Vec::from_iter(held.extract_if(.., moves)), 0);
        let told = shift(guard, &ring, &mut [leaving.len()], slice::from_mut(&mut count), fault);
        let kept = held.len();
        held.resize(kept + if told.is_ok() { count } else { 0 }, Half::zeroed());
        fault = shift(guard, &ring, &mut leaving, &mut held[kept..], told.err()).err();
    }
    fault.map_or(Ok(held), Err)
}

fn shift<T: Pod>(
    guard: &ContextGuard,
    neighbours: &Neighbours,
    outgoing: &mut [T],
    incoming: &mut [T],
    fault: Option<Error>,
) -> Result<()> {
    // SAFETY: both outlive the collective, and there is one neighbour on each side.
    unsafe {
        let (input, output) = (bytes_of(outgoing)?, Blocks::Even(bytes_of(incoming)?));
        guard.run(&Collective::NeighbourAllGather { neighbours, input, output }, fault)
    }
}
