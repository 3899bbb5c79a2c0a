//! Starting receives and probes, which first look in the unexpected queue.

use std::task::Poll;

use swath_datatype::Region;
use swath_transport::Rank;
use swath_transport::shm::{Frames, Receiver};

use super::Protocol;
use super::credits::cost_of;
use super::eager;
use super::matcher::{Body, Message, Probed};
use super::peer::Route;
use super::wire::{EAGER, Rts};
use crate::matching::Envelope;
use crate::request::{Active, ChannelState, Ending, Handle, Outcome};

/// A run of immediate receives polls after this many, so that it starves no other ring or lane.
const RECEIVES_WITHOUT_POLL: u8 = 128;

impl Protocol {
    /// Whether `source` needs no check for failure: it runs on this host, and nobody has been lost.
    #[inline(always)]
    fn is_local_and_healthy(&self, channel: &ChannelState, source: i32) -> bool {
        !self.peers.may_fail
            || source >= 0
                && self.peers.lost.is_empty()
                && (self.peers.find(channel.members.job_rank(source as u32)))
                    .is_some_and(|peer| matches!(peer.route, Route::Shared(_) | Route::Own))
    }

    /// Whether a receive can be posted with nothing to look for or check first.
    #[inline(always)]
    pub(crate) fn may_post(&self, channel: &ChannelState, source: i32) -> bool {
        self.matcher.unexpected.is_empty()
            && self.matcher.posted.has_room()
            && self.is_local_and_healthy(channel, source)
    }

    #[inline(always)]
    pub(super) fn start_receive(&mut self, receive: Active) {
        let operation = receive.operation();
        let pattern = operation.pattern();
        match self.may_post(&operation.channel, pattern.source) {
            true => self.post(receive, pattern),
            false => self.match_or_post(receive),
        }
    }

    /// The fast path of [`Protocol::start_receive`], once [`Protocol::may_post`].
    #[inline(always)]
    pub(crate) fn post(&mut self, receive: Active, pattern: Envelope) {
        self.matcher.posted.post(receive, pattern);
    }

    #[inline(never)]
    fn match_or_post(&mut self, receive: Active) {
        let pattern = receive.operation().pattern();
        match self.find_or_watch(&receive.operation().channel, pattern) {
            Ok(Some(number)) => {
                let (envelope, message) = self.matcher.remove(number);
                self.receive_message(receive, envelope, message);
            }
            Ok(None) => {
                let is_local =
                    self.is_local_and_healthy(&receive.operation().channel, pattern.source);
                self.peers.endpoint.demand.receives += usize::from(!is_local);
                self.matcher.posted.reserve();
                self.post(receive, pattern);
            }
            Err(lost) => self.completions.end(receive, Ending::Lost(lost)),
        }
    }

    /// The oldest unexpected message that fits, or the lost rank that keeps any from coming.
    #[inline(always)]
    fn find_or_watch(
        &mut self,
        channel: &ChannelState,
        pattern: Envelope,
    ) -> Result<Option<u32>, Rank> {
        match self.matcher.unexpected.find(pattern) {
            None if self.peers.may_fail => {
                self.watch(channel, pattern.source).map_or(Ok(None), Err)
            }
            found => Ok(found),
        }
    }

    /// Gives a receive the unexpected message that it has matched.
    #[inline(always)]
    fn receive_message(&mut self, receive: Active, envelope: Envelope, message: Message) {
        match message.body {
            Body::Eager(buffer) => {
                eager::complete(&mut self.completions, receive, envelope, buffer.bytes());
                self.credits.consume(&mut self.peers, message.from, cost_of(buffer.bytes().len()));
                self.matcher.buffers.recycle(buffer);
            }
            Body::Rts(rts) => self.receive_rts(receive, (message.from, envelope, rts)),
            Body::Notice(cause) => self.completions.end(receive, Ending::Notice(cause)),
        }
    }

    /// Gives a receive the RTS that it has matched.
    pub(super) fn receive_rts(
        &mut self,
        receive: Active,
        (from, envelope, rts): (Rank, Envelope, Rts),
    ) {
        let Self { peers, completions, sends, receives, .. } = self;
        if !matches!(peers.get(from).route, Route::Own) {
            return receives.grant((peers, completions), receive, (from, envelope, rts));
        }
        let region = &receive.operation().region;
        sends.copy_own((peers, completions), rts.transfer, region);
        let outcome = Outcome::received(envelope, rts.length, region.len());
        completions.finish(receive, outcome);
    }

    /// Receives with no request, if the message is eager, fits, and is either unexpected or the next
    /// frame of a ring within `looks`. `Ready(None)` means that the receive needs a request.
    /// With `INLINE` this is the fast path, which takes only messages that fit a ring's slot.
    #[inline(always)]
    pub(crate) fn receive_immediately<const INLINE: bool>(
        &mut self,
        receiver: &mut Receiver,
        (channel, region, source, tag): (&ChannelState, &Region, i32, i32),
        looks: u32,
    ) -> Poll<Option<Outcome>> {
        let pattern = Envelope { context: channel.context, source, tag };
        let taken = if INLINE && !self.matcher.unexpected.is_empty() {
            self.matcher.take_inline(
                pattern,
                #[inline(always)]
                |from, bytes| Some((from, eager::deliver_whole(region, pattern, bytes)?)),
            )
        } else if !INLINE && let Some(number) = self.matcher.unexpected.find(pattern) {
            self.take_unexpected(number, region)
        } else if self.is_idle() && self.is_local_and_healthy(channel, source) {
            std::task::ready!(receiver.take_first(
                (looks, if INLINE { 0 } else { region.len() }),
                #[inline(always)]
                || u32::try_from(source).ok().map(|position| channel.members.job_rank(position)),
                #[inline(always)]
                |from, frames| Some((from, take_frame::<INLINE>(frames, pattern, region)?)),
            ))
        } else {
            None
        };
        let Some((from, outcome)) = taken else { return Poll::Ready(None) };
        self.matcher.immediate_receives = self.matcher.immediate_receives.wrapping_add(1);
        self.credits.consume(&mut self.peers, from, cost_of(outcome.length as usize));
        Poll::Ready(Some(outcome))
    }

    /// No posted receive comes before a new one, and nothing waits for a poll.
    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.matcher.posted.is_empty()
            && self.peers.unflushed.is_empty()
            && self.completions.wakers.is_empty()
    }

    #[inline(always)]
    pub(crate) fn is_due_a_poll(&self) -> bool {
        self.matcher.immediate_receives >= RECEIVES_WITHOUT_POLL
    }

    pub(crate) fn note_poll(&mut self) {
        self.matcher.immediate_receives = 0;
    }

    #[inline(never)]
    fn take_unexpected(&mut self, number: u32, region: &Region) -> Option<(Rank, Outcome)> {
        let (envelope, &Message { from, body: Body::Eager(ref buffer) }) =
            self.matcher.unexpected.get(number)
        else {
            return None;
        };
        let outcome = eager::deliver_whole(region, envelope, buffer.bytes())?;
        if let Body::Eager(buffer) = self.matcher.remove(number).1.body {
            self.matcher.buffers.recycle(buffer);
        }
        Some((from, outcome))
    }

    /// The oldest message that a receive would match, or the lost rank that keeps any from coming.
    pub(crate) fn probe(
        &mut self,
        channel: &ChannelState,
        (source, tag): (i32, i32),
    ) -> Result<Option<Probed>, Rank> {
        let pattern = Envelope { context: channel.context, source, tag };
        if self.peers.endpoint.demand.was_skipped() && !self.is_local_and_healthy(channel, source) {
            self.read_network();
        }
        Ok(self.find_or_watch(channel, pattern)?.map(|number| self.matcher.describe(number)))
    }

    /// Sets the message that a probe has just found aside, for the request `claim`.
    pub(crate) fn claim(&mut self, claim: Handle, probed: Probed) {
        let number =
            self.matcher.unexpected.find(probed.envelope).expect("it has just been probed");
        let message = self.matcher.remove(number);
        self.matcher.claimed.insert(claim.index(), message);
    }

    #[inline(never)]
    pub(super) fn receive_claimed(&mut self, claim: Active) {
        let (envelope, message) =
            self.matcher.claimed.remove(&claim.index()).expect("a claim is received once");
        self.receive_message(claim, envelope, message);
    }

    /// The messages that no receive has matched, oldest first.
    pub(crate) fn unmatched(&self) -> Vec<Probed> {
        let numbers = self.matcher.unexpected.by_arrival().into_iter();
        numbers.map(|number| self.matcher.describe(number)).collect()
    }
}

/// Takes a ring's next frame, if it is an eager message that the receive matches and has room for.
#[inline(always)]
fn take_frame<const INLINE: bool>(
    frames: &mut Frames,
    pattern: Envelope,
    region: &Region,
) -> Option<Outcome> {
    #[inline(always)]
    fn take(pattern: Envelope, region: &Region, words: [u64; 2], bytes: &[u8]) -> Option<Outcome> {
        let envelope = Envelope::from_words(words)?;
        pattern.accepts(envelope).then_some(())?;
        eager::deliver_whole(region, envelope, bytes)
    }
    match INLINE {
        true => frames.ring.pop_short_if(
            EAGER,
            #[inline(always)]
            |words, bytes| take(pattern, region, words, bytes),
        ),
        false => frames.pop_if(
            #[inline(always)]
            |header, bytes| {
                take(pattern, region, header.words, bytes.filter(|_| header.kind == EAGER)?)
            },
        ),
    }
}
