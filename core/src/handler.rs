//! Error handlers, and the one message of a fatal error.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use swath_progress::{Channel, ChannelState};

use crate::Error;
use crate::fatal::abort;
use crate::latest::Latest;

/// What a communicator or a file does with an error before the call returns it.
///
/// ```
/// # let universe = swath::init()?;
/// universe.world().set_error_handler(swath::ErrorHandler::custom(|error| eprintln!("{error}")));
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum ErrorHandler {
    /// Nothing.
    #[default]
    Return,
    /// Prints it and ends the whole job.
    Fatal,
    /// Calls a closure, which may use Swath.
    Custom(Arc<dyn Fn(&Error) + Send + Sync>),
}

impl ErrorHandler {
    /// A handler that calls `handle`.
    pub fn custom(handle: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self::Custom(Arc::new(handle))
    }
}

impl fmt::Debug for ErrorHandler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Return => "Return",
            Self::Fatal => "Fatal",
            Self::Custom(_) => "Custom",
        })
    }
}

/// The channels of `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub(crate) struct Predefined {
    pub(crate) world: Channel,
    pub(crate) alone: Channel,
    /// The program has only sessions, so it cannot set the handlers of these two.
    pub(crate) is_hidden: AtomicBool,
}

static PREDEFINED: Latest<Predefined> = Latest::new();

impl Predefined {
    /// Start-up calls this once it has made the two communicators.
    pub(crate) fn install(self) {
        PREDEFINED.set(self);
    }

    pub(crate) fn get() -> Option<&'static Self> {
        PREDEFINED.get()
    }

    /// The one whose handler gets the errors that belong to no communicator: the world, unless the
    /// program has set a handler on the other.
    pub(crate) fn fallback(&self) -> &Channel {
        if Reporter::of(&self.alone).was_set.load(Relaxed) { &self.alone } else { &self.world }
    }
}

/// Tells a session from every other of the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionId(u64);

impl SessionId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// The name and handler of a communicator or a file. Its requests keep it alive.
#[derive(Debug)]
pub struct Reporter {
    noun: &'static str,
    name: Mutex<String>,
    handler: Mutex<ErrorHandler>,
    was_set: AtomicBool,
    /// The session that a communicator derives from.
    pub(crate) session: OnceLock<SessionId>,
}

#[allow(missing_docs)]
impl Reporter {
    pub(crate) fn new(noun: &'static str, name: &str, handler: ErrorHandler) -> Arc<Self> {
        let (name, handler) = (Mutex::new(name.to_owned()), Mutex::new(handler));
        Arc::new(Self {
            noun,
            name,
            handler,
            was_set: AtomicBool::new(false),
            session: OnceLock::new(),
        })
    }

    pub fn of(channel: &ChannelState) -> Arc<Self> {
        channel.owner.clone().downcast().expect("core makes every channel")
    }

    /// For an error that belongs to no communicator. `None` before start-up.
    pub fn fallback() -> Option<Arc<Self>> {
        Predefined::get().map(|predefined| Self::of(predefined.fallback()))
    }

    pub fn name(&self) -> String {
        self.name.lock().expect("not poisoned").clone()
    }

    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut self.name.lock().expect("not poisoned"));
    }

    pub fn handler(&self) -> ErrorHandler {
        self.handler.lock().expect("not poisoned").clone()
    }

    /// Unlike [`Reporter::handler`], this can never drop the program's closure.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(*self.handler.lock().expect("not poisoned"), ErrorHandler::Fatal)
    }

    pub fn set_handler(&self, handler: ErrorHandler) {
        // The old closure drops after the lock is released, because that runs the user's code.
        let _old = std::mem::replace(&mut *self.handler.lock().expect("not poisoned"), handler);
        self.was_set.store(true, Relaxed);
    }

    /// Gives `error` to the handler, and returns it unless that ends the job.
    #[cold]
    pub fn report(&self, routine: &str, error: Error) -> Error {
        self.report_request(routine, None, error)
    }

    /// The same, for the request at `index` of a list.
    pub(crate) fn report_request(
        &self,
        routine: &str,
        index: Option<usize>,
        error: Error,
    ) -> Error {
        let error = error.in_call(format_args!("{routine}, {self}"));
        match self.handler() {
            ErrorHandler::Return => {}
            ErrorHandler::Custom(handle) => handle(&error),
            ErrorHandler::Fatal => {
                let request = index.map(|index| format!(" request {index},")).unwrap_or_default();
                abort(1, format_args!("{routine},{request} {self}: {}", error.bare_cause()));
            }
        }
        error
    }
}

/// The last reference can go with any request, in the middle of any call. A panic from the drop of
/// the program's closure must not unwind through that, so it ends here, once it has been printed.
impl Drop for Reporter {
    fn drop(&mut self) {
        let handler =
            std::mem::take(self.handler.get_mut().unwrap_or_else(PoisonError::into_inner));
        swath_progress::contain_panic(|| drop(handler));
    }
}

impl fmt::Display for Reporter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            name if name.is_empty() => write!(formatter, "an unnamed {}", self.noun),
            name => write!(formatter, "{} {name}", self.noun),
        }
    }
}
