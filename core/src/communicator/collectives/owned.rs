//! Nonblocking collectives, each of which works in place on a vector that its request owns.

use super::Collective;
use crate::communicator::Communicator;
use crate::element::Element;
use crate::error::Result;
use crate::reduction::Reduction;
use crate::request::{Rejected, Request};

type Started<T> = Result<Request<Vec<T>>, Rejected<Vec<T>>>;

/// # Nonblocking collectives
///
/// Each is [`start`](Self::start) for a [`Collective`] that works in place on one vector.
impl Communicator {
    /// Completes once every rank has started it.
    pub fn start_barrier(&self) -> Result<Request<()>> {
        Ok(self.start(Collective::barrier())?)
    }

    /// Starts a [`broadcast`](Self::broadcast).
    pub fn start_broadcast<T: Element>(&self, buffer: Vec<T>, root: usize) -> Started<T> {
        self.start(Collective::broadcast(buffer, root))
    }

    /// Starts a [`gather`](Self::gather). The root's `buffer` has a block for each rank, with its
    /// own filled in; another rank's is its block.
    pub fn start_gather<T: Element>(&self, buffer: Vec<T>, root: usize) -> Started<T> {
        self.start(Collective::gather(buffer, root))
    }

    /// Starts a [`scatter`](Self::scatter). The root's `buffer` has a block for each rank, and stays
    /// as it is; another rank's receives its block.
    pub fn start_scatter<T: Element>(&self, buffer: Vec<T>, root: usize) -> Started<T> {
        self.start(Collective::scatter(buffer, root))
    }

    /// Starts an [`all_gather`](Self::all_gather). `buffer` has a block for each rank, with this
    /// rank's filled in.
    pub fn start_all_gather<T: Element>(&self, buffer: Vec<T>) -> Started<T> {
        self.start(Collective::all_gather(buffer))
    }

    /// Starts an [`all_to_all`](Self::all_to_all). Block `r` of `buffer` goes to rank `r`, and is
    /// replaced by what that rank sends.
    pub fn start_all_to_all<T: Element>(&self, buffer: Vec<T>) -> Started<T> {
        self.start(Collective::all_to_all(buffer))
    }

    /// Starts a [`reduce`](Self::reduce).
    pub fn start_reduce<T: Element>(
        &self,
        buffer: Vec<T>,
        reduction: &Reduction<T>,
        root: usize,
    ) -> Started<T> {
        self.start(Collective::reduce(buffer, reduction, root))
    }

    /// Starts an [`all_reduce`](Self::all_reduce).
    pub fn start_all_reduce<T: Element>(
        &self,
        buffer: Vec<T>,
        reduction: &Reduction<T>,
    ) -> Started<T> {
        self.start(Collective::all_reduce(buffer, reduction))
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter). This rank's share of the result replaces
    /// the first block of `buffer`.
    pub fn start_reduce_scatter<T: Element>(
        &self,
        buffer: Vec<T>,
        reduction: &Reduction<T>,
    ) -> Started<T> {
        self.start(Collective::reduce_scatter(buffer, reduction))
    }

    /// Starts a [`scan`](Self::scan).
    pub fn start_scan<T: Element>(&self, buffer: Vec<T>, reduction: &Reduction<T>) -> Started<T> {
        self.start(Collective::scan(buffer, reduction))
    }

    /// Starts an [`exclusive_scan`](Self::exclusive_scan).
    pub fn start_exclusive_scan<T: Element>(
        &self,
        buffer: Vec<T>,
        reduction: &Reduction<T>,
    ) -> Started<T> {
        self.start(Collective::exclusive_scan(buffer, reduction))
    }
}
