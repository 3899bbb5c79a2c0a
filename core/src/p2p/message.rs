//! Sends, receives and probes on regions. These check ranks and tags, and call no handler.
//!
//! A peer is a rank, [`PROC_NULL`] or, for a source, [`ANY`]. Whoever made a region vouches for its
//! memory until the call returns or the request has been harvested.

use swath_progress::{ANY, Channel, Handle, Kind, Outcome, PROC_NULL, Phase, Refusal, Region};

use crate::completion::watchdog::{Liveness, Watchdog};
use crate::completion::{Completion, refused, wait_for};
use crate::{Error, ErrorClass, Result, Status};

#[inline(always)]
pub(crate) fn check(channel: &Channel, kind: Kind, peer: i32, tag: i32) -> Result<()> {
    let is_wild = |value| kind == Kind::Receive && value == ANY;
    let is_member = (peer as u32) < channel.members.count();
    if (is_member || is_wild(peer) || peer == PROC_NULL) && (tag >= 0 || is_wild(tag)) {
        return Ok(());
    }
    Err(if tag >= 0 || is_wild(tag) { no_such_rank(channel, peer) } else { no_such_tag(tag) })
}

#[cold]
pub(crate) fn no_such_rank(channel: &Channel, rank: impl std::fmt::Display) -> Error {
    let last = channel.members.count() - 1;
    Error::new(ErrorClass::Rank, format!("rank {rank} is out of range: the ranks are 0 to {last}"))
}

#[cold]
pub(crate) fn no_such_tag(tag: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Tag, format!("tag {tag} is out of range: tags are 0 to {}", i32::MAX))
}

/// Starts a receive, or a standard or synchronous send.
#[inline(always)]
pub fn start(channel: &Channel, kind: Kind, region: Region, peer: i32, tag: i32) -> Result<Handle> {
    check(channel, kind, peer, tag)?;
    channel.start_nonblocking(kind, region, peer, tag).map_err(refused)
}

#[inline(always)]
pub(super) fn is_plain(channel: &Channel, kind: Kind, peer: i32, tag: i32) -> bool {
    if (peer as u32) < channel.members.count() && tag >= 0 {
        return true;
    }
    std::hint::cold_path();
    kind == Kind::Receive && tag >= ANY && (peer == ANY || (peer as u32) < channel.members.count())
}

/// The fast path of [`start`]. On `None` nothing has happened, and the caller must use that.
/// `place` is the address at which the caller will keep the handle.
#[inline(always)]
pub fn start_fast(
    channel: &Channel,
    kind: Kind,
    region: &Region,
    (peer, tag): (i32, i32),
    place: usize,
) -> Option<Handle> {
    is_plain(channel, kind, peer, tag).then_some(())?;
    channel.start_fast(kind, region, peer, tag, place)
}

/// The same for a standard [`send`].
#[inline(always)]
pub fn send_fast(channel: &Channel, region: &Region, to: i32, tag: i32) -> Option<()> {
    is_plain(channel, Kind::Send, to, tag).then_some(())?;
    channel.send_fast(region, to as u32, tag)
}

/// The same for a [`receive`].
#[inline(always)]
pub fn receive_fast(channel: &Channel, region: &Region, from: i32, tag: i32) -> Option<Status> {
    is_plain(channel, Kind::Receive, from, tag).then_some(())?;
    channel.receive_fast(region, from, tag).map(Status::of)
}

/// An inactive persistent request.
pub fn prepare(
    channel: &Channel,
    kind: Kind,
    region: Region,
    peer: i32,
    tag: i32,
) -> Result<Handle> {
    check(channel, kind, peer, tag)?;
    channel.prepare(kind, region, peer, tag).map_err(refused)
}

/// A blocking standard or synchronous send.
#[inline(always)]
pub fn send(channel: &Channel, kind: Kind, region: Region, to: i32, tag: i32) -> Result<()> {
    let is_plain = kind == Kind::Send && is_plain(channel, kind, to, tag);
    if is_plain && channel.send_immediately(&region, to as u32, tag) {
        return Ok(());
    }
    send_with_request(channel, kind, region, to, tag)
}

#[inline(never)]
fn send_with_request(
    channel: &Channel,
    kind: Kind,
    region: Region,
    to: i32,
    tag: i32,
) -> Result<()> {
    check(channel, kind, to, tag)?;
    let handle = channel.start(kind, region, to, tag).map_err(refused)?;
    // SAFETY: the request was made just above.
    unsafe { wait_for(channel, handle) }.into_result().map(drop)
}

/// A blocking receive. A truncated one has both a status and an error.
#[inline(always)]
pub fn receive(channel: &Channel, region: Region, from: i32, tag: i32) -> Completion {
    if is_plain(channel, Kind::Receive, from, tag)
        && let Some(outcome) = channel.receive_immediately(&region, from, tag)
    {
        return Completion { status: Status::of(outcome), error: None };
    }
    receive_with_request(channel, region, from, tag)
}

#[inline(never)]
fn receive_with_request(channel: &Channel, region: Region, from: i32, tag: i32) -> Completion {
    match start(channel, Kind::Receive, region, from, tag) {
        // SAFETY: the request was made just above.
        Ok(handle) => unsafe { wait_for(channel, handle) },
        Err(error) => Completion::failed(error),
    }
}

/// Polls and looks, once or until `look` finds something.
fn search<T>(
    channel: &Channel,
    (source, tag): (i32, i32),
    blocks: bool,
    look: impl Fn() -> Result<Option<T>, Refusal>,
) -> Result<Option<T>> {
    check(channel, Kind::Receive, source, tag)?;
    let (mut waiter, mut watchdog) = (channel.engine.waiter(), Watchdog::default());
    loop {
        waiter.poll(channel.lanes());
        if let found @ Some(_) = look().map_err(refused)? {
            return Ok(found);
        }
        if !blocks {
            channel.engine.check_failures();
            return Ok(None);
        }
        if let Some(waited) = waiter.pause() {
            watchdog.probe(channel, source, tag, waited);
            if let Some(gone) =
                Liveness::now(channel.engine).missing_rank(channel.engine, channel, source)
            {
                channel.engine.poll_exclusively(); // another thread may not have drained its messages
                return look()
                    .map_err(refused)?
                    .map(Some)
                    .ok_or_else(|| refused(Refusal::Lost(gone)));
            }
        }
    }
}

/// `None` only if it does not block.
pub fn probe(channel: &Channel, source: i32, tag: i32, blocks: bool) -> Result<Option<Status>> {
    search(channel, (source, tag), blocks, || match source {
        PROC_NULL => Ok(Some(Status::of(Outcome::FROM_PROC_NULL))),
        _ => Ok(channel.probe(source, tag)?.map(Status::probed)),
    })
}

/// A matched probe. The message is for [`start_matched`]; one from [`PROC_NULL`] has no handle.
pub fn matched_probe(
    channel: &Channel,
    source: i32,
    tag: i32,
    blocks: bool,
) -> Result<Option<(Option<Handle>, Status)>> {
    search(channel, (source, tag), blocks, || match source {
        PROC_NULL => Ok(Some((None, Status::of(Outcome::FROM_PROC_NULL)))),
        _ => Ok(channel.claim(source, tag)?.map(|(handle, it)| (Some(handle), Status::probed(it)))),
    })
}

/// Starts receiving the message of a matched probe, whose handle becomes the request's.
///
/// # Safety
/// No other thread is using `message`.
pub unsafe fn start_matched(message: Handle, region: Region) -> Result<()> {
    let engine = crate::instance::runtime::Runtime::get().engine;
    let table = engine.table();
    // SAFETY: only an idle request is asked, which is live and which no other thread is using.
    let kind = || unsafe { table.kind(message) };
    if table.phase(message) != Phase::Idle || kind() != Kind::Claim {
        return Err(Error::new(ErrorClass::Request, "the message handle is stale or invalid"));
    }
    // SAFETY: it is an idle claim, and the caller holds it.
    unsafe { engine.receive_claimed(message, region) };
    Ok(())
}
