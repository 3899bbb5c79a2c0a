//! Processes and groups in forms that mean the same on every process.

use swath_progress::Members;
use swath_transport::Rank;
use swath_transport::net::jobs::{Contact, PeerTable, Process};

use super::agreement::{all_gather_bytes, decode, encode, lead};
use crate::collective::ContextGuard;
use crate::error::{Error, ErrorClass, Result};
use crate::instance::runtime::Runtime;

fn table() -> &'static PeerTable {
    &Runtime::get().cluster.others.table
}

fn malformed() -> Error {
    Error::new(ErrorClass::Group, "the description of the remote group is malformed")
}

/// The number of a peer's job, and its rank there.
pub(super) fn identity(peer: Rank) -> (u64, u32) {
    let Process { job, rank } = table().process(peer);
    (job, rank)
}

/// Whether the members, this process among them, belong to several jobs.
pub(super) fn spans_jobs(members: &Members) -> bool {
    let table = table();
    table.has_other_jobs() && members.iter().any(|peer| table.is_of_other_job(peer))
}

/// The same on those members that can share memory.
pub(super) fn host_among(members: &Members) -> u64 {
    match spans_jobs(members) {
        true => table().machine(),
        false => Runtime::get().cluster.host_of(table().own().rank).into(),
    }
}

/// A group, for [`import`] on another process.
pub(super) fn export(members: &Members) -> Vec<u8> {
    let words = members.iter().map(identity).flat_map(|(job, rank)| [job, rank.into()]);
    words.flat_map(u64::to_ne_bytes).collect()
}

/// Processes of other jobs can be reached only after [`exchange_contacts`].
pub(super) fn import(bytes: &[u8]) -> Result<Members> {
    let number = |bytes| {
        let [job, rank]: [u64; 2] = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        table().number(Process { job, rank: rank.try_into().ok()? })
    };
    let peers: Option<Vec<_>> = bytes.chunks(size_of::<[u64; 2]>()).map(number).collect();
    peers.filter(|peers| !peers.is_empty()).map(Members::listed).ok_or_else(malformed)
}

/// Tells each member of the guard's group and of `remote` how to reach every other. The `leader`
/// gives its group's part or error to `swap`, which returns the other group's.
pub(super) fn exchange_contacts(
    guard: &ContextGuard,
    leader: usize,
    remote: &Members,
    mut swap: impl FnMut(Result<Vec<u8>>) -> Result<(Vec<u8>, Vec<u8>)>,
) -> Result<()> {
    let (others, local) = (&Runtime::get().cluster.others, &guard.channel().members);
    // Nobody listens on a network until a first round has shown several machines.
    for is_for_other_hosts in [false, true] {
        let own = others.own_contact(is_for_other_hosts).map(|it| bytemuck::bytes_of(&it).to_vec());
        let ours = all_gather_bytes(guard, &encode(&own)).and_then(|all| {
            all.iter().map(|bytes| decode(bytes, "on a local member")).collect::<Result<Vec<_>>>()
        });
        let both = lead(guard, leader, || {
            swap(ours.map(|all| all.concat())).map(|(ours, theirs)| [ours, theirs].concat())
        })?;
        if both.len() != (local.count() + remote.count()) as usize * size_of::<Contact>() {
            return Err(malformed());
        }
        let contacts =
            both.chunks(size_of::<Contact>()).map(bytemuck::pod_read_unaligned::<Contact>);
        local
            .iter()
            .chain(remote.iter())
            .zip(contacts.clone())
            .for_each(|(peer, it)| table().learn(peer, it));
        if contacts.into_iter().all(|contact| contact.address.is_on_this_machine()) {
            break;
        }
    }
    Ok(())
}
