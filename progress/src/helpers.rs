//! Starting the engine's own threads, and the one that polls for the program.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::thread::{self, JoinHandle};

use crate::Engine;

/// Starts a thread that takes none of the program's signals.
pub fn spawn_helper(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    crate::detect_threads();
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
pub(crate) fn dismiss(helper: JoinHandle<()>) {
    if helper.thread().id() != thread::current().id() {
        helper.thread().unpark();
        let _ = helper.join();
    }
}

#[derive(Default)]
pub(crate) struct ProgressThread {
    is_started: AtomicBool,
    is_stopped: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl ProgressThread {
    pub(crate) fn stop(&self, engine: &Engine) {
        self.is_stopped.store(true, SeqCst);
        engine.wake_waiters();
        let thread = self.thread.lock().expect("not poisoned").take();
        thread.into_iter().for_each(dismiss);
    }
}

impl Engine {
    /// Starts, unless it runs already, a thread that calls `place` and then polls, sleeping when
    /// idle, until the engine closes.
    #[inline]
    pub fn start_progress_thread(
        &'static self,
        place: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<()> {
        let ProgressThread { is_started, is_stopped, thread } = &self.progress_thread;
        if is_started.load(Relaxed) || is_started.swap(true, Relaxed) {
            return Ok(());
        }
        let work = move || {
            place();
            let mut waiter = self.waiter();
            while !is_stopped.load(Acquire) {
                waiter.stand_in();
            }
        };
        let spawned = spawn_helper("swath-progress", work);
        let spawned = spawned.inspect_err(|_| is_started.store(false, Relaxed))?;
        *thread.lock().expect("not poisoned") = Some(spawned);
        Ok(())
    }
}
