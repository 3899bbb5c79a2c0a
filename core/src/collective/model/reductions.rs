//! Reductions: their order, their repeatability and their cost.

use std::ops::Range;

use swath_datatype::{Operation, Reducer};

use super::{Dice, Job, Layout, Memory, for_each_case, succeed};
use crate::collective::{Collective, Operands};

/// Composes two maps `x -> a * x + b` on 32-bit words: associative, but not commutative.
pub(super) fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| ((map >> 32) as u32 | 1, map as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// A user's operation on the datatype of `memory`, which has this `layout`.
pub(super) fn reducer(merge: fn(u64, u64) -> u64, layout: Layout, memory: &Memory) -> Reducer {
    let operation = Operation::user(false, move |input, inout, count| {
        for (place, mask) in (0..count).flat_map(|index| layout.words_of(index)) {
            let input = input.cast::<u64>().wrapping_offset(place);
            let inout = inout.cast::<u64>().wrapping_offset(place);
            // SAFETY: both buffers hold `count` elements of aligned words in this layout.
            unsafe { *inout = merge(*input ^ mask, *inout ^ mask) ^ mask };
        }
    });
    operation.bind(&memory.datatype).unwrap()
}

/// Every rank's operands for one reduction.
pub(super) struct Vectors {
    data: Vec<Vec<u64>>,
    inputs: Vec<Memory>,
    /// Empty if the reduction is in place.
    outputs: Vec<Memory>,
    reducer: Reducer,
}

impl Vectors {
    pub(super) fn new(data: Vec<Vec<u64>>, merge: fn(u64, u64) -> u64, dice: &mut Dice) -> Self {
        let layout = Layout::any(data.iter().map(Vec::len).max().unwrap(), dice);
        Self::in_layout(data, merge, layout, dice)
    }

    pub(super) fn in_layout(
        data: Vec<Vec<u64>>,
        merge: fn(u64, u64) -> u64,
        layout: Layout,
        dice: &mut Dice,
    ) -> Self {
        let apart = if dice.flip() { data.len() } else { 0 };
        let inputs: Vec<_> = data.iter().map(|vector| Memory::new(vector, layout)).collect();
        let outputs =
            data[..apart].iter().map(|vector| Memory::blank(vector.len(), layout)).collect();
        let reducer = reducer(merge, layout, &inputs[0]);
        Self { data, inputs, outputs, reducer }
    }

    pub(super) fn random(size: usize, count: usize, dice: &mut Dice) -> Self {
        Self::new((0..size).map(|_| dice.words(count)).collect(), compose, dice)
    }

    pub(super) fn calls<'a>(
        &'a self,
        call: impl Fn(Operands<'a>) -> Collective<'a>,
    ) -> Vec<Collective<'a>> {
        (0..self.inputs.len()).map(|rank| call(self.operands(rank))).collect()
    }

    pub(super) fn operands(&self, rank: usize) -> Operands<'_> {
        let (input, output) = (self.inputs[rank].whole(), self.output(rank).whole().base());
        Operands { input, output, reducer: &self.reducer }
    }

    pub(super) fn result(&self, rank: usize) -> Vec<u64> {
        assert!(self.outputs.is_empty() || self.input(rank) == self.data[rank]);
        self.output(rank).values()
    }

    /// What composing the first `ranks` vectors one after another gives.
    fn serial(&self, ranks: usize) -> Vec<u64> {
        self.serial_of(0..ranks)
    }

    pub(super) fn serial_of(&self, ranks: Range<usize>) -> Vec<u64> {
        let column =
            |index| self.data[ranks.clone()].iter().map(|vector| vector[index]).reduce(compose);
        (0..self.data[0].len()).filter_map(column).collect()
    }

    pub(super) fn input(&self, rank: usize) -> Vec<u64> {
        self.inputs[rank].values()
    }

    pub(super) fn output(&self, rank: usize) -> &Memory {
        self.outputs.get(rank).unwrap_or(&self.inputs[rank])
    }
}

pub(super) fn some_count(dice: &mut Dice) -> usize {
    if dice.below(3) == 0 { 2049 + dice.length(9000) } else { dice.length(2048) }
}

#[test]
fn reduce_and_all_reduce_merge_in_rank_order() {
    for_each_case(32, |size, dice| {
        let (count, root) = (some_count(dice), dice.below(size));
        let vectors = Vectors::random(size, count, dice);
        succeed(vectors.calls(Collective::AllReduce), dice);
        let expected = vectors.serial(size);
        assert!((0..size).all(|rank| vectors.result(rank) == expected));

        let vectors = Vectors::random(size, count, dice);
        let before: Vec<_> = (0..size).map(|rank| vectors.result(rank)).collect();
        succeed(vectors.calls(|operands| Collective::Reduce { operands, root }), dice);
        assert!(vectors.result(root) == vectors.serial(size));
        assert!((0..size).all(|rank| rank == root || vectors.result(rank) == before[rank]));
    });
}

#[test]
fn a_reduce_scatter_gives_each_rank_its_share() {
    for_each_case(32, |size, dice| {
        let (listed, mean) = (dice.flip(), some_count(dice).div_ceil(size));
        let share = |_| if listed { dice.below(3) * dice.below(2 * mean + 1) } else { mean };
        let shares: Vec<_> = (0..size).map(share).collect();
        let vectors = Vectors::random(size, shares.iter().sum(), dice);
        let counts = listed.then_some(&shares[..]);
        succeed(vectors.calls(|operands| Collective::ReduceScatter { operands, counts }), dice);
        let results =
            (0..size).flat_map(|rank| vectors.result(rank).into_iter().take(shares[rank]));
        assert!(results.eq(vectors.serial(size)));
    });
}

#[test]
fn a_scan_merges_the_lower_ranks_in_order() {
    for_each_case(16, |size, dice| {
        let count =
            if dice.below(4) == 0 { size * 2048 + dice.below(99) } else { dice.length(999) };
        let (vectors, inclusive) = (Vectors::random(size, count, dice), dice.flip());
        let untouched = vectors.result(0);
        let scan = if inclusive { Collective::Scan } else { Collective::ExclusiveScan };
        succeed(vectors.calls(scan), dice);
        for rank in 0..size {
            let merged = rank + usize::from(inclusive);
            let expected = if merged == 0 { untouched.clone() } else { vectors.serial(merged) };
            assert!(vectors.result(rank) == expected);
        }
    });
}

#[test]
fn the_ranks_of_a_scan_may_differ_in_their_layouts() {
    for_each_case(16, |size, dice| {
        let (count, inclusive) = (dice.length(40), dice.flip());
        let data = Vec::from_iter((0..size).map(|_| dice.words(count)));
        let of_rank = |_| Vectors::in_layout(data.clone(), compose, Layout::of_words(dice), dice);
        let all = Vec::from_iter((0..size).map(of_rank));
        let scan = if inclusive { Collective::Scan } else { Collective::ExclusiveScan };
        let calls = Vec::from_iter((0..size).map(|rank| all[rank].calls(scan)[rank]));
        let placement = Some((0..size as u32).map(|rank| rank / 3).collect());
        let results = Job { placement, ..Job::default() }.run(&calls, dice).results;
        assert!(results.iter().all(Result::is_ok), "{results:?}");
        for (rank, own) in all.iter().enumerate().skip(usize::from(!inclusive)) {
            assert!(own.result(rank) == own.serial(rank + usize::from(inclusive)));
        }
    });
}

/// Not even associative, so it tells any two ways of bracketing apart.
fn scramble(left: u64, right: u64) -> u64 {
    left.rotate_left(7).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ right
}

#[test]
fn a_scan_does_not_depend_on_placement() {
    for_each_case(24, |size, dice| {
        let count = dice.length(40);
        let data: Vec<_> = (0..size).map(|_| dice.words(count)).collect();
        let is_inclusive = dice.flip();
        let [flat, placed] = [Some(vec![0; size]), None].map(|placement| {
            let vectors = Vectors::in_layout(data.clone(), scramble, Layout::DENSE, dice);
            let scan = if is_inclusive { Collective::Scan } else { Collective::ExclusiveScan };
            let results =
                Job { placement, ..Job::default() }.run(&vectors.calls(scan), dice).results;
            assert!(results.iter().all(Result::is_ok));
            Vec::from_iter((usize::from(!is_inclusive)..size).map(|rank| vectors.result(rank)))
        });
        assert!(flat == placed);
    });
}

/// Hosts of a cluster's size, whose runs of ranks have many subtrees, and more stripes.
#[test]
fn large_uneven_hosts_keep_the_bits() {
    let dice = &mut Dice::new(0);
    for (sizes, count) in [([37, 41, 33], 1), ([37, 41, 33], 4100), ([17, 16, 19], 32_768)] {
        let placed = (0..).zip(sizes).flat_map(|(host, ranks)| vec![host; ranks]);
        let placed = Vec::from_iter(placed);
        let own = dice.words(placed.len());
        let [flat, placed] =
            [(vec![0; own.len()], 1), (placed, count)].map(|(placement, count)| {
                let data = own.iter().map(|&word| vec![word; count]).collect();
                let vectors = Vectors::in_layout(data, scramble, Layout::DENSE, dice);
                let job = Job { placement: Some(placement), ..Job::default() };
                job.run(&vectors.calls(Collective::AllReduce), dice);
                Vec::from_iter((0..own.len()).flat_map(|rank| vectors.result(rank)))
            });
        assert!(placed.iter().all(|&result| result == flat[0]));
    }
}

#[test]
fn a_result_depends_on_neither_count_nor_root_nor_placement() {
    for_each_case(4, |size, dice| {
        let (own, mut results) = (dice.words(size), Vec::new());
        for (count, is_oversubscribed) in [(1, false), (1, true), (3000, false), (9000, false)] {
            let data: Vec<_> = own.iter().map(|&word| vec![word; count]).collect();
            let [all, rooted] = [(); 2].map(|()| Vectors::new(data.clone(), scramble, dice));
            let (job, root) = (Job { is_oversubscribed, ..Job::default() }, dice.below(size));
            job.run(&all.calls(Collective::AllReduce), dice);
            job.run(&rooted.calls(|operands| Collective::Reduce { operands, root }), dice);
            results.extend((0..size).flat_map(|rank| all.result(rank)).chain(rooted.result(root)));
        }
        assert!(results.iter().all(|&result| result == results[0]));
    });
}

#[test]
fn small_data_takes_few_rounds_and_large_data_moves_few_bytes() {
    let (size, dice) = (32, &mut Dice::new(0));
    for (count, most_rounds, most_bytes) in [(1, 7, usize::MAX), (1 << 17, usize::MAX, 2 << 20)] {
        let data = (0..size).map(|_| dice.words(count)).collect();
        let vectors = Vectors::in_layout(data, compose, Layout::DENSE, dice);
        for calls in [
            vectors.calls(Collective::AllReduce),
            vectors.calls(Collective::Scan),
            vectors.calls(|operands| Collective::Reduce { operands, root: 5 }),
            vectors.calls(|operands| Collective::Broadcast { buffer: operands.input, root: 5 }),
        ] {
            let job = Job { placement: Some(vec![0; size]), ..Job::default() };
            let cost = job.run(&calls, dice);
            assert!(cost.rounds <= most_rounds && cost.bytes_sent <= most_bytes, "{:?}", calls[0]);
        }
    }
}
