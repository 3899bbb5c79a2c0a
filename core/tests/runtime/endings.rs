//! However a rank ends, with whatever pending, the job ends too, and completed sends arrive.

use std::mem::forget;

use swath::{Any, Communicator, ErrorClass, Request, Result};

use crate::jobs::{LARGE, SMALL, UNSENT, assert_says, links, numbers, on_each_link, pause};

/// More than a ring or a packet holds.
const COMPLETED_SENDS: u64 = 2000;

/// Sends and receives of both sizes that nobody matches.
fn start_unmatched(world: &Communicator) -> Vec<Request<Vec<u64>>> {
    let other = 1 - world.rank();
    let three = |length| {
        [
            world.start_send(numbers(length), other, 1).unwrap(),
            world.start_send_synchronous(numbers(length), other, 1).unwrap(),
            world.start_receive(numbers(length), other, UNSENT).unwrap(),
        ]
    };
    [SMALL, LARGE].into_iter().flat_map(three).collect()
}

fn complete_sends(world: &Communicator) {
    (0..COMPLETED_SENDS).for_each(|number| world.send(&[number], 1, 0).unwrap());
}

/// Rank 1's part: it comes late, gets every completed send, and then waits in vain.
fn outlive(world: &Communicator) {
    pause(50);
    let mut received = [0u64];
    for number in 0..COMPLETED_SENDS {
        world.receive(&mut received, 0, 0).unwrap();
        assert_eq!(received, [number]);
    }
    let lost = Err(ErrorClass::PeerLost);
    let class = |result: Result<()>| result.map_err(|error| error.class());
    assert_eq!(class(world.receive(&mut received, 0, UNSENT).map(drop)), lost);
    assert_eq!(class(world.probe(0, UNSENT).map(drop)), lost);
    assert_eq!(class(world.send(&numbers(LARGE), 0, 2)), lost);
    assert_eq!(class(world.barrier()), lost);
}

#[test]
fn an_early_return_loses_no_completed_send_and_fails_the_waits_for_it() {
    let fail = |world: &Communicator| -> Result<()> {
        let _pending = start_unmatched(world);
        complete_sends(world);
        world.send(&[0u8], world.size(), 0)?;
        unreachable!("there is no such rank")
    };
    let check = |world: &Communicator| {
        let error = fail(world).unwrap_err();
        assert_eq!(format!("{error:?}"), format!("{error} (Rank)"), "as `main` would print it");
    };
    on_each_link(check, outlive);
}

#[test]
fn forgotten_requests_do_not_hold_up_the_end() {
    let leak = |world: &Communicator| {
        forget(start_unmatched(world));
        complete_sends(world);
    };
    on_each_link(leak, outlive);
}

#[test]
fn both_ranks_may_end_with_requests_pending() {
    let leak = |world: &Communicator| {
        forget(start_unmatched(world));
        forget(world.start_receive(numbers(LARGE), Any, 1).unwrap());
        forget(world.start_barrier().unwrap());
    };
    on_each_link(leak, |world| forget(start_unmatched(world)));
}

#[test]
fn a_request_that_outlives_the_universe_gives_its_buffer_back() {
    for job in links() {
        job.launch(|| {
            let universe = swath::init().unwrap();
            let (world, requests) = (universe.world().clone(), start_unmatched(universe.world()));
            universe.finalize().unwrap();
            let lengths = requests.into_iter().map(|request| request.into_buffer().len());
            assert_eq!(lengths.sum::<usize>(), 3 * (SMALL + LARGE));
            assert!(world.send(&[0u8], 0, 0).unwrap_err().to_string().contains("finalized"));
        });
    }
}

#[test]
fn a_panic_ends_the_job_although_its_peer_is_asleep() {
    for job in links() {
        let outcome = job.outcome(|world| {
            let _pending = start_unmatched(world);
            assert!(world.rank() == 1, "the model diverged");
            pause(600_000);
        });
        assert_eq!(outcome.status, 101, "{}", outcome.output);
        assert_says(&outcome, &["the model diverged", "rank 0"]);
    }
}

#[test]
fn an_exit_ends_the_job_with_its_status() {
    for job in links() {
        let outcome = job.outcome(|world| {
            let _pending = start_unmatched(world);
            if world.rank() == 0 {
                std::process::exit(7);
            }
            pause(600_000);
        });
        assert_eq!(outcome.status, 7, "{}", outcome.output);
    }
}

#[test]
fn a_forgotten_universe_fails_the_job_and_says_why() {
    for job in links() {
        let outcome = job.launch_outcome(|| {
            let universe = swath::init().unwrap();
            forget(start_unmatched(universe.world()));
            match universe.world().rank() {
                0 => forget(universe),
                _ => pause(600_000),
            }
        });
        assert!(![0, 124].contains(&outcome.status), "{outcome:?}");
        assert_says(&outcome, &["rank 0", "finaliz"]);
    }
}
