//! Processes and groups in forms that mean the same on every process.

use swath_progress::Members;
use swath_transport::Rank;

use crate::error::{Error, ErrorClass, Result};
use crate::instance::runtime::Runtime;

/// The key of a peer's job, and its rank there.
pub(super) fn identity(peer: Rank) -> (u64, u32) {
    (Runtime::get().cluster.key(), peer)
}

/// Whether the members, this process among them, belong to several jobs.
pub(super) fn spans_jobs(members: &Members) -> bool {
    let ranks = Runtime::get().engine.ranks();
    members.iter().any(|peer| peer >= ranks)
}

/// A group, for [`import`] on another process.
pub(super) fn export(members: &Members) -> Result<Vec<u8>> {
    Ok(members.iter().flat_map(Rank::to_le_bytes).collect())
}

pub(super) fn import(bytes: &[u8]) -> Result<Members> {
    let ranks = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(Rank::from_le_bytes));
    if ranks.is_empty() || ranks.iter().any(|&rank| rank >= Runtime::get().engine.ranks()) {
        return Err(Error::new(ErrorClass::Group, "the remote group is not of this job"));
    }
    Ok(Members::listed(ranks))
}
