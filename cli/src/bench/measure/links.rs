//! Every pair of hosts, by the first rank of each. Rank 0 deals out the partners of a round, and
//! gathers its figures.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use swath::Communicator;

use super::cores::CpuTimes;
use super::messages::{self, Shape};
use super::pair::{DATA, Pair};
use super::plan::Plan;
use super::rounds::{self, Round};
use super::sampling::Samples;
use crate::bench::Failure;
use crate::bench::report::{Case, Links, Matrix, Row, Unit};

/// In place of a partner: this host has none in this round, or there are no more rounds.
const REST: u64 = u64::MAX;
const STOP: u64 = u64::MAX - 1;
/// How often a slow link is measured again. Its best result counts.
const REPEATS: usize = 3;
/// For a link that no other confirms. On a busy machine, three bad results in a row are not rare.
const FURTHER_REPEATS_ON_SHARED_CORES: usize = 5;
/// On shared cores a repeat gets at least this long, so that some sample falls between disturbances.
const REPEAT_ON_SHARED_CORES: Duration = Duration::from_millis(500);
/// A smaller window could pass as a burst through a link whose rate is limited.
const LEAST_WINDOW: usize = 4;

/// Gives the links to measure again: those that must be, and those of which a few will do.
pub(in crate::bench) type Suspects<'a> = &'a dyn Fn(&Links) -> [Round; 2];

/// What a host found in a round. Each pair of numbers is the median sample and the best one.
#[derive(Clone, Copy, Default)]
struct Figures {
    /// Only from the lower host of a pair.
    latency: [f64; 2],
    /// Of what it sent.
    bandwidth: [f64; 2],
    samples: usize,
    has_waited_for_a_cpu: bool,
}

impl Figures {
    const WORDS: usize = 6;

    fn encode(self) -> [f64; Self::WORDS] {
        let ([a, b], [c, d]) = (self.latency, self.bandwidth);
        [a, b, c, d, self.samples as f64, u8::from(self.has_waited_for_a_cpu).into()]
    }

    fn decode(&[a, b, c, d, samples, waited]: &[f64; Self::WORDS]) -> Self {
        let (samples, has_waited_for_a_cpu) = (samples as usize, waited != 0.0);
        Self { latency: [a, b], bandwidth: [c, d], samples, has_waited_for_a_cpu }
    }
}

pub(super) struct Tournament<'a> {
    pub(super) world: &'a Communicator,
    /// The first ranks, so that a rank here is the number of a host.
    pub(super) hosts: &'a Communicator,
    /// Their ranks in `world`.
    pub(super) first_ranks: &'a [usize],
    pub(super) plan: &'a Plan,
    pub(super) began: CpuTimes,
}

impl Tournament<'_> {
    /// On every host but the first.
    pub(super) fn follow(&self) -> Result<(), Failure> {
        while self.play(&[])?.is_some() {}
        Ok(())
    }

    /// On rank 0. `shared_cores` is what the binding shows, by host.
    pub(super) fn lead(
        &self,
        (names, mut shared_cores): (Vec<String>, Vec<bool>),
        suspects: Suspects<'_>,
        bar: &ProgressBar,
    ) -> Result<Links, Failure> {
        let (count, [small, large]) = (names.len(), self.plan.link_sizes());
        let mut found = Vec::new();
        for round in rounds::tournament(count) {
            found.extend(self.direct(&round, self.plan.budget)?);
            bar.inc(1);
        }
        // A host's later rounds replace its earlier ones, since they cover the time so far.
        let mut has_waited = vec![false; count];
        found.iter().for_each(|([from, _], it)| has_waited[*from] = it.has_waited_for_a_cpu);
        shared_cores.iter_mut().zip(has_waited).for_each(|(shared, waited)| *shared |= waited);
        let mut samples: Vec<_> = found.iter().map(|(_, figures)| figures.samples).collect();
        samples.sort_unstable();

        let mut links = Links {
            hosts: names,
            shared_cores,
            rounds: rounds::tournament(count).len(),
            repeats: 0,
            samples: samples[samples.len() / 2],
            outliers: Vec::new(),
            bandwidth: Matrix::empty(Unit::GigabytesPerSecond, large, count),
            latency: Matrix::empty(Unit::Microseconds, small, count),
        };
        record(&mut links, found);
        bar.set_message("links, the slow ones again");
        for pass in 0..REPEATS + FURTHER_REPEATS_ON_SHARED_CORES {
            let [mut needed, mut optional] = suspects(&links);
            if pass >= REPEATS {
                needed.retain(|&pair| links.has_shared_cores(pair));
                optional.clear();
            }
            for round in rounds::covering(count, needed, optional) {
                let is_shared = round.iter().any(|&pair| links.has_shared_cores(pair));
                let least = if is_shared { REPEAT_ON_SHARED_CORES } else { Duration::ZERO };
                record(&mut links, self.direct(&round, self.plan.budget.max(least))?);
                links.repeats += 1;
            }
        }
        self.play(&vec![[STOP, 0]; count])?;
        Ok(links)
    }

    /// Runs a round from rank 0, and gives the figures of each sender and receiver.
    fn direct(
        &self,
        round: &Round,
        budget: Duration,
    ) -> Result<Vec<([usize; 2], Figures)>, Failure> {
        let directions = || round.iter().flat_map(|&[a, b]| [[a, b], [b, a]]);
        let mut partners = vec![[REST, budget.as_micros() as u64]; self.hosts.size()];
        directions().for_each(|[from, to]| partners[from][0] = to as u64);
        let figures = self.play(&partners)?.expect("it did not say stop");
        Ok(directions().map(|ends| (ends, figures[ends[0]])).collect())
    }

    /// One round, or `None` after the last. Only rank 0 gets any figures, and gives each host's
    /// partner with the round's time in microseconds.
    fn play(&self, partners: &[[u64; 2]]) -> Result<Option<Vec<Figures>>, Failure> {
        let mut partner = [0; 2];
        self.hosts.scatter(partners.as_flattened(), &mut partner[..], 0)?;
        let own = match partner {
            [STOP, _] => return Ok(None),
            [REST, _] => Figures::default(),
            [host, budget] => {
                let other = self.first_ranks[host as usize];
                self.measure(other, Duration::from_micros(budget))
                    .map_err(|cause| format!("to rank {other}: {cause}"))?
            }
        };
        let mut all = vec![0.0; partners.len() * Figures::WORDS];
        self.hosts.gather(&own.encode()[..], &mut all[..], 0)?;
        Ok(Some(all.as_chunks().0.iter().map(Figures::decode).collect()))
    }

    /// A fifth of the round is for the latency, and two fifths for each direction's bandwidth.
    fn measure(&self, other: usize, budget: Duration) -> Result<Figures, Failure> {
        let (is_lower, [small, large]) = (self.world.rank() < other, self.plan.link_sizes());
        let pair =
            |leads, fifths| Pair { world: self.world, other, leads, budget: budget * fifths / 5 };
        let row = |unit, work, times| Row::new(Case::Bytes(0), unit, work, times);
        let mut figures = Figures::default();

        let Samples { work, times } = messages::round_trips(&pair(is_lower, 1), small)?;
        if is_lower {
            let row = row(Unit::Microseconds, work, times);
            figures.latency = [row.p50, row.best];
        }
        for sends in [is_lower, !is_lower] {
            let pair = pair(sends, 2);
            let Samples { work, times } = messages::stream(&pair, fitting_shape(&pair, large)?)?;
            if sends {
                let row = row(Unit::GigabytesPerSecond, work * large, times);
                (figures.bandwidth, figures.samples) = ([row.p50, row.best], row.samples);
            }
        }
        Ok(Figures { has_waited_for_a_cpu: self.began.has_waited_since(), ..figures })
    }
}

/// Every round has a link of a bad host, so a full window on those would delay all the rounds.
fn fitting_shape(pair: &Pair<'_>, bytes: usize) -> Result<Shape, Failure> {
    let (mut message, mut fastest) = (vec![0_u8; bytes], Duration::MAX);
    for _ in 0..2 {
        let began = Instant::now();
        match pair.leads {
            true => {
                pair.world.send(&message, pair.other, DATA).and_then(|()| pair.hear().map(drop))
            }
            false => pair.world.receive(&mut message, pair.other, DATA).and_then(|_| pair.tell(0)),
        }?;
        fastest = fastest.min(began.elapsed());
    }
    let (full, fitting) = (Shape::one_way(bytes), (pair.budget / 2).div_duration_f64(fastest));
    Ok(Shape { window: pair.agree((fitting as usize).max(LEAST_WINDOW).min(full.window))?, ..full })
}

fn record(links: &mut Links, found: Vec<([usize; 2], Figures)>) {
    for ([from, to], Figures { latency, bandwidth, .. }) in found {
        // On a shared core, the median shows the scheduler and not the link.
        let choice = usize::from(links.has_shared_cores([from, to]));
        links.bandwidth.improve(from, to, bandwidth[choice]);
        if from < to {
            links.latency.improve(from, to, latency[choice]);
            links.latency.improve(to, from, latency[choice]);
        }
    }
}
