//! `argocd-notifications-cm` and its Secret: where messages can go, and who gets them for every
//! Application.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use regex::Regex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tandem_manifest::{Object, Problem, code, yaml};
use tandem_service::notify::{self, Webhook};
use tenant_model::entries::entries_of;

pub const CONFIG_MAP: &str = "argocd-notifications-cm";
pub const SECRET: &str = "argocd-notifications-secret";
const SLACK_API: &str = "https://slack.com/api";

/// One version of the settings.
#[derive(Default)]
pub struct Config {
    /// Each service by name, or why it cannot be used.
    pub(super) services: BTreeMap<String, Result<Service, InvalidKey>>,
    /// The triggers of a subscription that names none.
    pub(super) default_triggers: Vec<String>,
    pub(super) global_subscriptions: Vec<GlobalSubscription>,
}

/// A key of the ConfigMap that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{key} in {CONFIG_MAP}: {cause}")]
pub(super) struct InvalidKey {
    key: String,
    cause: Error,
}

/// No message quotes a value, which may be a password.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("it is not read, as Tandem's triggers and messages are built in")]
    UnsupportedKey,
    #[error("{}", .0.message)]
    Yaml(Problem),
    #[error("`{0}` is not supported, is incomplete or has the wrong type")]
    Field(serde_path_to_error::Path),
    #[error("only slack and webhook services are supported")]
    UnsupportedService,
    #[error("it has no token")]
    NoToken,
    /// The key is not named: it could be the tail of a password that was written in place.
    #[error("a `$key` in it is not a key of the Secret {SECRET}")]
    UnknownSecretKey,
    #[error(transparent)]
    Webhook(#[from] notify::Error),
}

impl InvalidKey {
    fn problem(&self) -> Problem {
        Problem::new(code::INVALID_NOTIFICATION, self.to_string())
    }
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
pub(super) struct GlobalSubscription {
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
            let invalid = |cause| InvalidKey {
                key: key.clone(),
                cause,
            };
            let result = match key.split_once('.').unwrap_or((&key, "")) {
                ("service", rest) => {
                    let (kind, name) = rest.split_once('.').unwrap_or((rest, rest));
                    let service = secrets.service(kind, name, &text).map_err(invalid);
                    if let Err(error) = &service {
                        problems.push(error.problem());
                    }
                    config.services.insert(name.into(), service);
                    Ok(())
                }
                ("defaultTriggers", "") => read_into(&mut config.default_triggers, &text),
                ("subscriptions", "") => read_into(&mut config.global_subscriptions, &text),
                _ => Err(Error::UnsupportedKey),
            };
            if let Err(cause) = result {
                problems.push(invalid(cause).problem());
            }
        }
        (config, problems)
    }
}

fn read<T: DeserializeOwned + Default>(text: &str) -> Result<T, Error> {
    match yaml::parse("", text.as_bytes()).map_err(Error::Yaml)? {
        Value::Null => Ok(T::default()),
        // Serde's own words would quote the value.
        value => serde_path_to_error::deserialize(value)
            .map_err(|error| Error::Field(error.path().clone())),
    }
}

fn read_into<T: DeserializeOwned + Default>(setting: &mut T, text: &str) -> Result<(), Error> {
    *setting = read(text)?;
    Ok(())
}

struct Secrets(BTreeMap<String, String>);

impl Secrets {
    fn service(&self, kind: &str, name: &str, text: &str) -> Result<Service, Error> {
        match kind {
            "slack" => self.slack(name, read(text)?),
            "webhook" => self.webhook(name, read(text)?),
            _ => Err(Error::UnsupportedService),
        }
    }

    fn slack(&self, name: &str, settings: SlackSettings) -> Result<Service, Error> {
        if settings.token.is_empty() {
            return Err(Error::NoToken);
        }
        let api = if settings.api_url.is_empty() {
            SLACK_API.into()
        } else {
            self.substitute(&settings.api_url)?
        };
        let url = format!("{}/chat.postMessage", api.trim_end_matches('/'));
        let webhook = Webhook::new(name, &url)?.answers_as_slack();
        let token = self.substitute(&settings.token)?;
        Ok(Service::Slack {
            webhook: webhook.header("Authorization", &format!("Bearer {token}"))?,
            username: settings.username,
            icon: settings.icon,
        })
    }

    fn webhook(&self, name: &str, settings: WebhookSettings) -> Result<Service, Error> {
        let mut webhook = Webhook::new(name, &self.substitute(&settings.url)?)?;
        for header in &settings.headers {
            // The body is always JSON, and is sent with its type.
            if !header.name.eq_ignore_ascii_case("content-type") {
                webhook = webhook.header(&header.name, &self.substitute(&header.value)?)?;
            }
        }
        if let Some(login) = &settings.basic_auth {
            let username = self.substitute(&login.username)?;
            let password = self.substitute(&login.password)?;
            let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
            webhook = webhook.header("Authorization", &format!("Basic {encoded}"))?;
        }
        Ok(Service::Webhook(webhook))
    }

    /// Replaces each `$key` with the Secret's value. It is done after parsing, so no value can
    /// alter the structure.
    fn substitute(&self, text: &str) -> Result<String, Error> {
        let reference = Regex::new(r"\$([A-Za-z0-9_-]+)").expect("the expression is valid");
        let mut references = reference.captures_iter(text);
        if references.any(|found| !self.0.contains_key(&found[1])) {
            return Err(Error::UnknownSecretKey);
        }
        let value = |found: &regex::Captures| self.0[&found[1]].clone();
        Ok(reference.replace_all(text, value).into())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn config(data: Value) -> (Config, Vec<Problem>) {
        let objects = [
            json!({"kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data}),
            json!({
                "kind": "Secret",
                "metadata": {"name": SECRET},
                "stringData": {"token": "marker\n"},
            }),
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
