//! The rounds of an exchange. In a round, each aggregator has one block.
//!
//! A rank takes part only in the rounds where it has a piece to give or to take, in ascending
//! order. The lowest unfinished round can therefore always finish.

use std::ops::Range;
use std::sync::PoisonError;

use swath_datatype::Region;
use swath_progress::Kind;

use super::Collective;
use super::aggregator::{Aggregator, OwnData};
use super::messages::{Messages, Piece};
use crate::error::Result;
use crate::io::mode::Direction;
use crate::io::view::Selection;

/// How the file is dealt out. A slot is a position in the list of aggregators.
struct Blocks {
    size: u64,
    slots: u64,
}

impl Blocks {
    fn range(&self, round: u64, slot: usize) -> Range<u64> {
        let start = (round * self.slots + slot as u64) * self.size;
        start..start + self.size
    }

    /// The first round in which the block of `slot` meets `span`. A rank and its aggregator both
    /// work this out, and so agree on when the next piece is due.
    fn first_round(&self, slot: usize, span: Range<u64>) -> Option<u64> {
        let round = (span.start / self.size).saturating_sub(slot as u64).div_ceil(self.slots);
        (!span.is_empty() && self.range(round, slot).start < span.end).then_some(round)
    }
}

/// Ends this rank's part in every exchange of the file, after a loss that the others may not know of.
pub(super) fn give_up(Collective { two_phase, group, hints, .. }: &Collective) {
    let aggregators = hints.aggregators(group.ranks_by_host());
    let is_aggregator = aggregators.contains(&group.rank());
    let peers = if is_aggregator { Vec::from_iter(0..group.size()) } else { aggregators };
    Messages::new(&two_phase.channel).give_up(peers);
}

/// Moves this rank's `selection`, and serves as an aggregator if it is one. Returns the bytes moved.
pub(super) fn run(
    collective: &Collective,
    spans: &[Range<u64>],
    selection: Selection,
    memory: &Region,
) -> Result<usize> {
    let Collective { two_phase, group, file, hints, direction, .. } = *collective;
    let aggregators = hints.aggregators(group.ranks_by_host());
    let blocks = Blocks { size: hints.block_size(), slots: aggregators.len() as u64 };
    let (own_span, own_slot) =
        (selection.span(), aggregators.iter().position(|&it| it == group.rank()));
    // The next round in which a piece goes to each aggregator, and in which one comes from each rank.
    let mut outgoing = Vec::from_iter(
        (0..aggregators.len()).map(|slot| blocks.first_round(slot, own_span.clone())),
    );
    let mut incoming = match own_slot {
        Some(slot) => spans.iter().map(|span| blocks.first_round(slot, span.clone())).collect(),
        None => Vec::new(),
    };
    let buffers = &mut two_phase.buffers.lock().unwrap_or_else(PoisonError::into_inner);
    let mut aggregator = Aggregator { file, rank: group.rank(), buffers };
    let mut messages = Messages::new(&two_phase.channel);

    while let Some(round) = outgoing.iter().chain(&incoming).flatten().copied().min() {
        let mut own = OwnData { region: Region::EMPTY, bytes: 0..0 };
        for (slot, due) in outgoing.iter_mut().enumerate().filter(|(_, due)| **due == Some(round)) {
            let block = blocks.range(round, slot);
            let bytes = selection.count_before(block.start)..selection.count_before(block.end);
            // The access fails everywhere once it has failed here, so this rank then sends no more.
            let has_more = bytes.end < selection.length && messages.failure.is_none();
            let next = if has_more { selection.run_at(bytes.end).0 } else { own_span.end };
            let (peer, region) = (aggregators[slot], memory.part(bytes.clone()));
            messages.send_piece(
                peer,
                &Piece { shape: selection.part(bytes.clone()).shape(block.start), next },
            );
            *due = blocks.first_round(slot, next..own_span.end);
            match direction {
                _ if bytes.is_empty() => {}
                _ if peer == group.rank() => own = OwnData { region, bytes },
                Direction::Write => messages.start(Kind::Send, peer, region, None),
                Direction::Read => messages.start(Kind::Receive, peer, region, Some(bytes)),
            }
        }
        if let Some(slot) = own_slot {
            let mut shapes = Vec::new();
            for (rank, due) in
                incoming.iter_mut().enumerate().filter(|(_, due)| **due == Some(round))
            {
                let piece = messages.receive_piece(rank);
                *due = piece
                    .as_ref()
                    .and_then(|it| blocks.first_round(slot, it.next..spans[rank].end));
                shapes
                    .extend(piece.map(|it| (rank, it.shape)).filter(|(_, shape)| shape.size() > 0));
            }
            aggregator.serve(
                direction,
                blocks.range(round, slot).start,
                shapes,
                own,
                &mut messages,
            );
        }
        messages.wait();
        messages.check_no_loss()?;
    }
    messages.failure.map_or(Ok(selection.length.min(messages.first_missing)), Err)
}
