//! A manager hands ranges of numbers to workers, who count the primes in them.
//!
//! The ranges take unequal times, so the manager keeps a receive pending for each busy worker, and
//! `wait_some` tells it all those that have answered. None waits behind a slower one.
//!
//! ```text
//! swath run -n 4 target/release/manager
//! ```

#![forbid(unsafe_code)]

use std::ops::Range;

use swath::{Communicator, RequestSet, Result};

const MANAGER: usize = 0;
const LIMIT: u64 = 1_000_000;
const PRIMES_BELOW_LIMIT: u64 = 78_498;
const TASK_LENGTH: u64 = 5_000;

/// A task is a range of numbers, or `None` once there are no more.
const TASK: u32 = 0;
const ANSWER: u32 = 1;

fn manage(world: &Communicator) -> Result<u64> {
    let mut tasks =
        (0..LIMIT / TASK_LENGTH).map(|task| task * TASK_LENGTH..(task + 1) * TASK_LENGTH);
    let mut idle: Vec<usize> = (1..world.size()).collect();
    let (mut busy, mut answers) = (RequestSet::new(), Vec::new());
    let mut primes = 0;
    loop {
        for worker in idle.drain(..) {
            let task = tasks.next();
            world.values().send(&task, worker, TASK)?;
            if task.is_some() {
                busy.insert(worker, world.start_receive(vec![0u64], worker, ANSWER)?)?;
            }
        }
        if busy.wait_some(&mut answers)?.is_none() {
            return Ok(primes);
        }
        for (worker, answer) in answers.drain(..) {
            primes += answer.into_buffer()[0];
            idle.push(worker);
        }
    }
}

fn work(world: &Communicator) -> Result<()> {
    while let (Some(task), _) = world.values().receive::<Option<Range<u64>>>(MANAGER, TASK)? {
        let primes = task.filter(|&number| is_prime(number)).count() as u64;
        world.send(&primes, MANAGER, ANSWER)?;
    }
    Ok(())
}

fn is_prime(number: u64) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn main() -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    if world.size() < 2 {
        universe.abort(2, "the manager needs a worker: start it with `swath run -n 2` or more");
    }
    if world.rank() != MANAGER {
        return work(world);
    }
    let primes = manage(world)?;
    assert_eq!(primes, PRIMES_BELOW_LIMIT);
    println!("{} workers found {primes} primes below {LIMIT}", world.size() - 1);
    Ok(())
}

#[test]
fn the_workers_find_every_prime() {
    for ranks in [2, 5] {
        swath::testing::Ranks::new(ranks).launch(|| main().unwrap());
    }
}
