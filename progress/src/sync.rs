//! The atomics of the lock-free code, which skip the locked instruction while only one thread
//! can reach the engine. The values in memory are the same either way, so a second thread may
//! appear at any point between two operations.

use std::ops::Deref;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

#[cfg(all(test, loom))]
pub(crate) use {
    crate::models::futex,
    loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence},
};
#[cfg(not(all(test, loom)))]
pub(crate) use {
    rustix::thread::futex,
    std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence},
};

static NO: AtomicU8 = AtomicU8::new(0);
static YES: AtomicU8 = AtomicU8::new(1);
static IS_ALONE: AtomicPtr<AtomicU8> = AtomicPtr::new((&raw const NO).cast_mut());
static IS_PROMISED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
static HELPERS: AtomicUsize = AtomicUsize::new(0);

/// Whether no other thread can be inside the engine.
#[inline(always)]
pub fn is_alone() -> bool {
    // SAFETY: the pointer always leads to a static byte, ours or the C library's.
    unsafe { (*IS_ALONE.load(Relaxed)).load(Relaxed) != 0 }
}

/// Whether no other thread of the program can be inside a call. One of the library's may be.
#[inline(always)]
pub fn is_only_caller() -> bool {
    is_alone() || IS_PROMISED.load(Relaxed)
}

/// One look at [`is_alone`], for a run of updates in which nothing can start a thread.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Threads {
    pub(crate) is_one: bool,
}

impl Threads {
    #[inline(always)]
    pub(crate) fn now() -> Self {
        Self { is_one: is_alone() }
    }

    /// `None` unless the caller is alone.
    #[inline(always)]
    pub(crate) fn one() -> Option<Self> {
        is_alone().then_some(Self { is_one: true })
    }
}

/// Takes the single-thread paths for as long as the C library says that the process has one thread.
pub fn detect_threads() {
    IS_PROMISED.store(false, Relaxed);
    // SAFETY: the name ends in a nul. The symbol is a byte, which glibc clears before it starts
    // the process's second thread.
    let flag = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()) };
    IS_ALONE.store(if flag.is_null() { (&raw const NO).cast_mut() } else { flag.cast() }, Relaxed);
}

/// Takes the single-thread paths whenever no [`Helper`] exists, whatever other threads there are.
///
/// # Safety
/// Until [`detect_threads`], calls on one engine never overlap, and are ordered between threads.
pub unsafe fn promise_one_thread() {
    IS_PROMISED.store(true, Relaxed);
    resume_promise();
}

/// Stands for a thread of the library's own that may enter the engine.
pub(crate) struct Helper(());

impl Helper {
    /// Call it before starting the thread.
    pub(crate) fn new() -> Self {
        HELPERS.fetch_add(1, Relaxed);
        IS_ALONE.store((&raw const NO).cast_mut(), Relaxed);
        Self(())
    }

    #[cfg(all(test, not(loom)))]
    pub(crate) fn count() -> usize {
        HELPERS.load(Acquire)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        HELPERS.fetch_sub(1, Release);
    }
}

/// Returns to the single-thread paths, if they were promised and the last helper has ended. Only
/// the program's thread can see that, and it then acquires all that the helpers did.
#[inline(always)]
pub(crate) fn resume_promise() {
    if IS_PROMISED.load(Relaxed) && HELPERS.load(Acquire) == 0 {
        IS_ALONE.store((&raw const YES).cast_mut(), Relaxed);
    }
}

macro_rules! word {
    ($name:ident, $atomic:ident, $value:ty) => {
        /// An atomic whose updates are plain loads and stores while [`is_alone`].
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub(crate) struct $name($atomic);

        impl $name {
            /// Replaces the value by `change` of it, unless that is `None`, and returns the old
            /// one. `change` may run more than once.
            #[inline(always)]
            pub(crate) fn update(
                &self,
                order: Ordering,
                change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.update_for(Threads::now(), order, change)
            }

            #[inline(always)]
            pub(crate) fn update_for(
                &self,
                threads: Threads,
                order: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                if !threads.is_one {
                    let old = self.0.fetch_update(order, Acquire, change);
                    // Loom gives sequential consistency to fences only.
                    if cfg!(loom) && order == Ordering::SeqCst && old.is_ok() {
                        fence(order);
                    }
                    return old;
                }
                let old = self.0.load(Relaxed);
                self.0.store(change(old).ok_or(old)?, Relaxed);
                Ok(old)
            }
        }

        impl Deref for $name {
            type Target = $atomic;

            #[inline(always)]
            fn deref(&self) -> &$atomic {
                &self.0
            }
        }
    };
}

word!(Word32, AtomicU32, u32);
word!(Word64, AtomicU64, u64);
