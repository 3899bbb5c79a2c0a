//! A communicator's context for collectives: their channel, their order and their tags.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use swath_datatype::{Basic, Operation, Predefined, Type};
use swath_progress::{Channel, Context, Handle};

use super::blocking::Blocking;
use super::buffer::{Buffer, Operands};
use super::call::Collective;
use super::error_state::ErrorState;
use super::host_map::HostMap;
use super::lock::Flag;
use super::messages::TaggedChannel;
use super::plan::Place;
use super::request::{Planned, Recycler};
use super::schedule::Schedule;
use crate::error::{Error, ErrorClass, Result};

/// Every member calls the same collectives in the same order. So each can count its calls, and use
/// the count as a tag that keeps one collective's messages apart from another's.
pub struct CollectiveContext {
    channel: Channel,
    hosts: Option<Arc<HostMap>>,
    /// A [`ContextGuard`] exists.
    is_entered: Flag,
    /// Only the holder of the guard uses it.
    calls: AtomicU32,
    /// The same for the count of persistent collectives.
    prepared: AtomicU64,
    /// Whether any member shares its core. The first blocking call that needs to know finds out.
    is_oversubscribed: OnceLock<bool>,
    recycler: Recycler,
}

impl CollectiveContext {
    /// `hosts` is that of the channel's members.
    pub fn new(channel: Channel, hosts: Option<Arc<HostMap>>) -> Self {
        let (is_entered, calls, prepared, is_oversubscribed, recycler) = Default::default();
        Self { channel, hosts, is_entered, calls, prepared, is_oversubscribed, recycler }
    }

    pub(crate) fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Fails if another call is inside. The two would have no order for the ranks to agree on.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<ContextGuard<'_>> {
        if self.is_entered.try_set() { Ok(ContextGuard(self)) } else { Err(overlapping_calls()) }
    }

    /// Starts `call` as a request of the context's own channel.
    ///
    /// # Safety
    /// The call's buffers and operands stay valid until the request has finished.
    pub unsafe fn start(&self, call: &Collective) -> Result<Handle> {
        // SAFETY: the caller's promise.
        unsafe { self.enter()?.start(call, None, &self.channel) }
    }
}

/// A context on the lane of `base`, which every rank that gives the same `purpose` derives alone.
/// They all run one build of Swath, and so hash alike.
pub(crate) fn derived_context(base: Context, purpose: impl Hash) -> Context {
    let mut hasher = DefaultHasher::new();
    (base, purpose).hash(&mut hasher);
    base.derive(hasher.finish())
}

#[cold]
fn overlapping_calls() -> Error {
    let cause = "this rank is already inside a collective on this communicator: \
                 give each thread a duplicate of its own";
    Error::new(ErrorClass::Other, cause)
}

/// The sole right to call collectives on a context. A call that consists of several collectives
/// holds one guard throughout.
///
/// Where a method is given a `fault`, this rank has already failed. It touches no buffer, and takes
/// part only so that the other ranks fail too and do not wait for it.
pub(crate) struct ContextGuard<'a>(&'a CollectiveContext);

impl ContextGuard<'_> {
    pub(crate) fn channel(&self) -> &Channel {
        &self.0.channel
    }

    /// Runs `call` to its end.
    ///
    /// # Safety
    /// The call's buffers and operands are valid, as their types ask.
    #[inline(always)]
    pub(crate) unsafe fn run(&self, call: &Collective, fault: Option<Error>) -> Result<()> {
        let mut place = self.place();
        call.check(place.rank, place.size)?;
        if call.may_prefer_star(place.size, self.hosts()) {
            let known = self.0.is_oversubscribed.get().copied();
            place.is_oversubscribed = known.unwrap_or_else(|| self.agree_on_oversubscription());
        }
        // SAFETY: the caller's promise, and the call has been checked.
        unsafe { self.run_checked(call, place, fault) }
    }

    /// Starts `call` as a request of `owner`, whose error handler gets its failure.
    ///
    /// # Safety
    /// The memory of the call's buffers stays valid until the request has finished.
    pub(crate) unsafe fn start(
        self,
        call: &Collective,
        fault: Option<Error>,
        owner: &Channel,
    ) -> Result<Handle> {
        let (context, place) = (self.0, self.place());
        call.check(place.rank, place.size)?;
        // SAFETY: the caller's promise, and the call has been checked.
        let launched = unsafe {
            let schedule =
                Schedule::record(call, place, self.hosts(), ErrorState::new(fault), None);
            let tag = || self.next_tag(call).tag;
            context.recycler.launch((&context.channel, owner), schedule, tag)
        }?;
        // The collective now has its place in the order.
        drop(self);
        Ok(context.recycler.start(launched))
    }

    /// Plans `call` for a persistent request. Ranks may start those in different orders, so
    /// each gets a context of its own.
    ///
    /// # Safety
    /// The memory of the call's buffers is valid whenever the request is active.
    pub(crate) unsafe fn plan(self, call: &Collective, fault: Option<Error>) -> Result<Planned> {
        // Finding that out would take messages, so it counts only if a blocking call has.
        let is_oversubscribed = self.0.is_oversubscribed.get() == Some(&true);
        let (place, shared) = (Place { is_oversubscribed, ..self.place() }, self.channel());
        call.check(place.rank, place.size)?;
        let serial = self.0.prepared.fetch_add(1, Relaxed);
        let context = derived_context(shared.context, ("persistent", serial)).for_collectives();
        let (members, owner) = (shared.members.clone(), shared.owner.clone());
        let channel = shared.engine.channel(context, members, shared.rank, owner)?;
        let (errors, is_near) =
            (ErrorState::new(fault), |rank: usize| channel.shares_memory_with(rank as u32));
        // SAFETY: the caller's promise, and the call has been checked.
        let schedule =
            unsafe { Schedule::record(call, place, self.hosts(), errors, Some(&is_near)) };
        Ok(Planned { schedule, channel })
    }

    /// # Safety
    /// As for [`Blocking::run`].
    #[inline(never)]
    unsafe fn run_checked(
        &self,
        call: &Collective,
        place: Place,
        fault: Option<Error>,
    ) -> Result<()> {
        let messages = self.next_tag(call);
        // SAFETY: the caller's promise.
        unsafe { Blocking::run(call, messages, place, self.hosts(), ErrorState::new(fault)) }
    }

    #[inline]
    fn hosts(&self) -> Option<&HostMap> {
        self.0.hosts.as_deref()
    }

    #[inline]
    fn place(&self) -> Place {
        let channel = self.channel();
        let (rank, size) = (channel.rank as usize, channel.members.count() as usize);
        Place { rank, size, is_oversubscribed: false }
    }

    #[inline]
    fn next_tag(&self, call: &Collective) -> TaggedChannel<'_> {
        let count = self.0.calls.load(Relaxed);
        self.0.calls.store(count.wrapping_add(call.phases()), Relaxed);
        TaggedChannel { channel: self.channel(), tag: count as i32 & i32::MAX }
    }

    /// If this fails, a member is lost, and the call that follows fails for the same reason.
    #[cold]
    fn agree_on_oversubscription(&self) -> bool {
        let (mut flag, byte) = (u8::from(self.channel().engine.is_crowded), Type::basic(Basic::U8));
        let any = Operation::predefined(Predefined::Max).bind(&byte).expect("bytes have a maximum");
        let output = &raw mut flag;
        // SAFETY: the flag outlives the collective, and an all-reduce has nothing to check.
        let agreed = unsafe {
            let input = Buffer::new(output, 1, &byte).expect("one byte fits");
            let call = Collective::AllReduce(Operands { input, output, reducer: &any });
            self.run_checked(&call, self.place(), None)
        };
        *self.0.is_oversubscribed.get_or_init(|| agreed.is_ok() && flag != 0)
    }
}

impl Drop for ContextGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_entered.clear();
    }
}
