//! Each collective's algorithms: one with logarithmically many rounds for small data, and one that
//! moves few bytes for large data.
//!
//! The choice rests only on what all ranks share: the communicator's size, and packed bytes. Only a
//! reduction, whose datatype is the same everywhere, may count or cut in elements.

mod all_gather;
mod all_to_all;
mod barrier;
mod reduce;
mod rooted;
mod scan;
mod tree;

pub(super) use all_gather::all_gather;
pub(super) use all_to_all::all_to_all;
pub(super) use barrier::{barrier, may_prefer_star};
pub(super) use reduce::{
    all_reduce, all_reduce_by_doubling, output_of, prefers_doubling, reduce, reduce_scatter,
};
pub(super) use rooted::{broadcast, gather, scatter};
pub(super) use scan::{Scope, scan};

/// The peers that a rank deals with in one round of direct messages. More overlap better; fewer
/// bound the requests and the unexpected messages.
const WINDOW: usize = 32;

/// 1, 2, 4 and so on, below `limit`.
#[inline]
fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|level| 1 << level)
}

/// The ranks `distance` before and after `rank` on a ring of `size`, with `distance <= size`.
#[inline]
fn around(rank: usize, distance: usize, size: usize) -> (usize, usize) {
    let wrap = |position: usize| if position >= size { position - size } else { position };
    (wrap(rank + size - distance), wrap(rank + distance))
}
