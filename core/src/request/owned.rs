//! A request that owns its buffer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use swath_progress::Handle;

use super::raw_request::{AsRawRequest, Key, RawRequest, engine};
use super::{Completable, Rejected};
use crate::buffer::InFlight;
use crate::completion::{Mode, free};
use crate::{AnyBuffer, Buffer, BufferMut, Result, Status};

/// A send, a receive, a file access or a collective that is under way, with its buffer.
///
/// It is *active* from its start until a wait or test completes it. Then the buffer can be used,
/// whether it succeeded or failed, and a persistent request can be started again.
///
/// A request that is unmatched when the `Universe` is dropped fails.
///
/// Dropping an active request cancels it without blocking; the buffer is freed when nothing uses
/// it any more. As a future it yields its result and its buffer, on any executor.
///
/// ```no_run
/// fn fetch(world: &swath::Communicator, from: usize) -> swath::Result<Vec<f64>> {
///     let mut request = world.start_receive(vec![0.0; 64], from, 0)?;
///     // Compute here.
///     request.wait()?;
///     Ok(request.into_buffer())
/// }
/// ```
#[must_use = "dropping a request cancels it"]
pub struct Request<B: Send + 'static = AnyBuffer> {
    pub(super) raw: RawRequest,
    /// Taken only as the request ends.
    pub(super) buffer: Option<InFlight<B>>,
}

const SPENT: &str = "the request has yielded its buffer as a future";

impl<B: Send + 'static> Request<B> {
    /// The request that `start` makes on `buffer`.
    ///
    /// # Safety
    /// `start` gives up the handle. The request uses no memory of the program's but what `buffer`
    /// owns and keeps in place, and changes that only if `B` could.
    #[inline(always)]
    pub(crate) unsafe fn adopt(
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<Handle>,
    ) -> Result<Self, Rejected<B>> {
        let mut buffer = InFlight::new(buffer);
        match start(&mut buffer) {
            Ok(handle) => Ok(Self { raw: RawRequest::new(Some(handle)), buffer: Some(buffer) }),
            Err(error) => Err(Rejected { error, value: buffer.into_inner() }),
        }
    }

    /// Waits for it to complete. An inactive request gives an empty status.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        self.raw.complete("wait", Mode::Wait).map(|status| status.expect("it waited"))
    }

    /// [`Request::wait`] as a future, which leaves the buffer in the request.
    pub async fn wait_async(&mut self) -> Result<Status> {
        std::future::poll_fn(|context| self.raw.poll(context)).await
    }

    /// Completes it if it has finished.
    #[inline]
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.raw.complete("test", Mode::Test)
    }

    /// Starts an inactive persistent request.
    pub fn start(&mut self) -> Result<()> {
        super::start_all(std::slice::from_mut(self))
    }

    /// Asks for it to end unmatched. It must still be completed, and its status then tells.
    pub fn cancel(&self) {
        self.raw.cancel();
    }

    /// Whether it has been started and not yet completed.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.raw.active().is_some()
    }

    /// What the last completion routine that covered it gave it; while it is active, an error of
    /// class `Pending`.
    #[inline]
    pub fn status(&self) -> Result<Status> {
        self.raw.status()
    }

    /// Ends the request. An active one is cancelled, and waited for if it has matched.
    ///
    /// # Panics
    /// If it has been awaited by reference, which took the buffer.
    #[inline]
    pub fn into_buffer(mut self) -> B {
        self.raw.end();
        self.buffer.take().expect(SPENT).into_inner()
    }

    /// Forgets the buffer's type, so that requests of several types fit one slice or set.
    #[inline]
    pub fn erase(self) -> Request {
        self.map(|buffer| InFlight::new(AnyBuffer::new(buffer)))
    }

    #[inline]
    fn map<C: Send + 'static>(
        mut self,
        convert: impl FnOnce(InFlight<B>) -> InFlight<C>,
    ) -> Request<C> {
        let raw = std::mem::replace(&mut self.raw, RawRequest::new(None));
        Request { raw, buffer: self.buffer.take().map(convert) }
    }

    #[inline]
    fn release(&mut self) {
        if let Some(handle) = self.raw.handle {
            self.cancel();
            self.raw.handle = None;
            // SAFETY: the handle was ours. Only a callback of C can fail this.
            let _ = unsafe { free(engine(), handle, self.buffer.take()) };
        }
    }
}

impl Request {
    /// The request with its buffer's type back, or `self` if that is not `B`.
    #[inline]
    pub fn downcast<B: Send + 'static>(self) -> Result<Request<B>, Self> {
        match self.buffer.as_deref().is_some_and(AnyBuffer::is::<B>) {
            true => {
                Ok(self
                    .map(|buffer| buffer.into_inner().downcast_in_flight().expect("just checked")))
            }
            false => Err(self),
        }
    }
}

impl<B: Buffer + Send + 'static> Request<B> {
    /// The buffer's elements, unless the request is active.
    #[inline]
    pub fn buffer(&self) -> Option<&[B::Element]> {
        self.buffer.as_deref().filter(|_| !self.is_active()).map(B::elements)
    }
}

impl<B: BufferMut + Send + 'static> Request<B> {
    /// The buffer's elements, unless the request is active.
    #[inline]
    pub fn buffer_mut(&mut self) -> Option<&mut [B::Element]> {
        let is_active = self.is_active();
        self.buffer.as_deref_mut().filter(|_| !is_active).map(B::elements_mut)
    }
}

impl<I: Send + 'static, O: Send + 'static> Request<(I, O)> {
    /// The elements of a collective's input, unless the request is active.
    #[inline]
    pub fn input_mut(&mut self) -> Option<&mut [I::Element]>
    where
        I: BufferMut,
    {
        let is_active = self.is_active();
        self.buffer.as_deref_mut().filter(|_| !is_active).map(|(input, _)| input.elements_mut())
    }

    /// The elements of a collective's output, unless the request is active.
    #[inline]
    pub fn output(&self) -> Option<&[O::Element]>
    where
        O: Buffer,
    {
        self.buffer.as_deref().filter(|_| !self.is_active()).map(|(_, output)| output.elements())
    }
}

impl<B: Send + 'static> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl<B: Send + 'static> Unpin for Request<B> {}

impl<B: Send + 'static> Future for Request<B> {
    type Output = (Result<Status>, B);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.raw.poll(context));
        let spent = Self { raw: RawRequest::new(None), buffer: None };
        Poll::Ready((result, std::mem::replace(&mut *self, spent).into_buffer()))
    }
}

impl<B: Send + 'static> Completable for Request<B> {}

impl<B: Send + 'static> AsRawRequest for Request<B> {
    #[inline(always)]
    fn raw(&self) -> &RawRequest {
        &self.raw
    }

    #[inline(always)]
    fn raw_mut(&mut self, _: Key) -> &mut RawRequest {
        &mut self.raw
    }
}

impl<B: Send + 'static> fmt::Debug for Request<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Request").field(&self.status()).finish()
    }
}
