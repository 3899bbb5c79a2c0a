//! A set of requests that is harvested at a cost that follows what finished.

use std::cell::RefCell;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;
use rustix::event::{EventfdFlags, eventfd};
use slab::Slab;
use swath_progress::Handle;

use super::raw_request::{RawRequest, engine};
use super::{Rejected, Request};
use crate::buffer::InFlight;
use crate::completion::{Completion, Queue, reserve_token};
use crate::instance::runtime::Runtime;
use crate::{AnyBuffer, Error, ErrorClass, Result, Status};

/// Active requests, each with a token of the caller's. Harvesting costs the same whether 64 or a
/// million are pending.
///
/// With the default `B`, [erased](Request::erase) requests of any element types, file accesses
/// and collectives stand together. Dropping the set drops its requests.
///
/// As a `Stream` it yields each batch, and ends when it is empty and has no [`Inserter`].
///
/// ```no_run
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let (mut pending, mut completed) = (swath::RequestSet::new(), Vec::new());
/// for rank in 1..world.size() {
///     pending.insert(rank, world.start_receive(vec![0.0], rank, 0)?)?;
/// }
/// while pending.wait_some(&mut completed)?.is_some() {
///     for (rank, request) in completed.drain(..) {
///         println!("rank {rank} sent {:?}", request.into_buffer());
///     }
/// }
/// # Ok::<(), swath::Error>(())
/// ```
pub struct RequestSet<K, B: Send + 'static = AnyBuffer> {
    /// Made with the first request, when Swath has certainly started.
    queue: Option<Queue>,
    held: RefCell<Held<K, B>>,
    doorbell: Option<Arc<Doorbell>>,
}

struct Held<K, B: Send + 'static> {
    entries: Slab<(K, InFlight<B>, Handle)>,
    inbox: Option<Inbox<K, B>>,
}

struct Inbox<K, B: Send + 'static> {
    arrivals: Receiver<WithToken<K, B>>,
    /// Weak, so that the channel closes with the last inserter.
    sender: std::sync::Weak<Sender<WithToken<K, B>>>,
    harvester: Arc<AtomicWaker>,
}

/// Adds requests to a [`RequestSet`] from other threads or tasks, also while that is waited on.
///
/// ```no_run
/// # let universe = swath::init()?;
/// let (mut set, world) = (swath::RequestSet::new(), universe.world().clone());
/// let inserter = set.inserter()?;
/// std::thread::spawn(move || -> swath::Result<()> {
///     Ok(inserter.insert("reply", world.start_receive(vec![0_u8; 64], 1, 0)?)?)
/// });
/// set.wait_some(&mut Vec::new())?;
/// # Ok::<(), swath::Error>(())
/// ```
pub struct Inserter<K, B: Send + 'static = AnyBuffer> {
    /// Taken only in `drop`.
    sender: Option<Arc<Sender<WithToken<K, B>>>>,
    harvester: Arc<AtomicWaker>,
}

type WithToken<K, B> = (K, Request<B>);
type Insertion<K, B> = Result<(), Rejected<WithToken<K, B>>>;

fn inactive() -> Error {
    Error::new(ErrorClass::Request, "only an active request can join a set")
        .in_call("RequestSet::insert")
}

impl<K, B: Send + 'static> Held<K, B> {
    #[inline(always)]
    fn hold(&mut self, queue: &Queue, token: K, mut request: Request<B>) {
        let (handle, buffer) =
            request.raw.handle.take().zip(request.buffer.take()).expect("it is active");
        // SAFETY: the handle was the request's, and is now the queue's alone. The set's drop
        // empties the queue.
        unsafe { queue.add(handle, self.entries.insert((token, buffer, handle)) as u32) };
    }

    #[inline(always)]
    fn hand_back(
        &mut self,
        number: u32,
        handle: Option<Handle>,
        status: Status,
    ) -> (K, Request<B>) {
        let (token, buffer, _) = self.entries.remove(number as usize);
        let raw = RawRequest { handle, last: Completion { status, error: None } };
        (token, Request { raw, buffer: Some(buffer) })
    }

    /// Takes in what inserters have sent, and tells whether anything can still finish.
    #[inline(always)]
    fn refresh(&mut self, queue: &Queue) -> bool {
        while let Some(inbox) = &self.inbox {
            match inbox.arrivals.try_recv() {
                Ok((token, request)) => self.hold(queue, token, request),
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Disconnected) => self.inbox = None,
            }
        }
        !self.entries.is_empty()
    }
}

impl<K, B: Send + 'static> RequestSet<K, B> {
    /// An empty set.
    pub fn new() -> Self {
        Self {
            queue: None,
            held: RefCell::new(Held { entries: Slab::new(), inbox: None }),
            doorbell: None,
        }
    }

    #[inline(always)]
    fn open(&mut self) -> Result<(&Queue, &mut Held<K, B>)> {
        if self.queue.is_none() {
            let unstarted = || Error::new(ErrorClass::Other, "Swath has not been started");
            self.queue = Some(Queue::new(Runtime::started().ok_or_else(unstarted)?.engine)?);
        }
        Ok((self.queue.as_ref().expect("just made"), self.held.get_mut()))
    }

    /// How many requests it holds. Those from an [`Inserter`] count from the next harvest on.
    pub fn len(&self) -> usize {
        self.held.borrow().entries.len()
    }

    /// Whether [`RequestSet::len`] is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an active request, which comes back with `token` once it has completed.
    #[inline]
    pub fn insert(&mut self, token: K, request: Request<B>) -> Insertion<K, B> {
        let opened = if request.is_active() { self.open() } else { Err(inactive()) };
        match opened
            .and_then(|(queue, held)| reserve_token(&mut held.entries).map(|()| (queue, held)))
        {
            Ok((queue, held)) => held.hold(queue, token, request),
            Err(error) => return Err(Rejected { error, value: (token, request) }),
        }
        Ok(())
    }

    /// A handle for other threads. While one exists, waiting on an empty set blocks.
    pub fn inserter(&mut self) -> Result<Inserter<K, B>> {
        let (queue, held) = self.open()?;
        loop {
            held.refresh(queue);
            let Some(inbox) = &held.inbox else { break };
            if let sender @ Some(_) = inbox.sender.upgrade() {
                return Ok(Inserter { sender, harvester: inbox.harvester.clone() });
            }
        }
        let (sender, arrivals) = channel();
        let (sender, harvester) = (Arc::new(sender), Arc::<AtomicWaker>::default());
        held.inbox =
            Some(Inbox { arrivals, sender: Arc::downgrade(&sender), harvester: harvester.clone() });
        self.rearm_doorbell(false);
        Ok(Inserter { sender: Some(sender), harvester })
    }

    /// Waits until some requests have finished, and appends all of those to `completed`, in the
    /// order they finished. Returns how many, or `None` if the set is empty.
    ///
    /// If any of them failed, the error has class `InStatus`, `completed` is filled all the same,
    /// and each request's [`status`](Request::status) tells.
    #[inline]
    pub fn wait_some(&mut self, completed: &mut Vec<(K, Request<B>)>) -> Result<Option<usize>> {
        self.harvest("wait_some", true, completed)
    }

    /// [`RequestSet::wait_some`] without the waiting: it may return zero.
    #[inline]
    pub fn test_some(&mut self, completed: &mut Vec<(K, Request<B>)>) -> Result<Option<usize>> {
        self.harvest("test_some", false, completed)
    }

    #[inline(always)]
    fn harvest(
        &mut self,
        routine: &str,
        blocks: bool,
        completed: &mut Vec<(K, Request<B>)>,
    ) -> Result<Option<usize>> {
        let (Some(queue), held, first) = (&self.queue, &self.held, completed.len()) else {
            return Ok(None);
        };
        let mut is_live = held.borrow_mut().refresh(queue);
        let may_block = || {
            is_live = held.borrow_mut().refresh(queue);
            blocks && is_live
        };
        let deliver = |number, status, handle| {
            completed.push(held.borrow_mut().hand_back(number, handle, status))
        };
        // SAFETY: `self` is borrowed exclusively.
        let (count, mut errors) = unsafe { queue.harvest(usize::MAX, may_block, deliver) };
        errors.write_to_statuses(count, |at, error| {
            completed[first + at].1.raw.last.error = error.cloned()
        });
        let harvested = (is_live || count > 0).then_some(count);
        self.rearm_doorbell(harvested.is_none());
        errors.report(routine).map(|()| harvested)
    }

    /// Cancels the requests whose tokens `is_chosen` picks; they must still be harvested.
    /// Unlike harvesting, this looks at every request of the set.
    pub fn cancel_where(&mut self, mut is_chosen: impl FnMut(&K) -> bool) {
        let (Some(queue), held) = (&self.queue, self.held.get_mut()) else { return };
        held.refresh(queue);
        let chosen = held.entries.iter().filter(|(_, (token, ..))| is_chosen(token));
        chosen.for_each(|(_, &(.., handle))| RawRequest::new(Some(handle)).cancel());
    }

    /// A descriptor that is readable when [`RequestSet::test_some`] may find something, or that the
    /// set has become empty, for an event loop to sleep on beside its own. This starts the
    /// progress thread.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        if self.doorbell.is_none() {
            self.open()?;
            Runtime::get().start_progress_thread()?;
            let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
            self.doorbell = Some(Arc::new(Doorbell(descriptor.map_err(std::io::Error::from)?)));
            self.rearm_doorbell(false);
        }
        Ok(self.doorbell.as_ref().expect("just made").0.as_fd())
    }

    /// The end of the set rings too, until a harvest has reported it.
    #[inline(always)]
    fn rearm_doorbell(&mut self, is_end_reported: bool) {
        if let Some(doorbell) = &self.doorbell {
            let _ = rustix::io::read(&doorbell.0, &mut [0; 8]);
            let waker = Waker::from(doorbell.clone());
            let is_quiet = self.wake_on_change(&waker);
            let has_ended = self.is_empty() && self.held.get_mut().inbox.is_none();
            if !is_quiet || has_ended && !is_end_reported {
                waker.wake();
            }
        }
    }

    /// False if there is something to harvest already.
    fn wake_on_change(&mut self, waker: &Waker) -> bool {
        let (Some(queue), held) = (&self.queue, self.held.get_mut()) else { return true };
        held.inbox.iter().for_each(|inbox| inbox.harvester.register(waker));
        held.refresh(queue);
        queue.wake_on_ready(waker)
    }
}

struct Doorbell(OwnedFd);

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl<K, B: Send + 'static> futures_core::Stream for RequestSet<K, B> {
    type Item = Vec<(K, Request<B>)>;

    /// # Panics
    /// If the progress thread cannot be started.
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let (mut batch, mut is_registered) = (Vec::new(), false);
        loop {
            match self.harvest("poll_next", false, &mut batch) {
                Ok(None) => return Poll::Ready(None),
                Ok(Some(0)) => {}
                Ok(Some(_)) | Err(_) => return Poll::Ready(Some(batch)),
            }
            // The second look notices that the last inserter went before the waker was in place.
            if self.wake_on_change(context.waker()) && std::mem::replace(&mut is_registered, true) {
                Runtime::get().start_progress_thread().unwrap_or_else(|error| panic!("{error}"));
                return Poll::Pending;
            }
        }
    }
}

impl<K, B: Send + 'static> Unpin for RequestSet<K, B> {}

impl<K, B: Send + 'static> Default for RequestSet<K, B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, B: Send + 'static> Drop for RequestSet<K, B> {
    fn drop(&mut self) {
        let (Some(queue), held) = (&mut self.queue, self.held.get_mut()) else { return };
        // SAFETY: the set has one entry for each request of the queue.
        unsafe { queue.remove_all(held.entries.iter().map(|(_, &(.., handle))| handle)) };
        let request = |handle, buffer| Request { raw: RawRequest::new(Some(handle)), buffer };
        // All become requests before any token drops, because that may panic.
        let all =
            held.entries.drain().map(|(token, it, handle)| (token, request(handle, Some(it))));
        drop(all.collect::<Vec<_>>());
    }
}

impl<K, B: Send + 'static> fmt::Debug for RequestSet<K, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RequestSet").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl<K, B: Send + 'static> Inserter<K, B> {
    /// See [`RequestSet::insert`]. It also fails if the set has been dropped.
    pub fn insert(&self, token: K, request: Request<B>) -> Insertion<K, B> {
        if !request.is_active() {
            return Err(Rejected { error: inactive(), value: (token, request) });
        }
        let sent = self.sender.as_ref().expect("present until dropped").send((token, request));
        self.wake_harvester();
        let dropped = || Error::new(ErrorClass::Request, "the set has been dropped");
        sent.map_err(|returned| Rejected { error: dropped(), value: returned.0 })
    }

    fn wake_harvester(&self) {
        self.harvester.wake();
        engine().wake_waiters();
    }
}

impl<K, B: Send + 'static> Clone for Inserter<K, B> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), harvester: self.harvester.clone() }
    }
}

impl<K, B: Send + 'static> Drop for Inserter<K, B> {
    fn drop(&mut self) {
        self.sender = None;
        self.wake_harvester();
    }
}
