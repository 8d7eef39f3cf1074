//! The two things that are asked of a server, over either protocol, each within the limits.

use std::{fs::File, sync::Arc};

use tandem_manifest::{Code, code};

use super::{
    Remote, Settings,
    google::Tokens,
    http::Http,
    protocol::{self, Listing},
    ssh::Ssh,
};

/// A fault's code, and its cause and remedy. It becomes a problem by naming the repository.
pub(super) type Fault = (Code, String);

pub(super) enum Transport {
    Http(Box<Http>),
    Ssh(Arc<Ssh>),
}

impl Transport {
    /// Lists the refs.
    pub async fn list(&self, context: &Context<'_>) -> Result<Listing, Fault> {
        within(context, async {
            match self {
                Self::Http(http) => http.list(context).await,
                Self::Ssh(ssh) => ssh.list().await,
            }
        })
        .await
    }

    /// Sends a request, and writes the answer to `file`.
    pub async fn download(
        &self,
        context: &Context<'_>,
        request: Vec<u8>,
        file: File,
    ) -> Result<(), Fault> {
        within(context, async {
            match self {
                Self::Http(http) => http.download(context, request, file).await,
                Self::Ssh(ssh) => ssh.download(request, file).await,
            }
        })
        .await
    }
}

/// What a request needs besides its connection.
pub(super) struct Context<'a> {
    pub remote: &'a Remote,
    pub settings: &'a Settings,
    pub tokens: &'a Tokens,
}

impl Context<'_> {
    /// For what a server has said. Any other fault may quote a revision, and so would confirm a
    /// guess at the credential.
    pub fn redacted(&self, (code, why): Fault) -> Fault {
        (code, self.remote.credentials().hide(&why).into())
    }
}

async fn within<T>(
    context: &Context<'_>,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let limit = context.settings.transfer_timeout;
    let late = || {
        (
            code::FETCH_FAILED,
            format!("the transfer timed out after {limit:?}; check the server's load"),
        )
    };
    let result = tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(late()));
    result.map_err(|fault| context.redacted(fault))
}

pub(super) fn silent(settings: &Settings) -> Fault {
    let limit = settings.idle_timeout;
    (
        code::FETCH_FAILED,
        format!("timed out after {limit:?} with no answer; check the server and the way to it"),
    )
}

pub(super) fn too_large(what: &str, limit: u64) -> Fault {
    let size = if limit >= 1 << 20 {
        format!("{} MiB", limit >> 20)
    } else {
        format!("{limit} bytes")
    };
    (
        code::REPOSITORY_TOO_LARGE,
        format!("{what} is over the limit of {size}; use a smaller repository"),
    )
}

pub(super) fn disk_fault(error: impl std::fmt::Display) -> Fault {
    (
        code::MIRROR_FAILED,
        format!("its mirror failed: {error}; if this lasts, check the engine's cache folder"),
    )
}

impl From<protocol::Error> for Fault {
    fn from(error: protocol::Error) -> Self {
        match error {
            protocol::Error::Write(error) => disk_fault(error),
            protocol::Error::Sha256 => (
                code::BAD_REPOSITORY_URL,
                format!("{error}; use a SHA-1 repository"),
            ),
            _ => (
                code::FETCH_FAILED,
                format!("{error}; check the address and the server"),
            ),
        }
    }
}
