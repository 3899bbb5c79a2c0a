//! Completing all, some, any or one of a list. An empty list is never looked at.

use swath_progress::{Engine, Handle, Lanes, Phase, Table};

use super::errors::ErrorSummary;
use super::fairness;
use super::list::{Entry, Listed, Mode, Requests, examine};
use super::restartable;
use super::scan::{WaitLoop, find_finished, poll_for};
use super::single::block_on;
use crate::{Error, ErrorClass, Status};

/// What a routine for any one request found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Any {
    /// Its status is output 0.
    Finished(usize),
    NoneYet,
    /// Output 0 is the empty status.
    NoneActive,
}

/// Waitall, Testall and Request_get_status_all. The flag tells whether statuses were written.
#[inline(always)]
pub fn all(engine: &Engine, list: &mut impl Requests, mode: Mode) -> (bool, ErrorSummary) {
    let (count, mut wait_loop) = (list.count(), WaitLoop::new(engine, poll_for(engine, list)));
    let (mut harvested, mut examined, mut failures_seen) = (0, 0, 0);
    while examined < count {
        // A wait reports these whatever becomes of the rest, so they need no second look.
        if mode == Mode::Wait && harvested == examined {
            harvested = harvest_plain(engine.table(), list, harvested, count, |_, at| at);
            examined = harvested;
            if examined == count {
                return (true, ErrorSummary::default());
            }
        }
        match examine(engine.table(), list, examined) {
            Entry::Inactive | Entry::Finished(_) => examined += 1,
            Entry::Invalid => return (false, ErrorSummary::invalid_handle(examined)),
            Entry::Active(_) if mode != Mode::Wait => {
                engine.check_failures();
                return (false, ErrorSummary::default());
            }
            Entry::Active(_) => {
                let failures = engine.failures();
                if std::mem::replace(&mut failures_seen, failures) != failures {
                    match has_failure(engine, list) {
                        Ok(true) => break,
                        Ok(false) => {}
                        Err(index) => return (false, ErrorSummary::invalid_handle(index)),
                    }
                }
                if let Err(index) = wait_loop.wait(list, true) {
                    return (false, ErrorSummary::invalid_handle(index));
                }
            }
        }
    }
    drop(wait_loop);
    (true, harvest_all(engine, list, harvested, mode == Mode::Inspect))
}

#[cold]
fn has_failure(engine: &Engine, list: &impl Requests) -> Result<bool, usize> {
    (0..list.count()).try_fold(false, |found, index| match examine(engine.table(), list, index) {
        Entry::Invalid => Err(index),
        Entry::Finished(handle) => Ok(found || engine.table().phase(handle) == Phase::Failed),
        _ => Ok(found),
    })
}

#[inline(always)]
fn harvest_all(
    engine: &Engine,
    list: &mut impl Requests,
    mut next: usize,
    keeps: bool,
) -> ErrorSummary {
    let (mut errors, mut first_pending) = (ErrorSummary::default(), None);
    loop {
        let index = if keeps {
            next
        } else {
            harvest_plain(engine.table(), list, next, list.count(), |_, at| at)
        };
        if index == list.count() {
            break;
        }
        next = index + 1;
        match examine(engine.table(), list, index) {
            // SAFETY: it has just been seen finished.
            Entry::Finished(it) => unsafe {
                errors.harvest(engine, list, it, (index, index), keeps)
            },
            Entry::Active(_) => _ = first_pending.get_or_insert(index),
            // Only a second copy of a handle that has just been freed can be invalid by now.
            Entry::Inactive | Entry::Invalid => list.set_empty(index, true),
        }
    }
    errors.write_to_statuses(list.count(), |output, error| list.set_error(output, error));
    if let Some(first) = first_pending {
        let error = Error::new(ErrorClass::Pending, "the request has not finished");
        for index in first..list.count() {
            // Those that have been harvested are null or inactive by now.
            if examine(engine.table(), list, index).handle().is_some() {
                list.set_error(index, Some(&error));
            }
        }
    }
    errors
}

/// Fills the outputs from `first` on, each from the request at `index_of` it, for as long as those
/// have finished and need no more than a status. Returns the output at which it stopped.
#[inline(never)]
fn harvest_plain<L: Requests>(
    table: &Table,
    list: &mut L,
    first: usize,
    end: usize,
    index_of: impl Fn(&L, usize) -> usize,
) -> usize {
    for output in first..end {
        let index = index_of(list, output);
        let Listed::Handle(handle) = list.get(index) else { return output };
        // SAFETY: the list holds its handles.
        let Some(outcome) = (unsafe { table.take_plain(handle) }) else { return output };
        list.clear(index);
        list.set_status(output, index, Status::of(outcome));
    }
    end
}

/// Waitsome, Testsome and Request_get_status_some: how many outputs were written, or `None` if
/// no request is active.
#[inline(always)]
pub fn some(
    engine: &Engine,
    list: &mut impl Requests,
    mode: Mode,
) -> (Option<usize>, ErrorSummary) {
    let (lanes, mut found) = (poll_for(engine, list), 0);
    let scanned = find_finished(engine, list, lanes, mode, |list, index| {
        list.keep_index(found, index);
        found += 1;
    });
    match scanned {
        Ok(true) => {}
        Ok(false) => return (None, ErrorSummary::default()),
        Err(index) => return (Some(0), ErrorSummary::invalid_handle(index)),
    }
    let plain = match mode {
        Mode::Inspect => 0,
        _ => harvest_plain(engine.table(), list, 0, found, Requests::kept_index),
    };
    let (mut errors, mut outputs) = (ErrorSummary::default(), plain);
    for kept in plain..found {
        let index = list.kept_index(kept);
        // A handle that is listed twice is finished only the first time.
        if let Listed::Handle(handle) = list.get(index)
            && engine.table().is_finished(handle)
        {
            // SAFETY: it has just been seen finished.
            unsafe {
                errors.harvest(engine, list, handle, (outputs, index), mode == Mode::Inspect)
            };
            outputs += 1;
        }
    }
    errors.write_to_statuses(outputs, |output, error| list.set_error(output, error));
    (Some(outputs), errors)
}

/// Waitany, Testany and Request_get_status_any.
#[inline(always)]
pub fn any(engine: &Engine, list: &mut impl Requests, mode: Mode) -> (Any, ErrorSummary) {
    let (lanes, mut errors) = (poll_for(engine, list), ErrorSummary::default());
    let found = match fairness::remembered(engine.table(), list) {
        Some(index) => Any::Finished(index),
        None => match choose(engine, list, lanes, mode) {
            Ok(found) => found,
            Err(index) => return (Any::NoneYet, ErrorSummary::invalid_handle(index)),
        },
    };
    if let Any::Finished(index) = found
        && let Listed::Handle(handle) = list.get(index)
    {
        // SAFETY: it has been seen finished.
        unsafe { errors.harvest(engine, list, handle, (0, index), mode == Mode::Inspect) };
    } else if found == Any::NoneActive {
        list.set_empty(0, false);
    }
    (found, errors)
}

/// The first request that has been passed over, or else the first that has finished. The error is
/// the index of an invalid handle.
#[inline(always)]
fn choose(
    engine: &Engine,
    list: &mut impl Requests,
    lanes: Lanes,
    mode: Mode,
) -> Result<Any, usize> {
    let (mut first, mut first_marked, mut finished) = (None, None, 0);
    let is_any_live = find_finished(engine, list, lanes, mode, |list, index| {
        finished += 1;
        first.get_or_insert(index);
        if first_marked.is_none() && fairness::was_passed_over(engine.table(), list, index) {
            first_marked = Some(index);
        }
    })?;
    if finished > 1 {
        fairness::pass_over(engine, list, first_marked.is_some());
    }
    let none = if is_any_live { Any::NoneYet } else { Any::NoneActive };
    Ok(first_marked.or(first).map_or(none, Any::Finished))
}

/// Returns once a request has finished.
///
/// # Safety
/// The caller holds `handle`, which is active or finished.
#[inline(always)]
unsafe fn finish(engine: &Engine, handle: Handle) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(work) = restartable::of(engine, handle) {
            work.advance();
            if engine.table().is_finished(handle) {
                return;
            }
        }
        block_on(&engine.channel_of(&engine.table().operation(handle).channel), handle);
    }
}

/// Wait, Test and Request_get_status, on a list of one. The flag tells whether it is complete.
#[inline(always)]
pub fn one(engine: &Engine, list: &mut impl Requests, mode: Mode) -> (bool, ErrorSummary) {
    let mut errors = ErrorSummary::default();
    match examine(engine.table(), list, 0) {
        Entry::Invalid => return (false, ErrorSummary::invalid_handle(0)),
        Entry::Inactive => list.set_empty(0, true),
        Entry::Active(handle) | Entry::Finished(handle) => {
            if mode == Mode::Wait && !engine.table().is_finished(handle) {
                // SAFETY: the list holds the handle, which is live.
                unsafe { finish(engine, handle) };
            } else {
                // SAFETY: as above.
                engine.poll_among(unsafe { engine.table().lane(handle) });
            }
            if !engine.table().is_finished(handle) {
                engine.check_failures();
                return (false, errors);
            }
            // SAFETY: it has just been seen finished.
            unsafe { errors.harvest(engine, list, handle, (0, 0), mode == Mode::Inspect) };
        }
    }
    (true, errors)
}
