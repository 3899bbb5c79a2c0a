//! Temporary memory for one collective. Each thread keeps its last block, so that a repeated
//! collective neither allocates nor faults pages in.

use std::{cell::Cell, mem, ptr};

use super::buffer::Buffer;
use super::health::Health;
use crate::{Error, ErrorClass, Result};

/// Suits any C type, and keeps buffers off each other's cache lines.
const ALIGNMENT: usize = 64;

const SMALLEST_BLOCK: usize = 1024;

/// A larger block goes back to the allocator: this trades idle memory for page faults.
const LARGEST_KEPT_BLOCK: usize = 32 << 20;

thread_local! {
    static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The blocks stay empty as vectors; buffers are cut from their capacity.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    block: Vec<u8>,
    used: usize,
    outgrown: Vec<Vec<u8>>,
}

impl Scratch {
    /// Room for `count` of the datatype of `like`, which lasts as long as `self`.
    pub(super) fn take_or_fail<'a>(
        &mut self,
        like: Buffer<'a>,
        count: usize,
        health: &mut Health,
    ) -> Buffer<'a> {
        self.take(like, count).unwrap_or_else(|error| {
            health.fail(error);
            // SAFETY: a collective that has failed touches no buffer.
            unsafe { like.moved(ptr::null_mut(), count) }
        })
    }

    fn take<'a>(&mut self, like: Buffer<'a>, count: usize) -> Result<Buffer<'a>> {
        let span = like.datatype().scratch_span(count)?;
        let needed = span.len() + ALIGNMENT;
        if self.block.capacity() == 0 {
            self.block = KEPT.try_with(Cell::take).unwrap_or_default();
        }
        if needed > self.block.capacity() - self.used {
            self.grow(needed)?;
        }
        let base = self.block.as_mut_ptr().wrapping_add(self.used);
        let base = base.wrapping_offset(span.start.wrapping_neg());
        let base = base.wrapping_add(base.addr().wrapping_neg() % ALIGNMENT);
        self.used += needed;
        // SAFETY: the span lies in a part of the block that nothing else is given.
        Ok(unsafe { like.moved(base, count) })
    }

    /// The new block has room for what came before too, so that next time it alone is enough.
    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let mut block = Vec::new();
        block.try_reserve_exact(needed.saturating_add(self.used + SMALLEST_BLOCK)).map_err(
            |_| {
                let cause = format!("no memory for a collective's {needed} temporary bytes");
                Error::new(ErrorClass::NoMemory, cause)
            },
        )?;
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
