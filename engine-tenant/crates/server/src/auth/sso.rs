//! The single sign-on settings, as Argo CD keeps them in `argocd-cm`, and what they make of an ID
//! token's claims.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, code, yaml};
use tandem_sync::watch::WatchQuery;
use tenant_model::{configuration::CONFIG_MAP, entries::entries_of, rbac};
use tenant_state::setting;
use url::Url;

use super::{Person, token::derive};

const SECRET: &str = "argocd-secret";
/// How far ahead of ours a provider's clock may be, in seconds.
const SKEW: i64 = 60;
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
    /// What the sign-in button calls the provider.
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
    /// The scopes to ask for.
    #[serde(default = "usual_scopes")]
    pub requested_scopes: Vec<String>,
    /// The claims to ask for.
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
    /// The claims that stand for groups.
    #[serde(skip)]
    scopes: Vec<String>,
}

/// `azure` in `oidc.config`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Azure {
    /// Whether the Pod's federated token stands in for a client secret.
    pub use_workload_identity: bool,
    enable_user_group_overage_claim: bool,
    graph_api_endpoint: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// A URL that gives the groups of whoever an access token is for.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub enum GroupSource {
    /// OpenID Connect's UserInfo endpoint.
    UserInfo(String),
    /// Microsoft Graph, for someone with more groups than Entra ID puts in a token.
    Graph(String),
}

fn usual_scopes() -> Vec<String> {
    ["openid", "profile", "email", "groups"]
        .map(String::from)
        .into()
}

/// Whether what is sent to a URL is safe from others on the network.
pub fn is_private(url: &Url) -> bool {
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
        let others =
            WatchQuery::new("v1", "Secret", namespace).labelled("app.kubernetes.io/part-of=argocd");
        [
            setting::config_map(namespace, CONFIG_MAP),
            setting::config_map(namespace, rbac::CONFIG_MAP),
            setting::secret(namespace, SECRET),
            others,
        ]
    }

    /// The settings, if there are any that work, and what is wrong or has no effect.
    pub fn read(objects: &[Arc<Object>]) -> (Option<Self>, Vec<Problem>) {
        let settings = entries_of(objects, "ConfigMap", CONFIG_MAP);
        let mut notes = Vec::new();
        let config = match settings.get("oidc.config").filter(|text| !text.is_empty()) {
            Some(text) => Self::parse(text, &settings, objects, &mut notes).map(Some),
            None if settings
                .get("dex.config")
                .is_some_and(|text| !text.is_empty()) =>
            {
                Err(
                    "dex.config is not supported; run Dex by itself, and name it in oidc.config"
                        .into(),
                )
            }
            None => Ok(None),
        };
        let config = config.unwrap_or_else(|fault| {
            notes.push(format!("{fault}; until then single sign-on is off"));
            None
        });
        let problem = |note| Problem::new(code::INVALID_SSO, format!("{CONFIG_MAP}: {note}"));
        (config, notes.into_iter().map(problem).collect())
    }

    fn parse(
        text: &str,
        settings: &BTreeMap<String, String>,
        objects: &[Arc<Object>],
        notes: &mut Vec<String>,
    ) -> Result<Self, String> {
        let mut value =
            yaml::parse("oidc.config", text.as_bytes()).map_err(|problem| problem.to_string())?;
        let fields = value
            .as_object_mut()
            .ok_or("oidc.config must be a map with issuer and clientID")?;
        fields.retain(|_, field| !field.is_null());
        notes.extend(
            fields
                .iter()
                .filter_map(|(key, field)| idle_note(key, field)),
        );
        fields.retain(|key, _| KEYS.contains(&key.as_str()));
        for (key, field) in fields {
            // A client id or secret of digits alone would otherwise be quoted in the message about
            // its type.
            if field.is_number() {
                return Err(format!("oidc.config: {key} must be text; put it in quotes"));
            }
            if let Some(reference) = field.as_str().and_then(|text| text.strip_prefix('$')) {
                let (secret, entry) = reference.split_once(':').unwrap_or((SECRET, reference));
                let found = entries_of(objects, "Secret", secret).remove(entry);
                *field = found
                    .ok_or(format!(
                        "oidc.config: {key} names a key that no Secret of Argo CD's has"
                    ))?
                    .into();
            }
        }
        let mut config: Self = serde_path_to_error::deserialize(value)
            .map_err(|error| format!("oidc.config: {error}"))?;
        notes.extend(
            config
                .azure
                .others
                .keys()
                .map(|key| format!("oidc.config: azure.{key} is not read")),
        );
        if !Url::parse(&config.issuer).is_ok_and(|issuer| is_private(&issuer)) {
            return Err("oidc.config: issuer must be an https:// URL".into());
        }
        let console = settings
            .get("url")
            .filter(|url| Url::parse(url).is_ok_and(|url| url.has_host() && url.path() == "/"));
        let console = console.ok_or(
            "url must be the console's address with no path, such as https://tandem.example.com",
        )?;
        config.console = console.trim_end_matches('/').into();
        config.scopes = scopes(objects)?;
        Ok(config)
    }

    /// Where a person's groups must be asked for, if their ID token does not tell them.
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

    /// The provider's page for signing out. No ID token is kept to name the person by, so it names
    /// the client.
    pub fn logout(&self) -> Option<Url> {
        let given = Url::parse(&self.logout_url).ok().filter(is_private)?;
        let pairs = given
            .query_pairs()
            .filter(|(key, value)| key != "client_id" && !value.contains("{{token}}"));
        let pairs =
            pairs.map(|(key, value)| (key, value.replace("{{logoutRedirectURL}}", &self.console)));
        let mut url = given.clone();
        url.query_pairs_mut()
            .clear()
            .extend_pairs(pairs)
            .append_pair("client_id", &self.client_id);
        Some(url)
    }

    /// Changes with each setting that decides who is let in, or under which names.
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

    /// Who a token's claims stand for at the time `now`, or why they do not count.
    pub fn person(&self, claims: &Value, now: i64) -> Result<Person, &'static str> {
        let is_ours = |audience: &str| match self.allowed_audiences.as_slice() {
            [] => audience == self.client_id || audience == self.cli_client_id,
            allowed => allowed.iter().any(|it| it == audience),
        };
        let time = |claim: &str| claims[claim].as_f64().map(|seconds| seconds as i64);
        let expires_at = time("exp").unwrap_or(0);
        if claims["iss"] != self.issuer {
            return Err("the token is from another issuer");
        } else if !texts(&claims["aud"]).any(is_ours) {
            return Err("the token is meant for another client");
        } else if expires_at <= now {
            return Err("the token has expired; sign in again");
        } else if time("nbf").is_some_and(|start| start > now + SKEW) {
            return Err("the token is not valid yet");
        }
        // Some providers send the flag as text. Entra ID sends none, so there the settings must ask
        // for the address.
        let is_verified = claims["email_verified"] == true || claims["email_verified"] == "true";
        let is_refuted = !is_verified && !claims["email_verified"].is_null();
        let claim = |name: &str| {
            if name == "email" && is_refuted {
                &Value::Null
            } else {
                &claims[name]
            }
        };
        let text = |name: &str| claim(name).as_str().filter(|text| !text.is_empty());
        let name = match self.username_claim.as_deref() {
            Some(claim) => text(claim),
            None if is_verified || self.scopes.iter().any(|scope| scope == "email") => {
                text("email").or(text("sub"))
            }
            None => text("sub"),
        };
        let user = |name: &str| format!("{}{name}", self.username_prefix);
        let listed = |scope: &String| {
            texts(claim(if scope == "groups" {
                self.groups_claim()
            } else {
                scope
            }))
        };
        Ok(Person {
            name: user(name.ok_or("the token names no user")?),
            ids: texts(&claims["sub"])
                .chain(texts(&claims["federated_claims"]["user_id"]))
                .map(user)
                .collect(),
            groups: self
                .scopes
                .iter()
                .flat_map(listed)
                .map(|group| format!("{}{group}", self.groups_prefix))
                .collect(),
            expires_at,
        })
    }
}

/// A claim that is one text or a list of them.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    items
        .iter()
        .filter_map(Value::as_str)
        .filter(|text| !text.is_empty())
}

/// What to say of a key of `oidc.config` that has no effect.
fn idle_note(key: &str, value: &Value) -> Option<String> {
    let why = match key {
        _ if KEYS.contains(&key) => return None,
        "enablePKCEAuthentication" if *value == true => return None,
        "enablePKCEAuthentication" => "sign-in always uses PKCE",
        "skipAudienceCheckWhenTokenHasNoAudience" if *value == false => return None,
        "skipAudienceCheckWhenTokenHasNoAudience" => "a token always needs an audience",
        "refreshTokenThreshold" => "a session ends when its ID token does, and is not renewed",
        "userInfoCacheExpiration" => "groups are read once, at each sign-in",
        _ => "check its spelling",
    };
    Some(format!("oidc.config: {key} is not read; {why}"))
}

/// The claims whose values a policy's lines take for groups.
fn scopes(objects: &[Arc<Object>]) -> Result<Vec<String>, String> {
    let entries = entries_of(objects, "ConfigMap", rbac::CONFIG_MAP);
    let Some(text) = entries.get(rbac::SCOPES).filter(|text| !text.is_empty()) else {
        return Ok(vec!["groups".into()]);
    };
    let list = yaml::parse(rbac::SCOPES, text.as_bytes())
        .ok()
        .and_then(|list| serde_json::from_value(list).ok());
    list.ok_or(format!(
        "oidc.config needs `scopes` in {} to be a list, such as '[groups, email]'",
        rbac::CONFIG_MAP
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(scopes: &str, config: &str) -> (Option<Config>, String) {
        let data = json!({"url": "https://tandem.example.com/", "oidc.config": config});
        let objects = [
            json!({"kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data}),
            json!({"kind": "ConfigMap", "metadata": {"name": rbac::CONFIG_MAP}, "data": {"scopes": scopes}}),
            json!({"kind": "Secret", "metadata": {"name": SECRET}, "stringData": {"sso": "marker\n"}}),
        ];
        let (config, problems) = Config::read(&objects.map(|object| Arc::new(Object(object))));
        (
            config,
            problems
                .into_iter()
                .map(|problem| problem.message + "\n")
                .collect(),
        )
    }

    fn read(scopes: &str, more: &str) -> (Option<Config>, String) {
        read_with(
            scopes,
            &format!("{{issuer: 'https://id.example.com', clientID: a, {more}}}"),
        )
    }

    #[test]
    fn a_fault_in_the_settings_names_the_key_and_no_secret() {
        let config = read("", "clientSecret: $sso").0.unwrap();
        assert_eq!(
            (&*config.client_secret, &*config.console),
            ("marker", "https://tandem.example.com")
        );
        for ((config, message), expected) in [
            (
                read_with("", "{issuer: 'http://id.example.com', clientID: a}"),
                "issuer must be",
            ),
            (
                read("", "clientSecret: $marker"),
                "clientSecret names a key",
            ),
            (read("", "clientSecret: 123"), "clientSecret must be text"),
            (read("", "allowedAudiences: a"), "allowedAudiences"),
            (read("[groups", ""), "`scopes` in argocd-rbac-cm"),
        ] {
            assert!(config.is_none() && message.contains(expected), "{message}");
            assert!(
                !message.contains("marker") && !message.contains("123"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_key_with_no_effect_is_named_and_leaves_sign_on_working() {
        for (more, expected) in [
            (
                "refreshTokenThreshold: 5m",
                "refreshTokenThreshold is not read",
            ),
            (
                "userInfoCacheExpiration: 300",
                "userInfoCacheExpiration is not read",
            ),
            (
                "skipAudienceCheckWhenTokenHasNoAudience: true",
                "always needs an audience",
            ),
            (
                "azure: {userGroupOverageClaimCacheExpiration: 5m}",
                "azure.userGroupOverageClaimCacheExpiration",
            ),
            ("colour: $absent", "colour is not read"),
            (
                "skipAudienceCheckWhenTokenHasNoAudience: false, enablePKCEAuthentication: true, \
                 rootCA: null",
                "",
            ),
        ] {
            let (config, message) = read("", more);
            assert!(config.is_some() && message.contains(expected), "{message}");
            assert_eq!(message.is_empty(), expected.is_empty(), "{message}");
        }
    }

    #[test]
    fn an_address_counts_if_it_is_verified_or_else_asked_for_and_not_refuted() {
        let by_address = "usernameClaim: email";
        for (scopes, more, verified, expected) in [
            ("", "", json!(null), "7: devs"),
            (
                "",
                "groupsPrefix: 'sso:'",
                json!(true),
                "ada@example.com: sso:devs",
            ),
            ("", "", json!("true"), "ada@example.com: devs"),
            ("", "groupsClaim: roles", json!(false), "7: ops"),
            (
                "[groups, email]",
                "",
                json!(null),
                "ada@example.com: devs ada@example.com",
            ),
            ("[groups, email]", "", json!(false), "7: devs"),
            ("[groups, email]", "", json!("false"), "7: devs"),
            ("[roles]", "", json!(null), "7: ops"),
            ("", by_address, json!(null), "ada@example.com: devs"),
            ("", by_address, json!("false"), "the token names no user"),
            ("", by_address, json!(0), "the token names no user"),
            (
                "",
                "allowedAudiences: [c]",
                json!(true),
                "the token is meant for another client",
            ),
        ] {
            let config = read(scopes, more).0.unwrap();
            let claims = json!({
                "iss": config.issuer, "aud": ["b", "a"], "exp": 9, "sub": "7", "groups": "devs", "roles": ["ops"],
                "email": "ada@example.com", "email_verified": verified,
            });
            let person = config
                .person(&claims, 8)
                .inspect(|person| assert_eq!(person.ids, ["7"]));
            let found = person.map_or_else(String::from, |it| {
                format!("{}: {}", it.name, it.groups.join(" "))
            });
            assert_eq!(found, expected, "{scopes} {more} {verified}");
        }
    }

    #[test]
    fn groups_are_asked_for_only_where_the_settings_say() {
        let source = |more, claims| read("", more).0.unwrap().group_source(&claims);
        let overage = "azure: {enableUserGroupOverageClaim: true}";
        let many = json!({"_claim_names": {"groups": "a"}});
        assert_eq!(source("userInfoPath: /me", many.clone()), None);
        assert_eq!(source(overage, json!({})), None);
        assert_eq!(
            source(overage, many),
            Some(GroupSource::Graph(format!("{GRAPH}/me/getMemberGroups")))
        );
        assert_eq!(
            source("enableUserInfoGroups: true, userInfoPath: /me", json!({})),
            Some(GroupSource::UserInfo("https://id.example.com/me".into()))
        );
    }

    #[test]
    fn the_link_for_signing_out_holds_no_token() {
        let more = "logoutURL: 'https://id.example.com/out?id_token_hint={{token}}&to={{logoutRedirectURL}}'";
        assert_eq!(
            read("", more).0.unwrap().logout().unwrap().as_str(),
            "https://id.example.com/out?to=https%3A%2F%2Ftandem.example.com&client_id=a"
        );
        assert_eq!(
            read("", "logoutURL: 'javascript:alert(1)'")
                .0
                .unwrap()
                .logout(),
            None
        );
    }
}
