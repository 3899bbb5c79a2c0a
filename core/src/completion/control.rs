//! Starting, cancelling and freeing requests.

use swath_progress::{Channel, Ending, Engine, Handle, Kind, Operation, Phase};

use super::errors::ErrorSummary;
use super::list::{Listed, Requests};
use super::record::Record;
use super::restartable;
use crate::handler::Reporter;
use crate::{Error, ErrorClass, Result};

/// Starts persistent requests in order, or none if any handle is invalid. `send_copy` does the
/// sending for a buffered one.
pub fn start_all(
    engine: &Engine,
    list: &impl Requests,
    mut send_copy: impl FnMut(Handle, &Operation) -> Result<()>,
) -> ErrorSummary {
    let table = engine.table();
    // SAFETY: the list holds its handles, and only live ones get here.
    let operation = |handle| unsafe { table.operation(handle) };
    let rejection = |index, handle, error| {
        ErrorSummary::bad_argument(index, error, Some(Reporter::of(&operation(handle).channel)))
    };
    let handles = (0..list.count()).map(|index| match list.get(index) {
        Listed::Handle(handle) if table.phase(handle) != Phase::Invalid => Ok((index, handle)),
        _ => Err(index),
    });
    let mut marked = 0;
    let invalid = handles.clone().find_map(|listed| {
        let (index, handle) = match listed {
            Ok(listed) => listed,
            Err(index) => return Some(ErrorSummary::invalid_handle(index)),
        };
        let cause = match table.phase(handle) {
            // SAFETY: the list holds the handle, which is live.
            _ if !unsafe { table.is_persistent(handle) } => "is not persistent",
            // SAFETY: the list holds the handle, which is idle.
            Phase::Idle if unsafe { table.mark(handle, true) } => "is listed twice",
            Phase::Idle => {
                marked += 1;
                return None;
            }
            _ => "is active already",
        };
        Some(rejection(
            index,
            handle,
            Error::new(ErrorClass::Request, format!("request {index} {cause}")),
        ))
    });
    for (_, handle) in handles.clone().take(marked).flatten() {
        // SAFETY: as above.
        unsafe { table.mark(handle, false) };
    }
    if let Some(errors) = invalid {
        return errors;
    }
    for (index, handle) in handles.flatten() {
        // SAFETY: the list holds the handle, which is live.
        if unsafe { table.kind(handle) } == Kind::BufferedSend
            && let Err(error) = send_copy(handle, operation(handle))
        {
            return rejection(index, handle, error);
        }
        // SAFETY: the list holds the handle, which is idle and listed once.
        unsafe {
            match restartable::of(engine, handle) {
                Some(work) => {
                    engine.reopen(handle);
                    work.start(handle, list.count() == 1);
                }
                None => engine.activate(handle),
            }
        }
    }
    ErrorSummary::default()
}

/// Runs `act` on a live request, and gives its error to the request's handler.
///
/// # Safety
/// No other thread releases the request during the call.
pub(crate) unsafe fn on_request(
    engine: &Engine,
    handle: Handle,
    act: impl FnOnce(&Channel) -> Result<()>,
) -> ErrorSummary {
    let table = engine.table();
    let phase = table.phase(handle);
    // SAFETY: an idle request is live, and the caller promises that it stays so.
    let is_message = phase == Phase::Idle && unsafe { table.kind(handle) } == Kind::Claim;
    if phase == Phase::Invalid || is_message {
        return ErrorSummary::invalid_handle(0);
    }
    // SAFETY: the request is live, by the caller's promise.
    let channel = engine.channel_of(&unsafe { table.operation(handle) }.channel);
    act(&channel).map_or_else(
        |error| ErrorSummary::bad_argument(0, error, Some(Reporter::of(&channel))),
        |()| ErrorSummary::default(),
    )
}

/// Asks for a request to end unmatched. It must still be completed, and its status tells.
/// `cancel_copy` does that for a buffered send that has been started.
///
/// # Safety
/// No other thread releases the request before the cancel has taken effect.
pub unsafe fn cancel(engine: &Engine, handle: Handle, cancel_copy: impl FnOnce()) -> ErrorSummary {
    let act = |channel: &Channel| {
        // SAFETY: the caller's promise, and only a live request gets here.
        let (kind, record) = unsafe { (engine.table().kind(handle), Record::of(engine, handle)) };
        if let Some(record) = record {
            let is_complete = record.completion.get().is_some();
            return record.callbacks.as_ref().map_or(Ok(()), |it| it.cancel(is_complete));
        }
        match (kind, engine.table().phase(handle)) {
            (_, Phase::Idle) => {}
            (Kind::BufferedSend, _) => cancel_copy(),
            // SAFETY: the caller's promise, and the channel is the request's.
            _ => unsafe { engine.withdraw(channel, handle, Ending::Cancelled) },
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { on_request(engine, handle, act) }
}

/// Gives a request up. An active one goes on, and `buffer` is kept until a poll finds it
/// finished. This runs no waker, so a drop may call it under any lock.
///
/// # Safety
/// The caller holds `handle`, if it is live.
pub(crate) unsafe fn free(
    engine: &'static Engine,
    handle: Handle,
    buffer: impl Send + 'static,
) -> ErrorSummary {
    if engine.table().is_listed(handle) {
        return ErrorSummary::invalid_handle(0);
    }
    // SAFETY: whoever calls this holds the request.
    let release = move |handle| unsafe { Record::call_free(engine, handle) };
    let act = |_: &_| {
        if engine.table().phase(handle) == Phase::Active {
            // SAFETY: the caller's promise.
            unsafe { engine.detach(handle, move |handle| drop((release(handle), buffer))) };
            return Ok(());
        }
        let error = release(handle);
        // SAFETY: the caller holds it, and it is not active.
        unsafe { engine.table().release(handle) };
        error.map_or(Ok(()), Err)
    };
    // SAFETY: the caller's promise.
    unsafe { on_request(engine, handle, act) }
}

/// `MPI_Request_free`. Only a poll releases an active request, and a program that frees every send
/// may make no other.
///
/// # Safety
/// The caller holds `handle`, if it is live.
pub unsafe fn free_and_poll(
    engine: &'static Engine,
    handle: Handle,
    buffer: impl Send + 'static,
) -> ErrorSummary {
    let is_active = engine.table().phase(handle) == Phase::Active;
    // SAFETY: the caller's promise.
    let errors = unsafe { free(engine, handle, buffer) };
    if is_active {
        engine.poll();
    }
    errors
}
