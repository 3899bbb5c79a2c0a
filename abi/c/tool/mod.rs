//! The tool interface, `MPI_T`. It starts and ends by itself, and its errors go to no handler.

pub(crate) mod categories;
pub(crate) mod control;
pub(crate) mod events;
pub(crate) mod performance;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use swath::Result;
use swath::raw::completion::ErrorSummary;

use crate::boundary::{Out, TextOut, code_of, coded};
use crate::constants::*;
use crate::environment::{allow_threaded_tool, thread_level};

static USERS: AtomicUsize = AtomicUsize::new(0);

/// An output that the caller may leave out.
type Optional<T> = Option<Out<T>>;

/// The way into every function of the interface.
pub(crate) fn enter(routine: &str, body: &dyn Fn() -> Result<ErrorSummary>) -> c_int {
    if USERS.load(Relaxed) == 0 && routine != "MPI_T_init_thread" {
        return MPI_T_ERR_NOT_INITIALIZED;
    }
    let Ok(result) = catch_unwind(AssertUnwindSafe(body)) else { return MPI_ERR_INTERN };
    match result.map_or_else(|error| code_of(&error), |_| MPI_SUCCESS) {
        MPI_ERR_NO_MEM => MPI_T_ERR_MEMORY,
        MPI_ERR_ARG | MPI_ERR_COUNT | MPI_ERR_INFO => MPI_T_ERR_INVALID,
        code => code,
    }
}

pub(crate) fn t_init_thread(required: c_int, provided: Optional<c_int>) -> Result<()> {
    let level = thread_level(required);
    if level == MPI_THREAD_MULTIPLE {
        allow_threaded_tool();
    }
    USERS.fetch_add(1, Relaxed);
    put(provided, level);
    Ok(())
}

pub(crate) fn t_finalize() -> Result<()> {
    let taken = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
    taken.map(drop).map_err(|_| coded(MPI_T_ERR_NOT_INITIALIZED, "every user has finalized"))
}

fn put<T: Copy>(out: Optional<T>, value: impl Into<T>) {
    out.inspect(|out| out.set(value));
}

/// Without a buffer or room, it only tells how much the whole text needs.
fn put_text(buffer: Option<TextOut>, room: Optional<c_int>, text: &str) {
    let Some(room) = room else { return };
    let buffer = buffer.filter(|_| room.get() > 0);
    room.set(buffer.map_or(text.len() as c_int, |it| it.write(text, room.get())) + 1);
}

fn nth<T>(items: impl IntoIterator<Item = T>, index: c_int) -> Result<T> {
    let found = items.into_iter().nth(index as usize);
    found.ok_or_else(|| coded(MPI_T_ERR_INVALID_INDEX, format!("nothing has the index {index}")))
}

fn give_index(found: Option<usize>, name: &[u8], index: Out<c_int>) -> Result<()> {
    let cause = || format!("nothing has the name `{}`", name.escape_ascii());
    index.give(found.ok_or_else(|| coded(MPI_T_ERR_INVALID_NAME, cause()))? as c_int)
}
