//! A rank's last words. Hydra ends a job as soon as it reads an abort, and drops what is still in
//! the ranks' pipes, so an aborting rank first waits for its own to empty.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};
use rustix::io::ioctl_fionread;
use rustix::stdio::{stderr, stdout};

/// A reader that has stalled delays the end of the job by this much.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) fn let_launcher_read() {
    let began = Instant::now();
    while [stdout(), stderr()].into_iter().any(is_unread) && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Only for a pipe does the kernel's count mean bytes that were written here and not yet read.
fn is_unread(stream: BorrowedFd) -> bool {
    fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
        && ioctl_fionread(stream).is_ok_and(|bytes| bytes > 0)
}
