//! Request handles, which are core's own; cancelling and freeing; generalized requests.

use std::ffi::c_int;
use std::mem::transmute;

use swath::raw::completion::{self, Completion, ErrorSummary, Listed};
use swath::raw::{self, Callbacks, Completer, Engine, Runtime, buffered};
use swath::{ErrorClass, Result};

use crate::Status;
use crate::boundary::{Address, Bits, Callback, Convention, Handle, Kind, Language, Out, fail};
use crate::constants::*;
use crate::error_codes::returned;

#[inline(always)]
pub(crate) fn engine() -> &'static Engine {
    Runtime::get().engine
}

pub(crate) enum Request {}

impl Kind for Request {
    type Bits = Bits;
}

impl Out<Handle<Request>> {
    /// Gives a new request out. Core looks for it at this address first when it has finished.
    #[inline(always)]
    pub(crate) fn issue(&self, handle: raw::Handle) -> Result<()> {
        // SAFETY: the request is new, so it is the caller's and on no ready list.
        unsafe { engine().table().note_address(handle, self.as_ptr().addr()) };
        self.give(Handle::new(handle.to_bits()))
    }
}

impl Handle<Request> {
    #[inline(always)]
    pub(crate) fn listed(self) -> Listed {
        match self.bits().try_into().ok().and_then(raw::Handle::from_bits) {
            Some(handle) => Listed::Handle(handle),
            None if self == MPI_REQUEST_NULL => Listed::Null,
            None => Listed::Foreign,
        }
    }

    /// Core's handle, which may be stale.
    pub(crate) fn in_core(self) -> Result<raw::Handle> {
        match self.listed() {
            Listed::Handle(handle) => Ok(handle),
            Listed::Null => fail(ErrorClass::Request, "request is MPI_REQUEST_NULL"),
            Listed::Foreign => {
                let cause = self.of_other_abi("request");
                fail(ErrorClass::Request, cause.unwrap_or(format!("{self} is not a request")))
            }
        }
    }
}

pub(crate) fn cancel(request: Out<Handle<Request>>) -> Result<ErrorSummary> {
    let handle = request.get().in_core()?;
    // SAFETY: the standard has the program keep a request that it cancels.
    Ok(unsafe { completion::cancel(engine(), handle, || buffered::cancel(engine(), handle)) })
}

pub(crate) fn request_free(request: Out<Handle<Request>>) -> Result<ErrorSummary> {
    let handle = request.get().in_core()?;
    if !engine().table().is_listed(handle) {
        request.set(MPI_REQUEST_NULL);
    }
    // SAFETY: the standard forbids two threads to complete or free one request.
    Ok(unsafe { completion::free_and_poll(engine(), handle, ()) })
}

type QueryFunction = Callback<unsafe extern "C" fn(Address, *mut Status) -> c_int>;
type FreeFunction = Callback<unsafe extern "C" fn(Address) -> c_int>;
type CancelFunction = Callback<unsafe extern "C" fn(Address, c_int) -> c_int>;

struct Generalized {
    query: QueryFunction,
    free: FreeFunction,
    cancel: CancelFunction,
    state: Address,
    language: Language,
}

impl Generalized {
    /// Calls a callback that was written in Fortran, if they were.
    ///
    /// # Safety
    /// `function` is one of the callbacks, and `argument` is what it takes after the state.
    unsafe fn in_fortran(&self, function: *const (), argument: Option<*mut ()>) -> Option<c_int> {
        type Plain = unsafe extern "C" fn(Address, *mut c_int);
        type WithArgument = unsafe extern "C" fn(Address, *mut (), *mut c_int);
        self.language.convention()?;
        let mut code = MPI_SUCCESS;
        // SAFETY: these are the callbacks' forms in Fortran.
        unsafe {
            match argument {
                None => transmute::<*const (), Plain>(function)(self.state, &mut code),
                Some(it) => {
                    transmute::<*const (), WithArgument>(function)(self.state, it, &mut code)
                }
            }
        }
        Some(code)
    }
}

#[unsafe(no_mangle)]
extern "C" fn MPII_Grequest_set_lang_f77(_: Handle<Request>) {
    Language::set_for_newest(Convention::Fortran);
}

impl Callbacks for Generalized {
    fn query(&self, status: &mut swath::Status) -> Result<()> {
        let mut filled = Status::default();
        filled.fill(*status);
        // SAFETY: the program gave this function for this purpose.
        let code = unsafe {
            self.in_fortran(self.query.0 as _, Some((&raw mut filled).cast()))
                .unwrap_or_else(|| self.query.0(self.state, &mut filled))
        };
        *status = filled.in_core();
        returned(code, "query")
    }

    fn free(&self) -> Result<()> {
        // SAFETY: as above.
        let code = unsafe {
            self.in_fortran(self.free.0 as _, None).unwrap_or_else(|| self.free.0(self.state))
        };
        returned(code, "free")
    }

    fn cancel(&self, is_complete: bool) -> Result<()> {
        let mut flag = c_int::from(is_complete);
        // SAFETY: as above.
        let code = unsafe {
            self.in_fortran(self.cancel.0 as _, Some((&raw mut flag).cast()))
                .unwrap_or_else(|| self.cancel.0(self.state, flag))
        };
        returned(code, "cancel")
    }
}

pub(crate) fn grequest_start(
    query: QueryFunction,
    free: FreeFunction,
    cancel: CancelFunction,
    state: Address,
    request: Out<Handle<Request>>,
) -> Result<()> {
    let language = Language::of_new_object();
    let callbacks = Box::new(Generalized { query, free, cancel, state, language });
    request.issue(Completer::start_generalized(callbacks)?)
}

pub(crate) fn grequest_complete(request: Handle<Request>) -> Result<()> {
    // SAFETY: nothing releases a generalized request before it is complete.
    match unsafe { Completer::of_generalized(engine(), request.in_core()?) } {
        Some(completer) if completer.finish(Completion::EMPTY) => {
            // If the program has freed the request, this is when its free callback runs.
            engine().poll();
            Ok(())
        }
        _ => fail(ErrorClass::Request, "request is not an unfinished generalized request"),
    }
}
