//! A plan for some of another plan's ranks, so that any algorithm can run among them.

use std::ops::Range;

use swath_datatype::Reducer;

use super::buffer::{Buffer, BufferArray};
use super::plan::{Fit, Place, Plan, Variant};

pub(super) struct Subgroup<'p> {
    plan: &'p mut dyn Plan,
    /// A rank that comes before `ranks`, as rank 0.
    root: Option<usize>,
    ranks: Range<usize>,
    /// What stands for [`Fit::AtMost`] in a receive.
    loose_fit: Fit,
}

impl<'p> Subgroup<'p> {
    /// The calling rank is `root`, or one of `ranks`.
    pub(super) fn new(plan: &'p mut dyn Plan, root: Option<usize>, ranks: &Range<usize>) -> Self {
        Self { plan, root, ranks: ranks.clone(), loose_fit: Fit::AtMost }
    }

    /// Refuses short blocks, as a rank must that passes on what it receives.
    pub(super) fn exact(self) -> Self {
        Self { loose_fit: Fit::Exact, ..self }
    }

    fn outer(&self, rank: usize) -> usize {
        match self.root {
            Some(root) if rank == 0 => root,
            Some(_) => self.ranks.start + rank - 1,
            None => self.ranks.start + rank,
        }
    }
}

impl Plan for Subgroup<'_> {
    fn place(&self) -> Place {
        let (outer, roots) = (self.plan.place().rank, usize::from(self.root.is_some()));
        let rank = if self.root == Some(outer) { 0 } else { outer - self.ranks.start + roots };
        Place { rank, size: self.ranks.len() + roots, is_oversubscribed: false }
    }

    fn scratch_array<'a>(
        &mut self,
        like: Buffer<'a>,
        count: usize,
        length: usize,
    ) -> BufferArray<'a> {
        self.plan.scratch_array(like, count, length)
    }

    fn start_send(&mut self, to: usize, data: Buffer) {
        self.plan.start_send(self.outer(to), data);
    }

    fn start_length_check(&mut self, to: usize, variant: Variant) {
        self.plan.start_length_check(self.outer(to), variant);
    }

    fn start_receive(&mut self, from: usize, into: Buffer, fit: Fit) {
        let fit = if fit == Fit::AtMost { self.loose_fit } else { fit };
        self.plan.start_receive(self.outer(from), into, fit);
    }

    fn receive(&mut self, from: usize, into: Buffer) {
        self.plan.receive(self.outer(from), into);
    }

    /// With a root, the order of the ranks need not be that of the outer plan.
    fn receive_combining(&mut self, from: usize, with: &Reducer, own: Buffer, out: Buffer) -> bool {
        self.root.is_none() && self.plan.receive_combining(self.outer(from), with, own, out)
    }

    fn finish_round(&mut self) {
        self.plan.finish_round();
    }

    fn next_phase(&mut self) {
        self.plan.next_phase();
    }

    fn transfer(&mut self, from: Buffer, to: Buffer, fit: Fit) {
        self.plan.transfer(from, to, fit);
    }

    fn combine(&mut self, reducer: &Reducer, left: Buffer, right: Buffer, out: Buffer) {
        self.plan.combine(reducer, left, right, out);
    }

    fn report_failure(&mut self, peer: usize) {
        self.plan.report_failure(self.outer(peer));
    }

    fn stop_if_failed(&mut self) {
        self.plan.stop_if_failed();
    }
}
