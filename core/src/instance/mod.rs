//! This process's part in the job: joining it, opening the transports, and noticing who has left.

mod business_card;
mod cluster;
mod failure_detector;
pub(crate) mod other_jobs;
pub(crate) mod runtime;
pub(crate) mod settings;

use swath_launch::Job;
use swath_progress::{Context, Engine, REQUEST_LIMIT, Setup, Table};

pub(crate) use self::business_card::wire_format;
pub use self::cluster::Cluster;
use self::runtime::{FIRST_SERIAL, Runtime};
use self::settings::Settings;
use crate::{Error, ErrorClass, Result};

/// Joins the job and makes an engine. Any earlier one has been finalized.
///
/// # Safety
/// Unless `is_threaded`, the program's calls into Swath never overlap.
pub(crate) unsafe fn join(is_threaded: bool) -> Result<&'static Runtime> {
    match is_threaded {
        true => swath_progress::detect_threads(),
        // SAFETY: the caller's promise.
        false => unsafe { swath_progress::promise_one_thread() },
    }
    // Launchers leave the others waiting for a rank that fails before it has joined.
    let earlier = Runtime::started();
    let job = earlier.map_or_else(Job::join, |earlier| earlier.cluster.rejoin())?;
    let (rank, ranks) = (job.rank(), job.size());
    let is_crowded = job.local_ranks().len() > job.cpus();
    let (cluster, settings) = Cluster::join(job)?;
    let engine = make_engine(cluster, &settings, (rank, ranks), is_crowded)
        .inspect_err(|error| cluster.give_up(error))?;
    crate::fatal::join(cluster);
    let (is_threaded, next_serial) = (is_threaded.into(), FIRST_SERIAL.into());
    let final_counters = Default::default();
    Ok(Runtime { engine, cluster, settings, is_threaded, next_serial, final_counters, earlier }
        .install())
}

fn make_engine(
    cluster: &'static Cluster,
    settings: &Settings,
    (rank, ranks): (u32, u32),
    is_crowded: bool,
) -> Result<&'static Engine> {
    if ranks >> Context::RANK_BITS != 0 {
        return Err(Error::new(ErrorClass::Other, format!("{ranks} ranks are more than 2^24")));
    }
    let engine = Engine::new(Setup {
        rank,
        ranks,
        key: cluster.key(),
        table: Table::new(REQUEST_LIMIT)?,
        host: Some(cluster.host()),
        services: Box::new(cluster),
        eager_budget: settings.eager_budget,
        has_cross_memory: settings.has_cross_memory,
        is_crowded,
        has_timer: true,
    });
    cluster.publish_address(engine.lane_address(0)?)?;
    Ok(engine)
}
