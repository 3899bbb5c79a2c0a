//! One rank's arguments to a collective: their checks, and the algorithm that they go to.

use super::algorithms::{self, LARGEST_FLAT_TREE, STAR_SIZES, Scope, by_host};
use super::buffer::{Blocks, Buffer, Operands, check_listed};
use super::host_map::HostMap;
use super::inter::Sides;
use super::neighbours::Neighbours;
use super::plan::{MOST_PHASES, Plan};
use crate::error::{Error, ErrorClass, Result};

/// A collective call. A buffer of `None` means `MPI_IN_PLACE`. Only the root's [`Blocks`] of
/// a gather or scatter are used, but the other ranks must give the same variant.
#[derive(Debug, Clone, Copy)]
pub enum Collective<'a> {
    Barrier,
    Broadcast {
        buffer: Buffer<'a>,
        root: usize,
    },
    Gather {
        input: Option<Buffer<'a>>,
        output: Blocks<'a>,
        root: usize,
    },
    Scatter {
        input: Blocks<'a>,
        output: Option<Buffer<'a>>,
        root: usize,
    },
    AllGather {
        input: Option<Buffer<'a>>,
        output: Blocks<'a>,
    },
    AllToAll {
        input: Option<Blocks<'a>>,
        output: Blocks<'a>,
    },
    Reduce {
        operands: Operands<'a>,
        root: usize,
    },
    AllReduce(Operands<'a>),
    /// Each rank gets its count of the result, or an equal share if there are no `counts`.
    ReduceScatter {
        operands: Operands<'a>,
        counts: Option<&'a [usize]>,
    },
    Scan(Operands<'a>),
    ExclusiveScan(Operands<'a>),
    /// There is a block for each neighbour, in place of each rank.
    NeighbourAllGather {
        neighbours: &'a Neighbours,
        input: Buffer<'a>,
        output: Blocks<'a>,
    },
    NeighbourAllToAll {
        neighbours: &'a Neighbours,
        input: Blocks<'a>,
        output: Blocks<'a>,
    },
    /// A call on an intercommunicator. Its roots and blocks are those of the remote group.
    Inter {
        sides: &'a Sides,
        call: &'a Collective<'a>,
    },
}

impl Collective<'_> {
    /// For error messages.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast { .. } => "broadcast",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::AllGather { .. } => "all_gather",
            Self::AllToAll { .. } => "all_to_all",
            Self::Reduce { .. } => "reduce",
            Self::AllReduce(_) => "all_reduce",
            Self::ReduceScatter { .. } => "reduce_scatter",
            Self::Scan(_) => "scan",
            Self::ExclusiveScan(_) => "exclusive_scan",
            Self::NeighbourAllGather { .. } => "neighbour_all_gather",
            Self::NeighbourAllToAll { .. } => "neighbour_all_to_all",
            Self::Inter { call, .. } => call.name(),
        }
    }

    /// How many tags it may use.
    #[inline(always)]
    pub(super) fn phases(&self) -> u32 {
        if matches!(self, Self::Inter { .. }) { MOST_PHASES } else { 1 }
    }

    #[inline(always)]
    pub(super) fn check(&self, rank: usize, size: usize) -> Result<()> {
        match *self {
            Self::Barrier | Self::AllReduce(_) | Self::Scan(_) | Self::ExclusiveScan(_) => Ok(()),
            Self::Broadcast { root, .. } | Self::Reduce { root, .. } => check_root(root, size),
            Self::Gather { input: own, output: blocks, root }
            | Self::Scatter { input: blocks, output: own, root } => {
                check_root(root, size)?;
                match own {
                    _ if rank == root => blocks.check(size),
                    Some(own) => Blocks::Even(own).check(size),
                    None => Err(Error::new(ErrorClass::Buffer, "only the root may work in place")),
                }
            }
            Self::AllGather { output, .. } => output.check(size),
            Self::AllToAll { input, output } => {
                input.unwrap_or(output).check(size).and(output.check(size))
            }
            Self::ReduceScatter { operands, counts } => {
                check_shares(operands.input.count(), counts, size)
            }
            Self::NeighbourAllGather { neighbours, output, .. } => neighbours.check(None, output),
            Self::NeighbourAllToAll { neighbours, input, output } => {
                neighbours.check(Some(input), output)
            }
            Self::Inter { sides, call } => sides.check(call),
        }
    }

    /// Whether [`Place::is_oversubscribed`](super::plan::Place) could change the algorithm.
    #[inline]
    pub(super) fn may_prefer_star(&self, size: usize, hosts: Option<&HostMap>) -> bool {
        STAR_SIZES.contains(&size)
            && match self {
                Self::Barrier => hosts.is_none(),
                Self::AllReduce(_) => !hosts.is_some_and(HostMap::is_in_blocks),
                _ => false,
            }
    }

    /// Gives `plan` this rank's steps.
    ///
    /// # Safety
    /// The call has passed [`Collective::check`], and its buffers and operands are valid for as long
    /// as the plan uses them.
    #[inline(always)]
    pub(super) unsafe fn run_algorithm(&self, plan: &mut dyn Plan, hosts: Option<&HostMap>) {
        match hosts {
            Some(hosts) => self.run_by_host(plan, hosts),
            None => self.run_flat(plan),
        }
    }

    /// Some calls stay flat. A leader does not know the lengths of other ranks' varying blocks, and
    /// a reduction's bracketing follows the order of the ranks.
    #[inline(never)]
    fn run_by_host(&self, plan: &mut dyn Plan, hosts: &HostMap) {
        use Blocks::Even;
        match *self {
            Self::Barrier => by_host::barrier(plan, hosts),
            Self::Broadcast { buffer, root } => by_host::broadcast(plan, hosts, buffer, root),
            Self::Gather { .. } | Self::Scatter { .. }
                if plan.place().size <= LARGEST_FLAT_TREE =>
            {
                self.run_flat(plan)
            }
            Self::Gather { input, output: Even(first), root } => {
                by_host::gather(plan, hosts, input, first, root)
            }
            Self::Scatter { input: Even(first), output, root } => {
                by_host::scatter(plan, hosts, first, output, root)
            }
            Self::AllGather { input, output } => by_host::all_gather(plan, hosts, input, output),
            Self::AllToAll { input: None, output: Even(output) } => {
                by_host::all_to_all(plan, hosts, None, output)
            }
            Self::AllToAll { input: Some(Even(input)), output: Even(output) } => {
                by_host::all_to_all(plan, hosts, Some(input), output)
            }
            Self::Reduce { operands, root } if hosts.is_in_blocks() => {
                by_host::reduce(plan, hosts, operands, root)
            }
            Self::AllReduce(operands) if hosts.is_in_blocks() => {
                by_host::all_reduce(plan, hosts, operands)
            }
            Self::ReduceScatter { operands, counts } if hosts.is_in_blocks() => {
                by_host::reduce_scatter(plan, hosts, operands, counts)
            }
            Self::Scan(operands) if hosts.is_in_blocks() => {
                by_host::scan(plan, hosts, operands, Scope::Inclusive)
            }
            Self::ExclusiveScan(operands) if hosts.is_in_blocks() => {
                by_host::scan(plan, hosts, operands, Scope::Exclusive)
            }
            _ => self.run_flat(plan),
        }
    }

    /// The algorithms that treat all ranks alike.
    fn run_flat(&self, plan: &mut dyn Plan) {
        match *self {
            Self::Barrier => algorithms::barrier(plan),
            Self::Broadcast { buffer, root } => algorithms::broadcast(plan, buffer, root),
            Self::Gather { input, output, root } => algorithms::gather(plan, input, output, root),
            Self::Scatter { input, output, root } => algorithms::scatter(plan, input, output, root),
            Self::AllGather { input, output } => algorithms::all_gather(plan, input, output),
            Self::AllToAll { input, output } => algorithms::all_to_all(plan, input, output),
            Self::Reduce { operands, root } => algorithms::reduce(plan, operands, root),
            Self::AllReduce(operands) => algorithms::all_reduce(plan, operands),
            Self::ReduceScatter { operands, counts } => {
                algorithms::reduce_scatter(plan, operands, counts);
            }
            Self::Scan(operands) => algorithms::scan(plan, operands, Scope::Inclusive),
            Self::ExclusiveScan(operands) => algorithms::scan(plan, operands, Scope::Exclusive),
            Self::NeighbourAllGather { neighbours, input, output } => {
                neighbours.all_gather(plan, input, output);
            }
            Self::NeighbourAllToAll { neighbours, input, output } => {
                neighbours.all_to_all(plan, input, output);
            }
            Self::Inter { sides, call } => sides.run(plan, call),
        }
    }
}

fn check_root(root: usize, size: usize) -> Result<()> {
    if root >= size {
        let cause = format!("the root is {root}, but the communicator has {size} ranks");
        return Err(Error::new(ErrorClass::Root, cause));
    }
    Ok(())
}

/// Checks that `total` elements can be divided by `counts`, or equally if there are none.
pub(crate) fn check_shares(total: usize, counts: Option<&[usize]>, size: usize) -> Result<()> {
    let cause = match counts {
        None if total.is_multiple_of(size) => return Ok(()),
        None => format!("{total} elements do not divide equally among {size} ranks"),
        Some(counts) => {
            check_listed(counts.len(), size)?;
            match counts.iter().map(|&count| count as u128).sum::<u128>() {
                sum if sum == total as u128 => return Ok(()),
                sum => format!("the counts add up to {sum}, but the buffer holds {total}"),
            }
        }
    };
    Err(Error::new(ErrorClass::Count, cause))
}
