//! The Rust API for making and comparing communicators.

use std::sync::Arc;

use super::graph::{Adjacent, Edges, adjacent_graph, distributed_graph};
use super::grid::Grid;
use super::group::{Group, Similarity};
use super::{Communicator, creation};
use crate::error::Result;

/// # Making communicators
///
/// Every rank must call these, as it would a collective, except for [`among`](Self::among).
impl Communicator {
    /// The same ranks, with a space of messages of their own. A library should work on one.
    pub fn duplicate(&self) -> Result<Self> {
        self.call("duplicate", || creation::duplicate(self))
    }

    /// A communicator of the ranks that give the same `colour`, ordered by `key` and then by their
    /// rank here. A rank that gives no colour gets none.
    pub fn split(&self, colour: Option<i64>, key: i64) -> Result<Option<Self>> {
        self.call("split", || creation::split(self, colour, key))
    }

    /// A communicator of the ranks on this rank's host, in their order here.
    pub fn split_by_host(&self) -> Result<Self> {
        let made = self.call("split_by_host", || {
            self.check_intra().and_then(|()| creation::split_by_host(self, true, 0))
        })?;
        Ok(made.expect("it took part"))
    }

    /// A communicator of `group`, for its members. Ranks may give different groups if those are
    /// disjoint.
    pub fn subset(&self, group: &Group) -> Result<Option<Self>> {
        self.call("subset", || creation::from_group(self, group))
    }

    /// Like [`subset`](Self::subset), but only the members of `group` need call it. Threads that
    /// call it at the same time with the same group must give different tags.
    pub fn among(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.call("among", || creation::among(self, group, tag))
    }

    /// A communicator that carries `grid`, for as many of the first ranks as that holds.
    pub fn cartesian(&self, grid: Grid) -> Result<Option<Self>> {
        self.call("cartesian", || creation::cartesian(self, grid))
    }

    /// A communicator of the ranks whose coordinates differ from this rank's only on the `kept`
    /// axes, with a grid of those axes.
    pub fn subgrid(&self, kept: &[bool]) -> Result<Self> {
        self.call("subgrid", || creation::subgrid(self, kept))
    }

    /// The same ranks with a graph, in which this rank has these [`neighbours`](Self::neighbours).
    /// Both ends of an edge must list it, or else the neighbourhood collectives fail.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let listed = |ranks: &[usize]| ranks.iter().copied().map(Some).collect();
        let (sources, destinations) = (listed(sources), listed(destinations));
        self.call("graph", || {
            adjacent_graph(self, Ok(Adjacent { sources, destinations, weights: None }))
        })
    }

    /// Like [`graph`](Self::graph), where each edge is given once, by any rank, as its source and
    /// its destination. Neighbours are ordered by the rank that gave the edge, and then as given.
    pub fn graph_of_edges(&self, edges: &[(usize, usize)]) -> Result<Self> {
        let edges = Edges { ends: edges.to_vec(), weights: None };
        self.call("graph_of_edges", || distributed_graph(self, Ok(edges)))
    }

    /// Only a clone is [`Similarity::Identical`]. Intercommunicators are as alike as the less alike
    /// of their local and their remote groups.
    pub fn compare(&self, other: &Self) -> Similarity {
        let peers = |of: &Self| of.group_of(&of.channel().members);
        match [self.group().compare(&other.group()), peers(self).compare(&peers(other))] {
            _ if Arc::ptr_eq(&self.0, &other.0) => Similarity::Identical,
            both if both.contains(&Similarity::Unequal) => Similarity::Unequal,
            both if both.contains(&Similarity::Similar) => Similarity::Similar,
            _ => Similarity::Congruent,
        }
    }
}
