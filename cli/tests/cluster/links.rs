//! Two hosts of two ranks: a cut link ends the job, and nothing short of one does.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use swath::{Any, ErrorClass, ErrorHandler};

use crate::{TWO_HOSTS, exchange, exchange_with_all, signal_self, under};

/// On `east`, drops all traffic with `west`. The launcher still reaches both.
const CUT: &str = "nft 'add table ip cut
    add chain ip cut in { type filter hook input priority 0; }
    add rule ip cut in ip saddr 192.0.2.3 drop
    add chain ip cut out { type filter hook output priority 0; }
    add rule ip cut out ip daddr 192.0.2.3 drop'";
const MEND: &str = "nft delete table ip cut";
const DOWN: &str = "ip link set eth0 down";
const UP: &str = "ip link set eth0 up";

/// Values of `SWATH_LINK_TIMEOUT`, and the seconds that they mean.
const DEFAULT_TIMEOUT: (&str, usize) = ("", 30);
const LEAST_TIMEOUT: (&str, usize) = ("10 s", 10);

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
}

#[test]
fn any_source_receives_mix_shared_memory_and_the_network() {
    let outcome = under(TWO_HOSTS, 4).env("SWATH_STATS", "1").outcome(|world| {
        exchange_with_all(world);
        let others = || (0..4).filter(|&rank| rank != world.rank());
        others().for_each(|rank| world.send(&[world.rank() as u8][..], rank, 5).unwrap());
        let mut heard = [0u8; 3];
        for word in heard.chunks_mut(1) {
            let status = world.receive(word, Any, 5).unwrap();
            assert_eq!(status.source(), Some(word[0].into()));
        }
        heard.sort_unstable();
        assert!(heard.into_iter().map(usize::from).eq(others()));
    });
    let uses_both = |line: &&str| {
        ["shm", "network"].iter().all(|way| {
            line.contains(&format!("{way}_eager_messages="))
                && !line.contains(&format!("{way}_eager_messages=0"))
        })
    };
    assert_eq!((outcome.status, outcome.output.lines().filter(uses_both).count()), (0, 4));
}

#[test]
fn a_cut_link_fails_the_requests_that_cross_it_within_the_timeout() {
    for ((setting, seconds), connected) in [(DEFAULT_TIMEOUT, true), (LEAST_TIMEOUT, false)] {
        under(TWO_HOSTS, 4).env("SWATH_LINK_TIMEOUT", setting).run(|world| {
            let (near, far) = (world.rank() ^ 1, world.rank() ^ 2);
            if connected {
                exchange_with_all(world);
            }
            sleep(Duration::from_secs(1));
            if world.rank() == 0 {
                shell(CUT);
            }
            sleep(Duration::from_secs(1));
            let began = Instant::now();
            let error = (0..).find_map(|round| exchange(world, far, far, round).err()).unwrap();
            assert!(began.elapsed().as_secs() < seconds as u64, "{:?}", began.elapsed());
            assert_eq!(error.class(), ErrorClass::PeerLost);
            assert!(error.to_string().contains(["east", "west"][far / 2]), "{error}");
            exchange(world, near, near, 3).unwrap();
        });
    }
}

#[test]
fn a_cut_link_ends_a_job_whose_errors_are_fatal_though_no_request_names_a_rank() {
    let outcome = under(TWO_HOSTS, 4).env("SWATH_LINK_TIMEOUT", "10").outcome(|world| {
        world.set_error_handler(ErrorHandler::Fatal);
        exchange_with_all(world);
        if world.rank() == 0 {
            shell(CUT);
        }
        world.receive(&mut [0u8][..], Any, 9).unwrap();
    });
    assert_eq!(outcome.status, 1, "{}", outcome.output);
    assert!(outcome.output.contains("is lost: there is no answer from"), "{}", outcome.output);
}

/// At first contact, and on a connection that is in use. The job goes on for the whole timeout,
/// since a false verdict can take that long.
fn flap(down: &str, up: &str, (setting, seconds): (&str, usize)) {
    for warm_rounds in [0, 4] {
        under(TWO_HOSTS, 4).env("SWATH_LINK_TIMEOUT", setting).run(|world| {
            let far = world.rank() ^ 2;
            (0..warm_rounds).for_each(|round| exchange(world, far, far, round).unwrap());
            sleep(Duration::from_secs(1));
            if world.rank() == 0 {
                shell(&format!("{down} && {{ (sleep 2; {up}) & }}"));
            }
            for round in 0..5 * seconds {
                sleep(Duration::from_millis(200));
                exchange(world, far, far, round).unwrap();
            }
        });
    }
}

#[test]
fn a_link_that_drops_everything_for_two_seconds_loses_nothing() {
    flap(CUT, MEND, DEFAULT_TIMEOUT);
}

#[test]
fn an_interface_that_is_down_for_two_seconds_loses_nothing() {
    flap(DOWN, UP, DEFAULT_TIMEOUT);
}

#[test]
fn the_least_timeout_outlasts_either_flap() {
    flap(CUT, MEND, LEAST_TIMEOUT);
    flap(DOWN, UP, LEAST_TIMEOUT);
}

#[test]
fn a_rank_that_is_stopped_or_computes_for_a_minute_is_not_lost() {
    under(TWO_HOSTS, 4).run(|world| {
        world.set_error_handler(ErrorHandler::Fatal);
        match world.rank() {
            // Before its first connection.
            2 => {
                shell(&format!("(sleep 60; kill -CONT {}) &", std::process::id()));
                signal_self(Signal::STOP);
            }
            // With a connection, whose buffers rank 1 then fills.
            3 => {
                exchange(world, 1, 1, 0).unwrap();
                sleep(Duration::from_secs(60));
                (0..400).for_each(|_| _ = world.receive(&mut [0u8; 60_000][..], 1, 1).unwrap());
            }
            1 => {
                exchange(world, 3, 3, 0).unwrap();
                (0..400).for_each(|_| world.send(&[0u8; 60_000][..], 3, 1).unwrap());
            }
            _ => {}
        }
        let far = world.rank() ^ 2;
        exchange(world, far, far, 3).unwrap();
        exchange_with_all(world);
    });
}
