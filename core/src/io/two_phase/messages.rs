//! The messages of one exchange. A failure other than a loss is noted and the exchange goes on, so that no rank is
//! left waiting; the ranks agree on the outcome at the end.

use std::ops::Range;

use swath_datatype::{Region, Shape};
use swath_progress::{Channel, Ending, Handle, Kind};

use crate::completion::{block_on, wait_for};
use crate::error::{Error, ErrorClass, Result};
use crate::io::group::lost_elsewhere;
use crate::p2p::message;
use crate::status::Status;

const PIECE_TAG: i32 = 0;
const DATA_TAG: i32 = 1;

/// What a rank has in one block.
pub(super) struct Piece {
    /// From the block's start.
    pub(super) shape: Shape,
    /// The offset in the file of the rank's first byte after the block, or the end of its span.
    pub(super) next: u64,
}

struct Pending {
    handle: Handle,
    /// For a read: the bytes of the access that the message should fill.
    fills: Option<Range<usize>>,
    /// The words of a piece that is being sent.
    _words: Vec<isize>,
}

pub(super) struct Messages<'a> {
    channel: &'a Channel,
    pending: Vec<Pending>,
    /// The first byte of the access that lies beyond the end of the file.
    pub(super) first_missing: usize,
    pub(super) failure: Option<Error>,
}

impl<'a> Messages<'a> {
    pub(super) fn new(channel: &'a Channel) -> Self {
        Self { channel, pending: Vec::new(), first_missing: usize::MAX, failure: None }
    }

    /// Keeps the first failure, unless a loss follows it.
    pub(super) fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let keep = |error: Error| {
            if self.failure.is_none() || error.class() == ErrorClass::PeerLost {
                self.failure = Some(error);
            }
        };
        result.map_err(keep).ok()
    }

    /// Notes that only `length` of the bytes `wanted` were in the file.
    pub(super) fn found(&mut self, wanted: Range<usize>, length: usize) {
        if length < wanted.len() {
            self.first_missing = self.first_missing.min(wanted.start + length);
        }
    }

    pub(super) fn send_piece(&mut self, to: usize, piece: &Piece) {
        let mut words = vec![piece.next as isize];
        piece.shape.encode(&mut words);
        // SAFETY: the words stay in the list until the send has finished.
        let region =
            unsafe { Region::contiguous(words.as_mut_ptr().cast(), size_of_val(&words[..])) };
        let started =
            self.note(message::start(self.channel, Kind::Send, region, to as i32, PIECE_TAG));
        self.pending.extend(started.map(|handle| Pending { handle, fills: None, _words: words }));
    }

    pub(super) fn receive_piece(&mut self, from: usize) -> Option<Piece> {
        let receive = || {
            let probed = message::probe(self.channel, from as i32, PIECE_TAG, true)?;
            let mut words =
                vec![0_isize; probed.map_or(0, |it| it.packed_size()) / size_of::<isize>()];
            // SAFETY: the words outlive the receive.
            let region =
                unsafe { Region::contiguous(words.as_mut_ptr().cast(), size_of_val(&words[..])) };
            let handle =
                message::start(self.channel, Kind::Receive, region, from as i32, PIECE_TAG)?;
            // SAFETY: the request is new.
            unsafe { self.finish(handle) }?;
            let mut words = words.iter();
            let piece = words.next().and_then(|&next| {
                Some(Piece { shape: Shape::decode(&mut words)?, next: next as u64 })
            });
            piece.ok_or_else(|| {
                Error::new(ErrorClass::Other, format!("rank {from} sent a malformed view"))
            })
        };
        let piece = receive();
        self.note(piece)
    }

    /// Starts a send or a receive of data. The region is used until [`Messages::wait`].
    pub(super) fn start(
        &mut self,
        kind: Kind,
        peer: usize,
        region: Region,
        fills: Option<Range<usize>>,
    ) {
        let started = self.note(message::start(self.channel, kind, region, peer as i32, DATA_TAG));
        self.pending.extend(started.map(|handle| Pending { handle, fills, _words: Vec::new() }));
    }

    /// After a loss the exchange cannot go on, since pieces are missing.
    pub(super) fn check_no_loss(&self) -> Result<()> {
        self.failure.clone().filter(|it| it.class() == ErrorClass::PeerLost).map_or(Ok(()), Err)
    }

    /// Each of `peers` may wait for one piece and for one block's data from this rank, and gets a
    /// notice in place of both. What they send from now on is discarded.
    pub(super) fn give_up(&mut self, peers: Vec<usize>) {
        self.channel.refuse_messages();
        for (peer, tag) in
            peers.into_iter().flat_map(|it| [(it as u32, PIECE_TAG), (it as u32, DATA_TAG)])
        {
            let started = self.channel.start_failure_notice(0, peer, tag).ok();
            self.pending.extend(started.map(|handle| Pending {
                handle,
                fills: None,
                _words: Vec::new(),
            }));
        }
        self.wait();
    }

    /// # Safety
    /// The caller holds the request, which is of this channel.
    unsafe fn finish(&self, handle: Handle) -> Result<Status> {
        // SAFETY: the caller's promise, and the request has finished once `block_on` returns.
        let (outcome, completion) = unsafe {
            block_on(self.channel, handle);
            (self.channel.engine.table().outcome(handle), wait_for(self.channel, handle))
        };
        if matches!(outcome.ending, Ending::Notice(_)) {
            return Err(lost_elsewhere());
        }
        completion.into_result()
    }

    pub(super) fn wait(&mut self) {
        while let Some(Pending { handle, fills, _words }) = self.pending.pop() {
            // SAFETY: the request is ours, and has just left the list.
            let status = self.note(unsafe { self.finish(handle) });
            if let Some((wanted, status)) = fills.zip(status) {
                self.found(wanted, status.packed_size());
            }
        }
    }
}
