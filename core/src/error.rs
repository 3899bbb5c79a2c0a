//! The one error type of the public API.

use std::{fmt, io};

use crate::fatal::place;

/// The result of a Swath call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong: MPI's error classes.
///
/// ```no_run
/// # let universe = swath::init()?;
/// match universe.world().receive(&mut [0.0; 8], 1, 0) {
///     Err(error) if error.class() == swath::ErrorClass::PeerLost => println!("rank 1 is gone"),
///     result => _ = result?,
/// }
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// A buffer is null, too short or out of attached space.
    Buffer,
    /// A count is negative or too large.
    Count,
    /// A datatype is invalid.
    Type,
    /// A tag is out of range.
    Tag,
    /// A communicator is invalid.
    Communicator,
    /// A rank is out of range.
    Rank,
    /// A collective's root is out of range.
    Root,
    /// A group is invalid.
    Group,
    /// A reduction does not apply to the datatype.
    Operation,
    /// A communicator lacks the topology that the call needs.
    Topology,
    /// A topology's dimensions are invalid.
    Dimensions,
    /// A request is stale, or in the wrong state for the call.
    Request,
    /// Some other argument or setting is invalid.
    Argument,
    /// A message is longer than the receive's buffer.
    Truncate,
    /// Some request of a list failed; its status holds its error.
    InStatus,
    /// The request has neither failed nor finished, and is still live.
    Pending,
    /// A peer is dead, unreachable or has left the job.
    PeerLost,
    /// Memory or a table is exhausted.
    NoMemory,
    /// A value does not fit its output.
    ValueTooLarge,
    /// Swath does not implement the call.
    Unsupported,
    /// Permission to a file is denied.
    Access,
    /// A file's access mode is contradictory.
    AccessMode,
    /// A file's name is invalid.
    BadFile,
    /// A file handle is invalid.
    File,
    /// The file exists already.
    FileExists,
    /// The file does not exist.
    NoSuchFile,
    /// The device is full.
    NoSpace,
    /// A disk quota is exceeded.
    Quota,
    /// The file or file system is read-only.
    ReadOnly,
    /// Some other input or output failed.
    Io,
    /// Anything else, such as a failed start-up.
    Other,
    /// The ranks of a collective call differ in an argument that must be the same.
    NotSame,
    /// Data cannot be converted to or from a file's representation.
    Conversion,
    /// Another process is using the file.
    FileInUse,
    /// A displacement into a window is negative.
    Displacement,
    /// The target of an operation is not all in its window.
    WindowRange,
    /// A window's open epochs do not allow the call.
    WindowSync,
    /// Memory cannot be attached to a window.
    WindowAttach,
    /// The ranks of a window cannot share memory.
    WindowShared,
    /// The call is for another kind of window.
    WindowFlavor,
    /// A port's name is invalid, or the port is closed or has not accepted in time.
    Port,
    /// Processes cannot be started.
    Spawn,
    /// No service is published under the name.
    Name,
    /// A service's name cannot be published or unpublished.
    Service,
}

/// A failure, with its class and its cause in words.
///
/// One that a call has returned also names the rank, the host and that call. Errors are equal if
/// their classes and causes are.
///
/// ```
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let error = world.send(&1.0, 9, 0).unwrap_err();
/// // rank 0 on node1: send, communicator world: rank 9 is out of range: the ranks are 0 to 0
/// println!("{error}");
/// let boxed: Box<dyn std::error::Error + Send + Sync> = error.into();
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: ErrorClass,
    cause: String,
    foreign_code: Option<i32>,
    /// The call that returned it.
    call: Option<String>,
}

impl Error {
    /// An error of `class`, whose text is `cause`.
    #[cold]
    pub fn new(class: ErrorClass, cause: impl Into<String>) -> Self {
        Self(Box::new(Details { class, cause: cause.into(), foreign_code: None, call: None }))
    }

    /// What kind of thing went wrong.
    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    /// Notes the call that returns it, in place of any that it has come through.
    #[cold]
    pub(crate) fn in_call(mut self, call: impl fmt::Display) -> Self {
        self.0.call = Some(call.to_string());
        self
    }

    /// Its text without the rank, the host and the call.
    #[doc(hidden)]
    pub fn bare_cause(&self) -> &str {
        &self.0.cause
    }

    /// Carries a C error code that has no class here, such as a callback's, through core.
    #[doc(hidden)]
    pub fn with_foreign_code(mut self, code: i32) -> Self {
        self.0.foreign_code = Some(code);
        self
    }

    #[doc(hidden)]
    pub fn foreign_code(&self) -> Option<i32> {
        self.0.foreign_code
    }
}

/// Runs the body of a call that has no error handler, and names the call in its error.
pub(crate) fn in_call<T>(call: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|error| error.in_call(call))
}

impl PartialEq for Error {
    fn eq(&self, Self(other): &Self) -> bool {
        let Details { class, cause, foreign_code, call: _ } = &*self.0;
        (class, cause, foreign_code) == (&other.class, &other.cause, &other.foreign_code)
    }
}

impl Eq for Error {}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(call) = &self.0.call {
            write!(formatter, "{}: {call}: ", place())?;
        }
        formatter.write_str(&self.0.cause)
    }
}

/// In words, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.call.is_none() {
            write!(formatter, "{}: ", place())?;
        }
        write!(formatter, "{self} ({:?})", self.class())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        let class = match error.kind() {
            Kind::PermissionDenied => ErrorClass::Access,
            Kind::InvalidFilename | Kind::IsADirectory | Kind::NotADirectory => ErrorClass::BadFile,
            Kind::AlreadyExists => ErrorClass::FileExists,
            Kind::ExecutableFileBusy | Kind::ResourceBusy => ErrorClass::FileInUse,
            Kind::NotFound => ErrorClass::NoSuchFile,
            Kind::StorageFull => ErrorClass::NoSpace,
            Kind::QuotaExceeded => ErrorClass::Quota,
            Kind::ReadOnlyFilesystem => ErrorClass::ReadOnly,
            _ => ErrorClass::Io,
        };
        Self::new(class, error.to_string())
    }
}

impl From<swath_datatype::Error> for Error {
    #[cold]
    fn from(error: swath_datatype::Error) -> Self {
        use swath_datatype::ErrorClass as Class;
        let class = match error.class() {
            Class::Argument => ErrorClass::Argument,
            Class::Count => ErrorClass::Count,
            Class::NoMemory => ErrorClass::NoMemory,
            Class::Operation => ErrorClass::Operation,
            Class::Rank => ErrorClass::Rank,
            Class::Truncate => ErrorClass::Truncate,
            Class::Type => ErrorClass::Type,
            Class::ValueTooLarge => ErrorClass::ValueTooLarge,
        };
        Self::new(class, error.to_string())
    }
}

impl From<swath_launch::Error> for Error {
    fn from(error: swath_launch::Error) -> Self {
        Self::new(ErrorClass::Other, error.to_string())
    }
}

impl From<swath_transport::Error> for Error {
    fn from(error: swath_transport::Error) -> Self {
        Self::new(ErrorClass::Other, error.to_string())
    }
}
