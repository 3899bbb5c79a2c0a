//! The three ways to run a [`Collective`].

use swath_progress::Handle;

use super::arguments::{Arguments, Call};
use super::{Buffers, Collective};
use crate::buffer::{Borrowed, Owned};
use crate::collective::ContextGuard;
use crate::communicator::Communicator;
use crate::completion::external::Completer;
use crate::error::{Error, Result};
use crate::request::{Rejected, Request, Scope, ScopedRequest};

/// # Collectives on any buffers
impl Communicator {
    /// Runs `collective` to its end, and gives its buffers back.
    #[inline]
    pub fn run<B: Buffers>(&self, collective: Collective<'_, B>) -> Result<B> {
        self.call(collective.name, || self.run_step(&self.enter_collective()?, collective))
    }

    /// Starts `collective`, whose request owns the buffers.
    ///
    /// It counts in the order of collectives now, never matches a blocking one, and may complete in
    /// any order. It cannot be cancelled: if its request is dropped, it goes on whenever the process
    /// polls.
    pub fn start<B: Buffers + Owned>(
        &self,
        collective: Collective<'_, B>,
    ) -> Result<Request<B>, Rejected<B>> {
        let Collective { name, buffers, call, fault } = collective;
        // SAFETY: the request keeps the elements in place, and lends them out only once it is over.
        unsafe {
            Request::adopt(buffers, |buffers| {
                self.call(name, || self.start_call(&call, buffers, fault))
            })
        }
    }

    /// [`Communicator::run`] as a step of a call that holds the guard. Calls no error handler.
    #[inline]
    pub(crate) fn run_step<B: Buffers>(
        &self,
        guard: &ContextGuard,
        collective: Collective<'_, B>,
    ) -> Result<B> {
        let Collective { mut buffers, call, fault, .. } = collective;
        let mut arguments = buffers.arguments();
        // SAFETY: the collective ends within this call.
        unsafe {
            arguments.describe(&call, self, fault, |call, fault| guard.run(&call.on(self), fault))
        }?;
        let [_, output] = arguments.into_copies();
        output.inspect(|output| output.copy_back());
        Ok(buffers)
    }

    /// # Safety
    /// The elements stay where they are, and nothing else uses them, until the request has finished.
    unsafe fn start_call(
        &self,
        call: &Call,
        buffers: &mut impl Buffers,
        fault: Option<Error>,
    ) -> Result<Handle> {
        let mut arguments = buffers.arguments();
        // SAFETY: the caller's promise, and the copies are kept until the collective has finished.
        let start = |arguments: &mut Arguments<_>| unsafe {
            arguments.describe(call, self, fault, |call, fault| call.start_with(self, fault))
        };
        if !arguments.has_view() {
            return start(&mut arguments);
        }
        Completer::launch(self.channel(), |completer| {
            let collective = start(&mut arguments)?;
            let copies = arguments.into_copies();
            let copy_back = move || {
                let [_input, output] = copies;
                output.inspect(|output| output.copy_back());
            };
            // SAFETY: the request is new.
            unsafe { completer.follow(collective, copy_back) };
            Ok(())
        })
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Like [`Communicator::start`], on buffers that the scope borrows. The request
    /// [gives them back](ScopedRequest::into_buffer).
    ///
    /// ```
    /// use swath::{Collective, Reduction};
    ///
    /// # let universe = swath::init()?;
    /// # let world = universe.world();
    /// let mut norm = 2.0;
    /// swath::scope(|scope| {
    ///     scope.start(world, Collective::all_reduce(&mut norm, &Reduction::sum()))?;
    ///     // Compute here.
    ///     Ok::<_, swath::Error>(())
    /// })?;
    /// assert_eq!(norm, 2.0 * world.size() as f64);
    /// # Ok::<(), swath::Error>(())
    /// ```
    pub fn start<B: Buffers + Borrowed + 'scope>(
        &'scope self,
        communicator: &Communicator,
        collective: Collective<'_, B>,
    ) -> Result<ScopedRequest<'scope, B>> {
        let Collective { name, buffers, call, fault } = collective;
        // SAFETY: the request is new, and uses only the buffers, which the scope keeps borrowed.
        communicator.call(name, || unsafe {
            self.adopt(buffers, |buffers| communicator.start_call(&call, buffers, fault))
        })
    }
}
