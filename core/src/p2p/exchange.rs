//! A send and a receive as one operation: Sendrecv and its kin.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use swath_progress::{Channel, Ending, Engine, Handle, Kind, PROC_NULL, Refusal, Region};

use super::message::{check, is_plain, receive, start};
use super::packed::Packed;
use crate::Result;
use crate::completion::external::{Completer, Subrequests};
use crate::completion::{Completion, refused, wait_for};

/// One side of an exchange: the region, the peer and the tag.
pub type Side = (Region, i32, i32);

/// An exchange that has not started.
pub struct Exchange {
    outgoing: Side,
    incoming: Side,
    /// What the outgoing region lies in, if that is not the program's memory.
    copy: Option<Packed>,
}

impl Exchange {
    /// For two regions that share no byte.
    #[inline]
    pub fn new(outgoing: Side, incoming: Side) -> Self {
        Self { outgoing, incoming, copy: None }
    }

    /// For regions that lie within these ranges of addresses. If the ranges overlap, the receive
    /// could overwrite what has yet to be sent, so a copy is sent.
    #[inline]
    pub fn within(outgoing: Side, incoming: Side, [from, into]: [Range<usize>; 2]) -> Result<Self> {
        let overlap = from.start.max(into.start)..from.end.min(into.end);
        if overlap.is_empty() || outgoing.1 == PROC_NULL || incoming.1 == PROC_NULL {
            return Ok(Self::new(outgoing, incoming));
        }
        let copy = Packed::of(&outgoing.0)?;
        // SAFETY: whatever ends the send keeps the copy until then.
        let outgoing = (unsafe { copy.region() }, outgoing.1, outgoing.2);
        Ok(Self { outgoing, incoming, copy: Some(copy) })
    }

    /// `start_send` is [`Channel::start`] or its nonblocking form. If that is refused, the receive
    /// is cancelled, unless it has matched already.
    #[inline]
    fn start_both(
        self,
        channel: &Channel,
        start_send: impl FnOnce(&Channel, Kind, Region, i32, i32) -> Result<Handle, Refusal>,
    ) -> Result<Started> {
        let Self { outgoing: (data, to, send_tag), incoming: (room, from, tag), copy } = self;
        check(channel, Kind::Send, to, send_tag)?;
        let receive = start(channel, Kind::Receive, room, from, tag)?;
        let send = start_send(channel, Kind::Send, data, to, send_tag)
            .map_err(refused)
            .inspect_err(|_| {
                // SAFETY: the request was made just above.
                unsafe {
                    channel.engine.withdraw(channel, receive, Ending::Cancelled);
                    wait_for(channel, receive);
                }
            })?;
        Ok(Started { send, receive, _copy: copy })
    }

    /// Returns once both sides have ended.
    pub fn run(self, channel: &Channel) -> Completion {
        let Self { outgoing: (data, to, send_tag), incoming: (_, from, tag), .. } = &self;
        // A send that has left needs no request, and then its receive may need none either.
        if is_plain(channel, Kind::Receive, *from, *tag)
            && is_plain(channel, Kind::Send, *to, *send_tag)
            && channel.send_immediately(data, *to as u32, *send_tag)
        {
            return receive(channel, self.incoming.0, self.incoming.1, self.incoming.2);
        }
        self.start_both(channel, Channel::start).map_or_else(Completion::failed, |started| {
            // SAFETY: both requests were made just above.
            unsafe { wait_for(channel, started.receive).and(wait_for(channel, started.send)) }
        })
    }

    /// One request for both sides.
    pub fn start(self, channel: &Channel) -> Result<Handle> {
        Completer::launch(channel, |completer| {
            let started = self.start_both(channel, Channel::start_nonblocking)?;
            let engine = channel.engine;
            let handles = [started.send, started.receive];
            let joint = Arc::new(Joint { engine, completer, started: Mutex::default() });
            joint.completer.set_subrequests(&joint);
            let waker = Waker::from(joint.clone());
            // SAFETY: both requests are ours until the joint request has them.
            handles.into_iter().for_each(|it| _ = unsafe { engine.table().wake_on(it, &waker) });
            *joint.started.lock().expect("not poisoned") = Some(started);
            joint.wake();
            Ok(())
        })
    }
}

struct Started {
    send: Handle,
    receive: Handle,
    _copy: Option<Packed>,
}

/// The request of a nonblocking exchange. The wakers of its two sides keep it alive.
struct Joint {
    engine: &'static Engine,
    completer: Completer,
    started: Mutex<Option<Started>>,
}

impl Wake for Joint {
    fn wake(self: Arc<Self>) {
        let (engine, table) = (self.engine, self.engine.table());
        let is_over =
            |it: &mut Started| table.is_finished(it.send) && table.is_finished(it.receive);
        let Some(ended) = self.started.lock().expect("not poisoned").take_if(is_over) else {
            return;
        };
        // SAFETY: both have finished, and only one caller takes them.
        let [received, sent] =
            [ended.receive, ended.send].map(|it| unsafe { Completion::take(engine, it) }.0);
        self.completer.finish(received.and(sent));
    }
}

impl Subrequests for Joint {
    fn inspect(&self, visit: &mut dyn FnMut(Handle)) {
        let started = self.started.lock().expect("not poisoned");
        started.iter().flat_map(|it| [it.send, it.receive]).for_each(visit);
    }
}
