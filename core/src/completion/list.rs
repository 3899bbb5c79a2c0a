//! A caller's list of requests, and the arrays that take its results.

use swath_progress::{Handle, Words};

use crate::{Error, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listed {
    Null,
    /// Possibly stale.
    Handle(Handle),
    /// Not a request at all.
    Foreign,
}

/// Results go to numbered outputs: a routine for all requests uses each request's index, and the
/// others count from zero.
///
/// # Safety
/// The implementor holds the live handles that it lists: no other thread releases them.
pub unsafe trait Requests {
    fn count(&self) -> usize;

    fn get(&self, index: usize) -> Listed;

    /// The handles as one array, which makes a long list as cheap as a short one.
    #[inline(always)]
    fn words(&self) -> Option<Words<'_>> {
        None
    }

    /// The request at `index` is gone, so its entry becomes null.
    fn clear(&mut self, index: usize);

    /// Leaves the output's error field alone.
    fn set_status(&mut self, output: usize, index: usize, status: Status);

    /// The empty status, which stands for the inactive request of the same number, or else for a
    /// list that has no active one.
    #[inline(always)]
    fn set_empty(&mut self, output: usize, _is_per_request: bool) {
        self.set_status(output, output, Status::EMPTY);
        self.set_error(output, None);
    }

    /// `None` is success.
    fn set_error(&mut self, output: usize, error: Option<&Error>);

    /// Room in which a routine keeps indices, before it fills the outputs of the same numbers.
    /// For C that is the caller's array of indices.
    fn keep_index(&mut self, output: usize, index: usize);

    fn kept_index(&self, output: usize) -> usize;
}
