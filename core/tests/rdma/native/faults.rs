//! Spoiled links and low limits.

use std::os::unix::process::parent_id;
use std::process::Command;
use std::time::{Duration, Instant};

use swath::{Allocation, ErrorClass};

use crate::{MIB, allocated, become_unprivileged, pass, prepared_job, ranks};

/// Puts rank 1 at the far end of the link.
fn across_the_link(rank: usize) {
    // SAFETY: the process's other thread only waits for this test.
    unsafe { std::env::set_var("SWATH_DEVICE", if rank == 1 { "rxe2" } else { "rxe1" }) };
}

fn set_loss(percent: &str) {
    for wire in ["wire1", "wire2"] {
        let mut command = Command::new("tc");
        command.args(["qdisc", "replace", "dev", wire, "root", "netem", "loss", percent]);
        assert!(command.status().unwrap().success());
    }
}

/// Mends the link when the test ends.
struct Mender;

impl Drop for Mender {
    fn drop(&mut self) {
        set_loss("0%");
    }
}

#[test]
fn one_percent_loss_spoils_no_message() {
    let _mender = Mender;
    prepared_job(ranks(2), across_the_link, |world| {
        if world.rank() == 0 {
            set_loss("1%");
        }
        (0..300).for_each(|seed| pass(world, &mut vec![0; seed * 20], seed));
        pass(world, &mut vec![0; MIB], 1);
        pass(world, &mut allocated(&[0; MIB]), 2);
    });
}

#[test]
fn a_cut_link_fails_the_requests_across_it_with_the_cause_and_others_complete() {
    const LINK_TIMEOUT: Duration = Duration::from_secs(10);
    let _mender = Mender;
    let ranks = ranks(3).env("SWATH_LINK_TIMEOUT", LINK_TIMEOUT.as_secs().to_string());
    // The lifelines are on loopback and survive, so only the transport can notice.
    prepared_job(ranks, across_the_link, |world| {
        let (rank, mut word) = (world.rank(), [0_u8]);
        if rank == 2 {
            world.receive(&mut word, 0, 0).unwrap();
            return assert_eq!(word, [7]);
        }
        let mut receive = world.start_receive(vec![0_u8], 1 - rank, 1).unwrap();
        pass(world, &mut word, 0);
        if rank == 0 {
            world.receive(&mut word, 1, 0).unwrap();
            set_loss("100%");
            let cut = Instant::now();
            let error = world.send(&allocated(&[0; MIB]), 1, 2).unwrap_err();
            assert!(cut.elapsed() < LINK_TIMEOUT, "{:?}", cut.elapsed());
            assert_eq!(error.class(), ErrorClass::PeerLost, "{error}");
            world.send(&[7_u8], 2, 0).unwrap();
        } else {
            world.send(&word, 0, 0).unwrap();
        }
        // Rank 1 has nothing under way but this.
        let error = receive.wait().unwrap_err();
        assert_eq!(error.class(), ErrorClass::PeerLost, "{error}");
        assert!(error.to_string().contains("retry counter exceeded"), "{error}");

        // Were one to leave first, the other would hear of that instead of the cut.
        let done = |rank| std::env::temp_dir().join(format!("cut-{}-{rank}", parent_id()));
        std::fs::write(done(rank), "").unwrap();
        while !done(1 - rank).exists() {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
fn a_soft_limit_of_64_kib_is_raised_and_what_exceeds_the_hard_one_is_copied() {
    let stats = prepared_job(
        ranks(2),
        |_| become_unprivileged(64 << 10, 4 * MIB),
        |world| {
            for length in [MIB, 5 * MIB] {
                pass(world, &mut Allocation::zeroed(length).unwrap(), length);
            }
        },
    );
    assert_eq!((stats.of(0, "network_rdma_bytes"), stats.of(0, "copied_bytes")), (MIB, 5 * MIB));
}

#[test]
fn under_a_hard_limit_of_64_kib_start_up_names_the_limit_and_its_cure() {
    let outcome = ranks(2).launch_outcome(|| {
        become_unprivileged(64 << 10, 64 << 10);
        let error = swath::init().unwrap_err();
        println!("{error}");
        std::process::exit(3);
    });
    assert_eq!(outcome.status, 3, "{}", outcome.output);
    for words in ["(ulimit -l) is 64 KiB", "limits.conf"] {
        assert!(outcome.output.contains(words), "{}", outcome.output);
    }
}
