//! Starting and ending the library's own threads.

use std::thread::{self, JoinHandle};

use crate::sync::Helper;

/// Starts a thread that may enter the engine for as long as it lives.
pub fn spawn_helper(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    let helper = Helper::new();
    spawn_without_signals(name, move || {
        work();
        drop(helper);
    })
}

/// Starts a thread that takes none of the program's signals. It needs a [`Helper`] to enter the engine.
pub(super) fn spawn_without_signals(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    // SAFETY: both sets are written before they are read, and the mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}

/// Waits for a helper that has been told to stop, unless that is the caller.
pub(crate) fn join_helper(helper: JoinHandle<()>) {
    if helper.thread().id() != thread::current().id() {
        helper.thread().unpark();
        let _ = helper.join();
    }
}
