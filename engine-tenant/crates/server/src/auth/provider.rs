//! The client of an OpenID Connect provider: its metadata, its keys, and the authorization code
//! flow with PKCE.

use std::{env, sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, header::CONTENT_TYPE, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tandem_manifest::{Object, Problem, code};
use tandem_service::describe;
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;
use url::{Url, form_urlencoded};

use super::{
    Error, Person, Rejection,
    jws::{Jwk, Signed},
    now,
    sso::{Config, GroupSource, is_https_or_loopback},
    token::derive,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A key that the provider has withdrawn is refused after this long, if the provider is reachable.
const METADATA_MAX_AGE: Duration = Duration::from_secs(600);
/// Tokens with unknown keys cannot make the engine fetch the keys more often than this.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// Azure's workload identity puts the path of the Pod's token in this variable.
const FEDERATED_TOKEN: &str = "AZURE_FEDERATED_TOKEN_FILE";
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// Why the identity provider cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ProviderError {
    /// An endpoint is not a URL, or would be reached without TLS.
    #[error("its endpoints must be https:// URLs")]
    InsecureEndpoint,
    /// A request got no response. Holds the cause, without the URL.
    #[error("{0}")]
    Request(String),
    /// A request was refused. Holds the status and the OAuth error code.
    #[error("it answered {0} {1:.80}")]
    Refused(StatusCode, String),
    /// A response is not the JSON that was expected.
    #[error("its response is not valid OpenID Connect")]
    InvalidResponse,
    /// The metadata names this issuer, and not the configured one.
    #[error("it calls itself {0:.200}; make that the issuer")]
    IssuerMismatch(String),
    /// The Pod's token for Azure's workload identity cannot be read. Holds the cause.
    #[error("cannot read the file in {FEDERATED_TOKEN} ({0}); give the Pod a workload identity")]
    FederatedToken(String),
    /// The token response has no `id_token`.
    #[error("it gave no ID token; ask for the scope openid")]
    NoIdToken,
    /// The token response has no `access_token`, which fetching the groups needs.
    #[error("it gave no access token")]
    NoAccessToken,
    /// The `sub` of the UserInfo response is not the ID token's.
    #[error("its UserInfo is about someone else")]
    SubjectMismatch,
}

/// The provider in `argocd-cm`.
pub struct Provider {
    /// The settings.
    pub config: Config,
    client: Client,
    cache: Mutex<Option<CachedMetadata>>,
}

/// The outcome of the latest attempt to fetch the metadata.
struct CachedMetadata {
    fetched_at: Instant,
    result: Result<Arc<Metadata>, ProviderError>,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(skip)]
    keys: Vec<Jwk>,
}

impl Metadata {
    fn supports_auth_method(&self, method: &str) -> bool {
        let methods = &self.token_endpoint_auth_methods_supported;
        methods.iter().any(|supported| supported == method)
    }
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Jwk>,
}

fn endpoint(text: &str) -> Result<Url, ProviderError> {
    match Url::parse(text) {
        Ok(url) if is_https_or_loopback(&url) => Ok(url),
        _ => Err(ProviderError::InsecureEndpoint),
    }
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, ProviderError> {
    let failed = |error: reqwest::Error| ProviderError::Request(describe(&error.without_url()));
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() >= MAX_RESPONSE_BYTES {
            break;
        }
        body.extend(chunk);
    }
    if !response.status().is_success() {
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let error_code = body["error"].as_str().unwrap_or_default();
        return Err(ProviderError::Refused(response.status(), error_code.into()));
    }
    serde_json::from_slice(&body).map_err(|_| ProviderError::InvalidResponse)
}

async fn federated_token() -> Result<String, ProviderError> {
    let file = env::var_os(FEDERATED_TOKEN).unwrap_or_default();
    tokio::fs::read_to_string(file)
        .await
        .map_err(|error| ProviderError::FederatedToken(error.to_string()))
}

fn form_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl Provider {
    /// The provider that `objects` set up, if any. Makes no request.
    pub fn parse(objects: &[Arc<Object>]) -> (Option<Self>, Vec<Problem>) {
        let (config, mut problems) = Config::read(objects);
        match config.map(Self::new).transpose() {
            Ok(provider) => (provider, problems),
            Err(problem) => {
                problems.push(problem);
                (None, problems)
            }
        }
    }

    fn new(config: Config) -> Result<Self, Problem> {
        let invalid = |_| {
            Problem::new(
                code::INVALID_SSO,
                "oidc.config: rootCA must hold the provider's CA, as PEM",
            )
        };
        let mut builder = Client::builder()
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none());
        if !config.root_ca.is_empty() || config.issuer.starts_with("http:") {
            let roots = Certificate::from_pem_bundle(config.root_ca.as_bytes()).map_err(invalid)?;
            builder = builder.tls_certs_only(roots);
        }
        Ok(Self {
            config,
            client: builder.build().map_err(invalid)?,
            cache: Mutex::default(),
        })
    }

    /// The metadata and keys, fetched again if they are older than `max_age`. While the provider is
    /// unreachable, the last keys stay in use.
    async fn metadata(&self, max_age: Duration) -> Result<Arc<Metadata>, ProviderError> {
        let mut cache = self.cache.lock().await;
        let mut previous = None;
        if let Some(cached) = &*cache {
            let lifetime = match cached.result {
                Ok(_) => max_age,
                Err(_) => MIN_FETCH_INTERVAL,
            };
            if cached.fetched_at.elapsed() < lifetime {
                return cached.result.clone();
            }
            previous = cached.result.clone().ok();
        }
        let result = match self.discover().await {
            Ok(metadata) => Ok(metadata),
            Err(error) => {
                warn!(%error, "cannot read the identity provider's keys");
                previous.ok_or(error)
            }
        };
        *cache = Some(CachedMetadata {
            fetched_at: Instant::now(),
            result: result.clone(),
        });
        result
    }

    async fn discover(&self) -> Result<Arc<Metadata>, ProviderError> {
        let issuer = &self.config.issuer;
        let url = format!(
            "{}/.well-known/openid-configuration",
            issuer.trim_end_matches('/')
        );
        let mut metadata: Metadata = fetch(self.client.get(url)).await?;
        if metadata.issuer != *issuer {
            return Err(ProviderError::IssuerMismatch(metadata.issuer));
        }
        let key_set: KeySet = fetch(self.client.get(endpoint(&metadata.jwks_uri)?)).await?;
        metadata.keys = key_set.keys;
        Ok(Arc::new(metadata))
    }

    /// Authenticates an ID token that is used as a bearer token.
    pub async fn verify(&self, token: &str) -> Result<Person, Error> {
        let claims = self.verified_claims(token).await?;
        // Without their groups, a person would escape the lines that deny those groups.
        if self.config.group_source(&claims).is_some() {
            return Err(Rejection::GroupsNotInToken.into());
        }
        Ok(self.config.person(&claims, now())?)
    }

    /// The claims of a token that the provider has signed.
    async fn verified_claims(&self, token: &str) -> Result<Value, Error> {
        let signed = Signed::parse(token).ok_or(Rejection::UnknownToken)?;
        // The second attempt has newer keys, in case the provider has rotated them.
        for max_age in [METADATA_MAX_AGE, MIN_FETCH_INTERVAL] {
            let metadata = self.metadata(max_age).await?;
            if let Some(claims) = signed.claims(&metadata.keys) {
                return Ok(claims.clone());
            }
        }
        Err(Rejection::UnknownToken.into())
    }

    fn callback_url(&self) -> String {
        format!("{}/auth/callback", self.config.console)
    }

    /// Where to send a browser to log in. The browser keeps `secret` for
    /// [`Provider::finish_login`], so any replica can handle the callback.
    pub async fn login_url(&self, secret: &str) -> Result<Url, Error> {
        let metadata = self.metadata(METADATA_MAX_AGE).await?;
        let mut url = endpoint(&metadata.authorization_endpoint)?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(derive("verifier", secret)));
        if let Some(claims) = &self.config.requested_claims {
            url.query_pairs_mut()
                .append_pair("claims", &json!({"id_token": claims}).to_string());
        }
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.config.client_id),
            ("redirect_uri", &self.callback_url()),
            ("scope", &self.config.requested_scopes.join(" ")),
            ("state", &derive("state", secret)),
            ("nonce", &derive("nonce", secret)),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        if !self.config.domain_hint.is_empty() {
            url.query_pairs_mut()
                .append_pair("domain_hint", &self.config.domain_hint);
        }
        Ok(url)
    }

    /// Authenticates the browser that has returned from the provider with `state` and `code`.
    pub async fn finish_login(
        &self,
        secret: &str,
        state: &str,
        code: &str,
    ) -> Result<Person, Error> {
        if state != derive("state", secret) {
            return Err(Rejection::LoginMismatch.into());
        }
        let tokens = self
            .exchange_code(code, &derive("verifier", secret))
            .await?;
        let id_token = tokens["id_token"]
            .as_str()
            .ok_or(ProviderError::NoIdToken)?;
        let mut claims = self.verified_claims(id_token).await?;
        if claims["nonce"] != derive("nonce", secret) {
            return Err(Rejection::LoginMismatch.into());
        }
        if let Some(source) = self.config.group_source(&claims) {
            let access_token = tokens["access_token"]
                .as_str()
                .ok_or(ProviderError::NoAccessToken)?;
            let groups = self
                .fetch_groups(&source, access_token, &claims["sub"])
                .await?;
            claims[self.config.groups_claim()] = groups;
        }
        Ok(self.config.person(&claims, now())?)
    }

    /// Exchanges an authorization code for the token endpoint's response.
    async fn exchange_code(&self, code: &str, verifier: &str) -> Result<Value, ProviderError> {
        let metadata = self.metadata(METADATA_MAX_AGE).await?;
        let client_id = self.config.client_id.as_str();
        let client_secret = self.config.client_secret.as_str();
        let callback_url = self.callback_url();
        let assertion = if self.config.azure.use_workload_identity {
            Some(federated_token().await?)
        } else {
            None
        };
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &callback_url),
            ("code_verifier", verifier),
            ("client_id", client_id),
        ];
        let mut request = self.client.post(endpoint(&metadata.token_endpoint)?);
        if let Some(assertion) = &assertion {
            form.push(("client_assertion_type", JWT_ASSERTION));
            form.push(("client_assertion", assertion.trim()));
        } else if !client_secret.is_empty() {
            if metadata.supports_auth_method("client_secret_post")
                && !metadata.supports_auth_method("client_secret_basic")
            {
                form.push(("client_secret", client_secret));
            } else {
                let password = form_encode(client_secret);
                request = request.basic_auth(form_encode(client_id), Some(password));
            }
        }
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        fetch(request.body(body)).await
    }

    async fn fetch_groups(
        &self,
        source: &GroupSource,
        access_token: &str,
        subject: &Value,
    ) -> Result<Value, ProviderError> {
        match source {
            GroupSource::UserInfo(url) => {
                let request = self.client.get(endpoint(url)?).bearer_auth(access_token);
                let info: Value = fetch(request).await?;
                if info["sub"] != *subject {
                    return Err(ProviderError::SubjectMismatch);
                }
                Ok(info[self.config.groups_claim()].clone())
            }
            GroupSource::Graph(url) => {
                let request = self
                    .client
                    .post(endpoint(url)?)
                    .bearer_auth(access_token)
                    .header(CONTENT_TYPE, "application/json")
                    .body(r#"{"securityEnabledOnly":true}"#);
                let response: Value = fetch(request).await?;
                Ok(response["value"].clone())
            }
        }
    }
}
