//! The words for requests, and for the ways in which they fail.

use std::fmt::Display;

use swath_progress::{ANY, Kind, Operation, REQUEST_LIMIT, Refusal};

use crate::instance::runtime::{Runtime, check_running};
use crate::{Error, ErrorClass};

pub(super) fn describe_pattern(verb: &str, peer: i32, tag: i32) -> String {
    let name =
        |noun, value| if value == ANY { format!("any {noun}") } else { format!("{noun} {value}") };
    format!("{verb} {} with {}", name("rank", peer), name("tag", tag))
}

pub(super) fn describe(kind: Kind, operation: &Operation) -> String {
    match kind {
        Kind::External => {
            "a collective, a partitioned message, a file access, a flush or a generalized request"
                .into()
        }
        Kind::RemoteAccess => format!("a put or get on rank {}", operation.peer),
        _ if operation.channel.context.is_for_collectives() => {
            format!("a collective's exchange with rank {}", operation.peer)
        }
        Kind::Receive | Kind::Claim => {
            describe_pattern("a receive from", operation.peer, operation.tag)
        }
        _ => describe_pattern("a send to", operation.peer, operation.tag),
    }
}

#[cold]
pub(crate) fn refused(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Lost(rank) => lost(rank),
        Refusal::TableFull => {
            let limit = Runtime::started().map_or(REQUEST_LIMIT, |it| it.engine.table().limit());
            let reason = if limit < REQUEST_LIMIT { " that `ulimit -v` has room for" } else { "" };
            let cause = format!("{limit} requests are live, which is the limit{reason}");
            Error::new(ErrorClass::NoMemory, cause)
        }
    }
}

/// The error of an operation that needed `rank`. If that is this rank, then it has finalized, or
/// it is blocked in the wait that only it could end.
pub(super) fn lost(rank: u32) -> Error {
    let engine = Runtime::started().map(|runtime| runtime.engine);
    if engine.is_some_and(|engine| engine.rank() == rank) {
        let cause = "deadlock: only this rank could match it, and its one thread is waiting";
        return check_running().err().unwrap_or_else(|| Error::new(ErrorClass::Other, cause));
    }
    let name = Runtime::started()
        .map_or(format!("rank {rank} of the job"), |it| it.cluster.others.name_of(rank));
    let cause = match engine.and_then(|engine| engine.departures.of(rank)?.loss) {
        Some(cause) => format!("{name} is lost: {cause}"),
        None => format!("{name} has finalized"),
    };
    Error::new(ErrorClass::PeerLost, cause)
}

#[cold]
pub(crate) fn out_of_memory(purpose: impl Display) -> Error {
    Error::new(ErrorClass::NoMemory, format!("there is no memory for {purpose}"))
}
