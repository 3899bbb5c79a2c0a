//! Persistent requests that something other than the engine runs.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use swath_progress::{Channel, Engine, Handle, Kind};

use super::causes::refused;
use super::record::{Record, Subrequests};
use crate::{Error, Result};

/// The work of a persistent external request. It ends each run with `Engine::finish_external`, whose
/// outcome is the request's status. It is dropped with the request.
pub(crate) trait Restartable: Subrequests + Any {
    /// Begins a run. If it `is_sole`, the program has started no other request with it.
    ///
    /// # Safety
    /// `handle` is its request, which has just become active.
    unsafe fn start(&self, handle: Handle, is_sole: bool);

    /// A wait for this request alone is about to poll, and offers to do its work directly.
    ///
    /// # Safety
    /// The caller holds the request, which has been started.
    unsafe fn advance(&self) {}

    /// Why the last run ended with `Ending::Failed`.
    fn error(&self) -> Error;
}

/// An inactive request whose errors go to the handler of `channel`'s owner.
pub(crate) fn prepare(channel: &Channel, work: Arc<dyn Restartable>) -> Result<Handle> {
    let subrequests: Weak<dyn Restartable> = Arc::downgrade(&work);
    let subrequests = OnceLock::from(subrequests as Weak<dyn Subrequests>);
    let record = Record { subrequests, restartable: Some(work), ..Record::default() };
    channel.prepare_external(Arc::new(record)).map_err(refused)
}

/// `None` for any other kind of request.
///
/// # Safety
/// The request is live, and is not released while the result is in use.
#[inline(always)]
pub(crate) unsafe fn of(engine: &Engine, handle: Handle) -> Option<&dyn Restartable> {
    // SAFETY: the caller's promise.
    let attachment = unsafe {
        (engine.table().kind(handle) == Kind::External).then_some(())?;
        engine.table().borrow_attachment(handle)
    };
    attachment.downcast_ref::<Record>()?.restartable.as_deref()
}
