use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

use swath::testing::Ranks;
use swath::{Collective, ErrorClass, Grid, Reduction, start_all, wait_all};

struct Counting;

thread_local! {
    static BYTES: Cell<usize> = const { Cell::new(0) };
    /// A larger allocation fails.
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

// SAFETY: every call fails, or goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST.get() {
            return std::ptr::null_mut();
        }
        BYTES.set(BYTES.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, base: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(base, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The engine's own tables grow now and then, when timing brings a new longest queue, so this
/// takes the best of several rounds. An allocation in each call would spoil them all.
#[test]
fn repeated_blocking_collectives_allocate_nothing() {
    for size in [2, 5] {
        Ranks::new(size).run(|world| {
            for count in [1, 20_000] {
                let (mut own, mut all) = (vec![0_u64; count], vec![0; count * size]);
                let round = |_| {
                    let before = BYTES.get();
                    world.all_reduce(&mut own, &Reduction::sum()).unwrap();
                    world.broadcast(&mut own, 1).unwrap();
                    world.gather(&own, &mut all, 0).unwrap();
                    world.barrier().unwrap();
                    BYTES.get() - before
                };
                assert_eq!((0..30).map(round).min(), Some(0), "{count} elements");
            }
        });
    }
}

#[test]
fn restarted_persistent_collectives_allocate_nothing() {
    /// A wait that lasts this long lists its requests, to fail those that can never finish.
    const LONG_WAIT: Duration = Duration::from_millis(100);
    Ranks::new(3).run(|world| {
        let ring = world.cartesian(Grid::new(&[3], &[true]).unwrap()).unwrap().unwrap();
        let max = Reduction::max();
        let prepare = |count: usize| {
            let blocks = |blocks: usize| vec![1_u64; count * blocks];
            let greatest = Collective::all_reduce(blocks(1), &max);
            let halo = Collective::neighbour_all_to_all((blocks(2), blocks(2)));
            [
                world.persistent(greatest).unwrap().erase(),
                world.persistent(Collective::all_to_all(blocks(3))).unwrap().erase(),
                ring.persistent(halo).unwrap().erase(),
            ]
        };
        // The engine's queues grow to the longest that they have been. So the warm-up has four
        // times the requests, which each rank in turn starts late and backwards, while the others sleep.
        let mut requests = Vec::from_iter([1, 6000].repeat(4).into_iter().flat_map(prepare));
        for late in [0, 1, 2, 0, 1, 2] {
            world.barrier().unwrap();
            if late == world.rank() {
                std::thread::sleep(LONG_WAIT / 5);
                // The two may be on different lanes.
                [world, &ring].iter().for_each(|it| _ = it.try_probe(0, 0).unwrap());
                requests.iter_mut().rev().for_each(|it| it.start().unwrap());
            } else {
                start_all(&mut requests).unwrap();
            }
            wait_all(&mut requests).unwrap();
        }
        let requests = &mut requests[..6];
        let mut round = || {
            let (before, began) = (BYTES.get(), Instant::now());
            requests.iter_mut().for_each(|it| _ = it.start().and_then(|()| it.wait()).unwrap());
            start_all(requests).and_then(|()| wait_all(requests)).unwrap();
            (began.elapsed() < LONG_WAIT).then(|| BYTES.get() - before)
        };
        round();
        let counted = Vec::from_iter((0..300).filter_map(|_| round()));
        world.barrier().unwrap();
        assert!(counted.len() > 100, "most rounds were long waits");
        assert!(counted.iter().all(|&bytes| bytes == 0), "{counted:?}");
    });
}

#[test]
fn a_rank_that_gets_no_scratch_fails_and_leaves_nobody_waiting() {
    const COUNT: usize = 1 << 18;
    Ranks::new(4).run(|world| {
        let (is_short, sum) = (world.rank() == 2, Reduction::sum());
        let (mut own, mut share) = (vec![1_u32; COUNT], vec![0; COUNT / 4]);
        let [first, second] = [own.clone(), own.clone()];
        LARGEST.set(if is_short { COUNT / 2 } else { usize::MAX });
        let results = [
            world.reduce_scatter(&own, &mut share, &sum),
            world.all_reduce(&mut own, &Reduction::commutative(u32::wrapping_add)),
            world.start_all_reduce(first, &sum).unwrap().wait().map(drop),
            world.start_all_to_all(second).unwrap().wait().map(drop),
        ];
        LARGEST.set(usize::MAX);
        for result in results {
            assert_eq!(result.map_err(|error| error.class()), Err(ErrorClass::NoMemory));
        }
        assert_eq!(world.all_reduce_one(1, &sum), Ok(4));
    });
}
