//! Probes as futures.

use std::future::poll_fn;
use std::task::Poll;

use super::address::{Source, Tag, numbers};
use super::message;
use super::probe::Message;
use crate::instance::runtime::Runtime;
use crate::{Communicator, Result, Status};

impl Communicator {
    /// [`Communicator::probe`] as a future.
    pub async fn probe_async(&self, from: impl Source, tag: impl Tag) -> Result<Status> {
        let pattern = numbers(self.channel(), from, tag);
        let look = |(from, tag)| message::probe(self.channel(), from, tag, false);
        self.await_message("probe_async", pattern, look).await
    }

    /// [`Communicator::matched_probe`] as a future. Dropping it loses no message.
    pub async fn matched_probe_async(&self, from: impl Source, tag: impl Tag) -> Result<Message> {
        let pattern = numbers(self.channel(), from, tag);
        let look = |pattern| Message::find(self, pattern, false);
        self.await_message("matched_probe_async", pattern, look).await
    }

    async fn await_message<T>(
        &self,
        routine: &str,
        pattern: Result<(i32, i32)>,
        look: impl Fn((i32, i32)) -> Result<Option<T>>,
    ) -> Result<T> {
        let (pattern, mut watch) = (self.call(routine, || pattern)?, None);
        poll_fn(|context| {
            // The watch comes before the look, so that nothing can arrive unseen between the two.
            watch = Some(self.channel().watch_messages(pattern, context.waker().clone()));
            let found = self.call(routine, || match look(pattern)? {
                None => Runtime::get().start_progress_thread().map(|()| None),
                found => Ok(found),
            });
            found.transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
