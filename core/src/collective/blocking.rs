//! The plan of a blocking collective. It takes each step at once, and so records nothing.

use std::cell::Cell;
use std::sync::Arc;

use swath_datatype::{Mapping, Merge, Reducer, Region};

use super::algorithms::{all_reduce_by_doubling, prefers_doubling};
use super::buffer::{Blocks, Buffer, BufferArray};
use super::call::Collective;
use super::error_state::{ErrorState, Expected, Notice, Payload};
use super::host_map::HostMap;
use super::messages::{Pending, TaggedChannel};
use super::neighbours::Neighbours;
use super::plan::{Fit, Place, Plan, Variant};
use super::scratch::Scratch;
use crate::error::Result;

pub(super) struct Blocking<'a> {
    messages: TaggedChannel<'a>,
    place: Place,
    errors: ErrorState,
    /// Absent until it is needed, so that the smallest collectives do not set it up.
    scratch: Option<Scratch>,
    /// The round's first request. Most rounds of small data have no other.
    first: Option<Pending>,
    more: Vec<Pending>,
}

thread_local! {
    /// The thread's last `Blocking::more`, kept so that the next round need not allocate.
    static KEPT: Cell<Vec<Pending>> = const { Cell::new(Vec::new()) };
    /// The same for the mapping of [`Plan::receive_combining`].
    static KEPT_MAPPING: Cell<Option<Arc<Mapping>>> = const { Cell::new(None) };
}

fn kept_mapping(merge: Merge) -> Arc<Mapping> {
    let mut kept = KEPT_MAPPING.try_with(Cell::take).ok().flatten();
    match kept.as_mut().and_then(Arc::get_mut) {
        Some(unused) => *unused = Mapping::Merge(merge),
        None => kept = Some(Arc::new(Mapping::Merge(merge))),
    }
    _ = KEPT_MAPPING.try_with(|cell| cell.set(kept.clone()));
    kept.expect("just set")
}

impl<'a> Blocking<'a> {
    /// # Safety
    /// The call has passed [`Collective::check`], and its buffers and operands are valid.
    #[inline(always)]
    pub(super) unsafe fn run(
        call: &Collective,
        messages: TaggedChannel<'a>,
        place: Place,
        hosts: Option<&HostMap>,
        errors: ErrorState,
    ) -> Result<()> {
        let mut plan =
            Self { messages, place, errors, scratch: None, first: None, more: Vec::new() };
        match *call {
            Collective::AllReduce(operands)
                if hosts.is_none() && prefers_doubling(place, operands) =>
            {
                let output = operands.result(operands.input.count());
                all_reduce_by_doubling(&mut plan, operands, output);
            }
            Collective::NeighbourAllToAll { neighbours, input, output }
                if neighbours.are_apart(input, output) =>
            {
                plan.exchange_with(neighbours, input, output);
            }
            // SAFETY: the caller's promise.
            _ => unsafe { call.run_algorithm(&mut plan, hosts) },
        }
        plan.errors.take_result()
    }

    #[inline(always)]
    fn add(&mut self, pending: Option<Pending>) {
        match (pending, self.first) {
            (None, _) => {}
            (Some(_), None) => self.first = pending,
            (Some(pending), Some(_)) => self.add_more(pending),
        }
    }

    #[inline(never)]
    fn add_more(&mut self, pending: Pending) {
        if self.more.is_empty() {
            self.more = KEPT.try_with(Cell::take).unwrap_or_default();
        }
        self.more.push(pending);
    }

    #[inline(never)]
    fn send_with_request(&mut self, to: usize, data: Buffer) {
        self.start_payload(to, self.errors.outgoing(Payload::Data(data.region())));
    }

    /// If no other message is pending and this one arrives soon, it needs no request.
    #[inline(always)]
    fn try_receive(&mut self, from: usize, into: Buffer, fit: Fit) -> bool {
        let expected = Expected { from, length: into.packed_size(), fit };
        self.first.is_none()
            && self.errors.is_ok()
            && self.messages.try_receive(&into.region(), expected, &mut self.errors)
    }

    #[inline(never)]
    fn exchange_with(&mut self, neighbours: &Neighbours, input: Blocks, output: Blocks) {
        neighbours.exchange(self, |block| input.of(block), output);
    }

    #[inline(never)]
    fn receive_with_request(&mut self, from: usize, into: Buffer) {
        self.start_receive(from, into, Fit::Exact);
        self.finish_round();
    }

    #[inline(never)]
    fn wait_for_more(&mut self) {
        let mut more = std::mem::take(&mut self.more);
        more.drain(..).for_each(|pending| self.wait_for(pending));
        _ = KEPT.try_with(|kept| kept.set(more));
    }

    #[inline(always)]
    fn wait_for(&mut self, pending: Pending) {
        // SAFETY: the request is ours, and a round waits for each once.
        unsafe { self.messages.wait(pending, &mut self.errors) }
    }

    #[inline]
    fn start_payload(&mut self, to: usize, payload: Option<Payload>) {
        if let Some(payload) = payload {
            let pending = self.messages.start_send_request(to, payload, &mut self.errors);
            self.add(pending);
        }
    }
}

impl Plan for Blocking<'_> {
    #[inline]
    fn place(&self) -> Place {
        self.place
    }

    fn scratch_array<'a>(
        &mut self,
        like: Buffer<'a>,
        count: usize,
        length: usize,
    ) -> BufferArray<'a> {
        self.scratch.get_or_insert_default().take_or_fail(like, count, length, &mut self.errors)
    }

    #[inline(always)]
    fn start_send(&mut self, to: usize, data: Buffer) {
        if !(self.errors.is_ok() && self.messages.try_send(to, &data.region())) {
            self.send_with_request(to, data);
        }
    }

    fn start_length_check(&mut self, to: usize, variant: Variant) {
        self.start_payload(to, self.errors.outgoing(Payload::Notice(Notice::LengthCheck(variant))));
    }

    #[inline(always)]
    fn start_receive(&mut self, from: usize, into: Buffer, fit: Fit) {
        let expected = Expected { from, length: into.packed_size(), fit };
        if let Some(into) = self.errors.incoming(into.region()) {
            let pending = self.messages.start_receive(into, expected, &mut self.errors);
            self.add(pending);
        }
    }

    #[inline(always)]
    fn finish_round(&mut self) {
        if let Some(first) = self.first {
            self.wait_for(first);
            if !self.more.is_empty() {
                self.wait_for_more();
            }
            self.first = None;
        }
    }

    fn next_phase(&mut self) {
        self.messages = self.messages.after(1);
        self.errors.resume();
    }

    #[inline(always)]
    fn receive(&mut self, from: usize, into: Buffer) {
        if !self.try_receive(from, into, Fit::Exact) {
            self.receive_with_request(from, into);
        }
    }

    #[inline(always)]
    fn receive_or_start(&mut self, from: usize, into: Buffer, fit: Fit) {
        if !self.try_receive(from, into, fit) {
            self.start_receive(from, into, fit);
        }
    }

    fn receive_combining(
        &mut self,
        from: usize,
        reducer: &Reducer,
        own: Buffer,
        out: Buffer,
    ) -> bool {
        let may_merge =
            self.errors.is_ok() && self.messages.channel.shares_memory_with(from as u32);
        let merge = own.as_operand(reducer, self.place.rank < from).filter(|_| may_merge);
        let Some(merge) = merge else { return false };
        let expected = Expected { from, length: out.packed_size(), fit: Fit::Exact };
        // SAFETY: both buffers hold that many adjacent bytes, until the round has finished.
        let region = unsafe { Region::mapped(out.base(), expected.length, kept_mapping(merge)) };
        let pending = self.messages.start_receive(region, expected, &mut self.errors);
        self.add(pending);
        self.finish_round();
        true
    }

    #[inline]
    fn transfer(&mut self, from: Buffer, to: Buffer, fit: Fit) {
        if !from.is_at(to) {
            self.errors.transfer(self.place.rank, &from.region(), &to.region(), fit);
        }
    }

    #[inline(always)]
    fn combine(&mut self, reducer: &Reducer, left: Buffer, right: Buffer, out: Buffer) {
        // SAFETY: all three are buffers of this many of the reducer's datatype.
        unsafe { self.errors.combine(reducer, left.base(), right.base(), out.base(), out.count()) };
    }

    fn report_failure(&mut self, peer: usize) {
        self.start_payload(peer, self.errors.report().map(Payload::Notice));
        self.finish_round();
    }

    fn stop_if_failed(&mut self) {
        self.errors.stop_if_failed();
    }
}

impl Drop for Blocking<'_> {
    /// A request is pending here only during a panic. Unwinding would free a buffer that a peer or a
    /// device may still be using.
    #[inline(always)]
    fn drop(&mut self) {
        if self.first.is_some() {
            std::process::abort();
        }
    }
}
