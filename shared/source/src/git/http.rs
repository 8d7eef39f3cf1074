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
    protocol::{Listing, MAX_LISTING_BYTES},
    redact, tls,
    transport::{Context, Fault, disk_fault, silent, too_large},
};
use crate::pause::Pause;

const MAX_REDIRECTS: usize = 5;
const LISTING_PATH: &str = "/info/refs";
/// Some hosts serve Git only to agents whose name starts so.
const USER_AGENT: &str = concat!("git/2.0 (tandem ", env!("CARGO_PKG_VERSION"), ")");

pub(super) struct Http {
    client: Client,
    /// The address as it was given, less its login.
    url: Url,
    auth: Auth,
    /// Where the last listing came from, after redirects.
    moved_to: Mutex<Url>,
    pause: Pause,
}

impl Http {
    pub fn new(remote: &Remote, mut url: Url, settings: &Settings) -> Result<Self, Fault> {
        let auth = if remote.auth == Auth::None {
            login(&url)
        } else {
            remote.auth.clone()
        };
        url.set_username("").and(url.set_password(None)).ok();
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .connect_timeout(settings.idle_timeout)
            .read_timeout(settings.idle_timeout)
            .tls_backend_preconfigured(
                tls::config(&remote.tls).map_err(|why| (code::BAD_GIT_SETTINGS, why))?,
            );
        if let Some(proxy) = remote.proxy.as_deref().map(str::trim) {
            let is_http = proxy
                .split_once("://")
                .is_none_or(|(scheme, _)| ["http", "https"].contains(&scheme));
            let why = || {
                format!(
                    "the proxy {} is not usable; write http://HOST:PORT",
                    redact(proxy)
                )
            };
            let proxy = Proxy::all(proxy)
                .ok()
                .filter(|_| is_http)
                .ok_or_else(|| (code::BAD_GIT_SETTINGS, why()))?;
            builder = builder.proxy(proxy);
        }
        let client = builder
            .build()
            .map_err(|error| (code::BAD_GIT_SETTINGS, causes(error)))?;
        Ok(Self {
            client,
            moved_to: Mutex::new(url.clone()),
            pause: Pause::default(),
            url,
            auth,
        })
    }

    pub async fn list(&self, context: &Context<'_>) -> Result<Listing, Fault> {
        let mut base = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut url = below(&base, LISTING_PATH);
            url.set_query(Some("service=git-upload-pack"));
            let answer = self.send(context, self.client.get(url)).await?;
            if answer.status().is_redirection() {
                base = redirected(&answer)?;
                continue;
            }
            let mut body = Vec::new();
            let answer = self.expect(
                context,
                answer,
                "application/x-git-upload-pack-advertisement",
            )?;
            copy(
                context,
                answer,
                &mut body,
                "its list of refs",
                MAX_LISTING_BYTES,
            )
            .await?;
            *self.moved_to.lock() = base;
            return Ok(Listing::read(&mut body.as_slice())?);
        }
        Err((
            code::BAD_REPOSITORY_URL,
            "the server redirects in a circle; check the address".into(),
        ))
    }

    pub async fn download(
        &self,
        context: &Context<'_>,
        request: Vec<u8>,
        file: File,
    ) -> Result<(), Fault> {
        let url = below(&self.moved_to.lock(), "/git-upload-pack");
        let kind = "application/x-git-upload-pack-result";
        let request = self
            .client
            .post(url)
            .header(header::ACCEPT, kind)
            .body(request);
        let request = request.header(
            header::CONTENT_TYPE,
            "application/x-git-upload-pack-request",
        );
        let answer = self.expect(context, self.send(context, request).await?, kind)?;
        copy(
            context,
            answer,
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
    ) -> Result<Response, Fault> {
        self.pause
            .check()
            .map_err(|why| (code::FETCH_FAILED, why.into()))?;
        // A Secret made from a file ends in a line break that is no part of the credential.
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
            .map_err(|error| failed(context, error))
    }

    /// The body of an unexpected answer is never shown: a tenant's address could name any server in
    /// the cluster.
    fn expect(
        &self,
        context: &Context<'_>,
        answer: Response,
        kind: &str,
    ) -> Result<Response, Fault> {
        let status = answer.status();
        let found = answer
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or("");
        if let (StatusCode::UNAUTHORIZED, Auth::Google { account, .. }) = (status, &self.auth) {
            context.tokens.forget(account.as_deref());
        }
        self.pause
            .heed(&answer)
            .map_err(|why| (code::FETCH_FAILED, why.into()))?;
        let (code, advice) = match status.as_u16() {
            200 if found.starts_with(kind) => return Ok(answer),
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
                "to the request; if this lasts, check the server",
            ),
        };
        Err((code, format!("the server answered {status} {advice}")))
    }
}

fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    url
}

/// The repository's new address. Another server is refused: it must not see the credential, and no
/// rule allowed it.
fn redirected(answer: &Response) -> Result<Url, Fault> {
    let from = answer.url();
    let location = answer
        .headers()
        .get(header::LOCATION)
        .and_then(|location| location.to_str().ok());
    let to = location.and_then(|location| from.join(location).ok());
    let Some((to, path)) = to
        .as_ref()
        .and_then(|to| Some((to, to.path().strip_suffix(LISTING_PATH)?)))
    else {
        let why = "the server redirects to a page, perhaps to sign in; check the address and the credential";
        return Err((code::REPOSITORY_DENIED, why.into()));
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
        return Err((code::BAD_REPOSITORY_URL, why));
    }
    Ok(base)
}

async fn copy(
    context: &Context<'_>,
    mut answer: Response,
    sink: &mut (impl AsyncWrite + Unpin),
    what: &str,
    limit: u64,
) -> Result<(), Fault> {
    let mut size = 0;
    while let Some(chunk) = answer
        .chunk()
        .await
        .map_err(|error| failed(context, error))?
    {
        size += chunk.len() as u64;
        if size > limit {
            return Err(too_large(what, limit));
        }
        sink.write_all(&chunk).await.map_err(disk_fault)?;
    }
    sink.flush().await.map_err(disk_fault)
}

fn failed(context: &Context<'_>, error: reqwest::Error) -> Fault {
    if error.is_timeout() {
        return silent(context.settings);
    }
    if error.is_builder() {
        return (
            code::BAD_GIT_SETTINGS,
            "the token holds a character that HTTP cannot carry; correct it".into(),
        );
    }
    let cause = causes(error);
    // The TLS error is wrapped in I/O errors that do not give it as their source.
    if cause.contains("invalid peer certificate") {
        let remedy = "supply the CA certificate that signed it, and use a host name that it lists";
        return (
            code::UNTRUSTED_SERVER,
            format!("the server's certificate is not trusted ({cause}); {remedy}"),
        );
    }
    let way = context
        .remote
        .proxy
        .as_deref()
        .map(|proxy| format!(" through the proxy {}", redact(proxy)));
    let way = way.unwrap_or_default();
    (
        code::FETCH_FAILED,
        format!("the request{way} failed: {cause}; check the address and the network"),
    )
}

/// The innermost cause, which is the one that says what happened.
pub(super) fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    iter::successors(Some(&error as &dyn Error), |&error| error.source())
        .last()
        .unwrap_or(&error)
        .to_string()
}
