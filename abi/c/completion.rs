//! The routines that start and complete requests. Core has their rules, and works on the caller's own arrays.

use std::ffi::c_int;
use std::{ptr, slice};

use swath::raw::completion::{self, Any, ErrorSummary, Listed, Mode, Requests};
use swath::raw::{Words, buffered};
use swath::{Error, Result};

use crate::Request;
use crate::boundary::{Array, Handle, Out};
use crate::constants::*;
use crate::request::engine;
use crate::status::{StatusOut, Statuses};

/// The arrays of one call. Each that is not null has `count` elements, except that a routine for
/// one request has one status.
struct List {
    requests: *mut Handle<Request>,
    count: usize,
    statuses: StatusOut,
    indices: *mut c_int,
}

type RequestArray = Array<Handle<Request>>;

impl List {
    #[inline(always)]
    fn new(requests: RequestArray, count: usize, statuses: StatusOut) -> Result<Self> {
        Ok(Self { requests: requests.start(count)?, count, statuses, indices: ptr::null_mut() })
    }

    #[inline(always)]
    fn of_one(request: *mut Handle<Request>, statuses: StatusOut) -> Self {
        Self { requests: request, count: 1, statuses, indices: ptr::null_mut() }
    }
}

// SAFETY: the standard forbids two threads to complete or free one request.
unsafe impl Requests for List {
    #[inline(always)]
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Listed {
        // SAFETY: core passes indices below the count.
        unsafe { self.requests.add(index).read() }.listed()
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.requests.addr()
    }

    #[inline(always)]
    fn words(&self) -> Option<Words<'_>> {
        // SAFETY: a handle is its bits, and nothing writes to the array while it is borrowed.
        let words = unsafe { slice::from_raw_parts(self.requests.cast(), self.count) };
        #[cfg(mpich)]
        return Some(Words::Narrow(words));
        #[cfg(not(mpich))]
        return Some(Words::Wide(words));
    }

    #[inline(always)]
    fn clear(&mut self, index: usize) {
        // SAFETY: core passes indices below the count.
        unsafe { self.requests.add(index).write(MPI_REQUEST_NULL) }
    }

    #[inline(always)]
    fn set_status(&mut self, output: usize, index: usize, status: swath::Status) {
        self.statuses.update(output, |out| out.fill(status));
        self.keep_index(output, index);
    }

    #[inline(always)]
    fn set_error(&mut self, output: usize, error: Option<&Error>) {
        self.statuses.set_error(output, error);
    }

    #[inline(always)]
    fn keep_index(&mut self, output: usize, index: usize) {
        if !self.indices.is_null() {
            // SAFETY: there are no more outputs than requests.
            unsafe { self.indices.add(output).write(index as c_int) }
        }
    }

    #[inline(always)]
    fn kept_index(&self, output: usize) -> usize {
        // SAFETY: only a routine that has indices asks, and for one that it has kept.
        unsafe { self.indices.add(output).read() as usize }
    }
}

#[inline(always)]
fn start_list(list: List) -> Result<ErrorSummary> {
    Ok(completion::start_all(engine(), &list, buffered::restart))
}

#[inline(always)]
pub(crate) fn start(request: Out<Handle<Request>>) -> Result<ErrorSummary> {
    start_list(List::of_one(request.as_ptr(), StatusOut::IGNORED))
}

pub(crate) fn startall(count: usize, requests: RequestArray) -> Result<ErrorSummary> {
    start_list(List::new(requests, count, StatusOut::IGNORED)?)
}

#[inline(always)]
fn flagged(flag: Out<c_int>, (is_set, errors): (bool, ErrorSummary)) -> Result<ErrorSummary> {
    flag.set(is_set);
    Ok(errors)
}

#[inline(always)]
pub(crate) fn wait(request: Out<Handle<Request>>, status: StatusOut) -> Result<ErrorSummary> {
    Ok(completion::one(engine(), &mut List::of_one(request.as_ptr(), status), Mode::Wait).1)
}

#[inline(always)]
pub(crate) fn test(
    request: Out<Handle<Request>>,
    flag: Out<c_int>,
    status: StatusOut,
) -> Result<ErrorSummary> {
    flagged(
        flag,
        completion::one(engine(), &mut List::of_one(request.as_ptr(), status), Mode::Test),
    )
}

pub(crate) fn request_get_status(
    mut request: Handle<Request>,
    flag: Out<c_int>,
    status: StatusOut,
) -> Result<ErrorSummary> {
    flagged(flag, completion::one(engine(), &mut List::of_one(&mut request, status), Mode::Inspect))
}

#[inline(always)]
fn any(mut list: List, index: Out<c_int>, mode: Mode) -> (bool, ErrorSummary) {
    let (found, errors) = completion::any(engine(), &mut list, mode);
    index.set(if let Any::Finished(at) = found { at as c_int } else { MPI_UNDEFINED });
    (found != Any::NoneYet, errors)
}

#[inline(always)]
pub(crate) fn waitany(
    count: usize,
    requests: RequestArray,
    index: Out<c_int>,
    status: StatusOut,
) -> Result<ErrorSummary> {
    Ok(any(List::new(requests, count, status)?, index, Mode::Wait).1)
}

#[inline(always)]
pub(crate) fn testany(
    count: usize,
    requests: RequestArray,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: StatusOut,
    mode: Mode,
) -> Result<ErrorSummary> {
    flagged(flag, any(List::new(requests, count, status)?, index, mode))
}

#[inline(always)]
pub(crate) fn waitall(
    count: usize,
    requests: RequestArray,
    statuses: Statuses,
) -> Result<ErrorSummary> {
    Ok(completion::all(engine(), &mut List::new(requests, count, statuses.of(count)?)?, Mode::Wait)
        .1)
}

#[inline(always)]
pub(crate) fn testall(
    count: usize,
    requests: RequestArray,
    flag: Out<c_int>,
    statuses: Statuses,
    mode: Mode,
) -> Result<ErrorSummary> {
    let mut list = List::new(requests, count, statuses.of(count)?)?;
    flagged(flag, completion::all(engine(), &mut list, mode))
}

#[inline(always)]
pub(crate) fn some(
    count: usize,
    requests: RequestArray,
    finished: Out<c_int>,
    indices: Array<c_int>,
    statuses: Statuses,
    mode: Mode,
) -> Result<ErrorSummary> {
    let mut list = List::new(requests, count, statuses.of(count)?)?;
    list.indices = indices.start(count)?;
    let (outputs, errors) = completion::some(engine(), &mut list, mode);
    finished.set(outputs.map_or(MPI_UNDEFINED, |outputs| outputs as c_int));
    Ok(errors)
}
