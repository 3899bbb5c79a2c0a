//! A communicator that another is being made from.
//!
//! The parent's rank 0 makes up a context that the job has never used, so there is nothing to
//! search for, and nothing to give back when a communicator is freed. The parts of a split share
//! one context: no process is in two of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use swath_progress::{Context, Members};

use super::agreement::{all_gather_bytes, broadcast_context};
use super::topology::Topology;
use super::{Communicator, Inherited, host_map_of};
use crate::collective::{ContextGuard, HostMap};
use crate::error::Result;
use crate::instance::runtime::Runtime;

/// No other collective can run on the communicator while this exists. Those of an
/// intercommunicator's guard span both its groups.
pub(super) struct Parent<'a> {
    communicator: &'a Communicator,
    pub(super) guard: ContextGuard<'a>,
}

impl<'a> Parent<'a> {
    pub(super) fn enter(communicator: &'a Communicator) -> Result<Self> {
        Ok(Self { communicator, guard: communicator.enter_collective()? })
    }

    /// A child with the same groups, which it shares with the parent.
    pub(super) fn copy(
        &self,
        context: Context,
        topology: Option<Arc<Topology>>,
    ) -> Result<Communicator> {
        let (parent, channel) = (self.communicator, self.guard.channel());
        let hosts = parent.0.inherited.hosts.clone();
        let inherited = Inherited { topology, hosts, ..self.inheritance() };
        let (everyone, handler) = ((channel.members.clone(), channel.rank), parent.error_handler());
        let groups = parent.0.groups.clone();
        Communicator::open(channel.engine, context, everyone, groups, handler, inherited)
            .map(|child| child.in_session(parent.session()))
    }

    /// `None` unless this process is among `members`.
    pub(super) fn child(
        &self,
        context: Context,
        members: Members,
        topology: Option<Arc<Topology>>,
    ) -> Result<Option<Communicator>> {
        let inherited = Inherited { topology, ..self.inheritance() };
        assemble_child(self.communicator, context, members, inherited)
    }

    pub(super) fn inheritance(&self) -> Inherited {
        let known_lanes = self.communicator.0.inherited.known_lanes.load(Relaxed).into();
        Inherited { known_lanes, ..Inherited::default() }
    }

    /// A new context, on a lane where the parent's members can reach each other.
    pub(super) fn agree_on_context(&self) -> Result<Context> {
        let context = broadcast_context(&self.guard)?;
        if !self.knows(context.lane()) && self.exchange_addresses(context.lane())? {
            self.communicator.0.inherited.known_lanes.fetch_or(1 << context.lane(), Relaxed);
        }
        Ok(self.on_known_lane(context))
    }

    /// The same, but it never exchanges addresses, which costs by the number of members.
    pub(super) fn agree_on_context_cheaply(&self) -> Result<Context> {
        broadcast_context(&self.guard).map(|context| self.on_known_lane(context))
    }

    fn knows(&self, lane: usize) -> bool {
        let known_lanes = self.communicator.0.inherited.known_lanes.load(Relaxed);
        !Runtime::get().cluster.has_network() || known_lanes & 1 << lane != 0
    }

    fn on_known_lane(&self, context: Context) -> Context {
        let own = self.guard.channel().context.lane();
        if self.knows(context.lane()) { context } else { context.on_lane(own) }
    }

    /// False if a member cannot open the lane, as when its NIC has no endpoint left.
    fn exchange_addresses(&self, lane: usize) -> Result<bool> {
        let runtime = Runtime::get();
        let own = runtime.engine.lane_address(lane).ok().flatten().unwrap_or_default();
        let addresses = all_gather_bytes(&self.guard, &own)?;
        if addresses.iter().any(Vec::is_empty) {
            return Ok(false);
        }
        for (peer, address) in self.guard.channel().members.iter().zip(&addresses) {
            runtime.cluster.learn_address(lane, peer, address);
        }
        Ok(true)
    }
}

/// `None` unless this process is among `members`.
pub(super) fn assemble_child(
    parent: &Communicator,
    context: Context,
    members: Members,
    inherited: Inherited,
) -> Result<Option<Communicator>> {
    let engine = parent.channel().engine;
    let Some(rank) = members.position_of(engine.rank()) else { return Ok(None) };
    inherited.hosts.get_or_init(|| child_hosts(parent, &members));
    Communicator::assemble(engine, context, members, rank, parent.error_handler(), inherited)
        .map(|child| Some(child.in_session(parent.session())))
}

/// A child with its parent's members shares the parent's map. One that has none, being on one host
/// or having one rank a host, has children with none.
pub(super) fn child_hosts(parent: &Communicator, members: &Members) -> Option<Arc<HostMap>> {
    let hosts = parent.0.inherited.hosts.get()?.as_ref()?;
    let is_same = members.iter().eq(parent.everyone().iter());
    if is_same { Some(hosts.clone()) } else { host_map_of(members) }
}
