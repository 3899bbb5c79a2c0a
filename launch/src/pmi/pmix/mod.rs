//! The PMIx client, for `srun --mpi=pmix` and Open MPI's launcher. PMIx has no stable wire
//! protocol, so this calls `libpmix`, loaded only for such a job. The declarations follow the
//! PMIx standard's ABI.

mod dynamic;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::client::{Client, JobInfo, News, number_hosts};
use super::dynamic::Launcher;
use crate::error::{Context, Error};
use crate::signals::with_all_blocked;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const SCOPE_GLOBAL: u8 = 3;
const RANK_WILDCARD: u32 = u32::MAX - 1;

/// `PMIX_ERR_LOST_CONNECTION`, `PMIX_ERR_UNREACH`, and version 3's code for a lost server.
const LOSSES: [c_int; 3] = [-61, -25, -101];

static SERVER_LOST: AtomicBool = AtomicBool::new(false);

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    text: *mut c_char,
    bytes: Bytes,
    largest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *mut u8,
    length: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    /// `key` has fewer than 512 bytes.
    fn new(key: &str, value: Value) -> Self {
        let mut info = Self { key: [0; 512], flags: 0, value };
        info.key[..key.len()].copy_from_slice(key.as_bytes());
        info
    }
}

const _: () = assert!(size_of::<Process>() == 260 && size_of::<Info>() == 552);

type Opaque = *mut c_void;
type Handled = unsafe extern "C" fn(c_int, Opaque, usize, Opaque, Opaque, Opaque);
type Handler =
    extern "C" fn(usize, c_int, Opaque, Opaque, usize, Opaque, usize, Option<Handled>, Opaque);

macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        struct Functions {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the standard, and the library is never unloaded.
                unsafe {
                    let library = Library::open(Some("libpmix.so.2"), RTLD_NOW | RTLD_GLOBAL)?;
                    let library = std::mem::ManuallyDrop::new(library);
                    Ok(Self { $($field: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

use functions;

functions! {
    init = PMIx_Init(*mut Process, *const Info, usize) -> c_int;
    put = PMIx_Put(u8, *const c_char, *const Value) -> c_int;
    commit = PMIx_Commit() -> c_int;
    fence = PMIx_Fence(*const Process, usize, *const Info, usize) -> c_int;
    get = PMIx_Get(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> c_int;
    abort = PMIx_Abort(c_int, *const c_char, *const Process, usize) -> c_int;
    finalize = PMIx_Finalize(*const Info, usize) -> c_int;
    describe = PMIx_Error_string(c_int) -> *const c_char;
    // Before version 4 it returns nothing, under the same library name.
    register = PMIx_Register_event_handler(
        *const c_int, usize, *const Info, usize, Handler, Opaque, Opaque
    ) -> ();
}

struct Pmix {
    call: Functions,
    own: Process,
}

pub(super) fn connect() -> Result<(impl Client, JobInfo), Error> {
    let call = Functions::load().map_err(|cause| {
        Error::new(format!(
            "the launcher offers PMIx, but libpmix.so.2 does not load ({cause}): put its folder in \
             LD_LIBRARY_PATH, or pass --mpi=pmi2 to srun"
        ))
    })?;
    let mut pmix = Pmix { call, own: Process { namespace: [0; 256], rank: 0 } };
    // The library's thread inherits the blocked signals.
    // SAFETY: `own` has room for the answer.
    let status = with_all_blocked(|| unsafe { (pmix.call.init)(&mut pmix.own, null(), 0) });
    pmix.check(status, "reach the launcher")?;
    let (codes, none) = (LOSSES.as_ptr(), null_mut());
    // SAFETY: the codes and the handler are static.
    unsafe { (pmix.call.register)(codes, LOSSES.len(), null(), 0, on_loss, none, none) };

    let size = pmix.number(RANK_WILDCARD, c"pmix.job.size")?;
    // Slurm gives node numbers for this host's ranks only, but names for all.
    let hosts = number_hosts(size, |rank| pmix.text(rank, c"pmix.hname"))?;
    let rank = pmix.own.rank;
    let appnum = pmix.number(rank, c"pmix.appnum").unwrap_or(0);
    // An abort while other ranks are at a fence can crash or hang Open MPI's launcher.
    let needs_abort = std::env::var("PMIX_NAMESPACE").is_ok_and(|it| it.starts_with("slurm."));
    Ok((pmix, JobInfo { rank, appnum, hosts, needs_abort, ..JobInfo::default() }))
}

extern "C" fn on_loss(
    _registration: usize,
    _status: c_int,
    _source: Opaque,
    _info: Opaque,
    _info_count: usize,
    _results: Opaque,
    _result_count: usize,
    handled: Option<Handled>,
    context: Opaque,
) {
    SERVER_LOST.store(true, Relaxed);
    if let Some(handled) = handled {
        // SAFETY: a handler must call this once, with the context that it was given.
        unsafe { handled(0, null_mut(), 0, null_mut(), null_mut(), context) };
    }
}

impl Pmix {
    fn check(&self, status: c_int, action: &str) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.call.describe)(status)) };
        Err(cause.to_string_lossy()).cannot(format_args!("{action} through PMIx"))
    }

    /// The caller owns whatever the result points to.
    fn fetch(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data, Error> {
        let (process, mut found) = (Process { rank, ..self.own }, null_mut());
        // SAFETY: every pointer is to a live value of the declared type.
        let status = unsafe { (self.call.get)(&process, key.as_ptr(), null(), 0, &mut found) };
        let action = format!("get {key:?} of rank {rank}");
        self.check(status, &action)?;
        // SAFETY: success hands over a value from `malloc`.
        let value = unsafe {
            let value = ptr::read(found);
            libc::free(found.cast());
            value
        };
        if value.kind == kind { Ok(value.data) } else { Err("it has another type").cannot(action) }
    }

    fn text(&self, rank: u32, key: &CStr) -> Result<Vec<u8>, Error> {
        let data = self.fetch(rank, key, STRING)?;
        // SAFETY: `fetch` has checked which field is set. Its string is ours, from `malloc`.
        unsafe {
            let text = CStr::from_ptr(data.text).to_bytes().to_vec();
            libc::free(data.text.cast());
            Ok(text)
        }
    }

    fn number(&self, rank: u32, key: &CStr) -> Result<u32, Error> {
        // SAFETY: `fetch` has checked which field is set.
        self.fetch(rank, key, UINT32).map(|data| unsafe { data.number })
    }
}

fn qualified(key: &str) -> Result<CString, Error> {
    CString::new(format!("swath.{key}")).cannot("name a value")
}

impl Client for Pmix {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        let bytes = Bytes { start: value.as_ptr().cast_mut(), length: value.len() };
        let value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: the library copies the key and the bytes before it returns.
        let status = unsafe { (self.call.put)(SCOPE_GLOBAL, qualified(key)?.as_ptr(), &value) };
        self.check(status, "publish a value")
    }

    fn fence(&mut self) -> Result<(), Error> {
        // Each host's server collects the values, so a later get needs no other host to be alive.
        let collect = Info::new("pmix.collect", Value { kind: BOOL, data: Data { flag: true } });
        let everyone = Process { rank: RANK_WILDCARD, ..self.own };
        // SAFETY: the library is initialised.
        self.check(unsafe { (self.call.commit)() }, "publish values")?;
        // SAFETY: both arrays have the one element that is stated.
        self.check(unsafe { (self.call.fence)(&everyone, 1, &collect, 1) }, "meet the other ranks")
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        let data = self.fetch(rank, &qualified(key)?, BYTE_OBJECT)?;
        // SAFETY: `fetch` has checked which field is set. Its bytes are ours, from `malloc`.
        unsafe {
            let Bytes { start, length } = data.bytes;
            let value = (length > 0).then(|| std::slice::from_raw_parts(start, length).to_vec());
            libc::free(start.cast());
            Ok(value.unwrap_or_default())
        }
    }

    fn news(&mut self) -> News {
        News { launcher_lost: SERVER_LOST.load(Relaxed), deaths: Vec::new() }
    }

    fn abort(&mut self, status: u8) {
        if !SERVER_LOST.load(Relaxed) {
            // SAFETY: an empty list of processes means the whole job.
            unsafe { (self.call.abort)(status.into(), c"a rank aborted".as_ptr(), null(), 0) };
        }
    }

    fn finish(&mut self) -> Result<(), Error> {
        // SAFETY: the library is initialised, and `Job` finishes once.
        self.check(unsafe { (self.call.finalize)(null(), 0) }, "leave the job")
    }

    fn launcher(&mut self) -> Option<&mut dyn Launcher> {
        Some(self)
    }

    fn reconnect(&self) -> Result<(Box<dyn Client>, JobInfo), Error> {
        let (client, info) = connect()?;
        Ok((Box::new(client), info))
    }
}
