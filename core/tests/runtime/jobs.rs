//! The jobs that these tests run, and how their ranks signal each other without Swath.

use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use swath::Communicator;
use swath::testing::{Outcome, Ranks};

/// In `u64`s: one that goes eagerly on every link, and one that needs a rendezvous.
pub(crate) const SMALL: usize = 4;
pub(crate) const LARGE: usize = 100_000;
/// A tag that nobody sends.
pub(crate) const UNSENT: u32 = 99;

pub(crate) fn over_shm() -> Ranks {
    Ranks::new(2).env("SWATH_TRANSPORT", "shm")
}

pub(crate) fn over_tcp() -> Ranks {
    Ranks::new(2).env("SWATH_TRANSPORT", "ofi").env("FI_PROVIDER", "tcp")
}

pub(crate) fn links() -> [Ranks; 2] {
    [over_shm(), over_tcp()]
}

/// Runs `first` on rank 0 and `second` on rank 1, over each link.
#[track_caller]
pub(crate) fn on_each_link(first: impl Fn(&Communicator), second: impl Fn(&Communicator)) {
    for job in links() {
        job.run(|world| if world.rank() == 0 { first(world) } else { second(world) });
    }
}

pub(crate) fn numbers(length: usize) -> Vec<u64> {
    (1..=length as u64).collect()
}

/// Tells the other rank to go on.
pub(crate) fn nudge(world: &Communicator) {
    world.send(&[0u8; 0], 1 - world.rank(), UNSENT + 1).unwrap();
}

pub(crate) fn await_nudge(world: &Communicator) {
    world.receive(&mut [0u8; 0], 1 - world.rank(), UNSENT + 1).unwrap();
}

pub(crate) fn pause(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

#[track_caller]
pub(crate) fn assert_says(Outcome { output, .. }: &Outcome, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "{part:?} is not in:\n{output}");
    }
}

/// A file by which one rank releases another that makes no call into Swath meanwhile.
pub(crate) struct Flag(PathBuf);

impl Flag {
    /// Named after the test and the launcher, which the ranks of a job have in common.
    pub(crate) fn of_job() -> Self {
        let name = format!("{}-{}", thread::current().name().unwrap(), parent_id());
        Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name))
    }

    pub(crate) fn raise(&self) {
        fs::write(&self.0, "").unwrap();
    }

    pub(crate) fn sleep_until_raised(&self) {
        while fs::remove_file(&self.0).is_err() {
            pause(5);
        }
    }
}
