//! The way into every function and out of it: no call outside MPI, no panic into C, and each error
//! to its handler.

use std::any::Any;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use swath::raw::completion::ErrorSummary;
use swath::raw::{Reporter, abort};
use swath::{Error, Result};

use crate::boundary::{Handle, Kind, Object, Out, code_of, coded};
use crate::constants::*;
use crate::environment::{is_running, moment};
use crate::handlers::{self, Handled, report_to_given, report_without_file};
use crate::{Comm, Errhandler, File, Message, Session, Win, info};

/// Whose handler gets the errors of a call.
pub(crate) enum Owner {
    Nobody,
    Communicator(Handle<Comm>),
    File(Handle<File>),
    Window(Handle<Win>),
    Session(Handle<Session>),
    /// The handler that the call gives to the session that it makes.
    NewSession(Handle<Errhandler>),
    /// The same for a communicator that has no parent.
    NewCommunicator(Handle<Errhandler>),
    Known(Arc<Reporter>),
    /// As for `Nobody`, although MPI has ended by the time that the error is raised.
    Finalize,
}

/// The handle at `pointer`, which may be null.
fn handle_at<T: Object>(pointer: *mut Handle<T>) -> Handle<T> {
    Out::new(pointer, "").map_or(T::NULL, |handle| handle.get())
}

impl Owner {
    pub(crate) const NO_FILE: Self = Self::File(MPI_FILE_NULL);

    pub(crate) fn communicator_at(comm: *mut Handle<Comm>) -> Self {
        Self::Communicator(handle_at(comm))
    }

    pub(crate) fn finalize() -> Self {
        if is_running() { Self::Finalize } else { Self::Nobody }
    }

    /// Looks now, since even a close that fails frees the handle.
    pub(crate) fn file_at(file: *mut Handle<File>) -> Self {
        let file = File::table().get(handle_at(file));
        file.map_or(Self::NO_FILE, |file| Self::Known(file.reporter()))
    }

    /// Looks now, since a free that meets a lost rank frees the handle.
    pub(crate) fn window_at(window: *mut Handle<Win>) -> Self {
        let window = Win::table().get(handle_at(window));
        window.map_or(Self::Nobody, |window| Self::Known(window.reporter()))
    }

    /// Looks now, since finalizing frees the handle.
    pub(crate) fn session_at(session: *mut Handle<Session>) -> Self {
        let session = Session::table().get(handle_at(session));
        session.map_or(Self::Nobody, |session| Self::Known(session.reporter()))
    }

    /// Looks now, since receiving the message frees its handle.
    pub(crate) fn of_message(message: *mut Handle<Message>) -> Self {
        let message = Message::table().get(handle_at(message));
        message.map_or(Self::Nobody, |message| Self::Known(Reporter::of(&message.channel)))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn raise(self, routine: &str, error: Error) -> c_int {
        let code = code_of(&error);
        let is_reported = match self {
            Self::NewSession(handler) => report_to_given::<Session>(handler, routine, &error),
            Self::NewCommunicator(handler) => report_to_given::<Comm>(handler, routine, &error),
            _ => false,
        };
        if is_reported {
            return code;
        }
        if !is_running() && !matches!(self, Self::Finalize) {
            abort(code, format_args!("{routine}: {error}"));
        }
        let reporter = match self {
            Self::Nobody | Self::Finalize | Self::NewSession(_) | Self::NewCommunicator(_) => {
                Reporter::fallback()
            }
            Self::Session(session) => {
                Session::table().get(session).map(Session::reporter).or_else(Reporter::fallback)
            }
            Self::Communicator(comm) => {
                Comm::table().get(comm).map(Comm::reporter).or_else(Reporter::fallback)
            }
            Self::File(file) => File::table().get(file).map(File::reporter),
            Self::Window(window) => {
                Win::table().get(window).map(Win::reporter).or_else(Reporter::fallback)
            }
            Self::Known(reporter) => Some(reporter),
        };
        match reporter {
            Some(reporter) => drop(reporter.report(routine, error)),
            None => report_without_file(routine, &error),
        }
        code
    }
}

/// What a body returns when its arguments were good: nothing, or the errors of requests, which go
/// to their own handlers.
pub(crate) trait Outcome {
    fn into_errors(self) -> ErrorSummary;
}

impl Outcome for () {
    #[inline(always)]
    fn into_errors(self) -> ErrorSummary {
        ErrorSummary::default()
    }
}

impl Outcome for ErrorSummary {
    #[inline(always)]
    fn into_errors(self) -> ErrorSummary {
        self
    }
}

#[inline(always)]
pub(crate) fn enter(
    routine: &'static str,
    anytime: bool,
    owner: Owner,
    body: impl FnOnce() -> Result<ErrorSummary>,
) -> c_int {
    if !is_running() {
        if !anytime {
            return owner.raise(routine, outside());
        }
        info::define();
        handlers::define();
    }
    match catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || {
            body()
                .map(|errors| if errors.is_clean() { MPI_SUCCESS } else { report(errors, routine) })
        },
    )) {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => owner.raise(routine, error),
        Err(panic) => owner.raise(routine, internal(panic)),
    }
}

#[inline(never)]
pub(crate) fn enter_shared(
    routine: &'static str,
    anytime: bool,
    owner: Owner,
    body: &dyn Fn() -> Result<ErrorSummary>,
) -> c_int {
    enter(routine, anytime, owner, body)
}

/// Gives a failed call's output the null handle, which is safe to compare and to pass on.
///
/// # Safety
/// `output` is null or can be written.
pub(crate) unsafe fn set_null<T: Kind>(output: *mut Handle<T>, null: Handle<T>) {
    if !output.is_null() {
        // SAFETY: the caller's promise.
        unsafe { output.write(null) };
    }
}

#[cold]
fn report(errors: ErrorSummary, routine: &str) -> c_int {
    errors.report(routine).map_or_else(|error| code_of(&error), |()| MPI_SUCCESS)
}

#[cold]
fn outside() -> Error {
    coded(MPI_ERR_OTHER, format!("the call is not allowed {}", moment()))
}

#[cold]
fn internal(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    coded(MPI_ERR_INTERN, format!("a bug in Swath: {}", text.unwrap_or("no description")))
}
