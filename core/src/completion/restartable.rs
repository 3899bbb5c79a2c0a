//! External requests whose work can run again: persistent ones, and nonblocking collectives.

use std::any::Any;
use std::sync::atomic::{Ordering::Acquire, fence};
use std::sync::{Arc, OnceLock, Weak};

use swath_progress::{Channel, Engine, Handle, Kind};

use super::causes::refused;
use super::record::{Record, Subrequests};
use crate::{Error, Result};

/// The work of such a request. It ends each run with `Engine::finish_external`, whose
/// outcome is the request's status.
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
    channel.prepare_external(Reusable::new(work).0).map_err(refused)
}

/// The record of one request after another, none of them persistent.
pub(crate) struct Reusable(Arc<Record>);

impl Reusable {
    pub(crate) fn new(work: Arc<dyn Restartable>) -> Self {
        let subrequests: Weak<dyn Restartable> = Arc::downgrade(&work);
        let subrequests = OnceLock::from(subrequests as Weak<dyn Subrequests>);
        Self(Arc::new(Record { subrequests, restartable: Some(work), ..Record::default() }))
    }

    /// Whether its last request has been released.
    #[inline(always)]
    pub(crate) fn is_unused(&self) -> bool {
        let is_unused = Arc::strong_count(&self.0) == 1;
        fence(Acquire); // of the drop that lowered the count
        is_unused
    }

    /// An active request, for [`Restartable::start`].
    #[inline(always)]
    pub(crate) fn start(&self, channel: &Channel) -> Result<Handle> {
        channel.start_external(self.0.clone()).map_err(refused)
    }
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
