//! Temporary memory for one collective. Each thread keeps its last block, so that a repeated
//! collective neither allocates nor faults pages in.

use std::{cell::Cell, mem, ptr};

use swath_datatype::Type;

use super::buffer::{Buffer, BufferArray};
use super::error_state::ErrorState;
use crate::error::{Error, ErrorClass, Result};

/// Suits any C type, and keeps buffers off each other's cache lines.
const ALIGNMENT: usize = 64;

const SMALLEST_BLOCK: usize = 1024;

/// A larger block goes back to the allocator: this trades idle memory for page faults.
const LARGEST_KEPT_BLOCK: usize = 32 << 20;

thread_local! {
    static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Buffers are taken from the spare capacity of empty vectors, so nothing is initialised.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    block: Vec<u8>,
    used: usize,
    /// Earlier blocks, whose buffers are still in use.
    outgrown: Vec<Vec<u8>>,
}

impl Scratch {
    /// For a persistent collective, which must not hold on to the thread's block.
    pub(super) fn lasting() -> Self {
        Self { block: Vec::with_capacity(ALIGNMENT), used: 0, outgrown: Vec::new() }
    }

    /// For [`Plan::scratch_array`](super::plan::Plan::scratch_array). The buffers last as long as
    /// `self`. If there is no memory for them, the collective fails.
    pub(super) fn take_or_fail<'a>(
        &mut self,
        like: Buffer<'a>,
        count: usize,
        length: usize,
        errors: &mut ErrorState,
    ) -> BufferArray<'a> {
        let (base, stride) = self.take(like.datatype(), count, length).unwrap_or_else(|error| {
            errors.fail(error);
            (ptr::null_mut(), 0)
        });
        // SAFETY: the memory is used for nothing else, and a failed collective touches no buffer.
        unsafe { BufferArray::new(like.with_memory(base, count), stride, length) }
    }

    /// Returns the first buffer's address, and the distance to the next.
    fn take(&mut self, datatype: &Type, count: usize, length: usize) -> Result<(*mut u8, usize)> {
        // The span follows the true bounds. It can be far longer than `count` extents, and can
        // start before the buffer's address.
        let span = datatype.scratch_span(count)?;
        let stride = span.len().next_multiple_of(ALIGNMENT);
        let needed = stride.saturating_mul(length).saturating_add(ALIGNMENT);
        if self.block.capacity() == 0 {
            self.block = KEPT.try_with(Cell::take).unwrap_or_default();
        }
        if needed > self.block.capacity() - self.used {
            self.grow(needed)?;
        }
        let base = self.block.as_mut_ptr().wrapping_add(self.used);
        let base = base.wrapping_offset(span.start.wrapping_neg());
        self.used += needed;
        Ok((base.wrapping_add(base.addr().wrapping_neg() % ALIGNMENT), stride))
    }

    /// The new block also has room for all earlier buffers, so the next call needs only this one.
    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let mut block = Vec::new();
        block.try_reserve_exact(needed.saturating_add(self.used + SMALLEST_BLOCK)).map_err(
            |_| {
                let cause = format!("no memory for a collective's {needed} temporary bytes");
                Error::new(ErrorClass::NoMemory, cause)
            },
        )?;
        if block.capacity() > LARGEST_KEPT_BLOCK {
            // Every call faults such a block in anew.
            swath_transport::prefer_huge_pages(block.spare_capacity_mut());
        }
        self.outgrown.push(mem::replace(&mut self.block, block));
        Ok(())
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if (1..=LARGEST_KEPT_BLOCK).contains(&self.block.capacity()) {
            // A thread that is exiting frees the block instead.
            _ = KEPT.try_with(|kept| kept.set(mem::take(&mut self.block)));
        }
    }
}
