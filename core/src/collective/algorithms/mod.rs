//! Each collective's algorithms: one with logarithmically many rounds for small data, and one that
//! moves few bytes for large data. Those here are flat: they treat all ranks alike. [`by_host`] has
//! the ones that know which ranks share a host.
//!
//! All ranks must pick the same one, so the choice depends only on the communicator's size and on
//! packed lengths. Ranks may use different datatypes, except in a reduction, so only a reduction
//! may count or divide its data in elements.

mod all_gather;
mod all_to_all;
mod barrier;
pub(super) mod by_host;
mod fold;
mod length_check;
pub(super) mod overlap;
mod reduce;
mod rooted;
mod scan;
mod tree;

pub(super) use all_gather::all_gather;
pub(super) use all_to_all::all_to_all;
pub(super) use barrier::{STAR_SIZES, barrier};
pub(super) use reduce::{
    all_reduce, all_reduce_by_doubling, prefers_doubling, reduce, reduce_scatter,
};
pub(super) use rooted::{LARGEST_FLAT_TREE, broadcast, gather, scatter};
pub(super) use scan::{Scope, scan};

/// How many peers a rank exchanges direct messages with at a time. A larger number overlaps more
/// transfers, and needs more requests and more room for unexpected messages.
pub(super) const PEERS_PER_ROUND: usize = 32;

/// 1, 2, 4 and so on, below `limit`.
#[inline]
fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|level| 1 << level)
}

/// The ranks `distance` before and after `rank` on a ring of `size`, with `distance <= size`.
#[inline]
pub(super) fn around(rank: usize, distance: usize, size: usize) -> (usize, usize) {
    let wrap = |position: usize| if position >= size { position - size } else { position };
    (wrap(rank + size - distance), wrap(rank + distance))
}
