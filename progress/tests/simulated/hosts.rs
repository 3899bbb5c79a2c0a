//! Messages within a host: beside a network, and by cross-memory attach.

use swath_progress::{ANY, EAGER_BUDGET, Ending};
use swath_transport::net::sim::Conditions;

use crate::job::{Job, Memory};

const REMOTE: usize = 2;

/// How often rank 0 reads the network while `act` runs.
fn network_polls(job: &Job, act: impl FnOnce()) -> u64 {
    let before = job.counter(0, "network_polls");
    act();
    job.counter(0, "network_polls") - before
}

#[test]
fn the_network_is_read_on_every_poll_only_while_a_request_depends_on_it() {
    let job = Job::on_two_hosts(0, Conditions::IDEAL);
    let poll = || (0..1000).for_each(|_| _ = job.engine(0).poll());
    let _local = job.receive(0, 1, 9, 8);
    for length in [8, 100_000] {
        assert!((1..10).contains(&network_polls(&job, poll)));
        let mut remote = job.receive(0, REMOTE as i32, 0, length);
        assert_eq!(network_polls(&job, poll), 1000);
        job.wait(&mut job.send(REMOTE, 0, 0, Memory::message(0, length)));
        assert_eq!(job.wait(&mut remote).ending, Ending::Done);
        job.settle();
    }
    assert!((1..10).contains(&network_polls(&job, poll)));
    let mut send = job.send(0, REMOTE, 0, Memory::message(0, 100_000));
    assert_eq!(network_polls(&job, poll), 1000);
    job.wait(&mut job.receive(REMOTE, 0, 0, 100_000));
    assert_eq!(job.wait(&mut send).ending, Ending::Done);
}

#[test]
fn a_message_from_another_host_is_seen_by_the_first_probe_or_test_after_it_arrives() {
    let job = Job::on_two_hosts(0, Conditions::IDEAL);
    for source in [REMOTE as i32, ANY] {
        job.settle();
        assert_eq!(job.send(REMOTE, 0, 0, Memory::message(0, 8)).ending(), Some(Ending::Done));
        job.engine(0).poll();
        assert!(job.channels[0].probe(source, 0).unwrap().is_some());
        assert_eq!(job.receive(0, source, 0, 8).ending(), Some(Ending::Done));

        job.settle();
        assert_eq!(job.send(REMOTE, 0, 0, Memory::message(0, 8)).ending(), Some(Ending::Done));
        let mut receive = job.receive(0, source, 0, 8);
        job.engine(0).poll();
        assert_eq!(receive.ending(), Some(Ending::Done));
    }
}

#[test]
fn a_large_message_within_a_host_arrives_with_no_poll_by_its_sender() {
    let job = Job::on_one_host(EAGER_BUDGET);
    for (length, room) in [(65_537, 65_537), (3_000_001, 3_000_009), (900_000, 70_001)] {
        let mut send = job.send(0, 1, 0, Memory::message(length, length));
        let mut receive = job.receive(1, 0, 0, room);
        job.engine(1).poll();
        assert_eq!(receive.test().map(|it| it.length), Some(length as u64));
        assert!(receive.result.holds(length, length));
        assert_eq!(job.wait(&mut send).ending, Ending::Done);
    }
    assert_eq!(job.counter(0, "shm_attach_messages"), 3);
    job.assert_nothing_is_left();
}

#[test]
fn so_do_long_eager_messages_that_overfill_their_ring() {
    let (job, length) = (Job::on_one_host(EAGER_BUDGET), 1 << 16);
    let sends = Vec::from_iter((0..60).map(|_| job.send(0, 1, 0, Memory::message(length, length))));
    for _ in &sends {
        let mut receive = job.receive(1, 0, 0, length);
        job.engine(1).poll();
        assert!(receive.test().is_some() && receive.result.holds(length, length));
    }
    sends.into_iter().for_each(|mut send| assert_eq!(job.wait(&mut send).ending, Ending::Done));
    job.assert_nothing_is_left();
}
