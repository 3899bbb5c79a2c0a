//! An origin's operations on their way into a batch, and what the batch's reply means for each.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use swath_datatype::Region;
use swath_transport::net::RemoteKey;

use super::blocks::Blocks;
use super::effect::{COMPARED_BYTES, Effect};
use super::wire::{BATCH_LIMIT, Control, DONE, HEAD, OUTSIDE, Record, outside};
use crate::completion::Completion;
use crate::completion::external::Completer;
use crate::error::{Error, ErrorClass, Result};

/// The bytes of data that are sure to fit a batch, beside their record.
pub(super) const DATA_LIMIT: usize = BATCH_LIMIT - HEAD - COMPARED_BYTES;

/// The request of an operation. Each of the operation's pieces holds it, and the last finishes it.
pub(super) struct SharedRequest {
    completer: Completer,
    error: OnceLock<Error>,
}

impl SharedRequest {
    pub(super) fn new(completer: Completer) -> Arc<Self> {
        Arc::new(Self { completer, error: OnceLock::new() })
    }
}

impl Drop for SharedRequest {
    fn drop(&mut self) {
        self.completer.finish(Completion { error: self.error.take(), ..Completion::EMPTY });
    }
}

/// Gives an error to the operation's request. Without one, it is `kept` for the next flush.
pub(super) fn fail(request: &Option<Arc<SharedRequest>>, error: Error, kept: &mut Option<Error>) {
    match request {
        Some(request) => _ = request.error.set(error),
        None => _ = kept.get_or_insert(error),
    }
}

pub(super) struct Transfer {
    pub(super) blocks: Blocks,
    pub(super) effect: Effect,
    pub(super) operand: Region,
    pub(super) result: Region,
    /// Where the target buffer is, if it is to be tried by RDMA.
    pub(super) remote: Option<RemoteKey>,
}

pub(super) enum Work {
    Control(Control),
    /// Unless the region is empty, it gets the key of the one block.
    Check(Blocks, Region),
    Transfer(Transfer),
}

pub(super) struct Operation {
    /// A window's operations are numbered as they are issued.
    pub(super) number: u64,
    pub(super) work: Work,
    pub(super) request: Option<Arc<SharedRequest>>,
}

/// What to do with the answer to one record.
struct Expected {
    /// These packed bytes of the operation's result.
    fetched: Option<(Region, Range<usize>)>,
    request: Option<Arc<SharedRequest>>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    expected: Vec<Expected>,
    pub(super) reply_length: usize,
    /// The numbers of its oldest operation, and of the oldest that fetches.
    pub(super) first: Option<u64>,
    pub(super) first_fetch: Option<u64>,
}

impl Batch {
    /// An empty batch to follow this one, which has been sent. It has room for as many records.
    pub(super) fn successor(&mut self) -> Self {
        let expected = Vec::with_capacity(self.expected.len());
        Self { bytes: std::mem::take(&mut self.bytes), expected, ..Self::default() }
    }

    /// Adds as much of the operation as fits, and tells whether that was all that was left.
    pub(super) fn add(&mut self, Operation { number, work, request }: &mut Operation) -> bool {
        loop {
            let used = self.bytes.len().max(self.reply_length);
            let Some(room) = DATA_LIMIT.checked_sub(used) else { return false };
            let (fetched, left) = match work {
                Work::Control(control) => {
                    Record::Control(*control).encode(&mut self.bytes);
                    (None, 0)
                }
                Work::Check(blocks, key) => {
                    let block = blocks.next(usize::MAX).expect("an operation is not empty");
                    let wants_key = !key.is_empty();
                    Record::Check { block, wants_key }.encode(&mut self.bytes);
                    (wants_key.then(|| (key.clone(), 0..key.len())), blocks.left())
                }
                Work::Transfer(transfer) => {
                    let Some(piece) = self.add_piece(transfer, room) else { return false };
                    let fetches = !transfer.result.is_empty();
                    (fetches.then(|| (transfer.result.clone(), piece)), transfer.blocks.left())
                }
            };
            self.first = self.first.into_iter().chain([*number]).min();
            self.first_fetch =
                self.first_fetch.into_iter().chain(fetched.as_ref().map(|_| *number)).min();
            self.reply_length += 1 + fetched.as_ref().map_or(0, |(_, piece)| piece.len());
            self.expected.push(Expected { fetched, request: request.clone() });
            if left == 0 {
                return true;
            }
        }
    }

    /// Returns which packed bytes the new record is for. `None` if the batch or its reply is full.
    fn add_piece(&mut self, transfer: &mut Transfer, room: usize) -> Option<Range<usize>> {
        let Transfer { blocks, effect, operand, result, .. } = transfer;
        let (updates, fetches) = (!operand.is_empty(), !result.is_empty());
        // An operation that fits one batch is not cut, so that it is done or refused as a whole.
        if blocks.done == 0 && (room + 1..=DATA_LIMIT).contains(&blocks.left()) {
            return None;
        }
        let (start, block) = (blocks.done, blocks.next(room)?);
        Record::Access { block, unit: blocks.unit, effect: *effect, updates, fetches }
            .encode(&mut self.bytes);
        if updates && let Some(bytes) = operand.slice(start, blocks.done - start) {
            self.bytes.extend_from_slice(bytes);
        } else if updates {
            let end = self.bytes.len();
            self.bytes.resize(end + blocks.done - start, 0);
            operand.read(start, &mut self.bytes[end..]);
        }
        Some(start..blocks.done)
    }

    /// Delivers the reply from `target`, or the reason why none will come, and empties the batch.
    pub(super) fn end(&mut self, target: u32, mut reply: Result<&[u8]>, kept: &mut Option<Error>) {
        for Expected { fetched, request } in self.expected.drain(..) {
            let reply = reply.as_mut().map_err(|error| error.clone());
            if let Err(error) = reply.and_then(|reply| take_answer(reply, fetched, target)) {
                fail(&request, error, kept);
            }
        }
        self.bytes.clear();
        (self.reply_length, self.first, self.first_fetch) = (0, None, None);
    }
}

fn take_answer(
    reply: &mut &[u8],
    fetched: Option<(Region, Range<usize>)>,
    target: u32,
) -> Result<()> {
    let garbled = || Error::new(ErrorClass::Other, format!("rank {target} sent a garbled reply"));
    match (reply.split_off_first(), fetched) {
        (Some(&DONE), None) => {}
        (Some(&DONE), Some((result, piece))) => {
            result.write(piece.start, reply.split_off(..piece.len()).ok_or_else(garbled)?)
        }
        (Some(&OUTSIDE), _) => return Err(outside(target)),
        _ => return Err(garbled()),
    }
    Ok(())
}
