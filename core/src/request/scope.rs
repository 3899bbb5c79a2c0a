//! Requests that borrow. The scope, which the program cannot reach or leak, outlasts them all.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use swath_progress::Handle;

use super::Completable;
use super::raw_request::{AsRawRequest, Key, List, RawRequest, engine};
use crate::buffer::{Borrowed, InFlight};
use crate::completion::{self, Mode, out_of_memory};
use crate::{Error, Result, Status};

/// Starts requests on borrowed buffers; see [`scope`].
///
/// ```no_run
/// use swath::{Communicator, Result, Scope};
///
/// fn send_rows<'s>(scope: &'s Scope<'s, '_>, world: &Communicator, rows: &'s [[f64; 8]]) -> Result<()> {
///     for (rank, row) in rows.iter().enumerate() {
///         scope.start_send(world, row, rank, 0)?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    requests: Mutex<Vec<Entry>>,
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// A request that the scope owns, and lends to a [`ScopedRequest`] until the body has ended. So the
/// scope knows what has become of it, even if that was forgotten.
#[derive(Debug)]
struct Entry(NonNull<RawRequest>);

// SAFETY: it owns the request, as a box does.
unsafe impl Send for Entry {}

impl AsRawRequest for Entry {
    fn raw(&self) -> &RawRequest {
        // SAFETY: the scope uses its entries only once the body has ended, and with it the loan.
        unsafe { self.0.as_ref() }
    }

    fn raw_mut(&mut self, _: Key) -> &mut RawRequest {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the loan has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Runs `body`, which may start requests on buffers that it borrows, and ends them all.
///
/// If `body` succeeds, the scope waits for the requests that are still active, and returns their
/// error. If it fails or panics, or one of them fails, the others are cancelled. A collective cannot
/// be, so the scope then waits until the other ranks have taken their part or have ended.
///
/// ```no_run
/// # fn main() -> swath::Result<()> {
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let (outgoing, mut incoming) = ([1.0; 64], [0.0; 64]);
/// let other = 1 - world.rank();
/// swath::scope(|scope| {
///     scope.start_receive(world, &mut incoming, other, 0)?;
///     scope.start_send(world, &outgoing, other, 0)?;
///     Ok(())
/// })
/// # }
/// ```
pub fn scope<'env, T, E: From<Error>>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T, E>,
) -> Result<T, E> {
    let scope = Scope { requests: Mutex::default(), lifetimes: PhantomData };
    let _ends_on_every_path = Guard(&scope.requests);
    let value = body(&scope)?;
    let mut requests = lock(&scope.requests);
    if requests.iter().any(|entry| entry.raw().handle.is_some()) {
        completion::all(engine(), &mut List::of(&mut requests), Mode::Wait).1.report("scope")?;
    }
    Ok(value)
}

/// A handler that panics poisons the lock, and the requests must still be ended.
fn lock(requests: &Mutex<Vec<Entry>>) -> MutexGuard<'_, Vec<Entry>> {
    requests.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends a scope's requests when it drops.
struct Guard<'scope>(&'scope Mutex<Vec<Entry>>);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let mut requests = lock(self.0);
        requests.iter().for_each(|entry| entry.raw().cancel());
        // No handler runs: the scope is failing already, and one might panic before all have ended.
        requests.iter_mut().for_each(|entry| drop(entry.raw_mut(Key).abandon()));
        for handle in requests.iter().filter_map(|entry| entry.raw().handle) {
            // SAFETY: the request is idle, and its `ScopedRequest` can no longer be used.
            unsafe { engine().table().release(handle) };
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Keeps the request that `start` makes.
    ///
    /// # Safety
    /// `start` gives up the handle. The request uses no memory of the program's but what `buffer`
    /// borrows or what is otherwise borrowed for `'scope`, and changes that only if the borrow could.
    pub(crate) unsafe fn adopt<B: Borrowed + 'scope>(
        &'scope self,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<Handle>,
    ) -> Result<ScopedRequest<'scope, B>> {
        // The entry comes first, so that nothing can fail once the request has started.
        let mut requests = lock(&self.requests);
        requests.try_reserve(1).map_err(|_| out_of_memory("another request in a scope"))?;
        let mut entry = NonNull::from(Box::leak(Box::new(RawRequest::new(None))));
        requests.push(Entry(entry));
        drop(requests);
        // SAFETY: the entry lives as long as the scope, which leaves it alone during `'scope`.
        let (raw, mut buffer) = (unsafe { entry.as_mut() }, InFlight::new(buffer));
        raw.handle = Some(start(&mut buffer)?);
        Ok(ScopedRequest { raw, buffer, scope: PhantomData })
    }
}

/// A request of a [`Scope`], with the borrow `B` that it gives back. Dropping it leaves it to the
/// scope.
///
/// ```no_run
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let (mut first, mut second) = ([0.0; 64], [0.0; 64]);
/// let total: f64 = swath::scope(|scope| {
///     let mut request = scope.start_receive_into(world, &mut first, 1, 0)?;
///     scope.start_receive(world, &mut second, 2, 0)?;
///     request.wait()?;
///     // The second receive goes on meanwhile.
///     Ok::<_, swath::Error>(request.into_buffer().iter().sum())
/// })?;
/// # Ok::<(), swath::Error>(())
/// ```
pub struct ScopedRequest<'scope, B = ()> {
    raw: &'scope mut RawRequest,
    buffer: InFlight<B>,
    scope: PhantomData<&'scope mut &'scope ()>,
}

impl<'scope, B> ScopedRequest<'scope, B> {
    /// See [`Request::wait`](super::Request::wait).
    pub fn wait(&mut self) -> Result<Status> {
        self.raw.complete("wait", Mode::Wait).map(|status| status.expect("it waited"))
    }

    /// See [`Request::test`](super::Request::test).
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.raw.complete("test", Mode::Test)
    }

    /// See [`Request::cancel`](super::Request::cancel).
    pub fn cancel(&self) {
        self.raw.cancel();
    }

    /// See [`Request::status`](super::Request::status).
    pub fn status(&self) -> Result<Status> {
        self.raw.status()
    }

    /// What it was given, unless it is active.
    pub fn buffer(&self) -> Option<&B> {
        self.raw.active().is_none().then(|| &*self.buffer)
    }

    /// Gives the borrow back. An active request is cancelled, and waited for if it has matched.
    pub fn into_buffer(self) -> B {
        self.raw.end();
        self.buffer.into_inner()
    }

    /// Leaves the borrow to the scope.
    pub(crate) fn without_buffer(self) -> ScopedRequest<'scope> {
        ScopedRequest { raw: self.raw, buffer: InFlight::new(()), scope: PhantomData }
    }
}

impl<B> Unpin for ScopedRequest<'_, B> {}

impl<B> Future for ScopedRequest<'_, B> {
    type Output = Result<Status>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Status>> {
        self.raw.poll(context)
    }
}

impl<B> Completable for ScopedRequest<'_, B> {}

impl<B> AsRawRequest for ScopedRequest<'_, B> {
    fn raw(&self) -> &RawRequest {
        self.raw
    }

    fn raw_mut(&mut self, _: Key) -> &mut RawRequest {
        self.raw
    }
}

impl<B> fmt::Debug for ScopedRequest<'_, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("ScopedRequest").field(&self.status()).finish()
    }
}
