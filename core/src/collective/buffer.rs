//! The buffers of a collective. Whoever makes one promises that its memory is valid.

use std::{ops::Range, ptr};

use swath_datatype::{Merge, Reducer, Region, Type};

use crate::element::Element;
use crate::error::{Error, ErrorClass, Result};

const BYTE: &Type = &Type::BYTE;

/// A count of some datatype at an address.
#[derive(Debug, Clone, Copy)]
pub struct Buffer<'a> {
    base: *mut u8,
    count: usize,
    datatype: &'a Type,
}

impl<'a> Buffer<'a> {
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), count: 0, datatype: BYTE };

    /// # Safety
    /// Until the collective that is given the buffer has finished, the bytes that the datatype
    /// selects must be valid for what it does to them, and free of other conflicting accesses.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &'a Type) -> Result<Self> {
        datatype.packed_size(count)?;
        datatype.span(count)?;
        Ok(Self { base, count, datatype })
    }

    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    pub(crate) unsafe fn of_elements<T: Element>(base: *mut T, count: usize) -> Self {
        Self { base: base.cast(), count, datatype: T::raw_type() }
    }

    /// A buffer of the same datatype in other memory.
    ///
    /// # Safety
    /// As for [`Buffer::new`], which must accept `count`.
    #[inline]
    pub(super) unsafe fn with_memory(self, base: *mut u8, count: usize) -> Self {
        Self { base, count, ..self }
    }

    #[inline]
    pub(crate) fn base(self) -> *mut u8 {
        self.base
    }

    #[inline]
    pub(crate) fn count(self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn datatype(self) -> &'a Type {
        self.datatype
    }

    #[inline]
    pub(super) fn packed_size(self) -> usize {
        self.count.wrapping_mul(self.datatype.size())
    }

    /// Whether both start with the same element. The datatypes must match too, since two
    /// different buffers can both have the address `MPI_BOTTOM`.
    #[inline]
    pub(super) fn is_at(self, other: Self) -> bool {
        self.base == other.base && self.datatype.is_clone_of(other.datatype)
    }

    #[inline]
    pub(super) fn is_same(self, other: Self) -> bool {
        self.is_at(other) && self.count == other.count
    }

    /// The addresses from its first byte to its last, gaps included.
    #[inline(always)]
    pub(super) fn addresses(self) -> Range<usize> {
        let base = self.base.addr();
        if self.datatype.is_dense() {
            return base..base.wrapping_add(self.packed_size());
        }
        let span = self.datatype.span(self.count).unwrap_or(0..0);
        base.wrapping_add_signed(span.start)..base.wrapping_add_signed(span.end)
    }

    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.count, "outside the buffer");
        Self { base: self.address_of(range.start), count: range.len(), ..self }
    }

    /// Splits off the first `count` elements.
    pub(super) fn take(&mut self, count: usize) -> Self {
        let first = self.part(0..count);
        *self = self.part(count..self.count);
        first
    }

    /// The blocks of `ranks` as one buffer, where this is rank 0's block of [`Blocks::Even`].
    #[inline]
    pub(super) fn run(self, ranks: Range<usize>) -> Self {
        let base = self.address_of(ranks.start * self.count);
        Self { base, count: ranks.len() * self.count, ..self }
    }

    /// Where a block like this would lie before it. Only the blocks that follow it may be used.
    pub(super) fn previous(self) -> Self {
        Self { base: self.address_of(self.count.wrapping_neg()), ..self }
    }

    /// What combines the buffer with a message as that arrives, if the reduction can be done so.
    pub(super) fn as_operand(self, reducer: &Reducer, is_operand_left: bool) -> Option<Merge> {
        let (kernel, unit) = reducer.as_kernel()?;
        Some(Merge { kernel, unit, operand: self.base.expose_provenance(), is_operand_left })
    }

    /// The `chosen` ones of `pieces` nearly equal pieces.
    pub(super) fn pieces(self, chosen: Range<usize>, pieces: usize) -> Self {
        self.part(share(self.count, chosen, pieces))
    }

    /// The buffer as plain bytes, if it is contiguous.
    pub(super) fn as_bytes(self) -> Option<Self> {
        let base = self.region().as_contiguous()?;
        Some(Self { base, count: self.packed_size(), datatype: BYTE })
    }

    #[inline(always)]
    pub(super) fn region(self) -> Region {
        if self.datatype.is_dense() {
            // SAFETY: the maker's promise, which includes that the length fits.
            return unsafe { Region::contiguous(self.base, self.packed_size()) };
        }
        // SAFETY: the maker's promise. This fails only for scratch that was too large to allocate,
        // and then the collective has failed and uses no region.
        unsafe { self.datatype.region(self.base, self.count) }.unwrap_or(Region::EMPTY)
    }

    #[inline]
    fn address_of(self, index: usize) -> *mut u8 {
        self.base.wrapping_offset((index as isize).wrapping_mul(self.datatype.extent()))
    }
}

/// The indices in the `chosen` ones of `pieces` nearly equal pieces of `0..count`.
pub(super) fn share(count: usize, chosen: Range<usize>, pieces: usize) -> Range<usize> {
    let start = |piece: usize| count / pieces * piece + piece.min(count % pieces);
    start(chosen.start)..start(chosen.end)
}

/// Buffers of one count and datatype, a fixed number of bytes apart.
#[derive(Debug, Clone, Copy)]
pub(super) struct BufferArray<'a> {
    first: Buffer<'a>,
    stride: usize,
    length: usize,
}

impl<'a> BufferArray<'a> {
    /// # Safety
    /// As for [`Buffer::new`], for each of the `length` buffers.
    #[inline]
    pub(super) unsafe fn new(first: Buffer<'a>, stride: usize, length: usize) -> Self {
        Self { first, stride, length }
    }

    #[inline]
    pub(super) fn get(self, index: usize) -> Buffer<'a> {
        assert!(index < self.length, "outside the array");
        Buffer { base: self.first.base.wrapping_add(index * self.stride), ..self.first }
    }
}

/// A buffer for each rank.
#[derive(Debug, Clone, Copy)]
pub enum Blocks<'a> {
    /// Rank 0's block. The other ranks' blocks follow it, and must be valid memory too.
    Even(Buffer<'a>),
    Listed(&'a [Buffer<'a>]),
}

impl<'a> Blocks<'a> {
    /// `rank` is below the size that [`Blocks::check`] was given.
    #[inline]
    pub(super) fn of(self, rank: usize) -> Buffer<'a> {
        match self {
            Self::Even(first) => first.run(rank..rank + 1),
            Self::Listed(blocks) => blocks[rank],
        }
    }

    pub(super) fn packed_size(self, ranks: Range<usize>) -> usize {
        match self {
            Self::Even(first) => first.packed_size() * ranks.len(),
            Self::Listed(blocks) => {
                blocks[ranks].iter().fold(0, |sum, block| sum.saturating_add(block.packed_size()))
            }
        }
    }

    /// Ranges of addresses, none of them empty, that cover the blocks of `size` ranks.
    #[inline]
    pub(super) fn addresses(self, size: usize) -> impl Iterator<Item = Range<usize>> {
        let (even, listed) = match self {
            Self::Even(first) => (Some(first.run(0..size)), &[][..]),
            Self::Listed(blocks) => (None, blocks),
        };
        let buffers = even.into_iter().chain(listed.iter().copied());
        buffers.map(Buffer::addresses).filter(|range| !range.is_empty())
    }

    #[inline]
    pub(super) fn check(self, size: usize) -> Result<()> {
        match self {
            Self::Even(first) => {
                let count = first.count.saturating_mul(size);
                Ok(first.datatype.packed_size(count).and(first.datatype.span(count)).map(drop)?)
            }
            Self::Listed(blocks) => check_listed(blocks.len(), size),
        }
    }
}

pub(super) fn check_listed(listed: usize, size: usize) -> Result<()> {
    if listed != size {
        let cause = format!("{listed} counts are given for {size} ranks");
        return Err(Error::new(ErrorClass::Count, cause));
    }
    Ok(())
}

/// What a reduction reads and writes. It works in place if the input is at `output`.
#[derive(Debug, Clone, Copy)]
pub struct Operands<'a> {
    pub input: Buffer<'a>,
    /// Room for this rank's result in the input's datatype; unused if it gets none.
    pub output: *mut u8,
    /// Bound to the input's datatype.
    pub reducer: &'a Reducer,
}

impl<'a> Operands<'a> {
    /// The output as a buffer, where `count` is the number of elements that this rank gets.
    #[inline]
    pub(super) fn result(self, count: usize) -> Buffer<'a> {
        assert!(count <= self.input.count, "a result is no longer than the input");
        Buffer { base: self.output, count, ..self.input }
    }
}
