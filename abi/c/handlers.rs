//! Error handlers. Core calls them; this keeps their handles.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::{Arc, Mutex, Once};

use swath::raw::{Reporter, abort};
use swath::{Error, ErrorHandler, Result};

use crate::File;
use crate::boundary::{
    Address, Bits, Callback, Convention, Handle, Held, Language, Object, Out, code_of, coded, lock,
    object,
};
use crate::constants::*;
use crate::error_codes::text_of;

pub(crate) enum Errhandler {
    Fatal,
    Return,
    /// For the kind of object that has `mark`. The function takes the bits of its handle.
    User {
        mark: u8,
        function: Arc<dyn Fn(u32, c_int) + Send + Sync>,
    },
}

object!(Errhandler as Bits, 0x74, "an error handler", MPI_ERR_ERRHANDLER, MPI_ERRHANDLER_NULL);

/// The handler of `MPI_FILE_NULL`, which files start with.
pub(crate) static FOR_FILES: HandlerSlot = Mutex::new(None);

/// A session's handler is needed before MPI has started.
#[cold]
pub(crate) fn define() {
    static ONCE: Once = Once::new();
    ONCE.call_once(define_once);
}

fn define_once() {
    Errhandler::table().define(MPI_ERRORS_ARE_FATAL, Errhandler::Fatal);
    Errhandler::table().define(MPI_ERRORS_ABORT, Errhandler::Fatal);
    Errhandler::table().define(MPI_ERRORS_RETURN, Errhandler::Return);
    // The C++ bindings throw when they see the code.
    #[cfg(mpich)]
    Errhandler::table().define(MPIR_ERRORS_THROW_EXCEPTIONS, Errhandler::Return);
    *lock(&FOR_FILES) = MPI_ERRORS_RETURN.hold("errhandler").ok();
}

impl Errhandler {
    pub(crate) fn give_user<T: Object>(
        function: impl Fn(Handle<T>, c_int) + Send + Sync + 'static,
        out: Out<Handle<Self>>,
    ) -> Result<()> {
        let function = Arc::new(move |bits, code| function(Handle::new(bits), code));
        out.give(Self::table().insert(Self::User { mark: T::MARK, function })?)
    }

    fn in_core<T: Object>(&self, owner: Handle<T>) -> ErrorHandler {
        match self {
            Self::Fatal => ErrorHandler::Fatal,
            Self::Return => ErrorHandler::Return,
            Self::User { function, .. } => {
                let function = function.clone();
                ErrorHandler::custom(move |error| function(owner.bits() as u32, code_of(error)))
            }
        }
    }
}

/// Where an object keeps its handler.
pub(crate) type HandlerSlot = Mutex<Option<Held<Errhandler>>>;

/// A communicator, a file, a window or a session.
pub(crate) trait Handled: Object {
    fn reporter(&self) -> Arc<Reporter>;

    fn slot(&self) -> &HandlerSlot;

    /// The slot of the null handle, if that has one.
    fn null_slot() -> Option<&'static HandlerSlot> {
        None
    }
}

fn current(slot: &HandlerSlot) -> Held<Errhandler> {
    lock(slot).clone().expect("an object gets its handler before its handle is given out")
}

/// Gives `object` a handle, and the handler in `parent`.
pub(crate) fn adopt<T: Handled>(object: T, parent: &HandlerSlot) -> Result<Handle<T>> {
    let handle = T::table().insert(object)?;
    assign(handle, current(parent)).map(|()| handle)
}

fn slot_of<T: Handled>(owner: Handle<T>) -> Result<&'static HandlerSlot> {
    let of_null = T::null_slot().filter(|_| owner == T::NULL);
    of_null.map_or_else(|| owner.get("the first argument").map(T::slot), Ok)
}

fn assign<T: Handled>(owner: Handle<T>, handler: Held<Errhandler>) -> Result<()> {
    let slot = slot_of(owner)?;
    if let Some(object) = T::table().get(owner) {
        object.reporter().set_handler(handler.in_core(owner));
    }
    // Dropping the old one may run the program's code, so the lock goes first.
    let old = lock(slot).replace(handler);
    drop(old);
    Ok(())
}

/// Reports an error of a call that has no object, such as one that has failed to make it.
fn report_to<T: Object>(slot: &HandlerSlot, routine: &str, error: &Error) {
    match current(slot).in_core(T::NULL) {
        ErrorHandler::Fatal => abort(1, format_args!("{routine}: {error}")),
        ErrorHandler::Custom(handle) => handle(error),
        _ => {}
    }
}

pub(crate) fn report_without_file(routine: &str, error: &Error) {
    report_to::<File>(&FOR_FILES, routine, error);
}

/// For a call that was given the handler of the `T` that it makes. False if that is no handler.
pub(crate) fn report_to_given<T: Object>(
    handler: Handle<Errhandler>,
    routine: &str,
    error: &Error,
) -> bool {
    given::<T>(handler).map(|slot| report_to::<T>(&slot, routine, error)).is_ok()
}

fn held_for<T: Object>(handler: Handle<Errhandler>) -> Result<Held<Errhandler>> {
    let handler = handler.hold("errhandler")?;
    if matches!(*handler, Errhandler::User { mark, .. } if mark != T::MARK) {
        return Err(coded(MPI_ERR_ERRHANDLER, format!("errhandler was not made for {}", T::NOUN)));
    }
    Ok(handler)
}

/// The handler that a new `T` is to start with. As in MPICH, the null handle means the fatal one.
pub(crate) fn given<T: Object>(handler: Handle<Errhandler>) -> Result<HandlerSlot> {
    let handler = if handler == MPI_ERRHANDLER_NULL { MPI_ERRORS_ARE_FATAL } else { handler };
    Ok(Mutex::new(Some(held_for::<T>(handler)?)))
}

pub(crate) fn create_errhandler<T: Handled>(
    Callback(user): Callback<unsafe extern "C" fn(*mut Handle<T>, *mut c_int, ...)>,
    out: Out<Handle<Errhandler>>,
) -> Result<()> {
    type Proxy<T> = unsafe extern "C" fn(c_int, *mut Handle<T>, *mut c_int, *const ());
    // MPICH's C++ bindings number the kinds of object in this order.
    let kinds = [MPI_ERR_COMM, MPI_ERR_FILE, MPI_ERR_WIN];
    let kind = kinds.iter().take_while(|&&class| class != T::CLASS).count() as c_int;
    let language = Language::of_new_object();
    // SAFETY: the program gave this function for this purpose, and its bindings the proxy.
    let function = move |mut owner, mut code| unsafe {
        match language.convention() {
            Some(Convention::Cxx(proxy)) => {
                transmute::<Address, Proxy<T>>(proxy)(kind, &mut owner, &mut code, user as _);
            }
            _ => user(&mut owner, &mut code),
        }
    };
    Errhandler::give_user(function, out)
}

pub(crate) fn set_errhandler<T: Handled>(owner: Handle<T>, new: Handle<Errhandler>) -> Result<()> {
    assign(owner, held_for::<T>(new)?)
}

pub(crate) fn get_errhandler<T: Handled>(
    owner: Handle<T>,
    out: Out<Handle<Errhandler>>,
) -> Result<()> {
    out.give(current(slot_of(owner)?).share())
}

pub(crate) fn call_errhandler<T: Handled>(owner: Handle<T>, code: c_int) -> Result<()> {
    slot_of(owner)?;
    let text = String::from_utf8_lossy(&text_of(code)).into_owned();
    let error = coded(code, format!("the program raised the error {code} ({text})"));
    match T::table().get(owner) {
        Some(object) => drop(object.reporter().report("a call of the handler", error)),
        None => report_without_file("MPI_File_call_errhandler", &error),
    }
    Ok(())
}

/// A predefined handler can be freed too, since `MPI_Comm_get_errhandler` gives those out.
pub(crate) fn errhandler_free(handler: Out<Handle<Errhandler>>) -> Result<()> {
    handler.get().get("errhandler")?;
    handler.give(handler.get().release())
}
