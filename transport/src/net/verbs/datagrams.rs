//! The unreliable-datagram queue pair that carries handshakes.

use bytemuck::Pod;

use super::buffers::Slab;
use super::library::*;
use super::objects::{Blank, CompletionQueue, Domain, Owned};
use super::port::Port;
use super::queue_pair::{DATAGRAM_KEY, QueuePair};
use super::work_id::WorkId;
use crate::Error;

/// Buffers for each direction. When more peers than this call at once, some have to call again.
pub(super) const DEPTH: usize = 128;

const BUFFER_SIZE: usize = 128;

/// The device leaves room for a global route header before every datagram.
const ROUTE_HEADER: usize = 40;

pub(super) struct Datagrams {
    pub(super) queue_pair: QueuePair,
    /// The buffers for receives, then a ring of those for sends.
    slab: Slab,
    sent: usize,
    completed: usize,
}

impl Datagrams {
    pub(super) fn new(
        domain: &Domain,
        queue: &CompletionQueue,
        port: &Port,
    ) -> Result<Self, Error> {
        let slab = Slab::new(domain, 2 * DEPTH, BUFFER_SIZE)?;
        let queue_pair = QueuePair::datagram(domain, queue, port, DEPTH as u32)?;
        let datagrams = Self { queue_pair, slab, sent: 0, completed: 0 };
        (0..DEPTH as u32).try_for_each(|buffer| datagrams.post_receive(buffer))?;
        Ok(datagrams)
    }

    fn post_receive(&self, buffer: u32) -> Result<(), Error> {
        let mut span = self.slab.buffer(buffer as usize).span(BUFFER_SIZE);
        let wr_id = WorkId::DatagramReceive { buffer }.encode();
        let mut request = ibv_recv_wr { wr_id, sg_list: &mut span, num_sge: 1, ..Blank::blank() };
        // SAFETY: the buffer is not posted, and is not read until it completes.
        unsafe { self.queue_pair.post_receive(&mut request) }
    }

    /// What a completed receive brought, if it is the size of a `T`. Posts the buffer again.
    pub(super) fn take<T: Pod>(&self, buffer: u32, length: usize) -> Result<Option<T>, Error> {
        const { assert!(ROUTE_HEADER + size_of::<T>() <= BUFFER_SIZE) };
        let start = self.slab.buffer(buffer as usize).base.wrapping_add(ROUTE_HEADER);
        // SAFETY: the device is done with the buffer, which holds a `T`; any bytes are one.
        let message = unsafe { start.cast::<T>().read_unaligned() };
        self.post_receive(buffer)?;
        Ok((length == ROUTE_HEADER + size_of::<T>()).then_some(message))
    }

    pub(super) fn is_full(&self) -> bool {
        self.sent - self.completed == DEPTH
    }

    /// `route` must live until the send completes.
    pub(super) fn send<T: Pod>(
        &mut self,
        route: &Owned<ibv_ah>,
        queue_pair: u32,
        message: T,
    ) -> Result<(), Error> {
        assert!(!self.is_full() && size_of::<T>() <= BUFFER_SIZE);
        let buffer = self.slab.buffer(DEPTH + self.sent % DEPTH);
        let mut span = buffer.span(size_of::<T>());
        let ud = ud_t { ah: route.raw(), remote_qpn: queue_pair, remote_qkey: DATAGRAM_KEY };
        let mut request = ibv_send_wr {
            wr_id: WorkId::DatagramSend.encode(),
            sg_list: &mut span,
            num_sge: 1,
            opcode: ibv_wr_opcode::IBV_WR_SEND,
            send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
            wr: wr_t { ud },
            ..Blank::blank()
        };
        // SAFETY: sends complete in order, so this place in the ring is free, and it is big enough.
        unsafe {
            buffer.base.cast::<T>().write_unaligned(message);
            self.queue_pair.post_send(&mut request)?;
        }
        self.sent += 1;
        Ok(())
    }

    pub(super) fn send_completed(&mut self) {
        self.completed += 1;
    }
}
