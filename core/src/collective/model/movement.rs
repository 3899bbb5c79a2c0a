//! Collectives that only move data. Each rank draws its own layout.

use super::{BLANK, Dice, Layout, Memory, for_each_case, succeed};
use crate::collective::{Blocks, Buffer, Collective};

pub(super) fn memory(values: &[u64], dice: &mut Dice) -> Memory {
    Memory::new(values, Layout::of_words(dice))
}

pub(super) fn blank(count: usize, dice: &mut Dice) -> Memory {
    memory(&vec![BLANK; count], dice)
}

/// A count for each rank: all the same, unless they are `listed`.
pub(super) fn counts(size: usize, listed: bool, most: usize, dice: &mut Dice) -> Vec<usize> {
    let length = dice.length(most);
    (0..size).map(|_| if listed { dice.below(length + 1) } else { length }).collect()
}

pub(super) fn cut<'a>(memory: &'a Memory, counts: &[usize]) -> Vec<Buffer<'a>> {
    let block = |(rank, &count)| memory.buffer(counts[..rank].iter().sum(), count);
    counts.iter().enumerate().map(block).collect()
}

pub(super) fn blocks<'a>(cut: &'a [Buffer<'a>], listed: bool) -> Blocks<'a> {
    if listed { Blocks::Listed(cut) } else { Blocks::Even(cut[0]) }
}

/// All of `parts` in a row, blanked but for the `kept` one.
fn only(parts: &[Vec<u64>], kept: Option<usize>) -> Vec<u64> {
    let part = |(rank, part): (usize, &Vec<u64>)| match Some(rank) == kept {
        true => part.clone(),
        false => vec![BLANK; part.len()],
    };
    parts.iter().enumerate().flat_map(part).collect()
}

#[test]
fn a_broadcast_reaches_every_rank() {
    for_each_case(24, |size, dice| {
        let count = if dice.below(6) == 0 {
            size.max(8) * 4096 + dice.below(99)
        } else {
            dice.length(5000)
        };
        let (root, data) = (dice.below(size), dice.words(count));
        let start = |rank| if rank == root { memory(&data, dice) } else { blank(count, dice) };
        let all: Vec<_> = (0..size).map(start).collect();
        succeed(all.iter().map(|own| Collective::Broadcast { buffer: own.whole(), root }), dice);
        assert!(all.iter().all(|own| own.values() == data));
    });
}

#[test]
fn a_scatter_undoes_a_gather() {
    for_each_case(48, |size, dice| {
        let (root, listed, in_place) = (dice.below(size), dice.flip(), dice.flip());
        let counts = counts(size, listed, 2000, dice);
        let parts: Vec<_> = counts.iter().map(|&count| dice.words(count)).collect();
        let gathered = memory(&only(&parts, in_place.then_some(root)), dice);
        let (at_root, elsewhere) = (cut(&gathered, &counts), [Buffer::EMPTY]);
        let blocks_on = |rank| blocks(if rank == root { &at_root } else { &elsewhere }, listed);
        let is_apart = |rank| !(in_place && rank == root);

        let inputs: Vec<_> = parts.iter().map(|part| memory(part, dice)).collect();
        let input = |rank: usize| is_apart(rank).then(|| inputs[rank].whole());
        let gather =
            |rank| Collective::Gather { input: input(rank), output: blocks_on(rank), root };
        succeed((0..size).map(gather), dice);
        assert!(gathered.values() == parts.concat());

        let outputs: Vec<_> = counts.iter().map(|&count| blank(count, dice)).collect();
        let output = |rank: usize| is_apart(rank).then(|| outputs[rank].whole());
        let scatter =
            |rank| Collective::Scatter { input: blocks_on(rank), output: output(rank), root };
        succeed((0..size).map(scatter), dice);
        assert!((0..size).all(|rank| !is_apart(rank) || outputs[rank].values() == parts[rank]));
    });
}

#[test]
fn an_all_gather_gives_every_rank_every_block() {
    for_each_case(40, |size, dice| {
        let (listed, in_place) = (dice.flip(), dice.flip());
        let counts = counts(size, listed, 3000, dice);
        let parts: Vec<_> = counts.iter().map(|&count| dice.words(count)).collect();
        let inputs: Vec<_> = parts.iter().map(|part| memory(part, dice)).collect();
        let output = |rank| memory(&only(&parts, in_place.then_some(rank)), dice);
        let outputs: Vec<_> = (0..size).map(output).collect();
        let cuts: Vec<_> = outputs.iter().map(|output| cut(output, &counts)).collect();
        let calls = inputs.iter().zip(&cuts).map(|(input, cut)| Collective::AllGather {
            input: (!in_place).then(|| input.whole()),
            output: blocks(cut, listed),
        });
        succeed(calls, dice);
        assert!(outputs.iter().all(|output| output.values() == parts.concat()));
    });
}

#[test]
fn an_all_to_all_transposes_the_blocks() {
    for_each_case(40, |size, dice| {
        let (listed, in_place) = (dice.flip(), dice.flip());
        let by_pair = counts(size * size, listed, 400, dice);
        // In place, two ranks must give each other as much as they take.
        let count = |from: usize, to: usize| match in_place {
            true => by_pair[from.min(to) * size + from.max(to)],
            false => by_pair[from * size + to],
        };
        let row = |from| (0..size).map(|to| count(from, to)).collect::<Vec<_>>();
        let column = |to| (0..size).map(|from| count(from, to)).collect::<Vec<_>>();
        let data: Vec<Vec<_>> =
            (0..size).map(|from| row(from).into_iter().map(|n| dice.words(n)).collect()).collect();
        let inputs: Vec<_> = data.iter().map(|row| memory(&row.concat(), dice)).collect();
        let apart: Vec<_> = (0..size).map(|to| blank(column(to).iter().sum(), dice)).collect();
        let outputs = if in_place { &inputs } else { &apart };
        let cut_both =
            |rank: usize| [cut(&inputs[rank], &row(rank)), cut(&outputs[rank], &column(rank))];
        let cuts: Vec<_> = (0..size).map(cut_both).collect();
        let calls = cuts.iter().map(|[input, output]| Collective::AllToAll {
            input: (!in_place).then(|| blocks(input, listed)),
            output: blocks(output, listed),
        });
        succeed(calls, dice);
        for (to, output) in outputs.iter().enumerate() {
            assert!(output.values().iter().eq(data.iter().flat_map(|row| &row[to])));
        }
    });
}
