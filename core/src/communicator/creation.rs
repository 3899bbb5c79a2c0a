//! Making communicators from others, and from groups. Nothing here calls an error handler.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use swath_progress::{Context, Handle, Members};

use super::agreement::{all_gather, broadcast_context};
use super::grid::Grid;
use super::group::Group;
use super::parent::{Parent, assemble_child, child_hosts};
use super::portable::{host_among, identity};
use super::topology::Topology;
use super::{Communicator, Inherited};
use crate::collective::{Collective, CollectiveContext, derived_context};
use crate::error::{Error, ErrorClass, Result};
use crate::handler::ErrorHandler;
use crate::instance::runtime::Runtime;

pub fn duplicate(communicator: &Communicator) -> Result<Communicator> {
    let parent = Parent::enter(communicator)?;
    parent.copy(parent.agree_on_context()?, communicator.0.inherited.topology.clone())
}

/// The duplicate must not be used before the request has finished.
///
/// It has to exist before any message has moved, so every member derives its context alone.
pub fn start_duplicate(communicator: &Communicator) -> Result<(Communicator, Handle)> {
    let (parent, inherited) = (Parent::enter(communicator)?, &communicator.0.inherited);
    let count = inherited.started_duplicates.fetch_add(1, Relaxed);
    let context = derived_context(communicator.channel().context, ("duplicate", count));
    let duplicate = parent.copy(context, inherited.topology.clone())?;
    // SAFETY: a barrier has no buffer.
    let request = unsafe { parent.guard.start(&Collective::Barrier, None, communicator.channel()) };
    Ok((duplicate, request?))
}

/// A communicator for each `colour`, ordered by `key` and then by rank. An intercommunicator gives
/// one for each colour that both its groups have.
pub fn split(parent: &Communicator, colour: Option<i64>, key: i64) -> Result<Option<Communicator>> {
    split_with(parent, colour, key, |_| None)
}

pub fn split_by_host(
    parent: &Communicator,
    takes_part: bool,
    key: i64,
) -> Result<Option<Communicator>> {
    let host = host_among(parent.everyone());
    split(parent, takes_part.then_some(host as i64), key)
}

/// Every rank calls this. Ranks may give different groups, if those are disjoint. Each side of an
/// intercommunicator gives a part of itself.
pub fn from_group(communicator: &Communicator, group: &Group) -> Result<Option<Communicator>> {
    let checked = check_within(communicator, group);
    if communicator.is_inter() {
        let rank = group.rank().filter(|_| checked.is_ok());
        let made = split(communicator, rank.map(|_| 0), rank.unwrap_or(0) as i64);
        return checked.and(made);
    }
    let parent = Parent::enter(communicator)?;
    let context = parent.agree_on_context()?;
    checked.and_then(|()| parent.child(context, group.members().clone(), None))
}

/// Only the members of `group` need call this. Calls that overlap in time differ in `tag`.
///
/// It is no collective of the parent, and may overlap one that teaches the parent a new lane. The
/// members could then differ on the parent's known lanes, so the child does not inherit them.
pub fn among(parent: &Communicator, group: &Group, tag: i32) -> Result<Option<Communicator>> {
    parent.check_intra()?;
    check_within(parent, group)?;
    let (Some(rank), members) = (group.rank(), group.members()) else { return Ok(None) };
    let temporary = derived_context(parent.channel().context, ("among", tag, identities(members)));
    let (engine, owner) = (parent.channel().engine, Arc::clone(parent.reporter()));
    let channel =
        engine.channel(temporary.for_collectives(), members.clone(), rank as u32, owner)?;
    let lane = parent.channel().context.lane();
    let hosts = child_hosts(parent, members);
    let collectives = CollectiveContext::new(channel, hosts.clone());
    let context = broadcast_context(&collectives.enter()?)?.on_lane(lane);
    let inherited = Inherited { hosts: hosts.into(), ..Inherited::default() };
    inherited.known_lanes.fetch_or(1 << lane, Relaxed);
    assemble_child(parent, context, members.clone(), inherited)
}

/// Called by the members of `group`; `None` if that is empty. Calls that overlap in time differ in
/// `tag`.
pub fn without_parent(
    group: &Group,
    tag: &[u8],
    handler: ErrorHandler,
) -> Result<Option<Communicator>> {
    let (engine, members) = (Runtime::get().engine, group.members());
    let rank = match group.rank() {
        Some(rank) => rank as u32,
        None if group.size() == 0 => return Ok(None),
        None => return Err(Error::new(ErrorClass::Group, "this process is not in the group")),
    };
    let context = derived_context(Context::zeroed(), ("group", tag, identities(members)));
    let temporary = Communicator::assemble(
        engine,
        context,
        members.clone(),
        rank,
        handler,
        Inherited::default(),
    );
    duplicate(&temporary?.in_session(group.session)).map(Some)
}

/// Of the first ranks, as many as the grid holds, in their order.
pub fn cartesian(communicator: &Communicator, grid: Grid) -> Result<Option<Communicator>> {
    check_room(communicator, grid.size(), ErrorClass::Argument)?;
    of_first_ranks(communicator, grid.size(), |rank| Topology::of_grid(grid, rank))
}

/// The rank that this process would have in [`cartesian`], if any.
pub fn cartesian_rank(parent: &Communicator, grid: &Grid) -> Result<Option<usize>> {
    check_room(parent, grid.size(), ErrorClass::Dimensions)?;
    Ok(Some(parent.rank()).filter(|&rank| rank < grid.size()))
}

/// The slice of the parent's grid, along the `kept` axes, that holds this rank.
pub fn subgrid(parent: &Communicator, kept: &[bool]) -> Result<Communicator> {
    let no_grid = || Error::new(ErrorClass::Topology, "the communicator has no grid");
    let (grid, slice) = parent.grid().ok_or_else(no_grid)?.slice(parent.rank(), kept)?;
    let topology = |rank| Some(Arc::new(Topology::of_grid(grid, rank)));
    Ok(split_with(parent, Some(slice as i64), 0, topology)?.expect("it gave a colour"))
}

/// The first `count` ranks, each with the `topology` of its rank.
pub(super) fn of_first_ranks(
    communicator: &Communicator,
    count: usize,
    topology: impl FnOnce(usize) -> Topology,
) -> Result<Option<Communicator>> {
    let (parent, rank) = (Parent::enter(communicator)?, communicator.rank());
    let context = parent.agree_on_context()?;
    let Some(topology) = (rank < count).then(|| Arc::new(topology(rank))) else { return Ok(None) };
    if count == communicator.size() {
        return parent.copy(context, Some(topology)).map(Some);
    }
    let members = communicator.everyone().iter().take(count).collect();
    parent.child(context, Members::listed(members), Some(topology))
}

/// Checks that a topology of so many `places` can be made of `parent`.
pub(super) fn check_room(parent: &Communicator, places: usize, class: ErrorClass) -> Result<()> {
    parent.check_intra()?;
    let size = parent.size();
    if places > size {
        let cause =
            format!("the topology has {places} places, but the communicator has {size} ranks");
        return Err(Error::new(class, cause));
    }
    Ok(())
}

/// One rank's arguments to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitArguments {
    has_colour: u64,
    colour: i64,
    key: i64,
}

/// `topology` is given this process's new rank.
fn split_with(
    communicator: &Communicator,
    colour: Option<i64>,
    key: i64,
    topology: impl FnOnce(usize) -> Option<Arc<Topology>>,
) -> Result<Option<Communicator>> {
    let (parent, engine) = (Parent::enter(communicator)?, communicator.channel().engine);
    let own =
        SplitArguments { has_colour: colour.is_some().into(), colour: colour.unwrap_or(0), key };
    let all = all_gather(&parent.guard, own)?;
    let context = parent.agree_on_context()?;
    let chosen = |positions: std::ops::Range<usize>| {
        let is_chosen = |&at: &usize| all[at].has_colour != 0 && Some(all[at].colour) == colour;
        let mut positions = Vec::from_iter(positions.filter(is_chosen));
        positions.sort_by_key(|&at| all[at].key);
        let peers = positions.into_iter().map(|at| communicator.everyone().job_rank(at as u32));
        Members::listed(peers.collect())
    };
    let Some(sides) = communicator.sides() else {
        let members = chosen(0..all.len());
        let topology = members.position_of(engine.rank()).and_then(|rank| topology(rank as usize));
        return parent.child(context, members, topology);
    };
    let groups @ [local, remote] = &[&sides.local, &sides.remote].map(|side| chosen(side.clone()));
    if local.count() == 0 || remote.count() == 0 {
        return Ok(None);
    }
    let is_first = sides.local.start == 0;
    communicator.assemble_inter(context, groups.clone(), is_first, parent.inheritance()).map(Some)
}

fn check_within(parent: &Communicator, group: &Group) -> Result<()> {
    if !group.is_within(&parent.group()) {
        let cause = "the group has a member that the communicator lacks";
        return Err(Error::new(ErrorClass::Group, cause));
    }
    Ok(())
}

fn identities(members: &Members) -> Vec<(u64, u32)> {
    members.iter().map(identity).collect()
}
