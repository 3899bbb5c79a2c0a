//! Input that overlaps the output.
//!
//! The standard forbids it, but it is a common slip and its meaning is plain. So such input is
//! first copied to scratch, and the collective gives the result that separate buffers would.
//! Buffers are compared by their first and last bytes only, so interleaved ones are copied too.

use std::ops::Range;

use crate::collective::buffer::{Blocks, Buffer, Operands};
use crate::collective::plan::{Place, Plan};

#[inline(always)]
fn intersect(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// `input`, or a packed copy of it if it overlaps `output` without being the same buffer.
#[inline]
pub(super) fn apart_from<'a>(plan: &mut dyn Plan, input: Buffer<'a>, output: Buffer) -> Buffer<'a> {
    let overlaps = !input.is_same(output) && intersect(&input.addresses(), &output.addresses());
    if overlaps { packed_copy(plan, input) } else { input }
}

/// This rank's block `own`, or a packed copy if it overlaps `output` without being its block there.
#[inline]
pub(super) fn block_apart_from<'a>(
    plan: &mut dyn Plan,
    own: Buffer<'a>,
    output: Blocks,
) -> Buffer<'a> {
    let Place { rank, size, .. } = plan.place();
    if own.is_same(output.of(rank)) { own } else { apart_from_blocks(plan, own, output, size) }
}

/// `own`, or a packed copy if it overlaps any of the `count` blocks of `output`.
#[inline]
pub(in crate::collective) fn apart_from_blocks<'a>(
    plan: &mut dyn Plan,
    own: Buffer<'a>,
    output: Blocks,
    count: usize,
) -> Buffer<'a> {
    let addresses = own.addresses();
    let overlaps = output.addresses(count).any(|block| intersect(&addresses, &block));
    if overlaps { packed_copy(plan, own) } else { own }
}

/// Some blocks, and their number.
type Counted<'a> = (Blocks<'a>, usize);

/// Packed copies of all blocks of `input`, if any of them overlaps a block of `output`.
pub(in crate::collective) fn copies_if_overlapping(
    plan: &mut dyn Plan,
    (input, size): Counted,
    output: Counted,
) -> Option<Vec<Buffer<'static>>> {
    if !any_overlap((input, size), output) {
        return None;
    }
    let (all, mut start) = (plan.scratch_bytes(input.packed_size(0..size)), 0_usize);
    let copy_block = |rank| {
        let end = start.saturating_add(input.of(rank).packed_size());
        let copy = all.part(start..end);
        plan.fill(input.of(rank), copy);
        start = end;
        copy
    };
    Some((0..size).map(copy_block).collect())
}

/// Whether the input overlaps a result of `count` elements, other than by starting where it does.
#[inline(always)]
pub(super) fn operands_overlap(operands: Operands, count: usize) -> bool {
    let (input, output) = (operands.input, operands.result(count));
    input.base() != output.base() && intersect(&input.addresses(), &output.addresses())
}

/// `operands`, with the input copied to scratch if [`operands_overlap`].
#[inline]
pub(super) fn operands_apart<'a>(
    plan: &mut dyn Plan,
    operands: Operands<'a>,
    count: usize,
) -> Operands<'a> {
    if !operands_overlap(operands, count) {
        return operands;
    }
    let input = plan.scratch(operands.input, operands.input.count());
    plan.fill(operands.input, input);
    Operands { input, ..operands }
}

#[cold]
fn packed_copy(plan: &mut dyn Plan, input: Buffer) -> Buffer<'static> {
    let copy = plan.scratch_bytes(input.packed_size());
    plan.fill(input, copy);
    copy
}

/// Whether the ranges from the first byte of each side to its last overlap.
#[inline(always)]
pub(in crate::collective) fn hulls_overlap(input: Counted, output: Counted) -> bool {
    let hull = |(blocks, count): Counted| {
        let ranges = blocks.addresses(count);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    };
    intersect(&hull(input), &hull(output))
}

fn any_overlap(input: Counted, output: Counted) -> bool {
    if !hulls_overlap(input, output) {
        return false;
    }
    // A correct program may alternate input and output blocks in one array, so compare the blocks.
    let inputs = input.0.addresses(input.1).map(|block| (block, 0));
    let mut blocks = Vec::from_iter(inputs.chain(output.0.addresses(output.1).map(|it| (it, 1))));
    blocks.sort_unstable_by_key(|(block, _)| block.start);
    let mut furthest_end = [0; 2];
    blocks.into_iter().any(|(block, side)| {
        furthest_end[side] = block.end.max(furthest_end[side]);
        block.start < furthest_end[1 - side]
    })
}
