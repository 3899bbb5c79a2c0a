//! Attributes on communicators, datatypes and windows, and their keys.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use swath::Result;
use swath::raw::attribute::{self, Callbacks, Key, Keys};

use crate::boundary::{Address, Bits, Callback, Handle, Object, Out, coded, from_c, returned};
use crate::constants::*;

type CopyFunction =
    unsafe extern "C" fn(Bits, c_int, Address, Address, *mut Address, *mut c_int) -> c_int;
type DeleteFunction = unsafe extern "C" fn(Bits, c_int, Address, Address) -> c_int;

/// `MPI_DUP_FN` and its like. MPICH's header names it, and the standard ABI has a sentinel.
#[cfg_attr(mpich, unsafe(export_name = "MPIR_Dup_fn"))]
unsafe extern "C" fn copy_as_is(
    _: Bits,
    _: c_int,
    _: Address,
    value: Address,
    copy: *mut Address,
    keep: *mut c_int,
) -> c_int {
    // SAFETY: a copy callback gets valid outputs.
    unsafe { (*copy, *keep) = (value, 1) };
    MPI_SUCCESS
}

pub(crate) struct Copier(Option<Callback<CopyFunction>>);

from_c!(*const c_void => Copier, |function, name| match function.addr() {
    #[cfg(not(mpich))]
    MPI_DUP_FN => Ok(Self(Some(Callback(copy_as_is)))),
    // SAFETY: the caller's promise.
    _ => unsafe { Option::from_c(function, name) }.map(Self),
});

/// An attribute's value. C sees an integer that Fortran has set as a pointer to it, and Fortran sees
/// a pointer as an integer.
#[derive(Clone)]
pub(crate) enum Value {
    Pointer(Address),
    Integer(Arc<usize>),
}

// C may read the integer as an `int`.
const _: () = assert!(cfg!(target_endian = "little"));

impl Value {
    /// `kind` is MPICH's number for it, which is odd for an integer of any size.
    fn new(kind: c_int, bits: Address) -> Self {
        if kind & 1 == 0 { Self::Pointer(bits) } else { Self::Integer(Arc::new(bits.0 as usize)) }
    }

    fn kind(&self) -> c_int {
        matches!(self, Self::Integer(_)).into()
    }

    fn bits(&self) -> Address {
        match self {
            Self::Pointer(address) => *address,
            Self::Integer(integer) => Address(**integer as *mut u8),
        }
    }

    fn in_c(&self) -> Address {
        match self {
            Self::Pointer(address) => *address,
            Self::Integer(integer) => Address::of::<usize>(integer),
        }
    }
}

/// How the bindings for C++ and Fortran have a key's callbacks called. They get a value's kind and bits.
struct Proxies {
    copy: CopyProxy,
    delete: DeleteProxy,
}

#[unsafe(no_mangle)]
extern "C" fn MPII_Keyval_set_proxy(number: c_int, copy: CopyProxy, delete: DeleteProxy) {
    if let Some(key) = KEYS.find(number) {
        key.callbacks.proxies.get_or_init(|| Proxies { copy, delete });
    }
}

type CopyProxy = unsafe extern "C" fn(
    CopyFunction,
    Bits,
    c_int,
    Address,
    c_int,
    Address,
    *mut Address,
    *mut c_int,
) -> c_int;
type DeleteProxy =
    unsafe extern "C" fn(DeleteFunction, Bits, c_int, c_int, Address, Address) -> c_int;

/// What the program gave when it made a key.
pub(crate) struct Functions {
    /// The [`Object::MARK`] of the objects that may carry the key.
    mark: u8,
    copy: Copier,
    delete: Option<Callback<DeleteFunction>>,
    state: Address,
    proxies: OnceLock<Proxies>,
}

pub(crate) type Attributes = attribute::Attributes<Functions>;

static KEYS: Keys<Functions> = Keys::new();

impl Callbacks for Functions {
    type Object = Bits;
    type Value = Value;

    fn copy(&self, of: Bits, key: c_int, value: Value) -> Result<Option<Value>> {
        let Some(Callback(function)) = self.copy.0 else { return Ok(None) };
        let (mut copy, mut keep, kind) = (Address::NULL, 0, value.kind());
        // SAFETY: the program gave these functions for this purpose.
        let code = unsafe {
            match self.proxies.get() {
                None => function(of, key, self.state, value.in_c(), &mut copy, &mut keep),
                Some(it) => (it.copy)(
                    function,
                    of,
                    key,
                    self.state,
                    kind,
                    value.bits(),
                    &mut copy,
                    &mut keep,
                ),
            }
        };
        let copy = match self.proxies.get() {
            Some(_) => Value::new(kind, copy),
            None if copy == value.in_c() => value,
            None => Value::Pointer(copy),
        };
        returned(code, "attribute's copy").map(|()| (keep != 0).then_some(copy))
    }

    fn delete(&self, from: Bits, key: c_int, value: Value) -> Result<()> {
        let Some(Callback(function)) = self.delete else { return Ok(()) };
        // SAFETY: the program gave these functions for this purpose.
        let code = unsafe {
            match self.proxies.get() {
                None => function(from, key, value.in_c(), self.state),
                Some(it) => {
                    (it.delete)(function, from, key, value.kind(), value.bits(), self.state)
                }
            }
        };
        returned(code, "attribute's delete")
    }
}

/// An object that can have attributes.
pub(crate) trait Carrier: Object<Bits = Bits> {
    fn attributes(&self) -> &Attributes;

    /// The value of a predefined key.
    fn predefined(&self, _key: c_int) -> Option<Address> {
        None
    }
}

// These hold the handle, because a callback may free it.

/// Copies attributes to a new duplicate, and frees it if that fails.
pub(crate) fn inherit<T: Carrier>(from: Handle<T>, to: Handle<T>) -> Result<Handle<T>> {
    let (original, copy) = (from.hold("original")?, to.hold("copy")?);
    let copied = original.attributes().copy(from.0, copy.attributes(), to.0);
    copied.map(|()| to).inspect_err(|_| _ = to.release())
}

/// For an object that the program frees, which stays if a callback fails.
pub(crate) fn clear<T: Carrier>(handle: Handle<T>) -> Result<()> {
    handle.hold("object")?.attributes().clear(handle.0)
}

/// For a predefined object in `MPI_Finalize`, which goes on if a callback fails.
pub(crate) fn discard<T: Carrier>(handle: Handle<T>) -> Result<()> {
    handle.hold("object")?.attributes().discard(handle.0)
}

pub(crate) fn set_attr<T: Carrier>(handle: Handle<T>, number: c_int, value: Address) -> Result<()> {
    set_attr_as(handle, number, value, 0)
}

pub(crate) fn set_attr_as<T: Carrier>(
    handle: Handle<T>,
    number: c_int,
    bits: Address,
    kind: c_int,
) -> Result<()> {
    let value = Value::new(kind, bits);
    handle.hold("the first argument")?.attributes().set(handle.0, key::<T>(number)?, value)
}

pub(crate) fn delete_attr<T: Carrier>(handle: Handle<T>, number: c_int) -> Result<()> {
    handle.hold("the first argument")?.attributes().delete(handle.0, &*key::<T>(number)?)
}

pub(crate) fn get_attr<T: Carrier>(
    object: &T,
    number: c_int,
    value: Out<Address>,
    found: Out<c_int>,
) -> Result<()> {
    let address = match object.predefined(number) {
        Some(address) => Some(address),
        None => object.attributes().get(&*key::<T>(number)?).map(|value| value.in_c()),
    };
    found.give(address.map(|address| value.set(address)).is_some())
}

/// As Fortran sees it, if `kind` is an integer's. A predefined attribute is then its value.
pub(crate) fn get_attr_as<T: Carrier>(
    object: &T,
    number: c_int,
    value: Out<Address>,
    found: Out<c_int>,
    kind: c_int,
) -> Result<()> {
    if kind & 1 == 0 {
        return get_attr(object, number, value, found);
    }
    // In MPICH's `mpif.h`, a predefined key is the even number after C's.
    let in_c = if cfg!(mpich) { number.wrapping_sub(1) | 1 } else { number };
    let bits = match object.predefined(in_c) {
        Some(base) if in_c == MPI_WIN_BASE => Some(base),
        // SAFETY: these are the types that the standard gives the predefined attributes.
        Some(Address(at)) => Some(Address(unsafe {
            match in_c {
                MPI_WIN_SIZE => at.cast::<isize>().read(),
                _ => AtomicI32::from_ptr(at.cast()).load(Relaxed) as isize,
            }
        } as *mut u8)),
        None => object.attributes().get(&*key::<T>(number)?).map(|value| value.bits()),
    };
    found.give(bits.map(|bits| value.set(bits)).is_some())
}

fn key<T: Carrier>(number: c_int) -> Result<Arc<Key<Functions>>> {
    KEYS.find(number).filter(|key| key.callbacks.mark == T::MARK).ok_or_else(|| {
        let cause = format!("{number} is not a key that the program made for {}", T::NOUN);
        coded(MPI_ERR_KEYVAL, cause)
    })
}

pub(crate) fn create_keyval<T: Carrier>(
    copy: Copier,
    delete: Option<Callback<DeleteFunction>>,
    out: Out<c_int>,
    state: Address,
) -> Result<()> {
    out.set(MPI_KEYVAL_INVALID);
    out.give(KEYS.create(Functions {
        mark: T::MARK,
        copy,
        delete,
        state,
        proxies: OnceLock::new(),
    })?)
}

pub(crate) fn free_keyval<T: Carrier>(number: Out<c_int>) -> Result<()> {
    KEYS.free(key::<T>(number.get())?);
    number.give(MPI_KEYVAL_INVALID)
}
