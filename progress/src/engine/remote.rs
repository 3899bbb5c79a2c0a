//! A window's way to memory that other ranks have exposed, and to exposing its own.

use std::ops::Range;

use swath_datatype::Region;
use swath_transport::net::{Direction, Memory, Registration, RemoteKey};
use swath_transport::shm::Ends;

use super::{Channel, Refusal};
use crate::lane::State;
use crate::request::{Handle, Kind};

impl Channel {
    /// Lets the ranks on this channel's network put and get by RDMA. `None` if they cannot.
    ///
    /// # Safety
    /// The bytes, which are some, may be read and written until [`Channel::revoke`].
    pub unsafe fn expose(&self, base: *mut u8, length: usize) -> Option<Registration> {
        let mut guard = self.lane.enter();
        let remote = guard.peers.endpoint.network.as_mut()?.remote_memory()?;
        // SAFETY: the caller's promise.
        unsafe { remote.expose(Memory { base, length, owner: None }) }
    }

    pub fn revoke(&self, registration: Registration) {
        let mut guard = self.lane.enter();
        let network = guard.peers.endpoint.network.as_mut();
        network
            .and_then(|it| it.remote_memory())
            .into_iter()
            .for_each(|it| it.revoke(registration.id));
    }

    /// Lets the ranks of this host have their puts and gets on these addresses made by our polls.
    ///
    /// # Safety
    /// The bytes may be read and written until [`Channel::revoke_on_host`].
    pub unsafe fn expose_on_host(&self, addresses: Range<u64>) {
        // SAFETY: the caller's promise.
        unsafe { self.lane.enter().expose_on_host(self.context, Some(addresses)) }
    }

    pub fn revoke_on_host(&self) {
        // SAFETY: it names no bytes.
        unsafe { self.lane.enter().expose_on_host(self.context, None) }
    }

    /// Makes a put or get of a contiguous region on a member of this host, and then polls. False if it
    /// has to go some other way.
    ///
    /// # Safety
    /// The member has exposed as many bytes at `address`, and keeps them until `hold` is dropped.
    pub unsafe fn copy_within_host(
        &self,
        direction: Direction,
        region: &Region,
        (member, address): (u32, u64),
        hold: impl Sized,
    ) -> bool {
        let own = region.as_contiguous().expect("the caller checked");
        let ends = Ends { own, peer: address, length: region.len() };
        let target = (self.context, self.members.job_rank(member));
        let mut guard = self.lane.enter();
        let State { receiver: Some(receiver), protocol } = guard.state() else { return false };
        // SAFETY: the caller's promise, and the region's maker vouched for our end.
        let is_copied = unsafe { protocol.copy_within_host(receiver, target, direction, ends) };
        // A waker may wait for the end of the hold.
        drop(hold);
        // Otherwise the thread that stands by would take over, and be woken for each answer.
        self.lane.attend();
        guard.poll_and_wake(None);
        self.engine.poll_unattended(self.lanes());
        is_copied
    }

    /// Starts a put or get of a contiguous region that is not empty. The request is cancelled if the
    /// bytes cannot go by RDMA, and otherwise finishes when they have arrived. This runs no waker.
    ///
    /// # Safety
    /// The member has exposed as many bytes at `remote`.
    pub unsafe fn start_remote_access(
        &self,
        direction: Direction,
        region: Region,
        (member, remote): (u32, RemoteKey),
    ) -> Result<Handle, Refusal> {
        let slot = self.lane.table.allocate(self.context.lane()).ok_or(Refusal::TableFull)?;
        let (handle, request) =
            slot.activate(Kind::RemoteAccess, self.operation(region, member as i32, 0), 0);
        self.lane.enter().start_remote_access(request, direction, remote);
        Ok(handle)
    }
}
