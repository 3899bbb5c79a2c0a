//! Sends and receives in Rust: blocking ones borrow their buffer, and the others own it.

use swath_progress::{Channel, Handle, Kind, Region};

use crate::buffer::{readable, writable};
use crate::p2p::address::numbers;
use crate::p2p::exchange::Exchange;
use crate::p2p::message;
use crate::{
    Buffer, BufferMut, Communicator, Destination, OwnedBuffer, Rejected, Request, Result, Source,
    Status, Tag,
};

/// [`message::start`] or [`message::prepare`].
trait Maker: FnOnce(&Channel, Kind, Region, i32, i32) -> Result<Handle> {}
impl<F: FnOnce(&Channel, Kind, Region, i32, i32) -> Result<Handle>> Maker for F {}

impl Communicator {
    /// Sends `data`, and returns once it may be changed. That may be before it is received, or
    /// only then. Tags go up to `i32::MAX`.
    #[inline]
    pub fn send(
        &self,
        data: &(impl Buffer + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<()> {
        self.send_in_mode("send", Kind::Send, data, to, tag)
    }

    /// Sends `data`, and returns once a receive has matched it.
    pub fn send_synchronous(
        &self,
        data: &(impl Buffer + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<()> {
        self.send_in_mode("send_synchronous", Kind::SynchronousSend, data, to, tag)
    }

    #[inline(always)]
    fn send_in_mode(
        &self,
        routine: &str,
        kind: Kind,
        data: &(impl Buffer + ?Sized),
        to: impl Destination,
        tag: u32,
    ) -> Result<()> {
        self.call(routine, || {
            let (to, tag) = numbers(self.channel(), to, tag)?;
            // SAFETY: the send has ended when the call returns.
            message::send(self.channel(), kind, unsafe { readable(data) }?, to, tag)
        })
    }

    /// Waits for a message. A longer one fills the buffer and is an error of class `Truncate`.
    #[inline]
    pub fn receive(
        &self,
        into: &mut (impl BufferMut + ?Sized),
        from: impl Source,
        tag: impl Tag,
    ) -> Result<Status> {
        self.call("receive", || {
            let (from, tag) = numbers(self.channel(), from, tag)?;
            // SAFETY: as for a send.
            message::receive(self.channel(), unsafe { writable(into) }?, from, tag).into_result()
        })
    }

    /// Sends and receives at once, so that a ring of ranks cannot deadlock.
    pub fn send_receive(
        &self,
        (data, to, send_tag): (&(impl Buffer + ?Sized), impl Destination, u32),
        (into, from, tag): (&mut (impl BufferMut + ?Sized), impl Source, impl Tag),
    ) -> Result<Status> {
        self.call("send_receive", || {
            let channel = self.channel();
            let ((to, send_tag), (from, tag)) =
                (numbers(channel, to, send_tag)?, numbers(channel, from, tag)?);
            // SAFETY: as for a send.
            let (outgoing, incoming) = unsafe { (readable(data)?, writable(into)?) };
            Exchange::new((outgoing, to, send_tag), (incoming, from, tag))
                .run(channel)
                .into_result()
        })
    }

    /// Like [`Communicator::send_receive`], where what arrives replaces what is sent. The send is made
    /// from a copy.
    pub fn send_receive_replace(
        &self,
        buffer: &mut (impl BufferMut + ?Sized),
        (to, send_tag): (impl Destination, u32),
        (from, tag): (impl Source, impl Tag),
    ) -> Result<Status> {
        self.call("send_receive_replace", || {
            let channel = self.channel();
            let ((to, send_tag), (from, tag)) =
                (numbers(channel, to, send_tag)?, numbers(channel, from, tag)?);
            // SAFETY: as for a send.
            let region = unsafe { writable(buffer) }?;
            let bytes = [0..region.len(), 0..region.len()];
            Exchange::within((region.clone(), to, send_tag), (region, from, tag), bytes)?
                .run(channel)
                .into_result()
        })
    }

    /// Starts a [`Communicator::send`].
    #[inline]
    pub fn start_send<B: OwnedBuffer>(
        &self,
        data: B,
        to: impl Destination,
        tag: u32,
    ) -> Result<Request<B>, Rejected<B>> {
        self.own_send("start_send", message::start, Kind::Send, data, (to, tag))
    }

    /// Starts a [`Communicator::send_synchronous`].
    pub fn start_send_synchronous<B: OwnedBuffer>(
        &self,
        data: B,
        to: impl Destination,
        tag: u32,
    ) -> Result<Request<B>, Rejected<B>> {
        self.own_send(
            "start_send_synchronous",
            message::start,
            Kind::SynchronousSend,
            data,
            (to, tag),
        )
    }

    /// Starts a [`Communicator::receive`], with room for as many elements as `into` has now.
    #[inline]
    pub fn start_receive<B: OwnedBuffer + BufferMut>(
        &self,
        into: B,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<Request<B>, Rejected<B>> {
        self.own_receive("start_receive", message::start, into, (from, tag))
    }

    /// An inactive request that sends its buffer each time it is [started](Request::start).
    pub fn persistent_send<B: OwnedBuffer>(
        &self,
        data: B,
        to: impl Destination,
        tag: u32,
    ) -> Result<Request<B>, Rejected<B>> {
        self.own_send("persistent_send", message::prepare, Kind::Send, data, (to, tag))
    }

    /// An inactive request that receives into its buffer each time it is [started](Request::start).
    pub fn persistent_receive<B: OwnedBuffer + BufferMut>(
        &self,
        into: B,
        from: impl Source,
        tag: impl Tag,
    ) -> Result<Request<B>, Rejected<B>> {
        self.own_receive("persistent_receive", message::prepare, into, (from, tag))
    }

    #[inline(always)]
    fn own_send<B: OwnedBuffer>(
        &self,
        routine: &str,
        make: impl Maker,
        kind: Kind,
        data: B,
        (to, tag): (impl Destination, u32),
    ) -> Result<Request<B>, Rejected<B>> {
        // SAFETY: the request keeps the buffer, and lends it out only while it is inactive.
        unsafe {
            Request::adopt(
                data,
                #[inline(always)]
                |data| {
                    self.call(routine, || {
                        let (to, tag) = numbers(self.channel(), to, tag)?;
                        make(self.channel(), kind, readable(data)?, to, tag)
                    })
                },
            )
        }
    }

    #[inline(always)]
    fn own_receive<B: OwnedBuffer + BufferMut>(
        &self,
        routine: &str,
        make: impl Maker,
        into: B,
        (from, tag): (impl Source, impl Tag),
    ) -> Result<Request<B>, Rejected<B>> {
        // SAFETY: the request keeps the buffer, and lends it out only while it is inactive.
        unsafe {
            Request::adopt(
                into,
                #[inline(always)]
                |into| {
                    self.call(routine, || {
                        let (from, tag) = numbers(self.channel(), from, tag)?;
                        make(self.channel(), Kind::Receive, writable(into)?, from, tag)
                    })
                },
            )
        }
    }
}
