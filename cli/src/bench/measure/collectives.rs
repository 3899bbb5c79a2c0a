//! Collectives on every rank. Each call's whole result is checked, off the clock.

use std::time::Duration;

use swath::Reduction;

use super::data::Pattern;
use super::team::Team;
use crate::bench::Failure;

pub(super) type Times = Result<Vec<Duration>, Failure>;

pub(super) fn barrier(team: &Team<'_>) -> Times {
    team.sample(|_| team.time(|| team.ranks.barrier()))
}

pub(super) fn broadcast(team: &Team<'_>, bytes: usize) -> Times {
    let (pattern, mut message) = (Pattern::new(bytes), vec![0; bytes]);
    team.sample(|round| {
        match team.ranks.rank() {
            0 => pattern.write(&mut message, round),
            _ => message.fill(0),
        }
        let time = team.time(|| team.ranks.broadcast(&mut message[..], 0))?;
        pattern.check(&message, round).map(|()| time)
    })
}

pub(super) fn all_reduce(team: &Team<'_>, bytes: usize) -> Times {
    // Whole numbers, so that the sums are exact in any order.
    let multiples = |factor: usize| -> Vec<f64> {
        (0..bytes / size_of::<f64>()).map(|place| (factor * (place % 251 + 1)) as f64).collect()
    };
    let (rank, size) = (team.ranks.rank(), team.ranks.size());
    let (input, expected) = (multiples(rank + 1), multiples(size * (size + 1) / 2));
    let (sum, mut numbers) = (Reduction::sum(), input.clone());
    team.sample(|_| {
        numbers.copy_from_slice(&input);
        let time = team.time(|| team.ranks.all_reduce(&mut numbers[..], &sum))?;
        if numbers == expected { Ok(time) } else { Err("a sum is wrong".into()) }
    })
}

pub(super) fn all_gather(team: &Team<'_>, bytes: usize) -> Times {
    let pattern = Pattern::new(bytes);
    let (mut own, mut all) = (vec![0; bytes], vec![0; bytes * team.ranks.size()]);
    team.sample(|round| {
        pattern.write(&mut own, round + team.ranks.rank());
        all.fill(0);
        let time = team.time(|| team.ranks.all_gather(&own[..], &mut all[..]))?;
        all.chunks(bytes).zip(round..).try_for_each(|(block, n)| pattern.check(block, n))?;
        Ok(time)
    })
}

pub(super) fn all_to_all(team: &Team<'_>, bytes: usize) -> Times {
    let (pattern, rank, size) = (Pattern::new(bytes), team.ranks.rank(), team.ranks.size());
    let (mut input, mut output) = (vec![0; bytes * size], vec![0; bytes * size]);
    team.sample(|round| {
        let number = |from, to| round + from * size + to;
        for (to, block) in input.chunks_mut(bytes).enumerate() {
            pattern.write(block, number(rank, to));
        }
        output.fill(0);
        let time = team.time(|| team.ranks.all_to_all(&input[..], &mut output[..]))?;
        let mut blocks = output.chunks(bytes).enumerate();
        blocks.try_for_each(|(from, block)| pattern.check(block, number(from, rank)))?;
        Ok(time)
    })
}
