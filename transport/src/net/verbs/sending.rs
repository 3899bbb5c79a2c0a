//! Queues work for connections, and rings one doorbell for each run of it.
//!
//! Most work asks for no completion: a later one vouches for it. So before anything waits on such
//! work, an empty signalled write is posted behind it.

use std::ptr;

use rdma_mummy_sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM};

use super::buffers::Buffer;
use super::connection::{Index, Work};
use super::endpoint::Endpoint;
use super::library::*;
use super::objects::Blank;
use super::queue_pair::INLINE_SIZES;
use super::work_id::WorkId;
use crate::net::{Attempt, Direction};

/// One work request in this many asks for a completion. More would keep buffers waiting longer.
const SIGNAL_INTERVAL: usize = 32;

/// The most work requests behind one doorbell. More would keep the device idle longer.
const DOORBELL: usize = 16;

/// Work for one connection that the device has not been told of.
pub(super) struct Held {
    index: Index,
    count: usize,
    requests: [ibv_send_wr; DOORBELL],
    spans: [ibv_sge; DOORBELL],
    inline: [[u8; INLINE_SIZES[0] as usize]; DOORBELL],
}

impl Held {
    pub(super) fn new() -> Self {
        Self {
            index: 0,
            count: 0,
            requests: std::array::from_fn(|_| Blank::blank()),
            spans: [Blank::blank(); DOORBELL],
            inline: [[0; _]; DOORBELL],
        }
    }
}

impl Endpoint {
    /// The connection is ready, and the packet within the limit.
    #[inline]
    pub(super) fn send_packet(&mut self, index: Index, head: &[u8], body: &[u8]) -> Attempt {
        if !self.connections[index].credits.may_send() || !self.has_room(index) {
            return Attempt::Busy;
        }
        self.hold_for(index);
        let length = head.len() + body.len();
        let pair = self.connections[index].queue_pair.as_ref();
        let (buffer, work, flags) = if pair.is_some_and(|pair| length <= pair.inline_limit) {
            self.counters.inline_sends += 1;
            let base = self.held.inline[self.held.count].as_mut_ptr();
            (Buffer { base, key: 0 }, Work::Nothing, ibv_send_flags::IBV_SEND_INLINE.0)
        } else if let Some(number) = self.sends.take(&self.domain) {
            self.counters.buffered_sends += 1;
            let flags = if self.sends.is_scarce() { SIGNALLED } else { 0 };
            (self.sends.buffer(number), Work::FreeBuffer(number), flags)
        } else {
            self.signal_tails();
            return Attempt::Busy;
        };
        // SAFETY: the buffer is the endpoint's alone, and was chosen to hold the packet.
        unsafe {
            ptr::copy_nonoverlapping(head.as_ptr(), buffer.base, head.len());
            ptr::copy_nonoverlapping(body.as_ptr(), buffer.base.add(head.len()), body.len());
        }
        let stamp = self.stamp(index, false);
        let request = self.hold(IBV_WR_SEND_WITH_IMM, flags, buffer.span(length), work);
        request.imm_data_invalidated_rkey_union.imm_data = stamp;
        Attempt::Accepted
    }

    /// Queues the credit note, pieces of reads and probe that are due, and tells whether all fitted.
    pub(super) fn post_deferred(&mut self, index: Index) -> bool {
        if self.connections[index].is_ready() && self.connections[index].credits.needs_note() {
            if !self.has_room(index) {
                return false;
            }
            self.hold_for(index);
            let stamp = self.stamp(index, true);
            let request = self.hold(IBV_WR_SEND_WITH_IMM, 0, Blank::blank(), Work::Nothing);
            request.imm_data_invalidated_rkey_union.imm_data = stamp;
            self.counters.credit_notes += 1;
        }
        while self.connections[index].is_ready()
            && let Some(place) = self.connections[index].reads.iter().position(|r| r.remaining > 0)
        {
            if !self.has_room(index) {
                return false;
            }
            self.hold_for(index);
            let read = &mut self.connections[index].reads[place];
            let length = read.remaining.min(self.port.message_limit);
            let span = read.local.span(length);
            let rdma = rdma_t { remote_addr: read.remote.address, rkey: read.remote.key as u32 };
            read.local.base = read.local.base.wrapping_add(length);
            read.remote.address = read.remote.address.wrapping_add(length as u64);
            read.remaining -= length;
            let work = if read.remaining == 0 { Work::EndRead } else { Work::Nothing };
            let counters = &mut self.counters;
            let (opcode, count, bytes) = match read.direction {
                Direction::Get => {
                    (IBV_WR_RDMA_READ, &mut counters.rdma_reads, &mut counters.rdma_read_bytes)
                }
                Direction::Put => {
                    (IBV_WR_RDMA_WRITE, &mut counters.rdma_writes, &mut counters.rdma_write_bytes)
                }
            };
            (*count, *bytes) = (*count + 1, *bytes + length as u64);
            self.hold(opcode, SIGNALLED, span, work).wr.rdma = rdma;
        }
        if self.connections[index].needs_probe && self.connections[index].is_ready() {
            if !self.has_room(index) {
                return false;
            }
            self.hold_empty_write(index);
            let connection = &mut self.connections[index];
            (connection.needs_probe, connection.posted_when_seen) = (false, connection.posted);
            self.counters.probes += 1;
        }
        true
    }

    /// Has [`Endpoint::post_deferred`] called at the end of each poll, until it succeeds.
    pub(super) fn defer(&mut self, index: Index) {
        if !std::mem::replace(&mut self.connections[index].in_deferred, true) {
            self.deferred.push(index);
        }
    }

    /// Makes sure that all queued work will be followed by a completion.
    #[cold]
    pub(super) fn signal_tails(&mut self) {
        while let Some(index) = self.tails.pop() {
            let connection = &mut self.connections[index];
            connection.in_tails = false;
            if connection.is_ready() && connection.unsignalled > 0 {
                self.hold_empty_write(index);
            }
        }
        self.ring();
    }

    /// The peer's device answers it, whatever the peer is doing.
    fn hold_empty_write(&mut self, index: Index) {
        self.hold_for(index);
        let request = self.hold(IBV_WR_RDMA_WRITE, SIGNALLED, Blank::blank(), Work::Nothing);
        request.wr.rdma = rdma_t { remote_addr: 0, rkey: 0 };
    }

    /// When there is none, a completion is on its way. The send queue's last place is kept for
    /// [`Endpoint::signal_tails`].
    #[inline]
    fn has_room(&mut self, index: Index) -> bool {
        let connection = &self.connections[index];
        if self.outstanding >= self.outstanding_limit {
            self.signal_tails();
            return false;
        }
        connection.work.len() + 1 < connection.send_depth
    }

    #[inline]
    fn stamp(&mut self, index: Index, note: bool) -> u32 {
        let connection = &mut self.connections[index];
        let widen = |wanted: usize| {
            // Each takes a part of what is left, so that late starters find some too.
            let more = wanted.min(self.spare_credits / 8);
            if self.receives.promise(&self.domain, more) && self.receives.refill().is_ok() {
                self.spare_credits -= more;
                return more;
            }
            self.receives.retract(more);
            0
        };
        connection.credits.stamp(connection.remote_index, note, widen).encode()
    }

    /// Makes room for one [`Endpoint::hold`] on this connection.
    #[inline]
    fn hold_for(&mut self, index: Index) {
        if self.held.index != index || self.held.count == DOORBELL {
            self.ring();
            self.held.index = index;
        }
    }

    #[inline]
    fn hold(&mut self, opcode: u32, mut flags: u32, span: ibv_sge, work: Work) -> &mut ibv_send_wr {
        let Held { index, count, .. } = *self.held;
        let connection = &mut self.connections[index];
        connection.work.push_back(work);
        connection.posted = connection.posted.wrapping_add(1);
        connection.unsignalled += 1;
        let interval = SIGNAL_INTERVAL.min(connection.send_depth / 2);
        if flags & SIGNALLED != 0 || connection.unsignalled >= interval {
            flags |= SIGNALLED;
            connection.unsignalled = 0;
            self.counters.signalled_work_requests += 1;
        } else if !std::mem::replace(&mut connection.in_tails, true) {
            self.tails.push(index);
        }
        self.outstanding += 1;
        self.counters.work_requests += 1;
        self.held.count += 1;
        self.held.spans[count] = span;
        let request = &mut self.held.requests[count];
        request.wr_id = WorkId::Send { index, posted: connection.posted }.encode();
        // To some devices a span of no bytes means 2 GiB.
        request.num_sge = i32::from(span.length > 0);
        (request.opcode, request.send_flags) = (opcode, flags);
        request
    }

    /// Hands the held work to the device.
    #[inline]
    pub(super) fn ring(&mut self) {
        let Held { index, count, requests, spans, .. } = &mut *self.held;
        let (index, count) = (*index, std::mem::take(count));
        if count == 0 {
            return;
        }
        let mut chain = ptr::null_mut();
        for (request, span) in requests[..count].iter_mut().zip(&mut spans[..count]).rev() {
            (request.next, request.sg_list) = (chain, span);
            chain = request;
        }
        let connection = &self.connections[index];
        let Some(pair) = connection.queue_pair.as_ref().filter(|_| connection.is_ready()) else {
            return;
        };
        self.counters.doorbells += 1;
        // SAFETY: inline data is copied by the call. Other memory is in the connection's `work` or
        // `reads` until it completes or the queue pair is destroyed.
        if let Err(cause) = unsafe { pair.post_send(chain) } {
            self.fail(index, cause);
        }
    }
}

const SIGNALLED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;
