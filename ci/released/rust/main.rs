//! Uses as much of release 0.1.0's documented API as one program can, and checks every result.
//! It relies on no hidden item and no message text. If it fails, mend the library and not this.
#![forbid(unsafe_code)]
#![allow(deprecated)]

mod collectives;
mod messages;
mod runtime;
mod signatures;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use swath::{Communicator, ErrorClass, Options, Result};

const N: usize = 4;
/// Elements in a message that is too long to be sent eagerly.
const LONG: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[repr(C)]
struct Particle {
    kind: u8,
    position: [f64; 3],
    id: u32,
}
swath::element!(Particle { kind, position, id });

#[derive(Debug, Clone, Copy, PartialEq, Default)]
struct Pair<T>(T, u16);
swath::element!(Pair<f32> { 0, 1 });

#[derive(Debug, Clone, Copy, PartialEq, Default)]
struct Nested {
    particle: Particle,
    pairs: [Pair<f32>; 2],
}
swath::element!(Nested { particle, pairs });

fn particle(id: usize) -> Particle {
    Particle { kind: id as u8, position: [id as f64, 0.5, -1.0], id: id as u32 }
}

/// This rank, the next and the previous.
fn ring(world: &Communicator) -> (usize, usize, usize) {
    (world.rank(), (world.rank() + 1) % N, (world.rank() + N - 1) % N)
}

fn class<T>(result: Result<T>) -> ErrorClass {
    result.err().expect("the call should fail").class()
}

fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(std::thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

fn program() -> Result<()> {
    let universe = Options::new().progress_thread(false).init()?;
    let (world, alone) = (universe.world().clone(), universe.alone());
    assert_eq!((world.size(), alone.size(), alone.rank()), (N, 1, 0));
    let parts: [fn(&Communicator) -> Result<()>; 12] = [
        messages::blocking,
        messages::requests,
        messages::scopes,
        messages::sets,
        messages::probes,
        messages::datatypes,
        collectives::movement,
        collectives::reductions,
        collectives::communicators,
        runtime::errors,
        runtime::threads,
        runtime::futures,
    ];
    for part in parts {
        part(&world.duplicate()?)?;
    }
    runtime::files(&universe)?;
    world.barrier()?;
    universe.finalize()?;
    assert!(world.barrier().is_err());
    Ok(())
}

#[test]
fn a_program_for_the_release_gets_the_same_results() {
    swath::testing::Ranks::new(N).launch(|| program().unwrap());
}
