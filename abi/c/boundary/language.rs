//! The calling convention of an object's callbacks.
//!
//! The bindings of another language make the object through C, and then at once, on the same
//! thread, call a hook that names the language.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use super::Address;

#[derive(Clone, Copy)]
#[cfg_attr(not(mpich), allow(dead_code))]
pub(crate) enum Convention {
    /// Every argument is passed by reference, and the error code is the last.
    Fortran,
    /// The callback is called through this function of MPICH's C++ bindings.
    Cxx(Address),
}

pub(crate) struct Language(Arc<OnceLock<Convention>>);

thread_local! {
    static NEWEST: Cell<Option<Language>> = const { Cell::new(None) };
}

impl Language {
    /// For the object that this thread is making.
    pub(crate) fn of_new_object() -> Self {
        let language = Arc::new(OnceLock::new());
        // A thread that is ending has lost its variables, and its callbacks are taken for C's.
        let _ = NEWEST.try_with(|newest| newest.set(Some(Self(language.clone()))));
        Self(language)
    }

    /// `None` for C.
    pub(crate) fn convention(&self) -> Option<Convention> {
        self.0.get().copied()
    }

    pub(crate) fn set_for_newest(convention: Convention) {
        if let Ok(Some(newest)) = NEWEST.try_with(Cell::take) {
            newest.0.get_or_init(|| convention);
        }
    }
}
