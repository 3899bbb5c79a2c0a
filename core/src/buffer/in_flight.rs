//! How a request holds its buffer.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};

/// A buffer whose elements the engine may be using. Moving a `Box` or a `&mut` asserts that nothing
/// else uses its target, and moving this does not. So a buffer goes in before its region is taken.
pub(crate) struct InFlight<B>(MaybeUninit<B>);

impl<B> InFlight<B> {
    #[inline(always)]
    pub(crate) fn new(buffer: B) -> Self {
        Self(MaybeUninit::new(buffer))
    }

    #[inline(always)]
    pub(crate) fn into_inner(self) -> B {
        // SAFETY: it is initialised, and will not drop.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<B> Deref for InFlight<B> {
    type Target = B;

    #[inline(always)]
    fn deref(&self) -> &B {
        // SAFETY: it is initialised until it drops.
        unsafe { self.0.assume_init_ref() }
    }
}

impl<B> DerefMut for InFlight<B> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut B {
        // SAFETY: as above.
        unsafe { self.0.assume_init_mut() }
    }
}

impl<B> Drop for InFlight<B> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { self.0.assume_init_drop() }
    }
}
