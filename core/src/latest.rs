//! A static that each start-up fills anew.

use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Like a `OnceLock`, but it can be set again. Earlier values are never dropped.
pub(crate) struct Latest<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> Latest<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: `set` leaks each value, and publishes it with release.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn set(&self, value: T) -> &'static T {
        let value: &'static T = Box::leak(Box::new(value));
        self.0.store(std::ptr::from_ref(value).cast_mut(), Release);
        value
    }
}
