//! Latency, bandwidth and rate, of one pair or of many at once.

use swath::{Request, start_all, wait_all};

use super::data::{Pattern, check_stamp, stamp};
use super::pair::{DATA, Pair};
use super::sampling::Samples;
use super::team::Team;
use crate::bench::Failure;

pub(super) fn round_trips(pair: &Pair<'_>, bytes: usize) -> Result<Samples, Failure> {
    let pattern = Pattern::new(bytes);
    let (mut outgoing, mut incoming) = (pattern.message(), pattern.message());
    let times = pair.sample(|count, laps| {
        incoming.fill(0);
        for round in 0..=count {
            stamp(&mut outgoing, round);
            if pair.leads {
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
        pattern.check_body(&incoming)
    })?;
    Ok(Samples { work: 2, times })
}

/// What a stream has in flight: a window of messages, each in a buffer of its own.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) bytes: usize,
    pub(super) window: usize,
    pub(super) is_both_ways: bool,
}

impl Shape {
    pub(super) fn one_way(bytes: usize) -> Self {
        Self { bytes, window: ((8 << 20) / bytes).clamp(2, 64), is_both_ways: false }
    }

    pub(super) fn both_ways(bytes: usize) -> Self {
        Self { is_both_ways: true, ..Self::one_way(bytes) }
    }

    fn messages(self) -> usize {
        self.window * if self.is_both_ways { 2 } else { 1 }
    }
}

struct Stream<'a> {
    pair: &'a Pair<'a>,
    pattern: Pattern,
    /// Each is a whole window, or empty.
    sends: Vec<Request<Vec<u8>>>,
    receives: Vec<Request<Vec<u8>>>,
    /// The number of the next window's first message.
    next: usize,
}

fn buffers(requests: &mut [Request<Vec<u8>>]) -> impl Iterator<Item = &mut [u8]> {
    requests.iter_mut().map(|request| request.buffer_mut().expect("the window has completed"))
}

impl<'a> Stream<'a> {
    fn open(pair: &'a Pair<'a>, shape: Shape) -> Result<Self, Failure> {
        let pattern = Pattern::new(shape.bytes);
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for _ in 0..shape.window {
            if shape.is_both_ways || pair.leads {
                sends.push(pair.world.persistent_send(pattern.message(), pair.other, DATA)?);
            }
            if shape.is_both_ways || !pair.leads {
                receives.push(pair.world.persistent_receive(
                    pattern.message(),
                    pair.other,
                    DATA,
                )?);
            }
        }
        Ok(Self { pair, pattern, sends, receives, next: 0 })
    }

    /// A receiver says that it is ready, and a sender waits to hear that.
    #[inline]
    fn meet(&self) -> swath::Result<()> {
        if !self.receives.is_empty() {
            self.pair.tell(0)?;
        }
        if !self.sends.is_empty() {
            self.pair.hear()?;
        }
        Ok(())
    }

    /// Moves one window. `when_ready` is called just before its first send.
    #[inline]
    fn step(&mut self, when_ready: impl FnOnce()) -> Result<(), Failure> {
        let numbers = self.next..;
        self.next += self.sends.len().max(self.receives.len());
        buffers(&mut self.sends).zip(numbers.clone()).for_each(|(message, n)| stamp(message, n));
        start_all(&mut self.receives)?;
        self.meet()?;
        when_ready();
        start_all(&mut self.sends)?;
        wait_all(&mut self.sends)?;
        wait_all(&mut self.receives)?;
        buffers(&mut self.receives)
            .zip(numbers)
            .try_for_each(|(message, n)| check_stamp(message, n))
    }

    /// Wipes the receive buffers before `steps`, and checks them afterwards.
    fn checked<T>(
        &mut self,
        steps: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        buffers(&mut self.receives).for_each(|message| message.fill(0));
        let result = steps(self)?;
        buffers(&mut self.receives).try_for_each(|message| self.pattern.check_body(message))?;
        Ok(result)
    }
}

/// Times whole windows, from one "ready" of the receiver's to the next. The work is in messages.
pub(super) fn stream(pair: &Pair<'_>, shape: Shape) -> Result<Samples, Failure> {
    let mut stream = Stream::open(pair, shape)?;
    let times = pair.sample(|count, laps| {
        stream.checked(|stream| {
            (0..count).try_for_each(|_| stream.step(|| laps.mark()))?;
            stream.meet()?;
            laps.mark();
            Ok(())
        })
    })?;
    Ok(Samples { work: shape.messages(), times })
}

/// The same for every pair of `team` at once. A sample ends when all of them have finished.
pub(super) fn streams(team: &Team<'_>, pair: &Pair<'_>, shape: Shape) -> Result<Samples, Failure> {
    // Enough for the barriers to be a small part of a sample.
    let windows = ((2 << 20) / (shape.window * shape.bytes)).clamp(1, 32);
    let mut stream = Stream::open(pair, shape)?;
    let times = team.sample(|_| {
        stream.checked(|stream| {
            team.time(|| -> Result<(), Failure> {
                (0..windows).try_for_each(|_| stream.step(|| ()))?;
                Ok(team.ranks.barrier()?)
            })
        })
    })?;
    Ok(Samples { work: team.ranks.size() / 2 * windows * shape.messages(), times })
}
