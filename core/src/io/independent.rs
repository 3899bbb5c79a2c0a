//! One rank's own calls: a call for each long or lonely run, and one for many that lie close.

use std::slice;

use swath_datatype::Region;

use super::locks::Guarded;
use super::mode::Direction;
use super::storage::grown;
use super::view::{Selection, region_in};
use crate::error::Result;

/// The most bytes that one call sieves, or that are packed for one.
const BUFFER_BYTES: usize = 1 << 20;
/// About as many bytes as can be copied in the time that one more call takes on a remote file.
pub(super) const BYTES_PER_CALL: usize = 32 << 10;

/// Whether one call over `span` bytes, holes included, costs less than one for each of its `runs`.
pub(super) fn is_worth_sieving(span: usize, runs: usize) -> bool {
    runs > 1 && span / runs < BYTES_PER_CALL
}

/// Moves the bytes of `memory` to or from `selection`, and counts them in `moved`, which starts at
/// zero. A read stops at the end of the file.
pub(super) fn transfer(
    file: Guarded,
    direction: Direction,
    selection: Selection,
    memory: &Region,
    moved: &mut usize,
) -> Result<()> {
    let mut calls = Calls { file, direction, selection, memory, buffer: Vec::new(), moved };
    let may_sieve = selection.ascends() && (direction == Direction::Read || file.locking.sieves);
    // The bytes before this one have been found too sparse to sieve.
    let mut sparse_end = 0;
    while *calls.moved < selection.length {
        let next = *calls.moved;
        let (at, length) = selection.run_at(next);
        let mut sieved = None;
        if may_sieve && next >= sparse_end && length < BYTES_PER_CALL.min(selection.length - next) {
            let near = selection.part(next..selection.count_before(at + BUFFER_BYTES as u64));
            let runs = near.shape(at).outline().expect("the selection ascends").runs;
            match is_worth_sieving((near.span().end - at) as usize, runs) {
                true => sieved = Some(near),
                false => sparse_end = next + near.length,
            }
        }
        let wanted = match sieved {
            Some(near) => calls.sieve(near).map(|()| near.length)?,
            None => calls.run(at, length)?,
        };
        if *calls.moved < next + wanted {
            break;
        }
    }
    Ok(())
}

struct Calls<'a> {
    file: Guarded<'a>,
    direction: Direction,
    selection: Selection<'a>,
    memory: &'a Region,
    buffer: Vec<u8>,
    moved: &'a mut usize,
}

impl Calls<'_> {
    /// Moves the start of a run, and returns how many bytes it asked for.
    fn run(&mut self, at: u64, length: usize) -> Result<usize> {
        let next = *self.moved;
        let Some(base) = self.memory.as_contiguous() else {
            let packed = grown(&mut self.buffer, at, length.min(BUFFER_BYTES))?;
            if self.direction == Direction::Write {
                self.memory.read(next, packed);
                self.file.write(at, packed, self.moved)?;
            } else {
                let found = self.file.read(at, packed)?;
                self.memory.write(next, &packed[..found]);
                *self.moved += found;
            }
            return Ok(packed.len());
        };
        assert!(self.selection.length <= self.memory.len());
        // SAFETY: the run lies in the region, whose maker vouched for it in this direction.
        unsafe {
            let start = base.add(next);
            match self.direction {
                Direction::Write => {
                    self.file.write(at, slice::from_raw_parts(start, length), self.moved)?
                }
                Direction::Read => {
                    *self.moved += self.file.read(at, slice::from_raw_parts_mut(start, length))?
                }
            }
        }
        Ok(length)
    }

    /// Moves the next bytes, which are `near`, with one call over their whole span.
    fn sieve(&mut self, mut near: Selection) -> Result<()> {
        let (next, span) = (*self.moved, near.span());
        if self.direction == Direction::Write {
            self.file.modify(span.clone(), &mut self.buffer, |bytes| {
                // SAFETY: the bytes are the selection's span.
                let selected = unsafe { region_in(bytes, near.shape(span.start)) };
                self.memory.part(next..next + near.length).copy_to(&selected);
            })?;
        } else {
            let bytes = grown(&mut self.buffer, span.start, (span.end - span.start) as usize)?;
            let found = self.file.read(span.start, bytes)?;
            near = near.part(0..near.count_before(span.start + found as u64));
            // SAFETY: as above.
            let selected = unsafe { region_in(bytes, near.shape(span.start)) };
            selected.copy_to(&self.memory.part(next..next + near.length));
        }
        *self.moved += near.length;
        Ok(())
    }
}
