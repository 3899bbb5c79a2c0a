//! An origin's unfinished operations on one target. They leave in the order of their issue, and the
//! target serves them in that order, which is what keeps accumulates ordered. Puts and gets have no
//! order, and go past the target where they can.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use swath_datatype::{Basic, Region, Type};
use swath_progress::{Channel, Ending, Handle, Kind};
use swath_transport::net::{Direction, RemoteKey};

use super::batch::{Batch, Operation, Transfer, Work, fail};
use super::blocks::Blocks;
use super::effect::Effect;
use super::wire::{self, BATCH, REPLY};
use crate::completion::{Completion, refused};
use crate::error::{Error, ErrorClass, Result};

/// The batches that may await their replies. It bounds what one origin can make a target keep.
const IN_FLIGHT_LIMIT: usize = 32;
/// While this many do, a batch that nobody waits for goes on filling.
const IN_FLIGHT_WHEN_UNHURRIED: usize = 2;

/// How far an operation has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The origin's buffers are free, and hold what was fetched.
    Local,
    /// The target's memory has changed too.
    Remote,
}

/// When a batch that is not full leaves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// At the next synchronisation.
    #[default]
    Later,
    /// With no further call by the program.
    Soon,
    Now,
}

fn finalized() -> Error {
    Error::new(ErrorClass::Other, "Swath has been finalized")
}

/// The origin's `length` bytes of a put or a get, if they are adjacent.
#[inline]
pub(super) fn local_end(
    operand: &Region,
    result: &Region,
    length: usize,
) -> Option<(Direction, Region)> {
    let (direction, local) =
        if result.is_empty() { (Direction::Put, operand) } else { (Direction::Get, result) };
    Some((direction, local.if_contiguous()?.part(0..length)))
}

struct Sent {
    batch: Batch,
    receive: Handle,
    reply: Vec<u8>,
}

pub(super) struct Link {
    target: u32,
    /// Has [`Link::take_replies`] called.
    waker: Waker,
    /// The remote accesses that the engine is making.
    unaided: VecDeque<(Handle, Operation)>,
    queue: VecDeque<Operation>,
    open: Batch,
    in_flight: VecDeque<Sent>,
    urgency: Urgency,
    /// Where the last put by RDMA went, by key and in the window, unless a read has followed it.
    last_written: Option<(RemoteKey, i64)>,
    /// What that read fills.
    scratch: Box<u8>,
    /// The first error that no call has reported.
    pub(super) error: Option<Error>,
}

impl Link {
    pub(super) fn new(target: u32, waker: Waker) -> Self {
        let (unaided, queue, open, in_flight, urgency, error, last_written, scratch) =
            Default::default();
        Self {
            target,
            waker,
            unaided,
            queue,
            open,
            in_flight,
            urgency,
            error,
            last_written,
            scratch,
        }
    }

    /// Whether every operation before the one with this `number` has reached `stage`.
    pub(super) fn has_reached(&self, stage: Stage, number: u64) -> bool {
        let batches = self.in_flight.iter().map(|sent| &sent.batch).chain([&self.open]);
        let oldest =
            batches.filter_map(|it| if stage == Stage::Local { it.first_fetch } else { it.first });
        let others = self.queue.front().into_iter().chain(self.unaided.front().map(|it| &it.1));
        oldest.chain(others.map(|it| it.number)).all(|oldest| oldest >= number)
    }

    /// How many operations are in no batch yet.
    pub(super) fn backlog(&self) -> usize {
        self.queue.len() + self.unaided.len()
    }

    /// Call [`Link::advance`] afterwards.
    #[inline(always)]
    pub(super) fn push(&mut self, channel: &Channel, mut operation: Operation) {
        let Some(handle) = self.start_unaided(channel, &operation.work) else {
            if !(self.queue.is_empty() && self.open.add(&mut operation)) {
                self.queue.push_back(operation);
            }
            return;
        };
        self.unaided.push_back((handle, operation));
        if self.unaided.len() == 1 {
            self.take_finished_accesses(channel);
        }
    }

    /// A device may acknowledge a put that is still crossing its bus. A read cannot pass that, so
    /// this get of one byte ends only once the earlier puts are in memory. `None` if there are none.
    pub(super) fn read_behind_puts(&mut self) -> Option<Work> {
        let (remote, start) = self.last_written.take()?;
        Some(Work::Transfer(Transfer {
            // It goes as a record if the device declines.
            blocks: Blocks::new(&Type::BYTE, start, 1, Basic::Byte),
            effect: Effect::Copy,
            operand: Region::EMPTY,
            // SAFETY: the link lasts until its operations have ended, and nothing reads the byte.
            result: unsafe { Region::contiguous(&raw mut *self.scratch, 1) },
            remote: Some(remote),
        }))
    }

    /// Whether it may be dropped with nothing lost.
    pub(super) fn is_idle(&self) -> bool {
        self.has_reached(Stage::Remote, u64::MAX)
            && self.error.is_none()
            && self.last_written.is_none()
    }

    /// Fails what is unfinished. The engine's requests keep their buffers until they end.
    pub(super) fn abandon(mut self, channel: &Channel) {
        let (scratch, kept) = (Arc::new(self.scratch), &mut None);
        self.queue.iter().for_each(|operation| fail(&operation.request, finalized(), kept));
        self.open.end(self.target, Err(finalized()), kept);
        for Sent { mut batch, receive, reply } in self.in_flight {
            batch.end(self.target, Err(finalized()), kept);
            // SAFETY: the link holds the receive.
            unsafe { channel.engine.detach(receive, move |_| drop(reply)) };
        }
        for (handle, operation) in self.unaided {
            fail(&operation.request, finalized(), kept);
            let buffers = (operation, scratch.clone());
            // SAFETY: the link holds the request.
            unsafe { channel.engine.detach(handle, move |_| drop(buffers)) };
        }
    }

    fn start_unaided(&mut self, channel: &Channel, work: &Work) -> Option<Handle> {
        let Work::Transfer(Transfer { remote: Some(remote), operand, result, blocks, .. }) = work
        else {
            return None;
        };
        let (direction, local) = local_end(operand, result, blocks.left())?;
        if direction == Direction::Put {
            self.last_written = Some((*remote, blocks.as_run()?));
        }
        // SAFETY: the target buffer has been found to lie in the target's part of the window.
        unsafe { channel.start_remote_access(direction, local, (self.target, *remote)) }.ok()
    }

    /// Like [`Link::take_replies`]. An access that the engine has declined goes as records.
    pub(super) fn take_finished_accesses(&mut self, channel: &Channel) {
        let (engine, table) = (channel.engine, channel.engine.table());
        // SAFETY: the link holds the request.
        let has_finished = |it: &mut (Handle, _)| !unsafe { table.wake_on(it.0, &self.waker) };
        while let Some((handle, operation)) = self.unaided.pop_front_if(has_finished) {
            // SAFETY: as above, and it has finished.
            match unsafe { Completion::take(engine, handle) }.0.into_result() {
                Ok(status) if status.is_cancelled() => {
                    let place = self.queue.partition_point(|it| it.number < operation.number);
                    self.queue.insert(place, operation);
                    self.urgency = Urgency::Now;
                }
                Ok(_) => {}
                Err(error) => fail(&operation.request, error, &mut self.error),
            }
        }
    }

    /// The receives that it is waiting for.
    pub(super) fn requests(&self) -> impl Iterator<Item = Handle> {
        self.in_flight.iter().map(|sent| sent.receive)
    }

    /// Fills batches from the queue, and sends those that are due. This runs no waker.
    pub(super) fn advance(&mut self, channel: &Channel, urgency: Urgency) {
        self.urgency = self.urgency.max(urgency);
        loop {
            while self.queue.pop_front_if(|operation| self.open.add(operation)).is_some() {}
            if self.open.first.is_none() {
                self.urgency = Urgency::Later;
                return;
            }
            let limit = match self.urgency {
                _ if !self.queue.is_empty() => IN_FLIGHT_LIMIT,
                Urgency::Now => IN_FLIGHT_LIMIT,
                Urgency::Soon if self.open.first_fetch.is_some() => IN_FLIGHT_LIMIT,
                Urgency::Soon => IN_FLIGHT_WHEN_UNHURRIED,
                Urgency::Later => 0,
            };
            if self.in_flight.len() >= limit {
                return;
            }
            if let Err(error) = self.send(channel) {
                self.open.end(self.target, Err(error), &mut self.error);
            } else if self.in_flight.len() == 1 {
                self.take_replies(channel);
            }
        }
    }

    fn send(&mut self, channel: &Channel) -> Result<()> {
        let mut reply = vec![0; self.open.reply_length];
        // SAFETY: the bytes stay where they are, unused, until the receive has finished.
        let region = unsafe { Region::contiguous(reply.as_mut_ptr(), reply.len()) };
        let receive =
            channel.start(Kind::Receive, region, self.target as i32, REPLY).map_err(refused)?;
        if let Err(error) = wire::send(channel, &mut self.open.bytes, self.target, BATCH) {
            // SAFETY: the receive is new, and keeps its bytes.
            unsafe {
                channel.engine.withdraw(channel, receive, Ending::Cancelled);
                channel.engine.detach(receive, move |_| drop(reply));
            }
            return Err(error);
        }
        let next = self.open.successor();
        let batch = std::mem::replace(&mut self.open, next);
        self.in_flight.push_back(Sent { batch, receive, reply });
        Ok(())
    }

    /// Ends the batches whose replies have come, and leaves the waker with the oldest of the rest.
    pub(super) fn take_replies(&mut self, channel: &Channel) {
        let (engine, table) = (channel.engine, channel.engine.table());
        // SAFETY: the link holds the receive.
        let has_finished = |sent: &mut Sent| !unsafe { table.wake_on(sent.receive, &self.waker) };
        while let Some(Sent { mut batch, receive, reply }) =
            self.in_flight.pop_front_if(has_finished)
        {
            // SAFETY: as above, and it has finished.
            let (completion, _) = unsafe { Completion::take(engine, receive) };
            let reply = completion.into_result().and_then(|status| match status.is_cancelled() {
                true => Err(finalized()),
                false => Ok(&reply[..status.packed_size()]),
            });
            batch.end(self.target, reply, &mut self.error);
        }
    }
}
