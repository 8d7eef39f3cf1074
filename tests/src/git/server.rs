//! A smart HTTP server in front of the real `git upload-pack` and `git receive-pack`.

use std::{
    collections::HashMap,
    io::{self, Read},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Redirect, Response},
};
use axum_server::tls_rustls::RustlsConfig;
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tandem_source::git::Identity;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, sync::watch};

use super::{Repo, listings::Listings, repo::git_command, serving::Serving};
use crate::sandbox::{generate_key, scratch};

/// Serves repositories for fetching and pushing. It stops when it, its clones and its repositories
/// are dropped.
#[derive(Clone)]
pub struct GitServer(Arc<Running>);

struct Running {
    serving: Serving,
    hosted: Arc<Hosted>,
    ca: Option<String>,
    _temporary: TempDir,
}

struct Hosted {
    folder: PathBuf,
    repos: Mutex<HashMap<String, watch::Sender<RepoState>>>,
    listings: Listings,
}

/// The server's settings and request counters for one repository.
#[derive(Default)]
pub(super) struct RepoState {
    pub mode: Mode,
    pub token: Option<String>,
    pub polls: usize,
    pub fetches: usize,
    pub bytes_sent: usize,
    pub logins: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Serve,
    Fail,
    Hang,
    Redirect(String),
}

impl GitServer {
    /// Serves HTTP from a temporary folder.
    pub fn start() -> Self {
        Self::launch(None)
    }

    /// Serves HTTPS, with a certificate for 127.0.0.1 from a CA of its own.
    pub fn start_https() -> Self {
        let ca = authority(&[]);
        let (certificate, key) = issue(&ca);
        Self::launch(Some((ca.pem(), tls(None, certificate.der(), &key))))
    }

    /// Serves HTTPS with a CA's certificate for `host` as its own, as after `openssl req -x509`.
    pub fn start_self_signed(host: &str) -> Self {
        let ca = authority(&[host]);
        Self::launch(Some((ca.pem(), tls(None, ca.der(), ca.key()))))
    }

    /// Serves HTTPS only to clients that present the certificate that is returned.
    pub fn start_mutual_tls() -> (Self, Identity) {
        let ca = authority(&[]);
        let (certificate, key) = issue(&ca);
        let (client, client_key) = issue(&ca);
        let server = Self::launch(Some((ca.pem(), tls(Some(&ca), certificate.der(), &key))));
        (
            server,
            Identity {
                certificate: client.pem(),
                key: client_key.serialize_pem(),
            },
        )
    }

    fn launch(tls: Option<(String, ServerConfig)>) -> Self {
        let temporary = scratch("git");
        let folder = temporary.path().to_owned();
        let hosted = Arc::new(Hosted {
            folder,
            repos: Mutex::default(),
            listings: Listings::default(),
        });
        let routes = Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::disable())
            .with_state(hosted.clone());
        let (ca, config) = tls.unzip();
        let serving = Serving::start(async move |listener| match config {
            Some(config) => {
                let server = axum_server::from_tcp_rustls(
                    listener,
                    RustlsConfig::from_config(Arc::new(config)),
                )?;
                server.serve(routes.into_make_service()).await
            }
            None => {
                axum_server::from_tcp(listener)?
                    .serve(routes.into_make_service())
                    .await
            }
        });
        Self(Arc::new(Running {
            serving,
            hosted,
            ca,
            _temporary: temporary,
        }))
    }

    /// The repository called `name`, which may hold slashes. A new one is empty, and on the branch
    /// `main`.
    pub fn repo(&self, name: &str) -> Repo {
        let name = name.trim_end_matches(".git");
        let state = self
            .0
            .hosted
            .repos
            .lock()
            .entry(name.into())
            .or_default()
            .clone();
        Repo::open(
            self.clone(),
            self.0.hosted.folder.join(name),
            format!("{}/{name}.git", self.url()),
            state,
        )
    }

    /// The address under which the repositories are, with no final slash.
    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.0.ca.is_some() { "https" } else { "http" },
            self.0.serving.address
        )
    }

    /// The CA certificate of an HTTPS server, as PEM.
    pub fn ca(&self) -> &str {
        self.0.ca.as_deref().expect("the server speaks HTTPS")
    }
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(names: &[&str]) -> Authority {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).expect("valid names");
    params
        .distinguished_name
        .push(DnType::CommonName, "Test CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, generate_key().expect("a key")).expect("a CA")
}

fn issue(ca: &Authority) -> (rcgen::Certificate, KeyPair) {
    let params = CertificateParams::new(["127.0.0.1".to_owned()]);
    let key = generate_key().expect("a key");
    (
        params
            .and_then(|params| params.signed_by(&key, ca))
            .expect("a certificate"),
        key,
    )
}

fn tls(clients: Option<&Authority>, certificate: &[u8], key: &KeyPair) -> ServerConfig {
    tandem_service::cli::install_tls_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().expect("it was just installed");
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(ca.der().clone()).expect("a valid CA");
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .expect("a verifier")
    });
    let chain = vec![certificate.to_vec().into()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    builder
        .expect("a usable provider")
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .expect("a matching key")
}

async fn answer(
    State(hosted): State<Arc<Hosted>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let path = uri.path().trim_start_matches('/');
    let listed = path.strip_suffix("/info/refs");
    let (name, service) = match listed {
        Some(name) => (
            name,
            uri.query()
                .unwrap_or_default()
                .trim_start_matches("service=git-"),
        ),
        None => path.rsplit_once("/git-").unwrap_or_default(),
    };
    let name = name.trim_end_matches(".git");
    let state = hosted.repos.lock().get(name).cloned();
    let Some(state) = state.filter(|_| ["upload-pack", "receive-pack"].contains(&service)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let login = login(&headers);
    state.send_modify(|state| {
        state.logins.extend(login.clone());
        state.polls += usize::from(service == "upload-pack" && listed.is_some());
        state.fetches += usize::from(service == "upload-pack" && listed.is_none());
    });
    let awake = state
        .subscribe()
        .wait_for(|state| state.mode != Mode::Hang)
        .await
        .map(drop);
    let mode = state.borrow().mode.clone();
    let token = state.borrow().token.clone();
    let is_authorized =
        token.is_none_or(|token| login.is_some_and(|login| login.ends_with(&format!(":{token}"))));
    match mode {
        Mode::Redirect(url) => {
            Redirect::temporary(&format!("{url}/info/refs?service=git-{service}")).into_response()
        }
        Mode::Serve if awake.is_ok() && is_authorized => {
            let is_gzipped = headers
                .get(header::CONTENT_ENCODING)
                .is_some_and(|encoding| encoding == "gzip");
            let repo = hosted.folder.join(name);
            let git = run(service, &repo, listed.is_some(), is_gzipped, &body);
            let output = match listed {
                Some(_) if service == "upload-pack" => hosted.listings.get(&repo, git).await,
                _ => git.await,
            };
            match output {
                Ok(output) => {
                    let (kind, output) = response(service, listed.is_some(), output);
                    state.send_modify(|state| state.bytes_sent += output.len());
                    ([(header::CONTENT_TYPE, kind)], output).into_response()
                }
                Err(error) => {
                    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response()
                }
            }
        }
        Mode::Serve => (
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, "Basic realm=\"git\"")],
        )
            .into_response(),
        Mode::Fail | Mode::Hang => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

/// The request's credential, as `user:password` or `Bearer:token`.
fn login(headers: &HeaderMap) -> Option<String> {
    match headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?
    {
        ("Basic", encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        (scheme, token) => Some(format!("{scheme}:{token}")),
    }
}

/// Runs one of Git's services, and returns its output.
async fn run(
    service: &str,
    repo: &Path,
    listing: bool,
    is_gzipped: bool,
    body: &[u8],
) -> io::Result<Vec<u8>> {
    let mut input = body.to_vec();
    if is_gzipped {
        input.clear();
        flate2::read::GzDecoder::new(body).read_to_end(&mut input)?;
    }
    let mut command = tokio::process::Command::from(git_command(repo));
    command
        .args([service, "--stateless-rpc"])
        .args(listing.then_some("--advertise-refs"))
        .arg(".");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let mut stdin = child.stdin.take().expect("it is piped");
    let (_, output) = tokio::join!(
        async move { stdin.write_all(&input).await },
        child.wait_with_output()
    );
    Ok(output?.stdout)
}

/// The content type and body of the response that carries Git's output.
fn response(service: &str, listing: bool, output: Vec<u8>) -> (String, Vec<u8>) {
    if !listing {
        return (format!("application/x-git-{service}-result"), output);
    }
    let banner = format!("# service=git-{service}\n");
    let start = format!("{:04x}{banner}0000", banner.len() + 4);
    let body = [start.into_bytes(), output].concat();
    (format!("application/x-git-{service}-advertisement"), body)
}
