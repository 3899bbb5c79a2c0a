//! Barrier: dissemination, or a star when ranks share cores.

use std::ops::RangeInclusive;

use super::{around, doublings};
use crate::collective::Collective;
use crate::collective::buffer::Buffer;
use crate::collective::plan::{Place, Plan};

/// Here, one rank serving all the others costs less than the context switches of more rounds.
const STAR_SIZES: RangeInclusive<usize> = 3..=64;

/// Whether to go through rank 0, so that each rank needs its core once and not once a round.
#[inline]
pub(super) fn prefers_star(place: Place) -> bool {
    place.crowded && STAR_SIZES.contains(&place.size)
}

/// Whether [`Place::crowded`] could change the plan of `call`.
#[inline]
pub(in crate::collective) fn may_prefer_star(call: &Collective, size: usize) -> bool {
    STAR_SIZES.contains(&size) && matches!(call, Collective::Barrier | Collective::AllReduce(_))
}

pub(in crate::collective) fn barrier(plan: &mut dyn Plan) {
    let place @ Place { rank, size, .. } = plan.place();
    if !prefers_star(place) {
        for distance in doublings(size) {
            let (before, after) = around(rank, distance, size);
            plan.exchange(after, Buffer::EMPTY, before, Buffer::EMPTY);
        }
    } else if rank == 0 {
        (1..size).for_each(|peer| plan.receive(peer, Buffer::EMPTY));
        (1..size).for_each(|peer| plan.send(peer, Buffer::EMPTY));
    } else {
        plan.exchange(0, Buffer::EMPTY, 0, Buffer::EMPTY);
    }
}
