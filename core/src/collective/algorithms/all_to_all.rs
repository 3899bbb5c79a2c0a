//! All-to-all: Bruck's algorithm, or direct exchanges.

use std::ops::Range;

use super::length_check::LengthCheck;
use super::{PEERS_PER_ROUND, around, doublings, overlap};
use crate::collective::buffer::Blocks;
use crate::collective::plan::{Fit, Place, Plan};

/// Bruck's algorithm sends each block about log(size) / 2 times, to save messages.
pub(super) const LARGEST_BRUCK_BLOCK: usize = 256;

/// With fewer ranks, one round of direct messages beats several of Bruck's.
pub(super) const SMALLEST_BRUCK_SIZE: usize = 9;

pub(in crate::collective) fn all_to_all(
    plan: &mut dyn Plan,
    input: Option<Blocks>,
    output: Blocks,
) {
    if let Blocks::Even(block) = output
        && plan.place().size >= SMALLEST_BRUCK_SIZE
    {
        if block.packed_size() <= LARGEST_BRUCK_BLOCK {
            return bruck(plan, input.unwrap_or(output), output);
        }
        bruck(&mut LengthCheck::new(plan), output, output);
        plan.stop_if_failed();
    }
    all_to_all_directly(plan, input, output);
}

/// Every block goes straight to its rank.
#[inline]
pub(super) fn all_to_all_directly(plan: &mut dyn Plan, input: Option<Blocks>, output: Blocks) {
    let size = plan.place().size;
    let copies =
        input.and_then(|input| overlap::copies_if_overlapping(plan, (input, size), (output, size)));
    let input = copies.as_deref().map(Blocks::Listed).or(input);
    match input {
        Some(input) => direct(plan, input, output),
        None => in_place(plan, output),
    }
}

/// Slot `n` holds a block that must travel `n` ranks onwards. In the round for each power of two,
/// the blocks whose `n` has that bit travel that far. All input is copied before any output is
/// written, so the two may overlap.
fn bruck(plan: &mut dyn Plan, input: Blocks, output: Blocks) {
    let Place { rank, size, .. } = plan.place();
    let bytes = output.of(0).packed_size();
    let [held, outgoing, incoming] =
        [size, size / 2, size / 2].map(|n| plan.scratch_bytes(n * bytes));
    let slot = |index: usize| index * bytes..(index + 1) * bytes;
    for index in 0..size {
        plan.fill(input.of(around(rank, index, size).1), held.part(slot(index)));
    }
    for distance in doublings(size) {
        let moving = (0..size).filter(|index| index & distance != 0).enumerate();
        for (position, index) in moving.clone() {
            plan.copy(held.part(slot(index)), outgoing.part(slot(position)));
        }
        let ((before, after), used) =
            (around(rank, distance, size), 0..moving.clone().count() * bytes);
        plan.exchange(after, outgoing.part(used.clone()), before, incoming.part(used));
        for (position, index) in moving {
            plan.copy(incoming.part(slot(position)), held.part(slot(index)));
        }
    }
    for index in 0..size {
        plan.copy(held.part(slot(index)), output.of(around(rank, index, size).0));
    }
}

/// The other rank of each of these steps. The two ranks of each pair meet at the same step, and
/// there is a step for every rank.
fn peers(Place { rank, size, .. }: Place, steps: Range<usize>) -> impl Iterator<Item = usize> {
    steps.map(move |step| around(step, rank, size).0).filter(move |&peer| peer != rank)
}

fn direct(plan: &mut dyn Plan, input: Blocks, output: Blocks) {
    let place = plan.place();
    for first in (0..place.size).step_by(PEERS_PER_ROUND) {
        let round = || peers(place, first..place.size.min(first + PEERS_PER_ROUND));
        round().for_each(|peer| plan.start_send(peer, input.of(peer)));
        round().for_each(|peer| plan.receive_or_start(peer, output.of(peer), Fit::AtMost));
        plan.finish_round();
    }
    plan.copy(input.of(place.rank), output.of(place.rank));
}

/// Uses scratch for one block only, because programs choose this form to save memory.
fn in_place(plan: &mut dyn Plan, blocks: Blocks) {
    let place = plan.place();
    let longest = peers(place, 0..place.size).map(|peer| blocks.of(peer).packed_size()).max();
    let spare = plan.scratch_bytes(longest.unwrap_or(0));
    for peer in peers(place, 0..place.size) {
        let outgoing = spare.part(0..blocks.of(peer).packed_size());
        plan.copy(blocks.of(peer), outgoing);
        plan.exchange(peer, outgoing, peer, blocks.of(peer));
    }
}
