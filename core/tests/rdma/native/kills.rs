//! A rank is killed while packets, pipelines and RDMA reads are under way.

use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use swath::{Allocation, Communicator, ErrorClass, Result};

use crate::{allocated, pattern, ranks};

const LENGTHS: [usize; 4] = [8, 3000, 50_000, 400_000];

/// Swaps one message with `peer`, and checks what comes.
fn swap(world: &Communicator, peer: usize, round: usize) -> Result<()> {
    let length = LENGTHS[round % LENGTHS.len()];
    let bytes = pattern(round + world.rank(), length);
    let (own, mut arrived) = (allocated(&bytes), Allocation::<u8>::zeroed(length)?);
    let outgoing = if round.is_multiple_of(3) { &bytes[..] } else { &own[..] };
    world.send_receive((outgoing, peer, 0), (&mut arrived, peer, 0))?;
    assert!(arrived[..] == pattern(round + peer, length), "wrong data in round {round}");
    Ok(())
}

fn die(world: &Communicator, delay: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        kill_process(getpid(), Signal::KILL)
    });
    for round in 0.. {
        (1..3).for_each(|step| swap(world, (world.rank() + step) % 3, round).unwrap());
    }
}

fn survive(world: &Communicator, victim: usize) {
    let error = (0..).find_map(|round| swap(world, victim, round).err()).unwrap();
    assert_eq!(error.class(), ErrorClass::PeerLost, "{error}");
    (0..4).for_each(|round| swap(world, 3 - victim - world.rank(), round).unwrap());
}

#[test]
fn twenty_seeded_kills_leave_no_hang_no_wrong_data_and_no_queue_pair() {
    for seed in 0..20_u64 {
        let random = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        // Squared, so that some kills fall within the first handshake.
        let (victim, delay) = (seed as usize % 3, Duration::from_micros((random % 600).pow(2)));
        let outcome = ranks(3).keep_going().launch_outcome(|| {
            let universe = swath::init().unwrap();
            match universe.world() {
                world if world.rank() == victim => die(world, delay),
                world => survive(world, victim),
            }
            universe.finalize().unwrap();
            println!("survived");
        });
        let survivors = outcome.output.matches("survived").count();
        assert_eq!((outcome.status, survivors), (128 + 9, 2), "seed {seed}:\n{}", outcome.output);
    }
    let listed = Command::new("rdma").args(["resource", "show", "qp"]).output().unwrap();
    let listed = String::from_utf8_lossy(&listed.stdout);
    // The kernel's own are of type GSI.
    assert!(!listed.is_empty() && listed.lines().all(|line| line.contains("GSI")), "{listed}");
}
