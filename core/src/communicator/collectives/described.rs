//! A collective call as a value, so that each is stated once for all the ways to run it.

use std::fmt;

use super::arguments::{Arguments, Call, Recipients};
use super::bind;
use crate::buffer::{Buffer, BufferMut, Selection};
use crate::element::Element;
use crate::error::Error;
use crate::reduction::Reduction;

mod sealed {
    pub trait Sealed {}
}

/// The buffers of a [`Collective`]: a pair `(input, output)`, or one buffer to work in place.
///
/// ```no_run
/// use swath::{Buffers, Collective, Communicator, Reduction, Result};
///
/// fn sum<B: Buffers<Element = f64>>(world: &Communicator, buffers: B) -> Result<B> {
///     world.run(Collective::all_reduce(buffers, &Reduction::sum()))
/// }
/// ```
pub trait Buffers: sealed::Sealed {
    /// What they hold.
    type Element: Element;

    #[doc(hidden)]
    fn arguments(&mut self) -> Arguments<Self::Element>;
}

impl<B: BufferMut> sealed::Sealed for B {}
impl<I, O> sealed::Sealed for (I, O) {}
impl sealed::Sealed for () {}

impl<B: BufferMut> Buffers for B {
    type Element = B::Element;

    #[inline]
    fn arguments(&mut self) -> Arguments<B::Element> {
        Arguments::new(None, self.selection_mut())
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Buffers for (I, O) {
    type Element = I::Element;

    #[inline]
    fn arguments(&mut self) -> Arguments<I::Element> {
        Arguments::new(Some(self.0.selection()), self.1.selection_mut())
    }
}

/// A barrier's.
impl Buffers for () {
    type Element = u8;

    fn arguments(&mut self) -> Arguments<u8> {
        Arguments::new(None, Ok(Selection::EMPTY))
    }
}

/// One rank's arguments to a collective, on any [`Buffers`]. Whatever runs it gives them back.
///
/// | To | Use |
/// |---|---|
/// | Block | [`Communicator::run`](crate::Communicator::run) |
/// | Overlap, on owned buffers | [`Communicator::start`](crate::Communicator::start) |
/// | Overlap, on borrowed buffers | [`Scope::start`](crate::Scope::start) |
/// | Plan once and start many times | [`Communicator::persistent`](crate::Communicator::persistent) |
///
/// A method of `Communicator` with a constructor's name does the same on slices.
/// A view counts as the elements that it selects, and all counts are in elements.
///
/// ```
/// use swath::{Allocation, Collective, Reduction};
///
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let (own, mut total) = ([1.0, 2.0], [0.0; 2]);
/// world.run(Collective::all_reduce((&own, &mut total), &Reduction::sum()))?;
///
/// let all = Allocation::zeroed(2 * world.size())?;
/// let mut request = world.start(Collective::all_gather((own.to_vec(), all)))?;
/// request.wait()?;
/// let (_, all) = request.into_buffer();
/// assert_eq!(all[..2], own);
/// # Ok::<(), swath::Error>(())
/// ```
#[must_use = "a collective does nothing until it is run or started"]
pub struct Collective<'a, B> {
    pub(super) name: &'static str,
    pub(super) buffers: B,
    pub(super) call: Call<'a>,
    /// This rank has failed already, and takes part only so that the others fail too.
    pub(super) fault: Option<Error>,
}

impl Collective<'_, ()> {
    /// Ends once every rank has begun it.
    #[inline]
    pub fn barrier() -> Self {
        Self::new("barrier", (), Call::Barrier)
    }
}

impl<B: BufferMut> Collective<'_, B> {
    /// Copies the root's `buffer` to every other rank's.
    #[inline]
    pub fn broadcast(buffer: B, root: usize) -> Self {
        Self::new("broadcast", buffer, Call::Broadcast { root })
    }
}

impl<'a, B: Buffers> Collective<'a, B> {
    #[inline]
    pub(super) fn new(name: &'static str, buffers: B, call: Call<'a>) -> Self {
        Self { name, buffers, call, fault: None }
    }

    pub(crate) fn after(self, fault: Option<Error>) -> Self {
        Self { fault, ..self }
    }

    /// With no `root`, every rank gathers.
    pub(crate) fn gathering(buffers: B, counts: Option<&'a [usize]>, root: Option<usize>) -> Self {
        let name = match (root, counts) {
            (Some(_), None) => "gather",
            (Some(_), Some(_)) => "gather_varying",
            (None, None) => "all_gather",
            (None, Some(_)) => "all_gather_varying",
        };
        Self::new(name, buffers, Call::Gather { counts, root })
    }

    /// Collects each rank's input in the root's output. In place, the root's buffer has a block for
    /// each rank, with its own filled in, and another rank's is its block.
    pub fn gather(buffers: B, root: usize) -> Self {
        Self::gathering(buffers, None, Some(root))
    }

    /// Like [`gather`](Self::gather), where rank `r` gives `counts[r]` elements. Only the root's
    /// `counts` are used.
    pub fn gather_varying(buffers: B, counts: &'a [usize], root: usize) -> Self {
        Self::gathering(buffers, Some(counts), Some(root))
    }

    /// Collects each rank's input in every rank's output. In place, the buffer has a block for each
    /// rank, with this rank's filled in.
    pub fn all_gather(buffers: B) -> Self {
        Self::gathering(buffers, None, None)
    }

    /// Like [`all_gather`](Self::all_gather), where rank `r` gives `counts[r]` elements.
    pub fn all_gather_varying(buffers: B, counts: &'a [usize]) -> Self {
        Self::gathering(buffers, Some(counts), None)
    }

    /// Deals the root's input out to each rank's output. In place, the root's buffer has a block for
    /// each rank and stays as it is, and another rank's receives its block.
    pub fn scatter(buffers: B, root: usize) -> Self {
        Self::new("scatter", buffers, Call::Scatter { counts: None, root })
    }

    /// Like [`scatter`](Self::scatter), where rank `r` gets `counts[r]` elements. Only the root's
    /// `counts` are used.
    pub fn scatter_varying(buffers: B, counts: &'a [usize], root: usize) -> Self {
        Self::new("scatter_varying", buffers, Call::Scatter { counts: Some(counts), root })
    }

    /// Sends block `r` of the input to rank `r`, and receives block `r` of the output from it.
    pub fn all_to_all(buffers: B) -> Self {
        Self::new("all_to_all", buffers, Call::AllToAll { counts: None })
    }

    /// Like [`all_to_all`](Self::all_to_all), with a length for each block. In place, the two lists
    /// must be equal.
    pub fn all_to_all_varying(
        buffers: B,
        input_counts: &'a [usize],
        output_counts: &'a [usize],
    ) -> Self {
        let counts = Some([input_counts, output_counts]);
        Self::new("all_to_all_varying", buffers, Call::AllToAll { counts })
    }

    /// Merges the ranks' inputs into the root's output. The others' outputs are unused.
    pub fn reduce(buffers: B, reduction: &'a Reduction<B::Element>, root: usize) -> Self {
        Self::new("reduce", buffers, Call::Reduce(Recipients::Root(root), bind(reduction)))
    }

    /// Merges the ranks' inputs into every rank's output.
    pub fn all_reduce(buffers: B, reduction: &'a Reduction<B::Element>) -> Self {
        Self::new("all_reduce", buffers, Call::Reduce(Recipients::All, bind(reduction)))
    }

    /// Gives each rank the result over the ranks up to and including it.
    pub fn scan(buffers: B, reduction: &'a Reduction<B::Element>) -> Self {
        Self::new("scan", buffers, Call::Reduce(Recipients::OwnAndHigher, bind(reduction)))
    }

    /// Gives each rank the result over the lower ranks. Rank 0's output stays as it was.
    pub fn exclusive_scan(buffers: B, reduction: &'a Reduction<B::Element>) -> Self {
        Self::new("exclusive_scan", buffers, Call::Reduce(Recipients::Higher, bind(reduction)))
    }

    /// Merges the ranks' inputs, and deals the result out to their outputs in equal blocks. In place,
    /// this rank's block replaces the start of the buffer.
    pub fn reduce_scatter(buffers: B, reduction: &'a Reduction<B::Element>) -> Self {
        Self::new("reduce_scatter", buffers, Call::ReduceScatter(None, bind(reduction)))
    }

    /// Like [`reduce_scatter`](Self::reduce_scatter), where rank `r` gets `counts[r]` elements.
    pub fn reduce_scatter_varying(
        buffers: B,
        counts: &'a [usize],
        reduction: &'a Reduction<B::Element>,
    ) -> Self {
        let call = Call::ReduceScatter(Some(counts), bind(reduction));
        Self::new("reduce_scatter_varying", buffers, call)
    }
}

impl<B> fmt::Debug for Collective<'_, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Collective").field(&self.name).finish()
    }
}
