//! A group of ranks with a space of messages of its own.

pub(crate) mod agreement;
mod collectives;
mod constructors;
#[allow(missing_docs)]
pub(crate) mod creation;
pub(crate) mod graph;
pub(crate) mod grid;
pub(crate) mod group;
pub(crate) mod inter;
pub(crate) mod intercommunicator;
mod parent;
mod portable;
#[allow(missing_docs)]
pub(crate) mod topology;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use swath_progress::{Channel, Context, Engine, Members};

#[cfg(feature = "serde")]
pub(crate) use self::collectives::or_empty;
pub use self::collectives::{Buffers, Collective};
use self::grid::Grid;
use self::group::Group;
use self::topology::{Shape, Topology};
use crate::collective::{CollectiveContext, ContextGuard, HostMap, Neighbours, Sides, THIS_ROOT};
use crate::error::{Error, ErrorClass, Result};
use crate::handler::{ErrorHandler, Reporter, SessionId};
use crate::instance::other_jobs::Connection;
use crate::instance::runtime::Runtime;

/// A group of ranks that exchange messages, apart from those of every other communicator.
///
/// A clone is the same communicator. It is freed with its last clone and its last request.
///
/// ```
/// # let universe = swath::init()?;
/// let world: &swath::Communicator = universe.world();
/// let half = world.split(Some(world.rank() as i64 % 2), 0)?.expect("it gave a colour");
/// assert_eq!(half.all_reduce_one(1, &swath::Reduction::sum())?, half.size());
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Clone)]
pub struct Communicator(pub(crate) Arc<State>);

pub(crate) struct State {
    /// An intercommunicator's has the remote group for its members, and the local rank.
    pub(crate) channel: Channel,
    /// An intercommunicator's holds both groups.
    collectives: CollectiveContext,
    groups: Option<Arc<Groups>>,
    inherited: Inherited,
    reporter: Arc<Reporter>,
    /// If it spans jobs.
    connection: Option<Connection>,
    /// How many partitioned requests it has made, by whether they send, their peer and their tag.
    pub(crate) partitioned: Mutex<BTreeMap<(bool, i32, i32), u64>>,
}

/// What only an intercommunicator has. Its duplicates share it.
struct Groups {
    local: Members,
    remote: Members,
    sides: Sides,
}

/// What a communicator passes on to those that are made from it. All but the topology is the
/// same on every member, because only a collective changes it, while it holds the [`ContextGuard`].
#[derive(Debug)]
pub(crate) struct Inherited {
    /// A bit for each lane on which the members have each other's network addresses.
    known_lanes: AtomicU32,
    /// How many nonblocking duplicates have been started.
    started_duplicates: AtomicU64,
    topology: Option<Arc<Topology>>,
    /// Unless the parent has it, it is worked out when the communicator is assembled.
    hosts: OnceLock<Option<Arc<HostMap>>>,
}

impl Default for Inherited {
    /// The launcher knows the addresses of lane 0.
    fn default() -> Self {
        Self {
            known_lanes: 1.into(),
            started_duplicates: 0.into(),
            topology: None,
            hosts: OnceLock::new(),
        }
    }
}

/// It needs no message, because the launcher has told every rank where all ranks run. No
/// launcher knows that of several jobs.
fn host_map_of(members: &Members) -> Option<Arc<HostMap>> {
    let cluster = Some(Runtime::get().cluster).filter(|cluster| cluster.has_network())?;
    if portable::spans_jobs(members) {
        return None;
    }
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
        Self::open(engine, context, (members, rank), None, handler, inherited)
    }

    /// An intercommunicator that inherits this one's handler. The other group says the opposite of
    /// `is_first`.
    fn assemble_inter(
        &self,
        context: Context,
        [local, remote]: [Members; 2],
        is_first: bool,
        inherited: Inherited,
    ) -> Result<Self> {
        let engine = self.channel().engine;
        let (first, second) = if is_first { (&local, &remote) } else { (&remote, &local) };
        let everyone = Members::listed(first.iter().chain(second.iter()).collect());
        let position = everyone.position_of(engine.rank()).expect("it is in the local group");
        let (boundary, size) = (first.count() as usize, everyone.count() as usize);
        let mut sides =
            Sides { local: 0..boundary, remote: boundary..size, hosts: host_map_of(&local) };
        if !is_first {
            std::mem::swap(&mut sides.local, &mut sides.remote);
        }
        let (groups, handler) =
            (Some(Arc::new(Groups { local, remote, sides })), self.error_handler());
        Self::open(engine, context, (everyone, position), groups, handler, inherited)
            .map(|made| made.in_session(self.session()))
    }

    /// `position` is this process's among `everyone`, who are the members of both `groups`.
    fn open(
        engine: &'static Engine,
        context: Context,
        (everyone, position): (Members, u32),
        groups: Option<Arc<Groups>>,
        handler: ErrorHandler,
        inherited: Inherited,
    ) -> Result<Self> {
        let reporter = Reporter::new("communicator", "", handler);
        let (peers, rank) = match &groups {
            Some(groups) => (&groups.remote, position - groups.sides.local.start as u32),
            None => (&everyone, position),
        };
        let channel = engine.channel(context, peers.clone(), rank, reporter.clone())?;
        let connection = portable::spans_jobs(&everyone).then(|| Connection::new(&everyone));
        let hosts = inherited.hosts.get_or_init(|| host_map_of(&everyone)).clone();
        let shared =
            engine.channel(context.for_collectives(), everyone, position, reporter.clone());
        let collectives = CollectiveContext::new(shared?, hosts);
        let partitioned = Mutex::default();
        Ok(Self(Arc::new(State {
            channel,
            collectives,
            groups,
            inherited,
            reporter,
            connection,
            partitioned,
        })))
    }

    /// Ends the connection to its members of other jobs, unless another communicator holds them.
    pub(crate) fn disconnect_peers(&self) {
        self.0.connection.iter().for_each(Connection::disconnect);
    }

    fn session(&self) -> Option<SessionId> {
        self.0.reporter.session.get().copied()
    }

    fn in_session(self, session: Option<SessionId>) -> Self {
        session.into_iter().for_each(|session| _ = self.0.reporter.session.set(session));
        self
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.channel.rank as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.local_members().count() as usize
    }

    /// Its members.
    pub fn group(&self) -> Group {
        self.group_of(self.local_members())
    }

    /// The grid that it was made with, or that the communicator it duplicates was.
    pub fn grid(&self) -> Option<&Grid> {
        if let Shape::Grid(grid) = &self.topology()?.shape { Some(grid) } else { None }
    }

    /// This rank's neighbours, if the communicator has a grid or a graph.
    #[inline]
    pub fn neighbours(&self) -> Option<&Neighbours> {
        self.topology().map(|topology| &topology.neighbours)
    }

    #[doc(hidden)]
    #[inline]
    pub fn topology(&self) -> Option<&Topology> {
        self.0.inherited.topology.as_deref()
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.0.groups.is_some()
    }

    /// The number of ranks that a message can name.
    #[doc(hidden)]
    #[inline]
    pub fn peers(&self) -> usize {
        self.0.channel.members.count() as usize
    }

    /// The `root` that this rank gives to be a collective's root.
    #[inline]
    pub(crate) fn as_root(&self) -> usize {
        if self.is_inter() { THIS_ROOT } else { self.rank() }
    }

    /// The members of both groups, in an order that all of them agree on.
    pub(crate) fn everyone(&self) -> &Members {
        &self.0.collectives.channel().members
    }

    #[inline]
    fn local_members(&self) -> &Members {
        self.0.groups.as_ref().map_or(&self.0.channel.members, |groups| &groups.local)
    }

    fn group_of(&self, members: &Members) -> Group {
        Group::new(members.clone(), self.channel().engine.rank()).in_session(self.session())
    }

    fn sides(&self) -> Option<&Sides> {
        self.0.groups.as_ref().map(|groups| &groups.sides)
    }

    /// For a call that needs a single group.
    pub(crate) fn check_intra(&self) -> Result<()> {
        if self.is_inter() {
            let cause = "the call does not apply to an intercommunicator";
            return Err(Error::new(ErrorClass::Communicator, cause));
        }
        Ok(())
    }

    fn check_inter(&self) -> Result<&Sides> {
        let cause = "the call applies only to an intercommunicator";
        self.sides().ok_or_else(|| Error::new(ErrorClass::Communicator, cause))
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
