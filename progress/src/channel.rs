//! A matching context: messages meet only the receives of the channel that they were sent on.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use swath_transport::Rank;

use crate::lane::Lane;
use crate::sync::{Threads, Word64};
use crate::{Engine, LANES, Members};

/// Names a channel in the whole job: the rank that made it up, that rank's count, the lane, and
/// whether it carries collectives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Context(pub(crate) u64);

impl Context {
    /// Job ranks fit in this many bits.
    pub const RANK_BITS: u32 = 24;
    /// A rank makes up no more contexts than this.
    pub const SERIAL_LIMIT: u64 = 1 << 35;

    pub fn new(maker: Rank, serial: u64, lane: usize) -> Self {
        assert!(maker >> Self::RANK_BITS == 0 && serial < Self::SERIAL_LIMIT && lane < LANES);
        Self(u64::from(maker) << 40 | serial << 4 | (lane as u64) << 1)
    }

    /// A context on the same lane that ranks work out each alone, from a `hash` that they share.
    /// It differs from all that are made up, and from another of its kind but for a chance of 2⁻⁵⁹.
    pub fn derive(self, hash: u64) -> Self {
        Self(hash | Self::SERIAL_LIMIT << 4).on_lane(self.lane())
    }

    pub fn on_lane(self, lane: usize) -> Self {
        assert!(lane < LANES);
        Self(self.0 & !0xf | (lane as u64) << 1)
    }

    pub fn lane(self) -> usize {
        (self.0 >> 1) as usize % LANES
    }

    /// The twin that carries a communicator's collectives. Once any member is lost, its receives
    /// and its sends that need a receiver fail, whomever they name.
    pub fn for_collectives(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn is_for_collectives(self) -> bool {
        self.0 & 1 != 0
    }
}

/// A counted reference, held by the communicator and by each of its requests.
pub struct Channel(NonNull<ChannelState>);

// Aligned so that threads on different channels do not share the count's cache line.
#[repr(align(128))]
pub struct ChannelState {
    references: Word64,
    pub context: Context,
    pub members: Members,
    /// This process's position among the members.
    pub rank: u32,
    pub engine: &'static Engine,
    pub(crate) lane: &'static Lane,
    /// Whatever the layer above needs in order to report a request's failure.
    pub owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: this is an `Arc<ChannelState>`, whose fields are all `Send` and `Sync`.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub(crate) fn new(
        engine: &'static Engine,
        lane: &'static Lane,
        context: Context,
        members: Members,
        rank: u32,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        let references = Word64::default();
        references.store(1, Relaxed);
        let state = ChannelState { references, context, members, rank, engine, lane, owner };
        Self(NonNull::from(Box::leak(Box::new(state))))
    }

    #[inline(always)]
    pub(crate) fn clone_for(&self, threads: Threads) -> Self {
        let _ = self.references.update_for(threads, Relaxed, |count| Some(count + 1));
        Self(self.0)
    }

    #[inline(always)]
    pub(crate) fn drop_for(self, threads: Threads) {
        ManuallyDrop::new(self).let_go(threads);
    }

    #[inline(always)]
    fn let_go(&self, threads: Threads) {
        #[cold]
        #[inline(never)]
        fn destroy(state: NonNull<ChannelState>) {
            // SAFETY: the state came from a box, and the caller dropped its last reference.
            drop(unsafe { Box::from_raw(state.as_ptr()) });
        }
        // Acquires every other holder's release, as `Arc` does.
        if self.references.update_for(threads, AcqRel, |count| Some(count - 1)) == Ok(1) {
            destroy(self.0);
        }
    }
}

impl Deref for Channel {
    type Target = ChannelState;

    #[inline(always)]
    fn deref(&self) -> &ChannelState {
        // SAFETY: this reference keeps the state alive.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for Channel {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.clone_for(Threads::now())
    }
}

impl Drop for Channel {
    #[inline(always)]
    fn drop(&mut self) {
        self.let_go(Threads::now());
    }
}
