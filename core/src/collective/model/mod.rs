//! Runs the schedules of all ranks in one thread, in a seeded order, and compares what they leave
//! in memory with a serial model. Sends are synchronous, so an algorithm that relies on buffering
//! deadlocks here. Each run places the ranks on hosts at random.

mod failures;
mod hosts;
mod inter;
mod memory;
mod movement;
mod neighbours;
mod overlap;
mod reductions;

use std::collections::{HashMap, VecDeque};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use swath_datatype::Region;

use self::hosts::some_placement;
use self::memory::{Layout, Memory};
use super::call::Collective;
use super::error_state::{ErrorState, Expected, Notice};
use super::host_map::HostMap;
use super::plan::Place;
use super::schedule::{Action, Cursor, Schedule};
use crate::error::{Error, ErrorClass, Result};

/// Sends up to this long finish at once, where the test allows it. Notices always do.
const EAGER_BYTES: usize = 64;

/// What a gap, or a word that was never written, holds.
const BLANK: u64 = 0xb1a2_b1a2_b1a2_b1a2;

/// Every size that the tests cover in full, then some that need several rounds of direct messages, or deepen a tree.
const SIZES: [usize; 11] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 35];

struct Dice(TestRng);

impl Dice {
    fn new(seed: usize) -> Self {
        let mut bytes = [1; 16];
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        Self(TestRng::from_seed(RngAlgorithm::XorShift, &bytes))
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.0.next_u64() >> 16) as usize % limit
    }

    fn flip(&mut self) -> bool {
        self.below(2) == 1
    }

    /// Up to `most`, with every order of magnitude as likely as the next.
    fn length(&mut self, most: usize) -> usize {
        let scale = most >> self.below(most.ilog2() as usize + 1);
        self.below(scale + 1)
    }

    fn words(&mut self, count: usize) -> Vec<u64> {
        (0..count).map(|_| self.0.next_u64()).collect()
    }
}

/// Calls `check` with `cases` seeds for each size.
fn for_each_case(cases: usize, check: impl Fn(usize, &mut Dice)) {
    for (size, seed) in SIZES.into_iter().flat_map(|size| (0..cases).map(move |seed| (size, seed)))
    {
        if size <= 9 || seed < cases / 4 {
            println!("{size} ranks, seed {seed}");
            check(size, &mut Dice::new(seed * 100 + size));
        }
    }
}

#[derive(Default)]
struct Job {
    /// Each rank's host. If it is absent, each run draws its own.
    placement: Option<Vec<u32>>,
    is_oversubscribed: bool,
    /// The schedules are recorded as for persistent collectives.
    is_reused: bool,
    eager: bool,
    /// A rank, and how many rounds it starts before it dies. Only its direct peers notice.
    death: Option<(usize, usize)>,
    /// A rank that has failed before the collective starts, and its error.
    fault: Option<(usize, ErrorClass)>,
}

#[derive(Default)]
struct Link {
    /// Each send's data or notice, and whether its sender waits for it.
    sends: VecDeque<(Result<Vec<u8>, Notice>, bool)>,
    receives: VecDeque<(Region, Expected)>,
}

struct Outcome {
    results: Vec<Result<()>>,
    /// The most that any rank needed.
    rounds: usize,
    bytes_sent: usize,
    /// The sender and the length of each message with data that left its host.
    crossings: Vec<(usize, usize)>,
}

impl Job {
    fn run(&self, calls: &[Collective], dice: &mut Dice) -> Outcome {
        let size = calls.len();
        let placement = self.placement.clone().unwrap_or_else(|| some_placement(size, dice));
        let hosts = HostMap::new(placement.iter().copied());
        let mut crossings = Vec::new();
        let record = |(rank, call): (usize, &Collective)| {
            call.check(rank, size).unwrap();
            let place = Place { rank, size, is_oversubscribed: self.is_oversubscribed };
            let fault = self.fault.filter(|&(faulty, _)| faulty == rank);
            let errors = ErrorState::new(fault.map(|(_, class)| Error::new(class, "on purpose")));
            let is_near = |peer: usize| placement[peer] == placement[rank];
            let reuse = self.is_reused.then_some(&is_near as &dyn Fn(usize) -> bool);
            // SAFETY: the call has been checked, and its buffers outlive the job.
            unsafe { Schedule::record(call, place, hosts.as_ref(), errors, reuse) }
        };
        let schedules: Vec<_> = calls.iter().enumerate().map(record).collect();
        let mut cursors = Vec::from_iter(schedules.iter().map(Schedule::cursor));
        // By sender, receiver and phase.
        let mut links = HashMap::<(usize, usize, u32), Link>::new();
        let [mut pending, mut rounds, mut sent] = [(); 3].map(|()| vec![0; size]);
        let (mut running, mut dead) = (Vec::from_iter(0..size), None);
        while !running.is_empty() {
            let ready: Vec<_> = running.iter().filter(|&&rank| pending[rank] == 0).collect();
            assert!(!ready.is_empty(), "ranks {running:?} wait for ever on hosts {placement:?}");
            let (rank, mut round) = (*ready[dice.below(ready.len())], Vec::new());
            match self.death == Some((rank, rounds[rank])) {
                true => dead = Some(rank),
                false => round = next_round(&schedules[rank], &mut cursors[rank]),
            }
            let phase = cursors[rank].phase;
            running.retain(|&other| other != rank || !round.is_empty());
            rounds[rank] += usize::from(!round.is_empty());
            for message in round {
                match message {
                    Action::Notify { to, notice } => {
                        links
                            .entry((rank, to, phase))
                            .or_default()
                            .sends
                            .push_back((Err(notice), false));
                    }
                    Action::Send { to, data } => {
                        let waits = !self.eager || data.len() > EAGER_BYTES;
                        let mut bytes = vec![0; data.len()];
                        data.read(0, &mut bytes);
                        sent[rank] += bytes.len();
                        crossings.extend(
                            (placement[rank] != placement[to]).then_some((rank, bytes.len())),
                        );
                        pending[rank] += usize::from(waits);
                        links
                            .entry((rank, to, phase))
                            .or_default()
                            .sends
                            .push_back((Ok(bytes), waits));
                    }
                    Action::Receive { into, expected, .. } => {
                        pending[rank] += 1;
                        let link = links.entry((expected.from, rank, phase)).or_default();
                        link.receives.push_back((into.clone(), expected));
                    }
                    Action::FinishRound => unreachable!("it ends a round"),
                }
            }
            links.retain(|&(from, to, _), link| {
                link.settle((from, to), dead, &mut cursors, &mut pending)
            });
        }
        assert!(self.eager || links.is_empty(), "a message was never received");
        let results = cursors.iter_mut().map(|cursor| cursor.errors.take_result()).collect();
        let [rounds, bytes_sent] = [rounds, sent].map(|each| each.into_iter().max().unwrap());
        Outcome { results, rounds, bytes_sent, crossings }
    }
}

/// The messages of the next round that has any. There are none at the end.
fn next_round<'a>(schedule: &'a Schedule, cursor: &mut Cursor) -> Vec<Action<'a>> {
    let mut round = Vec::new();
    while let Some(action) = schedule.next(cursor) {
        match action {
            Action::FinishRound if round.is_empty() => {}
            Action::FinishRound => return round,
            message => round.push(message),
        }
    }
    assert!(round.is_empty(), "the last round was never finished");
    round
}

impl Link {
    /// Finishes the messages that match, and fails those of a dead rank. Says whether any is left.
    fn settle(
        &mut self,
        (from, to): (usize, usize),
        dead: Option<usize>,
        cursors: &mut [Cursor],
        pending: &mut [usize],
    ) -> bool {
        let matches = self.sends.len().min(self.receives.len());
        for ((payload, waits), (into, expected)) in
            self.sends.drain(..matches).zip(self.receives.drain(..matches))
        {
            match payload {
                Ok(bytes) => {
                    into.write(0, &bytes[..bytes.len().min(into.len())]);
                    cursors[to].errors.received_data(expected, bytes.len());
                }
                Err(notice) => cursors[to].errors.received_notice(expected, notice),
            }
            pending[from] -= usize::from(waits);
            pending[to] -= 1;
        }
        let (survivor, failed) = match dead {
            Some(dead) if dead == from => (to, self.receives.drain(..).count()),
            Some(dead) if dead == to => (from, self.sends.drain(..).filter(|send| send.1).count()),
            _ => (from, 0),
        };
        if failed > 0 {
            pending[survivor] -= failed;
            cursors[survivor].errors.fail(Error::new(ErrorClass::PeerLost, "dead"));
        }
        !self.sends.is_empty() || !self.receives.is_empty()
    }
}

/// Runs a collective that must succeed everywhere.
fn succeed<'a>(calls: impl IntoIterator<Item = Collective<'a>>, dice: &mut Dice) -> Outcome {
    let job =
        Job { is_oversubscribed: dice.below(4) == 0, is_reused: dice.flip(), ..Job::default() };
    let outcome = job.run(&Vec::from_iter(calls), dice);
    assert!(outcome.results.iter().all(Result::is_ok), "{:?}", outcome.results);
    outcome
}
