//! Jobs too large for this machine, with every rank's real engine on the simulated network.

use std::sync::Arc;

use swath::raw::{
    Basic, Buffer, Collective, CollectiveContext, HostMap, Operands, Operation, Predefined, Type,
};
use swath_progress::simulation::Simulation;
use swath_progress::{ANY, Channel, Context, Ending, Handle, Kind, Phase, Region};
use swath_transport::net::sim::Conditions;

use crate::meters::{MIB, Resident};
use crate::{Figure, Result};

pub(crate) fn start(ranks: usize) -> Result<(Simulation, Vec<Channel>)> {
    let job = Simulation::new(ranks as u32, 16 * ranks, 1, Conditions::IDEAL)?;
    let channels = job.channels(Context::new(0, 0, 0))?;
    Ok((job, channels))
}

/// # Safety
/// `memory` must stay as and where it is until the request is over.
unsafe fn post(channel: &Channel, kind: Kind, memory: &mut [u64], peer: i32) -> Handle {
    // SAFETY: the caller's promise.
    let region = unsafe { Region::contiguous(memory.as_mut_ptr().cast(), size_of_val(memory)) };
    channel.start(kind, region, peer, 0).expect("the table has room")
}

/// Releases the request if it has finished, which it must have done well.
fn is_over(job: &Simulation, handle: Handle) -> bool {
    let is_over = job.table.phase(handle) != Phase::Active;
    if is_over {
        // SAFETY: it has finished, and callers drop the handle.
        unsafe {
            assert_eq!(job.table.outcome(handle).ending, Ending::Done);
            job.table.release(handle);
        }
    }
    is_over
}

/// 1,000 ranks each send 1 KiB messages, one at a time, to a rank that receives only once all of
/// them are held up.
pub(crate) fn incast() -> Result<Vec<Figure>> {
    const SENDERS: usize = 1000;
    const MESSAGES: usize = 1000;
    let (resident, (job, channels)) = (Resident::now(), start(SENDERS + 1)?);
    let mut payloads: Vec<_> = (0..=SENDERS).map(|rank| [rank as u64; 128]).collect();
    let mut senders: Vec<_> = (1..=SENDERS).map(|rank| (rank, MESSAGES, None::<Handle>)).collect();
    let mut send_more = || {
        let mut has_sent = false;
        for (rank, left, pending) in &mut senders {
            *pending = pending.filter(|&handle| !is_over(&job, handle));
            if pending.is_none() && *left > 0 {
                // SAFETY: the payloads are never written, and outlive the job's last step.
                *pending =
                    Some(unsafe { post(&channels[*rank], Kind::Send, &mut payloads[*rank], 0) });
                (*left, has_sent) = (*left - 1, true);
            }
        }
        job.step();
        has_sent
    };
    while (0..20).filter(|_| send_more()).count() > 0 {}

    let (mut inbox, mut total) = ([0; 128], 0);
    for _ in 0..SENDERS * MESSAGES {
        // SAFETY: the inbox is left alone until the receive is over.
        let receive = unsafe { post(&channels[0], Kind::Receive, &mut inbox, ANY) };
        while !is_over(&job, receive) {
            send_more();
        }
        total += inbox[127] as usize;
    }
    assert_eq!(total, MESSAGES * SENDERS * (SENDERS + 1) / 2);
    let growth = resident.peak_growth() / MIB;
    Ok(vec![Figure::at_most("1,000-to-1 flood, memory of all ranks together", growth, 64.0, "MiB")])
}

/// An all-reduce and a halo exchange on a periodic 3-D grid.
pub(crate) fn scale() -> Result<Vec<Figure>> {
    let per_doubling =
        |ranks: usize| Ok::<_, crate::Error>(connections(ranks)? as f64 / f64::from(ranks.ilog2()));
    let (small, large) = (per_doubling(256)?, per_doubling(16_384)?);
    let name = "connections a rank over log2 N, 16,384 ranks (target: as on 256)";
    Ok(vec![Figure::at_most(name, large, small, "")])
}

/// The most that any rank has made.
fn connections(ranks: usize) -> Result<usize> {
    let (job, channels) = start(ranks)?;
    all_reduce(&job, None)?;
    let mut dimensions = [0; 3];
    swath::Grid::balance(ranks, &mut dimensions)?;
    let grid = swath::Grid::new(&dimensions, &[true; 3])?;
    for (axis, distance) in [0, 1, 2].into_iter().flat_map(|axis| [(axis, 1), (axis, -1)]) {
        let mut faces: Vec<_> = (0..ranks).map(|rank| [[rank as u64], [u64::MAX]]).collect();
        let (mut pending, mut sources) = (Vec::new(), Vec::new());
        for (rank, [own, halo]) in faces.iter_mut().enumerate() {
            let (Some(from), Some(to)) = grid.shift(rank, axis, distance)? else {
                unreachable!("the grid is periodic")
            };
            for (kind, face, peer) in [(Kind::Receive, halo, from), (Kind::Send, own, to)] {
                // SAFETY: the faces are left alone until every request is over.
                pending.push(unsafe { post(&channels[rank], kind, face, peer as i32) });
            }
            sources.push(from as u64);
        }
        while !pending.is_empty() {
            job.step();
            pending.retain(|&handle| !is_over(&job, handle));
        }
        assert!(faces.iter().map(|[_, [halo]]| halo).eq(&sources));
    }
    Ok((0..ranks as u32).map(|rank| job.network.connections(rank)).max().unwrap_or(0))
}

pub(crate) fn all_reduce(job: &Simulation, hosts: Option<HostMap>) -> Result<()> {
    let hosts = hosts.map(Arc::new);
    let (ranks, word) = (job.engines.len(), Type::basic(Basic::U64));
    let reducer = &Operation::predefined(Predefined::Sum).bind(&word)?;
    let (mut values, mut pending) = (Vec::from_iter(0..ranks as u64), Vec::new());
    let channels = job.channels(Context::new(0, 0, 0).for_collectives())?;
    for (channel, value) in channels.into_iter().zip(&mut values) {
        let (output, context) =
            (std::ptr::from_mut(value).cast(), CollectiveContext::new(channel, hosts.clone()));
        // SAFETY: the values are left alone until every rank has finished.
        pending.push(unsafe {
            let input = Buffer::new(output, 1, &word).expect("one word fits");
            context.start(&Collective::AllReduce(Operands { input, output, reducer }))?
        });
    }
    while !pending.is_empty() {
        job.step();
        pending.retain(|&handle| !is_over(job, handle));
    }
    assert!(values.iter().all(|&sum| sum as usize == ranks * (ranks - 1) / 2));
    Ok(())
}
