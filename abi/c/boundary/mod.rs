//! What every function shares: handles, and the conversion of arguments and errors.

mod arguments;
mod arrays;
mod errors;
mod handle;
mod language;
mod table;
mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use arguments::{Address, Callback, FromC, Out, WideOut, fail, from_c, natural, null};
pub(crate) use arrays::{Array, Integers};
pub(crate) use errors::{code_of, coded, latest_cause, returned};
pub(crate) use handle::{Bits, Handle, Held, Kind, Object, Shared, object};
pub(crate) use language::{Convention, Language};
pub(crate) use table::Table;
pub(crate) use text::{Name, TextOut};

/// No callback runs under these locks, and each change is one step, so a panic spoils nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
