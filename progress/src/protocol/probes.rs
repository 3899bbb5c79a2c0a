//! The probes that wait as futures. They claim nothing: each is woken, and then looks for itself.

use std::task::Waker;

use slab::Slab;

use super::completions::Completions;
use crate::matching::Envelope;

/// Each probe's pattern, and its waker until that is due.
#[derive(Default)]
pub(crate) struct Probes(Slab<(Envelope, Option<Waker>)>);

impl Probes {
    /// Returns the key for [`Probes::remove`].
    pub(crate) fn add(&mut self, pattern: Envelope, waker: Waker) -> usize {
        self.0.insert((pattern, Some(waker)))
    }

    /// Dropping a waker runs the program's code, so the caller leaves the lane first.
    pub(crate) fn remove(&mut self, key: usize) -> Option<Waker> {
        self.0.try_remove(key)?.1
    }

    /// A message has joined the unexpected queue.
    #[inline(always)]
    pub(super) fn on_message(&mut self, envelope: Envelope, completions: &mut Completions) {
        if !self.0.is_empty() {
            self.wake(Some(envelope), completions);
        }
    }

    /// Wakes those that accept `envelope`, or all of them.
    #[cold]
    pub(super) fn wake(&mut self, envelope: Option<Envelope>, completions: &mut Completions) {
        for (_, (pattern, waker)) in &mut self.0 {
            if let Some(waker) = waker.take_if(|_| envelope.is_none_or(|it| pattern.accepts(it))) {
                completions.wakers.push(waker);
                completions.made_progress = true;
            }
        }
    }
}
