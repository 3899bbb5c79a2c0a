//! The errors of one call, kept until its outputs are written.

use std::sync::Arc;

use swath_progress::{Engine, Handle};

use super::list::Requests;
use super::record::Completion;
use crate::handler::Reporter;
use crate::{Error, ErrorClass, Result, Status};

struct Failure {
    output: usize,
    index: usize,
    error: Error,
    reporter: Option<Arc<Reporter>>,
}

#[derive(Default)]
struct Failures {
    list: Vec<Failure>,
    /// The call reports several requests, so that its own error only points to theirs.
    are_in_statuses: bool,
}

/// The caller writes its last outputs, and then calls [`ErrorSummary::report`].
#[derive(Default)]
#[must_use]
pub struct ErrorSummary(Option<Box<Failures>>);

impl ErrorSummary {
    /// For a bad argument, whose handler is `reporter` or else the fallback.
    #[cold]
    pub(super) fn bad_argument(
        index: usize,
        error: Error,
        reporter: Option<Arc<Reporter>>,
    ) -> Self {
        let failure =
            Failure { output: 0, index, error, reporter: reporter.or_else(Reporter::fallback) };
        Self(Some(Box::new(Failures { list: vec![failure], are_in_statuses: false })))
    }

    #[cold]
    pub(super) fn invalid_handle(index: usize) -> Self {
        let cause =
            format!("the request handle at index {index} is stale or invalid, or in a queue");
        Self::bad_argument(index, Error::new(ErrorClass::Request, cause), None)
    }

    #[inline(always)]
    pub fn is_clean(&self) -> bool {
        self.0.is_none()
    }

    /// The error of a call on one request, before any handler has run.
    #[inline(always)]
    pub(crate) fn first(&self) -> Option<&Error> {
        self.0.as_ref().map(|failures| &failures.list[0].error)
    }

    /// Reads a finished request, notes its failure, and unless `keeps` ends it.
    /// Returns its status, and whether it still exists.
    ///
    /// # Safety
    /// The caller holds `handle`, and has seen it finished.
    #[inline(always)]
    pub(super) unsafe fn complete(
        &mut self,
        engine: &Engine,
        handle: Handle,
        (output, index): (usize, usize),
        keeps: bool,
    ) -> (Status, bool) {
        // SAFETY: the caller's promise.
        unsafe {
            if !keeps && let Some(outcome) = engine.table().take_plain(handle) {
                return (Status::of(outcome), false);
            }
            match Completion::plain_status(engine, handle) {
                Some(status) => (status, keeps || engine.table().retire(handle)),
                None => self.complete_slowly(engine, handle, (output, index), keeps),
            }
        }
    }

    #[cold]
    unsafe fn complete_slowly(
        &mut self,
        engine: &Engine,
        handle: Handle,
        (output, index): (usize, usize),
        keeps: bool,
    ) -> (Status, bool) {
        // SAFETY: the promise of `complete`'s caller.
        let (channel, (Completion { status, error }, exists)) = unsafe {
            let channel = engine.table().operation(handle).channel.clone();
            match keeps {
                true => (channel, (Completion::inspect(engine, handle), true)),
                false => (channel, Completion::take(engine, handle)),
            }
        };
        if let Some(error) = error {
            let reporter = Some(Reporter::of(&channel));
            self.0.get_or_insert_default().list.push(Failure { output, index, error, reporter });
        }
        (status, exists)
    }

    /// For a call that reports several requests: if any failed, gives `set` the error of each of
    /// the `outputs`.
    #[inline(always)]
    pub(crate) fn write_to_statuses(
        &mut self,
        outputs: usize,
        mut set: impl FnMut(usize, Option<&Error>),
    ) {
        let Some(failures) = &mut self.0 else { return };
        failures.are_in_statuses = true;
        let mut failed = failures.list.iter().peekable();
        for output in 0..outputs {
            set(output, failed.next_if(|it| it.output == output).map(|it| &it.error));
        }
    }

    /// Completes the request at `index` of `list` into `output`.
    ///
    /// # Safety
    /// `handle` is that request, and the caller has seen it finished.
    #[inline(always)]
    pub(super) unsafe fn harvest(
        &mut self,
        engine: &Engine,
        list: &mut impl Requests,
        handle: Handle,
        (output, index): (usize, usize),
        keeps: bool,
    ) {
        // SAFETY: the list holds its handles.
        let (status, exists) = unsafe { self.complete(engine, handle, (output, index), keeps) };
        list.set_status(output, index, status);
        if !exists {
            list.clear(index);
        }
    }

    /// Gives each error to its own handler, in order, and returns the call's result.
    #[inline(always)]
    pub fn report(self, routine: &str) -> Result<()> {
        self.0.map_or(Ok(()), |failures| Err(failures.report(routine)))
    }
}

impl Failures {
    #[cold]
    fn report(self, routine: &str) -> Error {
        for Failure { index, error, reporter, .. } in &self.list {
            reporter
                .iter()
                .for_each(|it| _ = it.report_request(routine, Some(*index), error.clone()));
        }
        let (Failure { index, error, reporter, .. }, others) = (&self.list[0], self.list.len() - 1);
        let error = match (self.are_in_statuses, others) {
            (false, _) => error.clone(),
            (true, 0) => {
                Error::new(ErrorClass::InStatus, format!("request {index} failed: {error}"))
            }
            (true, _) => {
                let cause = format!("request {index} and {others} more failed; the first: {error}");
                Error::new(ErrorClass::InStatus, cause)
            }
        };
        match reporter {
            Some(reporter) => error.in_call(format_args!("{routine}, {reporter}")),
            None => error.in_call(routine),
        }
    }
}
