//! Sends that go on with no request.

use std::sync::Arc;

use crate::jobs::{
    LARGE, SMALL, UNSENT, assert_says, await_nudge, links, numbers, on_each_link, over_shm, pause,
};

#[test]
fn a_detached_send_frees_its_buffer_and_outlives_its_rank() {
    on_each_link(
        |world| {
            let shared: Arc<[u64]> = numbers(LARGE).into();
            world.start_send(shared.clone(), 1, 0).unwrap().detach();
            await_nudge(world);
            while Arc::strong_count(&shared) > 1 {
                world.try_probe(1, UNSENT).unwrap();
            }
            for length in [SMALL, LARGE] {
                world.start_send_synchronous(numbers(length), 1, 0).unwrap().detach();
            }
        },
        |world| {
            let receive = || world.matched_probe(0, 0).unwrap().receive_vec::<u64>().unwrap();
            assert!(receive() == numbers(LARGE));
            crate::jobs::nudge(world);
            pause(50);
            assert!([receive(), receive()] == [SMALL, LARGE].map(numbers));
        },
    );
}

#[test]
fn detached_sends_that_nobody_receives_are_reported_and_do_not_hang() {
    for job in links() {
        let outcome = job.outcome(|world| {
            world.barrier().unwrap();
            (0..2).for_each(|to| world.start_send(numbers(LARGE), to, 5).unwrap().detach());
        });
        let reports = outcome.output.matches("a detached request, communicator world: a send to");
        assert_eq!((outcome.status, reports.count()), (0, 4), "{}", outcome.output);
    }
    let outcome = over_shm().outcome(|world| {
        world.set_error_handler(swath::ErrorHandler::Fatal);
        world.start_send(numbers(LARGE), 1 - world.rank(), 5).unwrap().detach();
    });
    assert_eq!(outcome.status, 1);
    assert_says(&outcome, &["with tag 5"]);
}
