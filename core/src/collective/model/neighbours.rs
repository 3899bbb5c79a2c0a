//! Neighbourhood collectives, on graphs with loops and repeated edges, and on grids with short axes.

use super::movement::{blank, blocks, counts, cut, memory};
use super::{BLANK, Dice, for_each_case, succeed};
use crate::collective::{Collective, Neighbours};

/// A rank, and the index of one of its blocks.
type End = (usize, usize);

/// Runs an all-to-all in which each of the `edges` must carry its first block to its second.
fn check(all: &[Neighbours], edges: &[(End, End)], dice: &mut Dice) {
    let listed = dice.flip();
    let lengths = counts(edges.len() + 1, listed, 600, dice);
    let unused = |peers: &[_]| vec![vec![BLANK; lengths[edges.len()]]; peers.len()];
    let mut parts =
        Vec::from_iter(all.iter().map(|it| [it.destinations(), it.sources()].map(unused)));
    for (&(from, to), &length) in edges.iter().zip(&lengths) {
        parts[from.0][0][from.1] = dice.words(length);
        parts[to.0][1][to.1] = parts[from.0][0][from.1].clone();
    }
    let memories = |[sent, due]: &[Vec<Vec<u64>>; 2]| {
        [memory(&sent.concat(), dice), blank(due.concat().len(), dice)]
    };
    let memories = Vec::from_iter(parts.iter().map(memories));
    let cut_side = |rank: usize, side: usize| {
        cut(&memories[rank][side], &Vec::from_iter(parts[rank][side].iter().map(Vec::len)))
    };
    let cuts = Vec::from_iter((0..all.len()).map(|rank| [0, 1].map(|side| cut_side(rank, side))));
    let calls = all.iter().zip(&cuts).map(|(neighbours, cuts)| {
        let [input, output] = cuts.each_ref().map(|cut| blocks(cut, listed || cut.is_empty()));
        Collective::NeighbourAllToAll { neighbours, input, output }
    });
    assert!(succeed(calls, dice).rounds <= 1);
    assert!(
        memories.iter().zip(&parts).all(|([_, output], [_, due])| output.values() == due.concat())
    );
}

#[test]
fn repeated_edges_of_a_graph_match_in_order() {
    for_each_case(12, |size, dice| {
        let [mut sources, mut destinations] = [(); 2].map(|()| vec![Vec::new(); size]);
        let mut edges = Vec::new();
        for _ in 0..dice.below(6 * size) {
            let (from, to) = (dice.below(size), dice.below(size));
            edges.push(((from, destinations[from].len()), (to, sources[to].len())));
            destinations[from].push(Some(to));
            sources[to].push(Some(from));
        }
        let of = |rank: usize| {
            Neighbours::in_graph(rank, sources[rank].clone(), destinations[rank].clone(), true)
        };
        check(&Vec::from_iter((0..size).map(of)), &edges, dice);
    });
}

#[test]
fn what_goes_down_an_axis_arrives_from_above() {
    for_each_case(12, |size, dice| {
        let width = (1..=3).rev().find(|width| size % width == 0 && dice.flip()).unwrap_or(1);
        let axes = [(size / width, width), (1, 1), (width, 1)].map(|axis| (axis, dice.flip()));
        let around = |rank: usize| {
            Vec::from_iter(axes.into_iter().flat_map(|((length, stride), is_periodic)| {
                let here = rank / stride % length;
                [(here + length - 1, here > 0), (here + 1, here + 1 < length)].map(
                    |(there, is_inside)| {
                        (is_inside || is_periodic)
                            .then(|| rank - here * stride + there % length * stride)
                    },
                )
            }))
        };
        let all = Vec::from_iter((0..size).map(|rank| Neighbours::on_grid(rank, around(rank))));
        let ends = (0..size).flat_map(|rank| (0..6).map(move |block| (rank, block)));
        let edges = ends
            .filter_map(|(rank, block)| Some(((rank, block), (around(rank)[block]?, block ^ 1))));
        check(&all, &Vec::from_iter(edges), dice);
    });
}
