//! Access tokens from Google's metadata server, which knows the node's or the pod's service
//! account.

use std::{collections::HashMap, env, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::{Client, Response, redirect};
use serde::Deserialize;
use tandem_manifest::{Problem, code};
use tokio::time::Instant;
use url::Url;

use super::{Settings, Tls, error::FetchError, http::root_cause, tls};

const SCOPES: &str =
    "https://www.googleapis.com/auth/cloud-platform,https://www.googleapis.com/auth/userinfo.email";
/// The metadata server returns the same token until about five minutes before it expires.
const RENEW_BEFORE: Duration = Duration::from_secs(225);

/// The host and port of the metadata server, which `GCE_METADATA_HOST` overrides.
pub(crate) fn metadata_host() -> String {
    let host = env::var("GCE_METADATA_HOST").ok();
    host.filter(|host| !host.is_empty())
        .unwrap_or_else(|| "169.254.169.254".into())
}

/// Artifact Registry and Container Registry, over HTTPS.
pub(crate) fn is_registry_host(url: &Url) -> bool {
    let host = url.domain().unwrap_or_default();
    let is_googles = host == "gcr.io" || host.ends_with(".gcr.io") || host.ends_with(".pkg.dev");
    is_googles && url.scheme() == "https" && url.port().is_none()
}

/// Cloud Source Repositories, Secure Source Manager and Git-on-Borg, over HTTPS.
pub(super) fn is_git_host(url: &Url) -> bool {
    let host = url.domain().unwrap_or_default();
    let is_googles = host == "source.developers.google.com"
        || host.ends_with(".sourcemanager.dev")
        || host.ends_with(".googlesource.com");
    is_googles && url.scheme() == "https" && url.port().is_none()
}

#[derive(Clone)]
pub(super) struct Token {
    pub account: String,
    pub value: String,
    renew_at: Instant,
}

type Slot = Arc<tokio::sync::Mutex<Option<Token>>>;

/// The current token of each account.
#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<Option<String>, Slot>>);

impl Tokens {
    pub async fn get(
        &self,
        account: Option<&str>,
        settings: &Settings,
    ) -> Result<Token, FetchError> {
        self.get_from(&settings.metadata_host, settings.idle_timeout, account)
            .await
    }

    async fn get_from(
        &self,
        host: &str,
        timeout: Duration,
        account: Option<&str>,
    ) -> Result<Token, FetchError> {
        let slot = self
            .0
            .lock()
            .entry(account.map(String::from))
            .or_default()
            .clone();
        let mut slot = slot.lock().await;
        if let Some(token) = &*slot
            && Instant::now() < token.renew_at
        {
            return Ok(token.clone());
        }
        let token = request(host, timeout).await.map_err(|error| {
            let cause = root_cause(error);
            let remedy =
                "check that the engine runs on Google Cloud and that Workload Identity is set up";
            FetchError::new(
                code::FETCH_FAILED,
                format!("the metadata server at {host} gave no token: {cause}; {remedy}"),
            )
        })?;
        // With Workload Identity the Pod has one account. Using a different one from the one that
        // was requested would hide a mistake.
        if let Some(account) = account
            && !account.eq_ignore_ascii_case(&token.account)
        {
            let why = format!(
                "the engine runs as the Google account {}, not {account}; annotate its \
                 ServiceAccount with iam.gke.io/gcp-service-account: {account}",
                token.account
            );
            return Err(FetchError::new(code::BAD_GIT_SETTINGS, why));
        }
        Ok(slot.insert(token).clone())
    }

    /// Discards a token that a server has rejected.
    pub fn forget(&self, account: Option<&str>) {
        self.0.lock().remove(&account.map(String::from));
    }
}

/// The tokens for registries and chart repositories.
pub(crate) struct RegistryTokens {
    tokens: Tokens,
    metadata_host: String,
}

impl RegistryTokens {
    /// The user name with which Google's registries take an access token as the password.
    pub const USER: &str = "oauth2accesstoken";
    const TIMEOUT: Duration = Duration::from_secs(30);

    pub fn new(metadata_host: String) -> Self {
        Self {
            tokens: Tokens::default(),
            metadata_host,
        }
    }

    pub async fn get(&self, account: Option<&str>) -> Result<String, Problem> {
        let token = self
            .tokens
            .get_from(&self.metadata_host, Self::TIMEOUT, account)
            .await;
        token
            .map(|token| token.value)
            .map_err(|error| Problem::new(error.code, error.message))
    }

    /// Discards a token that a server has rejected.
    pub fn forget(&self, account: Option<&str>) {
        self.tokens.forget(account);
    }
}

async fn request(host: &str, timeout: Duration) -> reqwest::Result<Token> {
    #[derive(Deserialize)]
    struct TokenResponse {
        access_token: String,
        expires_in: u32,
    }

    let mut builder = Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
        .timeout(timeout);
    if let Ok(tls) = tls::config(&Tls::default()) {
        builder = builder.tls_backend_preconfigured(tls);
    }
    let client = builder.build()?;
    let get = async |path: &str| {
        let url =
            format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/{path}");
        client
            .get(url)
            .header("Metadata-Flavor", "Google")
            .send()
            .await
            .and_then(Response::error_for_status)
    };
    let account = get("email").await?.text().await?.trim().to_owned();
    let response: TokenResponse = get(&format!("token?scopes={SCOPES}")).await?.json().await?;
    let renew_at = Instant::now()
        + Duration::from_secs(response.expires_in.into()).saturating_sub(RENEW_BEFORE);
    Ok(Token {
        account,
        value: response.access_token,
        renew_at,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_googles_registries_over_https_count_as_googles() {
        for (url, expected) in [
            ("https://gcr.io/v2/token", true),
            ("https://eu.gcr.io/v2/", true),
            ("https://europe-west1-docker.pkg.dev:443/v2/", true),
            ("http://gcr.io/v2/", false),
            ("https://gcr.io:5000/v2/", false),
            ("https://notgcr.io/v2/", false),
            ("https://gcr.io.example.com/v2/", false),
            ("https://gcr.io@example.com/v2/", false),
            ("https://example.com/us-docker.pkg.dev", false),
        ] {
            assert_eq!(is_registry_host(&url.parse().unwrap()), expected, "{url}");
        }
    }
}
