//! Opening and closing epochs, and flushing.

use std::ffi::c_int;

use swath::Result;
pub(crate) use swath::raw::window::Stage::{Local, Remote};
use swath::raw::window::{LockKind, Stage};

use super::{Rank, Win};
use crate::Group;
use crate::boundary::{Out, coded, from_c};
use crate::constants::*;

/// A program's promises. One that means nothing for a call is ignored there.
pub(crate) struct Assertions(c_int);

from_c!(c_int => Assertions, |bits, name| {
    const KNOWN: c_int = MPI_MODE_NOCHECK
        | MPI_MODE_NOSTORE
        | MPI_MODE_NOPUT
        | MPI_MODE_NOPRECEDE
        | MPI_MODE_NOSUCCEED;
    match bits & !KNOWN {
        0 => Ok(Self(bits)),
        unknown => Err(coded(MPI_ERR_ASSERT, format!("{name} has the unknown bits {unknown:#x}"))),
    }
});

impl Assertions {
    fn has(&self, mode: c_int) -> bool {
        self.0 & mode != 0
    }
}

#[inline(always)]
pub(crate) fn lock_kind(kind: c_int) -> Option<LockKind> {
    match kind {
        MPI_LOCK_SHARED => Some(LockKind::Shared),
        MPI_LOCK_EXCLUSIVE => Some(LockKind::Exclusive),
        _ => None,
    }
}

from_c!(c_int => LockKind, |kind, name| lock_kind(kind).ok_or_else(|| {
    coded(MPI_ERR_LOCKTYPE, format!("{name} is {kind}, which is no MPI_LOCK_ constant"))
}));

pub(crate) fn win_fence(assertions: Assertions, window: &Win) -> Result<()> {
    window.core.fence(assertions.has(MPI_MODE_NOSUCCEED))
}

pub(crate) fn win_post(group: &Group, _: Assertions, window: &Win) -> Result<()> {
    window.core.post(&group.0)
}

pub(crate) fn win_start(group: &Group, _: Assertions, window: &Win) -> Result<()> {
    window.core.start_access(&group.0)
}

pub(crate) fn win_complete(window: &Win) -> Result<()> {
    window.core.complete()
}

pub(crate) fn win_wait(window: &Win) -> Result<()> {
    window.core.wait()
}

pub(crate) fn win_test(window: &Win, flag: Out<c_int>) -> Result<()> {
    flag.give(window.core.test()?)
}

pub(crate) fn win_lock(
    kind: LockKind,
    rank: Rank,
    assertions: Assertions,
    window: &Win,
) -> Result<()> {
    window.core.lock(rank.0, kind, assertions.has(MPI_MODE_NOCHECK))
}

pub(crate) fn win_unlock(rank: Rank, window: &Win) -> Result<()> {
    window.core.unlock(rank.0)
}

pub(crate) fn win_lock_all(assertions: Assertions, window: &Win) -> Result<()> {
    window.core.lock_all(assertions.has(MPI_MODE_NOCHECK))
}

pub(crate) fn win_unlock_all(window: &Win) -> Result<()> {
    window.core.unlock_all()
}

#[inline(always)]
pub(crate) fn flush(rank: Rank, window: &Win, stage: Stage) -> Result<()> {
    window.core.flush(rank.0, stage)
}

pub(crate) fn flush_all(window: &Win, stage: Stage) -> Result<()> {
    window.core.flush_all(stage)
}

pub(crate) fn win_sync(window: &Win) -> Result<()> {
    window.core.sync();
    Ok(())
}
