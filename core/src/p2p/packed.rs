//! A copy of a message, for a send that cannot use the program's buffer.

use swath_progress::Region;

use crate::Result;
use crate::buffer::zeroed;

/// A copy of the data of a send.
pub(super) struct Packed(Vec<u8>);

impl Packed {
    pub(super) fn of(region: &Region) -> Result<Self> {
        let mut bytes = zeroed(region.len())?;
        region.read(0, &mut bytes);
        Ok(Self(bytes))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// # Safety
    /// The region is only read, and only while the copy lives. The copy may move.
    pub(super) unsafe fn region(&self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { Region::contiguous(self.0.as_ptr().cast_mut(), self.0.len()) }
    }
}
