//! Scans, for hosts with consecutive ranks.
//!
//! A scan's bracketing has no subtrees for a host to combine. So a leader collects its host's small
//! vectors, and takes the steps of the flat algorithm for all those ranks at once.

use std::ops::Range;

use super::LARGEST_LEADER_LOAD;
use super::exchange::exchange_all;
use super::trees::LocalTree;
use crate::collective::algorithms::length_check::LengthCheck;
use crate::collective::algorithms::scan::{self as flat, Scope};
use crate::collective::algorithms::tree::Tree;
use crate::collective::algorithms::{around, doublings};
use crate::collective::buffer::{Buffer, Operands};
use crate::collective::host_map::HostMap;
use crate::collective::plan::{Place, Plan};

pub(in crate::collective) fn scan(
    plan: &mut dyn Plan,
    hosts: &HostMap,
    operands: Operands,
    scope: Scope,
) {
    let input = operands.input;
    if input.packed_size() <= LARGEST_LEADER_LOAD / hosts.most_ranks()
        && flat::is_small(input, plan.place().size)
    {
        return by_leaders(plan, hosts, operands, scope);
    }
    by_leaders(
        &mut LengthCheck::new(plan),
        hosts,
        Operands { input: Buffer::EMPTY, ..operands },
        scope,
    );
    plan.stop_if_failed();
    flat::scan(plan, operands, scope);
}

fn by_leaders(plan: &mut dyn Plan, hosts: &HostMap, operands: Operands, scope: Scope) {
    let (Place { rank, size, .. }, Operands { input, reducer, .. }) = (plan.place(), operands);
    let tree = LocalTree::new(hosts, rank);
    let own = tree.subtree();
    let [runs, incoming, before] = [(); 3].map(|()| Row::new(plan, input, &own));
    // Rows are packed, so vectors with gaps are laid out again to be combined.
    let has_gaps = !input.datatype().is_dense() && tree.parent().is_none();
    let laid_out = has_gaps.then(|| plan.scratch_array(input, input.count(), 2));
    let combine_into = |plan: &mut dyn Plan, left: Buffer, right: Buffer| {
        let Some(vectors) = laid_out else { return plan.combine(reducer, left, right, right) };
        let [first, second] = [0, 1].map(|index| vectors.get(index));
        plan.fill(left, first);
        plan.fill(right, second);
        plan.combine(reducer, first, second, second);
        plan.fill(second, right);
    };
    plan.fill(input, runs.of(rank..rank + 1));
    tree.ascend(plan, |ranks| runs.of(ranks));

    let host = hosts.host_of(rank);
    for distance in doublings(size).filter(|_| tree.parent().is_none()) {
        let hosts_from = |rank| {
            let first = hosts.host_of(rank);
            (0..hosts.count()).map(move |step| around(first, step, hosts.count()).1)
        };
        let (first_sender, first_receiver) = around(rank, distance, size);
        let sends = hosts_from(first_receiver).map_while(|to| {
            let ranks = receivers(hosts, host, to, distance, size)?;
            let senders = ranks.start.saturating_sub(distance)..ranks.end.saturating_sub(distance);
            Some((hosts.rank_on(to, 0), runs.of(senders)))
        });
        let receives = hosts_from(first_sender).map_while(|from| {
            Some((
                hosts.rank_on(from, 0),
                incoming.of(receivers(hosts, from, host, distance, size)?),
            ))
        });
        exchange_all(plan, sends, receives);
        // A kernel takes all the ranks' vectors at once. A program's function expects one.
        let step = if reducer.as_kernel().is_some() { own.len() } else { 1 };
        for first in (own.start.max(distance)..own.end).step_by(step) {
            let ranks = first..own.end.min(first + step);
            let [incoming, runs, before] =
                [incoming, runs, before].map(|row| row.of(ranks.clone()));
            combine_into(plan, incoming, runs);
            match scope {
                Scope::Exclusive if distance == 1 => plan.copy(incoming, before),
                Scope::Exclusive => combine_into(plan, incoming, before),
                Scope::Inclusive => {}
            }
        }
    }

    let results = if scope == Scope::Inclusive { runs } else { before };
    tree.descend(plan, |ranks| results.of(ranks));
    if rank > 0 || scope == Scope::Inclusive {
        plan.copy(results.of(rank..rank + 1), operands.result(input.count()));
    }
}

/// The ranks on host `to` that are `distance` after one on host `from`, or `None` if the two
/// exchange no message. Where the ranks wrap round the message is empty, and only spreads a failure.
fn receivers(
    hosts: &HostMap,
    from: usize,
    to: usize,
    distance: usize,
    size: usize,
) -> Option<Range<usize>> {
    let (from, to) = (hosts.slots_on(from), hosts.slots_on(to));
    let common = |lap: usize| {
        (from.start + distance).max(to.start + lap)..(from.end + distance).min(to.end + lap)
    };
    (!common(0).is_empty() || !common(size).is_empty()).then(|| common(0))
}

/// A packed vector of scratch for each of a run of ranks. Ranks may differ in their layouts.
#[derive(Clone, Copy)]
struct Row<'a> {
    first: Buffer<'a>,
    first_rank: usize,
}

impl<'a> Row<'a> {
    fn new(plan: &mut dyn Plan, like: Buffer<'a>, ranks: &Range<usize>) -> Self {
        let (like, count) = match like.datatype().is_dense() {
            true => (like, like.count()),
            false => (Buffer::EMPTY, like.packed_size()),
        };
        let first = plan.scratch(like, count * ranks.len()).part(0..count);
        Self { first, first_rank: ranks.start }
    }

    fn of(self, ranks: Range<usize>) -> Buffer<'a> {
        match ranks.is_empty() {
            true => self.first.part(0..0),
            false => self.first.run(ranks.start - self.first_rank..ranks.end - self.first_rank),
        }
    }
}
