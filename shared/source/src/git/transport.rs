//! The two requests that are sent to a Git server, over HTTP or SSH, each with a timeout.

use std::{fs::File, sync::Arc};

use tandem_manifest::code;

use super::{
    Remote, Settings, error::FetchError, google::Tokens, http::Http, protocol::Listing, ssh::Ssh,
};

pub(super) enum Transport {
    Http(Box<Http>),
    Ssh(Arc<Ssh>),
}

impl Transport {
    /// Lists the refs.
    pub async fn list(&self, context: &Context<'_>) -> Result<Listing, FetchError> {
        with_timeout(context, async {
            match self {
                Self::Http(http) => http.list(context).await,
                Self::Ssh(ssh) => ssh.list().await,
            }
        })
        .await
    }

    /// Sends a request for objects, and writes the response to `file`.
    pub async fn download(
        &self,
        context: &Context<'_>,
        request: Vec<u8>,
        file: File,
    ) -> Result<(), FetchError> {
        with_timeout(context, async {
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
    /// Hides the credential in an error that quotes the server. It must not be used on other
    /// errors: they may quote a revision, and redacting that would confirm a guess at the
    /// credential.
    pub fn redacted(&self, error: FetchError) -> FetchError {
        FetchError::new(error.code, self.remote.credentials().hide(&error.message))
    }
}

async fn with_timeout<T>(
    context: &Context<'_>,
    work: impl Future<Output = Result<T, FetchError>>,
) -> Result<T, FetchError> {
    let limit = context.settings.transfer_timeout;
    let result = match tokio::time::timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => Err(FetchError::new(
            code::FETCH_FAILED,
            format!("the transfer timed out after {limit:?}; check the server's load"),
        )),
    };
    result.map_err(|error| context.redacted(error))
}
