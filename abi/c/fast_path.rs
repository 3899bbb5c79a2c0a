//! The fast path of the commonest calls. Each accepts only arguments that are plainly good, and so
//! has no error to make. On `None` the call has not taken effect, and the body takes over.

use std::ffi::{c_int, c_void};

use swath::raw::window::{RawWindow, Stage};
use swath::raw::{Channel, Kind, Region, message};

use crate::boundary::{Address, Handle, Object};
use crate::environment::is_running;
use crate::status::{StatusOut, convert_rank, convert_tag};
use crate::window::access::InEpoch;
use crate::window::synchronization::lock_kind;
use crate::{Comm, Datatype, Op, Request, Status, Win};

/// # Safety
/// The program leaves the buffer to the library until its operation completes.
#[inline(always)]
unsafe fn region(
    buffer: *const c_void,
    count: impl Into<i64>,
    datatype: Handle<Datatype>,
) -> Option<Region> {
    let (address, count) = (Address(buffer.cast_mut().cast()), count.into().try_into().ok()?);
    if address.is_special() {
        std::hint::cold_path();
        (count == 0).then_some(())?;
    }
    is_running().then_some(())?;
    let length = Datatype::table().get(datatype)?.plain_length(count)?;
    // SAFETY: the caller's promise, and the type selects just these bytes.
    Some(unsafe { Region::contiguous(address.0, length) })
}

/// # Safety
/// As for [`region`].
#[inline(always)]
unsafe fn message(
    buffer: *const c_void,
    count: impl Into<i64>,
    datatype: Handle<Datatype>,
    comm: Handle<Comm>,
) -> Option<(&'static Channel, Region)> {
    // SAFETY: the caller's promise.
    let region = unsafe { region(buffer, count, datatype) }?;
    Some((Comm::table().get(comm)?.core.channel(), region))
}

/// # Safety
/// The caller's duties under the MPI standard.
#[inline(always)]
pub(crate) unsafe fn send(
    buffer: *const c_void,
    count: impl Into<i64>,
    datatype: Handle<Datatype>,
    to: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    _: Kind,
) -> Option<()> {
    // SAFETY: the caller's promise.
    let (channel, region) = unsafe { message(buffer, count, datatype, comm) }?;
    message::send_fast(channel, &region, to, tag)
}

/// # Safety
/// As for [`send`].
#[inline(always)]
pub(crate) unsafe fn isend(
    buffer: *const c_void,
    count: impl Into<i64>,
    datatype: Handle<Datatype>,
    peer: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    request: *mut Handle<Request>,
    kind: Kind,
) -> Option<()> {
    // SAFETY: the caller's promise.
    let ((channel, region), request) =
        unsafe { (message(buffer, count, datatype, comm)?, request.as_mut()?) };
    let place = std::ptr::from_mut(request).addr();
    *request =
        Handle::new(message::start_fast(channel, kind, &region, (peer, tag), place)?.to_bits());
    Some(())
}

/// # Safety
/// As for [`send`].
#[inline(always)]
pub(crate) unsafe fn recv(
    buffer: *const c_void,
    count: impl Into<i64>,
    datatype: Handle<Datatype>,
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    status: *mut Status,
) -> Option<()> {
    // SAFETY: the caller's promise.
    let ((channel, region), status) =
        unsafe { (message(buffer, count, datatype, comm)?, StatusOut::new(status)?) };
    message::receive_fast(channel, &region, convert_rank(from), convert_tag(tag))
        .map(|received| status.set(received))
}

/// # Safety
/// As for [`send`].
#[inline(always)]
pub(crate) unsafe fn irecv(
    buffer: *const c_void,
    count: impl Into<i64>,
    datatype: Handle<Datatype>,
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    request: *mut Handle<Request>,
) -> Option<()> {
    let (from, tag) = (convert_rank(from), convert_tag(tag));
    // SAFETY: the caller's promise.
    unsafe { isend(buffer, count, datatype, from, tag, comm, request, Kind::Receive) }
}

/// The origin of a put or a get, if its target has the same count and type.
///
/// # Safety
/// As for [`region`].
#[inline(always)]
unsafe fn like_target<Count: Into<i64> + Eq>(
    origin: *const c_void,
    own: (Count, Handle<Datatype>),
    target: (Count, Handle<Datatype>),
) -> Option<Region> {
    (own == target).then_some(())?;
    // SAFETY: the caller's promise.
    unsafe { region(origin, own.0, own.1) }
}

/// # Safety
/// As for [`send`].
#[inline(always)]
pub(crate) unsafe fn put<Count: Into<i64> + Eq>(
    origin: *const c_void,
    count: Count,
    datatype: Handle<Datatype>,
    rank: c_int,
    displacement: i64,
    target_count: Count,
    target_type: Handle<Datatype>,
    window: Handle<Win>,
    _: InEpoch,
) -> Option<()> {
    // SAFETY: the caller's promise.
    let origin = unsafe { like_target(origin, (count, datatype), (target_count, target_type)) }?;
    Win::table().get(window)?.core.put_fast(&origin, rank.try_into().ok()?, displacement)
}

/// # Safety
/// As for [`send`].
#[inline(always)]
pub(crate) unsafe fn get<Count: Into<i64> + Eq>(
    origin: *const c_void,
    count: Count,
    datatype: Handle<Datatype>,
    rank: c_int,
    displacement: i64,
    target_count: Count,
    target_type: Handle<Datatype>,
    window: Handle<Win>,
    _: InEpoch,
) -> Option<()> {
    // SAFETY: the caller's promise.
    let origin = unsafe { like_target(origin, (count, datatype), (target_count, target_type)) }?;
    Win::table().get(window)?.core.get_fast(&origin, rank.try_into().ok()?, displacement)
}

/// # Safety
/// As for [`send`].
#[inline(always)]
pub(crate) unsafe fn fetch_and_op(
    origin: *const c_void,
    result: *mut c_void,
    datatype: Handle<Datatype>,
    rank: c_int,
    displacement: i64,
    op: Handle<Op>,
    window: Handle<Win>,
) -> Option<()> {
    // SAFETY: the caller's promise.
    let [origin, result] = unsafe { [region(origin, 1, datatype)?, region(result, 1, datatype)?] };
    let (operation, unit) =
        (Op::table().get(op)?.as_predefined()?, Datatype::table().get(datatype)?.core.as_basic()?);
    let (window, target) = (Win::table().get(window)?, (rank.try_into().ok()?, displacement));
    window.core.fetch_and_op_fast((operation, unit), [&origin, &result], target)
}

#[inline(always)]
fn window_of(window: Handle<Win>) -> Option<&'static RawWindow> {
    is_running().then_some(())?;
    Some(&Win::table().get(window)?.core)
}

#[inline(always)]
pub(crate) fn flush(rank: c_int, window: Handle<Win>, _: Stage) -> Option<()> {
    window_of(window)?.flush_fast(rank.try_into().ok()?)
}

#[inline(always)]
pub(crate) fn win_lock(
    kind: c_int,
    rank: c_int,
    assertions: c_int,
    window: Handle<Win>,
) -> Option<()> {
    (assertions == 0).then_some(())?;
    window_of(window)?.lock_fast(rank.try_into().ok()?, lock_kind(kind)?)
}

#[inline(always)]
pub(crate) fn win_unlock(rank: c_int, window: Handle<Win>) -> Option<()> {
    window_of(window)?.unlock_fast(rank.try_into().ok()?)
}
