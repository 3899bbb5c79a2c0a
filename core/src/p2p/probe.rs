//! Looking at a message before receiving it.

use swath_progress::{Handle, Kind, PROC_NULL, Region};

use crate::buffer::{writable, zeroed};
use crate::completion::{free, wait_for};
use crate::p2p::address::numbers;
use crate::p2p::message;
use crate::{
    BufferMut, Communicator, Element, Error, ErrorClass, OwnedBuffer, Rejected, Request, Result,
    Source, Status, Tag,
};

/// A message that a matched probe has set aside, so that no other receive or thread can take it.
/// Dropping it discards the message.
///
/// ```no_run
/// fn next_line(world: &swath::Communicator) -> swath::Result<(Option<usize>, Vec<u8>)> {
///     let message = world.matched_probe(swath::Any, swath::Any)?;
///     Ok((message.status().source(), message.receive_vec()?))
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping a message discards it"]
pub struct Message {
    communicator: Communicator,
    /// `None` if it is from `PROC_NULL`, or has been received.
    handle: Option<Handle>,
    status: Status,
}

impl Communicator {
    /// Waits for a message, and leaves it to be received.
    pub fn probe(&self, from: impl Source, tag: impl Tag) -> Result<Status> {
        Ok(self.find("probe", from, tag, true)?.expect("it blocks"))
    }

    /// The same, if a message has arrived.
    pub fn try_probe(&self, from: impl Source, tag: impl Tag) -> Result<Option<Status>> {
        self.find("try_probe", from, tag, false)
    }

    fn find(
        &self,
        routine: &str,
        from: impl Source,
        tag: impl Tag,
        blocks: bool,
    ) -> Result<Option<Status>> {
        self.call(routine, || {
            let (from, tag) = numbers(self.channel(), from, tag)?;
            message::probe(self.channel(), from, tag, blocks)
        })
    }

    /// Waits for a message, and sets it aside.
    pub fn matched_probe(&self, from: impl Source, tag: impl Tag) -> Result<Message> {
        Ok(self.find_and_match("matched_probe", from, tag, true)?.expect("it blocks"))
    }

    /// The same, if a message has arrived.
    pub fn try_matched_probe(&self, from: impl Source, tag: impl Tag) -> Result<Option<Message>> {
        self.find_and_match("try_matched_probe", from, tag, false)
    }

    fn find_and_match(
        &self,
        routine: &str,
        from: impl Source,
        tag: impl Tag,
        blocks: bool,
    ) -> Result<Option<Message>> {
        self.call(routine, || Message::find(self, numbers(self.channel(), from, tag)?, blocks))
    }
}

impl Message {
    /// `None` only if it does not block. Calls no handler.
    pub(super) fn find(
        communicator: &Communicator,
        (from, tag): (i32, i32),
        blocks: bool,
    ) -> Result<Option<Self>> {
        let matched = message::matched_probe(communicator.channel(), from, tag, blocks)?;
        Ok(matched.map(|(handle, status)| Self {
            communicator: communicator.clone(),
            handle,
            status,
        }))
    }

    /// Its source, tag and size.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it into a new vector of exactly its length. A message that is not a whole number
    /// of `T`, or for which there is no memory, comes back with the error and can still be received.
    pub fn receive_vec<T: Element>(mut self) -> Result<Vec<T>, Rejected<Self>> {
        let received = self.communicator.clone().call("receive_vec", || {
            let count = self.status.count::<T>().ok_or_else(|| {
                let (length, name) = (self.status.packed_size(), std::any::type_name::<T>());
                Error::new(
                    ErrorClass::Type,
                    format!("a message of {length} bytes is not a whole number of {name}"),
                )
            })?;
            let mut elements = zeroed(count)?;
            self.fill(&mut elements).map(|_| elements)
        });
        received.map_err(|error| Rejected { error, value: self })
    }

    /// Receives it into `into`.
    pub fn receive(mut self, into: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        self.communicator.clone().call("receive", || self.fill(into))
    }

    /// Starts receiving it into `into`.
    pub fn start_receive<B: OwnedBuffer + BufferMut>(
        mut self,
        into: B,
    ) -> Result<Request<B>, Rejected<B>> {
        let communicator = self.communicator.clone();
        // SAFETY: the request keeps the buffer, and lends it out only while it is inactive.
        unsafe {
            Request::adopt(into, |into| {
                communicator.call("start_receive", || self.start(writable(into)?))
            })
        }
    }

    fn fill(&mut self, into: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        // SAFETY: the request is ours, and has ended when the call returns.
        unsafe {
            let handle = self.start(writable(into)?)?;
            wait_for(self.communicator.channel(), handle).into_result()
        }
    }

    fn start(&mut self, region: Region) -> Result<Handle> {
        match self.handle.take() {
            // SAFETY: the handle was ours alone.
            Some(handle) => unsafe { message::start_matched(handle, region) }.map(|()| handle),
            None => {
                message::start(self.communicator.channel(), Kind::Receive, region, PROC_NULL, 0)
            }
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.handle.is_some()
            && let Ok(handle) = self.start(Region::EMPTY)
        {
            // SAFETY: the request was started just above.
            let _ = unsafe { free(self.communicator.channel().engine, handle, ()) };
        }
    }
}
