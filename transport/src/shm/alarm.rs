//! The flag by which a sleeping rank asks to be woken, and the fences that make it reliable.
//!
//! The sleeper sets its flag, fences, and looks at its rings again; a sender publishes, fences,
//! and looks at the flag. One of them must see the other. With `membarrier` the sleeper pays for
//! both fences, and the sender's costs nothing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::sync::{AtomicU32, fence};

/// An event that a sleeper can ask to be woken for.
pub(super) const FRAME: u32 = 1;
pub(super) const ROOM: u32 = 2;
/// Set for good by a rank that has no `membarrier`, so that others fence for themselves.
const UNASSISTED: u32 = 4;

/// This process's half of the fence pair.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fences {
    /// Zero, or `UNASSISTED`.
    unassisted: u32,
}

impl Fences {
    /// Sandboxes may refuse `membarrier`; `own` then tells the other ranks.
    pub(super) fn register(own: &Alarm) -> Self {
        let refused = membarrier(MembarrierCommand::RegisterGlobalExpedited).is_err();
        let unassisted = if refused { UNASSISTED } else { 0 };
        own.0.fetch_or(unassisted, SeqCst);
        Self { unassisted }
    }

    /// Orders this thread's stores before its loads, and does the same in every sender.
    pub(super) fn heavy(self) {
        fence(SeqCst);
        if self.unassisted == 0 {
            membarrier(MembarrierCommand::GlobalExpedited).expect("registered at start-up");
        }
    }
}

#[repr(transparent)]
pub(super) struct Alarm(AtomicU32);

impl Alarm {
    /// Afterwards the caller must look at its rings once more before it sleeps.
    pub(super) fn set(&self, events: u32, fences: Fences) {
        if self.0.load(Relaxed) & events != events {
            self.0.fetch_or(events, Relaxed);
            fences.heavy();
        }
    }

    pub(super) fn clear(&self) {
        self.0.fetch_and(UNASSISTED, Relaxed);
    }

    /// After causing `event`: false means that the owner will see it without being woken.
    #[inline(always)]
    pub(super) fn may_await(&self, event: u32, fences: Fences) -> bool {
        compiler_fence(SeqCst);
        (self.0.load(Relaxed) & (event | UNASSISTED)) | fences.unassisted != 0
    }

    /// After causing `event`: true, for one caller, if the owner must be woken.
    pub(super) fn claim(&self, event: u32) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) & event != 0 && self.0.fetch_and(UNASSISTED, Relaxed) & event != 0
    }
}

#[cfg(all(test, loom))]
mod models;
