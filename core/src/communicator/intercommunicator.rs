//! Intercommunicators in the Rust API.

use std::ops::Deref;

use super::group::Group;
use super::{Communicator, creation, inter};
use crate::collective::{LOCAL_ROOT, THIS_ROOT};
use crate::error::Result;

/// Two groups with no process in common, each of which talks to the other.
///
/// It has the methods of a [`Communicator`]. `rank`, `size` and `group` describe the *local* group,
/// which holds this process. Every rank that a message or a status names is of the *remote* one.
///
/// A collective gives each group the data of the other, so buffers have a block for each remote
/// rank; only a reduce-scatter deals its result out among the local ones. Where there is a root, that
/// rank gives [`ROOT`](Self::ROOT), the rest of its group gives [`BESIDE_ROOT`](Self::BESIDE_ROOT), and
/// the other group gives its rank. An all-gather or all-to-all cannot work in place.
///
/// What needs a single group, such as a scan, a topology, a window or a file, fails with
/// [`Communicator`](crate::ErrorClass::Communicator).
///
/// ```no_run
/// # let swath = swath::init()?;
/// # let world = swath.world();
/// let parity = world.rank() % 2;
/// let half = world.split(Some(parity as i64), 0)?.unwrap();
/// let across = half.intercommunicator(0, world, 1 - parity, 0)?;
/// if parity == 0 && across.rank() < across.remote_size() {
///     across.send(&[42], across.rank(), 0)?;
/// }
/// let others = across.all_reduce_one(1, &swath::Reduction::sum())?;
/// assert_eq!(across.remote_size(), others);
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Intercommunicator(pub(crate) Communicator);

impl Communicator {
    /// Joins these ranks to another communicator's, all of which call this too.
    ///
    /// Each side names one of its ranks as its `leader`. The two find each other through `bridge`, in
    /// which the other side's has the rank `remote_leader`; only the leaders use those two arguments.
    /// Calls that overlap in time between the same leaders must give different tags.
    pub fn intercommunicator(
        &self,
        leader: usize,
        bridge: &Communicator,
        remote_leader: usize,
        tag: i32,
    ) -> Result<Intercommunicator> {
        let make = || inter::intercommunicator(self, leader, || Ok((bridge, remote_leader)), tag);
        self.call("intercommunicator", make).map(Intercommunicator)
    }

    /// The same communicator, if it is an intercommunicator.
    pub fn to_inter(&self) -> Option<Intercommunicator> {
        self.is_inter().then(|| Intercommunicator(self.clone()))
    }
}

impl Intercommunicator {
    /// The `root` that a collective's root gives. It has no block of its own.
    pub const ROOT: usize = THIS_ROOT;
    /// The `root` that the rest of the root's group gives. Its buffers are unused.
    pub const BESIDE_ROOT: usize = LOCAL_ROOT;

    /// The number of ranks in the remote group.
    pub fn remote_size(&self) -> usize {
        self.peers()
    }

    /// The members of the remote group.
    pub fn remote_group(&self) -> Group {
        self.group_of(&self.channel().members)
    }

    /// One communicator of both groups. All ranks of a group give the same `high`, and that group
    /// comes last if the other's is false.
    pub fn merge(&self, high: bool) -> Result<Communicator> {
        self.call("merge", || inter::merge(self, high))
    }

    /// The same groups, with a space of messages of their own.
    pub fn duplicate(&self) -> Result<Self> {
        self.0.duplicate().map(Self)
    }

    /// Joins the ranks of both groups that give the same `colour`, each side ordered by `key` and
    /// then by rank. A rank gets none unless it gives a colour that the remote group has too.
    pub fn split(&self, colour: Option<i64>, key: i64) -> Result<Option<Self>> {
        self.call("split", || Ok(creation::split(self, colour, key)?.map(Self)))
    }
}

impl Deref for Intercommunicator {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.0
    }
}
