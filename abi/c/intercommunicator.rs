//! Intercommunicators. What the standard calls significant only at the leader is looked at only there.

use std::ffi::c_int;

use swath::raw::create;
use swath::{Error, ErrorClass, Intercommunicator, Result};

use crate::boundary::{Handle, Out, natural};
use crate::constants::*;
use crate::{Comm, Errhandler, Group, Info};

fn inter(comm: &Comm) -> Result<Intercommunicator> {
    let intra = || Error::new(ErrorClass::Communicator, "comm is not an intercommunicator");
    comm.core.to_inter().ok_or_else(intra)
}

fn rank(leader: c_int, name: &str) -> Result<usize> {
    natural(leader, name, ErrorClass::Rank)
}

pub(crate) fn comm_test_inter(comm: &Comm, flag: Out<c_int>) -> Result<()> {
    flag.give(comm.core.is_inter())
}

pub(crate) fn comm_remote_size(comm: &Comm, size: Out<c_int>) -> Result<()> {
    size.give(inter(comm)?.remote_size() as c_int)
}

pub(crate) fn comm_remote_group(comm: &Comm, group: Out<Handle<Group>>) -> Result<()> {
    let core = inter(comm)?;
    group.give(comm.remote_group.handle(|| Group(core.remote_group()))?)
}

pub(crate) fn intercomm_create(
    local: &Comm,
    leader: c_int,
    bridge: Handle<Comm>,
    remote_leader: c_int,
    tag: c_int,
    new: Out<Handle<Comm>>,
) -> Result<()> {
    let leader = rank(leader, "local_leader")?;
    let bridge = || {
        natural(tag, "tag", ErrorClass::Tag)?;
        Ok((&bridge.get("peer_comm")?.core, rank(remote_leader, "remote_leader")?))
    };
    new.give(local.child(create::intercommunicator(&local.core, leader, bridge, tag)?)?)
}

pub(crate) fn intercomm_create_from_groups(
    local: &Group,
    leader: c_int,
    remote: Handle<Group>,
    remote_leader: c_int,
    tag: &[u8],
    hints: Option<&Info>,
    handler: Handle<Errhandler>,
    new: Out<Handle<Comm>>,
) -> Result<()> {
    let make = |handler| {
        if local.0.size() == 0 || remote == MPI_GROUP_EMPTY {
            return Ok(None);
        }
        let remote = || Ok((&remote.get("remote_group")?.0, rank(remote_leader, "remote_leader")?));
        create::between_groups((&local.0, rank(leader, "local_leader")?), remote, tag, handler)
    };
    new.give(Comm::parentless(tag, hints, handler, make)?)
}

pub(crate) fn intercomm_merge(comm: &Comm, high: bool, new: Out<Handle<Comm>>) -> Result<()> {
    new.give(comm.child(create::merge(&comm.core, high)?)?)
}
