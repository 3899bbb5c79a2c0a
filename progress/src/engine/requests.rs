//! What a request's holder can do with it once it exists: start, cancel, finish or detach it.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use swath_datatype::Region;

use super::Engine;
use crate::request::{Active, ChannelRef, Ending, Handle, Kind, Location, Outcome, Phase, Table};
use crate::unwind::contain_panic;

impl Engine {
    /// Starts a persistent request.
    ///
    /// # Safety
    /// The caller holds `handle`, which is idle.
    #[inline]
    pub unsafe fn activate(&self, handle: Handle) {
        self.table.entry(handle.index()).set(handle, Phase::Active);
        // SAFETY: it has just become active, and no lane has it yet.
        let request = unsafe { Active::new(self.table, handle.index()) };
        let (lane, kind) = (self.lane_of(&request.operation().channel), request.kind());
        request.set_awaited(false);
        lane.start(request, kind);
    }

    /// The same with another tag, which is not negative.
    ///
    /// # Safety
    /// As for [`Engine::activate`].
    pub unsafe fn activate_with_tag(&self, handle: Handle, tag: i32) {
        // SAFETY: the caller's promise.
        unsafe {
            self.table.set_tag(handle, tag);
            self.activate(handle);
        }
    }

    /// Turns a claim into an active receive with the same handle.
    ///
    /// # Safety
    /// The caller holds `handle`, which is an idle claim.
    pub unsafe fn receive_claimed(&self, handle: Handle, region: Region) {
        // SAFETY: the caller's promise.
        unsafe {
            self.table.set_region(handle, region);
            self.activate(handle);
        }
    }

    /// Ends the request with `ending`, unless it has matched or finished. It must still be
    /// harvested, and another thread may be waiting for it. This runs no waker.
    ///
    /// # Safety
    /// The request was made on `channel`. If another thread may release it, the handle is recent
    /// enough for its generation to show that.
    pub unsafe fn withdraw(&self, channel: &ChannelRef, handle: Handle, ending: Ending) {
        let mut guard = self.lane_of(channel).enter();
        if matches!(ending, Ending::Lost(_)) {
            guard.poll(); // another thread may know of the departure, and not have drained yet
        }
        if self.table.phase(handle) == Phase::Active
            // SAFETY: the request is active, and we own its lane.
            && let Some(location) = unsafe { Location::of(self.table, handle.index()) }
        {
            guard.cancel(location, ending);
        }
    }

    /// Finishes an external request, or a buffered send that has been reopened. False if `handle`
    /// is neither, or is not active.
    ///
    /// # Safety
    /// As for [`Engine::withdraw`], and nothing touches the request's buffers any more.
    #[inline]
    pub unsafe fn finish_external(
        &self,
        channel: &ChannelRef,
        handle: Handle,
        outcome: Outcome,
    ) -> bool {
        let mut guard = self.lane_of(channel).enter();
        // SAFETY: an active request is live while we own its lane, which keeps no `Active` for
        // these kinds.
        let request = unsafe {
            let is_due = self.table.phase(handle) == Phase::Active
                && matches!(self.table.kind(handle), Kind::External | Kind::BufferedSend);
            is_due.then(|| Active::new(self.table, handle.index()))
        };
        request.map(|request| guard.completions.finish(request, outcome)).is_some()
    }

    /// Makes a request active that the caller will finish: a persistent external one, or a buffered
    /// send that must wait for the cancel of its copy.
    ///
    /// # Safety
    /// The caller holds `handle`, which is on no ready list. It is an idle [`Kind::External`] or a
    /// finished [`Kind::BufferedSend`].
    #[inline]
    pub unsafe fn reopen(&self, handle: Handle) {
        self.table.entry(handle.index()).set(handle, Phase::Active);
    }

    /// Gives a request up. Once it has finished, a poll calls `on_finish` and releases it.
    ///
    /// # Safety
    /// The caller holds `handle`, which is on no ready list.
    pub unsafe fn detach(&self, handle: Handle, on_finish: impl FnOnce(Handle) + Send + 'static) {
        let detached =
            Detached { table: self.table, handle, on_finish: Mutex::new(Some(on_finish)) };
        if self.table.phase(handle) == Phase::Active {
            // SAFETY: the caller's promise. If the request has finished, the waker drops here.
            unsafe { self.table.wake_on(handle, &Waker::from(Arc::new(detached))) };
        }
    }
}

/// The waker of a detached request. It does its work when it drops, which is after the finish.
struct Detached<F: FnOnce(Handle)> {
    table: &'static Table,
    handle: Handle,
    /// The mutex only makes this `Sync`.
    on_finish: Mutex<Option<F>>,
}

impl<F: FnOnce(Handle) + Send + 'static> Wake for Detached<F> {
    fn wake(self: Arc<Self>) {}
}

impl<F: FnOnce(Handle)> Drop for Detached<F> {
    fn drop(&mut self) {
        let on_finish = self.on_finish.get_mut().expect("never locked").take();
        contain_panic(|| on_finish.map(|call| call(self.handle)));
        // SAFETY: this is the request's holder, and the request has finished.
        unsafe { self.table.release(self.handle) };
    }
}
