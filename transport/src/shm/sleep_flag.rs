//! The flag by which a sleeping rank asks to be woken, and the fences that make it reliable.
//!
//! The sleeper sets its flag, fences, and looks at its rings again; a sender publishes, fences,
//! and looks at the flag. So at least one of them sees the other's store. The sleeper's `membarrier`
//! call runs a fence in every sender, which spares the senders one after each frame.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::sync::{AtomicU32, fence};

/// Wake me when a frame has arrived.
pub(super) const FRAME: u32 = 1;
/// Wake me when a ring that I write has been read.
pub(super) const ROOM: u32 = 2;
/// Stays set in the flag of a rank that cannot call `membarrier`. Its peers then run their own fences.
const NO_MEMBARRIER: u32 = 4;

/// Whether this process can use `membarrier`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fences {
    /// Zero, or `NO_MEMBARRIER`.
    no_membarrier: u32,
}

impl Fences {
    /// A sandbox may refuse `membarrier`. That is noted in `own`, where the other ranks see it.
    pub(super) fn register(own: &SleepFlag) -> Self {
        let refused = membarrier(MembarrierCommand::RegisterGlobalExpedited).is_err();
        let no_membarrier = if refused { NO_MEMBARRIER } else { 0 };
        own.0.fetch_or(no_membarrier, SeqCst);
        Self { no_membarrier }
    }

    /// Orders this thread's stores before its loads, and does the same in every sender.
    pub(super) fn heavy(self) {
        fence(SeqCst);
        if self.no_membarrier == 0 {
            membarrier(MembarrierCommand::GlobalExpedited).expect("registered at start-up");
        }
    }
}

#[repr(transparent)]
pub(super) struct SleepFlag(AtomicU32);

impl SleepFlag {
    /// Afterwards the caller must look at its rings once more before it sleeps.
    pub(super) fn set(&self, events: u32, fences: Fences) {
        if self.0.load(Relaxed) & events != events {
            self.0.fetch_or(events, Relaxed);
            fences.heavy();
        }
    }

    pub(super) fn clear(&self) {
        self.0.fetch_and(NO_MEMBARRIER, Relaxed);
    }

    /// The cheap test after causing `event`. If it is false, the flag's owner will see the event
    /// without being woken; otherwise call [`SleepFlag::take`].
    #[inline(always)]
    pub(super) fn may_be_set(&self, event: u32, fences: Fences) -> bool {
        compiler_fence(SeqCst);
        (self.0.load(Relaxed) & (event | NO_MEMBARRIER)) | fences.no_membarrier != 0
    }

    /// Only a hint, since it runs no fence.
    #[inline]
    pub(super) fn is_set(&self, event: u32) -> bool {
        self.0.load(Relaxed) & event != 0
    }

    /// Clears the flag if it asks for `event`. True, for one caller only, means "wake the owner".
    pub(super) fn take(&self, event: u32) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) & event != 0 && self.0.fetch_and(NO_MEMBARRIER, Relaxed) & event != 0
    }
}

#[cfg(all(test, loom))]
mod models;
