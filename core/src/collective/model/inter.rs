//! The collectives of an intercommunicator, whose two groups are the model's first and last ranks.

use std::ops::Range;
use std::sync::Arc;

use super::hosts::some_placement;
use super::movement::{blank, blocks, counts, cut, memory};
use super::reductions::{Vectors, compose, some_count};
use super::{BLANK, Dice, Job, Layout, Memory, for_each_case, succeed};
use crate::collective::{Blocks, Buffer, Collective, HostMap, LOCAL_ROOT, Sides, THIS_ROOT};
use crate::error::ErrorClass;

struct Groups {
    sides: [Sides; 2],
    /// The rank, among both groups, of the root.
    root: usize,
}

impl Groups {
    fn new(size: usize, dice: &mut Dice) -> Self {
        let boundary = 1 + dice.below(size - 1);
        let sides = [(0..boundary, boundary..size), (boundary..size, 0..boundary)];
        let sides = sides.map(|(local, remote)| {
            let hosts = HostMap::new(some_placement(local.len(), dice)).map(Arc::new);
            Sides { local, remote, hosts }
        });
        Self { sides, root: dice.below(size) }
    }

    fn of(&self, rank: usize) -> &Sides {
        &self.sides[usize::from(!self.sides[0].local.contains(&rank))]
    }

    fn remote(&self, rank: usize) -> Range<usize> {
        self.of(rank).remote.clone()
    }

    fn root_for(&self, rank: usize) -> usize {
        match self.remote(rank) {
            _ if rank == self.root => THIS_ROOT,
            remote if remote.contains(&self.root) => self.root - remote.start,
            _ => LOCAL_ROOT,
        }
    }

    fn wrap<'a>(&'a self, calls: &'a [Collective<'a>]) -> Vec<Collective<'a>> {
        let wrap = |(rank, call)| Collective::Inter { sides: self.of(rank), call };
        calls.iter().enumerate().map(wrap).collect()
    }

    fn succeed<'a>(&self, call: impl FnMut(usize) -> Collective<'a>, dice: &mut Dice) {
        let calls = Vec::from_iter((0..self.sides[1].local.end).map(call));
        succeed(self.wrap(&calls), dice);
    }
}

fn for_each_pair(cases: usize, check: impl Fn(usize, &Groups, &mut Dice)) {
    for_each_case(cases, |size, dice| check(size + 1, &Groups::new(size + 1, dice), dice));
}

#[test]
fn a_broadcast_reaches_the_other_group_alone() {
    for_each_pair(12, |size, groups, dice| {
        let count = if dice.below(6) == 0 { size.max(8) * 4096 } else { dice.length(5000) };
        let data = dice.words(count);
        let start =
            |rank| if rank == groups.root { memory(&data, dice) } else { blank(count, dice) };
        let all = Vec::from_iter((0..size).map(start));
        let call = |rank: usize| Collective::Broadcast {
            buffer: all[rank].whole(),
            root: groups.root_for(rank),
        };
        groups.succeed(call, dice);
        for (rank, own) in all.iter().enumerate() {
            let has_data = groups.root_for(rank) != LOCAL_ROOT;
            assert!(own.values() == if has_data { data.clone() } else { vec![BLANK; count] });
        }
    });
}

#[test]
fn a_scatter_undoes_a_gather() {
    for_each_pair(24, |size, groups, dice| {
        let (listed, others) = (dice.flip(), groups.remote(groups.root));
        let counts = counts(size, listed, 2000, dice);
        let parts = Vec::from_iter(counts.iter().map(|&count| dice.words(count)));
        let gathered = blank(counts[others.clone()].iter().sum(), dice);
        let (at_root, elsewhere) = (cut(&gathered, &counts[others.clone()]), [Buffer::EMPTY]);
        let on = |rank| blocks(if rank == groups.root { &at_root } else { &elsewhere }, listed);

        let inputs = Vec::from_iter(parts.iter().map(|part| memory(part, dice)));
        let gather = |rank: usize| {
            let (input, root) = (Some(inputs[rank].whole()), groups.root_for(rank));
            Collective::Gather { input, output: on(rank), root }
        };
        groups.succeed(gather, dice);
        assert!(gathered.values() == parts[others.clone()].concat());

        let outputs = Vec::from_iter(counts.iter().map(|&count| blank(count, dice)));
        let scatter = |rank: usize| {
            let (output, root) = (Some(outputs[rank].whole()), groups.root_for(rank));
            Collective::Scatter { input: on(rank), output, root }
        };
        groups.succeed(scatter, dice);
        assert!(others.into_iter().all(|rank| outputs[rank].values() == parts[rank]));
    });
}

#[test]
fn an_all_gather_gives_each_group_the_others_blocks() {
    for_each_pair(20, |size, groups, dice| {
        let listed = dice.flip();
        let counts =
            groups.sides.each_ref().map(|it| counts(it.local.len(), listed, 1500, dice)).concat();
        let parts = Vec::from_iter(counts.iter().map(|&count| dice.words(count)));
        let inputs = Vec::from_iter(parts.iter().map(|part| memory(part, dice)));
        let incoming = |rank| &counts[groups.remote(rank)];
        let outputs =
            Vec::from_iter((0..size).map(|rank| blank(incoming(rank).iter().sum(), dice)));
        let cuts = Vec::from_iter((0..size).map(|rank| cut(&outputs[rank], incoming(rank))));
        let call = |rank: usize| Collective::AllGather {
            input: Some(inputs[rank].whole()),
            output: blocks(&cuts[rank], listed),
        };
        groups.succeed(call, dice);
        assert!(
            (0..size).all(|rank| outputs[rank].values() == parts[groups.remote(rank)].concat())
        );
    });
}

#[test]
fn an_all_to_all_transposes_the_blocks_between_the_groups() {
    for_each_pair(12, |size, groups, dice| {
        let listed = dice.flip();
        let data =
            Vec::from_iter(counts(size * size, listed, 200, dice).iter().map(|&it| dice.words(it)));
        let sides = |rank: usize| {
            let side = |at: &dyn Fn(usize) -> usize| {
                Vec::from_iter(groups.remote(rank).map(|peer| &data[at(peer)][..]))
            };
            [side(&|to| rank * size + to), side(&|from| from * size + rank)]
        };
        let sides = Vec::from_iter((0..size).map(sides));
        let memories = |[sent, due]: &[Vec<&[u64]>; 2]| {
            [memory(&sent.concat(), dice), blank(due.concat().len(), dice)]
        };
        let memories = Vec::from_iter(sides.iter().map(memories));
        let cut_side = |rank: usize, side: usize| {
            cut(&memories[rank][side], &Vec::from_iter(sides[rank][side].iter().map(|it| it.len())))
        };
        let cuts = Vec::from_iter((0..size).map(|rank| [0, 1].map(|side| cut_side(rank, side))));
        let call = |rank: usize| {
            let [input, output] = cuts[rank].each_ref().map(|cut| blocks(cut, listed));
            Collective::AllToAll { input: Some(input), output }
        };
        groups.succeed(call, dice);
        assert!((0..size).all(|rank| memories[rank][1].values() == sides[rank][1].concat()));
    });
}

#[test]
fn a_reduction_gives_the_other_groups_result() {
    for_each_pair(12, |size, groups, dice| {
        let lengths = groups.sides.each_ref().map(|side| side.local.len());
        let count = some_count(dice).next_multiple_of(lengths[0] * lengths[1]);
        let [all, rooted, dealt] = [(); 3].map(|()| Vectors::random(size, count, dice));

        groups.succeed(|rank| Collective::AllReduce(all.operands(rank)), dice);
        assert!((0..size).all(|rank| all.result(rank) == all.serial_of(groups.remote(rank))));

        let reduce = |rank| Collective::Reduce {
            operands: rooted.operands(rank),
            root: groups.root_for(rank),
        };
        groups.succeed(reduce, dice);
        assert!(rooted.result(groups.root) == rooted.serial_of(groups.remote(groups.root)));

        // Each group has equal shares, or gives everything to its last rank.
        let shares =
            lengths.map(|ranks| dice.flip().then(|| [vec![0; ranks - 1], vec![count]].concat()));
        let counts_of = |rank: usize| shares[usize::from(rank >= lengths[0])].as_deref();
        let deal = |rank| Collective::ReduceScatter {
            operands: dealt.operands(rank),
            counts: counts_of(rank),
        };
        groups.succeed(deal, dice);
        for Sides { local, remote, .. } in &groups.sides {
            let share =
                |rank| counts_of(rank).map_or(count / local.len(), |it| it[rank - local.start]);
            let results =
                local.clone().flat_map(|rank| dealt.result(rank).into_iter().take(share(rank)));
            assert!(results.eq(dealt.serial_of(remote.clone())));
        }
    });
}

/// The model asserts that no rank waits for ever.
#[test]
fn a_wrong_length_or_a_failure_leaves_no_rank_waiting_or_with_wrong_data() {
    for_each_pair(18, |size, groups, dice| {
        let (kind, odd, seed) = (dice.below(6), dice.below(size), dice.below(1000));
        let [usual, other] = [(); 2].map(|()| {
            [1, 3, 300, 2100, size * 4096][dice.below(if kind < 3 && size < 7 { 5 } else { 4 })]
        });
        let outcome = |job: Job, odd_count: usize, dice: &mut Dice| {
            let counts =
                Vec::from_iter((0..size).map(|rank| if rank == odd { odd_count } else { usual }));
            let own_dice = &mut Dice::new(seed);
            let data = counts.iter().map(|&count| own_dice.words(count)).collect();
            let vectors = Vectors::in_layout(data, compose, Layout::DENSE, &mut Dice::new(seed));
            let blocks = if kind < 3 { 1 } else { size };
            let wholes =
                Vec::from_iter(counts.iter().map(|it| Memory::blank(it * blocks, Layout::DENSE)));
            let call = |rank: usize| {
                let (operands, root) = (vectors.operands(rank), groups.root_for(rank));
                let (own, all) =
                    (Some(operands.input), Blocks::Even(wholes[rank].buffer(0, counts[rank])));
                match kind {
                    0 => Collective::Broadcast { buffer: operands.input, root },
                    1 => Collective::Reduce { operands, root },
                    2 => Collective::AllReduce(operands),
                    3 => Collective::Gather { input: own, output: all, root },
                    4 => Collective::Scatter { input: all, output: own, root },
                    _ => Collective::AllGather { input: own, output: all },
                }
            };
            let results = job.run(&groups.wrap(&Vec::from_iter((0..size).map(call))), dice).results;
            let contents = |rank: usize| {
                [vectors.output(rank).values(), vectors.input(rank), wholes[rank].values()]
            };
            let results = results.into_iter().enumerate();
            Vec::from_iter(
                results.map(|(rank, it)| it.map(|()| contents(rank)).map_err(|it| it.class())),
            )
        };
        let job = || Job { eager: true, ..Job::default() };
        let whole = outcome(job(), usual, dice);
        for (job, class) in [
            (Job { fault: Some((odd, ErrorClass::NoMemory)), ..job() }, ErrorClass::NoMemory),
            (Job { death: Some((odd, dice.length(8))), ..job() }, ErrorClass::PeerLost),
        ] {
            let hurt = outcome(job, usual, dice);
            assert!(
                (0..size).all(|rank| rank == odd
                    || hurt[rank] == Err(class)
                    || hurt[rank] == whole[rank])
            );
        }
        let errors =
            Vec::from_iter(outcome(job(), other, dice).into_iter().filter_map(Result::err));
        assert!(errors.iter().all(|&class| class == ErrorClass::Truncate));
        assert!(!errors.is_empty() || usual == other || ![2, 5].contains(&kind), "{kind}");
    });
}
