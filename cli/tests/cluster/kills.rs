//! A rank dies at a seeded random moment: no hang, no wrong data, one message, nothing left.

use std::ops::Range;
use std::thread::{sleep, spawn};
use std::time::Duration;

use rustix::process::Signal;
use swath::testing::Ranks;
use swath::{Communicator, ErrorClass};

use crate::{exchange, signal_self};

struct Plan {
    victim: usize,
    during_start: bool,
    delay: Duration,
    keep_going: bool,
}

impl Plan {
    fn new(seed: u64, start_takes: Duration) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let during_start = random.u8(..5) == 0;
        let longest = if during_start { start_takes } else { Duration::from_millis(40) };
        let delay = longest.mul_f64(random.f64().powi(2));
        Self { victim: random.usize(..3), during_start, delay, keep_going: random.bool() }
    }

    fn play(&self) {
        println!("process {}", std::process::id());
        let is_victim = std::env::var("PMI_RANK").unwrap() == self.victim.to_string();
        let arm = |now: bool| {
            let delay = self.delay;
            (is_victim && now).then(|| spawn(move || (sleep(delay), signal_self(Signal::KILL))));
        };
        arm(self.during_start);
        let Ok(universe) = swath::init() else {
            assert!(self.during_start);
            return sleep(Duration::from_millis(500));
        };
        arm(!self.during_start);
        let others = (0..3).filter(|&rank| rank != self.victim);
        if is_victim {
            for (round, peer) in (0..).flat_map(|it| others.clone().map(move |peer| (it, peer))) {
                exchange(universe.world(), peer, peer, round).unwrap();
            }
        }
        self.outlive(universe.world());
    }

    fn outlive(&self, world: &Communicator) {
        let (victim, partner) = (self.victim, 3 - self.victim - world.rank());
        let mut pending = world.start_receive(vec![0u64; 50_000], partner, 1).unwrap();
        let error = (0..).find_map(|round| exchange(world, victim, victim, round).err()).unwrap();
        assert_eq!(error.class(), ErrorClass::PeerLost, "{error}");
        if !self.keep_going {
            sleep(Duration::MAX);
        }
        if !self.during_start {
            world.send(&vec![7u64; 50_000][..], partner, 1).unwrap();
            pending.wait().unwrap();
            assert_eq!(pending.into_buffer(), [7; 50_000]);
            println!("survived");
        }
    }
}

fn kill(transport: &str, start_takes: Duration, seeds: Range<u64>) {
    for seed in seeds {
        let plan = Plan::new(seed, start_takes);
        let ranks = Ranks::new(3).env("SWATH_TRANSPORT", transport).env("FI_PROVIDER", "tcp");
        let ranks = if plan.keep_going { ranks.keep_going() } else { ranks };
        let outcome = ranks.launch_outcome(|| plan.play());

        let lines = |start| outcome.output.lines().filter_map(move |it| it.strip_prefix(start));
        let host = swath_launch::host_name();
        let blame = format!("rank {} on {host} was killed by signal 9 (Killed)", plan.victim);
        let survivors = if plan.keep_going && !plan.during_start { 2 } else { 0 };
        let is_sound = outcome.status == 137
            && lines("swath: ").eq([&blame])
            && lines("survived").count() == survivors
            && !outcome.output.contains("panicked")
            && lines("process ").all(|it| !is_rank(it));
        assert!(is_sound, "seed {seed} gave status {}:\n{}", outcome.status, outcome.output);
    }
}

/// Whether the process still runs this binary.
fn is_rank(process: &str) -> bool {
    std::fs::read_link(format!("/proc/{process}/exe")).ok() == std::env::current_exe().ok()
}

/// In parts, so that the harness can overlap their waiting.
macro_rules! parts {
    ($($name:ident: $transport:literal, $start_ms:literal, $seeds:expr;)*) => {$(
        #[test]
        fn $name() {
            kill($transport, Duration::from_millis($start_ms), $seeds);
        }
    )*};
}

parts! {
    a_kill_over_shm_ends_cleanly_1: "shm", 10, 0..100;
    a_kill_over_shm_ends_cleanly_2: "shm", 10, 100..200;
    a_kill_over_tcp_ends_cleanly_1: "ofi", 400, 200..250;
    a_kill_over_tcp_ends_cleanly_2: "ofi", 400, 250..300;
    a_kill_over_tcp_ends_cleanly_3: "ofi", 400, 300..350;
    a_kill_over_tcp_ends_cleanly_4: "ofi", 400, 350..400;
}
