//! Makes queue pairs and takes them through their states.

use rdma_mummy_sys::ibv_qp_attr_mask as Mask;
use rdma_mummy_sys::ibv_qp_state::*;

use super::library::*;
use super::objects::{Blank, CompletionQueue, Domain, Owned, check};
use super::port::Port;
use super::retries::RETRIES;
use crate::Error;

/// Inline data saves the device a memory read, but widens every entry of the send queue: this
/// fills four cache lines. No query tells a device's limit, so smaller sizes are tried in turn.
pub(super) const INLINE_SIZES: [u32; 4] = [220, 96, 32, 0];

/// Marks datagrams as Swath's. Keys with the top bit set are privileged.
pub(super) const DATAGRAM_KEY: u32 = 0x5357_4154;

pub(super) struct QueuePair {
    pair: Owned<ibv_qp>,
    pub(super) number: u32,
    pub(super) inline_limit: usize,
}

/// The far end of a reliable connection, and what both ends agree on.
pub(super) struct Route {
    pub(super) path: ibv_ah_attr,
    pub(super) queue_pair: u32,
    pub(super) mtu: u8,
    pub(super) reads: u8,
    /// Both directions number their packets from here, so that another job's do not fit in.
    pub(super) first_sequence: u32,
    pub(super) timeout_exponent: u8,
}

/// The attributes that put a queue pair on a port and in its partition.
fn on(port: &Port) -> ibv_qp_attr {
    ibv_qp_attr { port_num: port.number, pkey_index: port.path.partition_index, ..Blank::blank() }
}

impl QueuePair {
    /// A reliable queue pair that is yet to be connected.
    pub(super) fn reliable(
        domain: &Domain,
        completions: &CompletionQueue,
        receives: &Owned<ibv_srq>,
        port: &Port,
        depth: u32,
    ) -> Result<Self, Error> {
        let create = |inline| {
            let mut wanted = ibv_qp_init_attr::blank();
            (wanted.qp_type, wanted.srq) = (ibv_qp_type::IBV_QPT_RC, receives.raw());
            (wanted.cap.max_send_wr, wanted.cap.max_inline_data) = (depth, inline);
            Self::create(domain, completions, wanted)
        };
        let pair = INLINE_SIZES[1..]
            .iter()
            .fold(create(INLINE_SIZES[0]), |made, &inline| made.or_else(|_| create(inline)))?;
        // Writes are allowed for the sake of empty ones: no memory is ever registered for them.
        let rights =
            ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        pair.enter(
            IBV_QPS_INIT,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            ibv_qp_attr { qp_access_flags: rights.0, ..on(port) },
        )?;
        Ok(pair)
    }

    /// An unreliable-datagram queue pair, ready for use.
    pub(super) fn datagram(
        domain: &Domain,
        completions: &CompletionQueue,
        port: &Port,
        depth: u32,
    ) -> Result<Self, Error> {
        let mut wanted = ibv_qp_init_attr { qp_type: ibv_qp_type::IBV_QPT_UD, ..Blank::blank() };
        (wanted.cap.max_send_wr, wanted.cap.max_recv_wr, wanted.cap.max_recv_sge) =
            (depth, depth, 1);
        let pair = Self::create(domain, completions, wanted)?;
        pair.enter(
            IBV_QPS_INIT,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY,
            ibv_qp_attr { qkey: DATAGRAM_KEY, ..on(port) },
        )?;
        pair.enter(IBV_QPS_RTR, Mask(0), Blank::blank())?;
        pair.enter(IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN, Blank::blank())?;
        Ok(pair)
    }

    fn create(
        domain: &Domain,
        completions: &CompletionQueue,
        mut wanted: ibv_qp_init_attr,
    ) -> Result<Self, Error> {
        (wanted.send_cq, wanted.recv_cq) = (completions.queue.raw(), completions.queue.raw());
        wanted.cap.max_send_sge = 1;
        // SAFETY: the domain and the queues are live, and the result is new.
        let pair = unsafe {
            let pair = ibv_create_qp(domain.0.raw(), &mut wanted);
            Owned::new(pair, ibv_destroy_qp, "making a queue pair")
        }?;
        // SAFETY: the queue pair is live.
        let number = unsafe { (*pair.raw()).qp_num };
        let inline_limit = wanted.cap.max_inline_data.min(INLINE_SIZES[0]) as usize;
        Ok(Self { pair, number, inline_limit })
    }

    pub(super) fn connect(&self, route: &Route) -> Result<(), Error> {
        let receiving = ibv_qp_attr {
            ah_attr: route.path,
            path_mtu: route.mtu.into(),
            dest_qp_num: route.queue_pair,
            rq_psn: route.first_sequence,
            max_dest_rd_atomic: route.reads,
            min_rnr_timer: 12, // 0.64 ms
            ..Blank::blank()
        };
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let responder =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.enter(IBV_QPS_RTR, path | responder, receiving)?;
        let sending = ibv_qp_attr {
            timeout: route.timeout_exponent,
            retry_cnt: RETRIES,
            rnr_retry: 7, // For ever: a receiver that is short of buffers is slow, not dead.
            sq_psn: route.first_sequence,
            max_rd_atomic: route.reads,
            ..Blank::blank()
        };
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let requester = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.enter(IBV_QPS_RTS, retries | requester, sending)
    }

    /// Stops all traffic, the peer's reads included.
    pub(super) fn halt(&self) {
        // Any state may move to this one, so only a dead device refuses, and that moves no data.
        let _ = self.enter(IBV_QPS_ERR, Mask(0), Blank::blank());
    }

    fn enter(&self, state: u32, fields: Mask, mut values: ibv_qp_attr) -> Result<(), Error> {
        values.qp_state = state;
        let fields = (fields | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the queue pair is live.
        check(
            unsafe { ibv_modify_qp(self.pair.raw(), &mut values, fields) },
            "setting up a queue pair",
        )
    }

    /// # Safety
    /// The chain is well formed, and its memory is the device's until the work completes.
    #[inline]
    pub(super) unsafe fn post_send(&self, chain: *mut ibv_send_wr) -> Result<(), Error> {
        // SAFETY: by the caller's contract.
        check(
            unsafe { ibv_post_send(self.pair.raw(), chain, &mut std::ptr::null_mut()) },
            "posting a send",
        )
    }

    /// # Safety
    /// As for [`QueuePair::post_send`].
    pub(super) unsafe fn post_receive(&self, chain: *mut ibv_recv_wr) -> Result<(), Error> {
        // SAFETY: by the caller's contract.
        check(
            unsafe { ibv_post_recv(self.pair.raw(), chain, &mut std::ptr::null_mut()) },
            "posting a receive",
        )
    }
}
