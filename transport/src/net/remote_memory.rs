//! What a network adds for windows, if its device can reach a peer's memory without the peer.
//!
//! There are no atomics here. A device's are not atomic against the processor's, so accumulates
//! travel as packets.

use super::{Attempt, Memory, Registration, RemoteKey};
use crate::{Error, Rank};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

impl Direction {
    /// The same copy, as the process at its other end makes it.
    pub fn reverse(self) -> Self {
        if self == Self::Put { Self::Get } else { Self::Put }
    }
}

/// A put or a get between local memory and as many bytes at `remote`.
#[derive(Debug, Clone, Copy)]
pub struct RemoteAccess {
    pub direction: Direction,
    pub peer: Rank,
    pub remote: RemoteKey,
    pub local: Memory,
}

pub trait RemoteMemory {
    /// Lets every peer that is told the key read and write `memory`, and no byte beside it. Adding
    /// to the key's address moves within it. `None` if the device or a limit refuses.
    ///
    /// # Safety
    /// `memory` stays valid until [`RemoteMemory::revoke`], or until the endpoint is dropped.
    unsafe fn expose(&mut self, memory: Memory) -> Option<Registration>;

    /// Once this returns, the key is worthless. It is never kept for reuse.
    fn revoke(&mut self, id: u64);

    /// Like [`super::Network::read`], and it ends with the same event. A put ends once the peer's
    /// device has all of it. It is sure to be in memory only when a later get has ended.
    ///
    /// # Safety
    /// The local memory stays valid until that event.
    unsafe fn access(&mut self, access: RemoteAccess, token: u32)
    -> Result<Option<Attempt>, Error>;
}
