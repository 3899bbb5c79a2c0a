//! Runs a collective of untyped buffers on a communicator, for the C layer and the Rust API alike.

use swath_progress::Handle;

use crate::collective::{Collective, Planned};
use crate::communicator::Communicator;
use crate::error::{Error, Result};

/// These check the root and the lengths of lists, and call no error handler. On an
/// intercommunicator, a call has a block for each rank of the remote group.
impl Collective<'_> {
    /// # Safety
    /// The buffers and operands are valid, as their types ask.
    #[inline(always)]
    pub unsafe fn run(&self, communicator: &Communicator) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_with(communicator, None) }
    }

    /// Only the buffers' memory need outlive this call. Datatypes, lists and the reducer need not.
    ///
    /// # Safety
    /// As for [`Collective::run`], until the request has finished.
    pub unsafe fn start(&self, communicator: &Communicator) -> Result<Handle> {
        // SAFETY: the caller's promise.
        unsafe { self.start_with(communicator, None) }
    }

    /// An inactive persistent request. It needs no message.
    ///
    /// # Safety
    /// As for [`Collective::start`], whenever the request is active.
    pub unsafe fn prepare(&self, communicator: &Communicator) -> Result<Handle> {
        // SAFETY: the caller's promise.
        unsafe { self.plan(communicator, None) }?.into_request()
    }

    /// With a `fault`, this rank takes part only to make the others fail, and returns that error.
    ///
    /// # Safety
    /// As for [`Collective::run`].
    #[inline(always)]
    pub(crate) unsafe fn run_with(
        &self,
        communicator: &Communicator,
        fault: Option<Error>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match communicator.is_inter() {
                true => self.run_across(communicator, fault),
                false => communicator.enter_collective()?.run(self, fault),
            }
        }
    }

    /// The same for [`Collective::start`].
    ///
    /// # Safety
    /// As for [`Collective::start`].
    pub(crate) unsafe fn start_with(
        &self,
        communicator: &Communicator,
        fault: Option<Error>,
    ) -> Result<Handle> {
        let (guard, owner) = (communicator.enter_collective()?, communicator.channel());
        // SAFETY: the caller's promise.
        unsafe { guard.start(&self.on(communicator), fault, owner) }
    }

    /// The same for the first half of [`Collective::prepare`]. Every run then fails.
    ///
    /// # Safety
    /// As for [`Collective::prepare`].
    pub(crate) unsafe fn plan(
        &self,
        communicator: &Communicator,
        fault: Option<Error>,
    ) -> Result<Planned> {
        // SAFETY: the caller's promise.
        unsafe { communicator.enter_collective()?.plan(&self.on(communicator), fault) }
    }

    /// # Safety
    /// As for [`Collective::run`].
    #[inline(never)]
    unsafe fn run_across(&self, communicator: &Communicator, fault: Option<Error>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { communicator.enter_collective()?.run(&self.on(communicator), fault) }
    }

    /// The call as the communicator's channel for collectives must see it.
    pub(super) fn on<'a>(&'a self, communicator: &'a Communicator) -> Collective<'a> {
        communicator.sides().map_or(*self, |sides| Collective::Inter { sides, call: self })
    }
}
