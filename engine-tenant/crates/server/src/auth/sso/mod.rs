//! The single sign-on settings, as Argo CD keeps them in `argocd-cm`.

mod claims;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tandem_manifest::{Object, Problem, code, yaml};
use tandem_sync::watch::WatchQuery;
use tenant_model::{configuration::CONFIG_MAP, entries::entries_of, rbac};
use tenant_state::watched_config;
use url::Url;

use super::token::derive;

const SECRET: &str = "argocd-secret";

const GRAPH: &str = "https://graph.microsoft.com/v1.0";
/// The keys of [`Config`].
const KEYS: [&str; 19] = [
    "allowedAudiences",
    "azure",
    "cliClientID",
    "clientID",
    "clientSecret",
    "domainHint",
    "enableUserInfoGroups",
    "groupsClaim",
    "groupsPrefix",
    "issuer",
    "logoutURL",
    "name",
    "requestedIDTokenClaims",
    "requestedScopes",
    "rootCA",
    "userInfoBaseURL",
    "userInfoPath",
    "usernameClaim",
    "usernamePrefix",
];

/// `oidc.config`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// What the login button calls the provider.
    #[serde(default)]
    pub name: String,
    /// The provider's issuer URL.
    pub issuer: String,
    /// The engine's client id there.
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// Its secret; empty for a public client.
    #[serde(default)]
    pub client_secret: String,
    /// The scopes to request.
    #[serde(default = "default_scopes")]
    pub requested_scopes: Vec<String>,
    /// The claims to request.
    #[serde(default, rename = "requestedIDTokenClaims")]
    pub requested_claims: Option<Value>,
    /// The certificates to trust, in place of the system's.
    #[serde(default, rename = "rootCA")]
    pub root_ca: String,
    #[serde(default, rename = "cliClientID")]
    cli_client_id: String,
    #[serde(default)]
    allowed_audiences: Vec<String>,
    /// Tells the provider which organisation people belong to.
    #[serde(default)]
    pub domain_hint: String,
    #[serde(default, rename = "logoutURL")]
    logout_url: String,
    #[serde(default)]
    enable_user_info_groups: bool,
    #[serde(default, rename = "userInfoBaseURL")]
    user_info_base_url: String,
    #[serde(default)]
    user_info_path: String,
    /// What only Entra ID needs.
    #[serde(default)]
    pub azure: Azure,
    username_claim: Option<String>,
    groups_claim: Option<String>,
    #[serde(default)]
    username_prefix: String,
    #[serde(default)]
    groups_prefix: String,
    /// The console's address, with no slash at its end.
    #[serde(skip)]
    pub console: String,
    /// The claims whose values are treated as groups.
    #[serde(skip)]
    scopes: Vec<String>,
}

/// `azure` in `oidc.config`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Azure {
    /// Whether the Pod's federated token is sent in place of a client secret.
    pub use_workload_identity: bool,
    enable_user_group_overage_claim: bool,
    graph_api_endpoint: Option<String>,
    #[serde(flatten)]
    unknown_keys: BTreeMap<String, Value>,
}

/// A URL that gives the groups of whoever an access token is for.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub enum GroupSource {
    /// OpenID Connect's UserInfo endpoint.
    UserInfo(String),
    /// Microsoft Graph, for someone with more groups than Entra ID puts in a token.
    Graph(String),
}

/// Why single sign-on is off. No message quotes a secret.
#[derive(Debug, thiserror::Error)]
enum ConfigError {
    #[error("dex.config is not supported; run Dex by itself, and name it in oidc.config")]
    Dex,
    #[error("{0}")]
    Yaml(Problem),
    #[error("oidc.config must be a map with issuer and clientID")]
    NotAMap,
    #[error("oidc.config: {key} must be text; put it in quotes")]
    NotText { key: String },
    #[error("oidc.config: {key} names a key that no Secret of Argo CD's has")]
    UnresolvedReference { key: String },
    #[error("oidc.config: {0}")]
    InvalidField(serde_path_to_error::Error<serde_json::Error>),
    #[error("oidc.config: issuer must be an https:// URL")]
    InsecureIssuer,
    #[error("url must be the console's address with no path, such as https://tandem.example.com")]
    InvalidConsoleUrl,
    #[error(
        "oidc.config needs `scopes` in {} to be a list, such as '[groups, email]'",
        rbac::CONFIG_MAP
    )]
    InvalidScopes,
}

fn default_scopes() -> Vec<String> {
    ["openid", "profile", "email", "groups"]
        .map(String::from)
        .into()
}

/// Whether what is sent to a URL is safe from others on the network.
pub fn is_https_or_loopback(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    };
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
}

impl Config {
    /// The objects that [`Config::read`] needs.
    pub fn queries(namespace: &str) -> [WatchQuery; 4] {
        let referable_secrets =
            WatchQuery::new("v1", "Secret", namespace).labelled("app.kubernetes.io/part-of=argocd");
        [
            watched_config::config_map(namespace, CONFIG_MAP),
            watched_config::config_map(namespace, rbac::CONFIG_MAP),
            watched_config::secret(namespace, SECRET),
            referable_secrets,
        ]
    }

    /// The settings, if there are any that work, and what is wrong or has no effect.
    pub fn read(objects: &[Arc<Object>]) -> (Option<Self>, Vec<Problem>) {
        let mut messages = Vec::new();
        let config = match Self::parse(objects, &mut messages) {
            Ok(config) => config,
            Err(error) => {
                messages.push(format!("{error}; until then single sign-on is off"));
                None
            }
        };
        let problems = messages
            .into_iter()
            .map(|message| Problem::new(code::INVALID_SSO, format!("{CONFIG_MAP}: {message}")));
        (config, problems.collect())
    }

    /// `None` if single sign-on is not configured. Adds a warning for each key that has no effect.
    fn parse(
        objects: &[Arc<Object>],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, ConfigError> {
        let settings = entries_of(objects, "ConfigMap", CONFIG_MAP);
        let setting = |key: &str| settings.get(key).filter(|text| !text.is_empty());
        let Some(text) = setting("oidc.config") else {
            return match setting("dex.config") {
                Some(_) => Err(ConfigError::Dex),
                None => Ok(None),
            };
        };
        let mut value = yaml::parse("oidc.config", text.as_bytes()).map_err(ConfigError::Yaml)?;
        let fields = value.as_object_mut().ok_or(ConfigError::NotAMap)?;
        fields.retain(|_, field| !field.is_null());
        for (key, field) in fields.iter() {
            if let Some(why) = why_ignored(key, field) {
                warnings.push(format!("oidc.config: {key} is not read; {why}"));
            }
        }
        fields.retain(|key, _| KEYS.contains(&key.as_str()));
        resolve_references(fields, objects)?;
        let mut config: Self =
            serde_path_to_error::deserialize(value).map_err(ConfigError::InvalidField)?;
        for key in config.azure.unknown_keys.keys() {
            warnings.push(format!("oidc.config: azure.{key} is not read"));
        }
        if !Url::parse(&config.issuer).is_ok_and(|issuer| is_https_or_loopback(&issuer)) {
            return Err(ConfigError::InsecureIssuer);
        }
        let console = setting("url")
            .filter(|url| Url::parse(url).is_ok_and(|url| url.has_host() && url.path() == "/"))
            .ok_or(ConfigError::InvalidConsoleUrl)?;
        config.console = console.trim_end_matches('/').into();
        config.scopes = scopes(objects)?;
        Ok(Some(config))
    }

    /// Where to fetch a person's groups, if their ID token does not list them.
    pub fn group_source(&self, claims: &Value) -> Option<GroupSource> {
        if self.enable_user_info_groups && !self.user_info_path.is_empty() {
            let base = if self.user_info_base_url.is_empty() {
                &self.issuer
            } else {
                &self.user_info_base_url
            };
            let path = self.user_info_path.trim_start_matches('/');
            return Some(GroupSource::UserInfo(format!(
                "{}/{path}",
                base.trim_end_matches('/')
            )));
        }
        if self.azure.enable_user_group_overage_claim && !claims["_claim_names"]["groups"].is_null()
        {
            let graph = self
                .azure
                .graph_api_endpoint
                .as_deref()
                .filter(|url| !url.is_empty())
                .unwrap_or(GRAPH);
            return Some(GroupSource::Graph(format!(
                "{}/me/getMemberGroups",
                graph.trim_end_matches('/')
            )));
        }
        None
    }

    /// The claim that lists a person's groups.
    pub fn groups_claim(&self) -> &str {
        self.groups_claim.as_deref().unwrap_or("groups")
    }

    /// The provider's logout page. No ID token is kept to name the person by, so it names the
    /// client.
    pub fn logout_url(&self) -> Option<Url> {
        let template = Url::parse(&self.logout_url)
            .ok()
            .filter(is_https_or_loopback)?;
        let pairs = template
            .query_pairs()
            .filter(|(key, value)| key != "client_id" && !value.contains("{{token}}"))
            .map(|(key, value)| (key, value.replace("{{logoutRedirectURL}}", &self.console)));
        let mut url = template.clone();
        url.query_pairs_mut()
            .clear()
            .extend_pairs(pairs)
            .append_pair("client_id", &self.client_id);
        Some(url)
    }

    /// Changes with each setting that decides who may log in, or under which names.
    pub fn digest(&self) -> String {
        let settings = json!([
            [
                &self.issuer,
                &self.client_id,
                &self.cli_client_id,
                &self.username_prefix,
                &self.groups_prefix
            ],
            [&self.allowed_audiences, &self.scopes],
            [&self.username_claim, &self.groups_claim],
            self.group_source(&json!({"_claim_names": {"groups": true}})),
        ]);
        derive("sign-on settings", &settings.to_string())
    }
}

/// Replaces each `$KEY` and `$SECRET:KEY` with that entry of a Secret.
fn resolve_references(
    fields: &mut Map<String, Value>,
    objects: &[Arc<Object>],
) -> Result<(), ConfigError> {
    for (key, field) in fields {
        // A client id or secret of digits alone would otherwise be quoted in the message about its
        // type.
        if field.is_number() {
            return Err(ConfigError::NotText { key: key.clone() });
        }
        let Some(reference) = field.as_str().and_then(|text| text.strip_prefix('$')) else {
            continue;
        };
        let (secret, entry) = reference.split_once(':').unwrap_or((SECRET, reference));
        let Some(value) = entries_of(objects, "Secret", secret).remove(entry) else {
            return Err(ConfigError::UnresolvedReference { key: key.clone() });
        };
        *field = value.into();
    }
    Ok(())
}

/// Why a key of `oidc.config` has no effect, unless the engine does what it says.
fn why_ignored(key: &str, value: &Value) -> Option<&'static str> {
    let why = match key {
        _ if KEYS.contains(&key) => return None,
        "enablePKCEAuthentication" if *value == true => return None,
        "enablePKCEAuthentication" => "login always uses PKCE",
        "skipAudienceCheckWhenTokenHasNoAudience" if *value == false => return None,
        "skipAudienceCheckWhenTokenHasNoAudience" => "a token always needs an audience",
        "refreshTokenThreshold" => "a session ends when its ID token does, and is not renewed",
        "userInfoCacheExpiration" => "groups are read once, at each login",
        _ => "check its spelling",
    };
    Some(why)
}

/// The claims whose values the policy treats as groups.
fn scopes(objects: &[Arc<Object>]) -> Result<Vec<String>, ConfigError> {
    let entries = entries_of(objects, "ConfigMap", rbac::CONFIG_MAP);
    let Some(text) = entries.get(rbac::SCOPES).filter(|text| !text.is_empty()) else {
        return Ok(vec!["groups".into()]);
    };
    let list =
        yaml::parse(rbac::SCOPES, text.as_bytes()).map_err(|_| ConfigError::InvalidScopes)?;
    serde_json::from_value(list).map_err(|_| ConfigError::InvalidScopes)
}

#[cfg(test)]
mod tests;
