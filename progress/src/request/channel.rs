//! What a request keeps of its communicator.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::members::Members;
use crate::matching::{Context, Envelope};
use crate::sync::{Threads, Word64};
use crate::unwind::drop_contained;

/// A context and its group. A message meets only the receives of the channel that it was sent on.
// Aligned so that threads on different channels do not share the count's cache line.
#[repr(align(128))]
pub struct ChannelState {
    references: Word64,
    pub context: Context,
    pub members: Members,
    /// This process's position among the members, or in its own group if they are a remote one.
    pub rank: u32,
    /// Whatever the layer above needs in order to report a request's failure.
    pub owner: Arc<dyn Any + Send + Sync>,
}

impl ChannelState {
    /// The envelope of a message from this process.
    #[inline(always)]
    pub(crate) fn envelope(&self, tag: i32) -> Envelope {
        Envelope { context: self.context, source: self.rank as i32, tag }
    }
}

/// Like an `Arc<ChannelState>`, but with no locked instruction while the process has one thread.
pub struct ChannelRef(NonNull<ChannelState>);

// SAFETY: as for an `Arc<ChannelState>`, whose fields are all `Send` and `Sync`.
unsafe impl Send for ChannelRef {}
// SAFETY: as above.
unsafe impl Sync for ChannelRef {}

impl ChannelRef {
    pub(crate) fn new(
        context: Context,
        members: Members,
        rank: u32,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        let references = Word64::default();
        references.store(1, Relaxed);
        let state = ChannelState { references, context, members, rank, owner };
        Self(NonNull::from(Box::leak(Box::new(state))))
    }

    #[inline(always)]
    pub(crate) fn clone_for(&self, threads: Threads) -> Self {
        let _ = self.references.update_for(threads, Relaxed, |count| Some(count + 1));
        Self(self.0)
    }

    #[inline(always)]
    pub(super) fn drop_for(self, threads: Threads) {
        ManuallyDrop::new(self).decrement(threads);
    }

    #[inline(always)]
    fn decrement(&self, threads: Threads) {
        #[cold]
        #[inline(never)]
        fn destroy(state: NonNull<ChannelState>) {
            // SAFETY: the state came from a box, and the caller dropped its last reference.
            drop_contained(unsafe { Box::from_raw(state.as_ptr()) });
        }
        // Acquires every other holder's release, as `Arc` does.
        if self.references.update_for(threads, AcqRel, |count| Some(count - 1)) == Ok(1) {
            destroy(self.0);
        }
    }
}

impl Deref for ChannelRef {
    type Target = ChannelState;

    #[inline(always)]
    fn deref(&self) -> &ChannelState {
        // SAFETY: this reference keeps the state alive.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for ChannelRef {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.clone_for(Threads::now())
    }
}

impl Drop for ChannelRef {
    #[inline(always)]
    fn drop(&mut self) {
        self.decrement(Threads::now());
    }
}
