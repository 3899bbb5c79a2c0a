//! The engine's own threads, each started on first need: the timer that sends held packets, and
//! the progress thread.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use crate::Engine;

/// A held packet leaves within about this long, with no further call by the program.
const HOLD_LIMIT: Duration = Duration::from_micros(500);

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

pub(crate) struct Helpers {
    /// Always true in an engine that has no timer.
    is_timer_armed: AtomicBool,
    timer: OnceLock<Option<Thread>>,
    has_progress_thread: AtomicBool,
    is_closing: AtomicBool,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Helpers {
    pub(crate) fn new(has_timer: bool) -> Self {
        Self {
            is_timer_armed: AtomicBool::new(!has_timer),
            timer: OnceLock::new(),
            has_progress_thread: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            threads: Mutex::default(),
        }
    }

    fn start(&self, name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
        let spawned = spawn_helper(name, work)?;
        let thread = spawned.thread().clone();
        self.threads.lock().expect("not poisoned").push(spawned);
        Ok(thread)
    }

    /// After letting go of a lane that holds a packet.
    pub(crate) fn arm_timer(&'static self, engine: &'static Engine) {
        if self.is_timer_armed.load(SeqCst) || self.is_timer_armed.swap(true, SeqCst) {
            return;
        }
        let timer = self.timer.get_or_init(|| {
            let warn =
                |cause| format!("held sends will wait for the next call: no thread: {cause}");
            let started = self.start("swath-timer", move || self.run_timer(engine));
            started.map_err(|cause| engine.shared.surroundings.warn(&warn(cause))).ok()
        });
        timer.iter().for_each(Thread::unpark);
    }

    /// Leaves wakers to the program's own threads, which may have asked to be the only ones.
    fn run_timer(&self, engine: &Engine) {
        while !self.is_closing.load(Acquire) {
            thread::sleep(HOLD_LIMIT);
            self.is_timer_armed.store(false, SeqCst);
            fence(SeqCst); // on Arm, the gate's acquiring load could otherwise pass that store
            // A lane that is owned, or still holds a packet, arms the timer again as it is let go.
            for mut turn in engine.lanes().filter_map(|lane| lane.try_enter()) {
                if turn.is_holding() {
                    turn.poll(None);
                }
            }
            thread::park();
        }
    }

    pub(crate) fn stop(&self, engine: &Engine) {
        self.is_closing.store(true, SeqCst);
        engine.wake_waiters();
        let threads = std::mem::take(&mut *self.threads.lock().expect("not poisoned"));
        for helper in threads.into_iter().filter(|it| it.thread().id() != thread::current().id()) {
            helper.thread().unpark();
            let _ = helper.join();
        }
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
        let helpers = &self.helpers;
        if helpers.has_progress_thread.load(Relaxed)
            || helpers.has_progress_thread.swap(true, Relaxed)
        {
            return Ok(());
        }
        let work = move || {
            place();
            let mut waiter = self.waiter();
            while !helpers.is_closing.load(Acquire) {
                waiter.stand_in();
            }
        };
        let started = helpers.start("swath-progress", work).map(drop);
        started.inspect_err(|_| helpers.has_progress_thread.store(false, Relaxed))
    }
}
