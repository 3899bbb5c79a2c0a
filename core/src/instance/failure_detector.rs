//! Learns which ranks have gone, from the launcher, this host's shared memory and the keepalive
//! connections. It ends a job that is not meant to outlive a lost rank, and it is what
//! `MPI_Finalize` waits on.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use swath_launch::Job;
use swath_progress::Departure;
use swath_transport::net::keepalive::{Directory, Keepalive};
use swath_transport::shm::{Fate, Host};
use swath_transport::{Error as TransportError, Rank};

use crate::Result;
use crate::handler::{Predefined, Reporter};

/// The key under which a rank gives the launcher its keepalive address.
const ADDRESS_KEY: &str = "keepalive";
/// So that a loss is reported once, the launcher gets time to end the job first, then the rank
/// before the lost one, and only then whoever else has noticed.
const REPORT_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(700)];
/// How often a rank that waits for its host to finalize looks for deaths.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct FailureDetector {
    /// Absent in a job without a network, and when `SWATH_LINK_TIMEOUT` is off.
    keepalive: Option<Keepalive>,
    /// When to end the job, and with what message.
    pending_abort: Option<(Instant, String)>,
    gone: HashSet<Rank>,
}

impl FailureDetector {
    pub(super) fn new(keepalive: Option<Keepalive>) -> Self {
        Self { keepalive, pending_abort: None, gone: HashSet::new() }
    }

    /// Before a fence. A rank without a keepalive port publishes an empty address.
    pub(super) fn publish(&self, job: &mut Job) -> Result<()> {
        Ok(job.put(ADDRESS_KEY, &self.keepalive.as_ref().map_or(Vec::new(), Keepalive::address))?)
    }

    /// After that fence. Each rank watches the next, so that no loss goes unseen by all.
    pub(super) fn close_ring(&mut self, job: &mut Job, host: &Host) -> Result<()> {
        let next = (job.rank() + 1) % job.size();
        if host.position_of(next).is_none() {
            self.watch(job, next)?;
        }
        // Only a connection that has been accepted tells a death from a clean end.
        job.fence()?;
        self.keepalive.iter_mut().for_each(Keepalive::admit);
        Ok(())
    }

    pub(super) fn strays(&self) -> u64 {
        self.keepalive.as_ref().map_or(0, Keepalive::strays)
    }

    pub(super) fn watch(&mut self, job: &mut Job, peer: Rank) -> Result<()> {
        match &mut self.keepalive {
            Some(keepalive) if !keepalive.is_watching(peer) => {
                Ok(keepalive.watch(peer, &job.get(peer, ADDRESS_KEY)?)?)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn give_up_on(&mut self, peer: Rank) {
        self.keepalive.iter_mut().for_each(|keepalive| keepalive.give_up_on(peer));
    }

    pub(super) fn has_polled(&mut self, peer: Rank) -> Option<bool> {
        self.keepalive.as_mut()?.has_polled(peer)
    }

    /// The departures since the last call. An error means that the job must end.
    pub(super) fn check(
        &mut self,
        job: &mut Job,
        host: &Host,
    ) -> Result<Vec<Departure>, TransportError> {
        let mut departures = self.departures(job, host)?;
        // Slurm lets a job live on, and no request need ever name the rank that died.
        if departures.iter().any(|it| it.loss.is_some()) && !job.keeps_going() && is_fatal() {
            let next = (job.rank() + 1) % job.size();
            for Departure { rank, loss } in departures.extract_if(.., |it| it.loss.is_some()) {
                let due = Instant::now() + REPORT_DELAYS[usize::from(rank != next)];
                let message = format!("rank {rank} is lost: {}", loss.unwrap_or_default());
                self.pending_abort =
                    self.pending_abort.take().into_iter().chain([(due, message)]).min();
            }
        }
        match &self.pending_abort {
            Some((due, message)) if Instant::now() >= *due => Err(TransportError::new(message)),
            _ => Ok(departures),
        }
    }

    /// The first report of a rank is final, so the launcher's, which names the cause, comes first.
    fn departures(&mut self, job: &mut Job, host: &Host) -> Result<Vec<Departure>, TransportError> {
        let departure =
            |rank, clean: bool, cause| Departure { rank, loss: (!clean).then_some(cause) };
        let launched = deaths(job)?.into_iter().map(|it| departure(it.rank, it.clean, it.cause));
        let local = host.departures().into_iter().map(|(rank, fate)| {
            let cause = match fate {
                Fate::GaveUp => {
                    "it cannot map or read what this rank sends it (see `ulimit -v`)".into()
                }
                _ => format!("it ended without finalizing on {}", swath_launch::host_name()),
            };
            departure(rank, fate == Fate::Left, cause)
        });
        let remote = self.keepalive.iter_mut().flat_map(Keepalive::check);
        let remote = remote.map(|it| {
            let is_cut = it.cause.starts_with("there is no answer");
            let ends = is_cut.then(|| format!(", on the way {}", describe_ends(job, it.rank)));
            departure(it.rank, it.clean, it.cause + &ends.unwrap_or_default())
        });
        let departures: Vec<_> = launched.chain(local).chain(remote).collect();
        self.gone.extend(departures.iter().map(|it| it.rank));
        Ok(departures)
    }

    /// Tells the ranks on other hosts that this one has finalized. The engine tells this host.
    pub(super) fn leave(&mut self) {
        self.keepalive.take().into_iter().for_each(Keepalive::leave);
    }

    /// Leaves, and waits until every other rank has left or is lost. Without keepalive connections
    /// a dead rank on the network looks like a slow one, so only shared memory is waited for.
    ///
    /// The job is unlocked while this sleeps, so that another thread or a signal handler can abort.
    pub(super) fn leave_and_wait(
        &mut self,
        job: &Mutex<Job>,
        host: &Host,
        is_lost: &dyn Fn(Rank) -> bool,
    ) -> Result<(), TransportError> {
        if let Some(keepalive) = self.keepalive.take() {
            return keepalive.leave_and_wait(&mut Peers { job, is_lost });
        }
        while !host.await_empty(TICK) {
            // Only the launcher knows of a rank that died before it had mapped the memory.
            let job = &mut *lock(job);
            self.departures(job, host)?;
            let is_awaited = |it| host.position_of(it).is_some() && !self.gone.contains(&it);
            if !job.local_ranks().into_iter().any(|it| it != job.rank() && is_awaited(it)) {
                break;
            }
        }
        Ok(())
    }
}

struct Peers<'a> {
    job: &'a Mutex<Job>,
    is_lost: &'a dyn Fn(Rank) -> bool,
}

impl Directory for Peers<'_> {
    fn address(&mut self, peer: Rank) -> Option<Vec<u8>> {
        if (self.is_lost)(peer) { None } else { lock(self.job).get(peer, ADDRESS_KEY).ok() }
    }

    fn deaths(&mut self) -> Result<Vec<Rank>, TransportError> {
        Ok(deaths(&mut lock(self.job))?.into_iter().map(|it| it.rank).collect())
    }
}

/// This rank and the peer, each with the host and the device that it has published.
pub(super) fn describe_ends(job: &mut Job, peer: Rank) -> String {
    let [own, other] = [job.rank(), peer].map(|rank| {
        let place = job.get(rank, "place").unwrap_or_default();
        format!("rank {rank} ({})", String::from_utf8_lossy(&place))
    });
    format!("from {own} to {other}")
}

/// What the launcher has reported since the last call.
fn deaths(job: &mut Job) -> Result<Vec<swath_launch::Departure>, TransportError> {
    let news = job.news();
    if news.launcher_lost {
        Err(TransportError::new("the launcher is gone"))
    } else {
        Ok(news.deaths)
    }
}

/// A panic elsewhere must not keep a rank from aborting or leaving.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn is_fatal() -> bool {
    Predefined::get()
        .is_some_and(|it| !it.is_hidden.load(Relaxed) && Reporter::of(&it.world).is_fatal())
}
