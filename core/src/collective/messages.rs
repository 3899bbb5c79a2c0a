//! Starts a collective's messages in the engine, and reads how they ended.

use swath_datatype::Region;
use swath_progress::{Channel, Ending, Handle, Kind, Outcome, Refusal};

use super::error_state::{ErrorState, Expected, Notice, Payload};
use crate::completion::{block_on, refused};
use crate::error::{Error, ErrorClass};

/// Carries the messages of one collective, which all have one tag.
#[derive(Clone, Copy)]
pub(super) struct TaggedChannel<'a> {
    pub(super) channel: &'a Channel,
    pub(super) tag: i32,
}

/// A message that has a request in the engine.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pending {
    pub(super) handle: Handle,
    /// Absent for a send.
    expected: Option<Expected>,
}

impl TaggedChannel<'_> {
    /// With the tag of a later phase.
    #[inline(always)]
    pub(super) fn after(self, phases: u32) -> Self {
        Self { tag: self.tag.wrapping_add(phases as i32) & i32::MAX, ..self }
    }

    /// Starts a send, or a receive of what is `expected`, that has been prepared.
    ///
    /// # Safety
    /// The caller holds `handle`, which is an idle persistent request of the channel.
    pub(super) unsafe fn restart(self, handle: Handle, expected: Option<Expected>) -> Pending {
        // SAFETY: the caller's promise.
        unsafe { self.channel.engine.activate_with_tag(handle, self.tag) };
        Pending { handle, expected }
    }

    /// Sends with no request, if the message is eager and has room. Says whether it did.
    #[inline(always)]
    pub(super) fn try_send(self, to: usize, data: &Region) -> bool {
        self.channel.send_immediately(data, to as u32, self.tag)
    }

    /// `None` if `errors` says why it did not start.
    #[inline(always)]
    pub(super) fn start_send_request(
        self,
        to: usize,
        payload: Payload,
        errors: &mut ErrorState,
    ) -> Option<Pending> {
        let Self { channel, tag } = self;
        let started = match payload {
            Payload::Data(data) => channel.start(Kind::Send, data, to as i32, tag),
            Payload::Notice(notice) => {
                channel.start_failure_notice(notice.to_header(), to as u32, tag)
            }
        };
        pending(started, None, errors)
    }

    #[inline(always)]
    pub(super) fn start_receive(
        self,
        into: Region,
        expected: Expected,
        errors: &mut ErrorState,
    ) -> Option<Pending> {
        let started = self.channel.start(Kind::Receive, into, expected.from as i32, self.tag);
        pending(started, Some(expected), errors)
    }

    /// Receives with no request, if the message is eager and arrives soon. Says whether it did.
    #[inline(always)]
    pub(super) fn try_receive(
        self,
        into: &Region,
        expected: Expected,
        errors: &mut ErrorState,
    ) -> bool {
        let outcome = self.channel.receive_immediately(into, expected.from as i32, self.tag);
        outcome.map(|outcome| record(outcome, Some(expected), errors)).is_some()
    }

    /// Waits for a message to finish, and harvests it.
    ///
    /// # Safety
    /// It was started on this channel, and has not been harvested.
    #[inline(always)]
    pub(super) unsafe fn wait(self, pending: Pending, errors: &mut ErrorState) {
        // SAFETY: the caller's promise, and the request has finished once `block_on` returns.
        unsafe {
            block_on(self.channel, pending.handle);
            self.harvest(pending, errors);
        }
    }

    /// Records in `errors` how a message ended, and releases its request unless that is persistent.
    ///
    /// # Safety
    /// The request has finished, and is harvested only this once.
    #[inline(always)]
    pub(super) unsafe fn harvest(self, pending: Pending, errors: &mut ErrorState) {
        let table = self.channel.engine.table();
        // SAFETY: the caller's promise.
        let outcome = unsafe { table.outcome(pending.handle) };
        // SAFETY: the caller's promise.
        unsafe { table.retire(pending.handle) };
        record(outcome, pending.expected, errors);
    }
}

#[inline(always)]
fn pending(
    started: Result<Handle, Refusal>,
    expected: Option<Expected>,
    errors: &mut ErrorState,
) -> Option<Pending> {
    let handle = started.map_err(|refusal| errors.fail(refused(refusal))).ok()?;
    Some(Pending { handle, expected })
}

#[inline(always)]
fn record(outcome: Outcome, expected: Option<Expected>, errors: &mut ErrorState) {
    match (outcome.ending, expected) {
        (Ending::Done | Ending::Truncated, Some(expected)) => {
            errors.received_data(expected, outcome.length as usize);
        }
        (Ending::Done, None) => {}
        (Ending::Notice(kind), Some(expected)) => {
            errors.received_notice(expected, Notice::from_header(kind));
        }
        (Ending::Lost(rank), _) => errors.fail(refused(Refusal::Lost(rank))),
        _ => errors.fail(Error::new(ErrorClass::Other, "Swath ended during a collective")),
    }
}
