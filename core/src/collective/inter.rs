//! The collectives of an intercommunicator.
//!
//! They run on one channel that holds both groups, one after the other. Each is made of ordinary
//! collectives: within a group, or among a group and a root from the other. Rank 0 of each group is
//! its leader.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use super::algorithms::{self, PEERS_PER_ROUND, around, overlap};
use super::buffer::{Blocks, Buffer, Operands};
use super::call::{Collective, check_shares};
use super::host_map::HostMap;
use super::plan::{Fit, Plan};
use super::subgroup::Subgroup;
use crate::error::{Error, ErrorClass, Result};

/// The root that the root itself gives: `MPI_ROOT`. The other group gives its rank.
pub const THIS_ROOT: usize = usize::MAX;

/// The root that the rest of the root's group gives: `MPI_PROC_NULL`.
pub const LOCAL_ROOT: usize = usize::MAX - 1;

/// Where the two groups lie on the channel.
#[derive(Debug)]
pub struct Sides {
    pub(crate) local: Range<usize>,
    pub(crate) remote: Range<usize>,
    /// Of the local group.
    pub(crate) hosts: Option<Arc<HostMap>>,
}

impl Sides {
    pub(super) fn check(&self, call: &Collective) -> Result<()> {
        let (local, remote) = (self.local.len(), self.remote.len());
        let in_place = || {
            let cause = "a collective of an intercommunicator cannot work in place";
            Error::new(ErrorClass::Buffer, cause)
        };
        let check_own = |own: Option<_>| Blocks::Even(own.ok_or_else(in_place)?).check(local);
        match *call {
            Collective::Barrier | Collective::AllReduce(_) => Ok(()),
            Collective::Broadcast { root, .. } | Collective::Reduce { root, .. } => {
                self.check_root(root)
            }
            Collective::Gather { input: own, output: blocks, root }
            | Collective::Scatter { input: blocks, output: own, root } => match root {
                THIS_ROOT => blocks.check(remote),
                LOCAL_ROOT => Ok(()),
                _ => self.check_root(root).and(check_own(own)),
            },
            Collective::AllGather { input, output } => check_own(input).and(output.check(remote)),
            Collective::AllToAll { input, output } => {
                input.ok_or_else(in_place)?.check(remote).and(output.check(remote))
            }
            Collective::ReduceScatter { operands, counts } => {
                check_shares(operands.input.count(), counts, local)
            }
            _ => {
                let cause = format!("an intercommunicator has no {}", call.name());
                Err(Error::new(ErrorClass::Communicator, cause))
            }
        }
    }

    fn check_root(&self, root: usize) -> Result<()> {
        let size = self.remote.len();
        if (size..LOCAL_ROOT).contains(&root) {
            let cause = format!("the root is {root}, but the remote group has {size} ranks");
            return Err(Error::new(ErrorClass::Root, cause));
        }
        Ok(())
    }

    /// `call` has passed [`Sides::check`].
    pub(super) fn run(&self, plan: &mut dyn Plan, call: &Collective) {
        match *call {
            Collective::Barrier => algorithms::barrier(plan),
            Collective::Broadcast { root: LOCAL_ROOT, .. }
            | Collective::Gather { root: LOCAL_ROOT, .. }
            | Collective::Scatter { root: LOCAL_ROOT, .. }
            | Collective::Reduce { root: LOCAL_ROOT, .. } => {}
            Collective::Broadcast { buffer, root: THIS_ROOT } => {
                plan.send(self.remote.start, buffer);
            }
            Collective::Broadcast { buffer, root } => {
                if self.is_leader(plan) {
                    plan.receive(self.remote.start + root, buffer);
                }
                self.run_locally(plan, Collective::Broadcast { buffer, root: 0 });
            }
            Collective::Gather { input, output, root } => {
                let (mut plan, mut listed) = (self.with_root(plan, root), Vec::new());
                let (input, output) = behind_root(input, output, root, &mut listed);
                algorithms::gather(&mut plan, input, output, 0);
            }
            Collective::Scatter { input, output, root } => {
                let (mut plan, mut listed) = (self.with_root(plan, root), Vec::new());
                let (output, input) = behind_root(output, input, root, &mut listed);
                algorithms::scatter(&mut plan, input, output, 0);
            }
            Collective::Reduce { operands, root: THIS_ROOT } => {
                plan.next_phase(); // the first is the other group's own reduction
                plan.receive(self.remote.start, operands.result(operands.input.count()));
            }
            Collective::Reduce { operands, root } => {
                if let Some(result) = self.reduce_to_leader(plan, operands) {
                    plan.send(self.remote.start + root, result);
                }
            }
            Collective::AllReduce(operands) => {
                let buffer = operands.result(operands.input.count());
                if let Some(result) = self.reduce_to_leader(plan, operands) {
                    plan.exchange(self.remote.start, result, self.remote.start, buffer);
                }
                self.run_locally(plan, Collective::Broadcast { buffer, root: 0 });
            }
            Collective::ReduceScatter { operands, counts } => {
                self.reduce_scatter(plan, operands, counts);
            }
            Collective::AllGather { input: Some(input), output } => {
                self.all_gather(plan, input, output);
            }
            Collective::AllToAll { input: Some(input), output } => {
                self.all_to_all(plan, input, output);
            }
            _ => unreachable!("the check refuses it"),
        }
    }

    fn is_leader(&self, plan: &dyn Plan) -> bool {
        plan.place().rank == self.local.start
    }

    fn run_locally(&self, plan: &mut dyn Plan, call: Collective) {
        let mut local = Subgroup::new(plan, None, &self.local);
        // SAFETY: the call is made of the buffers of one that has been checked, and of scratch.
        unsafe { call.run_algorithm(&mut local, self.hosts.as_deref()) };
    }

    /// The root as rank 0, and then the group that it does not belong to.
    fn with_root<'p>(&self, plan: &'p mut dyn Plan, root: usize) -> Subgroup<'p> {
        let (root, ranks) = match root {
            THIS_ROOT => (plan.place().rank, &self.remote),
            _ => (self.remote.start + root, &self.local),
        };
        Subgroup::new(plan, Some(root), ranks)
    }

    /// Gives the leader its group's result, in scratch. Every input has then been read.
    fn reduce_to_leader<'a>(
        &self,
        plan: &mut dyn Plan,
        operands: Operands<'a>,
    ) -> Option<Buffer<'a>> {
        let input = operands.input;
        let result = self.is_leader(plan).then(|| plan.scratch(input, input.count()));
        let operands = Operands { output: result.unwrap_or(Buffer::EMPTY).base(), ..operands };
        self.run_locally(plan, Collective::Reduce { operands, root: 0 });
        plan.next_phase();
        result
    }

    fn reduce_scatter(&self, plan: &mut dyn Plan, operands: Operands, counts: Option<&[usize]>) {
        let (total, rank) = (operands.input.count(), plan.place().rank - self.local.start);
        let share = counts.map_or(total / self.local.len(), |counts| counts[rank]);
        let (mut first, mut listed) = (Buffer::EMPTY, Vec::new());
        if let Some(result) = self.reduce_to_leader(plan, operands) {
            let mut theirs = plan.scratch(result, total);
            plan.exchange(self.remote.start, result, self.remote.start, theirs);
            first = theirs.part(0..share);
            listed.extend(counts.into_iter().flatten().map(|&count| theirs.take(count)));
        }
        let input = if counts.is_some() { Blocks::Listed(&listed) } else { Blocks::Even(first) };
        let output = Some(operands.result(share));
        self.run_locally(plan, Collective::Scatter { input, output, root: 0 });
    }

    /// Each leader gathers the other group's blocks, whose lengths it knows, and broadcasts them.
    fn all_gather(&self, plan: &mut dyn Plan, input: Buffer, output: Blocks) {
        let remote = self.remote.len();
        let own = overlap::apart_from_blocks(plan, input, output, remote);
        let (whole, mut packed) = match output {
            Blocks::Even(first) => (first.run(0..remote), Vec::new()),
            Blocks::Listed(blocks) => {
                let mut bytes = plan.scratch_bytes(output.packed_size(0..remote));
                (bytes, blocks.iter().map(|block| bytes.take(block.packed_size())).collect())
            }
        };
        let gathered = if let Blocks::Even(_) = output { output } else { Blocks::Listed(&packed) };
        let gathers_first = self.local.start == 0;
        for gathers in [gathers_first, !gathers_first] {
            if !gathers || self.is_leader(plan) {
                let (root, mut listed) = (if gathers { THIS_ROOT } else { 0 }, Vec::new());
                let (input, output) = behind_root(Some(own), gathered, root, &mut listed);
                algorithms::gather(&mut self.with_root(plan, root).exact(), input, output, 0);
            }
            plan.next_phase();
        }
        self.run_locally(plan, Collective::Broadcast { buffer: whole, root: 0 });
        packed.drain(..).enumerate().for_each(|(rank, bytes)| plan.copy(bytes, output.of(rank)));
    }

    /// At each step, a rank sends to the one so far ahead of it in the other group.
    fn all_to_all(&self, plan: &mut dyn Plan, input: Blocks, output: Blocks) {
        let (rank, remote) = (plan.place().rank - self.local.start, self.remote.len());
        let copies = overlap::copies_if_overlapping(plan, (input, remote), (output, remote));
        let input = copies.as_deref().map_or(input, Blocks::Listed);
        let steps = remote.max(self.local.len());
        for step in 0..steps {
            let (from, to) = around(rank, step, steps);
            if from < remote {
                plan.start_receive(self.remote.start + from, output.of(from), Fit::AtMost);
            }
            if to < remote {
                plan.start_send(self.remote.start + to, input.of(to));
            }
            if (step + 1).is_multiple_of(PEERS_PER_ROUND) || step + 1 == steps {
                plan.finish_round();
            }
        }
    }
}

/// The arguments of a gather or scatter in [`Sides::with_root`]. The root works in place, so the
/// block that it gains before the others is never touched.
fn behind_root<'a, 'b: 'a>(
    own: Option<Buffer<'b>>,
    blocks: Blocks<'b>,
    root: usize,
    listed: &'a mut Vec<Buffer<'b>>,
) -> (Option<Buffer<'a>>, Blocks<'a>) {
    match blocks {
        _ if root != THIS_ROOT => (own, blocks),
        Blocks::Even(first) => (None, Blocks::Even(first.previous())),
        Blocks::Listed(blocks) => {
            listed.extend(iter::once(Buffer::EMPTY).chain(blocks.iter().copied()));
            (None, Blocks::Listed(listed))
        }
    }
}
