//! Requests as futures, and request sets as streams, on an executor that knows nothing of Swath.

use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use futures_core::Stream;
use rustix::event::{PollFd, PollFlags, Timespec};
use swath::{Communicator, ErrorClass, Reduction, Request, RequestSet};

use crate::jobs::{LARGE, SMALL, await_nudge, nudge, numbers, on_each_link, pause};

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Polls only after a wake-up, so a lost one runs into the job's time limit.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let (sender, wake_ups) = mpsc::channel();
    let (waker, mut future) = (Waker::from(Arc::new(Signal(sender))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => wake_ups.recv().unwrap(),
        }
    }
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

type Set = RequestSet<u32, Vec<u64>>;
type Batch = Vec<(u32, Request<Vec<u64>>)>;

fn next_batch(set: &mut Set) -> Option<Batch> {
    block_on(std::future::poll_fn(|context| Pin::new(&mut *set).poll_next(context)))
}

fn receive_tag(world: &Communicator, tag: u32) -> Request<Vec<u64>> {
    world.start_receive(vec![0], 1, tag).unwrap()
}

const TAGS: u32 = 200;

/// Sends each tag as its own message, with pauses in which the receiver falls asleep.
fn send_tags(world: &Communicator) {
    for tag in 0..TAGS {
        pause(if tag % 50 == 0 { 10 } else { 0 });
        world.send(&[u64::from(tag)], 0, tag).unwrap();
    }
    await_nudge(world);
}

fn assert_has_every_tag(world: &Communicator, completed: Batch) {
    let mut pairs = Vec::from_iter(completed.into_iter().map(|(tag, it)| (tag, it.into_buffer())));
    pairs.sort();
    assert_eq!(pairs, Vec::from_iter((0..TAGS).map(|tag| (tag, vec![tag.into()]))));
    nudge(world);
}

fn set_of_every_tag(world: &Communicator) -> Set {
    let mut set = Set::new();
    (0..TAGS).for_each(|tag| set.insert(tag, receive_tag(world, tag)).unwrap());
    set
}

#[test]
fn awaited_requests_yield_their_result_and_buffer() {
    let exchange = |world: &Communicator| {
        let other = 1 - world.rank();
        block_on(async {
            for length in [SMALL, LARGE].repeat(20) {
                let receive = world.start_receive(vec![0u64; length], other, 0).unwrap();
                world.start_send(numbers(length), other, 0).unwrap().await.0.unwrap();
                let (status, buffer) = receive.await;
                assert!(status.unwrap().source() == Some(other) && buffer == numbers(length));
            }
            let short = world.start_receive(vec![0u64], other, 0).unwrap();
            world.send(&numbers(SMALL), other, 0).unwrap();
            let (status, buffer) = short.await;
            assert_eq!((status.unwrap_err().class(), buffer), (ErrorClass::Truncate, vec![1]));
            let sum = world.start_all_reduce(vec![3u64], &Reduction::sum()).unwrap();
            assert_eq!(sum.await.1, [6]);
        });
    };
    on_each_link(exchange, exchange);
}

#[test]
fn only_the_latest_waker_counts() {
    let receive = |world: &Communicator| {
        let mut request = receive_tag(world, 0);
        assert!(poll_once(&mut request).is_pending());
        nudge(world);
        assert_eq!(thread::spawn(|| block_on(request)).join().unwrap().1, [5]);
    };
    on_each_link(receive, |world| {
        await_nudge(world);
        pause(20);
        world.send(&[5u64], 0, 0).unwrap();
    });
}

#[test]
fn dropping_a_future_cancels_it_and_frees_its_buffer() {
    let abandon = |world: &Communicator| {
        let shared: Arc<[u64]> = numbers(LARGE).into();
        let mut send = world.start_send(shared.clone(), 1, 1).unwrap();
        let mut receive = receive_tag(world, 0);
        assert!(poll_once(&mut send).is_pending() && poll_once(&mut receive).is_pending());
        drop((send, receive));
        while Arc::strong_count(&shared) > 1 {
            pause(1);
        }
        nudge(world);
        assert_eq!(block_on(receive_tag(world, 0)).1, [5]);
    };
    on_each_link(abandon, |world| {
        await_nudge(world);
        assert_eq!(world.try_probe(0, 1).unwrap(), None);
        world.send(&[5u64], 0, 0).unwrap();
    });
}

#[test]
fn a_set_streams_batches_until_it_is_empty() {
    let harvest = |world: &Communicator| {
        let mut set = set_of_every_tag(world);
        let batches: Vec<_> = std::iter::from_fn(|| next_batch(&mut set)).collect();
        assert!(batches.iter().all(|batch| !batch.is_empty()));
        assert_has_every_tag(world, batches.into_iter().flatten().collect());
    };
    on_each_link(harvest, send_tags);
}

/// Four threads insert while `harvest` is called until it says that the set has ended.
fn check_inserters(harvest: impl Fn(&mut Set, &mut Batch) -> Option<()>) {
    let collect = |world: &Communicator| {
        let (mut set, mut completed) = (Set::new(), Batch::new());
        thread::scope(|threads| {
            for first in 0..4 {
                let inserter = set.inserter().unwrap();
                threads.spawn(move || {
                    for tag in (first..TAGS).step_by(4) {
                        pause(if tag % 41 == 0 { 8 } else { 0 });
                        inserter.insert(tag, receive_tag(world, tag)).unwrap();
                    }
                    pause(30); // the harvester must also wake for the last inserter's end
                });
            }
            while harvest(&mut set, &mut completed).is_some() {}
        });
        assert_has_every_tag(world, completed);
    };
    on_each_link(collect, send_tags);
}

#[test]
fn other_threads_add_to_a_set_during_a_wait() {
    check_inserters(|set, completed| set.wait_some(completed).unwrap().map(drop));
}

#[test]
fn other_threads_add_to_a_set_that_is_awaited() {
    check_inserters(|set, completed| next_batch(set).map(|batch| completed.extend(batch)));
}

fn is_readable(set: &mut Set, timeout: Option<&Timespec>) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(set.descriptor().unwrap(), PollFlags::IN)];
    rustix::event::poll(&mut watched, timeout).unwrap() == 1
}

#[test]
fn other_threads_add_to_a_set_whose_descriptor_is_polled() {
    check_inserters(|set, completed| {
        assert!(is_readable(set, None));
        set.test_some(completed).unwrap().map(drop)
    });
}

#[test]
fn the_descriptor_is_readable_only_while_there_is_something_to_harvest() {
    let harvest = |world: &Communicator| {
        let (mut set, mut completed) = (set_of_every_tag(world), Batch::new());
        let moment = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
        assert!(!is_readable(&mut set, Some(&moment)));
        nudge(world);
        while !set.is_empty() {
            assert!(is_readable(&mut set, None));
            set.test_some(&mut completed).unwrap();
        }
        assert!(is_readable(&mut set, None), "the end of the set is news too");
        assert_eq!(set.test_some(&mut completed), Ok(None));
        assert!(!is_readable(&mut set, Some(&moment)));
        set.insert(0, world.start_send(vec![0], None, 0).unwrap()).unwrap();
        assert!(is_readable(&mut set, None), "a request that had finished before it joined");
        assert_has_every_tag(world, completed);
    };
    on_each_link(harvest, |world| {
        await_nudge(world);
        send_tags(world);
    });
}

#[test]
fn a_probe_is_woken_by_its_message_and_a_dropped_one_takes_nothing() {
    on_each_link(
        |world| {
            assert!(poll_once(&mut pin!(world.matched_probe_async(1, 0))).is_pending());
            nudge(world);
            for (tag, length) in [(0, SMALL), (1, LARGE)] {
                let status = block_on(world.probe_async(swath::Any, tag)).unwrap();
                let message = block_on(world.matched_probe_async(1, swath::Any)).unwrap();
                assert_eq!((status.count::<u64>(), message.status()), (Some(length), status));
                assert!(message.receive_vec::<u64>().unwrap() == numbers(length));
            }
            thread::scope(|threads| {
                threads.spawn(|| {
                    pause(20);
                    world.send(&7_u8, 0, 2).unwrap();
                });
                assert_eq!(block_on(world.probe_async(0, 2)).unwrap().packed_size(), 1);
            });
            assert_eq!(block_on(world.probe_async(2, 0)).unwrap_err().class(), ErrorClass::Rank);
        },
        |world| {
            await_nudge(world);
            for (tag, length) in [(0, SMALL), (1, LARGE)] {
                pause(20);
                world.send(&numbers(length), 0, tag).unwrap();
            }
        },
    );
}

#[test]
fn a_waiting_probe_fails_when_its_peer_is_lost_or_its_rank_finalizes() {
    let outcome = crate::jobs::over_shm().keep_going().launch_outcome(|| {
        let universe = swath::init().unwrap();
        let world = universe.world().clone();
        if world.rank() == 1 {
            pause(30);
            std::process::exit(3);
        }
        println!("{:?}", block_on(world.probe_async(1, 0)).unwrap_err().class());
        let waiting = thread::spawn(move || block_on(world.probe_async(0, 0)));
        pause(30);
        drop(universe);
        println!("{}", waiting.join().unwrap().unwrap_err());
    });
    crate::jobs::assert_says(
        &outcome,
        &["PeerLost\n", "probe_async, communicator world: Swath has been finalized"],
    );
}
