//! The crate's one error type.

use std::fmt::Display;

/// A failure to start or join a job, in words for the user.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

pub(crate) trait Context<T> {
    /// Words the error as "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("cannot {action}: {cause}")))
    }
}
