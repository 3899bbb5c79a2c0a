//! Registered packet buffers, which grow with the traffic. A buffer belongs to the device from its
//! posting to its completion, and to the endpoint otherwise.

use std::ptr::{self, NonNull};

use super::library::*;
use super::objects::{Blank, Domain, Owned, RELAXED_ORDERING, Region, check};
use super::work_id::WorkId;
use crate::{Error, memory};

/// 8 KiB of payload and the engine's headers. Longer packets would speed the copying pipeline, and
/// cost each connection more locked memory.
pub(super) const PACKET_LIMIT: usize = (8 << 10) + 128;

/// Buffers are registered, and receives posted, this many at a time.
pub(super) const CHAIN: usize = 16;

/// Equal buffers in one registration, which no peer may access.
pub(super) struct Slab {
    region: Region,
    memory: Allocation,
    size: usize,
}

struct Allocation(NonNull<u8>);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the slab's region has gone, and its buffers with it.
        unsafe { memory::free(self.0.as_ptr()) }.expect("a slab is a live allocation");
    }
}

impl Slab {
    pub(super) fn new(domain: &Domain, count: usize, size: usize) -> Result<Self, Error> {
        let memory = Allocation(memory::allocate(count * size)?);
        let rights = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | RELAXED_ORDERING;
        Ok(Self { region: domain.register(memory.0.as_ptr(), count * size, rights)?, memory, size })
    }

    #[inline]
    pub(super) fn buffer(&self, index: usize) -> Buffer {
        let base = self.memory.0.as_ptr().wrapping_add(index * self.size);
        Buffer { base, key: self.region.local_key }
    }
}

/// A place in registered memory.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub(super) base: *mut u8,
    pub(super) key: u32,
}

impl Buffer {
    #[inline]
    pub(super) fn span(self, length: usize) -> ibv_sge {
        ibv_sge {
            addr: self.base.expose_provenance() as u64,
            length: length as u32,
            lkey: self.key,
        }
    }
}

/// Packet buffers, known by number.
pub(super) struct Pool {
    slabs: Vec<Slab>,
    idle: Vec<u32>,
    limit: usize,
}

impl Pool {
    pub(super) fn new(domain: &Domain, limit: usize) -> Result<Self, Error> {
        let mut pool = Self { slabs: Vec::new(), idle: Vec::new(), limit };
        pool.add_slab(domain)?;
        Ok(pool)
    }

    fn add_slab(&mut self, domain: &Domain) -> Result<(), Error> {
        let first = self.len() as u32;
        self.slabs.push(Slab::new(domain, CHAIN, PACKET_LIMIT)?);
        self.idle.extend(first..self.len() as u32);
        Ok(())
    }

    /// Tells whether it grew. After one refusal by the kernel it makes do with what it has.
    fn grow(&mut self, domain: &Domain) -> bool {
        let grew = self.len() + CHAIN <= self.limit && self.add_slab(domain).is_ok();
        if !grew {
            self.limit = self.len();
        }
        grew
    }

    fn len(&self) -> usize {
        self.slabs.len() * CHAIN
    }

    pub(super) fn bytes(&self) -> usize {
        self.len() * PACKET_LIMIT
    }

    pub(super) fn in_use(&self) -> usize {
        self.len() - self.idle.len()
    }

    /// More than half of all that it may have is in use.
    pub(super) fn is_scarce(&self) -> bool {
        2 * self.in_use() > self.limit
    }

    #[inline]
    pub(super) fn take(&mut self, domain: &Domain) -> Option<u32> {
        self.idle.pop().or_else(|| self.grow(domain).then(|| self.idle.pop())?)
    }

    #[inline]
    pub(super) fn give_back(&mut self, number: u32) {
        self.idle.push(number);
    }

    #[inline]
    pub(super) fn buffer(&self, number: u32) -> Buffer {
        self.slabs[number as usize / CHAIN].buffer(number as usize % CHAIN)
    }
}

/// The shared receive queue. It holds a buffer for every packet that peers have been promised room
/// for, and a chain more, so that those waiting to be posted again are not missed.
pub(super) struct Receives {
    pub(super) queue: Owned<ibv_srq>,
    pub(super) pool: Pool,
    promised: usize,
}

/// With fewer posted than promised, a sender's device may have to retry until this rank polls.
impl std::fmt::Display for Receives {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} receives posted for {} promised", self.pool.in_use(), self.promised)
    }
}

impl Receives {
    pub(super) fn new(domain: &Domain, depth: usize) -> Result<Self, Error> {
        let pool = Pool::new(domain, depth)?;
        let mut wanted = ibv_srq_init_attr::blank();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth as u32, 1);
        // SAFETY: the domain is live, and the result is new.
        let queue = unsafe {
            let queue = ibv_create_srq(domain.0.raw(), &mut wanted);
            Owned::new(queue, ibv_destroy_srq, "making the shared receive queue")
        }?;
        Ok(Self { queue, pool, promised: 0 })
    }

    /// Promises room for `count` more packets, and tells whether all promises have buffers behind
    /// them. [`Receives::refill`] must follow before a peer hears of it.
    pub(super) fn promise(&mut self, domain: &Domain, count: usize) -> bool {
        self.promised += count;
        while self.pool.len() < self.promised + CHAIN {
            if !self.pool.grow(domain) {
                return false;
            }
        }
        true
    }

    pub(super) fn retract(&mut self, count: usize) {
        self.promised -= count;
    }

    #[inline]
    pub(super) fn refill(&mut self) -> Result<(), Error> {
        while self.pool.idle.len() >= CHAIN {
            self.post_chain()?;
        }
        Ok(())
    }

    fn post_chain(&mut self) -> Result<(), Error> {
        let mut spans = [ibv_sge::blank(); CHAIN];
        let mut chain = [ibv_recv_wr::blank(); CHAIN];
        let mut next = ptr::null_mut();
        let rest = self.pool.idle.len() - CHAIN;
        for ((request, span), &number) in
            chain.iter_mut().zip(&mut spans).zip(&self.pool.idle[rest..])
        {
            *span = self.pool.buffer(number).span(PACKET_LIMIT);
            let wr_id = WorkId::Receive { buffer: number }.encode();
            *request = ibv_recv_wr { wr_id, next, sg_list: span, num_sge: 1 };
            next = request;
        }
        self.pool.idle.truncate(rest);
        // SAFETY: the chain is linked above, and its buffers were idle.
        check(
            unsafe { ibv_post_srq_recv(self.queue.raw(), next, &mut ptr::null_mut()) },
            "posting receives",
        )
    }
}
