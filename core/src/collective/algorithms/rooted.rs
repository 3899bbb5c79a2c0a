//! Broadcast, gather and scatter.

use std::ops::Range;

use super::tree::{Binomial, Tree};
use super::{PEERS_PER_ROUND, around, overlap};
use crate::collective::buffer::{Blocks, Buffer};
use crate::collective::plan::{Fit, Place, Plan, Variant};

/// A broadcast is divided into a piece for each rank once the pieces are this long. The root then
/// sends the data at most twice and not once for each child, but there is a round for each rank.
const SMALLEST_PIECE: usize = 32 << 10;

/// Longer blocks go straight between the root and their rank, not up or down a tree.
pub(super) const LARGEST_RELAYED_BLOCK: usize = 2 << 10;

/// With up to this many ranks, the root of a tree sends to all the others anyway.
pub(in crate::collective) const LARGEST_FLAT_TREE: usize = 3;

pub(in crate::collective) fn broadcast(plan: &mut dyn Plan, buffer: Buffer, root: usize) {
    let (size, tree) = (plan.place().size, Binomial::of(plan, root));
    if size <= LARGEST_FLAT_TREE {
        return tree.descend(plan, |_| buffer);
    }
    if buffer.packed_size() < size * SMALLEST_PIECE {
        tree.descend(plan, |_| buffer);
        return tree.end_small_descent(plan);
    }
    tree.check_length_before_descent(plan);
    broadcast_as_bytes(plan, buffer, root, |plan, bytes| {
        broadcast_in_pieces(plan, &tree, bytes, root)
    });
}

/// Runs an `algorithm` that cuts the data, which ranks with different datatypes can do only in bytes.
pub(super) fn broadcast_as_bytes(
    plan: &mut dyn Plan,
    buffer: Buffer,
    root: usize,
    algorithm: impl FnOnce(&mut dyn Plan, Buffer),
) {
    if let Some(bytes) = buffer.as_bytes() {
        return algorithm(plan, bytes);
    }
    let (rank, packed) = (plan.place().rank, plan.scratch_bytes(buffer.packed_size()));
    if rank == root {
        plan.copy(buffer, packed);
    }
    algorithm(plan, packed);
    if rank != root {
        plan.copy(packed, buffer);
    }
}

/// Scatters the pieces down the tree, then passes them round a ring to the ranks that lack them.
fn broadcast_in_pieces(plan: &mut dyn Plan, tree: &Binomial, bytes: Buffer, root: usize) {
    let Place { rank, size, .. } = plan.place();
    tree.descend(plan, |ranks| bytes.pieces(ranks, size));
    let (left, right) = around(rank, 1, size);
    let held_on_right = Binomial::new(right, size, root).subtree();
    for step in 0..size - 1 {
        let [outgoing, incoming] = [step, step + 1].map(|back| around(rank, back, size).0);
        if !held_on_right.contains(&outgoing) {
            plan.start_send(right, bytes.pieces(outgoing..outgoing + 1, size));
        }
        if !tree.subtree().contains(&incoming) {
            plan.start_receive(left, bytes.pieces(incoming..incoming + 1, size), Fit::Exact);
        }
        plan.finish_round();
    }
}

pub(in crate::collective) fn gather(
    plan: &mut dyn Plan,
    input: Option<Buffer>,
    output: Blocks,
    root: usize,
) {
    let (rank, mut own) = (plan.place().rank, input.unwrap_or(Buffer::EMPTY));
    if rank == root {
        own = overlap::block_apart_from(plan, own, output);
    }
    match route(plan, own, output, root) {
        Route::Relayed(tree, relay) => {
            if tree.parent().is_some() {
                plan.copy(own, relay.blocks(rank..rank + 1));
            }
            tree.ascend(plan, |ranks| relay.blocks(ranks));
            tree.end_small_ascent(plan);
            if rank == root {
                plan.copy(own, output.of(rank));
            }
        }
        Route::Direct(tree) => {
            tree.into_iter().for_each(|tree| tree.check_length_before_ascent(plan, Variant::ONLY));
            gather_directly(plan, own, output, root);
        }
    }
}

pub(in crate::collective) fn scatter(
    plan: &mut dyn Plan,
    input: Blocks,
    output: Option<Buffer>,
    root: usize,
) {
    let (rank, own) = (plan.place().rank, output.unwrap_or(Buffer::EMPTY));
    match route(plan, own, input, root) {
        Route::Relayed(tree, relay) => {
            tree.descend(plan, |ranks| relay.blocks(ranks));
            tree.end_small_descent(plan);
            if tree.parent().is_some() {
                plan.copy(relay.blocks(rank..rank + 1), own);
            }
        }
        Route::Direct(tree) => {
            tree.into_iter().for_each(|tree| tree.check_length_before_descent(plan));
            scatter_directly(plan, input, own, root);
        }
    }
    if rank == root && output.is_some() {
        keep_own_block(plan, input, own);
    }
}

/// The root copies its own block first, while the others are on their way.
#[inline]
pub(super) fn gather_directly(plan: &mut dyn Plan, own: Buffer, output: Blocks, root: usize) {
    if plan.place().rank != root {
        return plan.send(root, own);
    }
    plan.copy(own, output.of(root));
    for_each_peer(plan, |plan, peer| plan.receive_or_start(peer, output.of(peer), Fit::AtMost));
}

/// Moves all blocks but the root's own.
#[inline]
pub(super) fn scatter_directly(plan: &mut dyn Plan, input: Blocks, own: Buffer, root: usize) {
    if plan.place().rank != root {
        plan.receive_or_start(root, own, Fit::AtMost);
        return plan.finish_round();
    }
    for_each_peer(plan, |plan, peer| plan.start_send(peer, input.of(peer)));
}

/// The root's last step in a scatter. All sends have finished, so only the root's own block can
/// still be overwritten.
#[inline]
pub(super) fn keep_own_block(plan: &mut dyn Plan, input: Blocks, own: Buffer) {
    let rank = plan.place().rank;
    let block = overlap::apart_from(plan, input.of(rank), own);
    plan.copy(block, own);
}

/// How the blocks of a gather or a scatter travel.
enum Route<'a> {
    /// Along a tree.
    Relayed(Binomial, Relay<'a>),
    /// Straight between the root and each rank. If smaller blocks would have been relayed, this
    /// holds their tree, for the length check.
    Direct(Option<Binomial>),
}

/// Where a rank keeps its subtree's blocks.
pub(super) struct Relay<'a> {
    first_block: Buffer<'a>,
    first_rank: usize,
}

impl<'a> Relay<'a> {
    /// In scratch, unless `block` is the first of the root's and they are `in_order` already.
    pub(super) fn new(
        plan: &mut dyn Plan,
        tree: &impl Tree,
        block: Buffer<'a>,
        in_order: bool,
    ) -> Self {
        let (subtree, bytes) = (tree.subtree(), block.packed_size());
        let first_block = match in_order {
            true => block,
            false => plan.scratch_bytes(bytes * subtree.len()).part(0..bytes),
        };
        Self { first_block, first_rank: subtree.start }
    }

    pub(super) fn blocks(&self, ranks: Range<usize>) -> Buffer<'a> {
        self.first_block.run(ranks.start - self.first_rank..ranks.end - self.first_rank)
    }
}

/// Listed blocks always go direct, because only the root knows their lengths.
fn route<'a>(plan: &mut dyn Plan, own: Buffer<'a>, at_root: Blocks<'a>, root: usize) -> Route<'a> {
    let Place { rank, size, .. } = plan.place();
    let block = match at_root {
        Blocks::Even(first) if size > LARGEST_FLAT_TREE => {
            if rank == root {
                first
            } else {
                own
            }
        }
        _ => return Route::Direct(None),
    };
    let (tree, bytes) = (Binomial::of(plan, root), block.packed_size());
    if bytes > LARGEST_RELAYED_BLOCK {
        return Route::Direct(Some(tree));
    }
    let relay = Relay::new(plan, &tree, block, rank == root);
    Route::Relayed(tree, relay)
}

/// Starts a message with each other rank, some at a time, and waits for them all.
fn for_each_peer(plan: &mut dyn Plan, start: impl Fn(&mut dyn Plan, usize)) {
    let Place { rank, size, .. } = plan.place();
    for distance in 1..size {
        start(plan, around(rank, distance, size).1);
        if distance.is_multiple_of(PEERS_PER_ROUND) {
            plan.finish_round();
        }
    }
    plan.finish_round();
}
