//! Partitioned messages.

use std::ffi::c_int;

use swath::raw::completion::ErrorSummary;
use swath::raw::{Kind, partitioned};
use swath::{ErrorClass, Result};

use crate::boundary::{Address, Array, Handle, Out, fail, natural};
use crate::constants::MPI_REQUEST_NULL;
use crate::datatype::Committed;
use crate::request::engine;
use crate::status::{Peer, WantedTag};
use crate::{Comm, Info, Request};

pub(crate) fn prepare(
    buffer: Address,
    partitions: c_int,
    count: usize,
    datatype: Committed,
    peer: Peer,
    tag: WantedTag,
    comm: &Comm,
    _: Option<&Info>,
    request: Out<Handle<Request>>,
    kind: Kind,
) -> Result<()> {
    let partitions = natural(partitions, "partitions", ErrorClass::Argument)?;
    let Some(total) = count.checked_mul(partitions) else {
        return fail(ErrorClass::Count, format!("{partitions} partitions of {count} are too many"));
    };
    let region = datatype.region(buffer, total)?;
    request.issue(partitioned::prepare(&comm.core, kind, (region, partitions), peer.0, tag.0)?)
}

fn ready(
    request: Handle<Request>,
    partitions: impl Iterator<Item = c_int> + Clone,
) -> Result<ErrorSummary> {
    // SAFETY: the standard has the program keep a request until all its partitions are ready.
    Ok(unsafe { partitioned::ready(engine(), request.in_core()?, partitions) })
}

pub(crate) fn pready(partition: c_int, request: Handle<Request>) -> Result<ErrorSummary> {
    ready(request, partition..=partition)
}

pub(crate) fn pready_range(
    low: c_int,
    high: c_int,
    request: Handle<Request>,
) -> Result<ErrorSummary> {
    ready(request, low..=high)
}

pub(crate) fn pready_list(
    length: usize,
    partitions: Array<c_int>,
    request: Handle<Request>,
) -> Result<ErrorSummary> {
    ready(request, partitions.read(length)?.iter().copied())
}

pub(crate) fn parrived(
    request: Handle<Request>,
    partition: c_int,
    flag: Out<c_int>,
) -> Result<ErrorSummary> {
    if request == MPI_REQUEST_NULL {
        return flag.give(true).map(|()| ErrorSummary::default());
    }
    // SAFETY: the standard has the program keep a request that it asks about.
    let (has_arrived, errors) =
        unsafe { partitioned::has_arrived(engine(), request.in_core()?, partition) };
    flag.set(has_arrived);
    Ok(errors)
}
