//! Partitioned messages: Psend_init, Precv_init, Pready and Parrived.
//!
//! Each of the sender's partitions travels as a persistent message of its own, with its number for
//! a tag, in a context that only this pair of requests uses. The first run begins with a
//! description of those partitions, from which the receiver cuts its buffer in the same way.

mod transfer;

use std::any::Any;

use swath_progress::{ANY, Engine, Handle, Kind, Phase, Region};

use self::transfer::Transfer;
use super::message::check;
use crate::collective::derived_context;
use crate::completion::{ErrorSummary, on_request, restartable};
use crate::{Communicator, Error, ErrorClass, Result};

/// An inactive request that sends or receives `region` in equal `partitions`. It sends nothing yet.
pub fn prepare(
    communicator: &Communicator,
    kind: Kind,
    (region, partitions): (Region, usize),
    peer: i32,
    tag: i32,
) -> Result<Handle> {
    let channel = communicator.channel();
    if peer == ANY {
        return Err(Error::new(ErrorClass::Rank, "a partitioned message takes no wildcard"));
    }
    check(channel, Kind::Send, peer, tag)?;
    let mut counts = communicator.0.partitioned.lock().expect("not poisoned");
    let count = counts.entry((kind == Kind::Send, peer, tag)).or_default();
    let context = derived_context(channel.context, ("partitioned", tag, *count));
    let transfer = Transfer::new(channel, context, kind, (region, partitions), (peer, tag))?;
    restartable::prepare(channel, transfer).inspect(|_| *count += 1)
}

/// Runs `act` on a partitioned request of `kind`, and gives its error to the request's handler.
///
/// # Safety
/// No other thread releases the request during the call.
unsafe fn on_transfer(
    (engine, handle): (&Engine, Handle),
    kind: Kind,
    act: impl FnOnce(&Transfer) -> Result<()>,
) -> ErrorSummary {
    let checked = |_: &_| {
        // SAFETY: the caller's promise, and only a live request gets here.
        let work = unsafe { restartable::of(engine, handle) };
        let transfer = work.and_then(|work| (work as &dyn Any).downcast_ref::<Transfer>());
        act(transfer.filter(|it| it.kind == kind).ok_or_else(|| {
            let noun = if kind == Kind::Send { "send" } else { "receive" };
            Error::new(ErrorClass::Request, format!("the request is not a partitioned {noun}"))
        })?)
    };
    // SAFETY: the caller's promise.
    unsafe { on_request(engine, handle, checked) }
}

/// Sends these partitions, or none if one does not exist. Any threads may call it at once.
///
/// # Safety
/// No other thread releases the request during the call.
pub unsafe fn ready(
    engine: &Engine,
    handle: Handle,
    mut partitions: impl Iterator<Item = i32> + Clone,
) -> ErrorSummary {
    let act = |transfer: &Transfer| {
        partitions.clone().try_for_each(|it| transfer.position(it).map(drop))?;
        partitions.try_for_each(|it| transfer.send(it as usize))
    };
    // SAFETY: the caller's promise.
    unsafe { on_transfer((engine, handle), Kind::Send, act) }
}

/// Polls, and tells whether a partition of a receive can be read. It can if the request is inactive.
///
/// # Safety
/// No other thread releases the request during the call.
pub unsafe fn has_arrived(engine: &Engine, handle: Handle, partition: i32) -> (bool, ErrorSummary) {
    let mut has_arrived = false;
    let act = |transfer: &Transfer| {
        let partition = transfer.position(partition)?;
        has_arrived =
            engine.table().phase(handle) == Phase::Idle || transfer.has_arrived(partition)?;
        Ok(())
    };
    // SAFETY: the caller's promise.
    let errors = unsafe { on_transfer((engine, handle), Kind::Receive, act) };
    (has_arrived, errors)
}
