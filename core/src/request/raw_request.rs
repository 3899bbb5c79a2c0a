//! What every Rust request has, whoever owns its buffer: the handle, and how it last ended.

use std::task::{Context, Poll};

use swath_progress::{Engine, Handle, Phase};

use crate::completion::{self, Completion, ErrorSummary, Listed, Mode, Requests};
use crate::instance::runtime::{Runtime, check_running};
use crate::{Error, ErrorClass, Result, Status};

#[inline(always)]
pub(super) fn engine() -> &'static Engine {
    Runtime::get().engine
}

mod sealed {
    use super::{Completion, Handle};

    #[derive(Debug)]
    pub struct RawRequest {
        /// `None` once the request is gone from the table.
        pub(in crate::request) handle: Option<Handle>,
        pub(in crate::request) last: Completion,
    }

    /// A bound on `Completable` brings the methods below into scope in any crate, and swapping
    /// two of them would part requests from their buffers. Only this crate can name the key.
    pub struct Key;

    pub trait AsRawRequest {
        fn raw(&self) -> &RawRequest;
        fn raw_mut(&mut self, _: Key) -> &mut RawRequest;
    }
}

pub(super) use sealed::{AsRawRequest, Key, RawRequest};

/// What the completion routines take: a [`Request`](crate::Request), a
/// [`ScopedRequest`](crate::ScopedRequest), or `&mut dyn Completable` to mix their types.
///
/// ```no_run
/// fn finish_both(first: &mut dyn swath::Completable, second: &mut swath::Request) -> swath::Result<()> {
///     swath::wait_all(&mut [first, second])
/// }
/// ```
pub trait Completable: AsRawRequest {}

impl<R: Completable + ?Sized> Completable for &mut R {}

impl<R: Completable + ?Sized> AsRawRequest for &mut R {
    #[inline(always)]
    fn raw(&self) -> &RawRequest {
        R::raw(self)
    }

    #[inline(always)]
    fn raw_mut(&mut self, _: Key) -> &mut RawRequest {
        R::raw_mut(self, Key)
    }
}

impl AsRawRequest for RawRequest {
    #[inline(always)]
    fn raw(&self) -> &RawRequest {
        self
    }

    #[inline(always)]
    fn raw_mut(&mut self, _: Key) -> &mut RawRequest {
        self
    }
}

impl RawRequest {
    #[inline(always)]
    pub(super) fn new(handle: Option<Handle>) -> Self {
        Self { handle, last: Completion::EMPTY }
    }

    /// The handle, from the request's start until it has been completed.
    #[inline(always)]
    pub(super) fn active(&self) -> Option<Handle> {
        self.handle.filter(|&handle| engine().table().phase(handle) != Phase::Idle)
    }

    #[inline]
    pub(super) fn status(&self) -> Result<Status> {
        let status = match self.active() {
            Some(_) => Err(Error::new(ErrorClass::Pending, "the request has not been completed")),
            None => self.last.clone().into_result(),
        };
        status.map_err(|error| error.in_call("status"))
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, routine: &str, mode: Mode) -> Result<Option<Status>> {
        let (is_complete, errors) =
            completion::one(engine(), &mut List::of(std::slice::from_mut(self)), mode);
        self.report(routine, errors)?;
        Ok(is_complete.then_some(self.last.status))
    }

    /// For a routine that returns the request's own error. The request keeps it even if the
    /// handler panics.
    #[inline(always)]
    pub(super) fn report(&mut self, routine: &str, errors: ErrorSummary) -> Result<()> {
        if let Some(error) = errors.first() {
            self.last.error = Some(error.clone());
        }
        errors.report(routine)
    }

    /// Cancels it, and waits until the engine has let its buffer go. Calls no handler.
    pub(super) fn abandon(&mut self) -> ErrorSummary {
        self.cancel();
        completion::one(engine(), &mut List::of(std::slice::from_mut(self)), Mode::Wait).1
    }

    /// Makes it inactive, so that its buffer can be given back.
    #[inline]
    pub(super) fn end(&mut self) {
        if self.active().is_some() {
            let errors = self.abandon();
            // Being ended by finalizing is as good as the cancel that was asked for.
            if check_running().is_ok() {
                let _ = errors.report("into_buffer");
            }
        }
    }

    pub(super) fn cancel(&self) {
        if let Some(handle) = self.active() {
            // SAFETY: releasing it takes `&mut self`. Only a callback of C can fail a cancel.
            let _ = unsafe { completion::cancel(engine(), handle, || {}) };
        }
    }

    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Status>> {
        let (runtime, table) = (Runtime::get(), engine().table());
        if let Some(handle) = self.active().filter(|&handle| !table.is_finished(handle)) {
            // SAFETY: the request holds the handle.
            runtime.engine.poll_among(unsafe { table.lane(handle) });
            // SAFETY: the request holds the handle, which is active or finished.
            if unsafe { table.wake_on(handle, context.waker()) } {
                return runtime
                    .start_progress_thread()
                    .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending);
            }
        }
        // SAFETY: the request holds the handle.
        if let Some(outcome) = self.handle.and_then(|handle| unsafe { table.take_plain(handle) }) {
            *self = Self {
                handle: None,
                last: Completion { status: Status::of(outcome), error: None },
            };
            return Poll::Ready(Ok(self.last.status));
        }
        Poll::Ready(self.complete("await", Mode::Wait).map(|_| self.last.status))
    }
}

/// A slice of requests as the completion routines see it. Each request is its own output.
pub(super) struct List<'a, R> {
    requests: &'a mut [R],
    /// For the routines that report some requests: which those are.
    indices: Option<&'a mut Vec<usize>>,
}

impl<'a, R: AsRawRequest> List<'a, R> {
    #[inline(always)]
    pub(super) fn of(requests: &'a mut [R]) -> Self {
        Self { requests, indices: None }
    }

    pub(super) fn reporting(requests: &'a mut [R], indices: &'a mut Vec<usize>) -> Self {
        indices.clear();
        Self { requests, indices: Some(indices) }
    }
}

// SAFETY: a request holds its handle, and the list borrows the requests exclusively.
unsafe impl<R: AsRawRequest> Requests for List<'_, R> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.requests.len()
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Listed {
        self.requests[index].raw().handle.map_or(Listed::Null, Listed::Handle)
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.requests.as_ptr().addr()
    }

    #[inline(always)]
    fn clear(&mut self, index: usize) {
        self.requests[index].raw_mut(Key).handle = None;
    }

    #[inline(always)]
    fn set_status(&mut self, _: usize, index: usize, status: Status) {
        self.requests[index].raw_mut(Key).last = Completion { status, error: None };
    }

    #[inline(always)]
    fn set_empty(&mut self, output: usize, is_per_request: bool) {
        if is_per_request {
            self.set_status(output, output, Status::EMPTY);
        }
    }

    fn set_error(&mut self, output: usize, error: Option<&Error>) {
        let index = self.indices.as_ref().map_or(output, |indices| indices[output]);
        self.requests[index].raw_mut(Key).last.error = error.cloned();
    }

    #[inline(always)]
    fn keep_index(&mut self, _: usize, index: usize) {
        self.indices.iter_mut().for_each(|indices| indices.push(index));
    }

    #[inline(always)]
    fn kept_index(&self, output: usize) -> usize {
        self.indices.as_ref().map_or(output, |indices| indices[output])
    }
}
