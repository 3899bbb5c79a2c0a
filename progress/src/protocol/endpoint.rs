//! A lane's network endpoint, and when frames are coalesced into one packet.

use swath_transport::net::Network;
use swath_transport::{Error, Header};

use super::connection::{Connection, OVERHEAD};
use super::demand::Demand;
use super::wire::Payload;
use crate::services::Setup;

/// Sends closer together than this, in nanoseconds, are a burst (row tcp/stream/8).
const BURST_GAP: u64 = 10_000;
/// The first sends of a burst leave at once, so that a header and its body are never delayed.
const UNCOALESCED_SENDS: u32 = 2;
/// A larger payload gains too little from sharing a packet to pay for the extra copy.
const COALESCED_LIMIT: usize = 2048;

/// When a short frame for the network leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    /// Now. If the program is sending a burst, then by the next poll or by the timer.
    NowUnlessBurst,
    /// With the other frames of the flush that is under way.
    WithFlush,
}

pub(crate) struct Endpoint {
    /// Absent in a job without a network, and while the network is reporting events.
    pub(crate) network: Option<Box<dyn Network>>,
    /// The longest payload of a frame.
    pub(super) payload_limit: usize,
    /// Counts the program's polls, each of which ends a burst.
    pub(super) polls: u64,
    pub(super) demand: Demand,
    /// On a NIC a send is too cheap to be worth delaying.
    coalesces_bursts: bool,
    pub(super) lane: usize,
    job: &'static Setup,
}

impl Endpoint {
    pub(super) fn new(job: &'static Setup, lane: usize, network: Option<Box<dyn Network>>) -> Self {
        let mut demand = Demand::default();
        demand.may_skip = job.host.as_ref().is_some_and(|host| host.ranks().len() > 1);
        let (payload_limit, coalesces_bursts, polls) = Default::default();
        let mut new =
            Self { network: None, payload_limit, coalesces_bursts, polls, demand, lane, job };
        network.into_iter().for_each(|network| new.set_network(network));
        new
    }

    pub(super) fn set_network(&mut self, network: Box<dyn Network>) {
        self.payload_limit = network.packet_limit() - OVERHEAD;
        self.coalesces_bursts = network.gains_by_coalescing();
        self.network = Some(network);
    }

    /// The network, if it can be asked to reach the connection's peer now.
    pub(super) fn reach(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Option<&mut (dyn Network + 'static)>, Error> {
        let Some(network) = self.network.as_deref_mut() else { return Ok(None) };
        if !connection.is_introduced
            && let Some(address) = self.job.services.address(self.lane, connection.peer)?
        {
            network.introduce(connection.peer, &address)?;
            connection.is_introduced = true;
        }
        Ok(connection.is_introduced.then_some(network))
    }

    /// Whether the connection's next packet has room for a payload, after a flush if need be.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        connection: &mut Connection,
        length: usize,
    ) -> Result<bool, Error> {
        Ok(connection.has_room(length, self.payload_limit) || self.flush(connection)?)
    }

    /// Sends a frame, or keeps it in the connection's next packet. False if that has no room.
    pub(super) fn send(
        &mut self,
        connection: &mut Connection,
        header: Header,
        payload: Payload<'_>,
        timing: Timing,
    ) -> Result<bool, Error> {
        if !self.make_room(connection, payload.len())? {
            return Ok(false);
        }
        let may_wait = timing == Timing::WithFlush
            || (self.coalesces_bursts && self.continues_burst(connection));
        let is_coalesced = may_wait && payload.len() <= COALESCED_LIMIT;
        let network = if is_coalesced { None } else { self.reach(connection)? };
        connection.add(header, payload, network)?;
        if timing == Timing::NowUnlessBurst && !is_coalesced {
            self.ring_doorbell();
            // The gap is measured from here, since sending may take longer than the gap itself.
            if connection.burst.sends >= UNCOALESCED_SENDS {
                connection.burst.last_ended = self.job.services.now();
            }
        }
        Ok(true)
    }

    fn continues_burst(&self, Connection { burst, .. }: &mut Connection) -> bool {
        if std::mem::replace(&mut burst.poll, self.polls) != self.polls {
            burst.sends = 0;
        }
        burst.sends = burst.sends.saturating_add(1);
        burst.sends > UNCOALESCED_SENDS && {
            let now = self.job.services.now();
            now.wrapping_sub(std::mem::replace(&mut burst.last_ended, now)) < BURST_GAP
        }
    }

    /// Sends the connection's unsent packet. False if it stays, or if the peer has no address yet.
    pub(super) fn flush(&mut self, connection: &mut Connection) -> Result<bool, Error> {
        let Some(network) = self.reach(connection)? else { return Ok(false) };
        Ok(!connection.has_unsent() || connection.send(network, &[])?)
    }

    /// Ends a run of sends and reads, which the network may have been keeping to post together.
    pub(super) fn ring_doorbell(&mut self) {
        self.network.iter_mut().for_each(|network| network.flush());
    }
}
