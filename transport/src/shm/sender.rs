//! The sending end of one ring. After each frame it makes sure that the receiver will notice.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::cross_memory::CrossMemory;
use super::exchange::{Block, Piece, Writer};
use super::geometry::{Member, RingHead};
use super::host::{Direction, Host};
use super::ring::{INLINE, Producer};
use super::sleep_flag::{FRAME, Fences};
use crate::sync::fence;
use crate::{Error, Header};

pub struct Sender {
    producer: Producer,
    head: NonNull<RingHead>,
    receiver: NonNull<Member>,
    fences: Fences,
    exchange: Writer,
    lane: usize,
    position: usize,
    cross_memory: Option<CrossMemory>,
    block: Arc<Block>,
    host: Arc<Host>,
}

// SAFETY: the pointers lead to atomics in memory that `host` keeps mapped.
unsafe impl Send for Sender {}

/// A free slot for one short frame, so that sending it cannot fail.
pub struct Reservation<'sender> {
    sender: &'sender mut Sender,
    length: usize,
}

impl Reservation<'_> {
    #[inline(always)]
    pub fn send(self, header: Header, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: the producer had a slot, and has been borrowed since.
        unsafe { self.sender.producer.push_short(header, self.length, fill) };
        self.sender.notify(true);
    }
}

impl Sender {
    /// Opens the ring to the member at `position`. Panics if this lane has opened it before.
    pub fn open(host: &Arc<Host>, lane: usize, position: usize) -> Result<Self, Error> {
        let (block, head, parts) = host.open_ring(lane, Direction::To, position)?;
        // SAFETY: `open_ring` gives this end out once, and `host` keeps it mapped.
        let producer = unsafe { Producer::new(parts) };
        let receiver = NonNull::from(host.member(position));
        let (exchange, fences, host) = (Writer::new(block.clone()), host.fences, host.clone());
        Ok(Self {
            producer,
            head,
            receiver,
            fences,
            exchange,
            lane,
            position,
            cross_memory: None,
            block,
            host,
        })
    }

    /// Access to the peer's memory. Call it only once a frame has come from the peer.
    pub fn cross_memory(&mut self) -> &mut CrossMemory {
        // SAFETY: the host is kept beside the result.
        let open = || unsafe { self.host.cross_memory(&self.block, self.position) };
        self.cross_memory.get_or_insert_with(open)
    }

    /// Whether the peer treats us as lost. If so, it may have reused a buffer that we have just read.
    pub fn is_given_up(&self) -> bool {
        fence(SeqCst);
        self.host.is_given_up_by(self.position)
    }

    /// Whether a frame would have to wake the peer. It may be out of date.
    #[inline]
    pub fn is_receiver_asleep(&self) -> bool {
        self.shared().1.sleep_flag.is_set(FRAME)
    }

    /// This takes a system call.
    pub fn is_receiver_dead(&self) -> bool {
        self.host.is_unlocked(self.position)
    }

    /// Waits until the peer is dead, or has written the pieces of our copies that it took.
    pub fn await_writes(&self) {
        let is_writing = || self.cross_memory.as_ref().is_some_and(CrossMemory::is_being_written);
        while is_writing() && !self.is_receiver_dead() {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn payload_limit(&self) -> usize {
        self.producer.payload_limit()
    }

    #[inline(always)]
    fn shared(&self) -> (&RingHead, &Member) {
        // SAFETY: `host` keeps both mapped.
        unsafe { (self.head.as_ref(), self.receiver.as_ref()) }
    }

    /// Sends a frame whose payload `fill` writes. False if the ring is full.
    #[inline(always)]
    pub fn send(&mut self, header: Header, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let is_sent = self.producer.push(header, length, fill);
        self.notify(is_sent)
    }

    /// Room for a frame of at most [`INLINE`] bytes. It may be `None` although the ring has room,
    /// because it does not read how far the receiver has come.
    #[inline(always)]
    pub fn reserve(&mut self, length: usize) -> Option<Reservation<'_>> {
        (length <= INLINE && self.producer.has_slot())
            .then_some(Reservation { sender: self, length })
    }

    /// [`Sender::send`] for each piece of a long message.
    #[inline(never)]
    pub fn send_bulk(
        &mut self,
        header: Header,
        piece: Piece,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let is_sent = self.exchange.push(&mut self.producer, header, piece, fill);
        self.notify(is_sent)
    }

    /// If a frame was sent, alerts a receiver that sleeps or is not polling this ring. Returns
    /// `is_sent`.
    #[inline(always)]
    fn notify(&self, is_sent: bool) -> bool {
        let (head, receiver) = self.shared();
        if is_sent
            && (receiver.sleep_flag.may_be_set(FRAME, self.fences)
                || head.is_polled.load(Relaxed) == 0)
        {
            self.ring_and_wake();
        }
        is_sent
    }

    #[cold]
    fn ring_and_wake(&self) {
        let (head, receiver) = self.shared();
        fence(SeqCst);
        if head.is_polled.load(Relaxed) == 0 {
            head.is_polled.store(1, Relaxed);
            // Both are acquired by `Receiver::answer_doorbell`.
            let doorbell = &receiver.doorbells[self.lane];
            doorbell.senders[self.host.own / 64].fetch_or(1 << (self.host.own % 64), Release);
            doorbell.is_rung.swap(1, Release);
        }
        self.host.wake(receiver, FRAME);
    }
}
