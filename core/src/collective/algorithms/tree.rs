//! The one shape behind trees and butterflies.
//!
//! The ranks fill a power of two of seats in order, the first few seats taking two ranks each.
//! Seats pair up at distances 1, 2, 4 and so on. Every subtree is thus a run of consecutive ranks,
//! whatever the root: gathers need no rotation, and all reductions merge the same neighbours in the
//! same order.

use std::ops::Range;

use super::doublings;
use crate::collective::buffer::Buffer;
use crate::collective::plan::{Fit, Plan, Rehearsal};

#[derive(Debug, Clone, Copy)]
pub(super) struct Seating {
    pub(super) seats: usize,
    shared: usize,
    root: usize,
}

impl Seating {
    #[inline]
    pub(super) fn new(size: usize, root: usize) -> Self {
        let seats = 1 << size.ilog2();
        Self { seats, shared: size - seats, root }
    }

    #[inline]
    pub(super) fn seat_of(self, rank: usize) -> usize {
        if rank < 2 * self.shared { rank / 2 } else { rank - self.shared }
    }

    /// The other rank in the seat of `rank`.
    #[inline]
    pub(super) fn mate_of(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.shared).then_some(rank ^ 1)
    }

    /// The rank that acts for `seat`.
    #[inline]
    pub(super) fn holder_of(self, seat: usize) -> usize {
        let ranks = self.ranks_in(seat..seat + 1);
        if ranks.contains(&self.root) { self.root } else { ranks.start }
    }

    #[inline]
    pub(super) fn ranks_in(self, seats: Range<usize>) -> Range<usize> {
        seats.start + seats.start.min(self.shared)..seats.end + seats.end.min(self.shared)
    }

    /// The ranks in the aligned run of `width` seats around `seat`.
    fn ranks_around(self, seat: usize, width: usize) -> Range<usize> {
        let first = seat & !(width - 1);
        self.ranks_in(first..first + width)
    }
}

/// A rank's position in a binomial tree.
#[derive(Debug, Clone)]
pub(super) struct Tree {
    seating: Seating,
    rank: usize,
    /// The seats in its subtree: none if its mate holds the seat.
    width: usize,
    pub(super) parent: Option<usize>,
    pub(super) subtree: Range<usize>,
}

impl Tree {
    pub(super) fn new(rank: usize, size: usize, root: usize) -> Self {
        let seating = Seating::new(size, root);
        let seat = seating.seat_of(rank);
        if seating.holder_of(seat) != rank {
            let parent = seating.mate_of(rank);
            return Self { seating, rank, width: 0, parent, subtree: rank..rank + 1 };
        }
        let width = 1 << (seating.seats | (seat ^ seating.seat_of(root))).trailing_zeros();
        let parent = (rank != root).then(|| seating.holder_of(seat ^ width));
        Self { seating, rank, width, parent, subtree: seating.ranks_around(seat, width) }
    }

    pub(super) fn of(plan: &dyn Plan, root: usize) -> Self {
        let place = plan.place();
        Self::new(place.rank, place.size, root)
    }

    /// Each child and its subtree, smallest first.
    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let (seating, seat) = (self.seating, self.seating.seat_of(self.rank));
        let mate = seating.mate_of(self.rank).filter(|_| self.width > 0);
        let others = doublings(self.width).map(move |width| {
            (seating.holder_of(seat ^ width), seating.ranks_around(seat ^ width, width))
        });
        mate.map(|mate| (mate, mate..mate + 1)).into_iter().chain(others)
    }

    /// Sends each subtree its data, which `data_of` locates here.
    pub(super) fn descend<'a>(
        &self,
        plan: &mut dyn Plan,
        data_of: impl Fn(Range<usize>) -> Buffer<'a>,
    ) {
        if let Some(parent) = self.parent {
            plan.receive(parent, data_of(self.subtree.clone()));
        }
        for (child, ranks) in self.children().rev() {
            plan.start_send(child, data_of(ranks));
        }
        plan.finish_round();
    }

    /// Collects each subtree's data, which `data_of` locates here.
    pub(super) fn ascend<'a>(
        &self,
        plan: &mut dyn Plan,
        data_of: impl Fn(Range<usize>) -> Buffer<'a>,
    ) {
        for (child, ranks) in self.children() {
            plan.start_receive(child, data_of(ranks), Fit::Exact);
        }
        plan.finish_round();
        if let Some(parent) = self.parent {
            plan.send(parent, data_of(self.subtree.clone()));
        }
    }

    /// Ends a descent of small data, in case the parent goes on with [`Tree::rehearse_descent`].
    pub(super) fn answer_descent(&self, plan: &mut dyn Plan) {
        self.parent.into_iter().for_each(|parent| plan.report_disagreement(parent));
    }

    /// Ends an ascent of small data, in case a child goes on with [`Tree::rehearse_ascent`].
    pub(super) fn answer_ascent(&self, plan: &mut dyn Plan) {
        self.children().for_each(|(child, _)| plan.report_disagreement(child));
    }

    /// Goes on only if no rank is making a descent of small data instead.
    pub(super) fn rehearse_descent(&self, plan: &mut dyn Plan) {
        self.descend(&mut Rehearsal(plan), |_| Buffer::EMPTY);
        self.answer_descent(plan);
        plan.stop_on_disagreement();
        self.rehearse_ascent(plan);
    }

    /// Goes on only if no rank is making an ascent of small data instead.
    pub(super) fn rehearse_ascent(&self, plan: &mut dyn Plan) {
        self.ascend(&mut Rehearsal(plan), |_| Buffer::EMPTY);
        self.descend(&mut Rehearsal(plan), |_| Buffer::EMPTY);
        plan.stop_on_disagreement();
    }
}
