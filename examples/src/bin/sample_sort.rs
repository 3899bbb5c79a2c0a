//! Sorts records that are spread over the ranks, so that each rank ends with one run of them.
//!
//! The ranks pool samples of their keys, and all choose the same splitters from those. No rank knows
//! beforehand how many records it will get.
//!
//! ```text
//! swath run -n 4 target/release/sample_sort
//! ```

#![forbid(unsafe_code)]

use swath::{Communicator, Element, Reduction, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Element)]
struct Record {
    key: u64,
    origin: u32,
}

fn sort(world: &Communicator, mut records: Vec<Record>) -> Result<Vec<Record>> {
    let size = world.size();
    records.sort_unstable();
    let spacing = records.len().div_ceil(size).max(1);
    let own_samples = Vec::from_iter(records.iter().copied().step_by(spacing));
    let mut samples = world.all_gather_vec(&own_samples)?;
    samples.sort_unstable();

    // The last rank has no splitter, and takes all that is left.
    let mut rest = &records[..];
    let counts = Vec::from_iter((1..=size).map(|next| {
        let splitter = samples.get(next * samples.len() / size);
        let count =
            rest.partition_point(|record| splitter.is_none_or(|splitter| record < splitter));
        rest = &rest[count..];
        count
    }));
    let mut run = world.all_to_all_vec(&records, &counts)?;
    run.sort(); // this sort merges the runs that it finds
    Ok(run)
}

/// The ranks start with unequal numbers, and some with none.
fn records_of(rank: usize) -> Vec<Record> {
    let key = |index: usize| ((index << 20 | rank) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..(rank + 1) % 3 * 10_000)
        .map(|index| Record { key: key(index), origin: rank as u32 })
        .collect()
}

fn main() -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    let run = sort(world, records_of(world.rank()))?;
    let longest = world.all_reduce_one(run.len(), &Reduction::max())?;
    if let Some(all) = world.gather_vec(&run, 0)? {
        let mut expected = Vec::from_iter((0..world.size()).flat_map(records_of));
        expected.sort_unstable();
        assert!(all == expected, "the runs differ from a serial sort");
        println!("{} records are sorted, with at most {longest} on a rank", all.len());
    }
    Ok(())
}

#[test]
fn the_runs_in_rank_order_are_a_serial_sort() {
    for ranks in [1, 4] {
        swath::testing::Ranks::new(ranks).launch(|| main().unwrap());
    }
}
