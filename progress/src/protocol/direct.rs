//! The commonest calls in straight lines: one thread, a contiguous buffer, a peer on this host.
//! Each either does what the general way would, or declines before it has changed anything.

use std::task::Poll;

use swath_transport::Header;
use swath_transport::shm::{INLINE, Inlets, Vacancy};

use super::Protocol;
use super::counters::Traffic;
use super::frame::EAGER;
use super::peer::{Peer, Route, cost_of};
use super::sending::envelope_from;
use crate::channel::ChannelState;
use crate::matching::Envelope;
use crate::sync::Threads;
use crate::table::Stage;
use crate::{Channel, Ending, Handle, Kind, Operation, Outcome, Phase, Region};

/// All that a short message needs in order to leave now.
struct Clearance<'peer> {
    vacancy: Vacancy<'peer>,
    credit: &'peer mut usize,
    header: Header,
}

impl<'peer> Clearance<'peer> {
    #[inline(always)]
    fn of(
        peers: &'peer mut [Option<Box<Peer>>],
        channel: &ChannelState,
        length: usize,
        (to, tag): (i32, i32),
    ) -> Option<Self> {
        let peer = peers.get_mut(channel.members.job_rank(to as u32) as usize)?.as_deref_mut()?;
        let Peer { route: Route::Shared(outlet), credit, backlog, .. } = peer else { return None };
        let vacancy = outlet.vacancy(length)?;
        let header = Header { kind: EAGER, words: envelope_from(channel, tag).to_words() };
        (*credit >= cost_of(length) && backlog.is_empty()).then_some(Self {
            vacancy,
            credit,
            header,
        })
    }

    #[inline(always)]
    fn send(self, region: &Region, traffic: &mut Traffic) {
        self.vacancy.send(
            self.header,
            #[inline(always)]
            |payload| region.read(0, payload),
        );
        *self.credit -= cost_of(region.len());
        traffic.add(region.len());
    }
}

impl Protocol {
    #[inline(always)]
    pub(crate) fn send_directly(
        &mut self,
        channel: &ChannelState,
        region: &Region,
        address: (i32, i32),
    ) -> Option<()> {
        let clearance = Clearance::of(&mut self.peers, channel, region.len(), address)?;
        clearance.send(region, &mut self.counters.shared_eager);
        Some(())
    }

    /// The same, with a request that has finished.
    #[inline(always)]
    pub(crate) fn start_send_directly(
        &mut self,
        threads: Threads,
        channel: &Channel,
        region: &Region,
        (to, tag): (i32, i32),
        place: usize,
    ) -> Option<Handle> {
        let clearance = Clearance::of(&mut self.peers, channel, region.len(), (to, tag))?;
        let (table, lane) = (self.table, self.lane);
        let index = table.take_free(threads, lane)?;
        let channel = channel.clone_for(threads);
        let operation = Operation { channel, region: Region::EMPTY, peer: to, tag };
        table.slot(index).set_outcome(Outcome::empty(Ending::Done));
        // SAFETY: the slot has just been taken.
        let handle = unsafe { table.fill(index, lane, Kind::Send, operation, Phase::Done) };
        table.entry(index).note_address(place);
        self.finished.note(index);
        clearance.send(region, &mut self.counters.shared_eager);
        Some(handle)
    }

    #[inline(always)]
    pub(crate) fn post_directly(
        &mut self,
        threads: Threads,
        channel: &Channel,
        region: Region,
        (source, tag): (i32, i32),
        place: usize,
    ) -> Option<Handle> {
        if self.is_watchful || !self.unexpected.is_empty() || !self.posted.has_room() {
            return None;
        }
        let (table, lane, context) = (self.table, self.lane, channel.context);
        let index = table.take_free(threads, lane)?;
        let operation =
            Operation { channel: channel.clone_for(threads), region, peer: source, tag };
        // SAFETY: the slot has just been taken.
        let handle = unsafe { table.fill(index, lane, Kind::Receive, operation, Phase::Active) };
        table.entry(index).note_address(place);
        table.slot(index).stage.set(Stage::Posted);
        self.posted.post_with_room(table, Envelope { context, source, tag }, index);
        Some(handle)
    }

    /// Receives into a short buffer with no request, if the message is there or comes within
    /// `looks` at the rings.
    #[inline(always)]
    pub(crate) fn receive_directly(
        &mut self,
        inlets: &mut Inlets,
        pattern: Envelope,
        region: &Region,
        looks: u32,
    ) -> Option<Outcome> {
        if region.len() > INLINE || self.is_watchful || self.is_due_a_poll() {
            return None;
        } else if !self.unexpected.is_empty() {
            return self.take_short(pattern, region);
        } else if !self.is_idle() {
            return None;
        }
        let mut sender = 0;
        let taken = inlets.take_first(
            looks,
            #[inline(always)]
            |from, frames| {
                sender = from;
                frames.ring.pop_short_if(
                    EAGER,
                    #[inline(always)]
                    |words, bytes| {
                        let envelope = Envelope::from_words(words)?;
                        (pattern.accepts(envelope) && bytes.len() <= region.len()).then_some(())?;
                        region.write(0, bytes);
                        Some((envelope, bytes.len()))
                    },
                )
            },
        );
        let Poll::Ready(Some((envelope, length))) = taken else { return None };
        Some(self.received_at_once(sender, envelope, length))
    }
}
