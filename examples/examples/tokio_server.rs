//! Rank 0 serves the other ranks under Tokio, with a task for each question.
//!
//! Sends and receives are futures, so they mix with Tokio's timers and sockets, and the runtime
//! sleeps while there is nothing to do.
//!
//! ```text
//! cargo build --release --example tokio_server
//! swath run -n 4 target/release/examples/tokio_server
//! ```

#![forbid(unsafe_code)]

use std::time::Duration;

use swath::{Any, Communicator, Result, Status};
use tokio::task::JoinSet;

const SERVER: usize = 0;
const QUESTIONS: u32 = 20;

/// `None` says that the client has no more. A question's tag comes back on its answer.
type Question = Option<String>;

async fn serve(world: &Communicator) -> Result<()> {
    let (mut clients, mut answering) = (world.size() - 1, JoinSet::new());
    while clients > 0 {
        match world.values().receive_async::<Question>(Any, Any).await? {
            (Some(text), status) => _ = answering.spawn(answer(world.clone(), text, status)),
            (None, _) => clients -= 1,
        }
    }
    let answered: Result<Vec<()>> = answering.join_all().await.into_iter().collect();
    println!("answered {} questions from {} clients", answered?.len(), world.size() - 1);
    Ok(())
}

async fn answer(world: Communicator, text: String, question: Status) -> Result<()> {
    let tag = question.tag().expect("a message has a tag");
    tokio::time::sleep(Duration::from_millis(u64::from(tag) % 7)).await; // as if it asked a database
    world.values().send_async(&text.to_uppercase(), question.source(), tag).await
}

async fn ask(world: Communicator, tag: u32) -> Result<()> {
    let text = format!("question {tag} of rank {}", world.rank());
    world.values().send_async(&Some(&text), SERVER, tag).await?;
    let (answer, _) = world.values().receive_async::<String>(SERVER, tag).await?;
    assert_eq!(answer, text.to_uppercase());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let universe = swath::init()?;
    let world = universe.world();
    if world.rank() == SERVER {
        return serve(world).await;
    }
    let asking: JoinSet<_> = (0..QUESTIONS).map(|tag| ask(world.clone(), tag)).collect();
    asking.join_all().await.into_iter().collect::<Result<()>>()?;
    world.values().send(&Question::None, SERVER, 0)
}

#[test]
fn every_question_gets_its_own_answer() {
    for transport in ["shm", "ofi"] {
        let job = swath::testing::Ranks::new(4).env("SWATH_TRANSPORT", transport);
        job.launch(|| main().unwrap());
    }
}
