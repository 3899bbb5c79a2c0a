//! A rank's neighbours in a topology, and the one round in which it exchanges blocks with them.

use super::algorithms::overlap;
use super::buffer::{Blocks, Buffer};
use super::plan::{Fit, Plan};
use crate::error::{Error, ErrorClass, Result};

/// The ranks that one rank receives from and sends to in a neighbourhood collective, each in the
/// order of its blocks. A rank may be listed several times, and may be its own neighbour.
///
/// On a grid, both lists have the lower and then the higher neighbour of each axis. Past the end of
/// an axis there is `None`: nothing is sent there, and that block of the output stays as it is.
///
/// ```no_run
/// # let swath = swath::init()?;
/// # let world = swath.world();
/// let line = world.cartesian(swath::Grid::new(&[world.size()], &[false])?)?.unwrap();
/// let sources = line.neighbours().unwrap().sources();
/// assert_eq!(sources[0], world.rank().checked_sub(1));
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug)]
pub struct Neighbours {
    sources: Vec<Option<usize>>,
    destinations: Vec<Option<usize>>,
    /// A block and its rank, in the order in which the messages start.
    receives: Vec<(usize, usize)>,
    sends: Vec<(usize, usize)>,
    /// A block of the input and one of the output, for each edge from this rank to itself.
    loops: Vec<(usize, usize)>,
    /// Each edge of the topology is known at both its ends. It is the same on every rank.
    is_consistent: bool,
}

impl Neighbours {
    /// Where edges repeat, the first block that is sent fills the first that is received, and so on.
    pub(crate) fn in_graph(
        rank: usize,
        sources: Vec<Option<usize>>,
        destinations: Vec<Option<usize>>,
        is_consistent: bool,
    ) -> Self {
        Self { is_consistent, ..Self::new(rank, sources, destinations, |it| it) }
    }

    /// `around` has the lower and the higher neighbour of each axis. What goes down an axis arrives
    /// from above. So receives start with the higher one, which matters where both are one rank.
    pub(crate) fn on_grid(rank: usize, around: Vec<Option<usize>>) -> Self {
        Self::new(rank, around.clone(), around, |index| index ^ 1)
    }

    /// `block_of` gives the block of the receive that starts at each index.
    fn new(
        rank: usize,
        sources: Vec<Option<usize>>,
        destinations: Vec<Option<usize>>,
        block_of: fn(usize) -> usize,
    ) -> Self {
        let messages =
            |ranks: &[Option<usize>], block_of: fn(usize) -> usize| -> (Vec<_>, Vec<_>) {
                let blocks = (0..ranks.len()).map(block_of);
                blocks.filter_map(|it| Some((it, ranks[it]?))).partition(|&(_, peer)| peer != rank)
            };
        let (receives, incoming) = messages(&sources, block_of);
        let (sends, outgoing) = messages(&destinations, |index| index);
        let loops = outgoing.iter().zip(&incoming).map(|(from, to)| (from.0, to.0)).collect();
        Self { sources, destinations, receives, sends, loops, is_consistent: true }
    }

    /// The rank that each block of the output comes from.
    pub fn sources(&self) -> &[Option<usize>] {
        &self.sources
    }

    /// The rank that each block of the input goes to.
    pub fn destinations(&self) -> &[Option<usize>] {
        &self.destinations
    }

    #[inline]
    pub(super) fn check(&self, input: Option<Blocks>, output: Blocks) -> Result<()> {
        if !self.is_consistent {
            let cause = "the graph has an edge that only one of its ends lists, \
                         so a rank would wait for ever";
            return Err(Error::new(ErrorClass::Topology, cause));
        }
        input.map_or(Ok(()), |input| input.check(self.destinations.len()))?;
        output.check(self.sources.len())
    }

    pub(super) fn all_gather(&self, plan: &mut dyn Plan, input: Buffer, output: Blocks) {
        let own = overlap::apart_from_blocks(plan, input, output, self.sources.len());
        self.exchange(plan, |_| own, output);
    }

    pub(super) fn all_to_all(&self, plan: &mut dyn Plan, input: Blocks, output: Blocks) {
        let (outgoing, incoming) = (self.destinations.len(), self.sources.len());
        let copies = overlap::copies_if_overlapping(plan, (input, outgoing), (output, incoming));
        let input = copies.as_deref().map_or(input, Blocks::Listed);
        self.exchange(plan, |block| input.of(block), output);
    }

    /// Whether [`Neighbours::all_to_all`] would do nothing but [`Neighbours::exchange`].
    #[inline(always)]
    pub(super) fn are_apart(&self, input: Blocks, output: Blocks) -> bool {
        !overlap::hulls_overlap((input, self.destinations.len()), (output, self.sources.len()))
    }

    /// It is generic over the plan because a small halo is short enough for virtual calls to show.
    #[inline(always)]
    pub(super) fn exchange<'a>(
        &self,
        plan: &mut (impl Plan + ?Sized),
        input: impl Fn(usize) -> Buffer<'a>,
        output: Blocks,
    ) {
        for &(block, to) in &self.sends {
            plan.start_send(to, input(block));
        }
        for &(block, from) in &self.receives {
            plan.receive_or_start(from, output.of(block), Fit::AtMost);
        }
        plan.finish_round();
        for &(from, to) in &self.loops {
            plan.copy(input(from), output.of(to));
        }
    }
}
