//! Making intercommunicators, and merging them. Nothing here calls an error handler.

use std::hash::Hash;

use bytemuck::{Pod, Zeroable};
use swath_progress::{Context, Members};
use swath_transport::Rank;

use super::agreement::{all_gather, all_gather_bytes, context_among_jobs, decode, encode, lead};
use super::creation::without_parent;
use super::group::Group;
use super::parent::Parent;
use super::portable::{exchange_contacts, export, identity, import, spans_jobs};
use super::{Communicator, Inherited};
use crate::collective::{Collective, CollectiveContext, derived_context};
use crate::error::{Error, ErrorClass, Result};
use crate::handler::{ErrorHandler, Reporter};
use crate::instance::runtime::Runtime;

/// A leader's identity, and the context that it offers. The lesser leader's group comes first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    leader: [u64; 2],
    context: Context,
}

/// Joins `local` to a group that calls this too. Collective over `local`.
///
/// Only the leader calls `swap`, which gives its bytes to the other leader and returns that one's.
/// The first swap is of the groups. Groups of several jobs then swap their addresses. The last says
/// that every member knows of the other group, so no message comes from a stranger. An error of
/// `swap` reaches every local member. A swap that fails, or that tells of a failure, is the last.
pub fn connect(
    local: &Communicator,
    leader: usize,
    mut swap: impl FnMut(&[u8]) -> Result<Vec<u8>>,
) -> Result<Communicator> {
    local.check_intra()?;
    check_leader("local", leader, local.size())?;
    let (guard, own) = (local.enter_collective()?, local.everyone());
    let mut so_far = Ok(());
    let mut swap_results = |result: Result<Vec<u8>>| -> Result<_> {
        so_far.clone()?;
        let theirs = swap(&encode(&result)).and_then(|it| decode(&it, "in the remote group"));
        let both = result.and_then(|ours| Ok((ours, theirs?)));
        both.inspect_err(|error| so_far = Err(error.clone()))
    };
    let told = lead(&guard, leader, || {
        let (ours, theirs) = swap_results(introduction(own))?;
        Ok([&ours[..size_of::<Offer>()], &theirs].concat())
    });
    if let Some(error) = told.as_ref().err().filter(|_| local.rank() == leader) {
        // If a local member is lost, the other leader does not know yet.
        _ = swap_results(Err(error.clone()));
    }
    let told = told?;
    let malformed = || Error::new(ErrorClass::Other, "the remote leader's message is malformed");
    let (offers, group) = told.split_at_checked(2 * size_of::<Offer>()).ok_or_else(malformed)?;
    let [ours, theirs]: [Offer; 2] = bytemuck::pod_read_unaligned(offers);
    let remote = import(group);
    // Both groups see this. A process that is in both would not come to the next step twice.
    if remote.as_ref().is_ok_and(|it| it.iter().any(|peer| own.position_of(peer).is_some())) {
        return Err(overlap());
    }
    let made = remote.and_then(|remote| {
        let is_first = ours.leader < theirs.leader;
        let Offer { leader: [job, _], context } = if is_first { ours } else { theirs };
        let context = match spans_jobs(own) || spans_jobs(&remote) {
            true => {
                exchange_contacts(&guard, leader, &remote, &mut swap_results)?;
                context_among_jobs(context, job)
            }
            false => context.on_lane(0),
        };
        local.assemble_inter(context, [own.clone(), remote], is_first, Inherited::default())
    });
    // SAFETY: a barrier has no buffer.
    let ready = unsafe { guard.run(&Collective::Barrier, made.as_ref().err().cloned()) };
    let agreed = lead(&guard, leader, || Ok(swap_results(ready.map(|()| Vec::new()))?.1));
    made.and_then(|made| agreed.inspect_err(|_| made.disconnect_peers()).map(|_| made))
}

/// `MPI_Intercomm_create`. Only the leader asks `bridge` for a communicator that holds the other
/// leader, and for that one's rank there.
pub fn intercommunicator<'a>(
    local: &Communicator,
    leader: usize,
    bridge: impl Fn() -> Result<(&'a Communicator, usize)>,
    tag: i32,
) -> Result<Communicator> {
    connect_leaders(local, leader, || {
        let (bridge, rank) = bridge()?;
        Leaders::new(
            local.everyone(),
            (&bridge.channel().members, rank),
            bridge.channel().context,
            tag,
        )
    })
}

/// `MPI_Intercomm_create_from_groups`; `None` if `local` is empty. Only the leader asks `remote` for
/// the other group and its leader.
pub fn between_groups<'a>(
    (local, leader): (&Group, usize),
    remote: impl Fn() -> Result<(&'a Group, usize)>,
    tag: &[u8],
    handler: ErrorHandler,
) -> Result<Option<Communicator>> {
    let leaders = || {
        let (group, rank) = remote()?;
        Leaders::new(local.members(), (group.members(), rank), Context::zeroed(), tag)
    };
    let made = without_parent(local, tag, handler).inspect_err(|error| {
        if local.rank() == Some(leader) {
            _ = leaders().and_then(|it| it.swap(&encode(&Err(error.clone()))));
        }
    });
    made?.map(|local| connect_leaders(&local, leader, leaders)).transpose()
}

/// One communicator of both groups. The one that is `high` comes last, if only one is.
pub fn merge(communicator: &Communicator, high: bool) -> Result<Communicator> {
    let sides = communicator.check_inter()?;
    let parent = Parent::enter(communicator)?;
    let all = all_gather(&parent.guard, u8::from(high))?;
    for side in [&all[sides.local.clone()], &all[sides.remote.clone()]] {
        if side.iter().any(|&flag| flag != side[0]) {
            return Err(Error::new(ErrorClass::NotSame, "the ranks of a group differ in `high`"));
        }
    }
    let mut members = Vec::from_iter(communicator.everyone().iter());
    let second = sides.local.start.max(sides.remote.start);
    if all[0] > all[second] {
        members.rotate_left(second);
    }
    let made = parent.child(parent.agree_on_context()?, Members::listed(members), None)?;
    Ok(made.expect("it is a member"))
}

fn introduction(members: &Members) -> Result<Vec<u8>> {
    let (job, rank) = identity(Runtime::get().engine.rank());
    let offer = Offer { leader: [job, rank.into()], context: Runtime::get().fresh_context()? };
    Ok([bytemuck::bytes_of(&offer), &export(members)].concat())
}

fn check_leader(side: &str, rank: usize, size: usize) -> Result<()> {
    if rank >= size {
        let cause = format!("the {side} leader is rank {rank}, but there are {size} ranks");
        return Err(Error::new(ErrorClass::Rank, cause));
    }
    Ok(())
}

fn overlap() -> Error {
    Error::new(ErrorClass::Communicator, "the local and the remote group share a process")
}

fn connect_leaders(
    local: &Communicator,
    leader: usize,
    open: impl Fn() -> Result<Leaders>,
) -> Result<Communicator> {
    let mut opened = None;
    connect(local, leader, |bytes| {
        opened.get_or_insert_with(&open).as_ref().map_err(Error::clone)?.swap(bytes)
    })
}

/// A channel of the two leaders alone, so that no receive of the program's takes their messages.
struct Leaders(CollectiveContext);

impl Leaders {
    /// The other leader is the member at `rank`. Both give the same `base` and `tag`.
    fn new(
        local: &Members,
        (members, rank): (&Members, usize),
        base: Context,
        tag: impl Hash,
    ) -> Result<Self> {
        check_leader("remote", rank, members.count() as usize)?;
        let (engine, other) = (Runtime::get().engine, members.job_rank(rank as u32));
        if local.position_of(other).is_some() {
            return Err(Error::new(ErrorClass::Rank, "the remote leader is in the local group"));
        }
        let mut both: [Rank; 2] = [engine.rank(), other];
        both.sort_by_key(|&peer| identity(peer));
        let context = derived_context(base, ("leaders", tag, both.map(identity))).for_collectives();
        let (members, owner) =
            (Members::listed(both.into()), Reporter::new("communicator", "", ErrorHandler::Return));
        let channel = engine.channel(context, members, u32::from(both[0] == other), owner)?;
        Ok(Self(CollectiveContext::new(channel, None)))
    }

    fn swap(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        let guard = self.0.enter()?;
        Ok(all_gather_bytes(&guard, bytes)?.swap_remove(1 - guard.channel().rank as usize))
    }
}
