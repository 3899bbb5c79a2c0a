//! What libfabric's probes take for a loss, and what they must not. The transport's own tests ask
//! the same of native verbs.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::links::{
    LINK_TIMEOUT, Mender, across_the_link, expect_loss, impatient, set_loss, shell, spoil,
};
use crate::{job, pass, pattern, prepared_job};

#[test]
fn a_dead_port_fails_even_an_idle_connection() {
    let _mender = Mender;
    let stats = prepared_job(impatient(2), across_the_link, |world| {
        let (peer, mut word) = (1 - world.rank(), [0_u8]);
        pass(world, &mut word, 0);
        let down = spoil(world, || shell("ip link set wire1 down"));
        let error = world.receive(&mut word, peer, 1).unwrap_err();
        expect_loss(world, &error, down);
    });
    assert!(stats.0.contains("the port has been down"), "{}", stats.0);
}

#[test]
fn a_link_may_drop_for_two_seconds_while_it_is_probed() {
    let _mender = Mender;
    let stats = prepared_job(impatient(2), across_the_link, |world| {
        pass(world, &mut [0; 8], 0);
        spoil(world, || set_loss("100%"));
        if world.rank() == 0 {
            std::thread::sleep(Duration::from_secs(2));
            set_loss("0%");
            // Past the time at which the first probe would be given up.
            std::thread::sleep(LINK_TIMEOUT * 3 / 5);
        }
        pass(world, &mut [0; 8], 1);
    });
    assert!(stats.of(1, "probes") >= 2, "{}", stats.0);
}

/// Rank 1 is stopped. Rank 0 floods it until its device has no buffer left, and rank 2 probes it.
#[test]
fn a_stopped_receiver_under_a_flood_is_not_taken_for_dead() {
    const MESSAGES: usize = 1500;
    let refusals = || -> u64 {
        let counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_rnr_err";
        std::fs::read_to_string(counter).unwrap().trim().parse().unwrap()
    };
    let before = refusals();
    let stats = job(impatient(3), |world| {
        let (rank, mut process) = (world.rank(), [std::process::id() as i32]);
        if rank == 1 {
            // Rank 2 can probe only over a connection that stands before this rank is stopped.
            world.send_synchronous(&process, 2, 0).unwrap();
            world.send(&process, 0, 0).unwrap();
            for seed in 0..MESSAGES {
                let mut message = [0_u8; 1000];
                world.receive(&mut message, 0, 1).unwrap();
                assert!(message[..] == pattern(seed, 1000), "message {seed}");
            }
            return world.send(&[7_u8], 2, 1).unwrap();
        }
        world.receive(&mut process, 1, 0).unwrap();
        if rank == 2 {
            let mut word = [0_u8];
            world.receive(&mut word, 1, 1).unwrap();
            return assert_eq!(word, [7]);
        }
        let receiver = Pid::from_raw(process[0]).unwrap();
        kill_process(receiver, Signal::STOP).unwrap();
        let poll = || assert!(world.try_probe(1, 9).unwrap().is_none());
        // A poll after each send gives it a packet of its own.
        let send = |seed| world.start_send(pattern(seed, 1000), 1, 1).inspect(|_| poll()).unwrap();
        let sends: Vec<_> = (0..MESSAGES).map(send).collect();
        let start = Instant::now();
        while start.elapsed() < LINK_TIMEOUT + Duration::from_secs(1) {
            poll();
            std::thread::sleep(Duration::from_millis(10));
        }
        kill_process(receiver, Signal::CONT).unwrap();
        for mut send in sends {
            send.wait().unwrap();
        }
    });
    assert!(stats.of(2, "probes") >= 3, "{}", stats.0);
    assert!(refusals() > before, "the receiver never ran out of buffers");
}
