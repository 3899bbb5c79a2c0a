//! The thread that keeps sent messages moving on the network while the program makes no call.
//!
//! A second thread slows the process's locks and system calls (row tcp/latency/8). So it starts
//! only when a call leaves something unsent, and ends when it has been idle for a while.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::helper::{join_helper, spawn_without_signals};
use crate::sync::Helper;

/// A coalesced packet leaves within about this long.
const DELAY: Duration = Duration::from_micros(500);
/// A program whose bursts are further apart starts the thread again for each.
const IDLE_LIMIT: Duration = Duration::from_millis(50);

pub(crate) struct Timer {
    /// Always true in an engine that has no timer.
    is_armed: AtomicBool,
    is_stopped: AtomicBool,
    worker: Mutex<Worker>,
}

#[derive(Default)]
struct Worker {
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    /// Present while the timer is armed. An idle one leaves the program its single-thread paths.
    helper: Option<Helper>,
}

impl Timer {
    pub(crate) fn new(exists: bool) -> Self {
        Self { is_armed: (!exists).into(), is_stopped: false.into(), worker: Mutex::default() }
    }

    /// Has `expire` called once, after the delay. Every call passes the same work.
    pub(crate) fn arm(&'static self, expire: impl Fn() + Send + 'static) -> std::io::Result<()> {
        if self.is_armed.load(SeqCst) {
            return Ok(());
        }
        let mut worker = self.worker();
        if self.is_armed.swap(true, SeqCst) || self.is_stopped.load(Acquire) {
            return Ok(());
        }
        let helper = Some(Helper::new());
        if worker.is_running {
            worker.helper = helper;
            worker.thread.iter().for_each(|it| it.thread().unpark());
            return Ok(());
        }
        worker.thread.take().into_iter().for_each(join_helper);
        let thread = spawn_without_signals("swath-timer", move || self.run(expire))
            .inspect_err(|_| self.is_armed.store(false, SeqCst))?; // the next call tries again
        *worker = Worker { thread: Some(thread), is_running: true, helper };
        Ok(())
    }

    fn run(&self, expire: impl Fn()) {
        while !self.is_stopped.load(Acquire) && self.keeps_running() {
            thread::sleep(DELAY);
            let helper = self.disarm();
            fence(SeqCst); // on Arm, an acquiring load in `expire` could otherwise pass that store
            expire();
            drop(helper);
            self.park();
        }
    }

    fn worker(&self) -> MutexGuard<'_, Worker> {
        self.worker.lock().expect("not poisoned")
    }

    fn disarm(&self) -> Option<Helper> {
        let mut worker = self.worker();
        self.is_armed.store(false, SeqCst);
        worker.helper.take()
    }

    /// Until it is armed or stopped, or has been idle for long enough.
    fn park(&self) {
        let began = Instant::now();
        while !self.is_armed.load(SeqCst)
            && !self.is_stopped.load(Acquire)
            && let Some(left) = IDLE_LIMIT.checked_sub(began.elapsed())
        {
            thread::park_timeout(left);
        }
    }

    /// Whoever arms the timer takes the lock, so it is either seen here or starts a thread.
    fn keeps_running(&self) -> bool {
        let mut worker = self.worker();
        worker.is_running = self.is_armed.load(SeqCst);
        worker.is_running
    }

    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        let thread = self.worker().thread.take();
        thread.into_iter().for_each(join_helper);
        self.worker().helper = None;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_thread_counts_as_a_helper_only_until_it_has_expired() {
        let timer = &*Box::leak(Box::new(Timer::new(true)));
        let (sender, receiver) = std::sync::mpsc::sync_channel(0);
        timer.arm(move || (0..2).for_each(|_| sender.send(Helper::count()).unwrap())).unwrap();
        assert!(receiver.recv().unwrap() > 0);
        // The thread cannot end while this is held.
        let worker = timer.worker();
        receiver.recv().unwrap();
        while Helper::count() > 0 {
            thread::yield_now();
        }
        assert!(worker.is_running);
    }
}
