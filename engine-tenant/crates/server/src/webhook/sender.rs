//! Which kind of Git server sent a request, and whether the request has that server's secret.

use std::{collections::BTreeMap, sync::Arc};

use axum::http::HeaderMap;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tandem_manifest::{Object, Problem, code};
use tenant_model::entries::entries_of;

pub(super) const SECRET: &str = "argocd-secret";

/// A kind of Git server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sender {
    GitHub,
    GitLab,
    Gitea,
}

/// The `webhook.*` keys of the Secret.
#[derive(Default)]
pub(super) struct Secrets(BTreeMap<String, String>);

impl Secrets {
    pub fn parse(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let mut usable = BTreeMap::new();
        let mut problems = Vec::new();
        for (key, value) in entries_of(objects, "Secret", SECRET) {
            if !key.starts_with("webhook.") || value.is_empty() {
                continue;
            }
            // Argo CD reads `$name:key` from another Secret. Taken literally, that text would be
            // easy to guess.
            if value.starts_with('$') {
                let message = format!(
                    "{key} in {SECRET} starts with `$`, as a reference does; put the secret itself \
                     there"
                );
                problems.push(Problem::new(code::INVALID_WEBHOOK_SECRET, message));
            } else {
                usable.insert(key, value);
            }
        }
        (Self(usable), problems)
    }

    pub fn of(&self, sender: Sender) -> Option<&str> {
        sender
            .keys()
            .iter()
            .find_map(|key| self.0.get(*key))
            .map(String::as_str)
    }
}

impl Sender {
    /// The sender, and its name for the event.
    pub fn of(headers: &HeaderMap) -> Option<(Self, &str)> {
        // Gitea sends GitHub's headers too, so it comes first.
        [
            (Self::Gitea, "x-gitea-event"),
            (Self::GitLab, "x-gitlab-event"),
            (Self::GitHub, "x-github-event"),
        ]
        .into_iter()
        .find_map(|(sender, name)| Some((sender, headers.get(name)?.to_str().ok()?)))
    }

    /// The Secret's keys that may hold this sender's secret.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::GitHub => &["webhook.github.secret"],
            Self::GitLab => &["webhook.gitlab.secret"],
            Self::Gitea => &["webhook.gitea.secret", "webhook.gogs.secret"],
        }
    }

    /// Whether the request proves that its sender has the secret. Comparisons take constant time.
    pub fn is_authentic(self, secret: &str, headers: &HeaderMap, body: &[u8]) -> bool {
        let header = |name| {
            headers
                .get(name)
                .map(|value| value.as_bytes())
                .unwrap_or_default()
        };
        let mac = |bytes: &[u8]| {
            Hmac::<Sha256>::new_from_slice(secret.as_bytes())
                .expect("HMAC takes a key of any length")
                .chain_update(bytes)
        };
        let is_valid_signature = |text: &[u8]| {
            hex::decode(text).is_ok_and(|signature| mac(body).verify_slice(&signature).is_ok())
        };
        match self {
            Self::GitHub => header("x-hub-signature-256")
                .strip_prefix(b"sha256=")
                .is_some_and(is_valid_signature),
            Self::Gitea => is_valid_signature(header("x-gitea-signature")),
            Self::GitLab => mac(header("x-gitlab-token"))
                .verify(&mac(secret.as_bytes()).finalize().into_bytes())
                .is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_empty_secret_or_a_reference_is_no_secret() {
        let data = json!({
            "webhook.github.secret": "$hooks:github",
            "webhook.gitlab.secret": "\n",
            "webhook.gogs.secret": "s\r\n",
        });
        let secret =
            Object(json!({"kind": "Secret", "metadata": {"name": SECRET}, "stringData": data}));
        let (secrets, problems) = Secrets::parse(&[Arc::new(secret)]);
        assert_eq!(
            [Sender::GitHub, Sender::GitLab, Sender::Gitea].map(|sender| secrets.of(sender)),
            [None, None, Some("s")]
        );
        assert!(problems.len() == 1 && problems[0].message.contains("webhook.github.secret"));
    }
}
