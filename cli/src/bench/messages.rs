//! Latency, bandwidth and rate.
//!
//! The first and last words of every message carry its number, which is checked as it arrives.
//! The words between are wiped before each batch and checked after it, off the clock.

use std::time::Duration;

use swath::{Request, start_all, wait_all};

use super::Failure;
use super::pair::Pair;

const DATA: u32 = 0;

fn word(position: usize) -> u64 {
    (position as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
}

fn message(bytes: usize) -> Vec<u64> {
    (0..bytes / size_of::<u64>()).map(word).collect()
}

#[inline]
fn stamp(message: &mut [u64], number: usize) {
    message[0] = !number as u64;
    message[message.len() - 1] = !number as u64;
}

#[inline]
fn check_stamp(message: &[u64], number: usize) -> Result<(), Failure> {
    let is_right = [message[0], message[message.len() - 1]] == [!number as u64; 2];
    if is_right { Ok(()) } else { Err(format!("message {number} arrived with wrong data").into()) }
}

fn check_body(message: &[u64]) -> Result<(), Failure> {
    match (1..message.len() - 1).find(|&position| message[position] != word(position)) {
        None => Ok(()),
        Some(position) => Err(format!("word {position} of a message arrived wrong").into()),
    }
}

pub(super) fn round_trips(pair: &Pair<'_>, bytes: usize) -> Result<Vec<Duration>, Failure> {
    let (mut outgoing, mut incoming) = (message(bytes), message(bytes));
    pair.sample(|rounds, laps| {
        incoming.fill(0);
        for round in 0..rounds {
            stamp(&mut outgoing, round);
            if pair.leads() {
                pair.world.send(&outgoing, pair.other, DATA)?;
                // The clock is read while the message travels, so that it adds nothing.
                laps.mark();
                pair.world.receive(&mut incoming, pair.other, DATA)?;
            } else {
                pair.world.receive(&mut incoming, pair.other, DATA)?;
                pair.world.send(&outgoing, pair.other, DATA)?;
            }
            check_stamp(&incoming, round)?;
        }
        check_body(&incoming)
    })
}

/// How many messages a stream has in flight, each in a buffer of its own.
pub(super) fn window(bytes: usize) -> usize {
    ((8 << 20) / bytes).clamp(2, 64)
}

fn buffers(requests: &mut [Request<Vec<u64>>]) -> impl Iterator<Item = &mut [u64]> {
    requests.iter_mut().map(|request| request.buffer_mut().expect("the window has completed"))
}

/// Times whole windows, from one "ready" of the receiver's to the next.
pub(super) fn stream(pair: &Pair<'_>, bytes: usize) -> Result<Vec<Duration>, Failure> {
    let request = |_| match pair.leads() {
        true => pair.world.persistent_send(message(bytes), pair.other, DATA),
        false => pair.world.persistent_receive(message(bytes), pair.other, DATA),
    };
    let mut requests = (0..window(bytes)).map(request).collect::<Result<Vec<_>, _>>()?;
    let mut numbers = 0..;
    pair.sample(|rounds, laps| {
        if pair.leads() {
            for _ in 0..rounds {
                buffers(&mut requests).zip(&mut numbers).for_each(|(words, n)| stamp(words, n));
                pair.hear()?;
                laps.mark();
                start_all(&mut requests)?;
                wait_all(&mut requests)?;
            }
            return Ok(());
        }
        buffers(&mut requests).for_each(|words| words.fill(0));
        for round in 0..rounds {
            start_all(&mut requests)?;
            pair.tell(round)?;
            wait_all(&mut requests)?;
            buffers(&mut requests)
                .zip(&mut numbers)
                .try_for_each(|(words, n)| check_stamp(words, n))?;
        }
        buffers(&mut requests).try_for_each(|words| check_body(words))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_word_is_caught() {
        for bytes in [8, 16, 64] {
            let mut sent = message(bytes);
            stamp(&mut sent, 0);
            let check = |words: &[u64]| check_stamp(words, 0).and(check_body(words));
            assert!(check(&sent).is_ok() && check_stamp(&sent, 1).is_err());
            for position in 0..sent.len() {
                let mut arrived = sent.clone();
                arrived[position] = 0;
                assert!(check(&arrived).is_err());
            }
        }
    }
}
