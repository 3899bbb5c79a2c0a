//! The processes of other jobs that this one is connected to.
//!
//! Two processes are connected from the first communicator that holds both, until the last such
//! communicator is disconnected. A few of them are this process's *partners*, so that every process
//! of a connected job has one in this job, without each having a connection to each. Partners watch
//! each other for losses, and tell each other of an abort.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use swath_launch::Job;
use swath_progress::Members;
use swath_transport::Rank;
use swath_transport::net::jobs::{Contact, Endpoint, PeerTable, Port};

use super::cluster::Cluster;
use super::failure_detector::{is_fatal, lock};
use super::runtime::Runtime;
use super::settings::Settings;
use crate::Result;
use crate::fatal::abort;

/// Past this many connected processes, finalizing waits only for the partners, to save connections.
const AWAITED_LIMIT: usize = 1024;

pub(crate) struct OtherJobs {
    pub(crate) table: Arc<PeerTable>,
    /// Those that the program has opened.
    pub(crate) ports: Mutex<Vec<Arc<Port>>>,
    pub(crate) link_timeout: Option<Duration>,
    /// On whose interface other hosts reach this process.
    device: Option<String>,
    keeps_going: bool,
    has_endpoint: Mutex<bool>,
    connected: Mutex<HashMap<Rank, Connected>>,
}

#[derive(Default)]
struct Connected {
    /// How many live communicators hold it.
    communicators: usize,
    is_partner: bool,
}

/// One communicator's members of other jobs. Dropping it does not disconnect them.
pub(crate) struct Connection {
    cluster: &'static Cluster,
    peers: Mutex<Vec<Rank>>,
}

impl OtherJobs {
    /// Opens nothing. `device` is that of the job's network between hosts.
    pub(super) fn new(job: &Job, key: u64, settings: &Settings, device: Option<String>) -> Self {
        let link_timeout = settings.link_timeout;
        Self {
            table: Arc::new(PeerTable::new(key, job.rank(), job.size(), link_timeout)),
            ports: Mutex::default(),
            link_timeout,
            device: device.or(settings.device.clone()),
            keeps_going: job.keeps_going(),
            has_endpoint: false.into(),
            connected: Mutex::default(),
        }
    }

    pub(crate) fn name_of(&self, peer: Rank) -> String {
        let job = if self.table.is_of_other_job(peer) { "another" } else { "the" };
        format!("rank {} of {job} job", self.table.process(peer).rank)
    }

    pub(crate) fn open_port(&self, is_for_other_hosts: bool) -> Result<Port> {
        let port = Port::open()?;
        Ok(match is_for_other_hosts {
            true => port.for_other_machines(self.device.as_deref(), self.link_timeout)?,
            false => port,
        })
    }

    /// From now on, whoever has the result can reach this process.
    pub(crate) fn own_contact(&self, is_for_other_hosts: bool) -> Result<Contact> {
        let (Runtime { engine, cluster, .. }, mut has_endpoint) =
            (Runtime::get(), lock(&self.has_endpoint));
        if !*has_endpoint {
            let endpoint = Endpoint::open(self.table.clone())?;
            engine.extend_network(|own| endpoint.beside(own));
            *has_endpoint = true;
        }
        if is_for_other_hosts {
            self.table.admit_other_machines(self.device.as_deref())?;
        }
        Ok(self.table.own_contact(cluster.host_of(engine.rank()))?)
    }

    pub(super) fn is_connected_to(&self, peer: Rank) -> bool {
        lock(&self.connected).contains_key(&peer)
    }

    /// A process that has not had our goodbye would take a refused call for our loss.
    pub(super) fn awaited_at_close(&self) -> Vec<Rank> {
        let connected = lock(&self.connected);
        match connected.len() <= AWAITED_LIMIT {
            true => connected.keys().copied().collect(),
            false => partners_in(&connected),
        }
    }

    fn partners(&self) -> Vec<Rank> {
        partners_in(&lock(&self.connected))
    }

    /// The job of the first member is paired with each of the others. Within such a pair, two
    /// members are partners if their places in their jobs are equal modulo the smaller job's number.
    fn choose_partners(&self, everyone: &Members) -> Vec<Rank> {
        let mut jobs = HashMap::<u64, Vec<Rank>>::new();
        everyone
            .iter()
            .for_each(|peer| jobs.entry(self.table.process(peer).job).or_default().push(peer));
        let (own, first) = (self.table.own(), self.table.process(everyone.job_rank(0)).job);
        let ours = jobs.remove(&own.job).expect("this process is a member");
        let place = ours.iter().position(|&peer| peer == own.rank).expect("it is a member");
        jobs.retain(|&job, _| own.job == first || job == first);
        let matching = |theirs: Vec<Rank>| {
            let smaller = theirs.len().min(ours.len());
            theirs.into_iter().skip(place % smaller).step_by(smaller)
        };
        jobs.into_values().flat_map(matching).collect()
    }

    /// Changes who is connected, and tells the launcher if that was or becomes nobody.
    fn change(&self, cluster: &Cluster, change: impl FnOnce(&mut HashMap<Rank, Connected>)) {
        let mut connected = lock(&self.connected);
        let was_alone = connected.is_empty();
        change(&mut connected);
        if connected.is_empty() != was_alone {
            // The loss of the launcher is for the failure detector to report.
            let _ = cluster.job().launcher().set_connected(was_alone);
        }
    }

    /// Ends this job if a connected one has aborted, or has lost a process while errors are fatal.
    pub(super) fn check(&self) {
        if let Some((peer, status)) = self.table.heard_abort() {
            abort(status.into(), format_args!("{} has aborted", self.name_of(peer)));
        }
        let engine = Runtime::started().map(|runtime| runtime.engine);
        let Some(engine) = engine.filter(|it| !it.departures.is_empty() && !self.keeps_going)
        else {
            return;
        };
        let loss = |peer| Some((peer, engine.departures.of(peer)?.loss?));
        if let Some((peer, cause)) =
            self.partners().into_iter().find_map(loss).filter(|_| is_fatal())
        {
            abort(1, format_args!("{} is lost: {cause}", self.name_of(peer)));
        }
    }

    pub(super) fn announce_abort(&self, status: i32) {
        // The abort may have interrupted the thread that holds the lock.
        let partners = self.connected.try_lock().map(|it| partners_in(&it)).unwrap_or_default();
        let heard = self.table.heard_abort().map(|(peer, _)| peer);
        let partners = partners.into_iter().filter(|&peer| Some(peer) != heard);
        self.table.announce_abort(partners, swath_launch::pmi::exit_status(status));
    }

    /// Once the engine has closed.
    pub(super) fn close(&self, cluster: &Cluster) {
        self.check();
        lock(&self.ports).clear();
        self.change(cluster, HashMap::clear);
    }
}

fn partners_in(connected: &HashMap<Rank, Connected>) -> Vec<Rank> {
    connected.iter().filter(|(_, it)| it.is_partner).map(|(&peer, _)| peer).collect()
}

impl Connection {
    /// For a new communicator that spans jobs. All its members give `everyone` in the same order.
    pub(crate) fn new(everyone: &Members) -> Self {
        let Runtime { engine, cluster, .. } = Runtime::get();
        let others = &cluster.others;
        let peers = Vec::from_iter(everyone.iter().filter(|&it| others.table.is_of_other_job(it)));
        let partners = others.choose_partners(everyone);
        others.change(cluster, |connected| {
            peers.iter().for_each(|&peer| connected.entry(peer).or_default().communicators += 1);
            partners.iter().for_each(|&peer| connected.entry(peer).or_default().is_partner = true);
        });
        engine.watch(&partners);
        Self { cluster, peers: peers.into() }
    }

    /// Disconnects the members that no other communicator holds.
    pub(crate) fn disconnect(&self) {
        self.release(true);
    }

    fn release(&self, disconnects: bool) {
        let peers = std::mem::take(&mut *lock(&self.peers));
        self.cluster.others.change(self.cluster, |connected| {
            for peer in peers {
                let Some(Connected { communicators, .. }) = connected.get_mut(&peer) else {
                    continue;
                };
                *communicators -= 1;
                if *communicators == 0 && disconnects {
                    connected.remove(&peer);
                }
            }
        });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.release(false);
    }
}
