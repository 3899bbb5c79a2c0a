//! The collectives among the neighbours of a grid or a graph.

use super::Collective;
use super::arguments::Call;
use crate::buffer::{Buffer, BufferMut};
use crate::communicator::Communicator;
use crate::element::Element;
use crate::error::Result;

/// These need a grid or a graph. The output has a block for each of the
/// [`sources`](crate::Neighbours::sources), and an input in blocks has one for each of the
/// [`destinations`](crate::Neighbours::destinations).
impl<'a, I: Buffer, O: BufferMut<Element = I::Element>> Collective<'a, (I, O)> {
    /// Sends the whole input to each destination.
    pub fn neighbour_all_gather(buffers: (I, O)) -> Self {
        Self::new("neighbour_all_gather", buffers, Call::NeighbourGather(None))
    }

    /// Like [`neighbour_all_gather`](Self::neighbour_all_gather), with a length for each source.
    pub fn neighbour_all_gather_varying(buffers: (I, O), counts: &'a [usize]) -> Self {
        Self::new("neighbour_all_gather_varying", buffers, Call::NeighbourGather(Some(counts)))
    }

    /// Sends each block of the input to its destination.
    pub fn neighbour_all_to_all(buffers: (I, O)) -> Self {
        Self::new("neighbour_all_to_all", buffers, Call::NeighbourAllToAll(None))
    }

    /// Like [`neighbour_all_to_all`](Self::neighbour_all_to_all), with a length for each block.
    pub fn neighbour_all_to_all_varying(
        buffers: (I, O),
        input_counts: &'a [usize],
        output_counts: &'a [usize],
    ) -> Self {
        let call = Call::NeighbourAllToAll(Some([input_counts, output_counts]));
        Self::new("neighbour_all_to_all_varying", buffers, call)
    }
}

/// # Neighbourhood collectives
///
/// Every rank must call these, but each exchanges blocks only with its
/// [`neighbours`](Self::neighbours). A [`Collective`] also takes blocks of varying lengths.
impl Communicator {
    /// Sends `input` to each destination, and receives a block of `output` from each source.
    pub fn neighbour_all_gather<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.run(Collective::neighbour_all_gather((input, output))).map(drop)
    }

    /// Sends a block of `input` to each destination, and receives one of `output` from each source.
    ///
    /// ```
    /// # let swath = swath::init()?;
    /// # let world = swath.world();
    /// let ring = world.cartesian(swath::Grid::new(&[world.size()], &[true])?)?.unwrap();
    /// let (edges, mut halo) = (*b"lr", [0; 2]);
    /// ring.neighbour_all_to_all(&edges, &mut halo)?;
    /// assert_eq!(&halo, b"rl");
    /// # Ok::<(), swath::Error>(())
    /// ```
    pub fn neighbour_all_to_all<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.run(Collective::neighbour_all_to_all((input, output))).map(drop)
    }
}
