//! Intercommunicators between the first two ranks and the other three.

use swath::testing::Ranks;
use swath::{Any, Collective, Communicator, ErrorClass, Intercommunicator, Similarity};

use crate::{block, in_order, matrices, multiply, over_tcp};

/// The intercommunicator, and the world ranks of its remote group.
fn join(world: &Communicator) -> (Intercommunicator, std::ops::Range<usize>) {
    let remote = if world.rank() < 2 { 2..5 } else { 0..2 };
    let local = world.split(Some(remote.start as i64), 0).unwrap().unwrap();
    (local.intercommunicator(0, world, remote.start, 7).unwrap(), remote)
}

fn check_collectives(world: &Communicator) {
    let ((inter, remote), rank) = (join(world), world.rank());
    let inter = inter.duplicate().unwrap();
    let root = [
        1,
        1,
        Intercommunicator::BESIDE_ROOT,
        Intercommunicator::ROOT,
        Intercommunicator::BESIDE_ROOT,
    ][rank];
    for count in [1, 3000] {
        let theirs = Vec::from_iter(remote.clone().flat_map(|peer| block(peer, count)));
        let (mut all, mut own) = (vec![0; theirs.len()], vec![0; count]);
        inter.all_gather(&block(rank, count), &mut all).unwrap();
        assert!(all == theirs && inter.all_gather_vec(&block(rank, count)).unwrap() == theirs);
        inter.scatter(&all, &mut own, root).unwrap();
        assert!(rank > 1 || own == block(rank, count));
        assert_eq!(inter.gather_vec(&own, root).unwrap(), (rank == 3).then_some(theirs));

        let merge = |a: Vec<_>, b| a.into_iter().zip(b).map(|(a, b)| multiply(a, b)).collect();
        let product = remote.clone().map(|peer| matrices(peer, count)).reduce(merge).unwrap();
        let mut request =
            inter.start(Collective::all_reduce(matrices(rank, count), &in_order())).unwrap();
        let pair = (if rank < 2 { matrices(rank, count) } else { Vec::new() }, vec![[0; 2]; count]);
        let (_, reduced) = inter.run(Collective::reduce(pair, &in_order(), root)).unwrap();
        request.wait().unwrap();
        assert!(request.into_buffer() == product && (rank != 3 || reduced == product));
    }
    let mut incoming = vec![0; remote.len()];
    inter
        .all_to_all(&Vec::from_iter(remote.clone().map(|to| 10 * rank + to)), &mut incoming)
        .unwrap();
    assert!(incoming.into_iter().eq(remote.map(|from| 10 * from + rank)));
}

#[test]
fn each_group_gets_the_others_data() {
    Ranks::new(5).run(check_collectives);
    over_tcp(5).run(check_collectives);
}

#[test]
fn it_splits_merges_and_refuses_what_needs_one_group() {
    Ranks::new(5).run(|world| {
        let (inter, remote) = join(world);
        assert_eq!(inter.remote_group().translate(0, &world.group()), Ok(Some(remote.start)));
        assert_eq!(inter.merge(world.rank() >= 2).unwrap().compare(world), Similarity::Congruent);
        assert_eq!(inter.merge(world.rank() < 2).unwrap().rank(), (world.rank() + 3) % 5);
        let pair = inter.split(Some(inter.rank() as i64), 0).unwrap();
        assert_eq!(pair.is_none(), world.rank() == 4);
        if let Some(pair) = pair {
            let mut other = [9];
            pair.send_receive((&[world.rank()], 0, 0), (&mut other, Any, 0)).unwrap();
            assert_eq!(other, [world.rank() ^ 2]);
        }
        let scanned = inter.scan(&mut matrices(0, 1), &in_order());
        assert_eq!(scanned.unwrap_err().class(), ErrorClass::Communicator);
        assert_eq!(inter.split_by_host().unwrap_err().class(), ErrorClass::Communicator);
        // A block for each local rank is the wrong length, in both groups.
        let gathered = inter.all_to_all(&vec![0_u8; inter.size()], &mut vec![0; inter.size()]);
        assert_eq!(gathered.unwrap_err().class(), ErrorClass::Count);
        inter.barrier().unwrap();
    });
}

/// The remote rank has this rank's own number, and must not be taken for it.
#[test]
fn a_wait_on_a_remote_rank_that_has_left_fails() {
    Ranks::new(2).run(|world| {
        let alone = world.split(Some(world.rank() as i64), 0).unwrap().unwrap();
        let inter = alone.intercommunicator(0, world, 1 - world.rank(), 0).unwrap();
        if world.rank() == 0 {
            assert_eq!(inter.receive(&mut [0_u8], 0, 0).unwrap_err().class(), ErrorClass::PeerLost);
            assert_eq!(inter.barrier().unwrap_err().class(), ErrorClass::PeerLost);
        }
    });
}

#[test]
fn a_death_in_one_group_fails_the_creation_in_both() {
    let outcome = Ranks::new(4).keep_going().outcome(|world| {
        let (rank, remote_leader) = (world.rank(), (world.rank() & 2) ^ 2);
        let half = world.split(Some(remote_leader as i64), 0).unwrap().unwrap();
        let living = world.split((rank != 1).then_some(0), 0).unwrap();
        // Rank 1 dies once all the others have both their communicators.
        world.gather(&[0_u8], &mut [0; 4], 1).unwrap();
        let Some(living) = living else { std::process::abort() };
        assert!(rank != 0 || world.receive(&mut [0_u8], 1, 0).is_err());
        let made = half.intercommunicator(0, &living, remote_leader / 2, 0);
        assert_eq!(made.unwrap_err().class(), ErrorClass::PeerLost);
        // Rank 0 stays, since its departure would end the other leader's wait.
        living.barrier().unwrap();
        println!("failed as it should");
    });
    assert_eq!(outcome.output.matches("failed as it should").count(), 3, "{}", outcome.output);
}
