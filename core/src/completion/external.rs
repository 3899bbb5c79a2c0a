//! Requests that something other than the engine completes: files, collectives, and the
//! generalized requests of C.

use std::sync::{Arc, Weak};

use swath_progress::{Channel, Ending, Engine, Handle, Outcome};

use super::causes::refused;
pub use super::record::Callbacks;
pub(crate) use super::record::Subrequests;
use super::record::{Completion, Record};
use crate::Result;
use crate::handler::Predefined;

/// The right to finish an external request.
#[derive(Clone)]
pub struct Completer {
    channel: Channel,
    handle: Handle,
    record: Arc<Record>,
}

impl Completer {
    /// Starts a request whose errors go to the handler of `channel`'s owner.
    pub fn start(channel: &Channel, callbacks: Option<Box<dyn Callbacks>>) -> Result<Self> {
        let record = Arc::new(Record { callbacks, ..Record::default() });
        let handle = channel.start_external(record.clone()).map_err(refused)?;
        Ok(Self { channel: channel.clone(), handle, record })
    }

    /// Starts a generalized request. It has no communicator, so its errors go to the fallback.
    pub fn start_generalized(callbacks: Box<dyn Callbacks>) -> Result<Handle> {
        let channel = Predefined::get().expect("Swath has started").fallback();
        Ok(Self::start(channel, Some(callbacks))?.handle)
    }

    /// Starts a request and has `begin` set its work going. If that fails, there is no request.
    pub(crate) fn launch(
        channel: &Channel,
        begin: impl FnOnce(Self) -> Result<()>,
    ) -> Result<Handle> {
        let completer = Self::start(channel, None)?;
        begin(completer.clone()).inspect_err(|_| completer.discard())?;
        Ok(completer.handle)
    }

    /// Lets a stalled wait see what the request is waiting for. Only the first call counts.
    pub(crate) fn set_subrequests(&self, subrequests: &Arc<impl Subrequests + 'static>) {
        let _ = self.record.subrequests.set(Arc::downgrade(subrequests) as Weak<_>);
    }

    /// Makes this request end as the external request `first` does, once `then` has run.
    ///
    /// # Safety
    /// The caller gives up `first`, which is on no ready list.
    pub(crate) unsafe fn follow(self, first: Handle, then: impl FnOnce() + Send + 'static) {
        let engine = self.channel.engine;
        // SAFETY: the caller's promise, and the engine releases `first` only after the closure.
        unsafe {
            if let Some(parts) =
                Record::of(engine, first).and_then(|it| it.subrequests.get().cloned())
            {
                let _ = self.record.subrequests.set(parts);
            }
            engine.detach(first, move |first| {
                then();
                self.finish(Completion::inspect(engine, first));
            });
        }
    }

    /// For a generalized request, which the program names by its handle. `None` if it is not one.
    ///
    /// # Safety
    /// No other thread releases the request during the call.
    pub unsafe fn of_generalized(engine: &Engine, handle: Handle) -> Option<Self> {
        // SAFETY: the caller's promise.
        let record =
            unsafe { Record::of(engine, handle) }.filter(|record| record.callbacks.is_some())?;
        // SAFETY: the request is live, by the caller's promise.
        let channel = engine.channel_of(&unsafe { engine.table().operation(handle) }.channel);
        Some(Self { channel, handle, record })
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// False if the request had been finished before. Never call it while a lane is owned.
    pub fn finish(&self, completion: Completion) -> bool {
        let ending = if completion.error.is_some() { Ending::Failed } else { Ending::Done };
        let (channel, is_first) = (&self.channel, self.record.completion.set(completion).is_ok());
        if is_first {
            // SAFETY: nothing releases an unfinished request, and only one caller gets here.
            unsafe { channel.engine.finish_external(channel, self.handle, Outcome::empty(ending)) };
        }
        is_first
    }

    /// Ends a request whose handle was never given out.
    pub(crate) fn discard(&self) {
        self.finish(Completion::EMPTY);
        // SAFETY: it has finished, and nobody else holds it.
        unsafe { self.channel.engine.table().release(self.handle) };
    }
}
