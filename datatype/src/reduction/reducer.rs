//! Runs an operation over buffers in a datatype's memory layout, leaving the gaps alone.

use std::{cell::Cell, fmt, sync::Arc};

use crate::error::{Error, ErrorClass, Result};
use crate::merge::{Kernel, Merge};
use crate::region::Region;
use crate::types::Type;

/// Sets `inout = input op inout` for a count of the datatype that it was bound to.
pub(super) type UserFunction = dyn Fn(*const u8, *mut u8, usize) + Send + Sync;

/// Like a `Kernel`, on one Rust element type.
pub(super) type ElementFunction = dyn Fn(*const u8, *const u8, *mut u8, usize) + Send + Sync;

/// The bytes of each input gathered at a time from a type with gaps; they stay in the cache.
const STAGING_BYTES: usize = 8192;

/// Suits any C type.
const ALIGNMENT: usize = 64;

thread_local! {
    /// The thread's last staging memory, kept so that a repeated reduction need not allocate.
    static KEPT_STAGING: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// An operation and a datatype that go together.
#[derive(Clone)]
pub struct Reducer {
    method: Method,
    datatype: Type,
    commutative: bool,
}

#[derive(Clone)]
pub(super) enum Method {
    /// The datatype is an array of this many units.
    Direct(Loop, usize),
    /// The datatype's units must be gathered into an array first.
    Staged(Loop, Type),
    User(Arc<UserFunction>),
    /// The datatype is empty.
    Nothing,
}

/// A loop over arrays of some unit: a predefined type or a Rust element.
#[derive(Clone)]
pub(super) enum Loop {
    Kernel(Kernel),
    Closure(Arc<ElementFunction>),
}

impl Method {
    /// Runs `body` on each `unit` of `datatype`, which is built of nothing else.
    #[inline]
    pub(super) fn each(body: Loop, unit: Type, datatype: &Type) -> Self {
        if datatype.size() == 0 {
            Self::Nothing
        } else if datatype.is_clone_of(&unit) && unit.clamp().is_none() {
            // Staging makes booleans valid, however they came to be in the operands.
            Self::Direct(body, 1)
        } else if datatype.is_dense() && unit.is_dense() {
            Self::Direct(body, datatype.size() / unit.size())
        } else {
            Self::Staged(body, unit)
        }
    }
}

impl Loop {
    #[inline]
    unsafe fn run(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        match self {
            // SAFETY: the caller keeps the contract of `Kernel`.
            Self::Kernel(kernel) => unsafe { kernel(left, right, out, count) },
            Self::Closure(closure) => closure(left, right, out, count),
        }
    }
}

impl Reducer {
    #[inline]
    pub(super) fn new(method: Method, datatype: Type, commutative: bool) -> Self {
        Self { method, datatype, commutative }
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// Whether [`Reducer::combine`] needs temporary memory if `out` is its left operand.
    pub fn overwrites_right(&self) -> bool {
        matches!(self.method, Method::User(_))
    }

    /// The kernel and the size of its elements, if the reduction can be done by a [`Merge`].
    pub fn as_kernel(&self) -> Option<(Kernel, usize)> {
        let Method::Direct(Loop::Kernel(kernel), units) = self.method else { return None };
        let unit = self.datatype.size() / units;
        (self.datatype.is_dense() && Merge::GRAIN.is_multiple_of(unit)).then_some((kernel, unit))
    }

    /// Sets `inout = input op inout`, also if the two overlap.
    ///
    /// # Safety
    /// Each buffer must hold `count` of the datatype, aligned or not. `inout` must be writable.
    pub unsafe fn apply(&self, input: *const u8, inout: *mut u8, count: usize) -> Result<()> {
        let overlaps = input.addr().abs_diff(inout.addr()) < self.datatype.span(count)?.len();
        // SAFETY: the caller's promise, and the input that is used lies apart from `inout`.
        unsafe {
            let copy = overlaps.then(|| self.duplicate(input, count)).transpose()?;
            self.combine(copy.as_ref().map_or(input, |(_, base)| *base), inout, inout, count)
        }
    }

    /// Sets `out = left op right`. It fails only for want of temporary memory.
    ///
    /// # Safety
    /// Each buffer must hold `count` of the datatype, aligned or not. `out` must be writable, and
    /// may equal either input but not overlap one otherwise.
    #[inline]
    pub unsafe fn combine(
        &self,
        left: *const u8,
        right: *const u8,
        out: *mut u8,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.method {
                Method::Direct(body, units) => {
                    body.run(left, right, out, count * units);
                    Ok(())
                }
                _ if count == 0 => Ok(()),
                Method::Staged(body, unit) => self.staged(body, unit, [left, right, out], count),
                Method::User(function) => self.user(&**function, left, right, out, count),
                Method::Nothing => Ok(()),
            }
        }
    }

    unsafe fn staged(
        &self,
        body: &Loop,
        unit: &Type,
        buffers: [*const u8; 3],
        count: usize,
    ) -> Result<()> {
        // SAFETY: the promise made to `combine`; only `out` is written.
        let [left, right, out] = buffers.map(|base| unsafe { self.region(base, count) });
        let (left, right, out) = (left?, right?, out?);
        let (units, extent) = (out.len() / unit.size(), unit.extent().unsigned_abs());
        let batch = (STAGING_BYTES / extent).clamp(1, units);
        let staged_bytes = batch * (2 * extent + unit.size());
        let mut staging = KEPT_STAGING.try_with(Cell::take).unwrap_or_default();
        if staging.capacity() < staged_bytes {
            staging = reserve(staged_bytes)?;
        }
        staging.resize(staged_bytes, 0);
        let (arrays, packed) = staging.split_at_mut(2 * batch * extent);
        let first = arrays.as_mut_ptr();
        let second = first.wrapping_add(batch * extent);
        for done in (0..units).step_by(batch) {
            let (count, offset) = (batch.min(units - done), done * unit.size());
            let packed = &mut packed[..count * unit.size()];
            // SAFETY: each array has room for `batch` units.
            let (gathered, result) =
                unsafe { (unit.region(first, count)?, unit.region(second, count)?) };
            for (input, array) in [(&left, &gathered), (&right, &result)] {
                input.read(offset, packed);
                array.write(0, packed);
            }
            // SAFETY: both arrays now hold `count` units.
            unsafe { body.run(first, second, second, count) };
            result.read(0, packed);
            out.write(offset, packed);
        }
        _ = KEPT_STAGING.try_with(|kept| kept.set(staging));
        Ok(())
    }

    /// A user's function overwrites its right operand, so it is given a copy unless that is `out`.
    unsafe fn user(
        &self,
        function: &UserFunction,
        left: *const u8,
        right: *const u8,
        out: *mut u8,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the promise made to `combine`; only `out` and the duplicate are written.
        unsafe {
            if left == out {
                let (_memory, result) = self.duplicate(right, count)?;
                function(left, result, count);
                return self.copy(result, out, count);
            }
            if right != out {
                self.copy(right, out, count)?;
            }
        }
        function(left, out, count);
        Ok(())
    }

    /// A copy of a buffer in the same layout and alignment: its memory, and its base address.
    unsafe fn duplicate(&self, original: *const u8, count: usize) -> Result<(Vec<u8>, *mut u8)> {
        let span = self.datatype.scratch_span(count)?;
        let mut memory = reserve(span.len() + ALIGNMENT)?;
        let base = memory.as_mut_ptr().wrapping_offset(span.start.wrapping_neg());
        let base = base.wrapping_add(original.addr().wrapping_sub(base.addr()) % ALIGNMENT);
        // SAFETY: the caller vouches for the original, and the span from `base` lies in `memory`.
        unsafe { self.copy(original, base, count) }?;
        Ok((memory, base))
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, count: usize) -> Result<()> {
        // SAFETY: the caller vouches for both buffers.
        unsafe { self.region(from, count)?.copy_to(&self.region(to, count)?) };
        Ok(())
    }

    unsafe fn region(&self, base: *const u8, count: usize) -> Result<Region> {
        // SAFETY: the caller keeps the promise that a region needs.
        unsafe { self.datatype.region(base.cast_mut(), count) }
    }
}

fn reserve(bytes: usize) -> Result<Vec<u8>> {
    let mut memory = Vec::new();
    memory.try_reserve_exact(bytes).map_err(|_| {
        let cause = format!("no memory for a reduction's {bytes} temporary bytes");
        Error::new(ErrorClass::NoMemory, cause)
    })?;
    Ok(memory)
}

impl fmt::Debug for Reducer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reducer").finish_non_exhaustive()
    }
}
