//! The result of a request, and what the table keeps for one that the engine does not complete.

use std::sync::{Arc, OnceLock, Weak};

use swath_progress::{Engine, Handle};

use super::restartable::Restartable;
use crate::{Error, Result, Status};

/// How a request ended. A truncated receive has both a status and an error.
#[derive(Debug, Clone)]
pub struct Completion {
    pub status: Status,
    pub error: Option<Error>,
}

impl Completion {
    pub const EMPTY: Self = Self { status: Status::EMPTY, error: None };

    pub fn failed(error: Error) -> Self {
        Self { status: Status::EMPTY, error: Some(error) }
    }

    #[inline(always)]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }

    /// This status, with the first error of the two.
    pub(crate) fn and(self, other: Self) -> Self {
        Self { error: self.error.or(other.error), ..self }
    }
}

/// A generalized request's callbacks. They may call Swath.
pub trait Callbacks: Send + Sync {
    /// Fills the status of the finished request.
    fn query(&self, status: &mut Status) -> Result<()>;

    /// The request is being released.
    fn free(&self) -> Result<()>;

    fn cancel(&self, is_complete: bool) -> Result<()>;
}

/// The sends and receives that an external request is made of. It needs all of them.
pub(crate) trait Subrequests: Send + Sync {
    /// Calls `visit` with those that it is waiting for now, and releases none of them meanwhile.
    /// `visit` may fail some, but runs no waker, so it can be called under a lock that wakers take.
    fn inspect(&self, visit: &mut dyn FnMut(Handle));
}

/// The attachment of an external request.
#[derive(Default)]
pub(super) struct Record {
    pub(super) completion: OnceLock<Completion>,
    pub(super) callbacks: Option<Box<dyn Callbacks>>,
    pub(super) subrequests: OnceLock<Weak<dyn Subrequests>>,
    /// Work that can run again has this in place of a completion.
    pub(super) restartable: Option<Arc<dyn Restartable>>,
}

impl Record {
    /// `None` unless the request is external.
    ///
    /// # Safety
    /// No other thread releases the request during the call.
    pub(super) unsafe fn of(engine: &Engine, handle: Handle) -> Option<Arc<Self>> {
        // SAFETY: the caller's promise.
        unsafe { engine.table().attachment(handle) }?.downcast().ok()
    }

    /// Tells a generalized request that it is being released, and returns its error.
    ///
    /// # Safety
    /// As for [`Record::of`].
    pub(super) unsafe fn call_free(engine: &Engine, handle: Handle) -> Option<Error> {
        // SAFETY: the caller's promise.
        unsafe { Self::of(engine, handle) }?.callbacks.as_ref()?.free().err()
    }
}
