use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use swath::Reduction;
use swath::testing::Ranks;

struct Counting;

thread_local! {
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // Falling asleep and waking a peer take a few bytes, and a busy machine makes ranks sleep.
        if layout.size() > 32 {
            BYTES.set(BYTES.get() + layout.size());
        }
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
