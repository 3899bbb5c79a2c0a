//! Finding out which requests of a list have finished, and waiting until some have.
//!
//! A short list is examined entry by entry. A long array of C handles goes to the engine's array
//! index (`progress/src/completion/array_index.rs`), which looks only at what has finished.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use swath_progress::{Engine, Lanes, Waiter};

use super::list::{Entry, Mode, Requests, examine};
use super::watchdog::Watchdog;

/// A list this short is examined entry by entry (row harvest/64).
pub(super) const SHORT: usize = 16;
/// So is one up to this length, if that keeps a thread off the lanes of others.
const SHORT_AMONG_THREADS: usize = 256;

/// Where an active request was last found, past what may be a long run of null entries.
static LAST_ACTIVE: AtomicUsize = AtomicUsize::new(0);

/// The lanes that a call on `list` must poll.
#[inline(always)]
pub(super) fn lanes_of(engine: &Engine, list: &impl Requests) -> Lanes {
    if !engine.has_other_threads_on_lanes() || list.count() > SHORT_AMONG_THREADS {
        return Lanes::ALL;
    }
    (0..list.count()).fold(Lanes::NONE, |lanes, index| match examine(engine.table(), list, index) {
        // SAFETY: the list holds the handle, which is live.
        Entry::Active(handle) => lanes.and(unsafe { engine.table().lane(handle) }),
        _ => lanes,
    })
}

#[inline(always)]
pub(super) fn poll_for(engine: &Engine, list: &impl Requests) -> Lanes {
    let lanes = lanes_of(engine, list);
    engine.poll_among(lanes);
    lanes
}

/// The polling and pausing of one call.
pub(super) struct WaitLoop<'engine> {
    engine: &'engine Engine,
    waiter: Waiter<'engine>,
    watchdog: Watchdog,
    lanes: Lanes,
    /// How many requests had finished on the lanes before the last scan.
    finish_count: Option<u64>,
}

impl<'engine> WaitLoop<'engine> {
    #[inline(always)]
    pub(super) fn new(engine: &'engine Engine, lanes: Lanes) -> Self {
        Self {
            engine,
            waiter: engine.waiter(),
            watchdog: Watchdog::default(),
            lanes,
            finish_count: None,
        }
    }

    /// Returns when the list is worth another look, or with the index of an invalid handle.
    #[inline(always)]
    pub(super) fn wait(&mut self, list: &impl Requests, needs_all: bool) -> Result<(), usize> {
        loop {
            let tick = self.waiter.pause();
            if let Some(waited) = tick {
                self.tick(list, needs_all, waited)?;
            }
            // With one thread, nothing finishes except in this poll or on a tick. The poll may be
            // what finds that a helper has gone, so ask before it.
            let was_alone = swath_progress::is_alone();
            let may_have_changed = self.waiter.poll(self.lanes) || tick.is_some() || !was_alone;
            // A wait for all looks at just one request each time.
            if may_have_changed && (needs_all || list.count() <= SHORT || self.has_any_finished()) {
                return Ok(());
            }
        }
    }

    /// False only if no request at all has finished since the last call.
    #[inline(always)]
    fn has_any_finished(&mut self) -> bool {
        let count = self.engine.finish_count(self.lanes);
        std::mem::replace(&mut self.finish_count, count) != count || count.is_none()
    }

    #[cold]
    fn tick(
        &mut self,
        list: &impl Requests,
        needs_all: bool,
        waited: Duration,
    ) -> Result<(), usize> {
        let table = self.engine.table();
        let entries = || (0..list.count()).map(|index| examine(table, list, index));
        // The array index passes over an invalid handle, which must not be awaited for ever.
        if !self.watchdog.has_scanned()
            && let Some(index) = entries().position(|entry| matches!(entry, Entry::Invalid))
        {
            return Err(index);
        }
        // SAFETY: the list holds its handles, and these are live.
        unsafe {
            self.watchdog.tick(
                self.engine,
                || entries().filter_map(Entry::handle),
                needs_all,
                waited,
            );
        }
        Ok(())
    }
}

/// Gives `found` the finished requests' indices, in ascending order, and tells whether any request
/// is active or finished. The error is the index of an invalid handle.
#[inline(always)]
pub(super) fn scan<L: Requests>(
    engine: &Engine,
    list: &mut L,
    lanes: Lanes,
    own_pass: &mut u64,
    mut found: impl FnMut(&mut L, usize),
) -> Result<bool, usize> {
    if list.count() > SHORT
        && lanes == Lanes::ALL
        && let Some(words) = list.words()
        && let Some(positions) = engine.find_finished(words, own_pass)
    {
        let mut is_any = false;
        positions.for_each(|index| {
            is_any = true;
            found(list, index);
        });
        return if is_any { Ok(true) } else { has_active(engine, list) };
    }
    let mut is_any_live = false;
    for index in 0..list.count() {
        match examine(engine.table(), list, index) {
            Entry::Inactive => continue,
            Entry::Invalid => return Err(index),
            Entry::Active(_) => {}
            Entry::Finished(_) => found(list, index),
        }
        is_any_live = true;
    }
    Ok(is_any_live)
}

#[inline(always)]
fn has_active(engine: &Engine, list: &impl Requests) -> Result<bool, usize> {
    let hint = LAST_ACTIVE.load(Relaxed).min(list.count());
    for index in (hint..list.count()).chain(0..hint) {
        match examine(engine.table(), list, index) {
            Entry::Inactive => {}
            Entry::Invalid => return Err(index),
            Entry::Active(_) | Entry::Finished(_) => {
                if index != hint && swath_progress::is_alone() {
                    LAST_ACTIVE.store(index, Relaxed);
                }
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Follows a poll of `lanes`. Scans until it finds a finished request, or once unless the mode
/// waits. The result is that of [`scan`].
#[inline(always)]
pub(super) fn find_finished<L: Requests>(
    engine: &Engine,
    list: &mut L,
    lanes: Lanes,
    mode: Mode,
    mut found: impl FnMut(&mut L, usize),
) -> Result<bool, usize> {
    let mut wait_loop = WaitLoop::new(engine, lanes);
    let mut own_pass = 0;
    loop {
        let mut has_any = false;
        let is_any_live = scan(engine, list, lanes, &mut own_pass, |list, index| {
            has_any = true;
            found(list, index);
        })?;
        if has_any || !is_any_live {
            return Ok(is_any_live);
        }
        if mode != Mode::Wait {
            engine.check_failures();
            return Ok(true);
        }
        wait_loop.wait(list, false)?;
    }
}
