//! Handles, and the objects that they name.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, ops::Deref};

use swath::{Error, Result};

use super::{FromC, Table, coded, lock};
use crate::constants::OTHER_ABI;

/// Most handles are an `int` in the MPICH ABI, and all are pointers in the standard one.
#[cfg(mpich)]
pub(crate) type Bits = u32;
#[cfg(not(mpich))]
pub(crate) type Bits = u64;

/// What a handle can name.
pub(crate) trait Kind: Sized + 'static {
    /// The handle as C holds it. Every valid one fits 32 bits.
    type Bits: Copy + Eq + From<u32> + Into<u64> + Send + Sync;
}

#[repr(transparent)]
pub(crate) struct Handle<T: Kind>(pub(crate) T::Bits);

impl<T: Kind> Handle<T> {
    #[inline]
    pub(crate) fn new(bits: u32) -> Self {
        Self(bits.into())
    }

    #[inline]
    pub(crate) fn bits(self) -> u64 {
        self.0.into()
    }

    /// What to say if this is a constant of the other ABI, which may have passed only 32 bits.
    #[cold]
    pub(crate) fn of_other_abi(self, name: &str) -> Option<String> {
        let (_, constant) = OTHER_ABI.iter().find(|(bits, _)| *bits == self.bits() as u32)?;
        let (theirs, ours) =
            if cfg!(mpich) { ("standard", "MPICH") } else { ("MPICH", "standard") };
        Some(format!(
            "{name} is {constant} of the {theirs} ABI, but the library in use has the {ours} ABI. \
             To link with code that was built for MPICH, build all the rest with `mpicc -abi=mpich`"
        ))
    }
}

impl<T: Kind> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Kind> Copy for Handle<T> {}

impl<T: Kind> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: Kind> fmt::Display for Handle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.bits())
    }
}

/// A kind whose objects live in a [`Table`].
pub(crate) trait Object: Kind + Send + Sync {
    /// As in "is not a communicator".
    const NOUN: &str;
    /// The error class of an invalid handle.
    const CLASS: c_int;
    const NULL: Handle<Self>;
    /// The top byte of the handles. Each kind has its own from 0x70 to 0x7f, where neither ABI has
    /// a constant and no request falls.
    const MARK: u8;

    fn table() -> &'static Table<Self>;
}

/// Makes a type an [`Object`], with a table of its own.
macro_rules! object {
    ($type:ty as $bits:ty, $mark:literal, $noun:literal, $class:expr, $null:expr) => {
        impl $crate::boundary::Kind for $type {
            type Bits = $bits;
        }

        impl $crate::boundary::Object for $type {
            const NOUN: &str = $noun;
            const CLASS: std::ffi::c_int = $class;
            const NULL: $crate::boundary::Handle<Self> = $null;
            const MARK: u8 = $mark;

            #[inline]
            fn table() -> &'static $crate::boundary::Table<Self> {
                static TABLE: $crate::boundary::Table<$type> = $crate::boundary::Table::new();
                &TABLE
            }
        }
    };
}
pub(crate) use object;

impl<T: Object> Handle<T> {
    /// The object, which lasts until the handle is freed. `name` is the parameter's.
    #[inline]
    pub(crate) fn get(self, name: &'static str) -> Result<&'static T> {
        T::table().get(self).ok_or_else(|| self.invalid(name))
    }

    pub(crate) fn is_predefined(self) -> bool {
        self.bits() >> 24 != T::MARK.into()
    }

    /// The object of a handle that the program may free.
    pub(crate) fn freeable(self, name: &'static str) -> Result<&'static T> {
        let object = self.get(name)?;
        if self.is_predefined() {
            return Err(coded(T::CLASS, format!("{name} is predefined, and cannot be freed")));
        }
        Ok(object)
    }

    /// Gives up one reference, and returns the null handle to put in this one's place.
    pub(crate) fn release(self) -> Self {
        if !self.is_predefined() {
            T::table().release(self);
        }
        T::NULL
    }

    /// Keeps the handle valid even if the program frees it.
    pub(crate) fn hold(self, name: &'static str) -> Result<Held<T>> {
        let object = T::table().retain(self).ok_or_else(|| self.invalid(name))?;
        Ok(Held { handle: self, object })
    }

    #[cold]
    fn invalid(self, name: &str) -> Error {
        let noun = T::NOUN;
        let cause = match self {
            _ if self == T::NULL => format!("{name} is the null handle, not {noun}"),
            _ if let Some(cause) = self.of_other_abi(name) => cause,
            _ if self.is_predefined() => format!("{name} is {self}, which is not {noun}"),
            _ => format!("{name} is {self}, {noun} that has been freed"),
        };
        coded(T::CLASS, cause)
    }
}

impl<T: Object> FromC<Handle<T>> for &'static T {
    #[inline]
    unsafe fn from_c(handle: Handle<T>, name: &'static str) -> Result<Self> {
        handle.get(name)
    }
}

/// Where the null handle is allowed.
impl<T: Object> FromC<Handle<T>> for Option<&'static T> {
    unsafe fn from_c(handle: Handle<T>, name: &'static str) -> Result<Self> {
        (handle != T::NULL).then(|| handle.get(name)).transpose()
    }
}

/// Where the body decides whether the argument matters.
impl<T: Kind> FromC<Self> for Handle<T> {
    #[inline]
    unsafe fn from_c(handle: Self, _: &'static str) -> Result<Self> {
        Ok(handle)
    }
}

/// A reference to a handle that the library itself has.
pub(crate) struct Held<T: Object> {
    pub(crate) handle: Handle<T>,
    object: Arc<T>,
}

impl<T: Object> Held<T> {
    /// Adds a reference to the handle, for the program to free.
    pub(crate) fn share(&self) -> Handle<T> {
        T::table().retain(self.handle);
        self.handle
    }
}

impl<T: Object> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self { handle: self.share(), object: self.object.clone() }
    }
}

impl<T: Object> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Object> Drop for Held<T> {
    fn drop(&mut self) {
        self.handle.release();
    }
}

/// One handle for every call that asks for the same object, until the program has freed them all.
/// A program that asks again and again, and never frees, then uses nothing up.
pub(crate) struct Shared<T: Object>(Mutex<Option<(Handle<T>, Weak<T>)>>);

impl<T: Object> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Object> Shared<T> {
    pub(crate) fn handle(&self, make: impl FnOnce() -> T) -> Result<Handle<T>> {
        let mut last = lock(&self.0);
        // A freed handle may by now name another object.
        if let Some((handle, object)) = &*last
            && let Ok(held) = handle.hold("")
            && Arc::as_ptr(&held.object) == object.as_ptr()
        {
            return Ok(held.share());
        }
        let handle = T::table().insert(make())?;
        *last = Some((handle, Arc::downgrade(&handle.hold("")?.object)));
        Ok(handle)
    }
}
