//! Checks a rank's buffers against its call, and makes the untyped call of them.
//!
//! If they do not fit, the untyped call has empty buffers and comes with a *fault*. The rank then
//! still takes part, so that the others fail too instead of waiting for it.

use swath_datatype::Reducer;

use super::operand::{Operand, Staged};
use crate::buffer::Selection;
use crate::collective::{Blocks, Buffer, Collective, Neighbours, Operands, check_shares};
use crate::communicator::Communicator;
use crate::element::Element;
use crate::error::{Error, ErrorClass, Result};

/// A collective without its buffers. With no `counts`, the blocks are equal.
pub(super) enum Call<'a> {
    Barrier,
    Broadcast {
        root: usize,
    },
    /// With no `root`, every rank gathers.
    Gather {
        counts: Option<&'a [usize]>,
        root: Option<usize>,
    },
    Scatter {
        counts: Option<&'a [usize]>,
        root: usize,
    },
    /// Those of the input, and those of the output.
    AllToAll {
        counts: Option<[&'a [usize]; 2]>,
    },
    Reduce(Recipients, Reducer),
    ReduceScatter(Option<&'a [usize]>, Reducer),
    NeighbourGather(Option<&'a [usize]>),
    NeighbourAllToAll(Option<[&'a [usize]; 2]>),
}

/// Whose results a rank's input goes into.
#[derive(Clone, Copy)]
pub(super) enum Recipients {
    Root(usize),
    All,
    OwnAndHigher,
    Higher,
}

impl Recipients {
    #[inline]
    pub(super) fn call(self, operands: Operands) -> Collective {
        match self {
            Self::Root(root) => Collective::Reduce { operands, root },
            Self::All => Collective::AllReduce(operands),
            Self::OwnAndHigher => Collective::Scan(operands),
            Self::Higher => Collective::ExclusiveScan(operands),
        }
    }
}

/// A rank's buffers.
pub struct Arguments<T> {
    /// Absent if the call works in place.
    input: Option<Operand<T>>,
    output: Operand<T>,
    fault: Option<Error>,
}

impl<T: Element> Arguments<T> {
    #[inline]
    pub(super) fn new(input: Option<Result<Selection<T>>>, output: Result<Selection<T>>) -> Self {
        let mut fault = None;
        let mut operand = |selection: Result<_>| {
            selection.and_then(Operand::new).unwrap_or_else(|error| {
                fault.get_or_insert(error);
                Operand::EMPTY
            })
        };
        Self { input: input.map(&mut operand), output: operand(output), fault }
    }

    /// Passes `start` the untyped call and its fault. An `earlier` fault stands.
    ///
    /// # Safety
    /// The buffers stay borrowed until the collective has ended and [`Arguments::into_copies`] has
    /// been used. The copies are kept until then.
    pub(super) unsafe fn describe<R>(
        &mut self,
        call: &Call,
        communicator: &Communicator,
        earlier: Option<Error>,
        start: impl FnOnce(&Collective, Option<Error>) -> Result<R>,
    ) -> Result<R> {
        let (rank, [outgoing, size]) = (communicator.as_root(), block_counts(call, communicator)?);
        // SAFETY: the caller's promise.
        let fault = earlier
            .or(self.fault.take())
            .or_else(|| unsafe { self.prepare(call, communicator, [outgoing, size]) }.err());
        if fault.is_some() {
            self.output = Operand::EMPTY;
            self.input.iter_mut().for_each(|input| *input = Operand::EMPTY);
        }
        // SAFETY: the caller's promise. The call only reads the input, and the lengths fit it.
        let (input, output) =
            unsafe { (self.input.as_ref().map(|it| it.buffer()), self.output.buffer()) };
        let cut_into = |whole, counts: Option<&[usize]>, size: usize| match counts {
            None => Cut::Even(Buffer::part(whole, 0..Buffer::count(whole) / size.max(1))),
            Some(_) if fault.is_some() => Cut::Listed(vec![whole; size]),
            Some(counts) => Cut::counted(whole, counts),
        };
        let cut = |whole, counts| cut_into(whole, counts, size);
        let operands =
            |reducer| Operands { input: input.unwrap_or(output), output: output.base(), reducer };
        let (first, second);
        let untyped = match *call {
            Call::Barrier => Collective::Barrier,
            Call::Broadcast { root } => Collective::Broadcast { buffer: output, root },
            Call::Gather { counts, root: Some(root) } if root != rank => {
                Collective::Gather { input: input.or(Some(output)), output: unused(counts), root }
            }
            Call::Gather { counts, root } => {
                first = cut(output, counts);
                let output = first.blocks();
                root.map_or(Collective::AllGather { input, output }, |root| Collective::Gather {
                    input,
                    output,
                    root,
                })
            }
            Call::Scatter { counts, root } if root != rank => {
                Collective::Scatter { input: unused(counts), output: Some(output), root }
            }
            Call::Scatter { counts, root } => {
                first = cut(input.unwrap_or(output), counts);
                Collective::Scatter { input: first.blocks(), output: input.and(Some(output)), root }
            }
            Call::AllToAll { counts } => {
                first = cut(output, counts.map(|[_, received]| received));
                second = input.map(|input| cut(input, counts.map(|[sent, _]| sent)));
                Collective::AllToAll {
                    input: second.as_ref().map(Cut::blocks),
                    output: first.blocks(),
                }
            }
            Call::Reduce(recipients, ref reducer) => recipients.call(operands(reducer)),
            Call::ReduceScatter(counts, ref reducer) => {
                let counts = counts.filter(|_| fault.is_none());
                Collective::ReduceScatter { operands: operands(reducer), counts }
            }
            Call::NeighbourGather(counts) => {
                first = cut(output, counts);
                let (neighbours, input) = (neighbours_of(communicator)?, input.expect(PAIR));
                Collective::NeighbourAllGather { neighbours, input, output: first.blocks() }
            }
            Call::NeighbourAllToAll(counts) => {
                first = cut(output, counts.map(|[_, received]| received));
                second = input.map(|it| cut_into(it, counts.map(|[sent, _]| sent), outgoing));
                let (input, output) = (second.as_ref().expect(PAIR).blocks(), first.blocks());
                Collective::NeighbourAllToAll {
                    neighbours: neighbours_of(communicator)?,
                    input,
                    output,
                }
            }
        };
        start(&untyped, fault)
    }

    /// Whether there may be copies.
    pub(super) fn has_view(&self) -> bool {
        self.input.iter().chain([&self.output]).any(Operand::is_view)
    }

    /// The copies that stand in for the input and the output.
    pub(super) fn into_copies(self) -> [Option<Staged<T>>; 2] {
        [self.input.and_then(|input| input.staged), self.output.staged]
    }

    /// Checks the lengths, and stages the buffers that the call divides or reduces.
    ///
    /// # Safety
    /// As for [`Arguments::describe`].
    unsafe fn prepare(
        &mut self,
        call: &Call,
        communicator: &Communicator,
        [outgoing, size]: [usize; 2],
    ) -> Result<()> {
        let (Self { input, output, .. }, rank) = (self, communicator.as_root());
        // Lengths need match only along an edge, or from one group to the other.
        let is_inter = communicator.is_inter();
        let may_differ =
            is_inter || matches!(call, Call::NeighbourGather(_) | Call::NeighbourAllToAll(_));
        let like = |own: usize| (!may_differ).then_some(own);
        if is_inter && matches!(*call, Call::Reduce(Recipients::Root(root), _) if root == rank) {
            *input = None;
        }
        let divided = match (call, input.as_mut()) {
            (Call::Barrier | Call::Broadcast { .. }, _) => return Ok(()),
            (&Call::Gather { root: Some(root), .. } | &Call::Scatter { root, .. }, _)
                if root != rank =>
            {
                return Ok(());
            }
            (&Call::Gather { counts, .. } | &Call::NeighbourGather(counts), own) => {
                check_blocks(output.length, own.and_then(|own| like(own.length)), counts, size)?;
                [None, Some(output)]
            }
            (&Call::Scatter { counts, .. }, Some(whole)) => {
                check_blocks(whole.length, like(output.length), counts, size)?;
                [Some(whole), None]
            }
            (&Call::Scatter { counts, .. } | &Call::ReduceScatter(counts, _), None) => {
                check_shares(output.length, counts, size)?;
                [None, Some(output)]
            }
            (&Call::AllToAll { counts } | &Call::NeighbourAllToAll(counts), input) => {
                let lengths = (input.as_ref().map(|it| it.length), output.length);
                check_transposed(lengths, counts, [outgoing, size], may_differ)?;
                [input, Some(output)]
            }
            (&Call::Reduce(Recipients::Root(root), _), Some(input)) if root != rank => {
                [Some(input), None]
            }
            (Call::Reduce(..), input) => {
                check_output(input.as_ref().map_or(output.length, |it| it.length), output.length)?;
                [input, Some(output)]
            }
            (&Call::ReduceScatter(counts, _), Some(input)) => {
                check_shares(input.length, counts, size)?;
                let share = counts.map_or(input.length / size, |each| each[communicator.rank()]);
                check_output(share, output.length)?;
                [Some(input), Some(output)]
            }
        };
        // SAFETY: the caller's promise.
        divided.into_iter().flatten().try_for_each(|operand| unsafe { operand.stage() })
    }
}

const PAIR: &str = "a neighbourhood collective takes a pair of buffers";

fn neighbours_of(communicator: &Communicator) -> Result<&Neighbours> {
    let missing = || Error::new(ErrorClass::Topology, "the communicator has no grid or graph");
    communicator.neighbours().ok_or_else(missing)
}

/// Into how many blocks the call divides its input and its output, if it divides them.
#[inline]
fn block_counts(call: &Call, communicator: &Communicator) -> Result<[usize; 2]> {
    Ok(match call {
        Call::NeighbourGather(_) | Call::NeighbourAllToAll(_) => {
            let neighbours = neighbours_of(communicator)?;
            [neighbours.destinations().len(), neighbours.sources().len()]
        }
        Call::ReduceScatter(..) => [communicator.size(); 2],
        _ => [communicator.peers(); 2],
    })
}

/// A buffer cut into a block for each rank.
enum Cut<'a> {
    Even(Buffer<'a>),
    Listed(Vec<Buffer<'a>>),
}

impl<'a> Cut<'a> {
    fn counted(whole: Buffer<'a>, counts: &[usize]) -> Self {
        let mut end = 0;
        let block = |&count: &usize| {
            end += count;
            whole.part(end - count..end)
        };
        Self::Listed(counts.iter().map(block).collect())
    }

    fn blocks(&self) -> Blocks<'_> {
        match self {
            Self::Even(first) => Blocks::Even(*first),
            Self::Listed(blocks) => Blocks::Listed(blocks),
        }
    }
}

/// What a rank other than the root gives for the root's blocks.
fn unused(counts: Option<&[usize]>) -> Blocks<'static> {
    counts.map_or(Blocks::Even(Buffer::EMPTY), |_| Blocks::Listed(&[]))
}

/// Checks that `total` elements divide by `counts`, or into blocks as long as the rank's `own`.
fn check_blocks(
    total: usize,
    own: Option<usize>,
    counts: Option<&[usize]>,
    size: usize,
) -> Result<()> {
    match (own, counts) {
        (Some(each), None) if each.checked_mul(size) != Some(total) => {
            let cause = format!("a buffer of {total} elements is not {size} blocks of {each}");
            Err(Error::new(ErrorClass::Count, cause))
        }
        _ => check_shares(total, counts, size),
    }
}

fn check_transposed(
    (input, output): (Option<usize>, usize),
    counts: Option<[&[usize]; 2]>,
    [outgoing, size]: [usize; 2],
    may_differ: bool,
) -> Result<()> {
    match (input, counts) {
        (Some(input), None) if !may_differ => check_output(input, output)?,
        (Some(input), _) => check_shares(input, counts.map(|[sent, _]| sent), outgoing)?,
        (None, Some([sent, received])) if sent != received => {
            let cause = "in place, the input's counts must be the output's";
            return Err(Error::new(ErrorClass::Count, cause));
        }
        (None, _) => {}
    }
    check_shares(output, counts.map(|[_, received]| received), size)
}

fn check_output(result: usize, output: usize) -> Result<()> {
    if result != output {
        let cause = format!("the output holds {output} elements, but the result has {result}");
        return Err(Error::new(ErrorClass::Count, cause));
    }
    Ok(())
}
