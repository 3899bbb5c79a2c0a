//! Sends and receives on buffers that a scope borrows.

use swath_progress::{Channel, Handle, Kind, Region};

use super::address::{Destination, Source, Tag, numbers};
use super::message::check;
use crate::buffer::{readable, writable};
use crate::completion::refused;
use crate::{Borrowed, Buffer, BufferMut, Communicator, Result, Scope, ScopedRequest};

/// Starts a request that [`start_all`](crate::start_all) can start again.
pub(super) fn start(
    channel: &Channel,
    kind: Kind,
    region: Region,
    (peer, tag): (i32, i32),
) -> Result<Handle> {
    check(channel, kind, peer, tag)?;
    let handle = channel.prepare_once(kind, region, peer, tag).map_err(refused)?;
    // SAFETY: it is new, and idle.
    unsafe { channel.engine.activate(handle) };
    Ok(handle)
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`Communicator::send`].
    pub fn start_send(
        &'scope self,
        communicator: &Communicator,
        data: &'scope (impl Buffer + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<ScopedRequest<'scope>> {
        self.start_send_from(communicator, data, to, tag).map(ScopedRequest::without_buffer)
    }

    /// Starts a [`Communicator::receive`]. The buffer can be read once the scope has ended.
    pub fn start_receive(
        &'scope self,
        communicator: &Communicator,
        into: &'scope mut (impl BufferMut + ?Sized),
        from: impl Source,
        tag: impl Tag,
    ) -> Result<ScopedRequest<'scope>> {
        self.start_receive_into(communicator, into, from, tag).map(ScopedRequest::without_buffer)
    }

    /// Like [`Scope::start_send`], but takes any borrow, such as a view that is made on the spot.
    /// The request [gives it back](ScopedRequest::into_buffer).
    pub fn start_send_from<B: Buffer + Borrowed + 'scope>(
        &'scope self,
        communicator: &Communicator,
        data: B,
        to: impl Destination,
        tag: u32,
    ) -> Result<ScopedRequest<'scope, B>> {
        communicator.call("start_send", || {
            let channel = communicator.channel();
            let address = numbers(channel, to, tag)?;
            // SAFETY: the request is new, and only reads the buffer.
            unsafe { self.adopt(data, |data| start(channel, Kind::Send, readable(data)?, address)) }
        })
    }

    /// Like [`Scope::start_receive`], but takes any borrow, such as a view that is made on the spot.
    /// The request [gives it back](ScopedRequest::into_buffer), so it can be read within the scope.
    pub fn start_receive_into<B: BufferMut + Borrowed + 'scope>(
        &'scope self,
        communicator: &Communicator,
        into: B,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<ScopedRequest<'scope, B>> {
        communicator.call("start_receive", || {
            let channel = communicator.channel();
            let address = numbers(channel, from, tag)?;
            // SAFETY: the request is new, and uses only the buffer.
            unsafe {
                self.adopt(into, |into| start(channel, Kind::Receive, writable(into)?, address))
            }
        })
    }
}
