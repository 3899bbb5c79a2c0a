//! Requests in Rust. A request owns its buffer, or a scope that the program cannot leak lends it,
//! so that safe code never touches memory that is in flight.

mod detached;
mod owned;
mod raw_request;
mod scope;
mod set;
mod slices;

use std::fmt;

pub(crate) use self::detached::unsent_at_the_end;
pub use self::owned::Request;
pub use self::raw_request::Completable;
pub use self::scope::{Scope, ScopedRequest, scope};
pub use self::set::{Inserter, RequestSet};
pub use self::slices::{start_all, test_all, test_any, test_some, wait_all, wait_any, wait_some};
use crate::Error;

/// An error, with what the failed call had taken ownership of. `?` turns it into the error.
///
/// ```
/// # let universe = swath::init()?;
/// # let world = universe.world();
/// let rejected = world.start_send(vec![1, 2, 3], world.size(), 0).unwrap_err();
/// assert_eq!((rejected.error.class(), rejected.value), (swath::ErrorClass::Rank, vec![1, 2, 3]));
/// # Ok::<(), swath::Error>(())
/// ```
#[non_exhaustive]
pub struct Rejected<T> {
    /// Why the call failed.
    pub error: Error,
    /// What it was given.
    pub value: T,
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, formatter)
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, formatter)
    }
}

impl<T> std::error::Error for Rejected<T> {}
