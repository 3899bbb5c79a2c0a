//! Lanes over real shared memory, with both ranks in this process.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use swath_transport::net::{Direction, Rest};

use crate::simulation::engines_on_one_host;
use crate::{Channel, Context, Engine, Handle, Kind, Members, Phase, ReadyList, Region};

const THREADS: usize = 4;
const MESSAGES: usize = 100;

/// Two ranks in this process, joined by shared memory.
fn engines() -> [&'static Engine; 2] {
    engines_among(2)
}

/// The first two of a host's `ranks`. Rings shrink as a host fills.
fn engines_among(ranks: u32) -> [&'static Engine; 2] {
    let engines = engines_on_one_host(ranks, 1 << 16, crate::EAGER_BUDGET).unwrap();
    [engines[0], engines[1]]
}

fn channel(engine: &'static Engine, lane: usize) -> Channel {
    let (context, members) = (Context::new(0, 0, lane), Members::consecutive(0, 2));
    engine.channel(context, members, engine.rank(), Arc::new(())).unwrap()
}

/// Starts a request on a word that is never freed.
fn start(channel: &Channel, kind: Kind, peer: i32, tag: i32, value: usize) -> (Handle, &AtomicU64) {
    let word: &AtomicU64 = Box::leak(Box::new(AtomicU64::new(value as u64)));
    // SAFETY: the word lives for ever, and is read only once the request has finished.
    let region = unsafe { Region::contiguous(word.as_ptr().cast(), 8) };
    (channel.start(kind, region, peer, tag).unwrap(), word)
}

/// Sends messages from a rank to itself, and returns a list that awaits all the requests.
fn send_to_self(channel: &Channel, tag: i32) -> (ReadyList, Vec<&AtomicU64>) {
    let list = ReadyList::new(channel.engine.table()).unwrap();
    let mut received = Vec::new();
    for number in 0..MESSAGES {
        let (receive, word) = start(channel, Kind::Receive, 0, tag, usize::MAX);
        for handle in [receive, start(channel, Kind::Send, 0, tag, number).0] {
            // SAFETY: the request was made just above.
            unsafe { list.add(handle, 0) };
        }
        received.push(word);
    }
    (list, received)
}

/// Harvests and frees the requests of `send_to_self`, and checks the messages' order.
fn harvest(engine: &Engine, (list, received): (ReadyList, Vec<&AtomicU64>)) {
    for _ in 0..2 * MESSAGES {
        // SAFETY: this thread owns the list, which hands over finished requests.
        engine
            .wait_until(|| unsafe { list.take().map(|it| engine.table().release(it.0)) }.is_some());
    }
    assert!(received.iter().map(|word| word.load(Relaxed)).eq(0..MESSAGES as u64));
}

#[test]
fn threads_allocate_submit_and_harvest_while_a_lanes_owner_is_frozen() {
    let [engine, _] = engines();
    let [frozen, open] = [0, 1].map(|lane| &*Box::leak(Box::new(channel(engine, lane))));
    let finished: Vec<_> = (0..THREADS as i32).map(|tag| send_to_self(frozen, tag)).collect();
    while engine.poll() {}

    let owner = frozen.lane.enter();
    let (report, reports) = mpsc::channel();
    for (tag, finished) in (0..).zip(finished) {
        let report = report.clone();
        thread::spawn(move || {
            harvest(engine, finished);
            let submitted = send_to_self(frozen, tag);
            harvest(engine, send_to_self(open, tag));
            report.send(submitted).unwrap();
        });
    }
    let next = |_| reports.recv_timeout(Duration::from_secs(30)).expect("no thread is blocked");
    let submitted: Vec<_> = (0..THREADS).map(next).collect();
    let waiting = submitted.iter().flat_map(|(list, _)| list.members());
    let active = waiting.filter(|&(handle, _)| engine.table().phase(handle) == Phase::Active);
    assert_eq!(active.count(), THREADS * 2 * MESSAGES, "only the owner may start them");

    drop(owner);
    while engine.poll() {}
    assert!(engine.table().used_entries().all(|(at, it)| it.phase(it.handle(at)) != Phase::Active));
    submitted.into_iter().for_each(|submitted| harvest(engine, submitted));
}

#[test]
fn a_lane_does_not_rest_while_its_sends_have_room() {
    let [sender, receiver] = engines().map(|engine| channel(engine, 0));
    while !sender.lane.enter().peers.wants_room() {
        start(&sender, Kind::Send, 1, 0, 0);
    }
    assert_eq!(sender.lane.enter().rest(), Rest::Sleep);
    receiver.engine.poll();
    assert_eq!(sender.lane.enter().rest(), Rest::None);
}

#[test]
fn a_thread_leaves_attended_lanes_alone_and_serves_the_others() {
    let [engine, peer] = engines();
    let [own, other] = [0, 1].map(|lane| channel(engine, lane));
    let (receive, _) = start(&other, Kind::Receive, 1, 0, 0);
    start(&channel(peer, 1), Kind::Send, 0, 0, 0);
    let look = || {
        thread::sleep(Duration::from_millis(1));
        engine.poll_among(own.lanes());
        engine.table().is_finished(receive)
    };
    for _ in 0..20 {
        other.lane.attend();
        assert!(!look(), "another thread's lane was polled");
    }
    assert!(look(), "the lane starved");
}

#[test]
fn a_long_message_arrives_whole_whether_or_not_its_receive_came_first() {
    let [sender, receiver] = engines().map(|engine| channel(engine, 0));
    let begin = |channel: &Channel, kind, peer, tag, bytes: &mut [u8]| {
        // SAFETY: each buffer outlives its request, and is read only after that has finished.
        let region = unsafe { Region::contiguous(bytes.as_mut_ptr(), bytes.len()) };
        channel.start(kind, region, peer, tag).unwrap()
    };
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        // Enough of them to fill the ring in the middle of a message.
        let mut messages = Vec::from_iter((0..50).map(|_| {
            let length = [65_536, 65_537, 100_000, 600_000][random.usize(..4)];
            let room = [length, length, length + 9, 20_000, 0][random.usize(..5)];
            let first = random.u8(..);
            (
                Vec::from_iter((0..length).map(|at| (at % 251) as u8 ^ first)),
                vec![0; room],
                random.bool(),
            )
        }));
        let mut requests = Vec::new();
        for (tag, (sent, received, is_early)) in (0..).zip(&mut messages) {
            if *is_early {
                requests.push((&receiver, begin(&receiver, Kind::Receive, 0, tag, received)));
            }
            requests.push((&sender, begin(&sender, Kind::Send, 1, tag, sent)));
        }
        receiver.engine.poll();
        for (tag, (_, received, _)) in (0..).zip(&mut messages).filter(|(_, it)| !it.2) {
            requests.push((&receiver, begin(&receiver, Kind::Receive, 0, tag, received)));
        }
        while sender.engine.poll() | receiver.engine.poll() {}
        assert!(requests.iter().all(|(channel, it)| channel.engine.table().is_finished(*it)));
        for (sent, received, _) in &messages {
            let common = sent.len().min(received.len());
            assert!(
                sent[..common] == received[..common]
                    && received[common..].iter().all(|&it| it == 0)
            );
        }
    }
}

#[test]
fn a_receive_does_not_end_before_its_sender_can_learn_of_it() {
    let [sender, receiver] = engines().map(|engine| channel(engine, 0));
    while !receiver.lane.enter().peers.wants_room() {
        start(&receiver, Kind::Send, 0, 1, 0);
    }
    let (receive, _) = start(&receiver, Kind::Receive, 0, 0, 0);
    let (send, _) = start(&sender, Kind::SynchronousSend, 1, 0, 0);
    receiver.engine.poll();
    while !receiver.engine.table().is_finished(receive) {
        assert!(sender.engine.poll() | receiver.engine.poll());
    }
    sender.engine.poll();
    assert!(sender.engine.table().is_finished(send));
}

/// An origin, and a target that has exposed `length` bytes, which are never freed.
fn window(ranks: u32, length: usize) -> ([Channel; 2], &'static [AtomicU8]) {
    let [origin, target] = engines_among(ranks).map(|engine| channel(engine, 0));
    let memory = Vec::from_iter((0..2 * length).map(|_| AtomicU8::new(0))).leak();
    let start = memory.as_ptr().expose_provenance() as u64;
    // SAFETY: the bytes are atomics, and are leaked.
    unsafe { target.expose_on_host(start..start + length as u64) };
    ([origin, target], memory)
}

fn copy(origin: &Channel, direction: Direction, own: &mut [u8], at: &AtomicU8) -> bool {
    // SAFETY: both ends are that long, and the copy is over when this returns.
    unsafe {
        let region = Region::contiguous(own.as_mut_ptr(), own.len());
        origin.copy_within_host(direction, &region, (1, at.as_ptr().expose_provenance() as u64), ())
    }
}

fn delegated_bytes(origin: &Channel) -> u64 {
    origin.engine.counters()["window_delegated_bytes"]
}

#[test]
fn a_put_that_its_origin_has_taken_back_is_never_made_by_its_target() {
    for length in [1, 1024, 1 << 15, 1 << 16] {
        let ([origin, target], memory) = window(2, length);
        assert!(copy(&origin, Direction::Put, &mut vec![1; length], &memory[0]));
        assert!(memory[..length].iter().all(|byte| byte.swap(2, Relaxed) == 1));
        assert!(target.engine.poll() && origin.engine.poll());
        assert!(memory[..length].iter().all(|byte| byte.load(Relaxed) == 2));
        assert_eq!((delegated_bytes(&origin), origin.engine.counters()["dropped_frames"]), (0, 0));
    }
}

#[test]
fn a_polling_target_makes_puts_and_gets_but_only_in_its_window() {
    copy_with_a_polling_target(2, &[1, 40, 1024, 1 << 15, (1 << 15) + 1, 1 << 20]);
}

#[test]
fn a_polling_target_helps_on_the_small_rings_of_a_full_host_too() {
    copy_with_a_polling_target(17, &[(1 << 14) - 8, 1 << 14, 1 << 15]);
    copy_with_a_polling_target(65, &[(1 << 12) - 8, 1 << 14, 1 << 15]);
}

/// Puts and gets each length until the target has helped, and again past the end of its window.
fn copy_with_a_polling_target(ranks: u32, lengths: &[usize]) {
    let ([origin, target], memory) = window(ranks, 1 << 20);
    let is_over = Arc::new(AtomicU8::new(0));
    let flag = is_over.clone();
    let poller = thread::spawn(move || {
        while flag.load(Relaxed) == 0 {
            target.engine.poll();
        }
    });
    for (length, is_inside) in lengths.iter().flat_map(|&it| [(it, true), (it, false)]) {
        let at = &memory[(1 << 20) - length + usize::from(!is_inside)];
        for direction in [Direction::Put, Direction::Get] {
            let (mut round, mut delegated) = (0_u32, 0);
            // The poller may have no core for a while.
            while if is_inside { delegated == 0 } else { round < 20 } {
                round += 1;
                let (mut sent, mut fetched) = (vec![round as u8; length], vec![0; length]);
                for (step, own) in [(Direction::Put, &mut sent), (Direction::Get, &mut fetched)] {
                    let before = delegated_bytes(&origin);
                    assert!(copy(&origin, step, own, at));
                    delegated += (delegated_bytes(&origin) - before) * u64::from(step == direction);
                }
                assert!(sent == fetched && (is_inside || delegated == 0));
            }
        }
    }
    is_over.store(1, Relaxed);
    poller.join().unwrap();
}
