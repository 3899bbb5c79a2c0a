//! What a communicator's topology holds. Nothing here communicates.

use super::grid::Grid;
use crate::collective::Neighbours;
use crate::error::{Error, ErrorClass, Result};

/// One rank's view of a topology. Duplicates share it.
#[derive(Debug)]
pub struct Topology {
    /// What it was made from.
    pub shape: Shape,
    /// This rank's.
    pub neighbours: Neighbours,
}

/// The kinds of topology.
#[derive(Debug)]
pub enum Shape {
    /// A Cartesian one.
    Grid(Grid),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows only its own edges. If it is weighted, this has the weights
    /// of those that come in and of those that go out.
    Distributed(Option<[Vec<u32>; 2]>),
}

impl Topology {
    pub(super) fn of_grid(grid: Grid, rank: usize) -> Self {
        let sides = |axis| grid.shift(rank, axis, 1).expect("the grid has this rank and axis");
        let around = (0..grid.dimensions().len()).map(sides).flat_map(<[_; 2]>::from).collect();
        Self { neighbours: Neighbours::on_grid(rank, around), shape: Shape::Grid(grid) }
    }

    pub(super) fn of_graph(graph: Graph, rank: usize) -> Self {
        let own = graph.neighbours_of(rank).expect("the graph has this rank");
        let own = Vec::from_iter(own.iter().copied().map(Some));
        let neighbours = Neighbours::in_graph(rank, own.clone(), own, graph.is_symmetric());
        Self { neighbours, shape: Shape::Graph(graph) }
    }
}

/// A graph that every rank knows whole.
#[derive(Debug)]
pub struct Graph {
    ends: Vec<usize>,
    edges: Vec<usize>,
}

impl Graph {
    /// `edges` lists the neighbours of each rank in turn, and `ends` says where each rank's end.
    pub fn new(ends: Vec<usize>, edges: Vec<usize>) -> Result<Self> {
        let size = ends.len();
        let cause = if !ends.is_sorted() || ends.last().unwrap_or(&0) != &edges.len() {
            "the graph's index must not decrease".to_owned()
        } else if let Some(rank) = edges.iter().find(|&&rank| rank >= size) {
            format!("an edge leads to rank {rank}, but the graph has {size} ranks")
        } else {
            return Ok(Self { ends, edges });
        };
        Err(Error::new(ErrorClass::Argument, cause))
    }

    /// Where each rank's edges end.
    pub fn ends(&self) -> &[usize] {
        &self.ends
    }

    /// The neighbours of each rank in turn.
    pub fn edges(&self) -> &[usize] {
        &self.edges
    }

    /// Fails unless the graph has `rank`.
    pub fn neighbours_of(&self, rank: usize) -> Result<&[usize]> {
        let Some(&end) = self.ends.get(rank) else {
            let cause = format!("a graph of {} has no rank {rank}", self.ends.len());
            return Err(Error::new(ErrorClass::Rank, cause));
        };
        Ok(&self.edges[rank.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }

    /// Whether as many edges lead each way between any two ranks.
    fn is_symmetric(&self) -> bool {
        let source_of = |edge| self.ends.partition_point(|&end| end <= edge);
        let pairs = self.edges.iter().enumerate().map(|(edge, &to)| (source_of(edge), to));
        let (mut forwards, mut backwards): (Vec<_>, Vec<_>) =
            pairs.map(|(from, to)| ((from, to), (to, from))).unzip();
        forwards.sort_unstable();
        backwards.sort_unstable();
        forwards == backwards
    }
}
