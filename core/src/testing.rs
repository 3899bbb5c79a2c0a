//! Runs a `#[test]` on several ranks, with a time limit.
//!
//! Each rank is the test binary, started again on the calling test alone. A rank runs the test
//! from its start, passes over the jobs that came before its own, runs its closure and exits. So
//! a test may start several jobs, but must start the same ones each time that it runs.
//!
//! `SWATH_TEST_LAUNCHER` names another launcher, such as `srun --mpi=pmix`. Its words are
//! followed by `-n`, the number of ranks, and the test binary. [`Ranks::env`] can set it too.

use std::cell::RefCell;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use swath_launch::{Launch, Output};

use crate::Communicator;

const LAUNCHER: &str = "SWATH_TEST_LAUNCHER";

/// In a rank: a file of the outcomes of the test's earlier jobs, each as status, space, text, NUL.
const HISTORY: &str = "SWATH_TEST_HISTORY";

/// A rank's first line, without which the test's name matched nothing and proved nothing.
const GREETING: &str = "[rank started]\n";

thread_local! {
    /// The harness gives each test a thread of its own.
    static EARLIER: RefCell<Vec<Outcome>> = const { RefCell::new(Vec::new()) };
}

/// A job for a test to run.
///
/// ```no_run
/// let job = swath::testing::Ranks::new(4).env("SWATH_TRANSPORT", "ofi");
/// job.run(|world| assert_eq!(world.size(), 4));
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Ranks {
    count: usize,
    time_limit: Duration,
    environment: Vec<(OsString, OsString)>,
    keep_going: bool,
}

/// How a job ended.
///
/// ```no_run
/// let outcome = swath::testing::Ranks::new(2).outcome(|_| panic!("on purpose"));
/// assert!(outcome.status == 101 && outcome.output.contains("on purpose"));
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// As from `swath run`: 0, the first failure's status, or 124 past the time limit.
    pub status: i32,
    /// What the ranks printed on both streams, then the launcher's message.
    pub output: String,
}

impl Ranks {
    /// A job of `count` ranks, with a time limit of 60 seconds.
    pub fn new(count: usize) -> Self {
        let time_limit = Duration::from_secs(60);
        Self { count, time_limit, environment: Vec::new(), keep_going: false }
    }

    /// Sets how long the job may take.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Sets an environment variable in every rank.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Lets the other ranks live when one dies, as `swath run --keep-going` does. Such a job
    /// always runs under Swath's own launcher.
    pub fn keep_going(self) -> Self {
        Self { keep_going: true, ..self }
    }

    /// Starts Swath on every rank, runs `rank` with the world, and finalizes.
    ///
    /// # Panics
    /// If the job fails, with the ranks' output.
    #[track_caller]
    pub fn run(&self, rank: impl FnOnce(&Communicator)) {
        self.launch(|| in_world(rank));
    }

    /// Like [`Ranks::run`], for a job that may fail.
    #[track_caller]
    pub fn outcome(&self, rank: impl FnOnce(&Communicator)) -> Outcome {
        self.launch_outcome(|| in_world(rank))
    }

    /// Runs `rank` on every rank, leaving it to start and finalize Swath.
    ///
    /// # Panics
    /// If the job fails, with the ranks' output.
    #[track_caller]
    pub fn launch(&self, rank: impl FnOnce()) {
        let Outcome { status, output } = self.launch_outcome(rank);
        let Self { count, environment, .. } = self;
        assert!(status == 0, "{count} ranks with {environment:?} gave status {status}:\n{output}");
    }

    /// Like [`Ranks::launch`], for a job that may fail.
    #[track_caller]
    pub fn launch_outcome(&self, rank: impl FnOnce()) -> Outcome {
        let outcome = match env::var_os(HISTORY) {
            None => self.start(),
            Some(history) => recall(history.as_ref()).unwrap_or_else(|| be_rank(rank)),
        };
        EARLIER.with_borrow_mut(|earlier| earlier.push(outcome.clone()));
        outcome
    }

    #[track_caller]
    fn start(&self) -> Outcome {
        let test = thread::current().name().filter(|&name| name != "main").map(String::from);
        let test = test.expect("swath::testing must be called on the thread of a #[test]");
        let binary = env::current_exe().expect("the test binary has a path");
        let history = History::write(&binary);
        let foreign = self.foreign_launcher(&binary);
        let is_foreign = foreign.is_some();
        let own = Launch::new(binary, self.count.try_into().unwrap_or(u32::MAX));
        let mut launch = (foreign.unwrap_or(own).keep_going(self.keep_going))
            .args([&test, "--exact", "--nocapture", "--include-ignored", "--quiet"])
            .env(HISTORY, &history.0)
            .bind(false)
            .output(Output::Capture)
            .time_limit(self.time_limit);
        for (name, value) in &self.environment {
            launch = launch.env(name, value);
        }
        let ended = launch.run().unwrap_or_else(|error| panic!("{error}"));

        let greeted = ended.output.contains(GREETING);
        assert!(greeted || ended.status != 0, "no rank reached this job in the test {test:?}");
        let said = |line: &&str| !["\n", "running 1 test\n", GREETING].contains(line);
        let mut output: String = ended.output.split_inclusive('\n').filter(said).collect();
        // Another launcher has reported the failure, unless the time limit ended it.
        let failure = ended.failure.filter(|_| !is_foreign || ended.status == 124);
        output.extend(failure.map(|failure| format!("swath: {failure}\n")));
        Outcome { status: ended.status.into(), output: output.replace('\0', "\\0") }
    }

    fn foreign_launcher(&self, binary: &Path) -> Option<Launch> {
        let set = self.environment.iter().rfind(|(name, _)| name == LAUNCHER);
        let other = set.map(|(_, value)| value.clone()).or_else(|| env::var_os(LAUNCHER));
        let other = other.unwrap_or_default().to_string_lossy().into_owned();
        let mut words = other.split_whitespace();
        let launch = Launch::new(words.next().filter(|_| !self.keep_going)?, 1).args(words);
        let launch =
            ["PMI_FD", "PMI_RANK", "PMI_SIZE"].into_iter().fold(launch, Launch::env_remove);
        Some(launch.args([OsString::from("-n"), self.count.to_string().into(), binary.into()]))
    }
}

/// [`Ranks::run`] on `count` ranks.
#[track_caller]
pub fn run(count: usize, rank: impl FnOnce(&Communicator)) {
    Ranks::new(count).run(rank);
}

fn in_world(rank: impl FnOnce(&Communicator)) {
    rank(crate::init().unwrap_or_else(|error| panic!("{error}")).world());
}

fn be_rank(rank: impl FnOnce()) -> ! {
    print!("{GREETING}");
    let status = if catch_unwind(AssertUnwindSafe(rank)).is_ok() { 0 } else { 101 };
    process::exit(status)
}

/// The outcome of this job, if it ended before this rank's own began.
fn recall(history: &Path) -> Option<Outcome> {
    let history = fs::read_to_string(history).expect("the test's history is readable");
    let record = history.split_terminator('\0').nth(EARLIER.with_borrow(Vec::len))?;
    let (status, output) = record.split_once(' ')?;
    Some(Outcome { status: status.parse().ok()?, output: output.into() })
}

struct History(PathBuf);

impl History {
    /// Beside the binary, where ranks on other hosts see it, unless that folder is read-only.
    fn write(binary: &Path) -> Self {
        let name = format!("swath-test-{:016x}", RandomState::new().hash_one(process::id()));
        let create = |path: PathBuf| Some((fs::File::create_new(&path).ok()?, Self(path)));
        let places = [binary.with_file_name(&name), env::temp_dir().join(&name)];
        let (mut file, history) =
            places.into_iter().find_map(create).expect("the temporary folder is writable");
        EARLIER.with_borrow(|earlier| {
            for Outcome { status, output } in earlier {
                write!(file, "{status} {output}\0").expect("the test's history is writable");
            }
        });
        history
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
