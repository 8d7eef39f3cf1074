//! Talks to an OpenID Connect provider: its metadata, its keys, and the authorisation code flow
//! with PKCE.

use std::{env, sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::{Certificate, Client, RequestBuilder, header::CONTENT_TYPE, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tandem_manifest::{Object, Problem, code};
use tandem_service::describe;
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;
use url::{Url, form_urlencoded};

use super::{
    Error, Person,
    jws::{Key, Signed},
    now,
    sso::{Config, GroupSource, is_private},
    token::derive,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A key that the provider has withdrawn stops counting after this long, if the provider can be
/// reached.
const KEPT: Duration = Duration::from_secs(600);
/// Tokens with unknown keys cannot make the engine ask the provider more often than this.
const PAUSE: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 1 << 20;
/// Azure's workload identity puts the path of the Pod's token in this variable.
const FEDERATED_TOKEN: &str = "AZURE_FEDERATED_TOKEN_FILE";

/// The provider in `argocd-cm`.
pub struct Provider {
    /// The settings.
    pub config: Config,
    client: Client,
    known: Mutex<Option<(Instant, Found)>>,
}

type Found = Result<Arc<Metadata>, Error>;

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(skip)]
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Key>,
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("cannot use the identity provider: {cause}"))
}

fn address(text: &str) -> Result<Url, Error> {
    Url::parse(text)
        .ok()
        .filter(is_private)
        .ok_or_else(|| unavailable("its endpoints must be https:// URLs"))
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    let failed = |error: reqwest::Error| unavailable(describe(&error.without_url()));
    let mut answer = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = answer
        .chunk()
        .await
        .map_err(failed)?
        .filter(|_| body.len() < LARGEST_ANSWER)
    {
        body.extend(chunk);
    }
    if !answer.status().is_success() {
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        return Err(unavailable(format!(
            "it answered {} {:.80}",
            answer.status(),
            refusal["error"].as_str().unwrap_or("")
        )));
    }
    serde_json::from_slice(&body)
        .map_err(|_| unavailable("its answer is not what OpenID Connect prescribes"))
}

async fn federated_token() -> Result<String, Error> {
    let file = env::var_os(FEDERATED_TOKEN).unwrap_or_default();
    tokio::fs::read_to_string(file).await.map_err(|error| {
        unavailable(format!(
            "cannot read the file in {FEDERATED_TOKEN} ({error}); give the Pod a workload identity"
        ))
    })
}

impl Provider {
    /// The provider that `objects` set up, if any. Makes no request.
    pub fn parse(objects: &[Arc<Object>]) -> (Option<Self>, Vec<Problem>) {
        let (config, mut problems) = Config::read(objects);
        let provider = config.and_then(|config| {
            Self::new(config)
                .map_err(|problem| problems.push(problem))
                .ok()
        });
        (provider, problems)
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
            builder = builder.tls_certs_only(
                Certificate::from_pem_bundle(config.root_ca.as_bytes()).map_err(invalid)?,
            );
        }
        Ok(Self {
            config,
            client: builder.build().map_err(invalid)?,
            known: Mutex::default(),
        })
    }

    /// While the provider is out of reach, the last keys stand.
    async fn metadata(&self, max_age: Duration) -> Result<Arc<Metadata>, Error> {
        let mut known = self.known.lock().await;
        let last = match known.clone() {
            Some((at, last)) if at.elapsed() < if last.is_ok() { max_age } else { PAUSE } => {
                return last;
            }
            last => last.and_then(|(_, last)| last.ok()),
        };
        let found = self
            .discover()
            .await
            .inspect_err(|error| warn!(%error, "cannot read the provider's keys"));
        known
            .insert((Instant::now(), found.or_else(|error| last.ok_or(error))))
            .1
            .clone()
    }

    async fn discover(&self) -> Result<Arc<Metadata>, Error> {
        let issuer = &self.config.issuer;
        let url = format!(
            "{}/.well-known/openid-configuration",
            issuer.trim_end_matches('/')
        );
        let mut metadata: Metadata = fetch(self.client.get(url)).await?;
        if metadata.issuer != *issuer {
            return Err(unavailable(format!(
                "it calls itself {:.200}; make that the issuer",
                metadata.issuer
            )));
        }
        metadata.keys = fetch::<KeySet>(self.client.get(address(&metadata.jwks_uri)?))
            .await?
            .keys;
        Ok(Arc::new(metadata))
    }

    /// Who an ID token stands for.
    pub async fn verify(&self, token: &str) -> Result<Person, Error> {
        let claims = self.claims(token).await?;
        // Without their groups, a person would escape what those are denied.
        if self.config.group_source(&claims).is_some() {
            return Err(Error::Unproven(
                "an ID token does not tell your groups; sign in to the console, whose account \
                 page has a token",
            ));
        }
        self.config.person(&claims, now()).map_err(Error::Unproven)
    }

    async fn claims(&self, token: &str) -> Result<Value, Error> {
        let signed = Signed::parse(token).ok_or(Error::UNKNOWN)?;
        for max_age in [KEPT, PAUSE] {
            if let Some(claims) = signed.claims(&self.metadata(max_age).await?.keys) {
                return Ok(claims.clone());
            }
        }
        Err(Error::UNKNOWN)
    }

    fn callback(&self) -> String {
        format!("{}/auth/callback", self.config.console)
    }

    /// Where to send a browser. It keeps `secret` for [`Provider::finish`], so any replica can take
    /// the answer.
    pub async fn begin(&self, secret: &str) -> Result<Url, Error> {
        let mut url = address(&self.metadata(KEPT).await?.authorization_endpoint)?;
        let claims = self
            .config
            .requested_claims
            .as_ref()
            .map(|claims| json!({"id_token": claims}).to_string());
        url.query_pairs_mut()
            .extend_pairs(claims.map(|claims| ("claims", claims)))
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.config.client_id),
                ("redirect_uri", &self.callback()),
                ("scope", &self.config.requested_scopes.join(" ")),
                ("state", &derive("state", secret)),
                ("nonce", &derive("nonce", secret)),
                (
                    "code_challenge",
                    &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(derive("verifier", secret))),
                ),
                ("code_challenge_method", "S256"),
            ]);
        if !self.config.domain_hint.is_empty() {
            url.query_pairs_mut()
                .append_pair("domain_hint", &self.config.domain_hint);
        }
        Ok(url)
    }

    /// Trades the code that a browser has brought back for who it stands for.
    pub async fn finish(&self, secret: &str, state: &str, code: &str) -> Result<Person, Error> {
        const FOREIGN: Error =
            Error::Unproven("this sign-in did not start in this browser; try again");
        if state != derive("state", secret) {
            return Err(FOREIGN);
        }
        let metadata = self.metadata(KEPT).await?;
        let Config {
            client_id,
            client_secret,
            ..
        } = &self.config;
        let callback = self.callback();
        let verifier = derive("verifier", secret);
        let assertion = if self.config.azure.use_workload_identity {
            Some(federated_token().await?)
        } else {
            None
        };
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &callback),
            ("code_verifier", &verifier),
            ("client_id", client_id),
        ];
        let mut request = self.client.post(address(&metadata.token_endpoint)?);
        let takes = |method: &str| {
            metadata
                .token_endpoint_auth_methods_supported
                .iter()
                .any(|known| known == method)
        };
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match (&assertion, client_secret.as_str()) {
            (Some(assertion), _) => form.extend([
                (
                    "client_assertion_type",
                    "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
                ),
                ("client_assertion", assertion.trim()),
            ]),
            (None, "") => {}
            (None, secret) if takes("client_secret_post") && !takes("client_secret_basic") => {
                form.push(("client_secret", secret))
            }
            (None, secret) => request = request.basic_auth(escape(client_id), Some(escape(secret))),
        }
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        let answer: Value = fetch(
            request
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(body),
        )
        .await?;
        let token = answer["id_token"]
            .as_str()
            .ok_or_else(|| unavailable("it gave no ID token; ask for the scope openid"))?;
        let mut claims = self.claims(token).await?;
        if claims["nonce"] != derive("nonce", secret) {
            return Err(FOREIGN);
        }
        if let Some(source) = self.config.group_source(&claims) {
            let access_token = answer["access_token"]
                .as_str()
                .ok_or_else(|| unavailable("it gave no access token"))?;
            claims[self.config.groups_claim()] =
                self.groups(&source, access_token, &claims["sub"]).await?;
        }
        self.config.person(&claims, now()).map_err(Error::Unproven)
    }

    async fn groups(
        &self,
        source: &GroupSource,
        access_token: &str,
        subject: &Value,
    ) -> Result<Value, Error> {
        match source {
            GroupSource::UserInfo(url) => {
                let info: Value =
                    fetch(self.client.get(address(url)?).bearer_auth(access_token)).await?;
                if info["sub"] != *subject {
                    return Err(unavailable("its UserInfo is about someone else"));
                }
                Ok(info[self.config.groups_claim()].clone())
            }
            GroupSource::Graph(url) => {
                let request = self.client.post(address(url)?).bearer_auth(access_token);
                let request = request
                    .header(CONTENT_TYPE, "application/json")
                    .body(r#"{"securityEnabledOnly":true}"#);
                Ok(fetch::<Value>(request).await?["value"].clone())
            }
        }
    }
}
