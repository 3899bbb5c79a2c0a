//! Collective access. Where the ranks' pieces interleave, a few aggregators make the calls.
//!
//! The file is cut into aligned blocks, which are dealt to the aggregators in turn. For each block,
//! a rank sends its aggregator the shape of its bytes there, and the data then moves straight between
//! the program's buffer and the aggregator's. With the shape goes the offset of the rank's next
//! byte, so that both sides skip the blocks in which it has nothing.

mod aggregator;
mod coverage;
mod exchange;
mod messages;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use swath_datatype::Region;
use swath_progress::Channel;

use super::group::FileGroup;
use super::hints::Hints;
use super::independent::{self, BYTES_PER_CALL};
use super::locks::Guarded;
use super::mode::Direction;
use super::view::Selection;
use crate::error::{ErrorClass, Result};
use aggregator::Buffers;

/// What a file keeps between collective accesses.
pub(super) struct TwoPhase {
    channel: Channel,
    buffers: Mutex<Buffers>,
    /// Aggregators have written since the last sync. It is the same on every rank.
    pub(super) has_written: AtomicBool,
}

impl TwoPhase {
    pub(super) fn new(group: &FileGroup) -> Result<Self> {
        Ok(Self {
            channel: group.exchange_channel()?,
            buffers: Mutex::default(),
            has_written: false.into(),
        })
    }

    pub(super) fn begin<'a>(
        &'a self,
        group: &'a FileGroup,
        file: Guarded<'a>,
        hints: &'a Hints,
        direction: Direction,
    ) -> Collective<'a> {
        Collective { two_phase: self, group, file, hints, direction, has_more: true }
    }
}

/// One rank's part in one collective access. All ranks transfer the same number of chunks.
pub(super) struct Collective<'a> {
    two_phase: &'a TwoPhase,
    group: &'a FileGroup,
    file: Guarded<'a>,
    hints: &'a Hints,
    direction: Direction,
    /// Some rank has another chunk.
    has_more: bool,
}

const HAS_SHORT_RUNS: u64 = 1;
const HAS_MORE: u64 = 2;

impl Collective<'_> {
    /// Like [`independent::transfer`].
    pub(super) fn transfer(
        &mut self,
        selection: Selection,
        memory: &Region,
        is_last: bool,
        moved: &mut usize,
    ) -> Result<()> {
        // Blocks cannot cut up bytes that do not ascend, so such a rank makes its own calls.
        let offered = if selection.ascends() { selection } else { selection.part(0..0) };
        let exchanged = self.plan(offered, is_last).and_then(|spans| {
            let Some(spans) = spans else { return Ok(None) };
            self.two_phase.has_written.fetch_or(self.direction == Direction::Write, Relaxed);
            exchange::run(self, &spans, offered, memory).map(Some)
        });
        // A loss may fail the plan on some ranks only, so all agree even if they have no exchange.
        if exchanged.as_ref().is_err_and(|error| error.class() == ErrorClass::PeerLost) {
            exchange::give_up(self);
        }
        if let Some(length) = self.group.agree(exchanged)? {
            *moved = length;
            if selection.ascends() {
                return Ok(());
            }
        }
        independent::transfer(self.file, self.direction, selection, memory, moved)
    }

    /// Takes part, with the `empty` selection, until the other ranks have no more chunks either.
    /// Failures of those chunks are not this rank's, whose own data has been moved.
    pub(super) fn finish(mut self, empty: Selection) {
        while self.has_more {
            let _ = self.transfer(empty, &Region::EMPTY, true, &mut 0);
        }
    }

    /// The span of every rank's bytes, if aggregators are to move them.
    fn plan(&mut self, offered: Selection, is_last: bool) -> Result<Option<Vec<Range<u64>>>> {
        let has_short_runs = offered.length > 0 && (offered.mean_run() as u64) < self.long_run();
        let flags = u64::from(has_short_runs) * HAS_SHORT_RUNS + u64::from(!is_last) * HAS_MORE;
        let (span, mut all) = (offered.span(), vec![[0; 3]; self.group.size()]);
        self.has_more = false;
        self.group.communicator.all_gather(&[[span.start, span.end, flags]], &mut all)?;
        let any = |flag| all.iter().any(|[.., flags]| flags & flag != 0);
        self.has_more = any(HAS_MORE);
        let spans = Vec::from_iter(all.iter().map(|&[start, end, _]| start..end));
        Ok((any(HAS_SHORT_RUNS) && interleave(&spans)).then_some(spans))
    }

    /// The length from which a run is best moved by its own rank. Ranks of one host share a cache,
    /// so only the number of calls counts there. Hosts contend for any stripe that they share.
    fn long_run(&self) -> u64 {
        match self.hints.collective_buffering() {
            Some(_) => u64::MAX,
            None if self.group.ranks_by_host().len() > 1 => self.hints.block_size(),
            None => BYTES_PER_CALL as u64,
        }
    }
}

fn interleave(spans: &[Range<u64>]) -> bool {
    let mut sorted = Vec::from_iter(spans.iter().filter(|span| !span.is_empty()));
    sorted.sort_unstable_by_key(|span| span.start);
    sorted.windows(2).any(|pair| pair[1].start < pair[0].end)
}
