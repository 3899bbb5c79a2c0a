//! Many threads, and the progress thread.

use std::thread;
use std::time::{Duration, Instant};

use swath::Communicator;

use crate::meters::median;
use crate::{Figure, Result};

/// Millions of messages a second from rank 0 to rank 1, with a thread for each communicator.
fn total_rate(world: &Communicator, communicators: &[&Communicator]) -> swath::Result<f64> {
    const MESSAGES: u64 = 2_000_000;
    let stream = |tag: u32, communicator: &Communicator| {
        (0..MESSAGES / communicators.len() as u64).try_for_each(|number| {
            if world.rank() == 0 {
                return communicator.send(&[number], 1, tag);
            }
            let mut received = [0];
            communicator.receive(&mut received, 0, tag).map(|_| assert_eq!(received, [number]))
        })
    };
    let run = |_| {
        world.barrier()?;
        let began = Instant::now();
        thread::scope(|scope| {
            let start = |(tag, &communicator)| scope.spawn(move || stream(tag, communicator));
            let threads: Vec<_> = (0..).zip(communicators).map(start).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("the data is right"))
        })?;
        Ok(MESSAGES as f64 / 1e6 / began.elapsed().as_secs_f64())
    };
    (0..5).map(run).collect::<swath::Result<_>>().map(median)
}

pub(crate) fn rate(world: &Communicator) -> Result<Vec<Figure>> {
    let alone = total_rate(world, &[world])?;
    let shared = total_rate(world, &[world; 8])?;
    let duplicates = (0..8).map(|_| world.duplicate()).collect::<swath::Result<Vec<_>>>()?;
    let apart = total_rate(world, &Vec::from_iter(&duplicates))?;
    let figure = |(place, rate): (&str, f64)| {
        let name =
            format!("8 threads on {place}, {rate:.1} M messages/s, over one thread's {alone:.1}");
        Figure::at_least(name, rate / alone, 0.5, "times")
    };
    let figures = [("one communicator", shared), ("eight communicators", apart)].map(figure);
    Ok(figures.into_iter().filter(|_| world.rank() == 1).collect())
}

/// Rank 0 starts a send of 64 MiB and sleeps.
pub(crate) fn progress(world: &Communicator) -> Result<Vec<Figure>> {
    const SLEEP: Duration = Duration::from_secs(2);
    let mut data = vec![world.rank() as u8; 64 << 20];
    world.barrier()?;
    let began = Instant::now();
    if world.rank() == 0 {
        let mut request = world.start_send(data, 1, 0).map_err(swath::Error::from)?;
        thread::sleep(SLEEP);
        request.wait()?;
        return Ok(Vec::new());
    }
    world.receive(&mut data, 0, 0)?;
    let share = began.elapsed().div_duration_f64(SLEEP);
    assert!(data.iter().all(|&byte| byte == 0));
    // A send that waited for its sender to wake takes at least the whole sleep, less any skew.
    Ok(vec![Figure::at_most("64 MiB arrive, in parts of their sender's 2 s sleep", share, 0.9, "")])
}
