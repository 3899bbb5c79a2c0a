//! An aggregator's work on one block: one call to the file, and a message for each rank in it.

use std::ops::Range;

use swath_datatype::{Layout, Region, Shape};
use swath_progress::Kind;

use super::coverage::Coverage;
use super::messages::Messages;
use crate::error::Result;
use crate::io::independent::is_worth_sieving;
use crate::io::locks::Guarded;
use crate::io::mode::Direction;
use crate::io::storage::grown;
use crate::io::view::partition_point;

/// What the aggregator's own access has in its block, which needs no message.
pub(super) struct OwnData {
    pub(super) region: Region,
    pub(super) bytes: Range<usize>,
}

/// A file keeps these from one access to the next, since fresh memory costs more than the copy.
#[derive(Default)]
pub(super) struct Buffers {
    /// From the first byte of a block that any rank wants to the last.
    block: Vec<u8>,
    /// The same bytes of the file, while a block with holes is sieved.
    old: Vec<u8>,
    coverage: Coverage,
}

pub(super) struct Aggregator<'a> {
    pub(super) file: Guarded<'a>,
    pub(super) rank: usize,
    pub(super) buffers: &'a mut Buffers,
}

impl Aggregator<'_> {
    /// `shapes` says which bytes each rank has in the block at `start`. Every message has finished
    /// when this returns. After a failure, the messages are empty and the file is left alone.
    pub(super) fn serve(
        &mut self,
        direction: Direction,
        start: u64,
        shapes: Vec<(usize, Shape)>,
        own: OwnData,
        messages: &mut Messages,
    ) {
        let outlines = shapes.iter().map(|(_, shape)| shape.outline().expect("a piece ascends"));
        let bounds =
            outlines.map(|it| (it.start, it.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let Some((first, end)) = bounds else { return };
        let (at, length) = (start + first as u64, (end - first) as usize);
        let shapes =
            Vec::from_iter(shapes.into_iter().map(|(rank, shape)| (rank, shape.shifted(-first))));
        let Buffers { block, old, coverage } = &mut *self.buffers;
        let block = messages.note(grown(block, at, length)).unwrap_or_default();
        let mut usable = if messages.failure.is_none() { length } else { 0 };
        if direction == Direction::Read && usable > 0 {
            usable = messages.note(self.file.read(at, block)).unwrap_or(0);
        }

        let (base, mut own_part) = (block.as_mut_ptr(), Region::EMPTY);
        let kind = if direction == Direction::Read { Kind::Send } else { Kind::Receive };
        for (rank, shape) in &shapes {
            // SAFETY: the bytes lie in the buffer, which nothing else touches before the wait.
            let part = unsafe { Region::shaped(base, cut_at(shape, usable)) };
            match *rank == self.rank {
                true => own_part = part,
                false => messages.start(kind, *rank, part, None),
            }
        }
        if direction == Direction::Read {
            own_part.copy_to(&own.region);
            messages.found(own.bytes, own_part.len());
            return messages.wait();
        }
        // Pieces may overlap, so the buffer takes this rank's only once no message is writing it.
        // The wait covers this rank's sends too, which would stand still during the call.
        messages.wait();
        own.region.copy_to(&own_part);
        if messages.failure.is_none() {
            coverage.set(length, shapes.iter().map(|(_, shape)| shape));
            messages.note(write_covered(self.file, at, block, coverage, old));
        }
    }
}

/// Writes the covered bytes of `block`, and none of those between them.
fn write_covered(
    file: Guarded,
    at: u64,
    block: &[u8],
    coverage: &Coverage,
    old: &mut Vec<u8>,
) -> Result<()> {
    if file.locking.sieves && is_worth_sieving(block.len(), coverage.runs().count()) {
        return file.modify(at..at + block.len() as u64, old, |old| {
            coverage.runs().for_each(|run| old[run.clone()].copy_from_slice(&block[run]));
        });
    }
    coverage.runs().try_for_each(|run| file.write(at + run.start as u64, &block[run], &mut 0))
}

/// The bytes of an ascending shape that lie before `end`.
fn cut_at(shape: &Shape, end: usize) -> Shape {
    let layout = Layout::new(shape.clone(), 0);
    let is_before = |index| layout.run_at(index).0 < end as isize;
    match is_before(shape.size() - 1) {
        true => shape.clone(),
        false => layout.slice(0..partition_point(0..shape.size(), is_before)),
    }
}
