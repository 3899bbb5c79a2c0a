//! The steps in which algorithms are written.
//!
//! An algorithm sees only its rank, the communicator's size and hosts, and where its buffers lie.
//! It never sees data or a failure. So the same code serves a blocking call, which takes each step
//! at once, and a nonblocking one, which records all the steps first.

use swath_datatype::Reducer;

use super::buffer::{Buffer, BufferArray};

/// A collective consists of no more algorithms than this. See [`Plan::next_phase`].
pub(super) const MOST_PHASES: u32 = 3;

/// What an algorithm knows of the communicator. All but `rank` is the same on every member.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Ranks share cores, so each round of messages costs context switches.
    pub(super) is_oversubscribed: bool,
}

/// Which messages a receive accepts. Any other makes the collective fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// Data that fills the buffer.
    Exact,
    /// Also shorter data. The standard forbids that, but programs rely on it where a block goes
    /// straight to its destination.
    AtMost,
    /// No data, only a message from [`Plan::start_length_check`].
    LengthCheck(Variant),
}

/// Which of a collective's algorithms for large data a rank has picked. It is below 32.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Variant(pub(super) u8);

impl Variant {
    /// For a collective that has only one.
    pub(super) const ONLY: Self = Self(0);
}

/// Takes or records steps. Messages between two ranks match in the order in which they start.
/// An algorithm copies and combines only while none of its messages is pending.
pub(super) trait Plan {
    fn place(&self) -> Place;

    /// `length` temporary buffers that do not overlap, each for `count` of the datatype of `like`.
    /// They last until the collective ends.
    fn scratch_array<'a>(
        &mut self,
        like: Buffer<'a>,
        count: usize,
        length: usize,
    ) -> BufferArray<'a>;

    fn start_send(&mut self, to: usize, data: Buffer);

    /// Tells `to` that this rank's data is large, in place of sending it data.
    fn start_length_check(&mut self, to: usize, variant: Variant);

    fn start_receive(&mut self, from: usize, into: Buffer, fit: Fit);

    /// Waits for every message that has been started.
    fn finish_round(&mut self);

    /// Ends one algorithm of a collective that consists of several. The next has a tag of its own,
    /// and a rank that has stopped takes part again, to pass its failure on. No message is pending.
    fn next_phase(&mut self) {}

    /// Copies packed bytes, as a message to this rank itself would. The buffers do not overlap, or
    /// else start with the same element, in which case nothing is done.
    fn transfer(&mut self, from: Buffer, to: Buffer, fit: Fit);

    /// Sets `out = left op right`. `out` is one of the operands, or overlaps neither.
    fn combine(&mut self, reducer: &Reducer, left: Buffer, right: Buffer, out: Buffer);

    /// If this rank has failed, other than by losing a peer, sends `peer` a notice of that.
    fn report_failure(&mut self, peer: usize);

    /// If this rank has failed, other than by losing a peer, skips all later steps. The steps
    /// before must ensure that every rank which would wait for this one has failed too.
    fn stop_if_failed(&mut self);

    #[inline(never)]
    fn send(&mut self, to: usize, data: Buffer) {
        self.start_send(to, data);
        self.finish_round();
    }

    #[inline(always)]
    fn receive(&mut self, from: usize, into: Buffer) {
        self.start_receive(from, into, Fit::Exact);
        self.finish_round();
    }

    /// [`Plan::start_receive`] in a round whose sends have all started, so that the plan may wait a
    /// moment for the message.
    #[inline]
    fn receive_or_start(&mut self, from: usize, into: Buffer, fit: Fit) {
        self.start_receive(from, into, fit);
    }

    /// [`Plan::receive`] and [`Plan::combine`] in one pass over memory: sets `out` to `own`
    /// combined with the message, with the lower rank's on the left. No send may be reading `out`.
    /// Returns false, having done nothing, if the plan cannot do this.
    fn receive_combining(&mut self, _from: usize, _: &Reducer, _own: Buffer, _out: Buffer) -> bool {
        false
    }

    #[inline]
    fn exchange(&mut self, to: usize, data: Buffer, from: usize, into: Buffer) {
        self.start_send(to, data);
        self.receive(from, into);
    }

    #[inline]
    fn copy(&mut self, from: Buffer, to: Buffer) {
        self.transfer(from, to, Fit::AtMost);
    }

    /// Like [`Plan::copy`], but `from` must fill `to`. Scratch that will be sent needs that.
    fn fill(&mut self, from: Buffer, to: Buffer) {
        self.transfer(from, to, Fit::Exact);
    }

    /// One temporary buffer. Its parts may interleave in memory, as those of `like` do, so two
    /// separate values need [`Plan::scratch_array`] and not one buffer of twice the count.
    fn scratch<'a>(&mut self, like: Buffer<'a>, count: usize) -> Buffer<'a> {
        self.scratch_array(like, count, 1).get(0)
    }

    fn scratch_bytes(&mut self, count: usize) -> Buffer<'static> {
        self.scratch(Buffer::EMPTY, count)
    }
}
