//! A RootSync's `spec.git`, and how it resolves, with its Secrets, to a repository, a revision and
//! the keys that must have signed it.
//!
//! The doc comments on [`GitSpec`] are the descriptions in the CRD, line breaks included.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_manifest::{Object, Problem, code};
use tandem_source::git::{Auth, HostKeys, Remote, Signers, Tls};

use super::{
    secret::{Secret, SecretError},
    source,
};

/// The time between polls, unless the spec gives another.
pub const DEFAULT_PERIOD: Duration = Duration::from_secs(15);
const AUTH_KINDS: &str = "none, token, ssh, gcenode or gcpserviceaccount";

/// The Git repository to sync from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GitSpec {
    /// The repository's address.
    pub repo: String,
    /// How to log in: none, token, ssh, gcenode or gcpserviceaccount.
    pub auth: String,
    /// The branch to follow. The default is master, or the repository's default branch if it has no
    /// master.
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

/// A Secret in this resource's namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
}

/// All that is needed to get a RootSync's commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    /// The repository, with its credentials.
    pub remote: Remote,
    /// `None` if the spec names neither a branch nor a revision.
    pub revision: Option<String>,
    /// `None` if no signature is required.
    pub signers: Option<Signers>,
    /// The time between polls.
    pub period: Duration,
}

/// Why a `spec.git` cannot be used. No message holds a Secret's value.
#[derive(Debug, thiserror::Error)]
enum GitError {
    #[error("spec.git.{0} is not a known field; correct or remove it")]
    UnknownField(String),
    #[error("spec.git.repo is missing; give the repository's address")]
    NoRepo,
    #[error("spec.git.signingKeys is empty; list a public key, or remove the field")]
    NoSigningKeys,
    #[error("spec.git.noSSLVerify would make caCertSecretRef useless; remove one of them")]
    UnusedCa,
    #[error("spec.git.auth is missing; set it to {AUTH_KINDS}")]
    NoAuth,
    #[error("spec.git.auth is {0}, which is not supported; use {AUTH_KINDS}")]
    UnsupportedAuth(String),
    #[error("spec.git.secretRef.name is missing; auth {auth} needs a Secret")]
    NoSecretRef { auth: String },
    #[error(
        "spec.git.secretRef is not used by auth {auth}; remove it, or set auth to token or ssh"
    )]
    UnusedSecretRef { auth: String },
    #[error("spec.git.gcpServiceAccountEmail is not an email address; give the service account's")]
    ServiceAccountEmail,
    #[error("spec.git.period is not a length of time; write one such as 30s or 5m")]
    Period,
    #[error(transparent)]
    Secret(#[from] SecretError),
}

impl From<GitError> for Problem {
    fn from(error: GitError) -> Self {
        let code = match error {
            GitError::Secret(_) => code::BAD_GIT_SETTINGS,
            _ => code::INVALID_ROOTSYNC,
        };
        Self::new(code, error.to_string())
    }
}

/// A RootSync's `spec.git.repo`, even if the rest of its spec is invalid. Empty if it has none.
pub fn repo_of(sync: &Object) -> &str {
    sync.text("/spec/git/repo")
}

impl GitSpec {
    /// A RootSync's `spec.git`, whatever is wrong with the rest of its spec.
    pub fn of(sync: &Object) -> Result<Self, serde_json::Error> {
        match sync.0["spec"].get("git") {
            Some(git) => Self::deserialize(git),
            None => Ok(Self::default()),
        }
    }

    /// The Secrets that [`upstream`](Self::upstream) reads.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        [&self.secret_ref, &self.ca_cert_secret_ref]
            .into_iter()
            .filter_map(secret_name)
    }

    /// Validates the spec against those of its Secrets that exist.
    pub fn upstream(&self, secrets: &[Object]) -> Result<Upstream, Problem> {
        if let Some(field) = self.unknown.keys().next() {
            return Err(GitError::UnknownField(field.clone()).into());
        }
        let signers = match self.signing_keys.as_deref() {
            None => None,
            Some([]) => return Err(GitError::NoSigningKeys.into()),
            Some(keys) => Some(Signers::from_keys(keys)?),
        };
        let remote = self.remote(secrets)?;
        check_remote(&remote)?;
        Ok(Upstream {
            remote,
            revision: self.revision_to_fetch(),
            signers,
            period: source::period(&self.period, DEFAULT_PERIOD).ok_or(GitError::Period)?,
        })
    }

    fn revision_to_fetch(&self) -> Option<String> {
        match (self.revision.trim(), self.branch.trim()) {
            ("" | "HEAD", "") => None,
            ("" | "HEAD", branch) => Some(branch.into()),
            (revision, _) => Some(revision.into()),
        }
    }

    fn remote(&self, secrets: &[Object]) -> Result<Remote, GitError> {
        if self.repo.trim().is_empty() {
            return Err(GitError::NoRepo);
        }
        Ok(Remote {
            url: self.repo.clone(),
            auth: self.auth(secrets)?,
            tls: self.tls(secrets)?,
            proxy: self.proxy(secrets)?,
            allow_local: true,
        })
    }

    fn auth(&self, secrets: &[Object]) -> Result<Auth, GitError> {
        let any_host = self.send_google_token_to_any_host;
        match self.auth.as_str() {
            "none" | "gcenode" | "gcpserviceaccount" if secret_name(&self.secret_ref).is_some() => {
                Err(GitError::UnusedSecretRef {
                    auth: self.auth.clone(),
                })
            }
            "none" => Ok(Auth::None),
            "token" => {
                let secret = self.auth_secret(secrets)?;
                Ok(Auth::Basic {
                    username: secret.require("username")?,
                    password: secret.require("token")?,
                })
            }
            "ssh" => {
                let secret = self.auth_secret(secrets)?;
                let key = secret.require("ssh")?;
                let host_keys = if self.insecure_ignore_host_key {
                    HostKeys::Unchecked
                } else {
                    HostKeys::Known(secret.known_hosts()?)
                };
                Ok(Auth::Ssh { key, host_keys })
            }
            "gcenode" => Ok(Auth::Google {
                account: None,
                any_host,
            }),
            "gcpserviceaccount" => {
                let email = self.gcp_service_account_email.trim();
                if !email.contains('@') {
                    return Err(GitError::ServiceAccountEmail);
                }
                Ok(Auth::Google {
                    account: Some(email.into()),
                    any_host,
                })
            }
            "" => Err(GitError::NoAuth),
            other => Err(GitError::UnsupportedAuth(other.into())),
        }
    }

    fn auth_secret<'a>(&self, secrets: &'a [Object]) -> Result<Secret<'a>, GitError> {
        let Some(name) = secret_name(&self.secret_ref) else {
            return Err(GitError::NoSecretRef {
                auth: self.auth.clone(),
            });
        };
        Ok(Secret::find("spec.git.secretRef", name, secrets)?)
    }

    fn tls(&self, secrets: &[Object]) -> Result<Tls, GitError> {
        let mut ca = None;
        if let Some(name) = secret_name(&self.ca_cert_secret_ref) {
            let secret = Secret::find("spec.git.caCertSecretRef", name, secrets)?;
            if self.no_ssl_verify {
                return Err(GitError::UnusedCa);
            }
            ca = Some(secret.require("cert")?);
        }
        Ok(Tls {
            ca,
            identity: None,
            skip_verify: self.no_ssl_verify,
        })
    }

    fn proxy(&self, secrets: &[Object]) -> Result<Option<String>, GitError> {
        // A proxy's address may hold a password, so Config Sync also takes it from the Secret.
        if self.auth == "token"
            && let Some(proxy) = self.auth_secret(secrets)?.get("https_proxy")?
        {
            return Ok(Some(proxy));
        }
        if self.proxy.trim().is_empty() {
            Ok(None)
        } else {
            Ok(Some(self.proxy.clone()))
        }
    }
}

/// Adds the RootSync's own remedy to the refusal to send a Google token to another host.
fn check_remote(remote: &Remote) -> Result<(), Problem> {
    let Err(mut problem) = remote.check() else {
        return Ok(());
    };
    let is_google_only = matches!(
        remote.auth,
        Auth::Google {
            any_host: false,
            ..
        }
    );
    if problem.code == code::BAD_GIT_SETTINGS && is_google_only {
        problem.message += ", or set spec.git.sendGoogleTokenToAnyHost";
    }
    Err(problem)
}

pub(super) fn secret_name(reference: &Option<SecretRef>) -> Option<&str> {
    let name = &reference.as_ref()?.name;
    if name.is_empty() { None } else { Some(name) }
}
