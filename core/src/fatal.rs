//! Messages on standard error, and ending the whole job. Both work before start-up too.

use std::fmt::Display;
use std::io::Write;

use crate::latest::Latest;

/// The job that this process has joined.
pub(crate) trait Member: Sync {
    fn rank(&self) -> u32;

    /// Ends every rank, with `status` as the job's.
    fn abort(&self, status: i32) -> !;
}

static MEMBER: Latest<&'static dyn Member> = Latest::new();

pub(crate) fn join(member: &'static dyn Member) {
    MEMBER.set(member);
}

/// This rank's number, once it has one, and its host.
pub(crate) fn place() -> String {
    let rank = MEMBER.get().map(|it| format!("rank {} ", it.rank())).unwrap_or_default();
    format!("{rank}on {}", swath_launch::host_name())
}

/// Prints to standard error in one piece, under this rank's number and host.
pub fn say(message: impl Display) {
    let text = format!("swath: {}: {message}\n", place());
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints `message` and ends every rank of the job.
pub fn abort(status: i32, message: impl Display) -> ! {
    let message = message.to_string();
    swath_launch::flush_output_then(move || {
        say(&message);
        match MEMBER.get() {
            Some(member) => member.abort(status),
            None => std::process::exit(status),
        }
    })
}
