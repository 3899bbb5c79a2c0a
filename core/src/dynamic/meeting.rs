//! Makes an intercommunicator of two groups whose roots have a stream between them.

use std::time::Duration;

use swath_transport::Error as TransportError;
use swath_transport::net::jobs::Stream;

use crate::communicator::creation::among;
use crate::communicator::inter;
use crate::instance::runtime::Runtime;
use crate::instance::wire_format;
use crate::{Communicator, Error, ErrorClass, Result};

/// A wait on a stream is woken at once by that stream. These bound how late it sees a message.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// Keeps this rank's messages moving while it waits for a stream, unless `check` ends the wait.
pub(super) fn progress(
    mut check: impl FnMut() -> Result<(), TransportError>,
) -> impl FnMut() -> Result<Duration, TransportError> {
    let (engine, mut sleep) = (Runtime::get().engine, SHORTEST_SLEEP);
    move || {
        check()?;
        engine.check_failures();
        sleep = match engine.poll() {
            true => Duration::ZERO,
            false => (2 * sleep).clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
        };
        Ok(sleep)
    }
}

/// Checks the arguments, and returns the communicator to use. One of a single rank is replaced, so
/// that threads may share `MPI_COMM_SELF`, as MPICH lets them.
pub(super) fn checked(local: &Communicator, root: usize) -> Result<Communicator> {
    local.check_intra()?;
    if root >= local.size() {
        let cause = format!("the root is rank {root}, but there are {} ranks", local.size());
        return Err(Error::new(ErrorClass::Root, cause));
    }
    let own = if local.size() == 1 { among(local, &local.group(), 0)? } else { None };
    Ok(own.unwrap_or_else(|| local.clone()))
}

/// Collective over `local`. Only the root calls `open`, and asks `explain` for the error of a
/// stream that fails.
pub(super) fn meet(
    local: &Communicator,
    root: usize,
    mut open: impl FnMut() -> Result<Stream>,
    explain: impl Fn(TransportError) -> Error,
) -> Result<Communicator> {
    let local = &checked(local, root)?;
    let swap = |stream: &Stream, bytes: &[u8]| {
        stream.swap(bytes, &mut progress(|| Ok(()))).map_err(&explain)
    };
    let mut open_checked = || {
        let (stream, ours) = (open()?, wire_format());
        let theirs = swap(&stream, ours.as_bytes())?;
        if theirs != ours.as_bytes() {
            let cause = format!("this job has {ours}, but the other has {}", theirs.escape_ascii());
            return Err(explain(TransportError::new(cause)));
        }
        Ok(stream)
    };
    let mut stream = None;
    inter::connect(local, root, |bytes| {
        swap(stream.get_or_insert_with(&mut open_checked).as_ref().map_err(Error::clone)?, bytes)
    })
}
