//! Errors from fetching or reading a repository.

use std::{fmt, time::Duration};

use tandem_manifest::{Code, code};

use super::protocol;
use crate::retry_after::RateLimited;

/// An error that does not name its repository yet. `Remote::problem` adds that.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct FetchError {
    /// What callers tell the cases apart by.
    pub code: Code,
    /// The cause and the remedy.
    pub message: String,
}

impl FetchError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

/// The server sent nothing for `limit`.
pub(super) fn idle_timeout(limit: Duration) -> FetchError {
    FetchError::new(
        code::FETCH_FAILED,
        format!("timed out after {limit:?} with no response; check the server and the network"),
    )
}

pub(super) fn too_large(what: &str, limit: u64) -> FetchError {
    let size = if limit >= 1 << 20 {
        format!("{} MiB", limit >> 20)
    } else {
        format!("{limit} bytes")
    };
    FetchError::new(
        code::REPOSITORY_TOO_LARGE,
        format!("{what} is over the limit of {size}; use a smaller repository"),
    )
}

/// The local mirror could not be read or written.
pub(super) fn mirror_failed(error: impl fmt::Display) -> FetchError {
    FetchError::new(
        code::MIRROR_FAILED,
        format!("its mirror failed: {error}; if this persists, check the engine's cache folder"),
    )
}

pub(super) fn no_commit(revision: &str) -> FetchError {
    FetchError::new(
        code::REVISION_NOT_FOUND,
        format!("it has no commit {revision}; push it to a branch, or name another revision"),
    )
}

impl From<RateLimited> for FetchError {
    fn from(error: RateLimited) -> Self {
        Self::new(code::FETCH_FAILED, error.to_string())
    }
}

impl From<protocol::Error> for FetchError {
    fn from(error: protocol::Error) -> Self {
        match error {
            protocol::Error::Write(error) => mirror_failed(error),
            protocol::Error::Sha256 => Self::new(
                code::BAD_REPOSITORY_URL,
                format!("{error}; use a SHA-1 repository"),
            ),
            _ => Self::new(
                code::FETCH_FAILED,
                format!("{error}; check the address and the server"),
            ),
        }
    }
}
