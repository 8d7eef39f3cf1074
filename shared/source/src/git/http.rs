//! Git's smart HTTP protocol.

use std::{error::Error, fs::File, iter};

use parking_lot::Mutex;
use reqwest::{Client, Proxy, RequestBuilder, Response, StatusCode, header, redirect};
use tandem_manifest::code;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use url::Url;

use super::{
    Auth, Remote, Settings,
    address::login,
    error::{FetchError, idle_timeout, mirror_failed, too_large},
    protocol::{Listing, MAX_LISTING_BYTES},
    redact, tls,
    transport::Context,
};
use crate::retry_after::RetryAfter;

const MAX_REDIRECTS: usize = 5;
const LISTING_PATH: &str = "/info/refs";
/// Some hosts only serve Git to user agents that start with `git/`.
const USER_AGENT: &str = concat!("git/2.0 (tandem ", env!("CARGO_PKG_VERSION"), ")");

pub(super) struct Http {
    client: Client,
    /// The configured address, without its login.
    url: Url,
    auth: Auth,
    /// Where the last listing came from, after redirects.
    moved_to: Mutex<Url>,
    retry_after: RetryAfter,
}

impl Http {
    pub fn new(remote: &Remote, mut url: Url, settings: &Settings) -> Result<Self, FetchError> {
        let auth = if remote.auth == Auth::None {
            login(&url)
        } else {
            remote.auth.clone()
        };
        url.set_username("").ok();
        url.set_password(None).ok();
        let tls = tls::config(&remote.tls)
            .map_err(|error| FetchError::new(code::BAD_GIT_SETTINGS, error.to_string()))?;
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .connect_timeout(settings.idle_timeout)
            .read_timeout(settings.idle_timeout)
            .tls_backend_preconfigured(tls);
        if let Some(proxy) = &remote.proxy {
            builder = builder.proxy(parse_proxy(proxy.trim())?);
        }
        let client = builder
            .build()
            .map_err(|error| FetchError::new(code::BAD_GIT_SETTINGS, root_cause(error)))?;
        Ok(Self {
            client,
            moved_to: Mutex::new(url.clone()),
            retry_after: RetryAfter::default(),
            url,
            auth,
        })
    }

    pub async fn list(&self, context: &Context<'_>) -> Result<Listing, FetchError> {
        let mut base = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut url = with_path_suffix(&base, LISTING_PATH);
            url.set_query(Some("service=git-upload-pack"));
            let response = self.send(context, self.client.get(url)).await?;
            if response.status().is_redirection() {
                base = redirect_target(&response)?;
                continue;
            }
            let mut body = Vec::new();
            let response = self.check_response(
                context,
                response,
                "application/x-git-upload-pack-advertisement",
            )?;
            copy_body(
                context,
                response,
                &mut body,
                "its list of refs",
                MAX_LISTING_BYTES,
            )
            .await?;
            *self.moved_to.lock() = base;
            return Ok(Listing::read(&mut body.as_slice())?);
        }
        Err(FetchError::new(
            code::BAD_REPOSITORY_URL,
            "the server redirects in a loop; check the address",
        ))
    }

    pub async fn download(
        &self,
        context: &Context<'_>,
        request: Vec<u8>,
        file: File,
    ) -> Result<(), FetchError> {
        let url = with_path_suffix(&self.moved_to.lock(), "/git-upload-pack");
        let content_type = "application/x-git-upload-pack-result";
        let request = self
            .client
            .post(url)
            .header(header::ACCEPT, content_type)
            .body(request);
        let request = request.header(
            header::CONTENT_TYPE,
            "application/x-git-upload-pack-request",
        );
        let response =
            self.check_response(context, self.send(context, request).await?, content_type)?;
        copy_body(
            context,
            response,
            &mut tokio::fs::File::from_std(file),
            "the download",
            context.settings.max_bytes,
        )
        .await
    }

    async fn send(
        &self,
        context: &Context<'_>,
        request: RequestBuilder,
    ) -> Result<Response, FetchError> {
        self.retry_after.check()?;
        // A Secret that was created from a file ends in a line break, which is not part of the
        // credential.
        let request = match &self.auth {
            Auth::Basic { username, password } => request.basic_auth(
                username.trim(),
                Some(password.trim_end_matches(['\r', '\n'])),
            ),
            Auth::Bearer(token) => request.bearer_auth(token.trim()),
            Auth::Google { account, .. } => {
                let token = context
                    .tokens
                    .get(account.as_deref(), context.settings)
                    .await?;
                request.basic_auth(token.account, Some(token.value))
            }
            Auth::None | Auth::Ssh { .. } => request,
        };
        request
            .header(header::CACHE_CONTROL, "no-cache")
            .send()
            .await
            .map_err(|error| request_error(context, error))
    }

    /// Fails unless the response is a success with the expected content type. It also discards a
    /// rejected Google token, and records a `Retry-After`.
    ///
    /// The body of an unexpected response is never shown, because a tenant's address could name any
    /// server in the cluster.
    fn check_response(
        &self,
        context: &Context<'_>,
        response: Response,
        content_type: &str,
    ) -> Result<Response, FetchError> {
        let status = response.status();
        let found = response
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|content_type| content_type.to_str().ok())
            .unwrap_or("");
        if let (StatusCode::UNAUTHORIZED, Auth::Google { account, .. }) = (status, &self.auth) {
            context.tokens.forget(account.as_deref());
        }
        self.retry_after.record(&response)?;
        let (code, advice) = match status.as_u16() {
            200 if found.starts_with(content_type) => return Ok(response),
            200 => (
                code::BAD_REPOSITORY_URL,
                "but not as a Git server does; use the address that `git clone` takes",
            ),
            401 | 403 | 404 if self.auth == Auth::None => (
                code::REPOSITORY_DENIED,
                "and no credential is set; check the address, or supply a credential",
            ),
            203 | 401 | 403 | 404 => (
                code::REPOSITORY_DENIED,
                "to the credential; check the address, and that the credential is current and may \
                 read it",
            ),
            407 => (
                code::BAD_GIT_SETTINGS,
                "for the proxy; put its user and password in the proxy's address",
            ),
            _ => (
                code::FETCH_FAILED,
                "to the request; if this persists, check the server",
            ),
        };
        Err(FetchError::new(
            code,
            format!("the server answered {status} {advice}"),
        ))
    }
}

fn parse_proxy(address: &str) -> Result<Proxy, FetchError> {
    let is_http = address
        .split_once("://")
        .is_none_or(|(scheme, _)| ["http", "https"].contains(&scheme));
    match Proxy::all(address) {
        Ok(proxy) if is_http => Ok(proxy),
        _ => Err(FetchError::new(
            code::BAD_GIT_SETTINGS,
            format!(
                "the proxy {} is not usable; write http://HOST:PORT",
                redact(address)
            ),
        )),
    }
}

fn with_path_suffix(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    url
}

/// The repository's new address. A redirect to another server is rejected: that server must not see
/// the credential, and no rule has allowed it.
fn redirect_target(response: &Response) -> Result<Url, FetchError> {
    let from = response.url();
    let location = response
        .headers()
        .get(header::LOCATION)
        .and_then(|location| location.to_str().ok());
    let to = location.and_then(|location| from.join(location).ok());
    let Some((to, path)) = to
        .as_ref()
        .and_then(|to| Some((to, to.path().strip_suffix(LISTING_PATH)?)))
    else {
        let why = "the server redirects to a page, perhaps to log in; check the address and the \
                   credential";
        return Err(FetchError::new(code::REPOSITORY_DENIED, why));
    };
    let mut base = to.clone();
    base.set_path(path);
    base.set_query(None);
    let is_upgrade = to.scheme() == "https"
        && to.host() == from.host()
        && (from.port(), to.port()) == (None, None);
    if to.origin() != from.origin() && !is_upgrade {
        let why = format!(
            "it redirects to another server; if you trust it, use {}",
            redact(base.as_str())
        );
        return Err(FetchError::new(code::BAD_REPOSITORY_URL, why));
    }
    Ok(base)
}

async fn copy_body(
    context: &Context<'_>,
    mut response: Response,
    sink: &mut (impl AsyncWrite + Unpin),
    what: &str,
    limit: u64,
) -> Result<(), FetchError> {
    let mut size = 0;
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| request_error(context, error))?
    {
        size += chunk.len() as u64;
        if size > limit {
            return Err(too_large(what, limit));
        }
        sink.write_all(&chunk).await.map_err(mirror_failed)?;
    }
    sink.flush().await.map_err(mirror_failed)
}

fn request_error(context: &Context<'_>, error: reqwest::Error) -> FetchError {
    if error.is_timeout() {
        return idle_timeout(context.settings.idle_timeout);
    }
    if error.is_builder() {
        return FetchError::new(
            code::BAD_GIT_SETTINGS,
            "the token holds a character that HTTP cannot carry; correct it",
        );
    }
    let cause = root_cause(error);
    if is_untrusted_certificate(&cause) {
        let remedy = "supply the CA certificate that signed it, and use a host name that it lists";
        return FetchError::new(
            code::UNTRUSTED_SERVER,
            format!("the server's certificate is not trusted ({cause}); {remedy}"),
        );
    }
    let route = match &context.remote.proxy {
        Some(proxy) => format!(" through the proxy {}", redact(proxy)),
        None => String::new(),
    };
    FetchError::new(
        code::FETCH_FAILED,
        format!("the request{route} failed: {cause}; check the address and the network"),
    )
}

/// Matches rustls's message, because its error is wrapped in I/O errors that do not expose it as
/// their source.
fn is_untrusted_certificate(cause: &str) -> bool {
    cause.contains("invalid peer certificate")
}

/// The innermost cause, which is the one that says what happened.
pub(super) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    iter::successors(Some(&error as &dyn Error), |&error| error.source())
        .last()
        .unwrap_or(&error)
        .to_string()
}
