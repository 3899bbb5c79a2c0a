//! Broadcast, gather and scatter.

use std::ops::Range;

use super::butterfly::{Butterfly, most_stripes, parts_of};
use super::packing::{pack, unpack};
use super::trees::HostTree;
use crate::collective::algorithms::overlap;
use crate::collective::algorithms::rooted::{
    LARGEST_RELAYED_BLOCK, Relay, broadcast_as_bytes, gather_directly, keep_own_block,
    scatter_directly,
};
use crate::collective::algorithms::tree::Tree;
use crate::collective::buffer::{Blocks, Buffer};
use crate::collective::host_map::HostMap;
use crate::collective::plan::{Plan, Variant};

/// Stripes move less data through each rank, but follow a length check: three passes over the tree.
const SMALLEST_STRIPED_BROADCAST: usize = 256 << 10;

pub(in crate::collective) fn broadcast(
    plan: &mut dyn Plan,
    hosts: &HostMap,
    buffer: Buffer,
    root: usize,
) {
    let tree = HostTree::new(hosts, plan.place().rank, root);
    if buffer.packed_size() < SMALLEST_STRIPED_BROADCAST {
        tree.descend(plan, |_| buffer);
        return tree.end_small_descent(plan);
    }
    tree.check_length_before_descent(plan);
    broadcast_as_bytes(plan, buffer, root, |plan, bytes| in_stripes(plan, hosts, bytes, root));
}

/// The root hands each stripe to its holder, which broadcasts it to the holders on the other hosts.
/// Each host then all-gathers its stripes.
fn in_stripes(plan: &mut dyn Plan, hosts: &HostMap, bytes: Buffer, root: usize) {
    let (rank, stripes, parts) = (plan.place().rank, most_stripes(hosts), parts_of(bytes));
    let (within, root_host) = (Butterfly::within(hosts, rank, stripes), hosts.host_of(root));
    if rank == root {
        for stripe in (0..stripes).filter(|&stripe| within.holder_of(stripe) != root) {
            plan.start_send(within.holder_of(stripe), parts(stripe, stripes));
        }
        plan.finish_round();
    }
    if let Some(stripe) = within.own_piece() {
        let part = parts(stripe, stripes);
        if rank != root && hosts.host_of(rank) == root_host {
            plan.receive(root, part);
        }
        Butterfly::across(hosts, rank, (stripe, stripes), root).broadcast(plan, part, root_host);
    }
    within.all_gather(plan, parts, |index, _| within.rank_of(index) == root);
}

/// `first` is rank 0's block at the root. Every block has its length.
pub(in crate::collective) fn gather(
    plan: &mut dyn Plan,
    hosts: &HostMap,
    input: Option<Buffer>,
    first: Buffer,
    root: usize,
) {
    let (rank, output) = (plan.place().rank, Blocks::Even(first));
    let (tree, mut own) = (HostTree::new(hosts, rank, root), input.unwrap_or(Buffer::EMPTY));
    if rank == root {
        own = overlap::block_apart_from(plan, own, output);
    }
    match relay(plan, hosts, &tree, if rank == root { first } else { own }) {
        Some(relay) => {
            if rank != root {
                plan.copy(own, relay.blocks(own_slot(hosts, rank)));
            }
            tree.ascend(plan, |slots| relay.blocks(slots));
            tree.end_small_ascent(plan);
            for (_, slots) in tree.children().filter(|_| rank == root && !hosts.is_in_blocks()) {
                unpack(plan, hosts, output, slots.clone(), relay.blocks(slots));
            }
            if rank == root {
                plan.copy(own, output.of(rank));
            }
        }
        None => {
            tree.check_length_before_ascent(plan, Variant::ONLY);
            gather_directly(plan, own, output, root);
        }
    }
}

/// `first` is rank 0's block at the root. Every block has its length.
pub(in crate::collective) fn scatter(
    plan: &mut dyn Plan,
    hosts: &HostMap,
    first: Buffer,
    output: Option<Buffer>,
    root: usize,
) {
    let (rank, input) = (plan.place().rank, Blocks::Even(first));
    let (tree, own) = (HostTree::new(hosts, rank, root), output.unwrap_or(Buffer::EMPTY));
    match relay(plan, hosts, &tree, if rank == root { first } else { own }) {
        Some(relay) => {
            for (_, slots) in tree.children().filter(|_| rank == root && !hosts.is_in_blocks()) {
                pack(plan, hosts, input, slots.clone(), relay.blocks(slots));
            }
            tree.descend(plan, |slots| relay.blocks(slots));
            tree.end_small_descent(plan);
            if rank != root {
                plan.copy(relay.blocks(own_slot(hosts, rank)), own);
            }
        }
        None => {
            tree.check_length_before_descent(plan);
            scatter_directly(plan, input, own, root);
        }
    }
    if rank == root && output.is_some() {
        keep_own_block(plan, input, own);
    }
}

/// Where this rank keeps its subtree's blocks in the order of their slots, unless they are too long.
fn relay<'a>(
    plan: &mut dyn Plan,
    hosts: &HostMap,
    tree: &HostTree,
    block: Buffer<'a>,
) -> Option<Relay<'a>> {
    let is_in_order = tree.parent().is_none() && hosts.is_in_blocks();
    (block.packed_size() <= LARGEST_RELAYED_BLOCK)
        .then(|| Relay::new(plan, tree, block, is_in_order))
}

fn own_slot(hosts: &HostMap, rank: usize) -> Range<usize> {
    let slot = hosts.slot_of(rank);
    slot..slot + 1
}
