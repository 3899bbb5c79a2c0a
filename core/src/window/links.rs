//! An origin's links to its targets. One exists only while it is in use, so a window keeps nothing
//! for the ranks that it has finished with.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Wake, Waker};

use swath_progress::{Channel, Ending, Handle, Phase};

use super::batch::{Operation, SharedRequest, Work};
use super::link::{Link, Stage, Urgency};
use crate::completion::external::Subrequests;
use crate::completion::watchdog::Liveness;
use crate::error::Result;

/// So many links stay when they are idle, which spares a run of short epochs their allocations.
const KEPT_LINKS: usize = 8;
/// An operation waits for those before it once this many have found no room in a batch.
const QUEUE_LIMIT: usize = 4096;

pub(super) struct Links {
    channel: Channel,
    state: Mutex<State>,
    /// False while every link is known to be idle, which spares a flush the lock.
    is_in_use: AtomicBool,
}

#[derive(Default)]
struct State {
    by_target: BTreeMap<u32, Link>,
    next_number: u64,
}

/// The operations on some targets that had been issued at some moment, on their way to a stage.
pub(super) struct Flush {
    /// Those that are known to be done are left out.
    targets: RangeInclusive<u32>,
    stage: Stage,
    before: u64,
    pub(super) result: Result<()>,
}

impl Links {
    pub(super) fn new(channel: Channel) -> Arc<Self> {
        Arc::new(Self { channel, state: Mutex::default(), is_in_use: false.into() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    /// Queues work for another rank. True if the caller should now [`Links::wait_for_room`].
    #[inline(always)]
    pub(super) fn issue(
        self: &Arc<Self>,
        target: u32,
        work: Work,
        request: Option<Arc<SharedRequest>>,
    ) -> bool {
        let State { by_target, next_number } = &mut *self.state();
        self.is_in_use.store(true, Relaxed);
        let link = by_target.entry(target).or_insert_with(|| {
            Link::new(
                target,
                Waker::from(Arc::new(OnReply { links: Arc::downgrade(self), target })),
            )
        });
        let urgency = match work {
            Work::Control(_) | Work::Check(..) => Urgency::Now,
            _ if request.is_some() => Urgency::Soon,
            _ => Urgency::Later,
        };
        link.push(&self.channel, Operation { number: *next_number, work, request });
        *next_number += 1;
        link.advance(&self.channel, urgency);
        link.backlog() > QUEUE_LIMIT
    }

    pub(super) fn wait_for_room(&self, target: u32) {
        let has_room = |link: &Link| link.backlog() <= QUEUE_LIMIT / 2;
        self.wait_until(|| self.state().by_target.get(&target).is_none_or(has_room), || {});
    }

    pub(super) fn start_flush(&self, targets: RangeInclusive<u32>, stage: Stage) -> Flush {
        let urgency = if stage == Stage::Local { Urgency::Soon } else { Urgency::Now };
        let State { by_target, next_number } = &mut *self.state();
        for (_, link) in by_target.range_mut(targets.clone()) {
            if stage == Stage::Remote
                && let Some(work) = link.read_behind_puts()
            {
                link.push(&self.channel, Operation { number: *next_number, work, request: None });
                *next_number += 1;
            }
            link.advance(&self.channel, urgency);
        }
        Flush { targets, stage, before: *next_number, result: Ok(()) }
    }

    /// Whether the flush is over. Its result takes the errors of the targets that are done.
    pub(super) fn is_over(&self, flush: &mut Flush) -> bool {
        let by_target = &mut self.state().by_target;
        while !flush.targets.is_empty()
            && let Some((&target, link)) = by_target.range_mut(flush.targets.clone()).next()
        {
            if !link.has_reached(flush.stage, flush.before) {
                return false;
            }
            if let Some(error) = link.error.take().filter(|_| flush.result.is_ok()) {
                flush.result = Err(error);
            }
            if link.is_idle() && by_target.len() > KEPT_LINKS {
                by_target.remove(&target);
            }
            flush.targets = target + 1..=*flush.targets.end();
        }
        if by_target.values().all(Link::is_idle) {
            self.is_in_use.store(false, Release); // of what the gets have written
        }
        true
    }

    #[inline(always)]
    pub(super) fn flush(&self, targets: RangeInclusive<u32>, stage: Stage) -> Result<()> {
        if self.is_in_use.load(Acquire) { self.flush_and_wait(targets, stage) } else { Ok(()) }
    }

    #[inline(never)]
    fn flush_and_wait(&self, targets: RangeInclusive<u32>, stage: Stage) -> Result<()> {
        let mut flush = self.start_flush(targets, stage);
        self.wait_until(|| self.is_over(&mut flush), || {});
        flush.result
    }

    /// Polls and sleeps until `is_over`, and calls `on_tick` about every 100 ms.
    pub(super) fn wait_until(&self, mut is_over: impl FnMut() -> bool, mut on_tick: impl FnMut()) {
        let mut waiter = self.channel.engine.waiter();
        let mut has_polled = false;
        while !is_over() {
            if std::mem::replace(&mut has_polled, true) && waiter.pause().is_some() {
                // SAFETY: `inspect` keeps the requests that it shows.
                self.inspect(&mut |handle| unsafe { self.fail_if_stuck(handle) });
                on_tick();
            }
            waiter.poll(self.channel.lanes());
        }
    }

    /// Fails a receive whose source has finalized. The engine does that only for one that is lost.
    ///
    /// # Safety
    /// The request is of the window's channel, and nobody releases it during the call.
    pub(super) unsafe fn fail_if_stuck(&self, handle: Handle) {
        let (channel, engine) = (&self.channel, self.channel.engine);
        // SAFETY: the caller's promise.
        let source = unsafe { engine.table().operation(handle) }.peer;
        if engine.table().phase(handle) == Phase::Active
            && let Some(rank) = Liveness::now(engine).missing_rank(engine, channel, source)
        {
            // SAFETY: the caller's promise.
            unsafe { engine.withdraw(channel, handle, Ending::Lost(rank)) };
        }
    }
}

/// Something is left only if another thread has finalized Swath in the middle of an epoch.
impl Drop for Links {
    fn drop(&mut self) {
        let links = std::mem::take(&mut self.state().by_target);
        links.into_values().for_each(|link| link.abandon(&self.channel));
    }
}

impl Subrequests for Links {
    fn inspect(&self, visit: &mut dyn FnMut(Handle)) {
        self.state().by_target.values().flat_map(Link::requests).for_each(visit);
    }
}

struct OnReply {
    links: Weak<Links>,
    target: u32,
}

impl Wake for OnReply {
    fn wake(self: Arc<Self>) {
        let Some(links) = self.links.upgrade() else { return };
        let mut state = links.state();
        if let Some(link) = state.by_target.get_mut(&self.target) {
            link.take_replies(&links.channel);
            link.take_finished_accesses(&links.channel);
            link.advance(&links.channel, Urgency::Later);
            if link.is_idle() && state.by_target.len() > KEPT_LINKS {
                state.by_target.remove(&self.target);
            }
        }
        drop(state);
        links.channel.engine.wake_waiters();
    }
}
