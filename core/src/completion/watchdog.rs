//! What a long wait does on each tick, about every 100 ms: it fails the requests that can never
//! finish, and with `SWATH_WATCHDOG` it says what it is waiting for.
//!
//! A request can never finish if it needs a rank that has departed, or needs this rank while its
//! only thread is in the wait. Only a wait fails it, since a program that tests may still cancel.
//! The wait's list is scanned on the first tick, and again only after another rank has departed.

use std::fmt::Write;
use std::sync::Weak;
use std::time::Duration;

use swath_progress::{ANY, Channel, ChannelState, Ending, Engine, Handle, Kind, Phase};

use super::causes::{describe, describe_pattern};
use super::record::{Record, Subrequests};
use crate::fatal::say;
use crate::handler::{Predefined, Reporter};
use crate::instance::runtime::{Runtime, check_running};

/// How many requests, and how many messages, a report lists.
const LISTED: usize = 20;

/// All that decides whether a request can still be matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Liveness {
    /// At least as many as the ranks that are gone or finalizing. It only grows.
    departures: usize,
    is_finalized: bool,
    /// No other thread of this rank can start a send or a receive during the wait.
    is_only_caller: bool,
}

impl Liveness {
    pub(crate) fn now(engine: &Engine) -> Self {
        let is_serial = Runtime::started().is_some_and(|runtime| !runtime.is_threaded());
        Self {
            departures: engine.departures.count() + engine.goodbyes(),
            is_finalized: check_running().is_err(),
            is_only_caller: is_serial || swath_progress::is_alone(),
        }
    }

    /// The job rank because of which nothing more can come from `peer`, or go to it.
    pub(crate) fn missing_rank(
        self,
        engine: &Engine,
        channel: &ChannelState,
        peer: i32,
    ) -> Option<u32> {
        let (own, size) = (engine.rank(), channel.members.count());
        let departed = |position| {
            let rank = channel.members.job_rank(position);
            let is_gone =
                || engine.departures.of(rank).is_some() || engine.has_said_goodbye(channel, rank);
            (self.departures > 0 && is_gone()).then_some(rank)
        };
        match peer {
            _ if self.is_finalized => Some(own),
            0.. if channel.members.job_rank(peer as u32) == own => {
                self.is_only_caller.then_some(own)
            }
            ANY if !self.is_only_caller || self.departures + 1 < size as usize => None,
            ANY => (0..size)
                .filter(|&it| channel.members.job_rank(it) != own)
                .try_fold(own, |_, it| departed(it)),
            _ => departed(peer.try_into().ok()?),
        }
    }

    /// Whether a send or a receive can never finish. If so, and if `fails`, it gets an error.
    ///
    /// # Safety
    /// The request is live, and no other thread releases it during the call.
    unsafe fn is_stuck(self, engine: &Engine, handle: Handle, fails: bool) -> bool {
        // SAFETY: the caller's promise.
        let operation = unsafe { engine.table().operation(handle) };
        let channel = &operation.channel;
        let is_active = engine.table().phase(handle) == Phase::Active;
        let Some(rank) = self.missing_rank(engine, channel, operation.peer).filter(|_| is_active)
        else {
            return false;
        };
        // A collective cannot be cancelled, and its other members must hear that it has failed.
        if fails || channel.context.is_for_collectives() {
            // SAFETY: the caller's promise, and the channel is the request's.
            unsafe { engine.withdraw(channel, handle, Ending::Lost(rank)) };
            return false;
        }
        true
    }

    /// The same for an external request.
    fn has_stuck_part(self, engine: &Engine, parts: &Weak<dyn Subrequests>, fails: bool) -> bool {
        let (Some(parts), mut is_stuck) = (parts.upgrade(), false) else { return false };
        // SAFETY: `inspect` keeps the requests that it shows.
        parts.inspect(&mut |handle| is_stuck |= unsafe { self.is_stuck(engine, handle, fails) });
        is_stuck
    }
}

/// The state of one wait.
#[derive(Default)]
pub(crate) struct Watchdog {
    has_reported: bool,
    /// Boxed, so that a short wait has next to nothing to set up.
    last_scan: Option<Box<Scan>>,
}

struct Scan {
    liveness: Liveness,
    /// The parts of these external requests change as they proceed, so each tick looks at them.
    externals: Vec<Weak<dyn Subrequests>>,
    /// Some request that is not among those may yet finish.
    has_other_live: bool,
}

impl Watchdog {
    /// Whether the list has been scanned since it last changed.
    pub(super) fn has_scanned(&self) -> bool {
        self.last_scan.is_some()
    }

    /// The list has grown.
    pub(super) fn forget_scan(&mut self) {
        self.last_scan = None;
    }

    /// One tick of a wait that needs all of its requests, or else any one.
    ///
    /// # Safety
    /// The caller holds the requests that `handles` lists, all of which are live.
    #[cold]
    pub(crate) unsafe fn tick<I: Iterator<Item = Handle>>(
        &mut self,
        engine: &Engine,
        handles: impl Fn() -> I,
        needs_all: bool,
        waited: Duration,
    ) {
        let (table, liveness) = (engine.table(), Liveness::now(engine));
        if self.last_scan.as_ref().is_none_or(|scan| scan.liveness != liveness) {
            // SAFETY: the caller's promise.
            self.last_scan = unsafe { Scan::of(engine, handles(), liveness, needs_all) };
        }
        if let Some(scan) = &mut self.last_scan {
            let is_stuck = |parts: &&_| liveness.has_stuck_part(engine, parts, needs_all);
            let stuck = scan.externals.iter().filter(is_stuck).count();
            if !needs_all && !scan.has_other_live && stuck == scan.externals.len() {
                // SAFETY: the caller's promise.
                unsafe { Scan::of(engine, handles(), liveness, true) };
                scan.externals.iter().for_each(|it| _ = liveness.has_stuck_part(engine, it, true));
                scan.has_other_live = true; // what has just failed will finish
            }
        }
        if self.is_report_due(waited) {
            let active = || handles().filter(|&handle| table.phase(handle) == Phase::Active);
            let line = |handle| {
                // SAFETY: the caller's promise.
                let (kind, operation) = unsafe { (table.kind(handle), table.operation(handle)) };
                (describe(kind, operation), &*operation.channel)
            };
            report(engine, waited, active().count(), active().map(line));
        }
    }

    /// One tick of a blocking probe.
    #[cold]
    pub(crate) fn probe(&mut self, channel: &Channel, source: i32, tag: i32, waited: Duration) {
        if self.is_report_due(waited) {
            let line = (describe_pattern("a probe of", source, tag), &***channel);
            report(channel.engine, waited, 1, [line].into_iter());
        }
    }

    fn is_report_due(&mut self, waited: Duration) -> bool {
        let limit = Runtime::started().and_then(|runtime| runtime.settings.watchdog);
        limit.is_some_and(|limit| waited >= limit)
            && !std::mem::replace(&mut self.has_reported, true)
    }
}

impl Scan {
    /// With `fails`, the sends and receives that can never finish get their errors. `None` if
    /// there is no memory, in which case the next tick tries again.
    ///
    /// # Safety
    /// As for [`Watchdog::tick`].
    unsafe fn of(
        engine: &Engine,
        handles: impl Iterator<Item = Handle>,
        liveness: Liveness,
        fails: bool,
    ) -> Option<Box<Self>> {
        let mut scan = Box::new(Self { liveness, externals: Vec::new(), has_other_live: false });
        let is_whole_job_alive = liveness.departures == 0 && !liveness.is_finalized;
        for handle in handles {
            // SAFETY: the caller's promise.
            unsafe {
                if engine.table().kind(handle) != Kind::External {
                    scan.has_other_live |= !liveness.is_stuck(engine, handle, fails);
                } else if let Some(parts) = Record::of(engine, handle)?.subrequests.get() {
                    scan.externals.try_reserve(1).ok()?;
                    scan.externals.push(parts.clone());
                } else {
                    scan.has_other_live = true;
                }
            }
            // The wait can end, and no collective can be stuck, so the rest does not matter.
            if scan.has_other_live && !fails && is_whole_job_alive {
                break;
            }
        }
        Some(scan)
    }
}

fn report<'a>(
    engine: &Engine,
    waited: Duration,
    count: usize,
    awaited: impl Iterator<Item = (String, &'a ChannelState)>,
) {
    let mut text = format!("has waited {:.1} s for:", waited.as_secs_f64());
    let more = |text: &mut String, count: usize| {
        if count > LISTED {
            let _ = write!(text, "\n  and {} more", count - LISTED);
        }
    };
    let mut channels = Vec::from_iter(Predefined::get().map(|it| &**it.world));
    for (what, channel) in awaited.take(LISTED) {
        let _ = write!(text, "\n  {what} on {}", Reporter::of(channel));
        channels.push(channel);
    }
    more(&mut text, count);
    let unmatched = engine.unmatched();
    text +=
        if unmatched.is_empty() { "\nno message is unmatched" } else { "\nunmatched messages:" };
    for message in unmatched.iter().take(LISTED) {
        let (envelope, length) = (message.envelope, message.length);
        let known = channels
            .iter()
            .find(|it| it.context.for_collectives() == envelope.context.for_collectives());
        let place =
            known.map_or("another communicator".to_owned(), |it| Reporter::of(it).to_string());
        let what = match envelope.context.is_for_collectives() {
            true => format!("from rank {} for a collective", envelope.source),
            false => describe_pattern("from", envelope.source, envelope.tag),
        };
        let _ = write!(text, "\n  {length} bytes {what} on {place}");
    }
    more(&mut text, unmatched.len());
    engine.describe().iter().for_each(|line| _ = write!(text, "\n{line}"));
    say(text);
}
