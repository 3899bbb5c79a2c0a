//! From a buffer of some type to the packed bytes that a message carries, and back.

use super::description::Type;
use crate::error::{Error, ErrorClass, Result};
use crate::region::Region;

impl Type {
    /// `count` of this type at `base`, which may be null (`MPI_BOTTOM`).
    ///
    /// # Safety
    /// Whenever the region or a clone is read or written, the bytes that the type selects must be
    /// valid for that access, and no other access may conflict with it.
    #[inline]
    pub unsafe fn region(&self, base: *mut u8, count: usize) -> Result<Region> {
        let length = self.packed_size(count)?;
        // SAFETY: the caller's promise; a dense type selects the `length` bytes at `base`.
        unsafe {
            match self.is_dense() {
                true => Ok(Region::contiguous(base, length)),
                false => self.sparse_region(base, count, length),
            }
        }
    }

    unsafe fn sparse_region(&self, base: *mut u8, count: usize, length: usize) -> Result<Region> {
        if self.span(count)?.is_empty() {
            return Ok(Region::EMPTY);
        }
        let adjacent = count == 1 || self.extent() == self.size() as isize;
        // SAFETY: the caller's promise; both regions select the same bytes as the type.
        Ok(unsafe {
            match self.placement().shape.as_run() {
                Some(start) if adjacent && self.clamp().is_none() => {
                    Region::contiguous(base.wrapping_offset(start), length)
                }
                _ => Region::mapped(base, length, self.mapping().clone()),
            }
        })
    }

    /// Packs `count` at `base` into the start of `into`, and returns the bytes written.
    ///
    /// # Safety
    /// The bytes that the type selects must be readable, and lie outside `into`.
    pub unsafe fn pack(&self, base: *const u8, count: usize, into: &mut [u8]) -> Result<usize> {
        // SAFETY: the caller's promise; the region is only read.
        let region = unsafe { self.region(base.cast_mut(), count)? };
        check_room(region.len(), into.len())?;
        region.read(0, &mut into[..region.len()]);
        Ok(region.len())
    }

    /// Unpacks `count` to `base` from the start of `from`, and returns the bytes read.
    ///
    /// # Safety
    /// The bytes that the type selects must be writable, and lie outside `from`.
    pub unsafe fn unpack(&self, base: *mut u8, count: usize, from: &[u8]) -> Result<usize> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.region(base, count)? };
        check_room(region.len(), from.len())?;
        region.write(0, &from[..region.len()]);
        Ok(region.len())
    }
}

pub(super) fn check_room(needed: usize, left: usize) -> Result<()> {
    if needed > left {
        let cause = format!("the data packs to {needed} bytes, but the buffer has {left} left");
        return Err(Error::new(ErrorClass::Truncate, cause));
    }
    Ok(())
}
