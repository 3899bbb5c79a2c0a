//! The job around this rank: the launcher, this host's shared memory and the network.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use swath_launch::Job;
use swath_progress::{Departure, RuntimeServices};
use swath_transport::net::keepalive::Keepalive;
use swath_transport::net::select::{self, Wanted};
use swath_transport::net::{Fabric, Network, Options};
use swath_transport::shm::{Host, WakeupSocket};
use swath_transport::{Error as TransportError, Rank};

use super::business_card::BusinessCard;
use super::failure_detector::{FailureDetector, lock};
use super::other_jobs::OtherJobs;
use super::settings::{DEFAULT_LINK_TIMEOUT, Settings};
use crate::fatal::{Member, abort, say};
use crate::{Error, ErrorClass, Result};

pub struct Cluster {
    /// These two are locked before `job`.
    pub(crate) others: OtherJobs,
    detector: Mutex<FailureDetector>,
    job: Mutex<Job>,
    rank: Rank,
    key: u64,
    host: Arc<Host>,
    fabric: Option<Box<dyn Fabric>>,
    /// Why no more lanes can have an endpoint.
    refusal: OnceLock<TransportError>,
    /// Of lanes after the first, as they were exchanged when a communicator was made.
    addresses: Mutex<HashMap<(usize, Rank), Vec<u8>>>,
    link_timeout: Duration,
    began: Instant,
}

fn business_card_of(job: &mut Job, rank: Rank) -> Result<BusinessCard> {
    BusinessCard::parse(rank, &job.get(rank, "business-card")?)
}

impl Cluster {
    pub(super) fn join(mut job: Job) -> Result<(&'static Self, Settings)> {
        let settings = Settings::from_environment().inspect_err(|error| {
            give_up(&mut job, error);
            // No peer knows of this rank yet, so a program that handles the error may exit cleanly.
            let _ = job.finish();
        })?;
        let (key, host, fabric, keepalive) =
            meet(&mut job, &settings).inspect_err(|error| give_up(&mut job, error))?;
        // The device of a job on one host may be the loopback interface.
        let is_spread = job.local_ranks().len() < job.size() as usize;
        let device = fabric.as_ref().filter(|_| is_spread).map(|fabric| fabric.device());
        let cluster = Box::leak(Box::new(Self {
            others: OtherJobs::new(&job, key, &settings, device),
            detector: Mutex::new(FailureDetector::new(keepalive)),
            rank: job.rank(),
            job: Mutex::new(job),
            key,
            host,
            fabric,
            refusal: OnceLock::new(),
            addresses: Mutex::default(),
            link_timeout: settings.link_timeout.unwrap_or(DEFAULT_LINK_TIMEOUT),
            began: Instant::now(),
        }));
        Ok((cluster, settings))
    }

    /// The job of the next start-up, once this rank has left.
    pub(super) fn rejoin(&self) -> Result<Job, swath_launch::Error> {
        self.job().rejoin()
    }

    /// For an error in the rest of start-up.
    pub(crate) fn give_up(&self, error: &Error) {
        give_up(&mut self.job(), error);
    }

    pub(crate) fn job(&self) -> MutexGuard<'_, Job> {
        lock(&self.job)
    }

    fn detector(&self) -> MutexGuard<'_, FailureDetector> {
        lock(&self.detector)
    }

    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    pub(super) fn host(&self) -> Arc<Host> {
        self.host.clone()
    }

    /// Files the first lane's address with the launcher, from which peers fetch it on demand.
    pub(super) fn publish_address(&self, address: Option<Vec<u8>>) -> Result<()> {
        let (Some(address), Some(fabric)) = (address, &self.fabric) else { return Ok(()) };
        let (mut detector, mut job) = (self.detector(), self.job());
        job.put("address", &address)?;
        let place =
            format!("{}, {} on {}", swath_launch::host_name(), fabric.name(), fabric.device());
        let place = [place, fabric.detail()].join(", ");
        job.put("place", place.trim_end_matches(", ").as_bytes())?;
        detector.publish(&mut job)?;
        if job.rank() == 0 {
            job.put("fabric", fabric.name().as_bytes())?;
        }
        job.fence()?;
        let (own, first) =
            (fabric.name(), String::from_utf8_lossy(&job.get(0, "fabric")?).into_owned());
        if own != first {
            let cause = format!(
                "ranks differ: rank {} found {own}, but rank 0 found {first}; \
                 set SWATH_TRANSPORT and FI_PROVIDER to what every host has",
                job.rank()
            );
            return Err(Error::new(ErrorClass::Other, cause));
        }
        detector.close_ring(&mut job, &self.host)
    }

    pub fn has_network(&self) -> bool {
        self.fabric.is_some()
    }

    /// Records what `peer` got from `Engine::lane_address`.
    pub fn learn_address(&self, lane: usize, peer: Rank, address: &[u8]) {
        self.addresses
            .lock()
            .expect("not poisoned")
            .entry((lane, peer))
            .or_insert_with(|| address.to_vec());
    }

    /// The network that carries messages to `peer`, or `None` for shared memory.
    pub fn fabric_to(&self, peer: Rank) -> Option<&dyn Fabric> {
        let is_elsewhere = self.host.position_of(peer).is_none();
        self.fabric.as_deref().filter(|_| is_elsewhere && !self.is_of_other_job(peer))
    }

    fn is_of_other_job(&self, peer: Rank) -> bool {
        self.others.table.is_of_other_job(peer)
    }

    /// A number that peers share if, and only if, they are of one job and on one host.
    pub fn host_of(&self, peer: Rank) -> u32 {
        if self.is_of_other_job(peer) {
            self.others.table.host_of(peer)
        } else {
            self.job().host_of(peer)
        }
    }

    /// Whether a peer of any job is on this rank's host.
    pub(crate) fn shares_host_with(&self, peer: Rank) -> bool {
        match self.others.table.address(peer) {
            Some(address) => address.is_on_this_machine(),
            None => self.host_of(peer) == self.host_of(self.rank),
        }
    }

    /// How many processes can usefully run, this job's included.
    pub fn universe_size(&self) -> u32 {
        self.job().universe_size()
    }

    /// Which of the job's programs this rank runs, counted from 0.
    pub fn appnum(&self) -> u32 {
        self.job().appnum()
    }

    pub(crate) fn leave(&self) -> Result<()> {
        self.detector().leave();
        Ok(self.job().finish()?)
    }

    /// Passes over the ranks of which `is_lost` is true, and over those that it finds lost.
    pub(crate) fn leave_and_wait(&self, is_lost: &dyn Fn(Rank) -> bool) -> Result<()> {
        let waited = self.detector().leave_and_wait(&self.job, &self.host, is_lost);
        waited.unwrap_or_else(|error| abort(1, error));
        Ok(self.job().finish()?)
    }

    pub(crate) fn was_refused_a_lane(&self) -> bool {
        self.refusal.get().is_some()
    }

    /// How many connections from outside the job were dropped.
    pub(crate) fn strays(&self) -> u64 {
        self.detector().strays()
    }
}

impl Member for Cluster {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn abort(&self, status: i32) -> ! {
        self.others.announce_abort(status);
        self.job().abort(status)
    }
}

/// Ends a job whose launcher would leave the other ranks waiting for this one.
fn give_up(job: &mut Job, error: &Error) {
    if job.needs_abort() {
        say(format_args!("rank {} cannot start: {error}", job.rank()));
        job.abort(1);
    }
}

/// The job's key, and the ways to the other ranks.
type Meeting = (u64, Arc<Host>, Option<Box<dyn Fabric>>, Option<Keepalive>);

fn meet(job: &mut Job, settings: &Settings) -> Result<Meeting> {
    let (rank, local) = (job.rank(), job.local_ranks());
    let one_host = local.len() == job.size() as usize;
    if settings.transport == Wanted::Shm && !one_host {
        let cause = "SWATH_TRANSPORT is shm, but the job spans several hosts";
        return Err(Error::new(ErrorClass::Argument, cause));
    }
    Settings::unknown_variables().filter(|_| rank == 0).for_each(say);

    let wakeup = WakeupSocket::new()?;
    let mut key = [0; 8];
    rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty())
        .map_err(std::io::Error::from)?;
    let own = BusinessCard::new(settings, u64::from_ne_bytes(key), wakeup.name());
    job.put("business-card", own.to_string().as_bytes())?;
    job.fence()?;
    let first = if rank == 0 { own.clone() } else { business_card_of(job, 0)? };
    own.check(rank, &first, 0)?;

    let is_all_network = matches!(settings.transport, Wanted::Ofi | Wanted::Verbs);
    let members = if is_all_network { vec![rank] } else { local };
    let host = share_memory(job, wakeup, first.key, &own, members)?;
    if one_host && !is_all_network {
        return Ok((first.key, host, None, None));
    }
    let (fabric, keepalive) = open_network(job, settings, first.key, one_host)?;
    Ok((first.key, host, Some(fabric), keepalive))
}

fn share_memory(
    job: &mut Job,
    wakeup: WakeupSocket,
    key: u64,
    own: &BusinessCard,
    members: Vec<Rank>,
) -> Result<Arc<Host>> {
    let rank = job.rank();
    if members[0] == rank {
        let wakeup_of = |&member: &Rank| {
            let card = business_card_of(job, member)?;
            own.check(rank, &card, member).map(|()| card.wakeup)
        };
        let others = members[1..].iter().map(wakeup_of).collect::<Result<Vec<_>>>()?;
        return Ok(Host::create(wakeup, key, members, &others)?);
    }
    let may_wait = || {
        let news = job.news();
        match news.launcher_lost || !news.deaths.is_empty() {
            true => Err(TransportError::new("the job ended during start-up")),
            false => Ok(()),
        }
    };
    Ok(Host::join(wakeup, key, members, rank, may_wait)?)
}

fn open_network(
    job: &Job,
    settings: &Settings,
    key: u64,
    one_host: bool,
) -> Result<(Box<dyn Fabric>, Option<Keepalive>)> {
    let (rank, ranks, link_timeout) = (job.rank(), job.size(), settings.link_timeout);
    let local = job.local_ranks();
    let options = Options {
        rank,
        ranks,
        local_rank: local.iter().take_while(|&&other| other != rank).count() as u32,
        local_ranks: local.len() as u32,
        key,
        one_host,
        ..settings.network_options()
    };
    let choice = select::choose(settings.transport, &options)?;
    choice.warning.iter().filter(|_| rank == 0).for_each(say);
    let (host, device) = (swath_launch::host_name(), choice.fabric.device());
    let open = |timeout| Keepalive::open(&options, host, Some(&device), timeout);
    Ok((choice.fabric, link_timeout.map(open).transpose()?))
}

impl RuntimeServices for &'static Cluster {
    fn open_network(&self, _: usize) -> Result<Option<Box<dyn Network>>, TransportError> {
        // An attempt is slow, and what has run out will not come back.
        let open = |fabric: &dyn Fabric| match self.refusal.get() {
            Some(cause) => Err(cause.clone()),
            None => fabric.open().inspect_err(|cause| _ = self.refusal.set(cause.clone())),
        };
        self.fabric.as_deref().map(open).transpose()
    }

    fn address(&self, lane: usize, peer: Rank) -> Result<Option<Vec<u8>>, TransportError> {
        if self.is_of_other_job(peer) {
            return Ok(Some(Vec::new())); // the endpoint asks the table
        } else if lane > 0 {
            return Ok(self.addresses.lock().expect("not poisoned").get(&(lane, peer)).cloned());
        }
        self.job().get(peer, "address").map(Some).map_err(TransportError::during("no address"))
    }

    fn watch(&self, peer: Rank) {
        // The endpoint's own connection shows the loss of a process of another job.
        if !self.is_of_other_job(peer)
            && let Err(cause) = self.detector().watch(&mut self.job(), peer)
        {
            say(format_args!("the loss of rank {peer} would go unnoticed: {cause}"));
        }
    }

    fn give_up_on(&self, peer: Rank) {
        self.host.give_up_on(peer);
        self.detector().give_up_on(peer);
    }

    fn has_polled(&self, peer: Rank) -> Option<bool> {
        if self.is_of_other_job(peer) { Some(false) } else { self.detector().has_polled(peer) }
    }

    fn stall_limit(&self) -> u32 {
        self.link_timeout.as_secs().try_into().unwrap_or(u32::MAX)
    }

    fn describe_ends(&self, peer: Rank) -> String {
        if self.is_of_other_job(peer) {
            return format!("to {}", self.others.name_of(peer));
        }
        super::failure_detector::describe_ends(&mut self.job(), peer)
    }

    fn is_disconnected(&self, peer: Rank) -> bool {
        self.is_of_other_job(peer) && !self.others.is_connected_to(peer)
    }

    fn awaited_at_close(&self) -> Vec<Rank> {
        self.others.awaited_at_close()
    }

    fn departures(&self) -> Vec<Departure> {
        self.others.check();
        let seen = self.detector().check(&mut self.job(), &self.host);
        seen.unwrap_or_else(|message| abort(1, message))
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    fn warn(&self, warning: &str) {
        say(warning);
    }
}
