//! One finished request, as a status and perhaps an error.

use swath_progress::{Channel, Ending, Engine, Handle, Kind};

use super::causes::{describe, lost};
use super::record::{Completion, Record};
use super::restartable;
use super::watchdog::Watchdog;
use crate::{Error, ErrorClass, Status};

impl Completion {
    /// The status of a finished request, if that is all there is to say of it.
    ///
    /// # Safety
    /// As for [`Completion::inspect`].
    #[inline(always)]
    pub(super) unsafe fn plain_status(engine: &Engine, handle: Handle) -> Option<Status> {
        // SAFETY: the caller's promise.
        let (kind, outcome) =
            unsafe { (engine.table().kind(handle), engine.table().outcome(handle)) };
        // SAFETY: the caller's promise.
        let has_completion =
            kind == Kind::External && unsafe { restartable::of(engine, handle) }.is_none();
        (outcome.ending == Ending::Done && !has_completion).then(|| Status::of(outcome))
    }

    /// Leaves the request as it is.
    ///
    /// # Safety
    /// The caller holds `handle`, and has seen it finished.
    #[inline(never)]
    pub unsafe fn inspect(engine: &Engine, handle: Handle) -> Self {
        // SAFETY: the caller's promise.
        if let Some(record) = unsafe { Record::of(engine, handle) } {
            if let Some(work) = &record.restartable {
                // SAFETY: the caller's promise.
                let outcome = unsafe { engine.table().outcome(handle) };
                let error = outcome.ending.is_failure().then(|| work.error());
                return Self { status: Status::of(outcome), error };
            }
            let mut completion = record.completion.get().expect("it has finished").clone();
            let queried =
                record.callbacks.as_ref().and_then(|it| it.query(&mut completion.status).err());
            return Self { error: completion.error.or(queried), ..completion };
        }
        let table = engine.table();
        // SAFETY: the caller's promise.
        let (kind, operation, outcome) =
            unsafe { (table.kind(handle), table.operation(handle), table.outcome(handle)) };
        let (mut status, room) = (Status::of(outcome), operation.region.len());
        status.raw_length = outcome.length.min(room as u64);
        status.raw_cancelled = outcome.ending == Ending::Cancelled;
        let error = match outcome.ending {
            Ending::Done | Ending::Cancelled | Ending::Failed | Ending::Notice(_) => None,
            Ending::Truncated => {
                let (source, tag, length) = (outcome.source, outcome.tag, outcome.length);
                let cause = format!(
                    "the message from rank {source} with tag {tag} is truncated: \
                     it has {length} bytes, and the receive has room for {room}"
                );
                Some(Error::new(ErrorClass::Truncate, cause))
            }
            Ending::Lost(rank) => {
                status.raw_length = 0;
                let cause = lost(rank);
                Some(Error::new(cause.class(), format!("{}: {cause}", describe(kind, operation))))
            }
        };
        Self { status, error }
    }

    /// Ends the request, and tells whether it lives on as an inactive persistent one.
    ///
    /// # Safety
    /// As for [`Completion::inspect`].
    #[inline(never)]
    pub unsafe fn take(engine: &Engine, handle: Handle) -> (Self, bool) {
        // SAFETY: the caller's promise.
        let (mut completion, freed) =
            unsafe { (Self::inspect(engine, handle), Record::call_free(engine, handle)) };
        completion.error = completion.error.or(freed);
        // SAFETY: the caller's promise.
        (completion, unsafe { engine.table().retire(handle) })
    }
}

/// Returns once a request of `channel` has finished.
///
/// # Safety
/// The caller holds `handle`, which is active or finished.
#[inline(always)]
pub(crate) unsafe fn block_on(channel: &Channel, handle: Handle) {
    let (engine, table) = (channel.engine, channel.engine.table());
    let (mut waiter, mut watchdog) = (engine.waiter(), Watchdog::default());
    // SAFETY: the caller's promise.
    let peer = unsafe { table.operation(handle) }.peer;
    swath_progress::abort_on_panic(
        #[inline(always)]
        || {
            while !table.is_finished(handle) {
                waiter.poll_for(channel, handle, peer);
                if table.is_finished(handle) {
                    break;
                }
                if let Some(waited) = waiter.pause() {
                    // SAFETY: the caller's promise.
                    unsafe { watchdog.tick(engine, || std::iter::once(handle), true, waited) };
                }
            }
        },
    );
}

/// Waits for a request of `channel` and ends it. Calls no handler.
///
/// # Safety
/// The caller holds `handle`, which is active or finished.
#[inline(always)]
pub unsafe fn wait_for(channel: &Channel, handle: Handle) -> Completion {
    let engine = channel.engine;
    // SAFETY: the caller's promise, and the request has finished once `block_on` returns.
    unsafe {
        block_on(channel, handle);
        let Some(status) = Completion::plain_status(engine, handle) else {
            return Completion::take(engine, handle).0;
        };
        engine.table().retire(handle);
        Completion { status, error: None }
    }
}
