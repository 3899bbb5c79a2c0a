//! Blocking collectives on slices that only move data.

use super::Collective;
use crate::collective;
use crate::communicator::Communicator;
use crate::element::Element;
use crate::error::Result;

/// # Collectives
///
/// Every rank must call the same collectives in the same order, with matching lengths and roots.
/// A call fails, and takes no part, while another thread is inside one on the same communicator.
/// A buffer with a block for each rank holds them in rank order, with nothing between or after.
///
/// These take slices. A [`Collective`] takes any buffer.
impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: there is no buffer.
        self.call("barrier", || unsafe { collective::Collective::Barrier.run(self) })
    }

    /// Copies the root's `buffer` to every other rank's.
    pub fn broadcast<T: Element>(&self, buffer: &mut [T], root: usize) -> Result<()> {
        self.run(Collective::broadcast(buffer, root)).map(drop)
    }

    /// Gives every rank the root's `value`.
    pub fn broadcast_one<T: Element>(&self, mut value: T, root: usize) -> Result<T> {
        self.broadcast(std::slice::from_mut(&mut value), root).map(|()| value)
    }

    /// Collects each rank's `input` in the root's `output`. Other ranks' `output` is unused.
    pub fn gather<T: Element>(&self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.run(Collective::gather((input, output), root)).map(drop)
    }

    /// Like [`gather`](Self::gather), where rank `r` gives `counts[r]` elements. Only the root's
    /// `counts` are used.
    pub fn gather_varying<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        self.run(Collective::gather_varying((input, output), counts, root)).map(drop)
    }

    /// Collects each rank's `input` in every rank's `output`.
    pub fn all_gather<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.run(Collective::all_gather((input, output))).map(drop)
    }

    /// Like [`all_gather`](Self::all_gather), where rank `r` gives `counts[r]` elements.
    pub fn all_gather_varying<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        self.run(Collective::all_gather_varying((input, output), counts)).map(drop)
    }

    /// Deals the root's `input` out to each rank's `output`. Other ranks' `input` is unused.
    pub fn scatter<T: Element>(&self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.run(Collective::scatter((input, output), root)).map(drop)
    }

    /// Like [`scatter`](Self::scatter), where rank `r` gets `counts[r]` elements. Only the root's
    /// `counts` are used.
    pub fn scatter_varying<T: Element>(
        &self,
        input: &[T],
        counts: &[usize],
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.run(Collective::scatter_varying((input, output), counts, root)).map(drop)
    }

    /// Sends block `r` of `input` to rank `r`, and receives block `r` of `output` from it.
    pub fn all_to_all<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.run(Collective::all_to_all((input, output))).map(drop)
    }

    /// Like [`all_to_all`](Self::all_to_all), with a length for each block.
    pub fn all_to_all_varying<T: Element>(
        &self,
        input: &[T],
        input_counts: &[usize],
        output: &mut [T],
        output_counts: &[usize],
    ) -> Result<()> {
        self.run(Collective::all_to_all_varying((input, output), input_counts, output_counts))
            .map(drop)
    }
}
