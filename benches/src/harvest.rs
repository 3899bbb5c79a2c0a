//! What pending requests cost, in time and in memory.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use swath::{Communicator, RequestSet};

use crate::meters::{Resident, cost};
use crate::{Figure, Result};

/// Messages between acknowledgements.
const WINDOW: usize = 32;

/// Tags of a set of `depth`, a power of two, in a scattered order.
fn tags(depth: usize) -> impl Iterator<Item = u32> {
    (0_usize..).map(move |turn| (turn * 7919 % depth) as u32)
}

/// Nanoseconds for rank 1 to harvest one of `depth` receives and post it again.
fn completion(world: &Communicator, depth: usize) -> swath::Result<f64> {
    let world = world.duplicate()?;
    let (mut set, mut completed, mut tags) = (RequestSet::new(), Vec::new(), tags(depth));
    for tag in (0..depth as u32).filter(|_| world.rank() == 1) {
        set.insert(tag, world.start_receive(vec![0_u32], 0, tag)?)?;
    }
    let window = cost(2000, || {
        if world.rank() == 0 {
            tags.by_ref().take(WINDOW).try_for_each(|tag| world.send(&[tag], 1, tag))?;
            return world.receive(&mut [0_u8; 0], 1, 0).map(drop);
        }
        let mut harvested = 0;
        while harvested < WINDOW {
            harvested += set.wait_some(&mut completed)?.unwrap_or(0);
            for (tag, request) in completed.drain(..) {
                let buffer = request.into_buffer();
                assert_eq!(buffer[0], tag);
                set.insert(tag, world.start_receive(buffer, 0, tag)?)?;
            }
        }
        world.send(&[0_u8; 0], 0, 0)
    })?;
    Ok(window / WINDOW as f64)
}

pub(crate) fn by_depth(world: &Communicator) -> Result<Vec<Figure>> {
    let (shallow, deep) = (completion(world, 64)?, completion(world, 65_536)?);
    let name =
        format!("a completion with 65,536 pending, {deep:.0} ns, over {shallow:.0} ns with 64");
    let figure = Figure::at_most(name, deep / shallow, 2.0, "times");
    Ok((world.rank() == 1).then_some(figure).into_iter().collect())
}

/// The library's memory for a million receives with different tags. The program's own list of
/// requests is resident before the count starts.
pub(crate) fn memory(world: &Communicator) -> Result<Vec<Figure>> {
    const RECEIVES: usize = 1_000_000;
    let mut requests = Vec::with_capacity(RECEIVES);
    for slot in requests.spare_capacity_mut() {
        *std::hint::black_box(slot) = std::mem::MaybeUninit::zeroed();
    }
    let resident = Resident::now();
    for tag in 0..RECEIVES as u32 {
        requests.push(world.start_receive(Vec::<u8>::new(), 0, tag)?);
    }
    let each = resident.growth() / RECEIVES as f64;
    Ok(vec![Figure::at_most("memory of a pending receive", each, 128.0, "bytes")])
}

/// One thread posts a window of receives, sends to them, and completes them in either way. Each
/// future is polled before its message is sent, so its waker is registered and run.
pub(crate) fn futures(world: &Communicator) -> Result<Vec<Figure>> {
    let mut buffers = vec![vec![0_u32]; WINDOW];
    let send_all = || (0..WINDOW as u32).try_for_each(|tag| world.send(&[tag], 0, tag));

    let (mut set, mut completed) = (RequestSet::new(), Vec::new());
    let mut in_set = |buffers: &mut Vec<_>| {
        cost(2000, || {
            for (tag, buffer) in (0..).zip(buffers.drain(..)) {
                set.insert(tag, world.start_receive(buffer, 0, tag)?)?;
            }
            send_all()?;
            while set.wait_some(&mut completed)?.is_some() {}
            buffers.extend(completed.drain(..).map(|(_, request)| request.into_buffer()));
            Ok(())
        })
    };
    let with_one_thread = in_set(&mut buffers)?;

    let (mut pending, context) = (Vec::new(), &mut Context::from_waker(Waker::noop()));
    let as_futures = cost(2000, || {
        for (tag, buffer) in (0..).zip(buffers.drain(..)) {
            let mut future = world.start_receive(buffer, 0, tag)?;
            assert!(Pin::new(&mut future).poll(context).is_pending());
            pending.push(future);
        }
        send_all()?;
        pending.drain(..).try_for_each(|mut future| {
            loop {
                if let Poll::Ready((result, buffer)) = Pin::new(&mut future).poll(context) {
                    buffers.push(buffer);
                    return result.map(drop);
                }
            }
        })
    })?;
    // The first future has started the progress thread, so the set now pays for atomics too.
    let [future, member, alone] =
        [as_futures, in_set(&mut buffers)?, with_one_thread].map(|window| window / WINDOW as f64);
    let name = format!(
        "a future's completion, {future:.0} ns, over a set's {member:.0} ns ({alone:.0} ns with one thread)"
    );
    Ok(vec![Figure::at_most(name, future / member, 2.0, "times")])
}
