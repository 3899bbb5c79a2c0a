//! A window's messages, which are ordinary ones on a context of its own.
//!
//! An origin sends a *batch* of records, each a head and perhaps an operand. The target serves them
//! in order, and sends one reply: for each record a status code, and then the bytes that it fetched.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use swath_datatype::{Basic, Predefined, Region, Type};
use swath_progress::{Channel, Kind};
use swath_transport::net::RemoteKey;

use super::blocks::Block;
use super::effect::{Accumulator, COMPARED_BYTES, Effect};
use super::lock::LockKind;
use super::segment::Entry;
use crate::completion::refused;
use crate::error::{Error, ErrorClass, Result};

// The tags.
pub(super) const BATCH: i32 = 0;
pub(super) const REPLY: i32 = 1;
/// The lock that a record asked for has been granted.
pub(super) const GRANT: i32 = 2;
pub(super) const POST: i32 = 3;
pub(super) const COMPLETE: i32 = 4;

/// The longest batch or reply. It is eager, and one packet, on every network.
pub(super) const BATCH_LIMIT: usize = 8000;
pub(super) const HEAD: usize = size_of::<Head>();

// The status codes.
pub(super) const DONE: u8 = 0;
pub(super) const OUTSIDE: u8 = 1;

/// What a record asks of the window's lock.
#[derive(Debug, Clone, Copy)]
pub(super) enum Control {
    Lock(LockKind),
    Unlock,
    /// The lock may have come free, or its holder may be lost.
    Recheck,
}

pub(super) enum Record {
    Control(Control),
    /// Only asks whether the block is in the window, and perhaps for its key for RDMA.
    Check {
        block: Block,
        wants_key: bool,
    },
    Access {
        block: Block,
        unit: Basic,
        effect: Effect,
        updates: bool,
        fetches: bool,
    },
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Head {
    block: Block,
    kind: u8,
    operation: u8,
    unit: u8,
    flags: u8,
}

// The kinds of record. The compared bytes of a `SWAP_IF` come before its operand.
const COPY: u8 = 0;
const ACCUMULATE: u8 = 1;
const SWAP_IF: u8 = 2;
const CHECK: u8 = 3;
const LOCK_SHARED: u8 = 4;
const LOCK_EXCLUSIVE: u8 = 5;
const UNLOCK: u8 = 6;
const RECHECK: u8 = 7;

// The flags.
const UPDATES: u8 = 1;
const FETCHES: u8 = 2;

impl Record {
    /// Appends all but the operand.
    #[inline(always)]
    pub(super) fn encode(&self, batch: &mut Vec<u8>) {
        let mut head = Head::default();
        head.kind = match *self {
            Self::Control(Control::Lock(LockKind::Shared)) => LOCK_SHARED,
            Self::Control(Control::Lock(LockKind::Exclusive)) => LOCK_EXCLUSIVE,
            Self::Control(Control::Unlock) => UNLOCK,
            Self::Control(Control::Recheck) => RECHECK,
            Self::Check { block, wants_key } => {
                (head.block, head.flags) = (block, u8::from(wants_key) * FETCHES);
                CHECK
            }
            Self::Access { block, unit, effect, updates, fetches } => {
                (head.block, head.unit) = (block, unit as u8);
                head.flags = (u8::from(updates) * UPDATES) | (u8::from(fetches) * FETCHES);
                match effect {
                    Effect::Copy => COPY,
                    Effect::SwapIf(_) => SWAP_IF,
                    Effect::Accumulate(accumulator) => {
                        head.operation = accumulator.operation as u8;
                        ACCUMULATE
                    }
                }
            }
        };
        batch.extend_from_slice(bytes_of(&head));
        if let Self::Access { effect: Effect::SwapIf(expected), .. } = self {
            batch.extend_from_slice(expected);
        }
    }

    /// Takes a record and its operand from the front of `batch`. `None` if it makes no sense.
    pub(super) fn decode<'a>(batch: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let Head { block, kind, operation, unit, flags } =
            pod_read_unaligned(batch.split_off(..HEAD)?);
        let unit = *Basic::ALL.get(usize::from(unit))?;
        let size = block.packed_size(&Type::basic(unit));
        let (updates, fetches) = (flags & UPDATES != 0, flags & FETCHES != 0);
        let control = |control| Some((Self::Control(control), &[][..]));
        let effect = match kind {
            LOCK_SHARED => return control(Control::Lock(LockKind::Shared)),
            LOCK_EXCLUSIVE => return control(Control::Lock(LockKind::Exclusive)),
            UNLOCK => return control(Control::Unlock),
            RECHECK => return control(Control::Recheck),
            CHECK => return size.map(|_| (Self::Check { block, wants_key: fetches }, &[][..])),
            COPY => Effect::Copy,
            ACCUMULATE => {
                let operation = *Predefined::ALL.get(usize::from(operation))?;
                Effect::Accumulate(Accumulator::new(operation, unit).ok()?)
            }
            SWAP_IF if size? <= COMPARED_BYTES => {
                Effect::SwapIf(batch.split_off(..COMPARED_BYTES)?.try_into().ok()?)
            }
            _ => return None,
        };
        let size = size.filter(|&size| size <= BATCH_LIMIT)?;
        let operand = batch.split_off(..if updates { size } else { 0 })?;
        Some((Self::Access { block, unit, effect, updates, fetches }, operand))
    }
}

/// An address and its key, as ranks tell them to each other.
pub(super) fn encode_key(key: Option<RemoteKey>) -> [u64; 2] {
    key.map_or([0, Entry::NO_KEY], |it| [it.address, it.key])
}

pub(super) fn decode_key([address, key]: [u64; 2]) -> Option<RemoteKey> {
    (key != Entry::NO_KEY).then_some(RemoteKey { address, key })
}

/// Sends `bytes` without waiting, and leaves the vector empty. This runs no waker.
pub(super) fn send(channel: &Channel, bytes: &mut Vec<u8>, to: u32, tag: i32) -> Result<()> {
    // SAFETY: the bytes stay where they are until the send has finished.
    let region = unsafe { Region::contiguous(bytes.as_mut_ptr(), bytes.len()) };
    if channel.send_immediately(&region, to, tag) {
        bytes.clear();
        return Ok(());
    }
    let bytes = std::mem::take(bytes);
    let handle = channel.start(Kind::Send, region, to as i32, tag).map_err(refused)?;
    // SAFETY: the request is new. If it fails, so does the receive that waits for an answer.
    unsafe { channel.engine.detach(handle, move |_| drop(bytes)) };
    Ok(())
}

/// Sends an empty message.
pub(super) fn signal(channel: &Channel, to: u32, tag: i32) -> Result<()> {
    send(channel, &mut Vec::new(), to, tag)
}

#[cold]
pub(super) fn outside(target: u32) -> Error {
    let cause = format!("the target buffer is not in memory that rank {target} has attached");
    Error::new(ErrorClass::WindowRange, cause)
}
