//! Small messages allocate nothing once a job has warmed up, and a lack of memory is an error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::time::Instant;

use swath::{Any, Communicator, ErrorClass, Reduction, RequestSet};

use crate::jobs::{links, pause};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    /// Longer allocations fail.
    pub(crate) static LONGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Counting;

// SAFETY: it fails, or passes the call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        if layout.size() > LONGEST.get() {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

/// When a queue first reaches its greatest depth is a matter of timing, so one clean batch shows
/// the steady state. In each batch, both ranks go to sleep ten times.
///
/// The look for lost peers, every 100 ms, may allocate: that follows the clock, not the messages.
fn assert_settles(world: &Communicator, name: &str, mut exchange: impl FnMut()) {
    let mut allocates = |&round: &usize| {
        pause(if round % 8 == 4 * world.rank() { 3 } else { 0 });
        allocations_in(&mut exchange) > 0
    };
    let is_clean = |_| {
        let began = Instant::now();
        let rounds = (0..80).filter(&mut allocates).count();
        let is_clean = rounds <= 1 + began.elapsed().as_millis() as usize / 100;
        // Both ranks must run the same number of batches.
        world.all_reduce_one(u8::from(is_clean), &Reduction::min()).unwrap() == 1
    };
    assert!((0..10).any(is_clean), "every batch of {name} allocated");
}

fn exchange_in_every_way(world: &Communicator, length: usize) {
    let other = 1 - world.rank();
    let mut spare = vec![vec![0u8; length]; 2];
    let (outgoing, mut incoming) = (vec![1u8; length], vec![0u8; length]);
    assert_settles(world, "blocking calls", || {
        world.send(&outgoing, other, 0).unwrap();
        world.receive(&mut incoming, Any, 0).unwrap();
    });
    assert_settles(world, "early messages", || {
        world.send(&outgoing, other, 0).unwrap();
        world.probe(other, 0).unwrap();
        world.receive(&mut incoming, other, Any).unwrap();
    });
    let start = |spare: &mut Vec<Vec<u8>>| {
        let receive = world.start_receive(spare.pop().unwrap(), other, 0).unwrap();
        [receive, world.start_send(spare.pop().unwrap(), other, 0).unwrap()]
    };
    assert_settles(world, "requests", || {
        let mut requests = start(&mut spare);
        swath::wait_all(&mut requests).unwrap();
        spare.extend(requests.map(swath::Request::into_buffer));
    });
    let (mut set, mut completed) = (RequestSet::new(), Vec::new());
    assert_settles(world, "a request set", || {
        start(&mut spare).into_iter().for_each(|it| set.insert((), it.erase()).unwrap());
        while set.wait_some(&mut completed).unwrap().is_some() {}
        spare.extend(completed.drain(..).map(|((), it)| it.into_buffer().downcast().unwrap()));
    });
    let receive = world.persistent_receive(incoming, other, 0).unwrap();
    let (mut requests, mut indices) =
        ([receive, world.persistent_send(outgoing, other, 0).unwrap()], Vec::new());
    assert_settles(world, "persistent requests", || {
        swath::start_all(&mut requests).unwrap();
        while swath::wait_some(&mut requests, &mut indices).unwrap().is_some() {}
    });
}

#[test]
fn a_small_message_allocates_nothing_in_steady_state() {
    assert_eq!(allocations_in(|| drop(black_box(Box::new(0)))), 1);
    for job in links() {
        job.run(|world| [8, 1000].into_iter().for_each(|it| exchange_in_every_way(world, it)));
    }
}

#[test]
fn a_lack_of_memory_is_an_error_and_loses_nothing() {
    swath::testing::run(1, |world| {
        let mut send = world.start_send(vec![7u8; 1 << 20], 0, 0).unwrap();
        let message = world.matched_probe(0, 0).unwrap();
        LONGEST.set(1 << 18);
        let rejected = message.receive_vec::<u8>().unwrap_err();
        let mut set = RequestSet::new();
        let mut insert = |token| set.insert(token, world.start_send(vec![0u8], None, 0).unwrap());
        let from_set = (0..100_000u64).find_map(|token| insert(token).err()).unwrap().error;
        let from_scope: swath::Result<()> = swath::scope(|scope| {
            (0..100_000).try_for_each(|_| scope.start_send(world, &[0u8], None, 0).map(drop))
        });
        LONGEST.set(usize::MAX);
        for error in [rejected.error, from_set, from_scope.unwrap_err()] {
            assert_eq!(error.class(), ErrorClass::NoMemory, "{error}");
        }
        assert_eq!(rejected.value.receive_vec::<u8>().unwrap(), [7; 1 << 20]);
        send.wait().unwrap();
    });
}
