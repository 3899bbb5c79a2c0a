//! A long wait sleeps, and no wake-up is lost.
//!
//! A sleeper also wakes after 20 ms or more, so a lost wake-up shows as a round that took that long.

use std::time::{Duration, Instant};

use swath::Communicator;

use crate::jobs::{LARGE, await_nudge, nudge, numbers, on_each_link, pause};

const ROUNDS: usize = 200;
const LATE: Duration = Duration::from_millis(15);

fn own_thread() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

/// How long a thread has waited for a CPU, which is no fault of Swath's.
fn time_queued(thread: i32) -> Duration {
    let line = std::fs::read_to_string(format!("/proc/{thread}/schedstat")).unwrap();
    Duration::from_nanos(line.split_whitespace().nth(1).unwrap().parse().unwrap())
}

/// Rank 0 does `wait`, and rank 1 does `release` at about the moment when that goes to sleep.
fn check_wake_ups(wait: impl Fn(&Communicator), release: impl Fn(&Communicator)) {
    let sleeper = |world: &Communicator| {
        let mut peer = [0];
        world.receive(&mut peer, 1, 0).unwrap();
        let both_queued = || time_queued(own_thread()) + time_queued(peer[0]);
        let is_late = |_: &usize| {
            let (queued, began) = (both_queued(), Instant::now());
            nudge(world);
            wait(world);
            began.elapsed() > LATE + (both_queued() - queued)
        };
        let late = (0..ROUNDS).filter(is_late).count();
        assert!(late <= ROUNDS / 50, "{late} of {ROUNDS} waits slept to their limit");
        nudge(world);
    };
    on_each_link(sleeper, |world| {
        world.send(&[own_thread()], 0, 0).unwrap();
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..ROUNDS {
            await_nudge(world);
            // A wait sleeps after 2 ms, or after 300 µs where ranks outnumber CPUs.
            let delay = if random.bool() { random.u64(1900..2300) } else { random.u64(200..600) };
            let began = Instant::now();
            while began.elapsed() < Duration::from_micros(delay) {}
            release(world);
        }
        await_nudge(world); // rank 0 reads this thread's times until then
    });
}

#[test]
fn a_message_wakes_a_receive_that_is_falling_asleep() {
    check_wake_ups(await_nudge, nudge);
}

#[test]
fn a_receive_wakes_a_large_send_that_is_falling_asleep() {
    let data = numbers(LARGE / 2);
    check_wake_ups(
        |world| world.send(&data, 1, 0).unwrap(),
        |world| _ = world.receive(&mut data.clone(), 0, 0).unwrap(),
    );
}

#[test]
fn a_long_wait_sleeps_rather_than_polls() {
    let wait = |world: &Communicator| {
        let cpu_time = || rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        world.barrier().unwrap();
        let before = cpu_time();
        await_nudge(world);
        let used = Duration::try_from(cpu_time() - before).unwrap();
        assert!(used < Duration::from_millis(100), "waiting a second took {used:?} of CPU");
    };
    on_each_link(wait, |world| {
        world.barrier().unwrap();
        pause(1000);
        nudge(world);
    });
}
