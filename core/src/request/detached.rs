//! Requests that go on with no holder.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use swath_progress::Unsent;

use super::Request;
use super::raw_request::engine;
use crate::completion::Completion;
use crate::fatal::{abort, say};
use crate::handler::Reporter;

static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// What finalizing does with the sends that no receive has matched.
pub(crate) fn unsent_at_the_end() -> Unsent {
    if UNFINISHED.load(Relaxed) > 0 { Unsent::Deliver } else { Unsent::Cancel }
}

impl<B: Send + 'static> Request<B> {
    /// Lets a send go on with no request, where dropping would cancel it. Its buffer is freed once
    /// it has finished. If it fails, the error is printed, and a fatal handler ends the job.
    ///
    /// While one is under way, dropping the `Universe` delivers every unmatched send: it waits until
    /// each is received or its receiver ends.
    pub fn detach(mut self) {
        let Some(handle) = self.raw.active() else { return };
        self.raw.handle = None;
        let (engine, buffer) = (engine(), self.buffer.take());
        let end = move |handle| {
            UNFINISHED.fetch_sub(1, Relaxed);
            // SAFETY: the request has finished, and is released only after this returns.
            if let Some(error) = unsafe { Completion::inspect(engine, handle) }.error {
                // SAFETY: as above.
                let reporter = Reporter::of(&unsafe { engine.table().operation(handle) }.channel);
                // This runs inside any call that polls, which is no place for the program's handler.
                let message = format!("a detached request, {reporter}: {error}");
                if reporter.is_fatal() { abort(1, message) } else { say(message) }
            }
            drop(buffer);
        };
        UNFINISHED.fetch_add(1, Relaxed);
        // SAFETY: the handle was ours, and only a set puts one on a ready list.
        unsafe { engine.detach(handle, end) };
        // Only a poll frees the buffers, and a program that detaches every send may make no other.
        engine.poll();
    }

    /// Gives an active request up. Once it has finished, a poll passes `next` its buffer or its
    /// error. Calls no handler.
    #[cfg(feature = "serde")]
    pub(crate) fn then(mut self, next: impl FnOnce(crate::Result<B>) + Send + 'static) {
        let (handle, buffer) =
            self.raw.handle.take().zip(self.buffer.take()).expect("it is active");
        // SAFETY: as for `detach`, and the request has finished when the closure runs.
        unsafe {
            engine().detach(handle, move |handle| {
                next(
                    Completion::inspect(engine(), handle)
                        .into_result()
                        .map(|_| buffer.into_inner()),
                );
            });
        }
    }
}
