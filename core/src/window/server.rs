//! A target's side of active messages. It keeps one receive posted, and the poll that completes it
//! serves the batch, whichever call or thread makes that poll.
//!
//! Nothing that an origin wrote is trusted: each block is checked against the exposed memory.

use std::collections::{BTreeMap, btree_map};
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Wake, Waker};

use swath_datatype::{Region, Type};
use swath_progress::{ANY, Channel, Ending, Handle, Kind, Outcome};
use swath_transport::net::{Registration, RemoteKey};

use super::exposed::Exposed;
use super::member::Member;
use super::remote_locks::RemoteLocks;
use super::waiting::check_present;
use super::wire::{self, BATCH, BATCH_LIMIT, Control, DONE, GRANT, OUTSIDE, REPLY, Record};
use crate::completion::refused;
use crate::error::{Error, Result};
use crate::fatal::abort;

pub(super) struct Server {
    channel: Channel,
    member: Member,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    exposed: Exposed,
    /// Under which other hosts reach its ranges by RDMA, by their starts.
    registrations: BTreeMap<usize, Registration>,
    locks: RemoteLocks,
    /// Its waker keeps the server, and so the inbox, alive.
    receive: Option<Handle>,
    inbox: Vec<u8>,
    reply: Vec<u8>,
    is_stopped: bool,
}

impl Server {
    /// It serves nobody until [`Server::start`].
    pub(super) fn new(channel: Channel, member: Member, exposed: Exposed) -> Arc<Self> {
        let state = State { exposed, ..State::default() }.into();
        Arc::new(Self { channel, member, state })
    }

    pub(super) fn start(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state();
        state.inbox = vec![0; BATCH_LIMIT];
        self.post_receive(&mut state)?;
        drop(state);
        self.wake_by_ref();
        Ok(())
    }

    /// Lets other hosts reach a window that is not dynamic by RDMA too, if the network can.
    pub(super) fn register(&self) -> Option<RemoteKey> {
        let State { exposed, registrations, .. } = &mut *self.state();
        self.key_for(exposed, registrations, 0..1)
    }

    /// Registers the range that holds `bytes`, unless that has been done.
    fn key_for(
        &self,
        exposed: &Exposed,
        registrations: &mut BTreeMap<usize, Registration>,
        bytes: Range<i128>,
    ) -> Option<RemoteKey> {
        let (start, memory, length) = exposed.range_of(bytes.clone())?;
        let RemoteKey { address, key } = match registrations.entry(start) {
            btree_map::Entry::Occupied(known) => known.get().remote_key,
            btree_map::Entry::Vacant(place) => {
                // SAFETY: the range is exposed until `detach` or `withdraw_memory` revokes the key.
                place.insert(unsafe { self.channel.expose(memory, length) }?).remote_key
            }
        };
        Some(RemoteKey { address: address + (bytes.start as usize - start) as u64, key })
    }

    /// From now on, no record, device or cross-memory attach reaches this rank's memory.
    pub(super) fn withdraw_memory(&self) {
        let mut state = self.state();
        let registrations = std::mem::take(&mut state.registrations);
        registrations.into_values().for_each(|it| self.channel.revoke(it));
        state.exposed = Exposed::default();
        self.channel.revoke_on_host();
        self.member.withdraw_memory();
    }

    /// The same, and it answers no more.
    pub(super) fn stop(&self) {
        self.withdraw_memory();
        let mut state = self.state();
        state.is_stopped = true;
        if let Some(handle) = state.receive {
            // SAFETY: the receive is of this channel, and is released only under the state's lock.
            unsafe { self.channel.engine.withdraw(&self.channel, handle, Ending::Cancelled) };
        }
    }

    /// For a dynamic window. The range's key ends with it.
    pub(super) fn detach(&self, start: usize) -> Result<()> {
        let State { exposed, registrations, .. } = &mut *self.state();
        if exposed.detach(start)? {
            registrations.remove(&start).into_iter().for_each(|it| self.channel.revoke(it));
        }
        Ok(())
    }

    /// No record is served meanwhile.
    pub(super) fn with_exposed<T>(&self, act: impl FnOnce(&mut Exposed) -> T) -> T {
        act(&mut self.state().exposed)
    }

    /// What [`Control::Recheck`] does.
    pub(super) fn recheck(&self) {
        self.control(&mut self.state().locks, self.channel.rank, Control::Recheck);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    fn post_receive(&self, state: &mut State) -> Result<()> {
        // SAFETY: the inbox stays where it is, and is not used until the receive has finished.
        let inbox = unsafe { Region::contiguous(state.inbox.as_mut_ptr(), state.inbox.len()) };
        state.receive =
            Some(self.channel.start(Kind::Receive, inbox, ANY, BATCH).map_err(refused)?);
        Ok(())
    }

    /// Serves what has been received, and tells whether to receive again.
    fn on_received(&self, state: &mut State, outcome: Outcome) -> bool {
        let (origin, channel) = (outcome.source as u32, &self.channel);
        match outcome.ending {
            _ if state.is_stopped => false,
            Ending::Cancelled => false,
            // Unless it had matched a lost rank's batch, no batch can come any more.
            Ending::Lost(_) => outcome.source != ANY,
            ending => {
                self.serve(state, origin, if ending == Ending::Done { outcome.length } else { 0 });
                // The reply says that the batch's stores can be seen by all.
                fence(SeqCst);
                wire::send(channel, &mut state.reply, origin, REPLY).unwrap_or_else(give_up);
                true
            }
        }
    }

    /// A record that makes no sense ends the reply early, which fails it and those after it.
    fn serve(
        &self,
        State { exposed, registrations, locks, inbox, reply, .. }: &mut State,
        origin: u32,
        length: u64,
    ) {
        let mut batch = &inbox[..length as usize];
        while reply.len() < BATCH_LIMIT
            && let Some((record, operand)) = Record::decode(&mut batch)
        {
            let code_at = reply.len();
            reply.push(DONE);
            let is_inside = match record {
                Record::Control(control) => {
                    self.control(locks, origin, control);
                    true
                }
                Record::Check { block, wants_key } => {
                    let is_inside = exposed.holds(block, &Type::BYTE);
                    if is_inside && wants_key {
                        let key = self.key_for(exposed, registrations, block.span(&Type::BYTE));
                        reply.extend(bytemuck::bytes_of(&wire::encode_key(key)));
                    }
                    is_inside
                }
                Record::Access { block, unit, effect, fetches, .. } => {
                    exposed.with(block, &Type::basic(unit), |target| {
                        reply.resize(reply.len() + if fetches { target.len() } else { 0 }, 0);
                        let result = &mut reply[code_at + 1..];
                        // SAFETY: both outlive their regions, and the operand is only read.
                        let (operand, result) = unsafe {
                            let operand =
                                Region::contiguous(operand.as_ptr().cast_mut(), operand.len());
                            (operand, Region::contiguous(result.as_mut_ptr(), result.len()))
                        };
                        let own = self.member.position;
                        self.member.apply(own, &effect, target, [&operand, &result]);
                    })
                }
            };
            if !is_inside {
                reply[code_at] = OUTSIDE;
            }
        }
    }

    fn control(&self, locks: &mut RemoteLocks, origin: u32, control: Control) {
        let channel = &self.channel;
        let lock = self.member.segment.window_lock(self.member.position, self.member.locker());
        match control {
            Control::Lock(kind) => locks.request(origin, kind),
            Control::Unlock => locks.release(origin),
            Control::Recheck if channel.engine.departures.is_empty() => {}
            Control::Recheck => {
                locks.forget(|origin| check_present(channel, origin).is_err());
                self.member.segment.drop_lost_claims(lock);
            }
        }
        locks.advance(lock, |origin| wire::signal(channel, origin, GRANT).unwrap_or_else(give_up));
    }
}

/// There is no call to fail, and the origin would wait for ever.
#[cold]
fn give_up(error: Error) {
    abort(1, format_args!("cannot serve a window: {error}"))
}

impl Wake for Server {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let (mut state, table) = (self.state(), self.channel.engine.table());
        let waker = Waker::from(self.clone());
        // SAFETY: the server holds its receive, and releases it once it has finished.
        while let Some(handle) = state.receive.take_if(|it| !unsafe { table.wake_on(*it, &waker) })
        {
            // SAFETY: as above.
            let outcome = unsafe { (table.outcome(handle), table.release(handle)).0 };
            if self.on_received(&mut state, outcome) {
                self.post_receive(&mut state).unwrap_or_else(give_up);
            }
        }
    }
}
