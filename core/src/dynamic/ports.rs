//! Ports, and connecting and disconnecting groups that are running already.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use swath_transport::Error as TransportError;
use swath_transport::net::jobs::{Address, Port, Stream};

use super::meeting::{meet, progress};
use crate::collective::Collective;
use crate::info::Info;
use crate::instance::runtime::Runtime;
use crate::instance::settings::seconds;
use crate::{Communicator, Error, ErrorClass, Result};

/// How long a connect waits for an accept, as in MPICH, whose variable also changes it.
const USUAL_TIMEOUT: Duration = Duration::from_secs(180);
const TIMEOUT_VARIABLE: &str = "MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT";

fn ports() -> MutexGuard<'static, Vec<Arc<Port>>> {
    Runtime::get().cluster.others.ports.lock().expect("not poisoned")
}

fn port_error(cause: impl ToString) -> Error {
    Error::new(ErrorClass::Port, cause.to_string())
}

/// A name that was read from a file or typed may have spaces or a line end around it.
pub(super) fn parse_name(name: &[u8]) -> Result<Address> {
    let address = str::from_utf8(name.trim_ascii()).ok().and_then(|name| name.parse().ok());
    address
        .ok_or_else(|| port_error(format!("`{}` is not the name of a port", name.escape_ascii())))
}

fn find_own(name: &[u8]) -> Result<Arc<Port>> {
    let address = parse_name(name)?;
    let found = ports().iter().find(|port| port.address() == address).cloned();
    found.ok_or_else(|| port_error("this process has no open port of that name"))
}

/// Returns its name.
pub fn open_port() -> Result<String> {
    let port = Arc::new(Runtime::get().cluster.others.open_port(true)?);
    ports().push(port.clone());
    Ok(port.address().to_string())
}

/// Those who are waiting to be accepted get an error.
pub fn close_port(name: &[u8]) -> Result<()> {
    let port = find_own(name)?;
    ports().retain(|other| !Arc::ptr_eq(other, &port));
    Ok(())
}

/// Collective over `local`. Only the root asks `name` for one of its ports.
pub fn accept<'a>(
    local: &Communicator,
    root: usize,
    name: impl Fn() -> Result<&'a [u8]>,
) -> Result<Communicator> {
    let open = || {
        let port = find_own(name()?)?;
        let check = || match ports().iter().any(|other| Arc::ptr_eq(other, &port)) {
            true => Ok(()),
            false => Err(TransportError::new("the port has been closed")),
        };
        port.accept(&mut progress(check)).map_err(port_error)
    };
    meet(local, root, open, port_error)
}

/// Collective over `local`. Only the root asks `target` for the port's name and for hints.
pub fn connect<'a>(
    local: &Communicator,
    root: usize,
    target: impl Fn() -> Result<(&'a [u8], Option<&'a Info>)>,
) -> Result<Communicator> {
    let open = || target().and_then(|(name, hints)| call(&parse_name(name)?, timeout(hints)?));
    meet(local, root, open, port_error)
}

pub(super) fn call(address: &Address, limit: Duration) -> Result<Stream> {
    let link_timeout = Runtime::get().cluster.others.link_timeout;
    Stream::connect(address, limit, link_timeout, &mut progress(|| Ok(()))).map_err(port_error)
}

pub(super) fn timeout(hints: Option<&Info>) -> Result<Duration> {
    let hinted = hints.and_then(|hints| hints.get(b"timeout"));
    let (name, text) = match hinted {
        Some(text) => ("the hint `timeout`", String::from_utf8_lossy(&text).into_owned()),
        None => (TIMEOUT_VARIABLE, std::env::var(TIMEOUT_VARIABLE).unwrap_or_default()),
    };
    let limit = if text.trim().is_empty() { Some(USUAL_TIMEOUT) } else { seconds(text.trim()) };
    let wrong = || format!("{name} is {text:?}, but must be a number of seconds");
    limit.ok_or_else(|| Error::new(ErrorClass::Argument, wrong()))
}

/// An intercommunicator of this process and the one at the other end of `socket`, which calls this
/// too. `alone` is the communicator of this rank alone.
pub fn join(alone: &Communicator, socket: BorrowedFd) -> Result<Communicator> {
    let open =
        || Stream::join(socket).map_err(|it| Error::new(ErrorClass::Argument, it.to_string()));
    meet(alone, 0, open, Error::from)
}

/// Collective. Afterwards this process is no longer connected to the members of other jobs that no
/// other communicator holds. Like finalizing, it passes over members that are lost.
pub fn disconnect(communicator: &Communicator) -> Result<()> {
    let guard = communicator.enter_collective()?;
    // SAFETY: a barrier has no buffer.
    let meet = || match unsafe { guard.run(&Collective::Barrier, None) } {
        Err(error) if error.class() != ErrorClass::PeerLost => Err(error),
        _ => Ok(()),
    };
    meet()?;
    let channel = communicator.channel();
    channel.engine.await_matched_receives(channel); // their requests may have been freed
    communicator.disconnect_peers();
    // No member returns while another still reads its buffer, or counts as connected at a launcher.
    meet()?;
    channel.engine.poll(); // sends what has been coalesced
    Ok(())
}
