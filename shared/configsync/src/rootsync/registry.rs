//! The fields with which `spec.helm` and `spec.oci` log in to their server.
//!
//! The doc comments on [`LoginSpec`] are the descriptions in the CRD.

use schemars::JsonSchema;
use serde::Deserialize;
use tandem_manifest::{Object, Problem, code};
use tandem_source::render::{Access, GoogleLogin};

use super::{
    git::{SecretRef, secret_name},
    secret::{Secret, SecretError},
};

const AUTH_KINDS: &str = "none, token, gcenode, gcpserviceaccount or k8sserviceaccount";

/// How to log in to a chart repository or a registry.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LoginSpec {
    /// How to log in: none, token, gcenode, gcpserviceaccount or k8sserviceaccount.
    pub auth: String,
    /// The Google service account, for gcpserviceaccount.
    pub gcp_service_account_email: String,
    /// The Secret with the keys username and password, for token.
    pub secret_ref: Option<SecretRef>,
    /// The Secret whose key cert holds the server's CA certificate.
    pub ca_cert_secret_ref: Option<SecretRef>,
    /// Reach an OCI registry without TLS.
    #[serde(rename = "plainHTTP")]
    pub plain_http: bool,
    /// Send the Google token even though the server is not one of Google's registries.
    pub send_google_token_to_any_host: bool,
}

/// Why a login cannot be used. Each message follows the name of the section, such as `spec.helm`.
#[derive(Debug, thiserror::Error)]
enum LoginError {
    #[error(".auth is missing; set it to {AUTH_KINDS}")]
    NoAuth,
    #[error(".auth is {0}, which is not supported; use {AUTH_KINDS}")]
    UnsupportedAuth(String),
    #[error(".secretRef.name is missing; auth token needs a Secret")]
    NoSecretRef,
    #[error(".secretRef is not used by auth {0}; remove it, or set auth to token")]
    UnusedSecretRef(String),
    #[error(".gcpServiceAccountEmail is not an email address; give the service account's")]
    ServiceAccountEmail,
}

impl LoginSpec {
    /// The Secrets that [`access`](Self::access) reads.
    pub(super) fn secret_names(&self) -> Vec<&str> {
        [&self.secret_ref, &self.ca_cert_secret_ref]
            .into_iter()
            .filter_map(secret_name)
            .collect()
    }

    /// Whether it logs in as the engine's own Google account.
    pub fn uses_google(&self) -> bool {
        matches!(
            &*self.auth,
            "gcenode" | "gcpserviceaccount" | "k8sserviceaccount"
        )
    }

    /// Finds what is wrong whatever the Secrets hold. `section` is `spec.helm` or `spec.oci`.
    pub(super) fn check(&self, section: &str) -> Result<(), Problem> {
        let has_secret = secret_name(&self.secret_ref).is_some();
        let error = match &*self.auth {
            "" => LoginError::NoAuth,
            "token" if has_secret => return Ok(()),
            "token" => LoginError::NoSecretRef,
            auth if auth != "none" && !self.uses_google() => {
                LoginError::UnsupportedAuth(auth.into())
            }
            auth if has_secret => LoginError::UnusedSecretRef(auth.into()),
            "gcpserviceaccount" if !self.gcp_service_account_email.contains('@') => {
                LoginError::ServiceAccountEmail
            }
            _ => return Ok(()),
        };
        Err(invalid(format!("{section}{error}")))
    }

    /// The credentials of a login that [`check`](Self::check) has accepted.
    pub(super) fn access(&self, section: &str, secrets: &[Object]) -> Result<Access, Problem> {
        self.read_secrets(section, secrets)
            .map_err(|error| Problem::new(code::BAD_GIT_SETTINGS, error.to_string()))
    }

    fn read_secrets(&self, section: &str, secrets: &[Object]) -> Result<Access, SecretError> {
        let mut access = Access {
            plain_http: self.plain_http,
            ..Access::default()
        };
        if let Some(name) = secret_name(&self.secret_ref) {
            let secret = Secret::find(&format!("{section}.secretRef"), name, secrets)?;
            // A value that was made with `echo` ends with a line break.
            access.username = secret.require("username")?.trim().into();
            access.password = secret.require("password")?.trim().into();
        }
        if let Some(name) = secret_name(&self.ca_cert_secret_ref) {
            let secret = Secret::find(&format!("{section}.caCertSecretRef"), name, secrets)?;
            access.ca = secret.require("cert")?;
        }
        if self.uses_google() {
            let email = self.gcp_service_account_email.trim();
            access.google = Some(GoogleLogin {
                account: (self.auth == "gcpserviceaccount").then(|| email.into()),
                any_host: self.send_google_token_to_any_host,
            });
        }
        Ok(access)
    }
}

/// A mistake in the spec.
pub(super) fn invalid(message: impl Into<String>) -> Problem {
    Problem::new(code::INVALID_ROOTSYNC, message.into())
}

/// An address without whatever stands between its scheme and its host.
pub(super) fn without_login(address: &str) -> String {
    let (scheme, rest) = match address.split_once("://") {
        Some((scheme, rest)) => (format!("{scheme}://"), rest),
        None => (String::new(), address),
    };
    // An image's digest follows an @ too.
    let end = rest.rfind("@sha256:").unwrap_or(rest.len());
    let start = rest[..end].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}{}", &rest[start..])
}

/// Refuses an address that is missing or holds a login.
pub(super) fn check_address(field: &str, address: &str) -> Result<(), Problem> {
    if address.trim().is_empty() {
        return Err(invalid(format!("{field} is missing; give the address")));
    }
    if without_login(address) != address {
        return Err(invalid(format!(
            "{field} holds a login; put it in a Secret, and set auth to token"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_cut_from_an_address_and_a_digest_is_not() {
        for (address, expected) in [
            ("https://me:a/b@example.com/c", "https://example.com/c"),
            ("me:pw@example.com/a@sha256:ab", "example.com/a@sha256:ab"),
            ("oci://example.com/a", "oci://example.com/a"),
        ] {
            assert_eq!(without_login(address), expected);
        }
    }
}
