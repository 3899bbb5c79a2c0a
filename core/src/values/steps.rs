//! A collective of values takes two steps: first the lengths, and then the bytes.

use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;

use super::encoding::{decode, room};
use crate::communicator::{creation, or_empty};
use crate::completion::Completion;
use crate::completion::external::Completer;
use crate::{Buffers, Collective, Communicator, Error, ErrorClass, ErrorHandler};
use crate::{Owned, Rejected, Request, Result};

/// Stands for the length of a value that its rank could not encode.
const NO_VALUE: usize = usize::MAX;

pub(super) trait Steps: Sized + Send + 'static {
    type Lengths: Buffers + Owned;
    type Bytes: Buffers + Owned;

    fn first(&self) -> Collective<'static, Self::Lengths>;

    /// Follows the first, even if that has failed.
    fn second(&mut self, told: Result<Self::Lengths>) -> Collective<'_, Self::Bytes>;

    fn run(mut self, communicator: &Communicator, routine: &str) -> Result<(Self, Self::Bytes)> {
        communicator.call(routine, || {
            let guard = communicator.enter_collective()?;
            let told = communicator.run_step(&guard, self.first());
            let bytes = communicator.run_step(&guard, self.second(told))?;
            Ok((self, bytes))
        })
    }

    /// Whatever poll ends a step starts the next, so the future only waits for the result.
    ///
    /// The ranks get to their second steps at different moments, so those could not share an order
    /// with other collectives. Each call therefore has a duplicate of the communicator.
    fn start(
        self,
        communicator: &Communicator,
        routine: &'static str,
    ) -> impl Future<Output = Result<(Self, Self::Bytes)>> + use<Self> {
        let outcome = Arc::new(Mutex::new(None));
        let slot = outcome.clone();
        let begin = |completer: Completer| {
            let (duplicate, made) = creation::start_duplicate(communicator)?;
            duplicate.set_error_handler(ErrorHandler::Return);
            let finish = move |result: Result<_>| {
                let kept = result.map(|it| *slot.lock().expect("not poisoned") = Some(it));
                completer.finish(kept.map_or_else(Completion::failed, |()| Completion::EMPTY));
            };
            // SAFETY: the request is new, and has no buffer.
            after(unsafe { Request::adopt((), |()| Ok(made)) }, move |made| match made {
                Ok(()) => take_both(self, duplicate, finish),
                Err(error) => finish(Err(error)),
            });
            Ok(())
        };
        let launch = || Completer::launch(communicator.channel(), begin);
        // SAFETY: the request is new, and the steps own their buffers.
        let request = unsafe { Request::adopt((), |()| communicator.call(routine, launch)) };
        async move {
            request?.await.0.map_err(|error| error.in_call(routine))?;
            Ok(outcome.lock().expect("not poisoned").take().expect("it has succeeded"))
        }
    }
}

fn take_both<S: Steps>(
    mut steps: S,
    communicator: Communicator,
    finish: impl FnOnce(Result<(S, S::Bytes)>) + Send + 'static,
) {
    after(communicator.start(steps.first()), move |told| {
        let second = communicator.start(steps.second(told));
        after(second, move |bytes| finish(bytes.map(|bytes| (steps, bytes))));
    });
}

fn after<B: Owned>(
    started: Result<Request<B>, Rejected<B>>,
    next: impl FnOnce(Result<B>) + Send + 'static,
) {
    match started {
        Ok(request) => request.then(next),
        Err(rejected) => next(Err(rejected.error)),
    }
}

pub(super) struct Broadcast {
    /// Only the root has it.
    pub(super) own: Option<Result<Vec<u8>>>,
    pub(super) root: usize,
    pub(super) limit: usize,
}

impl Steps for Broadcast {
    type Lengths = Vec<usize>;
    type Bytes = Vec<u8>;

    fn first(&self) -> Collective<'static, Self::Lengths> {
        Collective::broadcast(vec![self.own.as_ref().map_or(0, length_of)], self.root)
    }

    fn second(&mut self, told: Result<Self::Lengths>) -> Collective<'_, Self::Bytes> {
        let Self { root, limit, .. } = *self;
        let (bytes, fault) = or_empty(self.own.take().unwrap_or_else(|| {
            room(total(told?.into_iter().zip([root]))?, limit, || {
                format!("the value of rank {root}")
            })
        }));
        Collective::broadcast(bytes, root).after(fault)
    }
}

pub(super) struct Gather {
    own: Result<Vec<u8>>,
    /// With none, every rank gathers.
    root: Option<usize>,
    limit: usize,
    /// Empty on a rank that does not gather.
    lengths: Vec<usize>,
}

impl Gather {
    pub(super) fn new(
        communicator: &Communicator,
        own: Result<Vec<u8>>,
        root: Option<usize>,
        limit: usize,
    ) -> Self {
        Self { own, root, limit, lengths: communicator.room_for_counts(root) }
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, mut all: &[u8]) -> Result<Vec<T>> {
        let next =
            |(rank, &length)| decode(all.split_off(..length).expect("they were counted"), rank);
        self.lengths.iter().enumerate().map(next).collect()
    }
}

impl Steps for Gather {
    type Lengths = (Vec<usize>, Vec<usize>);
    type Bytes = (Vec<u8>, Vec<u8>);

    fn first(&self) -> Collective<'static, Self::Lengths> {
        Collective::gathering((vec![length_of(&self.own)], self.lengths.clone()), None, self.root)
    }

    fn second(&mut self, told: Result<Self::Lengths>) -> Collective<'_, Self::Bytes> {
        let (own, unencoded) = or_empty(std::mem::replace(&mut self.own, Ok(Vec::new())));
        let (all, fault) = or_empty(unencoded.map_or(told, Err).and_then(|(_, lengths)| {
            self.lengths = lengths;
            room(total(self.lengths.iter().copied().zip(0..))?, self.limit, || "the gather".into())
        }));
        Collective::gathering((own, all), Some(&self.lengths), self.root).after(fault)
    }
}

fn length_of(encoded: &Result<Vec<u8>>) -> usize {
    encoded.as_ref().map_or(NO_VALUE, Vec::len)
}

/// The sum of lengths, each of which comes with its rank.
fn total(mut lengths: impl Iterator<Item = (usize, usize)>) -> Result<usize> {
    lengths.try_fold(0, |sum, (length, rank)| match length {
        NO_VALUE => Err(Error::new(
            ErrorClass::Type,
            format!("rank {rank} has no value, or cannot encode it"),
        )),
        _ => Ok(length.saturating_add(sum)),
    })
}
