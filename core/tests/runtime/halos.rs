//! Exchanges between parts of one array.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use swath::testing::Ranks;
use swath::{Communicator, Datatype, ErrorClass, Halo};

use crate::jobs::{await_nudge, nudge, over_shm, over_tcp};

fn part(range: std::ops::Range<usize>) -> Datatype<u64> {
    Datatype::element().indexed([range]).unwrap()
}

/// Each rank has two columns between two columns of ghosts. The ranks form a ring, or a line.
fn exchange_columns(world: &Communicator, rows: usize, is_ring: bool) {
    let (rank, size) = (world.rank(), world.size());
    let left = Some((rank + size - 1) % size).filter(|_| is_ring || rank > 0);
    let right = Some((rank + 1) % size).filter(|_| is_ring || rank + 1 < size);
    let column = |at| Datatype::element().subarray([rows, 4], [0..rows, at..at + 1]).unwrap();
    let mut halo = Halo::new(world);
    halo.add_send(&column(1), left, 0).and(halo.add_receive(&column(3), right, 0)).unwrap();
    halo.add_send(&column(2), right, 1).and(halo.add_receive(&column(0), left, 1)).unwrap();
    for step in 0..2 {
        let value = |rank: usize, at: usize| (at * 100 + rank * 10 + step) as u64;
        let mut cells = Vec::from_iter((0..4 * rows).map(|at| value(rank, at)));
        let read = halo.exchange_while(&mut cells, |interior| {
            assert!(
                [0..1, 2..4, 4..5, 4 * rows..4 * rows + 1]
                    .into_iter()
                    .all(|it| interior.get(it).is_none())
            );
            (interior[1], interior[5..7].to_vec(), interior[3..3].len())
        });
        assert_eq!(read, Ok((value(rank, 1), vec![value(rank, 5), value(rank, 6)], 0)));
        let expected = |at| match (at % 4, left, right) {
            (0, Some(left), _) => value(left, at + 2),
            (3, _, Some(right)) => value(right, at - 2),
            _ => value(rank, at),
        };
        assert!(cells.into_iter().eq((0..4 * rows).map(expected)));
    }
}

#[test]
fn ghosts_get_the_neighbours_edges_while_the_interior_is_read() {
    for job in [Ranks::new(1), Ranks::new(3), over_tcp()] {
        job.run(|world| {
            for (rows, is_ring) in [(2, false), (2, true), (20_000, true)] {
                exchange_columns(world, rows, is_ring);
            }
        });
    }
}

#[test]
fn parts_that_clash_or_do_not_fit_are_refused() {
    swath::testing::run(1, |world| {
        let class = |result: swath::Result<()>| result.unwrap_err().class();
        let mut halo = Halo::new(world);
        halo.add_send(&part(2..4), 0, 0).and(halo.add_receive(&part(4..7), 0, 0)).unwrap();
        assert_eq!(class(halo.add_send(&part(6..9), 0, 1)), ErrorClass::Buffer);
        assert_eq!(class(halo.add_receive(&part(0..3), 0, 1)), ErrorClass::Buffer);
        assert_eq!(class(halo.add_receive(&part(5..6), 0, 1)), ErrorClass::Buffer);
        assert_eq!(class(halo.add_send(&part(0..1), 1, 1)), ErrorClass::Rank);
        assert_eq!(class(halo.exchange(&mut [0; 6])), ErrorClass::Buffer);
        assert_eq!(class(halo.exchange(&mut [0; 7])), ErrorClass::Count);
    });
}

#[test]
fn a_panic_in_the_work_withdraws_the_receives() {
    over_shm().run(|world| {
        if world.rank() == 1 {
            await_nudge(world);
            return world.send(&5_u64, 0, 0).unwrap();
        }
        let (mut halo, mut cells, mut late) = (Halo::new(world), [0; 2], 0_u64);
        halo.add_receive(&part(0..1), 1, 0).unwrap();
        let read_a_ghost = || halo.exchange_while(&mut cells, |interior| interior[0]);
        let panic = catch_unwind(AssertUnwindSafe(read_a_ghost)).unwrap_err();
        if !panic.downcast_ref::<String>().is_some_and(|it| it.contains("element 0 is a ghost")) {
            resume_unwind(panic);
        }
        nudge(world);
        world.receive(&mut late, 1, 0).unwrap();
        assert_eq!((cells, late), ([0; 2], 5));
    });
}

#[test]
fn a_short_message_leaves_the_ranks_own_sends_alone() {
    over_shm().run(|world| {
        let mut cells = crate::jobs::numbers(50_002);
        if world.rank() == 1 {
            world.send(&0_u64, 0, 0).unwrap();
            crate::jobs::pause(30);
            return assert_eq!(
                world.receive(&mut cells, 0, 0).unwrap().count::<u64>(),
                Some(50_000)
            );
        }
        let mut halo = Halo::new(world);
        halo.add_receive(&part(0..2), 1, 0).and(halo.add_send(&part(2..50_002), 1, 0)).unwrap();
        assert_eq!(halo.exchange(&mut cells).unwrap_err().class(), ErrorClass::Count);
    });
}
