//! Checks a rank's buffers against its call, and makes the untyped call of them.
//!
//! If they do not fit, the untyped call has empty buffers and comes with a *fault*. The rank then
//! still takes part, so that the others fail too instead of waiting for it.

use swath_datatype::Reducer;

use super::operand::{Operand, Staged};
use crate::buffer::Selection;
use crate::collective::{Blocks, Buffer, Collective, Operands, check_shares};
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

    /// Passes `start` the untyped call and its fault, for `rank` of `size`. An `earlier` fault stands.
    ///
    /// # Safety
    /// The buffers stay borrowed until the collective has ended and [`Arguments::into_copies`] has
    /// been used. The copies are kept until then.
    pub(super) unsafe fn describe<R>(
        &mut self,
        call: &Call,
        (rank, size): (usize, usize),
        earlier: Option<Error>,
        start: impl FnOnce(&Collective, Option<Error>) -> R,
    ) -> R {
        // SAFETY: the caller's promise.
        let fault = earlier
            .or(self.fault.take())
            .or_else(|| unsafe { self.prepare(call, rank, size) }.err());
        if fault.is_some() {
            self.output = Operand::EMPTY;
            self.input.iter_mut().for_each(|input| *input = Operand::EMPTY);
        }
        // SAFETY: the caller's promise. The call only reads the input, and the lengths fit it.
        let (input, output) =
            unsafe { (self.input.as_ref().map(|it| it.buffer()), self.output.buffer()) };
        let cut = |whole, counts: Option<&[usize]>| match counts {
            None => Cut::Even(Buffer::part(whole, 0..Buffer::count(whole) / size)),
            Some(_) if fault.is_some() => Cut::Listed(vec![whole; size]),
            Some(counts) => Cut::counted(whole, counts),
        };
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
    unsafe fn prepare(&mut self, call: &Call, rank: usize, size: usize) -> Result<()> {
        let Self { input, output, .. } = self;
        let divided = match (call, input.as_mut()) {
            (Call::Barrier | Call::Broadcast { .. }, _) => return Ok(()),
            (&Call::Gather { root: Some(root), .. } | &Call::Scatter { root, .. }, _)
                if root != rank =>
            {
                return Ok(());
            }
            (&Call::Gather { counts, .. }, own) => {
                check_blocks(output.length, own.map(|own| own.length), counts, size)?;
                [None, Some(output)]
            }
            (&Call::Scatter { counts, .. }, Some(whole)) => {
                check_blocks(whole.length, Some(output.length), counts, size)?;
                [Some(whole), None]
            }
            (&Call::Scatter { counts, .. } | &Call::ReduceScatter(counts, _), None) => {
                check_shares(output.length, counts, size)?;
                [None, Some(output)]
            }
            (&Call::AllToAll { counts }, input) => {
                check_transposed(input.as_ref().map(|it| it.length), output.length, counts, size)?;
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
                check_output(counts.map_or(input.length / size, |each| each[rank]), output.length)?;
                [Some(input), Some(output)]
            }
        };
        // SAFETY: the caller's promise.
        divided.into_iter().flatten().try_for_each(|operand| unsafe { operand.stage() })
    }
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
    input: Option<usize>,
    output: usize,
    counts: Option<[&[usize]; 2]>,
    size: usize,
) -> Result<()> {
    match (input, counts) {
        (Some(input), None) => check_output(input, output)?,
        (Some(input), Some([sent, _])) => check_shares(input, Some(sent), size)?,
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
