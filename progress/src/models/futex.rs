//! The kernel's futex, as the model checker needs it. No wait times out, so a lost wake-up is a
//! deadlock, which the checker reports.

use std::sync::atomic::Ordering::Relaxed;

use loom::sync::{Condvar, Mutex};
pub(crate) use rustix::thread::futex::{Flags, Timespec};

use crate::sync::AtomicU32;

loom::lazy_static! {
    static ref QUEUE: (Mutex<()>, Condvar) = Default::default();
}

/// Making the queue orders the threads that use it, so a model does that before it starts any.
pub(super) fn prepare() {
    let _ = &*QUEUE;
}

pub(crate) fn wait(word: &AtomicU32, _: Flags, expected: u32, _: Option<&Timespec>) {
    let guard = QUEUE.0.lock().unwrap();
    if word.load(Relaxed) == expected {
        drop(QUEUE.1.wait(guard));
    }
}

pub(crate) fn wake(_: &AtomicU32, _: Flags, _: u32) {
    let _guard = QUEUE.0.lock().unwrap();
    QUEUE.1.notify_all();
}
