//! A RootSync's `spec.git`, and the repository, revision and signers that it and its Secrets stand
//! for.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_manifest::{Object, Problem, code};
use tandem_source::git::{Auth, HostKeys, Mirrors, Remote, Signers, Snapshot, Tls};

const DEFAULT_BRANCH: &str = "master";
const DEFAULT_PERIOD: Duration = Duration::from_secs(15);
const AUTH_KINDS: &str = "none, token, ssh, gcenode or gcpserviceaccount";

/// The Git repository to sync from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GitSpec {
    /// The repository's address.
    pub repo: String,
    /// How to log in: none, token, ssh, gcenode or gcpserviceaccount.
    pub auth: String,
    #[schemars(
        description = "The branch to follow. The default is master, or the repository's \
                              default branch if it has no master."
    )]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub branch: String,
    /// A tag, commit, ref or version range. Any value but HEAD overrides the branch.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The folder to sync. The default is the top.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub dir: String,
    /// The time between polls. The default is 15s.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub period: String,
    /// The Google service account, for gcpserviceaccount.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gcp_service_account_email: String,
    /// The URL of an HTTP proxy.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub proxy: String,
    /// The Secret with the keys username and token, or ssh and known_hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// The Secret whose key cert holds the server's CA certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_cert_secret_ref: Option<SecretRef>,
    /// Accept any TLS certificate.
    #[serde(rename = "noSSLVerify", skip_serializing_if = "std::ops::Not::not")]
    pub no_ssl_verify: bool,
    /// Accept any SSH host key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub insecure_ignore_host_key: bool,
    /// Send the Google token even though the repository is not on one of Google's Git hosts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub send_google_token_to_any_host: bool,
    /// Public SSH or GPG keys. If given, only a commit or tag that one of them signed is synced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing_keys: Option<Vec<String>>,
    /// Kept so that they can be refused: a misspelt `signingKeys` must not let every commit in.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

/// A Secret in the RootSync's namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
}

/// All that is needed to get a RootSync's commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub remote: Remote,
    /// `None` if the spec names neither a branch nor a revision.
    pub revision: Option<String>,
    /// `None` if no signature is required.
    pub signers: Option<Signers>,
    /// The time between polls.
    pub period: Duration,
}

impl GitSpec {
    /// The Secrets that [`upstream`](Self::upstream) reads.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        [&self.secret_ref, &self.ca_cert_secret_ref]
            .into_iter()
            .filter_map(name)
    }

    /// Checks the spec against those of its Secrets that exist.
    pub fn upstream(&self, secrets: &[Object]) -> Result<Upstream, Problem> {
        if let Some(field) = self.unknown.keys().next() {
            return Err(invalid(field, "is not a known field; correct or remove it"));
        }
        let revision = [self.revision.trim(), self.branch.trim()]
            .into_iter()
            .find(|name| !["", "HEAD"].contains(name));
        let revision = revision
            .or((self.branch.trim() == "HEAD").then_some("HEAD"))
            .map(String::from);
        let signers = match self.signing_keys.as_deref() {
            Some([]) => {
                return Err(invalid(
                    "signingKeys",
                    "is empty; list a public key, or remove the field",
                ));
            }
            keys => keys.map(Signers::from_keys).transpose()?,
        };
        Ok(Upstream {
            remote: self.remote(secrets)?,
            revision,
            signers,
            period: self.period()?,
        })
    }

    fn remote(&self, secrets: &[Object]) -> Result<Remote, Problem> {
        if self.repo.trim().is_empty() {
            return Err(invalid("repo", "is missing; give the repository's address"));
        }
        let auth = self.auth(secrets)?;
        let ca = Secret::find("caCertSecretRef", &self.ca_cert_secret_ref, secrets)?;
        if ca.is_some() && self.no_ssl_verify {
            return Err(invalid(
                "noSSLVerify",
                "would make caCertSecretRef useless; remove one of them",
            ));
        }
        let tls = Tls {
            ca: ca.map(|ca| ca.require("cert")).transpose()?,
            identity: None,
            skip_verify: self.no_ssl_verify,
        };
        // A proxy's address may hold a password, so Config Sync also takes it from the Secret.
        let login =
            Secret::find("secretRef", &self.secret_ref, secrets)?.filter(|_| self.auth == "token");
        let proxy = login
            .map(|login| login.get("https_proxy"))
            .transpose()?
            .flatten();
        let proxy = proxy
            .or_else(|| Some(self.proxy.clone()))
            .filter(|proxy| !proxy.trim().is_empty());
        let remote = Remote {
            url: self.repo.clone(),
            auth,
            tls,
            proxy,
            allow_local: true,
        };
        remote.check().map_err(|mut problem| {
            if problem.code == code::BAD_GIT_SETTINGS
                && matches!(
                    remote.auth,
                    Auth::Google {
                        any_host: false,
                        ..
                    }
                )
            {
                problem.message += ", or set spec.git.sendGoogleTokenToAnyHost";
            }
            problem
        })?;
        Ok(remote)
    }

    fn auth(&self, secrets: &[Object]) -> Result<Auth, Problem> {
        let kind = self.auth.as_str();
        let login = || {
            let missing = || {
                invalid(
                    "secretRef.name",
                    &format!("is missing; auth {kind} needs a Secret"),
                )
            };
            Secret::find("secretRef", &self.secret_ref, secrets)?.ok_or_else(missing)
        };
        let any_host = self.send_google_token_to_any_host;
        match kind {
            "none" | "gcenode" | "gcpserviceaccount" if name(&self.secret_ref).is_some() => {
                Err(invalid(
                    "secretRef",
                    &format!("is not used by auth {kind}; remove it, or set auth to token or ssh"),
                ))
            }
            "none" => Ok(Auth::None),
            "token" => Ok(Auth::Basic {
                username: login()?.require("username")?,
                password: login()?.require("token")?,
            }),
            "ssh" if self.insecure_ignore_host_key => Ok(Auth::Ssh {
                key: login()?.require("ssh")?,
                host_keys: HostKeys::Unchecked,
            }),
            "ssh" => {
                let key = login()?.require("ssh")?;
                let remedy = "add what `ssh-keyscan HOST` prints";
                let remedy =
                    format!("{remedy}, or set spec.git.insecureIgnoreHostKey to trust any server");
                let known = login()?.get("known_hosts")?.ok_or(login()?.fault(
                    "known_hosts",
                    "is missing",
                    &remedy,
                ))?;
                Ok(Auth::Ssh {
                    key,
                    host_keys: HostKeys::Known(known),
                })
            }
            "gcenode" => Ok(Auth::Google {
                account: None,
                any_host,
            }),
            "gcpserviceaccount" => match self.gcp_service_account_email.trim() {
                email if email.contains('@') => Ok(Auth::Google {
                    account: Some(email.into()),
                    any_host,
                }),
                _ => Err(invalid(
                    "gcpServiceAccountEmail",
                    "is not an email address; give the service account's",
                )),
            },
            "" => Err(invalid(
                "auth",
                &format!("is missing; set it to {AUTH_KINDS}"),
            )),
            _ => Err(invalid(
                "auth",
                &format!("is {kind}, which is not supported; use {AUTH_KINDS}"),
            )),
        }
    }

    fn period(&self) -> Result<Duration, Problem> {
        if self.period.is_empty() {
            return Ok(DEFAULT_PERIOD);
        }
        let period = self
            .period
            .parse::<kube::core::Duration>()
            .ok()
            .filter(|period| !period.is_negative());
        match period.map(Duration::from) {
            // Config Sync's Go client writes an unset period as 0s.
            Some(Duration::ZERO) => Ok(DEFAULT_PERIOD),
            Some(period) => Ok(period),
            None => Err(invalid(
                "period",
                "is not a length of time; write one such as 30s or 5m",
            )),
        }
    }
}

impl Upstream {
    /// The commit to sync, with its signature checked and its submodules fetched.
    pub async fn fetch(&self, mirrors: &Mirrors, max_age: Duration) -> Result<Snapshot, Problem> {
        let revision = self.revision.as_deref().unwrap_or(DEFAULT_BRANCH);
        let snapshot = match mirrors.snapshot(&self.remote, revision, max_age).await {
            Err(problem) if problem.code == code::REVISION_NOT_FOUND && self.revision.is_none() => {
                mirrors
                    .snapshot(&self.remote, "HEAD", Duration::MAX)
                    .await?
            }
            result => result?,
        };
        if let Some(signers) = &self.signers {
            snapshot.verify(signers)?;
        }
        Ok(mirrors
            .with_submodules(snapshot, &|url| Ok(self.remote.for_submodule(url)))
            .await)
    }
}

fn name(reference: &Option<SecretRef>) -> Option<&str> {
    reference
        .as_ref()
        .map(|reference| reference.name.as_str())
        .filter(|name| !name.is_empty())
}

fn invalid(field: &str, why: &str) -> Problem {
    Problem::new(code::INVALID_ROOTSYNC, format!("spec.git.{field} {why}"))
}

struct Secret<'a>(&'a Object);

impl<'a> Secret<'a> {
    fn find(
        field: &str,
        reference: &Option<SecretRef>,
        secrets: &'a [Object],
    ) -> Result<Option<Self>, Problem> {
        let Some(name) = name(reference) else {
            return Ok(None);
        };
        let secret = secrets
            .iter()
            .find(|secret| secret.name() == name)
            .ok_or_else(|| {
                let why = format!("spec.git.{field} names the Secret {name}, which does not exist");
                Problem::new(
                    code::BAD_GIT_SETTINGS,
                    format!("{why}; create it in the RootSync's namespace"),
                )
            })?;
        Ok(Some(Self(secret)))
    }

    /// A key's value, unless it is absent or blank. A Secret that is yet to be stored may have it
    /// in `stringData`.
    fn get(&self, key: &str) -> Result<Option<String>, Problem> {
        let text = match self.0.text(&format!("/stringData/{key}")) {
            "" => STANDARD
                .decode(self.0.text(&format!("/data/{key}")))
                .ok()
                .and_then(|data| String::from_utf8(data).ok()),
            text => Some(text.into()),
        };
        let text =
            text.ok_or_else(|| self.fault(key, "is not UTF-8 text", "save it as plain text"))?;
        Ok(Some(text.trim_start_matches('\u{feff}').to_owned())
            .filter(|text| !text.trim().is_empty()))
    }

    fn require(&self, key: &str) -> Result<String, Problem> {
        self.get(key)?
            .ok_or_else(|| self.fault(key, "is missing", "add it"))
    }

    fn fault(&self, key: &str, cause: &str, remedy: &str) -> Problem {
        let message = format!(
            "the key {key} of the Secret {} {cause}; {remedy}",
            self.0.name()
        );
        Problem::new(code::BAD_GIT_SETTINGS, message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn upstream(mut fields: Value) -> Result<Upstream, Problem> {
        let secret = |name, data| {
            Object(json!({"kind": "Secret", "metadata": {"name": name}, "data": data}))
        };
        let secrets = [
            secret(
                "login",
                json!({"username": "bWU=", "token": "aHVudGVyMg==", "https_proxy": "cDox"}),
            ),
            secret("key", json!({"ssh": "aHVudGVyMg==", "username": "//4="})),
        ];
        for (field, value) in [
            ("repo", "https://git.example.com/platform"),
            ("auth", "none"),
        ] {
            fields
                .as_object_mut()
                .unwrap()
                .entry(field)
                .or_insert(value.into());
        }
        serde_json::from_value::<GitSpec>(fields)
            .unwrap()
            .upstream(&secrets)
    }

    #[test]
    fn a_revision_overrides_the_branch_unless_it_is_head() {
        for (fields, expected) in [
            (json!({}), None),
            (json!({"revision": "HEAD"}), None),
            (json!({"branch": "HEAD"}), Some("HEAD")),
            (json!({"branch": "main", "revision": "HEAD"}), Some("main")),
            (json!({"branch": "main", "revision": "v1"}), Some("v1")),
        ] {
            assert_eq!(upstream(fields).unwrap().revision.as_deref(), expected);
        }
    }

    #[test]
    fn a_token_and_a_proxy_come_from_the_secret() {
        let found =
            upstream(json!({"auth": "token", "secretRef": {"name": "login"}, "period": "1m30s"}))
                .unwrap();
        assert_eq!(
            found.remote.auth,
            Auth::Basic {
                username: "me".into(),
                password: "hunter2".into()
            }
        );
        assert_eq!(
            (found.remote.proxy.as_deref(), found.period),
            (Some("p:1"), Duration::from_secs(90))
        );
        assert!(!format!("{found:?}").contains("hunter2"));
    }

    #[test]
    fn a_faulty_spec_is_refused_with_the_field_or_key_to_mend() {
        let key = json!({"name": "key"});
        let ssh = "git@git.example.com:platform";
        for (fields, words) in [
            (json!({"repo": ""}), "spec.git.repo is missing"),
            (json!({"auth": ""}), "spec.git.auth is missing"),
            (
                json!({"auth": "cookiefile"}),
                "cookiefile, which is not supported",
            ),
            (
                json!({"auth": "githubapp", "secretRef": key}),
                "githubapp, which is not supported",
            ),
            (json!({"auth": "token"}), "secretRef.name is missing"),
            (
                json!({"auth": "token", "secretRef": {"name": "gone"}}),
                "Secret gone, which does not exist",
            ),
            (
                json!({"auth": "token", "secretRef": key}),
                "username of the Secret key is not UTF-8",
            ),
            (json!({"secretRef": key}), "not used by auth none"),
            (
                json!({"auth": "ssh", "secretRef": key, "repo": ssh}),
                "known_hosts of the Secret key is missing",
            ),
            (
                json!({"auth": "ssh", "secretRef": key, "insecureIgnoreHostKey": true}),
                "cannot be used over HTTP",
            ),
            (json!({"repo": ssh}), "needs an SSH key"),
            (json!({"auth": "gcenode"}), "sendGoogleTokenToAnyHost"),
            (
                json!({"auth": "gcpserviceaccount"}),
                "gcpServiceAccountEmail",
            ),
            (
                json!({"caCertSecretRef": key}),
                "cert of the Secret key is missing",
            ),
            (
                json!({"caCertSecretRef": key, "noSSLVerify": true}),
                "remove one of them",
            ),
            (json!({"period": "15"}), "spec.git.period"),
            (json!({"signingKeys": []}), "signingKeys is empty"),
            (
                json!({"signingKeys": ["hunter2"]}),
                "signing key 1 is not a public key",
            ),
            (
                json!({"signingKey": "x"}),
                "spec.git.signingKey is not a known field",
            ),
        ] {
            let message = upstream(fields).unwrap_err().message;
            assert!(
                message.contains(words) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
