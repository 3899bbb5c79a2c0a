//! Mutual exclusion that spares a program with one thread the locked instruction.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    /// False if it was set already.
    #[inline(always)]
    pub(super) fn try_set(&self) -> bool {
        if swath_progress::is_alone() {
            let was_set = self.0.load(Relaxed);
            self.0.store(true, Relaxed);
            return !was_set;
        }
        // Pairs with the release in `clear`.
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    pub(super) fn clear(&self) {
        self.0.store(false, Release);
    }
}

/// For a value that threads seldom contend for, and then only for a moment.
#[derive(Default)]
pub(super) struct Lock<T> {
    is_held: Flag,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the one guard reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self { is_held: Flag::default(), value: value.into() }
    }

    #[inline(always)]
    pub(super) fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.is_held.try_set().then(|| Guard(self))
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        while !self.is_held.try_set() {
            std::thread::yield_now();
        }
        Guard(self)
    }
}

pub(super) struct Guard<'a, T>(&'a Lock<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the one guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_held.clear();
    }
}
