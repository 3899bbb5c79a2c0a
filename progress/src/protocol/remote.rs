//! Puts and gets by RDMA. A request that cannot go that way ends as cancelled, with its buffers
//! still valid.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;

use slab::Slab;
use swath_transport::net::{Attempt, Direction, Memory, RemoteAccess, RemoteKey};
use swath_transport::{Error, Rank, memory};

use super::Protocol;
use super::completions::Completions;
use super::peer::Route;
use super::peers::Peers;
use crate::request::{Active, Ending};

/// Set in the tokens of these accesses, and in none of a rendezvous.
pub(super) const TOKEN_BIT: u32 = 1 << 31;
/// Up to this length, a copy through registered memory costs less than registering the program's.
const BOUNCE_BYTES: usize = 4096;
const BOUNCE_BUFFERS: usize = 64;

struct Access {
    request: Active,
    direction: Direction,
    remote: RemoteKey,
    bounce: Option<*mut u8>,
}

#[derive(Default)]
pub(super) struct RemoteAccesses {
    all: Slab<Access>,
    /// Those that the network has had no room for, by peer.
    waiting: BTreeMap<Rank, VecDeque<usize>>,
    /// The free ones. They are one allocation, which the first short access makes for good.
    bounces: Vec<*mut u8>,
    has_bounces: bool,
    /// How many have succeeded on a network and within the host, and their bytes.
    totals: [[u64; 2]; 2],
    bounced_bytes: u64,
    pub(super) delegated_bytes: u64,
}

// SAFETY: the bounce buffers belong to this value.
unsafe impl Send for RemoteAccesses {}

impl RemoteAccesses {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn counters(&self) -> [(&'static str, u64); 6] {
        let [[rdma, rdma_bytes], [attached, attached_bytes]] = self.totals;
        [
            ("window_rdma_accesses", rdma),
            ("window_rdma_bytes", rdma_bytes),
            ("window_rdma_bounced_bytes", self.bounced_bytes),
            ("window_attach_accesses", attached),
            ("window_attach_bytes", attached_bytes),
            ("window_delegated_bytes", self.delegated_bytes),
        ]
    }

    pub(super) fn count(&mut self, is_local: bool, length: usize) {
        let [accesses, bytes] = &mut self.totals[usize::from(is_local)];
        (*accesses, *bytes) = (*accesses + 1, *bytes + length as u64);
    }

    /// Gives the network what it has room for, and fails what waits for a peer that is gone.
    pub(super) fn start_waiting(&mut self, peers: &mut Peers, done: &mut Completions) {
        if self.waiting.is_empty() {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&peer, queue| {
            while queue.pop_front_if(|number| self.try_start(peers, done, peer, *number)).is_some()
            {
            }
            !queue.is_empty()
        });
        self.waiting = waiting;
        peers.endpoint.ring_doorbell();
    }

    /// False if it has to go on waiting.
    fn try_start(
        &mut self,
        peers: &mut Peers,
        done: &mut Completions,
        peer: Rank,
        number: usize,
    ) -> bool {
        if peers.get(peer).is_gone() {
            self.end(done, number, Ending::Lost(peer));
            return true;
        }
        let Some(local) = self.local_memory(number) else { return false };
        let Access { direction, remote, .. } = self.all[number];
        let attempt = peers.on_network(peer, |endpoint, connection| {
            let Some(network) = endpoint.reach(connection)? else { return Ok(Some(Attempt::Busy)) };
            let (access, token) = (RemoteAccess { direction, peer, remote, local }, number as u32);
            // SAFETY: once it is accepted, only `on_ended` ends the request or frees its bounce buffer.
            network
                .remote_memory()
                .map_or(Ok(None), |it| unsafe { it.access(access, token | TOKEN_BIT) })
        });
        match attempt {
            Some(Some(Attempt::Accepted)) => peers.note_sent_on_network(),
            Some(None) => self.end(done, number, Ending::Cancelled),
            Some(Some(Attempt::Busy)) | None => {
                self.bounces.extend(self.all[number].bounce.take());
                return false;
            }
        }
        true
    }

    /// The program's buffer, or a bounce buffer for a short one. `None` if all of those are in use.
    fn local_memory(&mut self, number: usize) -> Option<Memory> {
        let access = &mut self.all[number];
        let region = &access.request.operation().region;
        let (mut base, length) =
            (region.as_contiguous().expect("the caller checked"), region.len());
        if length <= BOUNCE_BYTES && !self.has_bounces {
            let first = memory::allocate(BOUNCE_BUFFERS * BOUNCE_BYTES).ok().map(NonNull::as_ptr);
            let all = |first: *mut u8| {
                (0..BOUNCE_BUFFERS).map(move |it| first.wrapping_add(it * BOUNCE_BYTES))
            };
            self.bounces.extend(first.into_iter().flat_map(all));
            self.has_bounces = first.is_some();
        }
        if length <= BOUNCE_BYTES && self.has_bounces {
            base = *access.bounce.insert(self.bounces.pop()?);
            if access.direction == Direction::Put {
                // SAFETY: the bounce buffer is this access's alone, and is long enough.
                region.read(0, unsafe { std::slice::from_raw_parts_mut(base, length) });
            }
        }
        Some(Memory { base, length, owner: None })
    }

    pub(super) fn on_ended(
        &mut self,
        (peers, done): (&mut Peers, &mut Completions),
        token: u32,
        result: Result<(), Error>,
    ) {
        let number = (token & !TOKEN_BIT) as usize;
        let Access { request, direction, bounce, .. } = &self.all[number];
        let (peer, region) = (request.operation().destination(), &request.operation().region);
        if peers.or_lose(peer, result).is_none() {
            return self.end(done, number, Ending::Lost(peer));
        }
        if let (Direction::Get, Some(bounce)) = (direction, bounce) {
            // SAFETY: the device has filled that much of the bounce buffer, and is done with it.
            region.write(0, unsafe { std::slice::from_raw_parts(*bounce, region.len()) });
        }
        self.bounced_bytes += bounce.map_or(0, |_| region.len() as u64);
        self.count(false, region.len());
        self.end(done, number, Ending::Done);
    }

    fn end(&mut self, done: &mut Completions, number: usize, ending: Ending) {
        let Access { request, bounce, .. } = self.all.remove(number);
        self.bounces.extend(bounce);
        done.end(request, ending);
    }
}

impl Protocol {
    /// The request's region is contiguous, and not empty.
    pub(crate) fn start_remote_access(
        &mut self,
        request: Active,
        direction: Direction,
        remote: RemoteKey,
    ) {
        let Self { peers, completions, remote: accesses, .. } = self;
        let peer = request.operation().destination();
        if !matches!(peers.get(peer).route, Route::Network(_)) || peers.job.is_of_other_job(peer) {
            return completions.end(request, Ending::Cancelled);
        }
        let number = accesses.all.insert(Access { request, direction, remote, bounce: None });
        accesses.waiting.entry(peer).or_default().push_back(number);
        accesses.start_waiting(peers, completions);
        peers.note_sent_on_network();
    }
}
