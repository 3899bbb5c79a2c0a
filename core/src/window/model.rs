//! Random operations between origins and servers on the simulated network, against a serial model.

use std::sync::Arc;

use swath_datatype::{Basic, Predefined, Region, Type};
use swath_progress::simulation::Simulation;
use swath_progress::{Channel, Context, Kind};
use swath_transport::net::RemoteKey;
use swath_transport::net::sim::Conditions;

use super::batch::{DATA_LIMIT, Transfer, Work};
use super::blocks::Blocks;
use super::effect::{Accumulator, Effect};
use super::exposed::Exposed;
use super::link::Stage;
use super::links::Links;
use super::member::Member;
use super::raw_window::EVERY_RANK;
use super::segment::Segment;
use super::server::Server;
use super::wire::{self, BATCH, BATCH_LIMIT, HEAD, REPLY};
use crate::error::{ErrorClass, Result};

const RANKS: usize = 3;
/// The words of a target that one origin has to itself.
const SHARE: usize = 6000;
/// Words on each side of the window, which nothing may touch.
const MARGIN: usize = 8;
const WORD: &Type = &Type::basic(Basic::U32);

struct Job {
    simulation: Simulation,
    channels: Vec<Channel>,
    links: Vec<Arc<Links>>,
    servers: Vec<Arc<Server>>,
    /// Empty unless contiguous puts and gets are to go by RDMA.
    keys: Vec<RemoteKey>,
    memory: Vec<Vec<u32>>,
}

fn region(words: &mut [u32]) -> Region {
    // SAFETY: each test leaves the words alone until its operation is complete.
    unsafe { Region::contiguous(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Job {
    fn new(seed: u64, conditions: Conditions) -> Self {
        let simulation = Simulation::new(RANKS as u32, 1 << 12, seed, conditions).unwrap();
        let channels = simulation.channels(Context::new(0, 2, 0)).unwrap();
        let mut memory = vec![vec![0_u32; RANKS * SHARE + 2 * MARGIN]; RANKS];
        let serve = |(channel, memory): (&Channel, &mut Vec<u32>)| {
            let page = rustix::param::page_size();
            let segment = Segment::map(None, (page, page), RANKS, [channel.rank].into()).unwrap();
            let base = memory[MARGIN..].as_mut_ptr().cast();
            // SAFETY: the job stops its servers before it frees their memory.
            let exposed = unsafe { Exposed::whole(base, 4 * RANKS * SHARE) };
            let (segment, engine) = (segment.into(), channel.engine);
            let member = Member { segment, position: 0, engine, has_membarrier: false };
            let server = Server::new(channel.clone(), member, exposed);
            server.start().map(|()| server).unwrap()
        };
        let servers = channels.iter().zip(&mut memory).map(serve).collect();
        let links = channels.iter().cloned().map(Links::new).collect();
        Self { simulation, channels, links, servers, keys: Vec::new(), memory }
    }

    fn until(&self, mut is_over: impl FnMut() -> bool) {
        assert!((0..100_000).any(|_| (self.simulation.step(), is_over()).1), "it never ends");
    }

    fn flush(&self, origin: usize) -> Result<()> {
        let mut flush = self.links[origin].start_flush(EVERY_RANK, Stage::Remote);
        self.until(|| self.links[origin].is_over(&mut flush));
        flush.result
    }

    /// On every `step`th word from `first`, as many as the longer buffer has.
    fn issue(
        &self,
        [origin, target]: [usize; 2],
        (first, step): (i64, usize),
        effect: Effect,
        [operand, result]: [&mut [u32]; 2],
    ) {
        let count = operand.len().max(result.len());
        let datatype = WORD.vector(count, 1, step as isize).unwrap();
        let blocks = Blocks::new(&datatype, 4 * first, 4 * count, effect.unit(4 * count));
        let key = self.keys.get(target).filter(|_| !effect.is_atomic()).zip(blocks.as_run());
        let remote = key.map(|(&key, start)| RemoteKey { address: start as u64, ..key });
        let transfer =
            Transfer { blocks, effect, operand: region(operand), result: region(result), remote };
        self.links[origin].issue(target as u32, Work::Transfer(transfer), None);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.servers.iter().for_each(|server| server.stop());
    }
}

#[test]
fn random_operations_agree_with_a_serial_model() {
    use Predefined::*;
    for seed in 0..12 {
        let mut job = Job::new(seed, [Conditions::ADVERSE, Conditions::IDEAL][seed as usize % 2]);
        job.keys =
            job.servers.iter().filter(|_| seed % 3 > 0).flat_map(|it| it.register()).collect();
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), job.memory.clone());
        let mut buffers = Vec::new();
        for _ in 0..120 {
            let origin = random.usize(..RANKS);
            let target = (origin + random.usize(1..RANKS)) % RANKS;
            let (step, most) = (random.usize(1..3), [1, 20, SHARE / 2][random.usize(..3)]);
            let count = random.usize(1..=most);
            let first = origin * SHARE + random.usize(..=(SHARE - step * count).min(40));
            let operation =
                [None, Some(Sum), Some(BitXor), Some(Replace), Some(NoOp)][random.usize(..5)];
            let fetches = operation == Some(NoOp) || random.bool();
            let updates = operation.map_or(!fetches, |it| it != NoOp);
            let mut operand =
                Vec::from_iter((0..count * usize::from(updates)).map(|_| random.u32(..)));
            let words = || (0..count).map(|index| MARGIN + first + step * index);
            let expected = Vec::from_iter(words().filter(|_| fetches).map(|at| model[target][at]));
            for (at, &new) in words().zip(&operand) {
                let old = model[target][at];
                model[target][at] = match operation {
                    Some(Sum) => old.wrapping_add(new),
                    Some(BitXor) => old ^ new,
                    _ => new,
                };
            }
            let accumulate = |it| Effect::Accumulate(Accumulator::new(it, Basic::U32).unwrap());
            let (effect, mut result) =
                (operation.map_or(Effect::Copy, accumulate), vec![0; expected.len()]);
            // Only accumulates are ordered without a flush.
            let order = || operation.is_none().then(|| job.flush(origin).unwrap());
            order();
            job.issue([origin, target], (first as i64, step), effect, [&mut operand, &mut result]);
            order();
            buffers.push((operand, result, expected));
            (0..random.usize(..3)).for_each(|_| job.simulation.step());
        }
        (0..RANKS).for_each(|origin| job.flush(origin).unwrap());
        assert!(buffers.iter().all(|(_, result, expected)| result == expected), "seed {seed}");
        assert!(job.memory == model, "seed {seed}");
        let by_rdma = job.channels[0].engine.counters()["window_rdma_bytes"];
        assert_eq!(by_rdma > 0, !job.keys.is_empty(), "seed {seed}");
    }
}

#[test]
fn records_behind_a_full_reply_are_served() {
    let job = Job::new(0, Conditions::IDEAL);
    let (mut fetched, mut word) = (vec![1; DATA_LIMIT / 4 - 1], [7]);
    job.issue([0, 1], (0, 1), Effect::Copy, [&mut [], &mut fetched]);
    (5000..5100).for_each(|at| job.issue([0, 1], (at, 1), Effect::Copy, [&mut word, &mut []]));
    job.flush(0).unwrap();
    assert!(fetched.iter().all(|&it| it == 0) && job.memory[1][MARGIN + 5000..][..100] == [7; 100]);
}

#[test]
fn a_target_refuses_blocks_outside_its_window() {
    let (job, end) = (Job::new(0, Conditions::IDEAL), (RANKS * SHARE) as i64);
    for place in
        [(-1, 1), (end - 3, 1), (end, 1), (end - 6, 2), (i64::MAX / 4, 1), (i64::MIN / 4, 2)]
    {
        let mut words = [7; 4];
        job.issue([0, 1], place, Effect::Copy, [&mut words, &mut []]);
        assert_eq!(job.flush(0).unwrap_err().class(), ErrorClass::WindowRange, "{place:?}");
    }
    assert!(job.memory[1].iter().all(|&word| word == 0));
}

#[test]
fn a_key_is_worthless_once_its_window_is_freed() {
    let mut job = Job::new(0, Conditions::IDEAL);
    job.keys = job.servers.iter().flat_map(|server| server.register()).collect();
    job.servers[1].stop();
    let mut words = [7; 4];
    job.issue([0, 1], (0, 1), Effect::Copy, [&mut words, &mut []]);
    assert_eq!(job.flush(0).unwrap_err().class(), ErrorClass::PeerLost);
    assert!(job.memory[1].iter().all(|&word| word == 0));
}

#[test]
fn a_target_answers_random_bytes_and_stays_inside_its_window() {
    let (job, mut random) = (Job::new(0, Conditions::IDEAL), fastrand::Rng::with_seed(1));
    let (channel, mut reply) = (&job.channels[0], vec![0; BATCH_LIMIT]);
    for _ in 0..2000 {
        // Mostly zeros, and otherwise small, so that many make sense.
        let byte =
            |_| if random.u8(..4) == 0 { [1, 2, 3, 4, 8, 255][random.usize(..6)] } else { 0 };
        let mut batch = Vec::from_iter((0..3 * HEAD).map(byte));
        let receive = channel.start(Kind::Receive, region(&mut reply), 1, REPLY).unwrap();
        wire::send(channel, &mut batch, 1, BATCH).unwrap();
        job.until(|| channel.engine.table().is_finished(receive));
        // SAFETY: it has finished.
        unsafe { channel.engine.table().release(receive) };
    }
    let margins = job.memory[1][..MARGIN].iter().chain(&job.memory[1][MARGIN + RANKS * SHARE..]);
    assert!(margins.into_iter().all(|&word| word == 0));
}
