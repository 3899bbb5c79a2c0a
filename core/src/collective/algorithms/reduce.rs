//! Reduce, all-reduce and reduce-scatter.
//!
//! Every algorithm here combines neighbouring runs of ranks as [`Fold`] pairs them, lower ranks on
//! the left. A result therefore depends on the inputs and the communicator's size alone: not on the
//! count, the root, the timing or where ranks run.

use std::ops::Range;

use swath_datatype::Reducer;

use super::barrier::{barrier, prefers_star};
use super::fold::{Fold, piece};
use super::length_check::LengthCheck;
use super::tree::{Binomial, Tree};
use super::{doublings, overlap};
use crate::collective::buffer::{Buffer, Operands};
use crate::collective::plan::{Fit, Place, Plan, Variant};

/// A longer vector is divided among the ranks. Each round then moves half as much as the one
/// before, but there are twice as many rounds.
pub(super) const LARGEST_WHOLE_VECTOR: usize = 16 << 10;

#[inline]
fn is_small(input: Buffer, size: usize) -> bool {
    input.packed_size() <= LARGEST_WHOLE_VECTOR || input.count() < size
}

/// The combined inputs of a run of ranks that includes this one.
struct Partial<'a> {
    reducer: &'a Reducer,
    /// Where that value is: at first in the input, which saves a copy, and later in `result`.
    value: Buffer<'a>,
    result: Buffer<'a>,
    /// Where to receive once `result` is in use.
    spare: Option<Buffer<'a>>,
}

impl<'a> Partial<'a> {
    #[inline]
    fn new(operands: Operands<'a>, result: Buffer<'a>) -> Self {
        Self { reducer: operands.reducer, value: operands.input, result, spare: None }
    }

    /// Receives the neighbouring run's value from `peer`, ends the round, and combines the two.
    #[inline(always)]
    fn combine_from(&mut self, plan: &mut (impl Plan + ?Sized), peer: usize) {
        let (value, count) = (self.value, self.value.count());
        let incoming = match value.base() == self.result.base() {
            true => self.spare.get_or_insert_with(|| plan.scratch(value, count)).part(0..count),
            false => self.result,
        };
        plan.receive(peer, incoming);
        let (left, right) =
            if peer < plan.place().rank { (incoming, value) } else { (value, incoming) };
        plan.combine(self.reducer, left, right, self.result);
        self.value = self.result;
    }

    /// The same for a long value that no send is reading, in one pass if the plan can.
    fn combine_long_from(&mut self, plan: &mut dyn Plan, peer: usize) {
        match plan.receive_combining(peer, self.reducer, self.value, self.result) {
            true => self.value = self.result,
            false => self.combine_from(plan, peer),
        }
    }

    /// Combines the two ranks of a position, if it has two. Returns the position to its leader.
    #[inline(always)]
    fn fold_in(&mut self, plan: &mut (impl Plan + ?Sized), fold: Fold) -> Option<usize> {
        let rank = plan.place().rank;
        let position = fold.position_of(rank);
        match fold.partner_of(rank) {
            Some(partner) if fold.leader_of(position) == partner => {
                plan.send(partner, self.value);
                return None;
            }
            Some(partner) => self.combine_from(plan, partner),
            None => {}
        }
        Some(position)
    }

    /// Recursive halving. Each leader ends with its [`piece`] of the result, and gets its position.
    fn halve(mut self, plan: &mut dyn Plan, fold: Fold) -> Option<usize> {
        let position = self.fold_in(plan, fold)?;
        let (count, result) = (self.result.count(), self.result);
        let mut whole = self.value;
        for distance in doublings(fold.positions) {
            let [kept, given] = [position, position ^ distance]
                .map(|position| piece(count, position, 2 * distance));
            let peer = fold.leader_of(position ^ distance);
            plan.start_send(peer, whole.part(given));
            (self.value, self.result) = (whole.part(kept.clone()), result.part(kept));
            self.combine_long_from(plan, peer);
            whole = result;
        }
        Some(position)
    }
}

pub(in crate::collective) fn all_reduce(plan: &mut dyn Plan, operands: Operands) {
    let operands = overlap::operands_apart(plan, operands, operands.input.count());
    let (output, size) = (operands.result(operands.input.count()), plan.place().size);
    match size == 1 || is_small(operands.input, size) {
        true => all_reduce_whole(plan, operands, output),
        false => all_reduce_in_pieces(plan, operands, output),
    }
}

/// Whether [`all_reduce`] would do nothing but [`all_reduce_by_doubling`].
#[inline(always)]
pub(in crate::collective) fn prefers_doubling(place: Place, operands: Operands) -> bool {
    place.size > 1
        && is_small(operands.input, place.size)
        && !prefers_star(place)
        && !overlap::operands_overlap(operands, operands.input.count())
}

fn all_reduce_whole(plan: &mut dyn Plan, operands: Operands, output: Buffer) {
    match plan.place() {
        Place { size: 1, .. } => plan.copy(operands.input, output),
        place if prefers_star(place) => all_reduce_by_star(plan, operands, output),
        _ => all_reduce_by_doubling(plan, operands, output),
    }
}

/// Recursive doubling. It is generic over the plan because a small all-reduce is short enough for
/// virtual calls to be measurable.
#[inline(always)]
pub(in crate::collective) fn all_reduce_by_doubling(
    plan: &mut (impl Plan + ?Sized),
    operands: Operands,
    output: Buffer,
) {
    let Place { rank, size, .. } = plan.place();
    let (fold, mut partial) = (Fold::new(size, 0), Partial::new(operands, output));
    let Some(position) = partial.fold_in(plan, fold) else {
        return plan.receive(rank ^ 1, output);
    };
    for distance in doublings(fold.positions) {
        let peer = fold.leader_of(position ^ distance);
        plan.start_send(peer, partial.value);
        partial.combine_from(plan, peer);
    }
    if let Some(partner) = fold.partner_of(rank) {
        plan.send(partner, output);
    }
}

/// Rank 0 collects every input, combines them in the order of recursive doubling, and sends every
/// rank the result.
fn all_reduce_by_star(plan: &mut dyn Plan, operands: Operands, output: Buffer) {
    let (Place { rank, size, .. }, count) = (plan.place(), output.count());
    if rank != 0 {
        plan.send(0, operands.input);
        return plan.receive(0, output);
    }
    let others = plan.scratch_array(output, count, size - 1);
    let slot = |rank: usize| if rank == 0 { output } else { others.get(rank - 1) };
    plan.copy(operands.input, output);
    (1..size).for_each(|peer| plan.receive(peer, slot(peer)));
    let fold = Fold::new(size, 0);
    let partners = (0..size).step_by(2).map_while(|rank| Some((rank, fold.partner_of(rank)?)));
    let neighbours = doublings(fold.positions).flat_map(|distance| {
        let pair = move |position| (fold.leader_of(position), fold.leader_of(position + distance));
        (0..fold.positions).step_by(2 * distance).map(pair)
    });
    for (lower, higher) in partners.chain(neighbours) {
        plan.combine(operands.reducer, slot(lower), slot(higher), slot(lower));
    }
    (1..size).for_each(|peer| plan.start_send(peer, output));
    plan.finish_round();
}

/// Rabenseifner's algorithm: recursive halving, then the same pairs in reverse share their pieces.
fn all_reduce_in_pieces(plan: &mut dyn Plan, operands: Operands, output: Buffer) {
    all_reduce_whole(&mut LengthCheck::new(plan), operands, output);
    plan.stop_if_failed();
    let Place { rank, size, .. } = plan.place();
    let fold = Fold::new(size, 0);
    let Some(position) = Partial::new(operands, output).halve(plan, fold) else {
        return plan.receive(rank ^ 1, output);
    };
    for distance in doublings(fold.positions).rev() {
        let part_of = |position| output.part(piece(output.count(), position, 2 * distance));
        let peer = fold.leader_of(position ^ distance);
        plan.exchange(peer, part_of(position), peer, part_of(position ^ distance));
    }
    if let Some(partner) = fold.partner_of(rank) {
        plan.send(partner, output);
    }
}

pub(in crate::collective) fn reduce(plan: &mut dyn Plan, operands: Operands, root: usize) {
    let (Place { rank, size, .. }, count) = (plan.place(), operands.input.count());
    let operands = overlap::operands_apart(plan, operands, if rank == root { count } else { 0 });
    let (tree, input) = (Binomial::of(plan, root), operands.input);
    let in_pieces = size > 2 && !is_small(input, size);
    if in_pieces {
        tree.check_length_before_ascent(plan, Variant::ONLY);
    }
    let result = match rank == root {
        true => operands.result(count),
        false if in_pieces || tree.subtree().len() > 1 => plan.scratch(input, count),
        false => Buffer::EMPTY,
    };
    let mut partial = Partial::new(operands, result);
    if in_pieces {
        let fold = Fold::new(size, root);
        let position = partial.halve(plan, fold);
        let shares = [(root, 0..count)].into_iter();
        return deliver_halved(plan, fold, position, result, shares, result);
    }
    tree.children().for_each(|(child, _)| match is_small(input, size) {
        true => partial.combine_from(plan, child),
        false => partial.combine_long_from(plan, child),
    });
    match tree.parent() {
        Some(parent) => plan.send(parent, partial.value),
        None => plan.copy(partial.value, result),
    }
    if size > 2 {
        tree.end_small_ascent(plan);
    }
}

pub(in crate::collective) fn reduce_scatter(
    plan: &mut dyn Plan,
    operands: Operands,
    counts: Option<&[usize]>,
) {
    let place @ Place { size, .. } = plan.place();
    let (shares, own) = shares(place, operands.input.count(), counts);
    let operands = overlap::operands_apart(plan, operands, own.len());
    let (input, output) = (operands.input, operands.result(own.len()));
    if size == 1 {
        plan.copy(input, output);
    } else if is_small(input, size) {
        let result = plan.scratch(input, input.count());
        all_reduce_whole(plan, operands, result);
        plan.copy(result.part(own), output);
    } else {
        all_reduce_whole(&mut LengthCheck::new(plan), operands, input);
        plan.stop_if_failed();
        let (fold, result) = (Fold::new(size, 0), plan.scratch(input, input.count()));
        let position = Partial::new(operands, result).halve(plan, fold);
        // Who sends to whom below depends on the count. If counts differ, halving has failed on
        // some ranks, and the barrier tells the rest.
        barrier(plan);
        plan.stop_if_failed();
        deliver_halved(plan, fold, position, result, shares, output);
    }
}

/// Each rank with its elements of a reduce-scatter's result, and then this rank's.
pub(super) fn shares(
    Place { rank, size, .. }: Place,
    count: usize,
    counts: Option<&[usize]>,
) -> (impl Iterator<Item = (usize, Range<usize>)> + Clone, Range<usize>) {
    let shares = (0..size).scan(0, move |end, owner| {
        let start = *end;
        *end += counts.map_or(count / size, |counts| counts[owner]);
        Some((owner, start..*end))
    });
    let (_, own) = shares.clone().nth(rank).expect("each rank has a share");
    (shares, own)
}

/// [`deliver`] for the pieces of `result` that [`Partial::halve`] leaves with the leaders.
fn deliver_halved(
    plan: &mut dyn Plan,
    fold: Fold,
    position: Option<usize>,
    result: Buffer,
    shares: impl Iterator<Item = (usize, Range<usize>)> + Clone,
    output: Buffer,
) {
    let piece_at = |position| piece(result.count(), position, fold.positions);
    let pieces = (0..fold.positions).map(|other| (fold.leader_of(other), piece_at(other)));
    deliver(plan, pieces, result.part(position.map_or(0..0, piece_at)), shares, output);
}

/// Moves the pieces of a result to the ranks that should get them. `pieces` lists each rank that
/// has one with its elements, and `held` is this rank's. `shares` lists each that gets elements.
pub(super) fn deliver(
    plan: &mut dyn Plan,
    pieces: impl Iterator<Item = (usize, Range<usize>)>,
    held: Buffer,
    shares: impl Iterator<Item = (usize, Range<usize>)> + Clone,
    output: Buffer,
) {
    /// What `buffer`, which has the elements `own`, has of `other`.
    fn common<'a>(
        buffer: Buffer<'a>,
        own: &Range<usize>,
        other: &Range<usize>,
    ) -> Option<Buffer<'a>> {
        let (start, end) = (own.start.max(other.start), own.end.min(other.end));
        (start < end).then(|| buffer.part(start - own.start..end - own.start))
    }
    let (rank, mut own_piece) = (plan.place().rank, 0..0);
    let own_share = shares.clone().find(|&(owner, _)| owner == rank).map_or(0..0, |(_, it)| it);
    for (holder, piece) in pieces {
        if holder == rank {
            own_piece = piece;
        } else if let Some(part) = common(output, &own_share, &piece) {
            plan.start_receive(holder, part, Fit::Exact);
        }
    }
    for (owner, share) in shares.filter(|&(owner, _)| owner != rank) {
        if let Some(part) = common(held, &own_piece, &share) {
            plan.start_send(owner, part);
        }
    }
    plan.finish_round();
    let kept = common(held, &own_piece, &own_share).zip(common(output, &own_share, &own_piece));
    kept.into_iter().for_each(|(from, to)| plan.copy(from, to));
}
