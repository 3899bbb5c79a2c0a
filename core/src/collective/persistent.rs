//! A persistent collective: one schedule, which each start runs again.
//!
//! Posting a receive and being woken for it costs as much as a short message does. So when a program
//! with one thread starts a single request, that sends the first round and leaves its receives to
//! whatever comes next. A wait for this request takes their messages as a blocking collective does.
//! Any other poll posts them.

use std::sync::Arc;
use std::task::Waker;

use swath_progress::{Channel, Handle, is_alone};

use super::lock::Lock;
use super::nonblocking::{Caller, Nonblocking};
use super::schedule::Schedule;
use crate::completion::external::Subrequests;
use crate::completion::restartable::{self, Restartable};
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
        let collective = Nonblocking::persistent(self.schedule, &self.channel);
        let (waker, spare) = (collective.clone().into(), Lock::new(None));
        restartable::prepare(&self.channel, Arc::new(Persistent { collective, waker, spare }))
    }
}

struct Persistent {
    collective: Arc<Nonblocking>,
    waker: Waker,
    /// A clone of `waker` that moves to the engine and back, because cloning is a locked instruction.
    spare: Lock<Option<Waker>>,
}

impl Restartable for Persistent {
    unsafe fn start(&self, handle: Handle, is_sole: bool) {
        let caller = if is_sole && is_alone() { Caller::Start } else { Caller::Poll };
        // SAFETY: the caller's promise, and the request was made on the collective's channel.
        if unsafe { self.collective.restart(handle, caller) } {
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

impl Subrequests for Persistent {
    fn inspect(&self, visit: &mut dyn FnMut(Handle)) {
        self.collective.inspect(visit);
    }
}
