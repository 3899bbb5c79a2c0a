//! Collectives that are planned once and started many times.

use swath::testing::Ranks;
use swath::{Collective, Communicator, Datatype, ErrorClass, Reduction, start_all, wait_all};

use crate::{block, in_order, matrices, over_tcp, product};

fn check_restarts(world: &Communicator) {
    let (rank, size) = (world.rank(), world.size());
    for count in [1, 20_000] {
        let pair = (block(rank, count), vec![0; count]);
        let mut sum = world.persistent(Collective::all_reduce(pair, &Reduction::sum())).unwrap();
        let mut scan =
            world.persistent(Collective::scan(matrices(rank, count), &in_order())).unwrap();
        for run in 0..4 {
            sum.input_mut().unwrap().fill(run + rank as u64);
            scan.buffer_mut().unwrap().copy_from_slice(&matrices(rank, count));
            let mut both: [&mut dyn swath::Completable; 2] = [&mut sum, &mut scan];
            both.rotate_left(rank % 2);
            start_all(&mut both).and_then(|()| wait_all(&mut both)).unwrap();
            let expected = (0..size as u64).map(|other| run + other).sum::<u64>();
            assert!(sum.output().unwrap() == vec![expected; count]);
            assert!(scan.buffer().unwrap() == product(rank + 1, count));
        }
    }
}

#[test]
fn each_start_uses_the_buffers_as_they_then_are() {
    Ranks::new(4).run(check_restarts);
    over_tcp(3).env("SWATH_PROGRESS", "thread").run(check_restarts);
}

#[test]
fn a_view_is_read_and_written_in_every_run() {
    Ranks::new(2).run(|world| {
        let evens = Datatype::element().strided(2, 1, 2).unwrap().over(vec![1_u32; 4], 1);
        let mut sum = world.persistent(Collective::all_reduce(evens, &Reduction::sum())).unwrap();
        (0..3).for_each(|_| _ = sum.start().and_then(|()| sum.wait()).unwrap());
        assert_eq!(sum.into_buffer().into_inner(), [8, 1, 8, 1]);
    });
}

#[test]
fn one_ranks_wrong_buffer_or_departure_fails_every_run() {
    Ranks::new(3).run(|world| {
        let own = vec![0_u8; if world.rank() == 1 { 4 } else { 3 }];
        let mut bad = world.persistent(Collective::all_gather(own)).unwrap();
        let mut barrier = world.persistent(Collective::barrier()).unwrap();
        for _ in 0..2 {
            let class = bad.start().and_then(|()| bad.wait()).unwrap_err().class();
            assert_eq!(
                class,
                if world.rank() == 1 { ErrorClass::Count } else { ErrorClass::Truncate }
            );
        }
        for _ in (0..2).filter(|_| world.rank() != 1) {
            let class = barrier.start().and_then(|()| barrier.wait()).unwrap_err().class();
            assert_eq!(class, ErrorClass::PeerLost);
        }
    });
}
