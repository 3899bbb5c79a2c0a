//! A communicator's way into the engine: sends, receives and probes.
//!
//! Each operation has up to three forms. The *fast path* needs one thread, a short contiguous buffer
//! and a peer on this host; it takes no lane and makes no call. An *immediate* send or receive takes
//! the lane, but needs no request. Both decline with nothing changed, so only the general form,
//! which starts a request, can fail.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use swath_datatype::Region;
use swath_transport::shm::INLINE;
use swath_transport::{Error, Rank};

use super::Engine;
use crate::lane::{Lane, State};
use crate::matching::{ANY, Context, Envelope, Lanes};
use crate::protocol::Probed;
use crate::request::{
    Attachment, ChannelRef, ChannelState, Handle, Kind, Members, Operation, Outcome, PROC_NULL,
    Phase,
};

/// How often an immediate receive looks for its message. That takes a microsecond or two, after
/// which the cost of a request no longer shows (row latency/8).
const IMMEDIATE_LOOKS: u32 = 256;
/// The same for the fast path, which pauses between looks.
const FAST_LOOKS: u32 = 64;
/// Where ranks share cores, the sender needs ours first (row allreduce/8/n8).
const IMMEDIATE_YIELDS: u32 = 8;

/// Why a request could not be made, or a probe has no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    TableFull,
    Lost(Rank),
}

type Started = Result<Handle, Refusal>;

/// A context and its group, on their lane. The caller checks peers and tags: a bad one may panic.
#[derive(Clone)]
pub struct Channel {
    state: ChannelRef,
    pub engine: &'static Engine,
    pub(super) lane: &'static Lane,
}

impl Deref for Channel {
    type Target = ChannelRef;

    #[inline(always)]
    fn deref(&self) -> &ChannelRef {
        &self.state
    }
}

/// Dropping it withdraws the waker of [`Channel::watch_messages`].
pub struct MessageWatch {
    lane: &'static Lane,
    key: usize,
}

impl Drop for MessageWatch {
    fn drop(&mut self) {
        let waker = self.lane.enter().probes.remove(self.key);
        crate::unwind::drop_contained(waker);
    }
}

impl Engine {
    /// `rank` is this process's position among `members`. Opens the context's lane if need be.
    pub fn channel(
        &'static self,
        context: Context,
        members: Members,
        rank: u32,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Channel, Error> {
        let lane = self.open_lane(context.lane())?;
        Ok(Channel { state: ChannelRef::new(context, members, rank, owner), engine: self, lane })
    }

    /// The channel that a request of this engine refers to.
    pub fn channel_of(&self, state: &ChannelRef) -> Channel {
        // SAFETY: `Engine::new` leaks every engine.
        let engine = unsafe { &*std::ptr::from_ref(self) };
        Channel { state: state.clone(), engine, lane: self.lane_of(state) }
    }

    #[inline(always)]
    pub(super) fn lane_of(&self, state: &ChannelState) -> &'static Lane {
        self.lane(state.context.lane()).expect("a channel's lane is open")
    }
}

impl Channel {
    #[inline(always)]
    pub fn lanes(&self) -> Lanes {
        self.lane.itself
    }

    /// Whether the member at `position` is on this host, and is reached without the network.
    pub fn shares_memory_with(&self, position: u32) -> bool {
        let host = self.engine.job.host.as_ref();
        host.is_some_and(|host| host.position_of(self.members.job_rank(position)).is_some())
    }

    #[inline(always)]
    pub(super) fn operation(&self, region: Region, peer: i32, tag: i32) -> Operation {
        // A bad peer must panic here, and not in the thread that happens to own the lane.
        assert!(peer >= PROC_NULL && i64::from(peer) < self.members.count().into());
        Operation { channel: self.state.clone(), region, peer, tag }
    }

    fn allocate(&self, kind: Kind, operation: Operation, phase: Phase) -> Started {
        let slot = self.lane.table.allocate(self.context.lane()).ok_or(Refusal::TableFull)?;
        Ok(slot.fill(kind, operation, phase))
    }

    /// Starts a send or a receive that the caller will now poll for. It runs no waker.
    #[inline(always)]
    pub fn start(&self, kind: Kind, region: Region, peer: i32, tag: i32) -> Started {
        self.start_as(kind, region, (peer, tag), true)
    }

    /// The same where the program may compute meanwhile, so that a large send should not need it.
    #[inline(always)]
    pub fn start_nonblocking(&self, kind: Kind, region: Region, peer: i32, tag: i32) -> Started {
        self.start_as(kind, region, (peer, tag), false)
    }

    #[inline(always)]
    fn start_as(
        &self,
        kind: Kind,
        region: Region,
        (peer, tag): (i32, i32),
        is_awaited: bool,
    ) -> Started {
        assert!(kind.is_message() && (kind == Kind::Receive || peer != ANY));
        if peer != PROC_NULL
            && let Some(handle) = self.start_fast(kind, &region, peer, tag, 0)
        {
            return Ok(handle);
        }
        self.start_on_lane(kind, region, (peer, tag), is_awaited)
    }

    #[inline(never)]
    fn start_on_lane(
        &self,
        kind: Kind,
        region: Region,
        (peer, tag): (i32, i32),
        is_awaited: bool,
    ) -> Started {
        let slot = self.lane.table.allocate(self.context.lane()).ok_or(Refusal::TableFull)?;
        let (handle, request) = slot.activate(kind, self.operation(region, peer, tag), 0);
        request.set_awaited(is_awaited);
        self.lane.start(request, kind);
        Ok(handle)
    }

    /// The fast path of [`Channel::start`]. `peer` is not [`PROC_NULL`], and `place` is the address
    /// at which the caller will keep the handle.
    #[inline(always)]
    pub fn start_fast(
        &self,
        kind: Kind,
        region: &Region,
        peer: i32,
        tag: i32,
        place: usize,
    ) -> Option<Handle> {
        let (region, context) = (region.if_contiguous()?, self.context);
        self.lane.alone(
            #[inline(always)]
            |threads, State { protocol, .. }| {
                let (table, lane) = (self.lane.table, context.lane());
                let operation =
                    move |region| Operation { channel: self.clone_for(threads), region, peer, tag };
                match kind {
                    Kind::Receive if protocol.may_post(self, peer) => {
                        let (handle, receive) =
                            table.reuse(threads, lane)?.activate(kind, operation(region), place);
                        protocol.post(receive, Envelope { context, source: peer, tag });
                        Some(handle)
                    }
                    Kind::Send => protocol.send_fast(
                        self,
                        &region,
                        (peer, tag),
                        #[inline(always)]
                        |finished| {
                            let handle = table
                                .reuse(threads, lane)?
                                .complete_send(operation(Region::EMPTY), place);
                            finished.note(handle.index());
                            Some(handle)
                        },
                    ),
                    _ => None,
                }
            },
        )
    }

    /// Sends with no request, if the message is eager and can leave now. `to` is a member.
    #[inline(always)]
    pub fn send_immediately(&self, region: &Region, to: u32, tag: i32) -> bool {
        self.send_fast(region, to, tag).is_some() || self.send_on_lane(region, to, tag)
    }

    /// The fast path of [`Channel::send_immediately`].
    #[inline(always)]
    pub fn send_fast(&self, region: &Region, to: u32, tag: i32) -> Option<()> {
        let region = region.if_contiguous()?;
        self.lane.alone(
            #[inline(always)]
            |_, lane| lane.protocol.send_fast(self, &region, (to as i32, tag), |_| Some(())),
        )
    }

    #[inline(never)]
    fn send_on_lane(&self, region: &Region, to: u32, tag: i32) -> bool {
        let Some(mut guard) = self.lane.try_enter() else { return false };
        guard.send_immediately(self, region, (to as i32, tag))
    }

    /// Receives with no request, if an eager message that fits is there or comes within moments.
    /// `source` is a member or the wildcard.
    #[inline(always)]
    pub fn receive_immediately(&self, region: &Region, source: i32, tag: i32) -> Option<Outcome> {
        self.receive_fast(region, source, tag).or_else(|| self.receive_on_lane(region, source, tag))
    }

    /// The fast path of [`Channel::receive_immediately`].
    #[inline(always)]
    pub fn receive_fast(&self, region: &Region, source: i32, tag: i32) -> Option<Outcome> {
        let region = region.if_contiguous().filter(|region| region.len() <= INLINE)?;
        let looks = if self.engine.is_contended.load(Relaxed) { 1 } else { FAST_LOOKS };
        self.lane.alone(
            #[inline(always)]
            |_, State { receiver, protocol }| {
                let receiver = receiver.as_mut().filter(|_| !protocol.is_due_a_poll())?;
                let receive = (&*self.state, &region, source, tag);
                match protocol.receive_immediately::<true>(receiver, receive, looks) {
                    Poll::Ready(outcome) => outcome,
                    Poll::Pending => None,
                }
            },
        )
    }

    #[inline(never)]
    fn receive_on_lane(&self, region: &Region, source: i32, tag: i32) -> Option<Outcome> {
        for look in 0..IMMEDIATE_LOOKS {
            let mut guard = self.lane.try_enter()?;
            if guard.is_due_a_poll() {
                guard.note_poll();
                drop(guard);
                self.engine.poll_among(self.lanes());
                return None;
            }
            let State { receiver, protocol } = guard.state();
            let receive = (&*self.state, region, source, tag);
            match protocol.receive_immediately::<false>(receiver.as_mut()?, receive, 1) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending if self.engine.is_crowded && look < IMMEDIATE_YIELDS => {
                    drop(guard);
                    std::thread::yield_now();
                }
                Poll::Pending if self.engine.is_contended.load(Relaxed) => return None,
                Poll::Pending => {}
            }
        }
        None
    }

    /// An idle persistent request, for [`Engine::activate`].
    pub fn prepare(&self, kind: Kind, region: Region, peer: i32, tag: i32) -> Started {
        self.make_persistent(kind, self.operation(region, peer, tag), true)
    }

    /// The same for a request that will probably start only once, so its memory is not kept registered.
    pub fn prepare_once(&self, kind: Kind, region: Region, peer: i32, tag: i32) -> Started {
        self.make_persistent(kind, self.operation(region, peer, tag), false)
    }

    fn make_persistent(&self, kind: Kind, operation: Operation, is_reused: bool) -> Started {
        assert!(kind.is_message() && (kind == Kind::Receive || operation.peer != ANY));
        let handle = self.allocate(kind, operation, Phase::Idle)?;
        // SAFETY: it has just been allocated.
        unsafe { self.lane.table.make_persistent(handle, is_reused) };
        Ok(handle)
    }

    /// Starts a send whose receive ends with [`crate::Ending::Notice`] of `cause`, and gets no data.
    /// Like an eager send, it does not wait for that receive.
    pub fn start_failure_notice(&self, cause: u8, to: u32, tag: i32) -> Started {
        assert!(to < self.members.count());
        static BYTES: std::sync::LazyLock<[u8; 256]> =
            std::sync::LazyLock::new(|| std::array::from_fn(|byte| byte as u8));
        let byte = std::ptr::from_ref(&BYTES[usize::from(cause)]).cast_mut();
        // SAFETY: the byte lives for ever, and a send only reads it.
        self.start_on_lane(
            Kind::Notice,
            unsafe { Region::contiguous(byte, 1) },
            (to as i32, tag),
            true,
        )
    }

    /// For a channel on which this rank will receive no more: sends to it complete unmatched.
    pub fn refuse_messages(&self) {
        self.lane.enter().refuse_messages(self.context);
    }

    /// An active request that the caller ends with [`Engine::finish_external`].
    pub fn start_external(&self, attachment: Attachment) -> Started {
        self.external(attachment, Phase::Active)
    }

    /// An idle persistent one, for [`Engine::reopen`].
    pub fn prepare_external(&self, attachment: Attachment) -> Started {
        let handle = self.external(attachment, Phase::Idle)?;
        // SAFETY: it has just been allocated.
        unsafe { self.lane.table.make_persistent(handle, false) };
        Ok(handle)
    }

    fn external(&self, attachment: Attachment, phase: Phase) -> Started {
        let operation = self.operation(Region::EMPTY, PROC_NULL, ANY);
        let handle = self.allocate(Kind::External, operation, phase)?;
        // SAFETY: it has just been allocated.
        unsafe { self.lane.table.attach(handle, attachment) };
        Ok(handle)
    }

    /// Has the lane's next poll wake `waker`. Among several threads, that happens at once.
    #[inline(always)]
    pub fn wake_on_next_poll(&self, waker: Waker) {
        let mut waker = Some(waker);
        self.lane.alone(|_, State { protocol, .. }| {
            // It may post receives, whose messages that poll must find if they have arrived.
            protocol.insist_on_network();
            waker.take().map(|it| protocol.completions.wakers.push(it))
        });
        waker.into_iter().for_each(Waker::wake);
    }

    /// Takes the last waker that the lane's next poll would wake, if it is a clone of `like` and the
    /// process has one thread. The caller does its work instead.
    #[inline(always)]
    pub fn take_due_waker(&self, like: &Waker) -> Option<Waker> {
        let is_clone = |waker: &mut Waker| waker.data() == like.data();
        self.lane.alone(|_, lane| lane.protocol.completions.wakers.pop_if(is_clone))
    }

    /// The oldest message that a receive would match. Does not poll.
    pub fn probe(&self, source: i32, tag: i32) -> Result<Option<Probed>, Refusal> {
        self.lane.enter().probe(self, (source, tag)).map_err(Refusal::Lost)
    }

    /// Has `waker` woken once, when a message arrives that a probe could find, when a peer departs,
    /// or when the engine closes.
    pub fn watch_messages(&self, (source, tag): (i32, i32), waker: Waker) -> MessageWatch {
        let pattern = Envelope { context: self.context, source, tag };
        MessageWatch { lane: self.lane, key: self.lane.enter().probes.add(pattern, waker) }
    }

    /// Like [`Channel::probe`], and sets the message aside for [`Engine::receive_claimed`].
    pub fn claim(&self, source: i32, tag: i32) -> Result<Option<(Handle, Probed)>, Refusal> {
        let mut guard = self.lane.enter();
        let Some(probed) = guard.probe(self, (source, tag)).map_err(Refusal::Lost)? else {
            return Ok(None);
        };
        let operation = self.operation(Region::EMPTY, probed.envelope.source, probed.envelope.tag);
        let handle = self.allocate(Kind::Claim, operation, Phase::Idle)?;
        guard.claim(handle, probed);
        Ok(Some((handle, probed)))
    }
}
