//! The one error type of this layer.

use std::fmt::Display;

/// Why a transport cannot start or cannot reach a peer, in words for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }

    /// For `map_err`: names what was being done when a call failed.
    pub fn during<E: Display>(action: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self(format!("{action}: {cause}"))
    }
}
