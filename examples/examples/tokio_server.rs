//! Rank 0 serves the other ranks under Tokio, with a task for each question.
//!
//! Requests are futures and a `RequestSet` is a stream, so they mix with Tokio's timers and
//! sockets, and the runtime sleeps while there is nothing to do.
//!
//! ```text
//! cargo build --release --example tokio_server
//! swath run -n 4 target/release/examples/tokio_server
//! ```

#![forbid(unsafe_code)]

use std::time::Duration;

use futures_util::StreamExt;
use swath::{Any, Communicator, RequestSet, Result};
use tokio::task::JoinSet;

const SERVER: usize = 0;
/// A question's tag comes back on its answer. This one says that the client has no more.
const GOODBYE: u32 = 0;
const QUESTIONS: u32 = 20;

async fn serve(world: &Communicator) -> Result<()> {
    let (mut clients, mut answering) = (RequestSet::new(), JoinSet::new());
    for client in 1..world.size() {
        clients.insert(client, world.start_receive(vec![0u64], client, Any)?)?;
    }
    while let Some(batch) = clients.next().await {
        for (client, question) in batch {
            if let Some(tag) = question.status()?.tag().filter(|&tag| tag != GOODBYE) {
                let buffer = question.into_buffer();
                answering.spawn(answer(world.clone(), client, tag, buffer[0]));
                clients.insert(client, world.start_receive(buffer, client, Any)?)?;
            }
        }
    }
    let answered: Result<Vec<()>> = answering.join_all().await.into_iter().collect();
    println!("answered {} questions from {} clients", answered?.len(), world.size() - 1);
    Ok(())
}

async fn answer(world: Communicator, client: usize, tag: u32, number: u64) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(number % 7)).await; // as if it asked a database
    let (status, _buffer) = world.start_send(vec![number * number], client, tag)?.await;
    status.map(drop)
}

async fn ask(world: Communicator, tag: u32) -> Result<()> {
    let number = world.rank() as u64 * 1000 + u64::from(tag);
    let reply = world.start_receive(vec![0u64], SERVER, tag)?;
    world.start_send(vec![number], SERVER, tag)?.await.0?;
    let (status, square) = reply.await;
    status?;
    assert_eq!(square, [number * number]);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    if world.rank() == SERVER {
        return serve(world).await;
    }
    let asking: JoinSet<_> = (1..=QUESTIONS).map(|tag| ask(world.clone(), tag)).collect();
    asking.join_all().await.into_iter().collect::<Result<()>>()?;
    world.send(&[0u64; 0], SERVER, GOODBYE)
}

#[test]
fn every_question_gets_its_own_answer() {
    for transport in ["shm", "ofi"] {
        let job = swath::testing::Ranks::new(4).env("SWATH_TRANSPORT", transport);
        job.launch(|| main().unwrap());
    }
}
