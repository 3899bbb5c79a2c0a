//! No request of a scope touches its buffer once the scope has ended, however it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};

use swath::{Communicator, Error, ErrorClass, Result, Scope};

use crate::jobs::{LARGE, SMALL, UNSENT, await_nudge, nudge, numbers, on_each_link};

/// Leaves a receive and a large send pending in a scope that `end` ends. Afterwards the send must
/// be gone, and the receive's message must go to a later receive.
fn check_abandoned(end: impl Fn(&Communicator, &Scope<'_, '_>) -> Result<()>) {
    let abandon = |world: &Communicator| {
        let (outgoing, mut abandoned) = (numbers(LARGE), [0u64; SMALL]);
        let result = catch_unwind(AssertUnwindSafe(|| {
            swath::scope(|scope| {
                scope.start_receive(world, &mut abandoned, 1, 0)?;
                scope.start_send(world, &outgoing, 1, 0)?;
                end(world, scope)
            })
        }));
        assert!(!matches!(result, Ok(Ok(()))));
        nudge(world);
        let mut later = [0u64; SMALL];
        world.receive(&mut later, 1, 0).unwrap();
        assert_eq!((abandoned, later.to_vec()), ([0; SMALL], numbers(SMALL)));
    };
    on_each_link(abandon, |world| {
        await_nudge(world);
        assert_eq!(world.try_probe(0, 0).unwrap(), None);
        world.send(&numbers(SMALL), 0, 0).unwrap();
    });
}

#[test]
fn an_error_cancels_the_requests_of_a_scope() {
    check_abandoned(|_, _| Err(Error::new(ErrorClass::Other, "the input is bad")));
}

#[test]
fn a_panic_cancels_the_requests_of_a_scope() {
    check_abandoned(|_, _| panic!("the input is bad"));
}

#[test]
fn a_failed_request_cancels_the_others_and_its_cause_is_returned() {
    let receive = |world: &Communicator| {
        let (mut never, mut short) = ([0u64], [0u64]);
        let result: Result<()> = swath::scope(|scope| {
            scope.start_receive(world, &mut never, 1, UNSENT)?;
            scope.start_receive(world, &mut short, 1, 0).map(drop)
        });
        let error = result.unwrap_err().to_string();
        assert!(error.contains("32 bytes"), "{error}");
        assert_eq!((never, short), ([0], [1]));
    };
    on_each_link(receive, |world| world.send(&numbers(SMALL), 0, 0).unwrap());
}

#[test]
fn a_scope_that_succeeds_waits_for_its_requests() {
    let exchange = |world: &Communicator| {
        let (other, outgoing, mut incoming) = (1 - world.rank(), numbers(LARGE), vec![0; LARGE]);
        let result: Result<()> = swath::scope(|scope| {
            scope.start_receive(world, &mut incoming, other, 0)?;
            scope.start_send(world, &outgoing, other, 0).map(drop)
        });
        assert!(result.is_ok() && incoming == outgoing);
    };
    on_each_link(exchange, exchange);
}

#[test]
fn a_buffer_comes_back_within_its_scope_once_its_request_is_over() {
    crate::jobs::on_each_link(
        |world| {
            let (mut first, mut second) = (vec![0; LARGE], [0_u64; 3]);
            swath::scope(|scope| {
                let mut receive = scope.start_receive_into(world, &mut first, 1, 0)?;
                let every_other = swath::Datatype::element().strided(2, 1, 2)?;
                let unmatched =
                    scope.start_receive_into(world, every_other.over(&mut second, 1), 1, 2)?;
                assert!(receive.buffer().is_none());
                receive.wait()?;
                assert!(**receive.buffer().unwrap() == numbers(LARGE));
                let first = receive.into_buffer();
                first.reverse();
                scope.start_send_from(world, first, 1, 1)?;
                // This cancels the receive.
                unmatched.into_buffer().into_inner().fill(8);
                Ok::<_, swath::Error>(())
            })
            .unwrap();
            assert_eq!(second, [8; 3]);
        },
        |world| {
            let mut reversed = numbers(LARGE);
            world.send(&reversed, 0, 0).and(world.receive(&mut reversed, 0, 1)).unwrap();
            assert!(reversed.into_iter().rev().eq(numbers(LARGE)));
        },
    );
}
