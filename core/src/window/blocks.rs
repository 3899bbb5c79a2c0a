//! A target buffer as evenly spaced runs. That is all that a target learns of a datatype, so it
//! can check any record with a little arithmetic.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use swath_datatype::{Basic, Layout, Shape, Type};

/// `count` runs of `length` packed bytes. A run of a pair type with padding is one element.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(super) struct Block {
    /// From the start of the target's part of the window; in a dynamic window, an address.
    pub(super) start: i64,
    pub(super) stride: i64,
    pub(super) length: u64,
    pub(super) count: u32,
}

impl Block {
    /// `None` unless it is whole elements of `unit`, and some.
    pub(super) fn packed_size(self, unit: &Type) -> Option<usize> {
        let length = self.length as usize;
        let is_whole = if unit.is_dense() {
            length.is_multiple_of(unit.size())
        } else {
            length == unit.size()
        };
        length.checked_mul(self.count as usize).filter(|&size| is_whole && size > 0)
    }

    /// The bytes of one run. They are computed wide, since a peer chose the numbers.
    pub(super) fn run(self, index: u32, unit: &Type) -> Range<i128> {
        let start = i128::from(self.start) + i128::from(self.stride) * i128::from(index);
        start..start + if unit.is_dense() { self.length.into() } else { unit.true_extent() as i128 }
    }

    /// From its lowest byte to its highest.
    pub(super) fn span(self, unit: &Type) -> Range<i128> {
        let (first, last) = (self.run(0, unit), self.run(self.count.saturating_sub(1), unit));
        first.start.min(last.start)..first.end.max(last.end)
    }

    #[inline(always)]
    pub(super) fn shape(self, unit: &Type) -> Shape {
        let run = match unit.is_dense() {
            true => Shape::run(self.length as usize),
            false => unit.layout().shape().clone(),
        };
        run.strided(self.count as usize, self.stride as isize).shifted(self.start as isize)
    }
}

/// Cuts a target buffer into blocks, in packed order.
pub(super) struct Blocks {
    layout: Layout,
    pub(super) unit: Basic,
    /// The packed bytes that have been given out.
    pub(super) done: usize,
}

impl Blocks {
    /// Of the first `length` packed bytes of an array of `datatype` at `start`.
    #[inline(always)]
    pub(super) fn new(datatype: &Type, start: i64, length: usize, unit: Basic) -> Self {
        let shape = match datatype.is_dense() {
            true => Shape::run(length),
            false => datatype.layout().slice(0..length),
        };
        Self { layout: Layout::new(shape.shifted(start as isize), 0), unit, done: 0 }
    }

    /// Where the bytes start, if they are adjacent.
    pub(super) fn as_run(&self) -> Option<i64> {
        self.layout.shape().as_run().map(|start| start as i64)
    }

    pub(super) fn left(&self) -> usize {
        self.layout.size() - self.done
    }

    /// The next block, of at most `room` bytes. `None` at the end, or if no element fits.
    #[inline(always)]
    pub(super) fn next(&mut self, room: usize) -> Option<Block> {
        let unit = Type::basic(self.unit);
        let room = self.left().min(room - room % unit.size());
        let run_at = |offset| {
            let (start, length) = self.layout.run_at(self.done + offset);
            (start as i64, if unit.is_dense() { length.min(room) } else { unit.size() })
        };
        let (start, length) = (room > 0).then(|| run_at(0))?;
        let (mut count, mut stride) = (1, 0);
        while (count + 1) * length <= room && count < u32::MAX as usize {
            let (next, next_length) = run_at(count * length);
            if count == 1 {
                stride = next.wrapping_sub(start);
            }
            if (next, next_length)
                != (start.wrapping_add(stride.wrapping_mul(count as i64)), length)
            {
                break;
            }
            count += 1;
        }
        self.done += count * length;
        Some(Block { start, stride, length: length as u64, count: count as u32 })
    }
}
