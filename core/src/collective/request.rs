//! The requests of collectives. A persistent one runs one schedule again at each start, and a
//! nonblocking one runs its schedule once.
//!
//! Posting a receive and being woken for it costs as much as a short message does. So when a program
//! with one thread starts a single request, that sends the first round and leaves its receives to
//! whatever comes next. A wait for this request takes their messages as a blocking collective does.
//! Any other poll posts them.

use std::sync::Arc;
use std::task::Waker;

use swath_progress::{Channel, ChannelRef, Handle, is_alone};

use super::lock::Lock;
use super::nonblocking::{Caller, Nonblocking};
use super::schedule::Schedule;
use crate::completion::external::Subrequests;
use crate::completion::restartable::{self, Restartable, Reusable};
use crate::error::{Error, Result};

/// A persistent collective that has no request yet.
pub(crate) struct Planned {
    pub(crate) schedule: Schedule,
    /// Nothing else uses it.
    pub(super) channel: Channel,
}

impl Planned {
    /// The request is inactive.
    pub(crate) fn into_request(self) -> Result<Handle> {
        let runner = Runner::new(Nonblocking::persistent(self.schedule, &self.channel));
        restartable::prepare(&self.channel, runner)
    }
}

/// What the request of a context's last nonblocking collective was made of. The next one uses it
/// again if that request is gone, which spares a small collective most of its cost.
#[derive(Default)]
pub(super) struct Recycler(Lock<Option<(Arc<Runner>, Reusable)>>);

impl Recycler {
    /// Makes `schedule` a request of `owner`. `tag` is asked only once there is a request.
    ///
    /// # Safety
    /// The schedule's memory stays valid until the request has finished. Every call is for the same
    /// `channel`.
    #[inline(always)]
    pub(super) unsafe fn launch(
        &self,
        (channel, owner): (&Channel, &Channel),
        schedule: Schedule,
        tag: impl FnOnce() -> i32,
    ) -> Result<Launched> {
        let kept = self.0.lock().take().filter(|(_, record)| record.is_unused());
        let (runner, record) = kept.unwrap_or_else(|| {
            let runner = Runner::new(Nonblocking::empty(channel));
            (runner.clone(), Reusable::new(runner))
        });
        let handle = record.start(owner)?;
        runner.collective.load(schedule, tag(), ChannelRef::clone(owner));
        Ok(Launched { runner, record, handle })
    }

    /// Takes the first steps. They may run the user's reduction, so no guard should be held.
    #[inline(always)]
    pub(super) fn start(&self, Launched { runner, record, handle }: Launched) -> Handle {
        // SAFETY: the request is new and of the owner that was loaded, and no other has the runner.
        unsafe { runner.start(handle, true) };
        let _replaced = self.0.lock().replace((runner, record));
        handle
    }
}

/// A nonblocking collective that has a request and a tag, and has taken no step yet.
pub(super) struct Launched {
    runner: Arc<Runner>,
    record: Reusable,
    handle: Handle,
}

struct Runner {
    collective: Arc<Nonblocking>,
    waker: Waker,
    /// A clone of `waker` that moves to the engine and back, because cloning is a locked instruction.
    spare: Lock<Option<Waker>>,
}

impl Runner {
    fn new(collective: Arc<Nonblocking>) -> Arc<Self> {
        Arc::new(Self { waker: collective.clone().into(), collective, spare: Lock::new(None) })
    }
}

impl Restartable for Runner {
    unsafe fn start(&self, handle: Handle, is_sole: bool) {
        let caller = if is_sole && is_alone() { Caller::Start } else { Caller::Poll };
        // SAFETY: the caller's promise, and the request was made for this collective.
        if unsafe { self.collective.start(handle, caller) } {
            let waker = self.spare.lock().take().unwrap_or_else(|| self.waker.clone());
            self.collective.channel.wake_on_next_poll(waker);
        }
    }

    unsafe fn advance(&self) {
        if let Some(waker) = self.collective.channel.take_due_waker(&self.waker) {
            *self.spare.lock() = Some(waker);
            self.collective.resume(Caller::Wait);
        }
    }

    fn error(&self) -> Error {
        self.collective.failure().expect("the run has failed")
    }
}

impl Subrequests for Runner {
    fn inspect(&self, visit: &mut dyn FnMut(Handle)) {
        self.collective.inspect(visit);
    }
}
