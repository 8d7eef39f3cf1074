//! How a command reaches the API: over HTTP, or by calling the same routes in its own process with
//! a kubeconfig.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    http::{Method, Request, StatusCode, header::CONTENT_TYPE},
};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Certificate, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_service::cli::Connection;
use tandem_sync::Cluster;
use tenant_server::{
    api::{Session, routes},
    auth::is_https_or_loopback,
};
use tower::ServiceExt;
use url::{Url, form_urlencoded};

use super::responses::ErrorBody;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than the engine waits for a refresh.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(180);

/// The flags that say how to reach the engine.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// The engine's API, as a URL or HOST:PORT [default: use the kubeconfig]
    #[arg(long, global = true, env = "ARGOCD_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A project role's token, or an ID token from the identity provider
    #[arg(
        long,
        global = true,
        env = "ARGOCD_AUTH_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    auth_token: Option<String>,
    /// Trust this certificate authority for --server
    #[arg(long, global = true, value_name = "FILE")]
    server_crt: Option<PathBuf>,
    /// Accept any certificate from --server
    #[arg(long, global = true)]
    insecure: bool,
    /// Reach --server without TLS
    #[arg(long, global = true, conflicts_with_all = ["insecure", "server_crt"])]
    plaintext: bool,
    /// Accepted for Argo CD's scripts; the API is plain HTTP anyway
    #[arg(long = "grpc-web", global = true, hide = true)]
    _grpc_web: bool,
    /// The engine's namespace, when using the kubeconfig
    #[arg(
        long,
        short = 'n',
        global = true,
        default_value = "argocd",
        value_name = "NAME"
    )]
    pub namespace: String,
}

/// The engine has responded with an error.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status.
    pub status: StatusCode,
    message: String,
}

/// A client of the API.
pub enum Client {
    /// In this process.
    Local(Router),
    /// Over HTTP.
    Remote {
        http: reqwest::Client,
        base_url: String,
        token: String,
    },
}

/// A flag's trimmed value. An empty one, as from an empty variable, counts as absent.
fn given(text: &Option<String>) -> Option<String> {
    text.as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
        .map(String::from)
}

impl ConnectionFlags {
    /// Whether it leads to the engine's API, and not to the cluster.
    pub fn is_remote(&self) -> bool {
        given(&self.server).is_some()
    }

    /// A client for `--server`, or else for the kubeconfig's cluster.
    pub async fn connect(&self, connection: &Connection) -> Result<Client> {
        let Some(server) = given(&self.server) else {
            ensure!(
                given(&self.auth_token).is_none(),
                "a token is given but no server; pass --server, or leave the token out"
            );
            let hub = Cluster::new(connection.config().await?)?;
            tenant_server::redaction::in_command(&hub, &self.namespace).await;
            let session = Session::by_kubeconfig(hub, &self.namespace);
            return Ok(Client::Local(routes::local(session)));
        };
        ensure!(
            connection.kubeconfig.is_none() && connection.context.is_none(),
            "both a kubeconfig and a server are given; leave one out (ARGOCD_SERVER counts as \
             --server)"
        );
        let token =
            given(&self.auth_token).context("--server needs --auth-token, or ARGOCD_AUTH_TOKEN")?;
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token contains whitespace or an invalid character"
        );
        let url = self.url(&server)?;
        Ok(Client::Remote {
            http: self.http_client(&url)?,
            base_url: url.as_str().trim_end_matches('/').into(),
            token,
        })
    }

    fn http_client(&self, url: &Url) -> Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none());
        if let Some(path) = &self.server_crt {
            let pem = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            ensure!(
                !roots.is_empty(),
                "{} holds no PEM certificate",
                path.display()
            );
            builder = builder.tls_certs_only(roots);
        } else if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(builder
            .tls_danger_accept_invalid_certs(self.insecure)
            .build()?)
    }

    /// A bare address means HTTPS, except on this machine.
    fn url(&self, server: &str) -> Result<Url> {
        let parse = |text: &str| {
            Url::parse(text)
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))
        };
        let wants_tls = self.insecure || self.server_crt.is_some();
        let url = if server.contains("://") {
            parse(server)
        } else if let Some(plain) = parse(&format!("http://{server}"))
            && (self.plaintext || (is_https_or_loopback(&plain) && !wants_tls))
        {
            Some(plain)
        } else {
            parse(&format!("https://{server}"))
        };
        url.context("--server must be an http:// or https:// URL, or HOST:PORT")
    }
}

/// A path under `/api/v1`, and its query.
#[derive(Clone)]
pub struct Path {
    path: String,
    query: Vec<(String, String)>,
}

impl Path {
    /// Each part stays one segment, whatever it holds.
    pub fn new(parts: &[&str]) -> Self {
        let mut path = Self {
            path: "/api/v1".into(),
            query: Vec::new(),
        };
        for part in parts {
            path = path.join(part);
        }
        path
    }

    /// Adds a segment.
    #[must_use]
    pub fn join(&self, part: &str) -> Self {
        // A URL has no way to spell these, and nothing has such a name.
        let part = if matches!(part, "" | "." | "..") {
            "?"
        } else {
            part
        };
        Self {
            path: format!("{}/{}", self.path, utf8_percent_encode(part, SEGMENT)),
            query: self.query.clone(),
        }
    }

    /// Adds a parameter, unless its value is empty.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.query.push((key.into(), value));
        }
        self
    }

    /// Adds each field of a struct as a parameter.
    #[must_use]
    pub fn with_all(mut self, fields: &impl serde::Serialize) -> Self {
        let Value::Object(fields) = serde_json::json!(fields) else {
            return self;
        };
        for (key, value) in fields {
            self = match value {
                Value::String(text) => self.with(&key, text),
                other => self.with(&key, other),
            };
        }
        self
    }

    fn text(&self) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.query)
            .finish();
        format!("{}?{query}", self.path)
    }
}

type Chunks = BoxStream<'static, Result<Bytes>>;

impl Client {
    async fn exchange(
        &self,
        method: Method,
        path: &Path,
        body: Option<Value>,
    ) -> Result<(StatusCode, Chunks)> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        match self {
            Self::Local(routes) => {
                let request = Request::builder()
                    .method(method)
                    .uri(path.text())
                    .body(Body::from(body))?;
                let response = routes.clone().oneshot(request).await?;
                let status = response.status();
                let chunks = response.into_body().into_data_stream().err_into();
                Ok((status, chunks.boxed()))
            }
            Self::Remote {
                http,
                base_url,
                token,
            } => {
                let request = http
                    .request(method, format!("{base_url}{}", path.text()))
                    .bearer_auth(token)
                    .header(CONTENT_TYPE, "application/json")
                    .body(body);
                let response = tokio::time::timeout(RESPONSE_TIMEOUT, request.send())
                    .await
                    .with_context(|| format!("{base_url} does not answer"))?
                    .map_err(reqwest::Error::without_url)
                    .with_context(|| format!("cannot reach {base_url}"))?;
                let status = response.status();
                let chunks = stream::try_unfold(response, async |mut response| {
                    Ok(response.chunk().await?.map(|chunk| (chunk, response)))
                });
                Ok((status, chunks.boxed()))
            }
        }
    }

    /// Makes a request, and returns the chunks of its response, or an [`ApiError`].
    pub async fn open(&self, method: Method, path: &Path, body: Option<Value>) -> Result<Chunks> {
        let (status, chunks) = self.exchange(method, path, body).await?;
        if status.is_success() {
            return Ok(chunks);
        }
        let mut message = match serde_json::from_slice(&collect(chunks).await?) {
            Ok(ErrorBody { message }) => message,
            Err(_) => format!("the server answered {status}"),
        };
        if matches!(self, Self::Local(_)) && quotes_api_server_denial(&message) {
            message += "\na project's members can do more through the engine's API: pass --server \
                        and --auth-token";
        }
        bail!(ApiError { status, message })
    }

    /// Makes a request, and parses its response.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &Path,
        body: Option<Value>,
    ) -> Result<T> {
        let response = collect(self.open(method, path, body).await?).await?;
        serde_json::from_slice(&response)
            .map_err(|_| anyhow!("the response is not from the engine; check --server"))
    }

    /// [`Client::send`] for a GET.
    pub async fn get<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        self.send(Method::GET, path, None).await
    }

    /// The `items` of a list.
    pub async fn list<T: DeserializeOwned>(&self, path: &Path) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        Ok(self.get::<List<T>>(path).await?.items)
    }
}

async fn collect(chunks: Chunks) -> Result<Vec<u8>> {
    chunks.map_ok(Vec::from).try_concat().await
}

/// Whether a message quotes the Kubernetes API server's own words for a request that it forbids.
fn quotes_api_server_denial(message: &str) -> bool {
    message.contains("is forbidden")
}
