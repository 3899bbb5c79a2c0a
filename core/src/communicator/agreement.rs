//! The small collectives by which the members of a new communicator agree on it.

use std::slice;

use bytemuck::{Pod, Zeroable};
use swath_datatype::Type;
use swath_progress::Context;

use super::portable::{identity, spans_jobs};
use crate::collective::{Blocks, Buffer, Collective, ContextGuard, derived_context};
use crate::error::{Error, ErrorClass, Result};
use crate::instance::runtime::Runtime;

/// The classes that [`encode`] keeps. Any other becomes the first.
const CLASSES: &[ErrorClass] = {
    use ErrorClass::*;
    &[
        Other,
        Argument,
        Port,
        Spawn,
        Communicator,
        Group,
        NoMemory,
        PeerLost,
        Rank,
        Root,
        Tag,
        Unsupported,
    ]
};

/// # Safety
/// The collective must end before the borrow does.
pub(super) unsafe fn bytes_of<T: Pod>(values: &mut [T]) -> Result<Buffer<'static>> {
    const BYTE: &Type = &Type::BYTE;
    // SAFETY: the caller's promise, and any bytes make a `Pod`.
    unsafe { Buffer::new(values.as_mut_ptr().cast(), size_of_val(values), BYTE) }
}

/// Rank 0 makes up a new context, and tells the others.
pub(super) fn broadcast_context(guard: &ContextGuard) -> Result<Context> {
    let (channel, mut context) = (guard.channel(), Context::zeroed());
    let made = (channel.rank == 0).then(|| {
        context = Runtime::get().fresh_context()?;
        if spans_jobs(&channel.members) {
            context = context_among_jobs(context, identity(channel.engine.rank()).0);
        }
        Ok(())
    });
    broadcast(guard, slice::from_mut(&mut context), 0, made.and_then(Result::err))?;
    Ok(context)
}

/// Another job may have made the same context as `job` has, and may have fewer lanes.
pub(super) fn context_among_jobs(context: Context, job: u64) -> Context {
    derived_context(context.on_lane(0), job)
}

fn broadcast<T: Pod>(
    guard: &ContextGuard,
    values: &mut [T],
    root: usize,
    fault: Option<Error>,
) -> Result<()> {
    // SAFETY: the values outlive the collective.
    unsafe { guard.run(&Collective::Broadcast { buffer: bytes_of(values)?, root }, fault) }
}

/// Every member's value, in the order of the channel.
pub(super) fn all_gather<T: Pod>(guard: &ContextGuard, own: T) -> Result<Vec<T>> {
    let mut all = vec![own; guard.channel().members.count() as usize];
    // SAFETY: the values outlive the collective, and there is one for each rank.
    unsafe {
        let output = Blocks::Even(bytes_of(&mut all)?.part(0..size_of::<T>()));
        guard.run(&Collective::AllGather { input: None, output }, None)?;
    }
    Ok(all)
}

/// The same for bytes of any length.
pub(super) fn all_gather_bytes(guard: &ContextGuard, own: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut all = Vec::from_iter(all_gather(guard, own.len())?.iter().map(|&it| vec![0; it]));
    all[guard.channel().rank as usize].copy_from_slice(own);
    // SAFETY: the bytes outlive the collective.
    unsafe {
        let blocks = all.iter_mut().map(|bytes| bytes_of(bytes)).collect::<Result<Vec<_>>>()?;
        guard.run(&Collective::AllGather { input: None, output: Blocks::Listed(&blocks) }, None)?;
    }
    Ok(all)
}

/// Has the `leader` act, and gives every member its bytes or its error.
pub(crate) fn lead(
    guard: &ContextGuard,
    leader: usize,
    act: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let own = (guard.channel().rank as usize == leader).then(act);
    let mut bytes = own.as_ref().map(encode).unwrap_or_default();
    let mut length = [bytes.len()];
    // A member that misses the length still takes the second step, so that nobody waits for it.
    let fault = broadcast(guard, &mut length, leader, None).err();
    bytes.resize(if fault.is_none() { length[0] } else { 0 }, 0);
    broadcast(guard, &mut bytes, leader, fault)?;
    own.unwrap_or_else(|| decode(&bytes, "on the local leader"))
}

/// Bytes or an error, for [`decode`] on another process.
pub(super) fn encode(result: &Result<Vec<u8>>) -> Vec<u8> {
    match result {
        Ok(bytes) => [&[0], &bytes[..]].concat(),
        Err(error) => {
            let class = CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0);
            let code = error.foreign_code().unwrap_or(0).to_le_bytes();
            [&[1 + class as u8], &code[..], error.to_string().as_bytes()].concat()
        }
    }
}

/// An error's text starts with the `place` where it arose.
pub(super) fn decode(bytes: &[u8], place: &str) -> Result<Vec<u8>> {
    let (class, code, cause) = match *bytes {
        [0, ref bytes @ ..] => return Ok(bytes.to_vec()),
        [class, a, b, c, d, ref cause @ ..] => (class - 1, i32::from_le_bytes([a, b, c, d]), cause),
        _ => (0, 0, &b"its message is malformed"[..]),
    };
    let class = CLASSES.get(usize::from(class)).unwrap_or(&CLASSES[0]);
    let error = Error::new(*class, format!("{place}: {}", String::from_utf8_lossy(cause)));
    Err(if code == 0 { error } else { error.with_foreign_code(code) })
}
