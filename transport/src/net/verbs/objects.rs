//! Owners of libibverbs objects. An object must be dropped before those that it was made from,
//! which the structs that hold them ensure by the order of their fields.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, NonNull};

use super::library::*;
use crate::Error;
use crate::memory::registration::locked_limit_advice;

pub(super) struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Owned<T> {
    /// Takes the result of a call that returns null and sets `errno` on failure.
    ///
    /// # Safety
    /// `object` is null, or a new object that `destroy` ends.
    pub(super) unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        action: &str,
    ) -> Result<Self, Error> {
        let object = NonNull::new(object).ok_or_else(|| {
            let cause = io::Error::last_os_error();
            // Queues are locked memory too, and these are the kernel's answers at the limit.
            match cause.raw_os_error() {
                Some(libc::ENOMEM | libc::EPERM) => {
                    Error::new(format!("{action}: {cause}. {}", locked_limit_advice()))
                }
                _ => Error::during(action)(cause),
            }
        })?;
        Ok(Self { object, destroy })
    }

    pub(super) fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// For calls that return an error number.
pub(super) fn check(code: c_int, action: &str) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        // Some providers return -1 and set `errno`, against the manual.
        -1 => Err(Error::during(action)(io::Error::last_os_error())),
        _ => Err(Error::during(action)(io::Error::from_raw_os_error(code.abs()))),
    }
}

/// The C structs of attributes and work requests, in which zero is every field's default.
///
/// # Safety
/// All zeroes is a valid value.
pub(super) unsafe trait Blank: Sized {
    fn blank() -> Self {
        // SAFETY: by the trait's contract.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! blank {
    ($($name:ty),*) => {
        // SAFETY: they hold only integers, raw pointers and unions of those.
        $(unsafe impl Blank for $name {})*
    };
}
blank!(ibv_ah_attr, ibv_device_attr, ibv_gid_entry, ibv_port_attr, ibv_qp_attr, ibv_qp_init_attr);
blank!(ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_srq_init_attr, ibv_wc);

/// Makes a descriptor of the library's fit for polling, and returns it.
fn nonblocking(descriptor: RawFd) -> Result<RawFd, Error> {
    // SAFETY: the callers own the object that keeps it open.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    rustix::io::ioctl_fionbio(borrowed, true).map_err(Error::during("setting up events"))?;
    Ok(descriptor)
}

pub(super) struct DeviceList(NonNull<*mut ibv_device>, usize);

pub(super) struct Device<'a>(&'a *mut ibv_device);

impl DeviceList {
    pub(super) fn new() -> Result<Self, Error> {
        load()?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = NonNull::new(unsafe { ibv_get_device_list(&mut count) });
        let list = list.ok_or_else(|| match io::Error::last_os_error() {
            cause if cause.raw_os_error() == Some(libc::ENOSYS) => {
                Error::new("no RDMA device: the kernel has no RDMA driver loaded")
            }
            cause => Error::during("listing RDMA devices")(cause),
        })?;
        Ok(Self(list, count as usize))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Device<'_>> {
        // SAFETY: the library returned this many entries, which live as long as the list.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.1) }.iter().map(Device)
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: no `Device` outlives the list, and open contexts do not need it.
        unsafe { ibv_free_device_list(self.0.as_ptr()) }
    }
}

impl Device<'_> {
    pub(super) fn name(&self) -> String {
        // SAFETY: a listed device has a terminated name.
        unsafe { CStr::from_ptr(ibv_get_device_name(*self.0)) }.to_string_lossy().into_owned()
    }

    /// True of InfiniBand and RoCE; false of iWARP, usNIC and EFA.
    pub(super) fn speaks_infiniband(&self) -> bool {
        // SAFETY: the list keeps the device alive.
        unsafe { (**self.0).transport_type == ibv_transport_type::IBV_TRANSPORT_IB }
    }

    pub(super) fn open(&self) -> Result<Context, Error> {
        // SAFETY: the list keeps the device alive, and the result is new.
        let context = unsafe {
            Owned::new(ibv_open_device(*self.0), ibv_close_device, "opening the device")
        }?;
        // SAFETY: the context is open.
        let events = nonblocking(unsafe { (*context.raw()).async_fd })?;
        Ok(Context { context, events })
    }
}

pub(super) struct Context {
    context: Owned<ibv_context>,
    /// Readable when [`Context::next_event`] has something.
    pub(super) events: RawFd,
}

/// What the device reports outside the completion queue.
pub(super) enum DeviceEvent {
    PortChanged,
    QueuePairBroken { number: u32, cause: &'static str },
    Fatal(&'static str),
    Other,
}

impl Context {
    pub(super) fn limits(&self) -> Result<ibv_device_attr, Error> {
        let mut limits = Blank::blank();
        // SAFETY: the context is open and the output is writable.
        check(unsafe { ibv_query_device(self.context.raw(), &mut limits) }, "querying the device")?;
        Ok(limits)
    }

    pub(super) fn port(&self, number: u8) -> Result<ibv_port_attr, Error> {
        let mut port = Blank::blank();
        // SAFETY: the context is open and the output is writable.
        check(unsafe { ibv_query_port(self.context.raw(), number, &mut port) }, "querying a port")?;
        Ok(port)
    }

    /// The valid GIDs of all ports.
    pub(super) fn gids(&self) -> Result<Vec<ibv_gid_entry>, Error> {
        // The kernel's interface takes a buffer of under 64 KiB.
        let mut table = vec![ibv_gid_entry::blank(); 2000];
        let (context, size) = (self.context.raw(), size_of::<ibv_gid_entry>());
        // SAFETY: the context is open and the table has the length given.
        let count =
            unsafe { _ibv_query_gid_table(context, table.as_mut_ptr(), table.len(), 0, size) };
        check(count.min(0) as c_int, "reading the GID table")?;
        table.truncate(count as usize);
        Ok(table)
    }

    pub(super) fn next_event(&self) -> Option<DeviceEvent> {
        use ibv_event_type::*;
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the context is open and the output is writable.
        if unsafe { ibv_get_async_event(self.context.raw(), event) } != 0 {
            return None;
        }
        // SAFETY: read as a number, since a newer kernel may send a kind that the enum lacks.
        let kind = unsafe { (&raw const (*event).event_type).cast::<u32>().read() };
        let is = |wanted: ibv_event_type| kind == wanted as u32;
        let broken = |cause| {
            // SAFETY: these kinds name a queue pair, which lives until the event is acknowledged.
            DeviceEvent::QueuePairBroken { number: unsafe { (*(*event).element.qp).qp_num }, cause }
        };
        let meaning = if is(IBV_EVENT_PORT_ERR) || is(IBV_EVENT_PORT_ACTIVE) {
            DeviceEvent::PortChanged
        } else if is(IBV_EVENT_QP_FATAL) {
            broken("the queue pair had a fatal error")
        } else if is(IBV_EVENT_QP_REQ_ERR) || is(IBV_EVENT_QP_ACCESS_ERR) {
            broken("the device refused a request of the peer's")
        } else if is(IBV_EVENT_DEVICE_FATAL) {
            DeviceEvent::Fatal("the device had a fatal error")
        } else if is(IBV_EVENT_CQ_ERR) || is(IBV_EVENT_SRQ_ERR) {
            DeviceEvent::Fatal("a shared queue had a fatal error")
        } else {
            DeviceEvent::Other
        };
        // SAFETY: the event came from the call above, and is acknowledged once.
        unsafe { ibv_ack_async_event(event) };
        Some(meaning)
    }
}

/// A protection domain: the queue pairs and memory that may be used together.
pub(super) struct Domain(pub(super) Owned<ibv_pd>);

/// Lets PCIe reorder the device's accesses, which is faster on AMD's processors. It suits memory that
/// is looked at only after a completion. libibverbs drops the flag for a kernel that lacks it.
pub(super) const RELAXED_ORDERING: ibv_access_flags = ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING;

/// Registered memory.
pub(super) struct Region {
    _region: Owned<ibv_mr>,
    pub(super) local_key: u32,
    pub(super) remote_key: u32,
}

impl Domain {
    pub(super) fn new(context: &Context) -> Result<Self, Error> {
        let action = "making a protection domain";
        // SAFETY: the context is open, and the result is new.
        unsafe { Owned::new(ibv_alloc_pd(context.context.raw()), ibv_dealloc_pd, action) }.map(Self)
    }

    pub(super) fn register(
        &self,
        base: *mut u8,
        length: usize,
        rights: ibv_access_flags,
    ) -> Result<Region, Error> {
        // SAFETY: the kernel checks the range, and nothing is accessed until work names the keys.
        let region = unsafe {
            let region =
                ibv_reg_mr_iova2(self.0.raw(), base.cast(), length, base.addr() as u64, rights.0);
            Owned::new(region, ibv_dereg_mr, "registering memory")
        }?;
        // SAFETY: the region is live.
        let ibv_mr { lkey, rkey, .. } = unsafe { *region.raw() };
        Ok(Region { _region: region, local_key: lkey, remote_key: rkey })
    }

    /// On RoCE this resolves the neighbour, so it fails while the peer's host is unreachable.
    pub(super) fn address_handle(&self, mut path: ibv_ah_attr) -> Result<Owned<ibv_ah>, Error> {
        // SAFETY: the domain is live, and the result is new.
        unsafe {
            Owned::new(ibv_create_ah(self.0.raw(), &mut path), ibv_destroy_ah, "finding a route")
        }
    }
}

pub(super) struct CompletionQueue {
    pub(super) queue: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    /// Readable once a completion follows [`CompletionQueue::arm`].
    pub(super) events: RawFd,
}

impl CompletionQueue {
    pub(super) fn new(context: &Context, depth: u32) -> Result<Self, Error> {
        let (context, action) = (context.context.raw(), "making a completion queue");
        // SAFETY: the context is open, and both results are new.
        unsafe {
            let channel =
                Owned::new(ibv_create_comp_channel(context), ibv_destroy_comp_channel, action)?;
            let queue = ibv_create_cq(context, depth as c_int, ptr::null_mut(), channel.raw(), 0);
            let queue = Owned::new(queue, ibv_destroy_cq, action)?;
            Ok(Self { events: nonblocking((*channel.raw()).fd)?, queue, channel })
        }
    }

    #[inline]
    pub(super) fn poll(&self, batch: &mut [ibv_wc]) -> Result<usize, Error> {
        // SAFETY: the queue is live and the batch has the length given.
        let count =
            unsafe { ibv_poll_cq(self.queue.raw(), batch.len() as c_int, batch.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| Error::new("the completion queue cannot be read"))
    }

    /// Clears old notices and asks for one more. Completions already queued give none.
    pub(super) fn arm(&self) -> Result<(), Error> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and its only queue are live, and each notice is acknowledged once.
        unsafe {
            while ibv_get_cq_event(self.channel.raw(), &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
            check(ibv_req_notify_cq(self.queue.raw(), 0), "arming the completion queue")
        }
    }
}

/// Why a work request failed.
pub(super) fn failure(completion: &ibv_wc) -> Error {
    // SAFETY: the library returns a static string for any status.
    let status = unsafe { CStr::from_ptr(ibv_wc_status_str(completion.status)) }.to_string_lossy();
    Error::new(format!("{status} (vendor code {:#x})", completion.vendor_err))
}
