//! What the survivors see when a peer is lost.

use fastrand::Rng;
use swath_progress::{ANY, Departure, EAGER_BUDGET, Ending, Kind, Refusal};

use crate::job::{Job, Memory};

const VICTIM: usize = 2;
const LOST: Ending = Ending::Lost(VICTIM as u32);

fn lose(job: &Job, rank: usize, lost: usize) {
    job.engine(rank).learn(vec![Departure::lost(lost as u32, "its keepalive connection broke")]);
}

#[test]
fn a_cut_at_any_moment_ends_what_names_the_peer_and_nothing_else() {
    let (mut delivered, mut failed) = (0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let (job, mut random) = (Job::adverse(seed), Rng::with_seed(seed));
        let mut pairs = Vec::new();
        for tag in 0..24 {
            let (from, length) = (random.usize(..3), [8, 900, 6000][random.usize(..3)]);
            let to = (from + random.usize(1..3)) % 3;
            let send = job.send(from, to, tag, Memory::message(tag as usize, length));
            (0..random.u8(..2)).for_each(|_| job.step());
            if random.u8(..8) == 0 && to == VICTIM {
                send.cancel();
            }
            pairs.push((from, to, send, job.receive(to, from as i32, tag, length)));
        }
        job.simulation().network.cut(VICTIM as u32);
        let poll_survivors = |_| (0..VICTIM).for_each(|rank| _ = job.engine(rank).poll());
        (0..random.u32(..5)).for_each(poll_survivors);
        (0..VICTIM).for_each(|rank| lose(&job, rank, VICTIM));
        (0..500).for_each(poll_survivors);

        for (number, (from, to, send, receive)) in pairs.iter_mut().enumerate() {
            let (sent, received) = (send.ending(), receive.ending());
            match (*from, *to) {
                (VICTIM, _) => assert!(matches!(received, Some(Ending::Done | LOST))),
                (_, VICTIM) => {
                    assert!(matches!(sent, Some(Ending::Done | Ending::Cancelled | LOST)))
                }
                _ => assert_eq!([sent, received], [Some(Ending::Done); 2]),
            }
            assert!(received != Some(Ending::Done) || receive.result.holds(number, usize::MAX));
            delivered += usize::from(*from == VICTIM && received == Some(Ending::Done));
            failed += usize::from(received == Some(LOST));
        }
        (0..VICTIM).for_each(|rank| lose(&job, VICTIM, rank));
        job.settle();
        assert_eq!(job.simulation().network.registrations(), 0);
        assert!(pairs.iter().all(|(.., receive)| !receive.was_written_late()));
    }
    assert!(delivered > 0 && failed > 0);
}

#[test]
fn whole_messages_outlive_their_sender_and_later_calls_fail() {
    for job in [Job::adverse(0), Job::on_one_host(EAGER_BUDGET)] {
        let _whole = job.send(VICTIM, 0, 1, Memory::message(1, 100));
        let _unmatched = job.send(VICTIM, 0, 2, Memory::message(2, 100_000));
        job.settle();
        lose(&job, 0, VICTIM);

        let mut whole = job.receive(0, VICTIM as i32, 1, 100);
        assert!(whole.ending() == Some(Ending::Done) && whole.result.holds(1, 100));
        for tag in [2, 3] {
            assert_eq!(job.receive(0, VICTIM as i32, tag, 100_000).ending(), Some(LOST));
        }
        for kind in [Kind::Send, Kind::SynchronousSend] {
            let mut send = job.start(0, kind, (VICTIM as i32, 0), Memory::message(0, 8));
            assert_eq!(send.ending(), Some(LOST));
        }
        assert_eq!(job.channels[0].probe(VICTIM as i32, ANY), Err(Refusal::Lost(VICTIM as u32)));
    }
}

#[test]
fn a_wildcard_receive_stays_pending_while_another_member_lives() {
    let job = Job::adverse(0);
    let mut receives = [(); 2].map(|()| job.receive(0, ANY, 0, 8));
    lose(&job, 0, VICTIM);
    let _send = job.send(1, 0, 0, Memory::message(0, 8));
    assert_eq!(job.wait(&mut receives[0]).source, 1);
    assert_eq!(receives[1].ending(), None);
    lose(&job, 0, 1);
    assert!(matches!(receives[1].ending(), Some(Ending::Lost(_))));
}

#[test]
fn a_failed_send_is_enough_to_lose_a_peer_with_its_cause() {
    let job = Job::adverse(0);
    let mut receive = job.receive(0, VICTIM as i32, 0, 8);
    job.simulation().network.cut(VICTIM as u32);
    let mut send = job.send(0, VICTIM, 0, Memory::message(0, 6000));
    assert_eq!([job.wait(&mut send).ending, job.wait(&mut receive).ending], [LOST; 2]);
    let departure = job.engine(0).departures.of(VICTIM as u32).unwrap();
    assert!(departure.loss.unwrap().contains("link is cut"));
    assert_eq!(job.simulation().network.registrations(), 0);
}

#[test]
fn a_buffer_that_its_sender_has_back_is_not_received_by_a_rank_that_counts_as_lost() {
    let (job, length) = (Job::on_one_host(EAGER_BUDGET), 2 << 20);
    let mut send = job.send(0, VICTIM, 0, Memory::message(1, length));
    job.settle();
    lose(&job, 0, VICTIM);
    assert_eq!(send.ending(), Some(LOST));
    let mut receive = job.receive(VICTIM, 0, 0, length);
    job.settle();
    lose(&job, VICTIM, 0);
    assert_eq!(receive.ending(), Some(Ending::Lost(0)));
}

#[test]
fn a_send_that_a_lost_rank_may_have_matched_never_ends_as_cancelled() {
    // None of these needs a CTS: a read, an empty message, and a receive with no room.
    for (length, room) in [(6000, 6000), (0, 0), (8, 0)] {
        let mut fins_lost = 0;
        for (seed, steps) in (0..20).flat_map(|seed| (0..20).map(move |steps| (seed, steps))) {
            let (job, message) = (Job::adverse(seed), Memory::message(1, length));
            let mut send = job.start(0, Kind::SynchronousSend, (VICTIM as i32, 0), message);
            job.settle();
            let mut receive = job.receive(VICTIM, 0, 0, room);
            send.cancel();
            (0..steps).for_each(|_| _ = job.engine(VICTIM).poll());
            job.simulation().network.cut(VICTIM as u32);
            lose(&job, 0, VICTIM);
            lose(&job, VICTIM, 0);
            job.settle();
            if receive.ending().is_some_and(|it| it != Ending::Lost(0)) {
                let sent = send.ending();
                assert_ne!(sent, Some(Ending::Cancelled), "{length}, seed {seed}, {steps} polls");
                fins_lost += usize::from(sent == Some(LOST));
            }
        }
        assert!(fins_lost > 0);
    }
}

#[test]
fn a_send_whose_cancel_came_too_late_fails_when_its_receiver_is_lost() {
    let (job, length) = (Job::on_one_host(EAGER_BUDGET), 4 << 20);
    let mut send = job.send(0, VICTIM, 0, Memory::blank(length, true));
    job.settle();
    let _receive = job.receive(VICTIM, 0, 0, length);
    job.engine(VICTIM).poll();
    send.cancel();
    lose(&job, 0, VICTIM);
    assert_eq!(send.ending(), Some(LOST));
}
