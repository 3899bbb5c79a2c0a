//! A group of ranks with a space of messages of its own.

mod collectives;
mod constructors;
pub(crate) mod creation;
pub(crate) mod group;
pub(crate) mod topology;

use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use swath_progress::{Channel, Context, Engine, Members};

#[cfg(feature = "serde")]
pub(crate) use self::collectives::or_empty;
pub use self::collectives::{Buffers, Collective};
use self::group::Group;
use self::topology::Grid;
use crate::collective::{CollectiveContext, ContextGuard, HostMap};
use crate::error::Result;
use crate::handler::{ErrorHandler, Reporter};
use crate::instance::runtime::Runtime;

/// A group of ranks that exchange messages, apart from those of every other communicator.
///
/// A clone is the same communicator. It is freed with its last clone and its last request.
#[derive(Clone)]
pub struct Communicator(pub(crate) Arc<State>);

pub(crate) struct State {
    pub(crate) channel: Channel,
    collectives: CollectiveContext,
    inherited: Inherited,
    reporter: Arc<Reporter>,
}

/// What a communicator passes on to those that are made from it. It is the same on every member,
/// because only a collective changes it, while it holds the [`ContextGuard`].
#[derive(Debug)]
pub(crate) struct Inherited {
    /// A bit for each lane on which the members have each other's network addresses.
    known_lanes: AtomicU32,
    /// How many nonblocking duplicates have been started.
    started_duplicates: AtomicU64,
    grid: Option<Grid>,
    /// Unless the parent has it, it is worked out when the communicator is assembled.
    hosts: OnceLock<Option<Arc<HostMap>>>,
}

impl Default for Inherited {
    /// The launcher knows the addresses of lane 0.
    fn default() -> Self {
        Self {
            known_lanes: 1.into(),
            started_duplicates: 0.into(),
            grid: None,
            hosts: OnceLock::new(),
        }
    }
}

/// It needs no message, because the launcher has told every rank where all ranks run.
fn host_map_of(members: &Members) -> Option<Arc<HostMap>> {
    let cluster = Some(Runtime::get().cluster).filter(|cluster| cluster.has_network())?;
    HostMap::new(members.iter().map(|member| cluster.host_of(member))).map(Arc::new)
}

impl Communicator {
    /// `rank` is this process's position among `members`, all of whom use `context`.
    pub(crate) fn assemble(
        engine: &'static Engine,
        context: Context,
        members: Members,
        rank: u32,
        handler: ErrorHandler,
        inherited: Inherited,
    ) -> Result<Self> {
        let reporter = Reporter::new("communicator", "", handler);
        let open = |context| engine.channel(context, members.clone(), rank, reporter.clone());
        let channel = open(context)?;
        let hosts = inherited.hosts.get_or_init(|| host_map_of(&members)).clone();
        let collectives = CollectiveContext::new(open(context.for_collectives())?, hosts);
        Ok(Self(Arc::new(State { channel, collectives, inherited, reporter })))
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.channel.rank as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.channel.members.count() as usize
    }

    /// Its members.
    pub fn group(&self) -> Group {
        Group::new(self.channel().members.clone(), self.channel().engine.rank())
    }

    /// The grid that it was made with, or that the communicator it duplicates was.
    pub fn grid(&self) -> Option<&Grid> {
        self.0.inherited.grid.as_ref()
    }

    /// What error messages call it.
    pub fn name(&self) -> String {
        self.0.reporter.name()
    }

    /// Sets what error messages call it.
    pub fn set_name(&self, name: &str) {
        self.0.reporter.set_name(name);
    }

    /// What happens to its errors. A new communicator starts with its parent's.
    pub fn error_handler(&self) -> ErrorHandler {
        self.0.reporter.handler()
    }

    /// Sets what happens to the errors of its calls and of its requests, pending ones included.
    pub fn set_error_handler(&self, handler: ErrorHandler) {
        self.0.reporter.set_handler(handler);
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn channel(&self) -> &Channel {
        &self.0.channel
    }

    #[doc(hidden)]
    pub fn reporter(&self) -> &Arc<Reporter> {
        &self.0.reporter
    }

    /// Fails if this rank is already inside one of the communicator's collectives.
    #[inline(always)]
    pub(crate) fn enter_collective(&self) -> Result<ContextGuard<'_>> {
        self.0.collectives.enter()
    }

    /// Runs a call of the Rust API, and gives its error to the handler.
    #[inline(always)]
    pub(crate) fn call<T>(&self, routine: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        crate::instance::runtime::check_running()
            .and_then(|()| body())
            .map_err(|error| self.0.reporter.report(routine, error))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "rank {} of {} in {}", self.rank(), self.size(), self.0.reporter)
    }
}
