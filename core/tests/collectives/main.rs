//! Collectives and communicator creation on real processes. The algorithms' own tests, which try
//! far more shapes, are beside them.

mod allocation;
mod blocking;
mod creation;
mod described;
mod failures;
mod inter;
mod nonblocking;
mod persistent;
mod placements;
mod topologies;
mod user_code;
mod views;

use swath::testing::Ranks;
use swath::{Communicator, Reduction};

/// Elements in a rank's block: none, one, the largest of the small algorithms, and large.
const COUNTS: [usize; 4] = [0, 1, 30, 40_001];

/// Runs `check` on 1 to 9 ranks over shared memory, and on 4 over the network.
fn on_all_jobs(check: impl Fn(&Communicator)) {
    (1..=9).for_each(|size| Ranks::new(size).run(&check));
    over_tcp(4).run(&check);
}

fn over_tcp(size: usize) -> Ranks {
    Ranks::new(size).env("SWATH_TRANSPORT", "ofi").env("FI_PROVIDER", "tcp")
}

/// What `rank` contributes. No two ranks' blocks are alike.
fn block(rank: usize, count: usize) -> Vec<u64> {
    (0..count).map(|index| (rank * 1_000_003 + index) as u64).collect()
}

fn blocks(counts: &[usize]) -> Vec<u64> {
    counts.iter().enumerate().flat_map(|(rank, &count)| block(rank, count)).collect()
}

/// Multiplies 2 by 2 upper triangular matrices with a unit corner, which do not commute.
fn multiply([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), a.wrapping_mul(d).wrapping_add(b)]
}

fn matrices(rank: usize, count: usize) -> Vec<[u32; 2]> {
    block(rank, count).into_iter().map(|value| [2 * value as u32 + 3, rank as u32 + 1]).collect()
}

/// The product of the first `ranks` ranks' matrices, in order.
fn product(ranks: usize, count: usize) -> Vec<[u32; 2]> {
    (0..ranks).fold(vec![[1, 0]; count], |so_far, rank| {
        so_far.into_iter().zip(matrices(rank, count)).map(|(a, b)| multiply(a, b)).collect()
    })
}

fn in_order() -> Reduction<[u32; 2]> {
    Reduction::ordered(multiply)
}
