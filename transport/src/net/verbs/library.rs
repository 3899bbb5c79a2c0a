//! Loads libibverbs at run time, once, and calls the functions that it exports.
//!
//! `rdma-mummy-sys` gives the types, and the calls that go through a context's table. Its other
//! functions are a C stub that loads libibverbs in a constructor, in every process. The functions here
//! shadow those, which keeps the stub out of the link. `abi/tests/libraries.c` checks that.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::transmute_copy;
use std::sync::OnceLock;

pub(super) use rdma_mummy_sys::*;

use crate::Error;
use crate::net::ofi::load_matching_verbs;

/// The library stays loaded until the process ends.
static LIBRARY: OnceLock<Result<Library, Error>> = OnceLock::new();

/// It must have succeeded before any other function here is called.
pub(super) fn load() -> Result<(), Error> {
    LIBRARY.get_or_init(Library::open).as_ref().map(drop).map_err(Error::clone)
}

fn loaded() -> &'static Library {
    LIBRARY.get().and_then(|it| it.as_ref().ok()).expect("listing the devices has loaded it")
}

fn unusable() -> Error {
    // SAFETY: `dlerror` returns this thread's message, or null.
    let cause = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
    let cause = cause.unwrap_or_default().to_string_lossy();
    Error::new(format!(
        "cannot load libibverbs: {cause}; install rdma-core 32 or later (Debian: ibverbs-providers)"
    ))
}

/// # Safety
/// `handle` is an open library, `name` ends in a zero, and `F` is the type of a pointer to the function.
unsafe fn symbol<F>(handle: *mut c_void, name: &str) -> Result<F, Error> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr().cast());
        (!address.is_null()).then(|| transmute_copy(&address)).ok_or_else(unusable)
    }
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        struct Library {
            $($name: unsafe extern "C" fn($($kind),*) $(-> $result)?,)*
        }

        impl Library {
            fn open() -> Result<Self, Error> {
                load_matching_verbs();
                // SAFETY: the signatures are those of `verbs.h`, for each symbol's default version.
                unsafe {
                    let flags = libc::RTLD_LAZY | libc::RTLD_LOCAL;
                    let handle = libc::dlopen(c"libibverbs.so.1".as_ptr(), flags);
                    if handle.is_null() {
                        return Err(unusable());
                    }
                    Ok(Self { $($name: symbol(handle, concat!(stringify!($name), "\0"))?,)* })
                }
            }
        }

        $(
            /// # Safety
            /// As for the library's function of this name.
            pub(super) unsafe extern "C" fn $name($($argument: $kind),*) $(-> $result)? {
                // SAFETY: the caller's promise.
                unsafe { (loaded().$name)($($argument),*) }
            }
        )*
    };
}

functions! {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(list: *mut *mut ibv_device);
    fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(context: *mut ibv_context) -> c_int;
    fn ibv_query_device(context: *mut ibv_context, limits: *mut ibv_device_attr) -> c_int;
    // It fills the fields up to `flags`.
    fn ibv_query_port(context: *mut ibv_context, number: u8, port: *mut ibv_port_attr) -> c_int;
    fn _ibv_query_gid_table(
        context: *mut ibv_context, table: *mut ibv_gid_entry, count: usize, flags: u32, size: usize
    ) -> isize;
    fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(event: *mut ibv_async_event);
    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(domain: *mut ibv_pd) -> c_int;
    fn ibv_reg_mr_iova2(
        domain: *mut ibv_pd, base: *mut c_void, length: usize, address: u64, rights: c_uint
    ) -> *mut ibv_mr;
    fn ibv_dereg_mr(region: *mut ibv_mr) -> c_int;
    fn ibv_create_ah(domain: *mut ibv_pd, path: *mut ibv_ah_attr) -> *mut ibv_ah;
    fn ibv_destroy_ah(handle: *mut ibv_ah) -> c_int;
    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    fn ibv_create_cq(
        context: *mut ibv_context, depth: c_int, owner: *mut c_void,
        channel: *mut ibv_comp_channel, vector: c_int
    ) -> *mut ibv_cq;
    fn ibv_destroy_cq(queue: *mut ibv_cq) -> c_int;
    fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel, queue: *mut *mut ibv_cq, owner: *mut *mut c_void
    ) -> c_int;
    fn ibv_ack_cq_events(queue: *mut ibv_cq, count: c_uint);
    fn ibv_create_srq(domain: *mut ibv_pd, wanted: *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_destroy_srq(queue: *mut ibv_srq) -> c_int;
    fn ibv_create_qp(domain: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(pair: *mut ibv_qp, values: *mut ibv_qp_attr, fields: c_int) -> c_int;
    fn ibv_destroy_qp(pair: *mut ibv_qp) -> c_int;
    fn ibv_wc_status_str(status: ibv_wc_status::Type) -> *const c_char;
}
