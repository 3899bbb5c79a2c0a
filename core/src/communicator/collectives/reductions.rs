//! Blocking reductions on slices.

use std::slice;

use super::arguments::Recipients;
use super::{Collective, bind};
use crate::collective::{Buffer, Operands};
use crate::communicator::Communicator;
use crate::element::Element;
use crate::error::Result;
use crate::reduction::Reduction;

/// # Reductions
///
/// These merge the ranks' buffers element by element, in rank order, and most work in place.
/// The same inputs on the same number of ranks give the same bits. A [`Collective`] takes a separate
/// input and output.
impl Communicator {
    /// Leaves the result in the root's `buffer`, and the others' as they were.
    pub fn reduce<T: Element>(
        &self,
        buffer: &mut [T],
        reduction: &Reduction<T>,
        root: usize,
    ) -> Result<()> {
        self.reduce_in_place(buffer, reduction, Recipients::Root(root))
    }

    /// Leaves the result in every rank's `buffer`.
    #[inline]
    pub fn all_reduce<T: Element>(&self, buffer: &mut [T], reduction: &Reduction<T>) -> Result<()> {
        self.reduce_in_place(buffer, reduction, Recipients::All)
    }

    /// Merges one value from each rank.
    ///
    /// ```
    /// # let swath = swath::init()?;
    /// # let world = swath.world();
    /// let ranks = world.all_reduce_one(1, &swath::Reduction::sum())?;
    /// assert_eq!(world.size(), ranks);
    /// # Ok::<(), swath::Error>(())
    /// ```
    #[inline]
    pub fn all_reduce_one<T: Element>(&self, mut value: T, reduction: &Reduction<T>) -> Result<T> {
        self.all_reduce(slice::from_mut(&mut value), reduction).map(|()| value)
    }

    /// Leaves in each rank's `buffer` the result over the ranks up to and including it.
    pub fn scan<T: Element>(&self, buffer: &mut [T], reduction: &Reduction<T>) -> Result<()> {
        self.reduce_in_place(buffer, reduction, Recipients::OwnAndHigher)
    }

    /// Leaves in each rank's `buffer` the result over the lower ranks. Rank 0's stays as it was.
    pub fn exclusive_scan<T: Element>(
        &self,
        buffer: &mut [T],
        reduction: &Reduction<T>,
    ) -> Result<()> {
        self.reduce_in_place(buffer, reduction, Recipients::Higher)
    }

    /// Merges the ranks' `input`, and deals the result out to their `output` in equal blocks.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        reduction: &Reduction<T>,
    ) -> Result<()> {
        self.run(Collective::reduce_scatter((input, output), reduction)).map(drop)
    }

    /// Like [`reduce_scatter`](Self::reduce_scatter), where rank `r` gets `counts[r]` elements.
    pub fn reduce_scatter_varying<T: Element>(
        &self,
        input: &[T],
        counts: &[usize],
        output: &mut [T],
        reduction: &Reduction<T>,
    ) -> Result<()> {
        self.run(Collective::reduce_scatter_varying((input, output), counts, reduction)).map(drop)
    }

    /// A slice that is reduced in place has nothing to check, so this makes the untyped call itself.
    #[inline]
    fn reduce_in_place<T: Element>(
        &self,
        buffer: &mut [T],
        reduction: &Reduction<T>,
        recipients: Recipients,
    ) -> Result<()> {
        let reducer = &bind(reduction);
        // SAFETY: the collective ends within this call.
        unsafe {
            let input = Buffer::of_elements(buffer.as_mut_ptr(), buffer.len());
            let call = recipients.call(Operands { input, output: input.base(), reducer });
            self.call(call.name(), || call.run(self))
        }
    }
}
