//! Put, get and fetch-and-add, by the leader of a pair on its partner's window. The partner waits
//! in a receive meanwhile.

use swath::{Communicator, Element, Epoch, Reduction, Window};

use super::data::{Pattern, check_stamp, stamp};
use super::pair::Pair;
use super::sampling::{Laps, Samples};
use crate::bench::Failure;

/// The partner's rank in the window.
const TARGET: usize = 1;

/// Operations to a sample. In shared memory, a small one is faster than reading the clock.
fn burst(bytes: usize) -> usize {
    if bytes <= 4 << 10 { 16 } else { 1 }
}

/// `both` holds the two ranks of `pair`.
fn in_epoch<T: Element>(
    (pair, both): (&Pair<'_>, &Communicator),
    length: usize,
    mut batch: impl FnMut(&Epoch<'_, T>, usize, &mut Laps) -> Result<(), Failure>,
) -> Result<Samples, Failure> {
    let window = Window::allocate(both, length)?;
    let times = match pair.leads {
        true => window.lock_shared(TARGET, |epoch| {
            Ok(pair.sample(|count, laps| batch(epoch, count, laps)))
        })?,
        false => pair.sample(|_, _| Ok(())),
    }?;
    window.free()?;
    Ok(Samples { work: burst(length * size_of::<T>()), times })
}

/// Takes `count` samples, each a burst of `operation`.
fn time_bursts(
    (count, laps): (usize, &mut Laps),
    bytes: usize,
    mut operation: impl FnMut() -> Result<(), Failure>,
) -> Result<(), Failure> {
    laps.mark();
    for _ in 0..count {
        (0..burst(bytes)).try_for_each(|_| operation())?;
        laps.mark();
    }
    Ok(())
}

fn put_and_flush(epoch: &Epoch<'_, u8>, data: &[u8]) -> Result<(), Failure> {
    epoch.put(data, TARGET, 0)?;
    Ok(epoch.flush()?)
}

pub(super) fn put(ranks: (&Pair<'_>, &Communicator), bytes: usize) -> Result<Samples, Failure> {
    let pattern = Pattern::new(bytes);
    let (mut message, mut copy, mut number) = (pattern.message(), vec![0; bytes], 0);
    in_epoch(ranks, bytes, |epoch, count, laps| {
        copy.fill(0);
        put_and_flush(epoch, &copy)?;
        time_bursts((count, laps), bytes, || {
            number += 1;
            stamp(&mut message, number);
            put_and_flush(epoch, &message)
        })?;
        epoch.get(&mut copy[..], TARGET, 0)?;
        pattern.check(&copy, number)
    })
}

pub(super) fn get(ranks: (&Pair<'_>, &Communicator), bytes: usize) -> Result<Samples, Failure> {
    let (pattern, mut message) = (Pattern::new(bytes), vec![0; bytes]);
    in_epoch(ranks, bytes, |epoch, count, laps| {
        pattern.write(&mut message, count);
        put_and_flush(epoch, &message)?;
        message.fill(0);
        time_bursts((count, laps), bytes, || {
            stamp(&mut message, !count);
            epoch.get(&mut message[..], TARGET, 0)?;
            check_stamp(&message, count)
        })?;
        pattern.check_body(&message)
    })
}

pub(super) fn fetch_and_add(ranks: (&Pair<'_>, &Communicator)) -> Result<Samples, Failure> {
    let (sum, mut expected) = (Reduction::sum(), 0_u64);
    in_epoch(ranks, 1, |epoch, count, laps| {
        time_bursts((count, laps), size_of::<u64>(), || {
            let found = epoch.fetch_and(1, &sum, TARGET, 0)?;
            if found != expected {
                return Err(format!("the counter holds {found} after {expected} additions").into());
            }
            expected += 1;
            Ok(())
        })
    })
}
