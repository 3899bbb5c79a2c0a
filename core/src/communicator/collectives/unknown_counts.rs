//! Collectives whose receivers do not know the lengths. Each sends those first.

use super::Collective;
use crate::buffer::{Buffer, zeroed};
use crate::collective::check_shares;
use crate::communicator::Communicator;
use crate::element::Element;
use crate::error::{Error, Result};

/// # Collectives of unknown counts
///
/// Each returns the ranks' blocks in rank order, in a new vector. A rank that has no memory for that
/// fails with [`NoMemory`](crate::ErrorClass::NoMemory).
impl Communicator {
    /// Collects each rank's `input`, of any length, on the root. The other ranks get `None`.
    pub fn gather_vec<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        root: usize,
    ) -> Result<Option<Vec<T>>> {
        let all = self.call("gather_vec", || self.gather_unknown(input, Some(root)))?;
        Ok((self.as_root() == root).then_some(all))
    }

    /// Collects each rank's `input`, of any length, on every rank.
    pub fn all_gather_vec<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
    ) -> Result<Vec<T>> {
        self.call("all_gather_vec", || self.gather_unknown(input, None))
    }

    /// Sends the next `counts[r]` elements of `input` to rank `r`, and returns what all ranks send
    /// to this one.
    pub fn all_to_all_vec<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        counts: &[usize],
    ) -> Result<Vec<T>> {
        self.call("all_to_all_vec", || {
            let guard = self.enter_collective()?;
            let fault =
                length(input).and_then(|it| check_shares(it, Some(counts), self.peers())).err();
            let mut incoming = vec![0; self.peers()];
            let told =
                self.run_step(&guard, Collective::all_to_all((counts, &mut incoming)).after(fault));
            let (output, fault) = or_empty(told.map(drop).and_then(|()| room_for(&incoming)));
            let exchange = Collective::all_to_all_varying((input, output), counts, &incoming);
            Ok(self.run_step(&guard, exchange.after(fault))?.1)
        })
    }

    /// A count for each rank, if this one gathers. With no `root`, every rank does.
    pub(crate) fn room_for_counts(&self, root: Option<usize>) -> Vec<usize> {
        vec![0; if root.is_none_or(|root| root == self.as_root()) { self.peers() } else { 0 }]
    }

    fn gather_unknown<T: Element>(
        &self,
        input: &(impl Buffer<Element = T> + ?Sized),
        root: Option<usize>,
    ) -> Result<Vec<T>> {
        let (guard, mut counts) = (self.enter_collective()?, self.room_for_counts(root));
        // A view that has no length fails the second step.
        let own = length(input).unwrap_or(0);
        let told = self.run_step(&guard, Collective::gathering((own, &mut counts), None, root));
        let (output, fault) = or_empty(told.map(drop).and_then(|()| room_for(&counts)));
        let gather = Collective::gathering((input, output), Some(&counts), root);
        Ok(self.run_step(&guard, gather.after(fault))?.1)
    }
}

fn length(buffer: &(impl Buffer + ?Sized)) -> Result<usize> {
    buffer.selection()?.length()
}

fn room_for<T: Element>(counts: &[usize]) -> Result<Vec<T>> {
    zeroed(counts.iter().fold(0, |sum, &count| count.saturating_add(sum)))
}

/// The buffer for a second step, and its fault. A rank that has failed must still take that step,
/// since the others may not know.
pub(crate) fn or_empty<T>(room: Result<Vec<T>>) -> (Vec<T>, Option<Error>) {
    room.map_or_else(|error| (Vec::new(), Some(error)), |room| (room, None))
}
