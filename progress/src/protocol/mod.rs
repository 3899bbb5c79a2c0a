//! One lane's protocols. Only the lane's owner runs this code. It makes no system call and reads
//! no clock of its own, so the simulator can replay any run.
//!
//! These parts own the state, and each uses only those before it:
//!
//! | Part | Holds |
//! |---|---|
//! | `wire`, `connection`, `demand`, `endpoint` | Frames, and the packets that carry them on a network |
//! | `credits` | How many eager bytes each side may send |
//! | `peer`, `peers` | The route to each rank, and what waits for room on it |
//! | `completions` | The requests that have finished, and who must be told |
//! | `buffers`, `matcher` | The posted and unexpected queues |
//! | `probes` | The probes that wait as futures |
//! | `eager`, `rendezvous` | The two ways in which a message moves |
//! | `remote` | The puts and gets of windows by RDMA |
//!
//! [`Protocol`] joins them. Sends start in `backlog`, and receives in `receive`. Arriving frames go
//! through `dispatch`. `delegation` makes puts and gets within a host. `failure` and `closing` end
//! what can no longer complete, and `stalls` reports what stands still.

mod backlog;
mod buffers;
mod closing;
mod completions;
mod connection;
mod counters;
mod credits;
mod delegation;
mod demand;
mod dispatch;
mod eager;
mod endpoint;
mod failure;
mod matcher;
mod peer;
mod peers;
mod probes;
mod receive;
mod remote;
mod rendezvous;
mod stalls;
mod wire;

use swath_transport::net::Network;

use self::completions::Completions;
pub use self::credits::EAGER_BUDGET;
use self::credits::Pool;
pub(crate) use self::dispatch::Awaited;
use self::matcher::Matcher;
pub use self::matcher::Probed;
use self::peers::Peers;
use self::probes::Probes;
pub use self::wire::WIRE_VERSION;
use crate::request::{Active, Ending, Kind, Location, Outcome, PROC_NULL};
use crate::services::Setup;

pub(crate) struct Protocol {
    pub(crate) peers: Peers,
    matcher: Matcher,
    pub(crate) completions: Completions,
    pub(crate) probes: Probes,
    credits: Pool,
    sends: rendezvous::Sends,
    receives: rendezvous::Receives,
    remote: remote::RemoteAccesses,
    delegations: delegation::Delegations,
    /// How many frames and packets have been dropped as malformed.
    dropped: u64,
}

impl Protocol {
    pub(crate) fn new(job: &'static Setup, lane: usize, network: Option<Box<dyn Network>>) -> Self {
        let credits = Pool::new(job.eager_budget, job.ranks);
        Self {
            peers: Peers::new(job, lane, network, credits.share()),
            matcher: Matcher::new(job.table),
            completions: Completions::default(),
            probes: Probes::default(),
            credits,
            sends: rendezvous::Sends::default(),
            receives: rendezvous::Receives::default(),
            remote: remote::RemoteAccesses::default(),
            delegations: delegation::Delegations::default(),
            dropped: 0,
        }
    }

    /// Begins a request. True if sends are piling up, so that the caller should poll.
    #[inline(always)]
    pub(crate) fn start(&mut self, request: Active, kind: Kind) -> bool {
        let has_peer = request.operation().peer != PROC_NULL;
        match kind {
            Kind::Send | Kind::SynchronousSend | Kind::Receive | Kind::Claim
                if self.peers.is_closing =>
            {
                self.matcher.claimed.remove(&request.index());
                self.completions.end(request, Ending::Lost(self.peers.job.rank))
            }
            Kind::Send | Kind::SynchronousSend | Kind::Notice if has_peer => {
                return self.start_send(request, kind);
            }
            Kind::Receive if has_peer => self.start_receive(request),
            Kind::Claim if has_peer => self.receive_claimed(request),
            Kind::Receive | Kind::Claim => {
                self.completions.finish(request, Outcome::FROM_PROC_NULL)
            }
            _ => self.completions.end(request, Ending::Done),
        }
        false
    }

    /// Ends an unmatched request. A send whose RTS has left ends only once its receiver agrees.
    pub(crate) fn cancel(&mut self, location: Location, ending: Ending) {
        let Self { peers, matcher, completions, sends, .. } = self;
        match location {
            Location::Posted(index) => completions.end(matcher.posted.remove(index), ending),
            Location::Backlog { to, position } => {
                completions.end(peers.get(to).sends.remove(position), ending)
            }
            Location::Rendezvous { transfer } => {
                sends.cancel((peers, completions), transfer, ending)
            }
        }
    }

    /// Makes the next poll read the network, even if no request depends on it.
    pub(crate) fn insist_on_network(&mut self) {
        self.peers.endpoint.demand.insist();
    }

    /// Call this on each tick of a wait. See [`rendezvous::Sends::tick`].
    pub(crate) fn tick(&mut self) -> Option<swath_transport::Rank> {
        self.insist_on_network();
        self.sends.tick()
    }
}
