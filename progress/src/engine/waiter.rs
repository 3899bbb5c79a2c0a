//! Waiting: spin briefly, then yield, then sleep on every transport at once.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use swath_transport::net::Rest;

use super::Engine;
use super::channel::Channel;
use super::failures::TICK;
use crate::lane::Lane;
use crate::matching::Lanes;
use crate::protocol::Awaited;
use crate::request::Handle;
use crate::sync::is_alone;

/// Polls between looks at the clock; about as long as a yield takes.
const POLLS_PER_ROUND: u32 = 128;
/// Until then the wait makes no system call.
const SPINNING: Duration = Duration::from_micros(20);
/// Until then it stays awake, because waking costs tens of microseconds.
const YIELDING: Duration = Duration::from_millis(2);
const YIELDING_WHEN_CROWDED: Duration = Duration::from_micros(300);
/// Where only naps are possible. A nap then adds at most 1% to the wait.
const YIELDING_WITHOUT_DESCRIPTOR: Duration = Duration::from_millis(140);
/// A yield that takes longer has run another thread.
const UNCONTENDED_YIELD: Duration = Duration::from_micros(2);
/// The longest sleep of a program's wait on a CPU of its own. After a whole [`TICK`], the code that
/// polls has left the caches, and waking takes about a fifth longer (case sleep-tcp).
const SHORT_SLEEP: Duration = Duration::from_millis(20);
/// The length of a sleep during which something could happen that wakes no descriptor.
const NAP: Duration = Duration::from_micros(1400);
/// Between the progress thread's looks at a lane that the program is polling.
const BACKGROUND_BACKOFF: Duration = Duration::from_micros(10);
/// Lanes other than the awaited one are polled once in this many polls.
const OTHER_LANES_EVERY: u32 = 16;
/// The value of `Waiter::polls` during the poll that precedes each step towards sleep.
const BEFORE_SLEEP: u32 = POLLS_PER_ROUND;

/// The state of one wait. Its loop is: poll, check the condition, [`Waiter::pause`].
pub struct Waiter<'engine> {
    engine: &'engine Engine,
    polls: u32,
    made_progress: bool,
    /// Absent until the first round ends, so that a short wait never reads the clock.
    long_wait: Option<LongWait>,
}

struct LongWait {
    began: Instant,
    last_activity: Instant,
    last_tick: Instant,
    /// The epoch, from announcing sleep until sleeping.
    announced: Option<u32>,
    is_leader: bool,
}

impl Engine {
    #[inline(always)]
    pub fn waiter(&self) -> Waiter<'_> {
        Waiter { engine: self, polls: 0, made_progress: false, long_wait: None }
    }

    /// Polls and sleeps until `is_over`, which must change only through the engine or together
    /// with [`Engine::wake_waiters`].
    pub fn wait_until(&self, mut is_over: impl FnMut() -> bool) {
        let mut waiter = self.waiter();
        loop {
            waiter.poll(Lanes::ALL);
            if is_over() {
                return;
            }
            waiter.pause();
        }
    }
}

impl Waiter<'_> {
    /// For a wait on requests of the lanes `own`. True if anything happened.
    #[inline(always)]
    pub fn poll(&mut self, own: Lanes) -> bool {
        let made_progress = match is_alone() {
            true => self.engine.poll(),
            false => self.engine.poll_own(own) | self.poll_others(own),
        };
        self.made_progress |= made_progress;
        made_progress
    }

    /// For a wait on one request of `channel`, whose operation names `peer`.
    #[inline(always)]
    pub fn poll_for(&mut self, channel: &Channel, handle: Handle, peer: i32) {
        let peer = u32::try_from(peer).ok().map(|position| channel.members.job_rank(position));
        let awaited = Awaited { handle, peer };
        channel.lane.attend();
        self.made_progress |= channel.lane.poll(Some(awaited)) | self.poll_others(channel.lanes());
    }

    #[inline(always)]
    fn poll_others(&self, own: Lanes) -> bool {
        self.polls.is_multiple_of(OTHER_LANES_EVERY)
            && match is_alone() || self.polls == BEFORE_SLEEP {
                true => self.engine.poll_all(Lanes(!own.0)),
                false => self.engine.poll_unattended(own),
            }
    }

    /// Follows a poll after which the wait goes on. About every 100 ms it returns how long the
    /// wait has lasted.
    #[inline(always)]
    pub fn pause(&mut self) -> Option<Duration> {
        self.polls += 1;
        if self.polls < POLLS_PER_ROUND && !self.engine.is_contended.load(Relaxed) {
            return None;
        }
        self.end_round(match self.engine.is_crowded {
            true => YIELDING_WHEN_CROWDED,
            false if self.engine.lacks_descriptor.load(Relaxed) => YIELDING_WITHOUT_DESCRIPTOR,
            false => YIELDING,
        })
    }

    /// One pause and poll of the progress thread, which may share its CPU with the program. It
    /// keeps off the lanes that the program is polling, because their state would move between cores.
    pub(super) fn poll_in_background(&mut self) {
        self.end_round(SPINNING);
        let attended =
            if self.polls == BEFORE_SLEEP { Lanes::NONE } else { self.engine.attended() };
        self.made_progress |= self.engine.poll_all(Lanes(!attended.0));
        if attended != Lanes::NONE {
            self.made_progress = true;
            let began = Instant::now();
            while began.elapsed() < BACKGROUND_BACKOFF {
                std::thread::yield_now();
            }
        }
    }

    #[inline(never)]
    fn end_round(&mut self, awake_for: Duration) -> Option<Duration> {
        let (engine, now) = (self.engine, Instant::now());
        let long_wait = self.long_wait.get_or_insert(LongWait {
            began: now,
            last_activity: now,
            last_tick: now,
            announced: None,
            is_leader: false,
        });
        self.polls = 0;
        let made_progress = std::mem::take(&mut self.made_progress);
        if made_progress {
            long_wait.last_activity = now;
            long_wait.stay_awake(engine);
        }
        if now - long_wait.last_tick >= TICK {
            long_wait.last_tick = now;
            engine.check_failures();
            return Some(now - long_wait.began);
        }
        let (idle, is_program) = (now - long_wait.last_activity, awake_for > SPINNING);
        if idle >= awake_for {
            let has_own_cpu = is_program && !engine.is_crowded;
            long_wait.step_towards_sleep(engine, if has_own_cpu { SHORT_SLEEP } else { TICK });
            self.polls = BEFORE_SLEEP; // one poll of every lane, and then the next step
        } else if is_program
            && !made_progress
            && (idle >= SPINNING || engine.is_contended.load(Relaxed))
        {
            std::thread::yield_now();
            let is_contended = engine.is_crowded || now.elapsed() > UNCONTENDED_YIELD;
            if engine.is_contended.load(Relaxed) != is_contended {
                engine.is_contended.store(is_contended, Relaxed);
            }
        }
        None
    }
}

impl LongWait {
    /// Announces sleep or, if the poll since the announcement found nothing, sleeps. The leader
    /// does so for at most `longest`.
    fn step_towards_sleep(&mut self, engine: &Engine, longest: Duration) {
        let sleepers = &engine.sleepers;
        let Some(announced) = self.announced.take() else {
            engine.check_failures();
            self.announced = Some(sleepers.epoch.announce());
            self.is_leader = self.is_leader || sleepers.try_lead();
            if let Some(host) = engine.job.host.as_ref().filter(|_| self.is_leader) {
                host.drain_wakeups();
                let may_want_room =
                    |lane: &Lane| lane.try_enter().is_none_or(|guard| guard.peers.wants_room());
                host.set_sleep_flag(engine.lanes().any(may_want_room));
            }
            return;
        };
        if !self.is_leader {
            return sleepers.sleep(announced, TICK);
        }
        let rests =
            engine.lanes().map(|lane| lane.try_enter().map_or(Rest::Nap, |mut guard| guard.rest()));
        let limit = match rests.min().unwrap_or(Rest::Sleep) {
            Rest::None => return,
            Rest::Nap => NAP,
            Rest::Sleep => longest,
        };
        sleepers.sleep_as_leader(announced, || sleep_on_descriptors(engine, limit));
    }

    fn stay_awake(&mut self, engine: &Engine) {
        self.announced = None;
        if std::mem::take(&mut self.is_leader) {
            engine.sleepers.stop_leading();
        }
    }
}

fn sleep_on_descriptors(engine: &Engine, limit: Duration) {
    // SAFETY: these stay open until the engine closes, and a closed one only ends the sleep.
    let watch =
        |raw| PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(raw) }, PollFlags::IN);
    let mut watched = engine.sleep_list.lock().expect("not poisoned");
    watched.clear();
    watched.extend(engine.descriptors.lock().expect("not poisoned").iter().copied().map(watch));
    watched.extend(engine.job.host.iter().map(|host| watch(host.descriptor().as_raw_fd())));
    let _ = rustix::event::poll(&mut watched, Some(&limit.try_into().expect("the limit is short")));
}

impl Drop for Waiter<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(long_wait) = &mut self.long_wait {
            long_wait.stay_awake(self.engine);
        }
    }
}
