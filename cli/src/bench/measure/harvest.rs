//! The cost of a completion among many pending receives, each with a tag of its own.

use swath::RequestSet;

use super::pair::Pair;
use super::sampling::Samples;
use crate::bench::Failure;

/// Messages to a round: enough to make the round trip a small part of it.
const BURST: usize = 64;
/// A prime, so that a burst's tags differ, and are scattered over all that are pending.
const STRIDE: usize = 7919;

/// The leader receives. Its set grows from row to row.
pub(super) struct Harvester<'a> {
    pair: &'a Pair<'a>,
    set: RequestSet<u32, Vec<u32>>,
}

impl<'a> Harvester<'a> {
    pub(super) fn new(pair: &'a Pair<'a>) -> Self {
        Self { pair, set: RequestSet::new() }
    }

    #[inline]
    fn post(&mut self, tag: u32, mut buffer: Vec<u32>) -> swath::Result<()> {
        buffer[0] = !tag;
        Ok(self.set.insert(tag, self.pair.world.start_receive(buffer, self.pair.other, tag)?)?)
    }

    pub(super) fn measure(&mut self, pending: usize) -> Result<Samples, Failure> {
        let pair = self.pair;
        if !pair.leads {
            let times =
                pair.sample(|count, _| (0..=count).try_for_each(|_| send_burst(pair, pending)))?;
            return Ok(Samples { work: BURST, times });
        }
        (self.set.len()..pending).try_for_each(|tag| self.post(tag as u32, vec![0]))?;
        let (mut completed, mut first) = (Vec::with_capacity(BURST), 0);
        let times = pair.sample(|count, laps| {
            for _ in 0..=count {
                pair.tell(first)?;
                laps.mark();
                first = (first + BURST * STRIDE) % pending;
                let mut left = BURST;
                while left > 0 {
                    left -= self.set.wait_some(&mut completed)?.expect("the set is never empty");
                    for (tag, request) in completed.drain(..) {
                        let buffer = request.into_buffer();
                        if buffer != [tag] {
                            return Err(format!("the receive with tag {tag} got {buffer:?}").into());
                        }
                        self.post(tag, buffer)?;
                    }
                }
            }
            Ok(())
        })?;
        Ok(Samples { work: BURST, times })
    }
}

fn send_burst(pair: &Pair<'_>, pending: usize) -> Result<(), Failure> {
    let first = pair.hear()?;
    for tag in (0..BURST).map(|step| ((first + step * STRIDE) % pending) as u32) {
        pair.world.send(&[tag], pair.other, tag)?;
    }
    Ok(())
}
