//! The packed bytes of a buffer, for a program that builds its own messages.

use super::{Buffer, BufferMut, readable, writable};
use crate::error::{Error, ErrorClass, Result};

/// Appends to `bytes` what a message of `data` would carry: its elements, with no padding or gaps.
///
/// ```
/// let mut bytes = Vec::new();
/// swath::pack(&3_u32, &mut bytes)?;
/// swath::pack(&[0.5, 1.5, 2.5], &mut bytes)?;
///
/// let (mut rest, mut length) = (&bytes[..], 0_u32);
/// swath::unpack(&mut rest, &mut length)?;
/// let mut values = vec![0.0; length as usize];
/// swath::unpack(&mut rest, &mut values)?;
/// assert_eq!((values, rest.len()), (vec![0.5, 1.5, 2.5], 0));
/// # Ok::<(), swath::Error>(())
/// ```
pub fn pack(data: &(impl Buffer + ?Sized), bytes: &mut Vec<u8>) -> Result<()> {
    // SAFETY: the region is read within this call.
    let region = unsafe { readable(data) }.map_err(|error| error.in_call("pack"))?;
    let (start, length) = (bytes.len(), region.len());
    bytes.try_reserve(length).map_err(|_| {
        let cause = format!("there is no memory for {length} more packed bytes");
        Error::new(ErrorClass::NoMemory, cause).in_call("pack")
    })?;
    bytes.resize(start + length, 0);
    region.read(0, &mut bytes[start..]);
    Ok(())
}

/// Fills `into` from the start of `bytes`, and leaves the rest in `bytes`. See [`pack`].
///
/// # Errors
/// [`ErrorClass::Truncate`] if there are too few bytes. Nothing has changed then.
pub fn unpack(bytes: &mut &[u8], into: &mut (impl BufferMut + ?Sized)) -> Result<()> {
    // SAFETY: the region is written within this call.
    let region = unsafe { writable(into) }.map_err(|error| error.in_call("unpack"))?;
    let (needed, left) = (region.len(), bytes.len());
    let taken = bytes.split_off(..needed).ok_or_else(|| {
        let cause = format!("the buffer takes {needed} packed bytes, but {left} are left");
        Error::new(ErrorClass::Truncate, cause).in_call("unpack")
    })?;
    region.write(0, taken);
    Ok(())
}
