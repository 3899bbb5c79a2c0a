//! Drives a schedule from wakers: whichever poll finishes a round's last message starts the next.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use swath_progress::Channel;

use super::line::{Pending, Wire};
use super::schedule::{Message, Schedule};
use crate::Result;

type Finish = Box<dyn FnOnce(Result<()>) + Send>;

/// Kept alive by the wakers of its pending messages.
pub(super) struct Running {
    channel: Channel,
    tag: i32,
    /// The round's unfinished messages, and one more while it is being started. Whoever brings it
    /// to zero takes the next step, so the lock below is never waited for.
    unfinished: AtomicUsize,
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    schedule: Schedule,
    round: Vec<Message>,
    pending: Vec<Pending>,
    finish: Finish,
}

impl Running {
    pub(super) fn start(schedule: Schedule, Wire { channel, tag }: Wire, finish: Finish) {
        let progress =
            Some(Progress { schedule, round: Vec::new(), pending: Vec::new(), finish }).into();
        Arc::new(Self { channel: channel.clone(), tag, unfinished: 1.into(), progress }).wake();
    }

    /// Harvests the last round and starts the next, or gives up the state if there is none.
    fn advance(self: &Arc<Self>) -> Option<Progress> {
        let wire = Wire { channel: &self.channel, tag: self.tag };
        let mut guard = self.progress.lock().expect("not poisoned");
        let Progress { schedule, round, pending, .. } = guard.as_mut().expect("it ends only once");
        for message in pending.drain(..) {
            // SAFETY: the count reached zero, so the whole round has finished.
            unsafe { wire.harvest(message, &mut schedule.health) };
        }
        schedule.next_round(round);
        if round.is_empty() {
            return guard.take();
        }
        pending.extend(round.drain(..).filter_map(|message| match message {
            Message::Send { to, data } => wire.send(to, data, &mut schedule.health),
            Message::Receive { into, expected } => {
                wire.receive(into, expected, &mut schedule.health)
            }
        }));
        self.unfinished.store(pending.len() + 1, Relaxed);
        let (table, waker) = (self.channel.engine.table(), Waker::from(self.clone()));
        // SAFETY: each request is ours until it is harvested.
        let finished = pending.iter().filter(|it| !unsafe { table.wake_on(it.handle, &waker) });
        self.unfinished.fetch_sub(finished.count(), AcqRel);
        None
    }
}

impl Wake for Running {
    fn wake(self: Arc<Self>) {
        // Each decrement releases its thread's view of the round to the one that advances.
        while self.unfinished.fetch_sub(1, AcqRel) == 1 {
            if let Some(Progress { mut schedule, finish, .. }) = self.advance() {
                return finish(schedule.health.verdict());
            }
        }
    }
}
