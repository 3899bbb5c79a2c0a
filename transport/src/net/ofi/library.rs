//! Loads libfabric at run time, once, and calls the few functions that it exports.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::bindings::*;
use super::process::{Defaults, SignalGuard};
use super::tuning::{self, Host};
use crate::Error;
use crate::memory::registration::locked_limit_advice;
use crate::net::ranking::Sysfs;

const DEFAULT_NAME: &CStr = c"libfabric.so.1";
/// The newest API whose rules this code follows. From 1.18, efa reads by RDMA unasked.
const NEWEST_API: u32 = 1 << 16 | 18;

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

/// The library stays loaded until the process ends.
pub(super) struct Library {
    version: u32,
    defaults: Defaults,
    getinfo: GetInfo,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub(super) fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
}

static LIBRARY: OnceLock<Result<Library, Error>> = OnceLock::new();

/// Loads the library on the first call, tuned for a job of `ranks`.
pub(super) fn load(ranks: u32) -> Result<&'static Library, Error> {
    let loaded = LIBRARY.get_or_init(|| {
        let _signals = SignalGuard::hold();
        let host = Host {
            has_cxi: !Sysfs::host().list("class/cxi").is_empty(),
            has_kdreg2: Sysfs::host().list("module").iter().any(|name| name == "kdreg2"),
            sets_shared_queue: std::env::var_os("FI_OFI_RXM_USE_SRX").is_some_and(|it| it != "1"),
        };
        let defaults = Defaults::new(&tuning::settings(host, ranks));
        defaults.apply(|| Library::open(defaults.clone()))
    });
    loaded.as_ref().map_err(Error::clone)
}

fn named_library() -> Option<CString> {
    let name = std::env::var_os("SWATH_LIBFABRIC")?.into_vec();
    CString::new(name.trim_ascii()).ok().filter(|name| !name.is_empty())
}

/// A process has one libibverbs, and a libfabric that brings a newer one than the system's, as
/// conda-forge's does, fails to load beside that. So both transports first load the one beside the
/// named libfabric, if there is one.
pub(crate) fn load_matching_verbs() {
    let beside = named_library().and_then(|name| {
        let library = std::path::PathBuf::from(std::ffi::OsString::from_vec(name.into_bytes()));
        // A bare name is for the loader's path, not for the working directory.
        let folder = library.parent().filter(|folder| !folder.as_os_str().is_empty())?;
        let verbs = folder.join("libibverbs.so.1").canonicalize().ok()?;
        CString::new(verbs.into_os_string().into_vec()).ok()
    });
    if let Some(verbs) = beside {
        // SAFETY: libfabric would load the same library. A failure shows when it does.
        unsafe { libc::dlopen(verbs.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
    }
}

/// Turns a call's negative result into an error that names the call.
pub(super) fn check(call: &str, result: c_int) -> Result<(), Error> {
    if result < 0 { Err(failure(call, -result)) } else { Ok(()) }
}

#[cold]
pub(super) fn failure(action: &str, code: c_int) -> Error {
    let Some(Ok(library)) = LIBRARY.get() else {
        return Error::new(format!("libfabric: {action}: error {code}"));
    };
    // SAFETY: `fi_strerror` returns a C string for any code.
    let mut cause = unsafe { text((library.strerror)(code)) };
    if code == libc::ENOMEM {
        cause = format!("{cause}. {}", locked_limit_advice());
    }
    Error::new(format!("libfabric: {action}: {cause}"))
}

/// # Safety
/// `string` is null or a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

impl Library {
    fn open(defaults: Defaults) -> Result<Self, Error> {
        load_matching_verbs();
        let named = named_library();
        let advice = match named {
            Some(_) => "check SWATH_LIBFABRIC",
            None => "install it, or give its path in SWATH_LIBFABRIC",
        };
        let unusable = || {
            // SAFETY: `dlerror` returns this thread's message, or null.
            let cause = unsafe { text(libc::dlerror()) };
            Error::new(format!("cannot load libfabric: {cause}; {advice}"))
        };
        let name = named.as_deref().unwrap_or(DEFAULT_NAME);
        // SAFETY: each symbol is pinned to the version whose signature and structs we declare.
        let library = unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if handle.is_null() {
                return Err(unusable());
            }
            let version: unsafe extern "C" fn() -> u32 =
                symbol(handle, c"fi_version", c"FABRIC_1.0").ok_or_else(unusable)?;
            Self {
                version: version(),
                defaults,
                getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3").ok_or_else(unusable)?,
                dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3").ok_or_else(unusable)?,
                freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3").ok_or_else(unusable)?,
                strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0").ok_or_else(unusable)?,
                fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1").ok_or_else(unusable)?,
            }
        };
        // The first query makes every provider read its settings.
        library.provider_names();
        Ok(library)
    }

    /// Runs set-up calls. Providers read some settings anew in each.
    pub(super) fn set_up<T>(&self, calls: impl FnOnce() -> T) -> T {
        let _signals = SignalGuard::hold();
        self.defaults.apply(calls)
    }

    pub(super) fn version(&self) -> String {
        format!("{}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// Every provider that the library was built with, whatever `FI_PROVIDER` says.
    pub(super) fn provider_names(&self) -> Vec<String> {
        let list = self.query(FI_PROV_ATTR_ONLY, null());
        // SAFETY: every entry has fabric attributes.
        let name = |entry: *mut fi_info| unsafe { text((*(*entry).fabric_attr).prov_name) };
        let names = list.iter().flat_map(InfoList::entries).map(name);
        names.filter(|name| !name.starts_with("ofi_") && !name.starts_with("off_")).collect()
    }

    /// Reliable-datagram endpoints with `capabilities`, under every mode that we can obey.
    pub(super) fn endpoints(&self, capabilities: u64) -> Result<InfoList, Error> {
        // SAFETY: duplicating nothing allocates zeroed hints.
        let hints = InfoList { first: unsafe { (self.dupinfo)(null()) }, free: self.freeinfo };
        // SAFETY: the hints are ours, and come with every attribute struct.
        unsafe {
            let hints = hints.first.as_mut().ok_or_else(|| failure("fi_dupinfo", libc::ENOMEM))?;
            hints.caps = capabilities;
            hints.mode = FI_CONTEXT | FI_CONTEXT2;
            (*hints.ep_attr).r#type = FI_EP_RDM;
            let domain = &mut *hints.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode =
                FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        }
        self.query(0, hints.first)
    }

    fn query(&self, flags: u64, hints: *const fi_info) -> Result<InfoList, Error> {
        let (api, mut first) = (self.version.min(NEWEST_API), null_mut());
        // SAFETY: the hints are null or came from `fi_dupinfo`.
        let result = unsafe { (self.getinfo)(api, null(), null(), flags, hints, &mut first) };
        if result != -FI_ENODATA {
            check("fi_getinfo", result)?;
        }
        Ok(InfoList { first, free: self.freeinfo })
    }
}

/// # Safety
/// `handle` is an open library, and `F` is the type of a pointer to the function.
unsafe fn symbol<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlvsym(handle, name.as_ptr(), version.as_ptr());
        (!address.is_null()).then(|| transmute_copy(&address))
    }
}

/// What `fi_getinfo` returned. Entries are handed back to libfabric as they are: a newer library
/// reads fields past those that our version of `fi_dupinfo` would copy.
pub(super) struct InfoList {
    first: *mut fi_info,
    free: unsafe extern "C" fn(*mut fi_info),
}

// SAFETY: the list is plain heap memory, and libfabric sees it only under a `SignalGuard`.
unsafe impl Send for InfoList {}
// SAFETY: as above.
unsafe impl Sync for InfoList {}

impl InfoList {
    pub(super) fn entries(&self) -> impl Iterator<Item = *mut fi_info> {
        let present = |entry: *mut fi_info| (!entry.is_null()).then_some(entry);
        // SAFETY: the list lives as long as the iterator borrows it.
        std::iter::successors(present(self.first), move |entry| present(unsafe { (**entry).next }))
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and freeing a null one does nothing.
        unsafe { (self.free)(self.first) }
    }
}
