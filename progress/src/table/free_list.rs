//! A lock-free stack of free slots.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::entry::Entry;
use crate::sync::Word64;

/// The low half is the top's index plus one. The high half counts pops, so that a pop fails if
/// its top was taken and returned meanwhile.
#[derive(Debug, Default)]
pub(crate) struct FreeList(Word64);

const ONE_POP: u64 = 1 << 32;

impl FreeList {
    #[inline(always)]
    pub(crate) fn push(&self, entries: &[Entry], index: u32) {
        // Acquired by `pop`, with all that the last holder did to the slot.
        let _ = self.0.update(Release, |head| {
            entries[index as usize].link.store(head as u32, Relaxed);
            Some(head & !(ONE_POP - 1) | u64::from(index + 1))
        });
    }

    #[inline(always)]
    pub(crate) fn pop(&self, entries: &[Entry]) -> Option<u32> {
        let popped = self.0.update(Acquire, |head| {
            // An empty stack's index wraps to one that is out of range.
            let below = entries.get((head as u32).wrapping_sub(1) as usize)?.link.load(Relaxed);
            Some((head & !(ONE_POP - 1)).wrapping_add(ONE_POP) | u64::from(below))
        });
        popped.ok().map(|head| head as u32 - 1)
    }
}
