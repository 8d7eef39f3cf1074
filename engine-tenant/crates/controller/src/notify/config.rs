//! `argocd-notifications-cm` and its Secret: where messages can go, and who gets them for every
//! Application.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use regex::Regex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tandem_manifest::{Object, Problem, code, yaml};
use tandem_service::notify::Webhook;
use tenant_model::entries::entries_of;

pub const CONFIG_MAP: &str = "argocd-notifications-cm";
pub const SECRET: &str = "argocd-notifications-secret";
const SLACK_API: &str = "https://slack.com/api";

/// One version of the settings.
#[derive(Default)]
pub struct Config {
    /// Each service by name, or why it cannot be used.
    pub(super) services: BTreeMap<String, Result<Service, String>>,
    /// The triggers of a subscription that names none.
    pub(super) default_triggers: Vec<String>,
    pub(super) for_everyone: Vec<Standing>,
}

/// Somewhere to send to.
#[derive(Clone)]
pub(super) enum Service {
    Slack {
        webhook: Webhook,
        username: String,
        icon: String,
    },
    Webhook(Webhook),
}

/// An entry of `subscriptions`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Standing {
    /// Each as `service:recipient`, or `service`.
    pub recipients: Vec<String>,
    #[serde(default)]
    pub triggers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SlackSettings {
    token: String,
    #[serde(rename = "apiURL")]
    api_url: String,
    username: String,
    icon: String,
    // Links are never unfurled, nothing is received from Slack, and subscriptions name the
    // channels.
    #[serde(rename = "disableUnfurl")]
    _disable_unfurl: bool,
    #[serde(rename = "signingSecret")]
    _signing_secret: String,
    #[serde(rename = "channels")]
    _channels: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WebhookSettings {
    url: String,
    headers: Vec<Header>,
    basic_auth: Option<Login>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    username: String,
    password: String,
}

impl Config {
    /// Reads the ConfigMap and the Secret, if they are among `objects`. A bad key costs no other.
    pub fn parse(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let secrets = Secrets(entries_of(objects, "Secret", SECRET));
        let mut config = Self::default();
        let mut problems = Vec::new();
        for (key, text) in entries_of(objects, "ConfigMap", CONFIG_MAP) {
            let explain = |fault: String| format!("{key} in {CONFIG_MAP}: {fault}");
            let outcome = match key.split_once('.').unwrap_or((&key, "")) {
                ("service", rest) => {
                    let (kind, name) = rest.split_once('.').unwrap_or((rest, rest));
                    let service = secrets.service(kind, name, &text);
                    config
                        .services
                        .insert(name.into(), service.clone().map_err(explain));
                    service.map(drop)
                }
                ("defaultTriggers", "") => {
                    read(&text).map(|triggers| config.default_triggers = triggers)
                }
                ("subscriptions", "") => read(&text).map(|entries| config.for_everyone = entries),
                _ => Err("it is not read, as Tandem's triggers and messages are built in".into()),
            };
            problems.extend(
                outcome
                    .err()
                    .map(|fault| Problem::new(code::INVALID_NOTIFICATION, explain(fault))),
            );
        }
        (config, problems)
    }
}

fn read<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    match yaml::parse("", text.as_bytes()).map_err(|problem| problem.message)? {
        Value::Null => Ok(T::default()),
        // Serde's own words would quote the value, which may be a password.
        value => serde_path_to_error::deserialize(value).map_err(|error| {
            format!(
                "`{}` is not supported, is incomplete or has the wrong type",
                error.path()
            )
        }),
    }
}

struct Secrets(BTreeMap<String, String>);

impl Secrets {
    fn service(&self, kind: &str, name: &str, text: &str) -> Result<Service, String> {
        let webhook = |url: &str| Webhook::new(name, url).map_err(|error| error.to_string());
        let with = |webhook: Webhook, name: &str, value: &str| {
            webhook.header(name, value).map_err(|e| e.to_string())
        };
        match kind {
            "slack" => {
                let SlackSettings {
                    token,
                    api_url,
                    username,
                    icon,
                    ..
                } = read(text)?;
                if token.is_empty() {
                    return Err("it has no token".into());
                }
                let api = if api_url.is_empty() {
                    SLACK_API.into()
                } else {
                    self.fill(&api_url)?
                };
                let webhook = webhook(&format!("{}/chat.postMessage", api.trim_end_matches('/')))?
                    .answers_as_slack();
                let webhook = with(
                    webhook,
                    "Authorization",
                    &format!("Bearer {}", self.fill(&token)?),
                )?;
                Ok(Service::Slack {
                    webhook,
                    username,
                    icon,
                })
            }
            "webhook" => {
                let settings: WebhookSettings = read(text)?;
                let mut webhook = webhook(&self.fill(&settings.url)?)?;
                // The body is always JSON, and is sent with its type.
                for header in settings
                    .headers
                    .iter()
                    .filter(|header| !header.name.eq_ignore_ascii_case("content-type"))
                {
                    webhook = with(webhook, &header.name, &self.fill(&header.value)?)?;
                }
                if let Some(Login { username, password }) = &settings.basic_auth {
                    let login = BASE64_STANDARD.encode(format!(
                        "{}:{}",
                        self.fill(username)?,
                        self.fill(password)?
                    ));
                    webhook = with(webhook, "Authorization", &format!("Basic {login}"))?;
                }
                Ok(Service::Webhook(webhook))
            }
            _ => Err("only slack and webhook services are supported".into()),
        }
    }

    /// Replaces each `$key` with the Secret's value. It is done after parsing, so no value can
    /// alter the structure.
    fn fill(&self, text: &str) -> Result<String, String> {
        let reference = Regex::new(r"\$([A-Za-z0-9_-]+)").expect("the expression is valid");
        // The key is not named: it could be the tail of a password that was written in place.
        if reference
            .captures_iter(text)
            .any(|found| !self.0.contains_key(&found[1]))
        {
            return Err(format!(
                "a `$key` in it is not a key of the Secret {SECRET}"
            ));
        }
        Ok(reference
            .replace_all(text, |found: &regex::Captures| self.0[&found[1]].clone())
            .into())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn config(data: Value) -> (Config, Vec<Problem>) {
        let objects = [
            json!({"kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data}),
            json!({"kind": "Secret", "metadata": {"name": SECRET}, "stringData": {"token": "marker\n"}}),
        ];
        Config::parse(&objects.map(|object| Arc::new(Object(object))))
    }

    #[test]
    fn a_bad_service_is_explained_without_its_values_and_costs_no_other() {
        for (key, text, cause) in [
            (
                "service.slack",
                "token: $tokn",
                "is not a key of the Secret",
            ),
            ("service.slack", "", "no token"),
            (
                "service.slack",
                "token: marker\ninsecureSkipVerify: true",
                "`insecureSkipVerify` is not supported",
            ),
            ("service.webhook.ci", "url: $token", "must be a whole http"),
            (
                "service.webhook.ci",
                "url: http://example.com\nheaders: marker",
                "`headers`",
            ),
            (
                "service.email",
                "host: example.com",
                "only slack and webhook",
            ),
            ("trigger.on-deployed", "- when: true", "built in"),
        ] {
            let (config, problems) =
                config(json!({key: text, "service.slack.other": "token: $token"}));
            let [Problem { message, .. }] = &problems[..] else {
                panic!("{text}: {problems:?}")
            };
            assert!(
                message.contains(key) && message.contains(cause) && !message.contains("marker"),
                "{message}"
            );
            assert!(config.services["other"].is_ok());
        }
    }
}
