//! How a collective fails without leaving any rank waiting.
//!
//! A rank that has failed still takes every step of its algorithm, but touches no buffer. It
//! discards what it receives, and sends a [`Notice`] in place of each message. A rank that receives
//! a notice fails too, so the failure reaches every rank whose result depends on it.

use swath_datatype::{Reducer, Region};
use swath_progress::contain_panic;

use super::plan::{Fit, Variant};
use crate::error::{Error, ErrorClass, Result};

/// A message with no data. Its kind travels in the header, so no data can be mistaken for one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Notice {
    /// Not a failure: the sender is in the length check that precedes a large collective.
    LengthCheck(Variant),
    WrongSizes,
    PeerLost,
    NoMemory,
    ReductionPanicked,
    BadTopology,
}

impl Notice {
    /// The low three bits give the kind, and the others a length check's variant.
    pub(super) fn to_header(self) -> u8 {
        match self {
            Self::LengthCheck(Variant(variant)) => variant << 3,
            Self::WrongSizes => 1,
            Self::PeerLost => 2,
            Self::NoMemory => 3,
            Self::ReductionPanicked => 4,
            Self::BadTopology => 5,
        }
    }

    pub(super) fn from_header(byte: u8) -> Self {
        let check = Self::LengthCheck(Variant(byte >> 3));
        [check, Self::PeerLost, Self::NoMemory, Self::ReductionPanicked, Self::BadTopology]
            .into_iter()
            .find(|notice| notice.to_header() == byte)
            .unwrap_or(Self::WrongSizes)
    }

    /// The error of a rank that gets this from rank `from` in place of data.
    fn to_error(self, from: usize) -> Error {
        let (class, cause) = match self {
            Self::LengthCheck(_) => (ErrorClass::Truncate, "its buffer is longer than this rank's"),
            Self::WrongSizes => (ErrorClass::Truncate, "do all ranks give the same sizes?"),
            Self::PeerLost => (ErrorClass::PeerLost, "a member is lost or has finalized"),
            Self::NoMemory => (ErrorClass::NoMemory, "a member has run out of memory"),
            Self::ReductionPanicked => (ErrorClass::Truncate, "a reduction's function panicked"),
            Self::BadTopology => (ErrorClass::Topology, "a member's part of the graph is invalid"),
        };
        Error::new(class, format!("the collective failed on rank {from}: {cause}"))
    }
}

/// What a send carries.
#[derive(Debug)]
pub(super) enum Payload {
    Data(Region),
    Notice(Notice),
}

/// What a receive should get.
#[derive(Debug, Clone, Copy)]
pub(super) struct Expected {
    pub(super) from: usize,
    pub(super) length: usize,
    pub(super) fit: Fit,
}

/// The first failure of one rank's part in a collective.
#[derive(Debug, Clone, Default)]
pub(super) struct ErrorState {
    /// This rank's error, and the notice that tells the others of it.
    failure: Option<(Error, Notice)>,
    /// The rank sends and receives nothing more.
    is_stopped: bool,
}

impl ErrorState {
    #[inline]
    pub(super) fn new(failure: Option<Error>) -> Self {
        let mut state = Self::default();
        if let Some(error) = failure {
            state.fail(error);
        }
        state
    }

    #[inline]
    pub(super) fn is_ok(&self) -> bool {
        self.failure.is_none()
    }

    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        let notice = match error.class() {
            ErrorClass::PeerLost => Notice::PeerLost,
            ErrorClass::NoMemory => Notice::NoMemory,
            ErrorClass::Operation => Notice::ReductionPanicked,
            ErrorClass::Topology => Notice::BadTopology,
            _ => Notice::WrongSizes,
        };
        self.failure.get_or_insert((error, notice));
    }

    #[inline]
    pub(super) fn take_result(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |(error, _)| Err(error))
    }

    /// What to send where the algorithm sends `payload`, if anything.
    #[inline(always)]
    pub(super) fn outgoing(&self, payload: Payload) -> Option<Payload> {
        if self.is_ok() { Some(payload) } else { self.notice().map(Payload::Notice) }
    }

    /// What a rank that has failed sends in place of each message, unless it has stopped.
    #[inline]
    pub(super) fn notice(&self) -> Option<Notice> {
        self.failure.as_ref().map(|&(_, notice)| notice).filter(|_| !self.is_stopped)
    }

    /// Where to receive a message that is meant for `target`, if at all.
    #[inline(always)]
    pub(super) fn incoming(&self, target: Region) -> Option<Region> {
        if self.is_ok() { Some(target) } else { (!self.is_stopped).then_some(Region::EMPTY) }
    }

    /// What [`Plan::report_failure`](super::plan::Plan::report_failure) sends.
    pub(super) fn report(&self) -> Option<Notice> {
        self.reason_to_stop().filter(|_| !self.is_stopped)
    }

    /// Undoes [`ErrorState::stop_if_failed`].
    pub(super) fn resume(&mut self) {
        self.is_stopped = false;
    }

    pub(super) fn stop_if_failed(&mut self) {
        self.is_stopped = self.reason_to_stop().is_some();
    }

    /// A lost peer is no reason to stop: only some ranks may know of it, and the others go on.
    fn reason_to_stop(&self) -> Option<Notice> {
        self.failure.as_ref().map(|&(_, notice)| notice).filter(|&it| it != Notice::PeerLost)
    }

    /// Checks a message that has arrived. `length` is its full length, even if it was truncated.
    #[inline(always)]
    pub(super) fn received_data(&mut self, expected: Expected, length: usize) {
        let is_check = matches!(expected.fit, Fit::LengthCheck(_));
        if (length != expected.length || is_check) && self.is_ok() {
            self.check_length(expected, length);
        }
    }

    pub(super) fn received_notice(&mut self, expected: Expected, notice: Notice) {
        let (cause, passed_on) = match (notice, expected.fit) {
            (Notice::LengthCheck(theirs), Fit::LengthCheck(own)) if theirs == own => return,
            (Notice::LengthCheck(_), Fit::LengthCheck(_)) => {
                (Notice::WrongSizes, Notice::WrongSizes)
            }
            (Notice::LengthCheck(_), _) => (notice, Notice::WrongSizes),
            _ => (notice, notice),
        };
        self.failure.get_or_insert_with(|| (cause.to_error(expected.from), passed_on));
    }

    /// Copies within `rank`, and checks the lengths as for a message.
    #[inline]
    pub(super) fn transfer(&mut self, rank: usize, from: &Region, to: &Region, fit: Fit) {
        if self.is_ok() {
            from.copy_to(to);
            self.received_data(Expected { from: rank, length: to.len(), fit }, from.len());
        }
    }

    /// A panic in the user's function becomes the collective's error, because the other ranks must
    /// hear of it, and because this may run in any thread's poll.
    ///
    /// # Safety
    /// As for [`Reducer::combine`], unless the collective has failed.
    #[inline(always)]
    pub(super) unsafe fn combine(
        &mut self,
        reducer: &Reducer,
        left: *const u8,
        right: *const u8,
        out: *mut u8,
        count: usize,
    ) {
        if !self.is_ok() {
            return;
        }
        // SAFETY: the caller's promise.
        match contain_panic(|| unsafe { reducer.combine(left, right, out, count) }) {
            Some(Ok(())) => {}
            Some(Err(error)) => self.fail(error.into()),
            None => {
                self.fail(Error::new(ErrorClass::Operation, "the reduction's function panicked"))
            }
        }
    }

    #[cold]
    fn check_length(&mut self, Expected { from, length: room, fit }: Expected, length: usize) {
        let expected = match fit {
            Fit::AtMost if length <= room => return,
            Fit::AtMost | Fit::Exact => room.to_string(),
            Fit::LengthCheck(_) => "more".into(),
        };
        let cause = format!(
            "the ranks disagree on a collective's sizes: rank {from} sent {length} bytes where \
             {expected} were expected"
        );
        self.fail(Error::new(ErrorClass::Truncate, cause));
    }
}
