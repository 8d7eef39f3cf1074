//! Project-role tokens. A token is `tdm1.ID.SECRET`, and is valid for as long as a Secret holds its
//! hash.
//!
//! So there is no signing key to keep, deleting the Secret revokes the token, and nothing is
//! written to the AppProject, whose spec belongs to the platform repository.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use sha2::{Digest as _, Sha256};
use tandem_manifest::Object;
use tenant_model::entries::entries;

/// Starts every token, and gives the version of its format.
pub const PREFIX: &str = "tdm1.";
/// Selects the Secrets of this version's tokens.
pub const SELECTOR: &str = "tandem.gitops/token=v1";

/// Names the issuing of a token as a request. Only its actor annotation has this in its key.
pub const ISSUED: &str = "tenant.tandem.gitops/token";
/// Annotation on a token's Secret: the token is invalid, and the Secret is about to be deleted. A
/// deletion cannot say who has made it, and this can.
pub const REVOKED: &str = "tenant.tandem.gitops/revoked";

/// The SHA-256 of a secret value, under a label that keeps its uses apart.
pub fn derive(label: &str, secret: &str) -> String {
    hex::encode(Sha256::digest(format!("{label}\n{secret}")))
}

/// 256 random bits, as text that is safe in a URL or a cookie.
pub fn random() -> String {
    let bytes: [u8; 32] = generate(&SystemRandom::new())
        .expect("the system has a source of randomness")
        .expose();
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// What is stored of a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The project's name.
    pub project: String,
    /// The project's UID, so that a later project of the same name inherits no token.
    pub project_uid: String,
    /// The role's name.
    pub role: String,
    /// Names the token within its role.
    pub id: String,
    /// When it was issued, in seconds since 1970.
    pub issued_at: i64,
    /// When it expires, in seconds since 1970.
    pub expires_at: i64,
    /// Who requested it.
    pub issued_by: String,
    hash: String,
}

impl Record {
    /// A new token for a role, and its record.
    pub fn issue(
        project: &Object,
        role: &str,
        id: &str,
        issued_by: &str,
        issued_at: i64,
        expires_at: i64,
    ) -> (String, Self) {
        let mut record = Self {
            project: project.name().into(),
            project_uid: project.uid().into(),
            role: role.into(),
            id: id.into(),
            issued_at,
            expires_at,
            issued_by: issued_by.into(),
            hash: String::new(),
        };
        let token = format!("{PREFIX}{}.{}", record.locator(), random());
        record.hash = derive("token", &token);
        (token, record)
    }

    /// Reads a Secret. A missing field is read as empty, which makes the token invalid.
    pub fn read(secret: &Object) -> Self {
        let mut entries = entries(secret);
        let mut take = |key: &str| entries.remove(key).unwrap_or_default();
        Self {
            project: take("project"),
            project_uid: take("projectUID"),
            role: take("role"),
            id: take("id"),
            issued_at: take("issuedAt").parse().unwrap_or(0),
            expires_at: take("expiresAt").parse().unwrap_or(0),
            issued_by: take("issuedBy"),
            hash: take("hash"),
        }
    }

    /// The Secret to store. Kubernetes deletes it with the project.
    pub fn secret(&self, namespace: &str) -> Object {
        let owner = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "AppProject",
            "name": self.project,
            "uid": self.project_uid,
        });
        let mut secret = Object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "tandem.gitops/token",
            "immutable": true,
            "metadata": {
                "namespace": namespace,
                "name": self.secret_name(),
                "ownerReferences": [owner],
            },
            "stringData": {
                "project": self.project,
                "projectUID": self.project_uid,
                "role": self.role,
                "id": self.id,
                "issuedAt": self.issued_at.to_string(),
                "expiresAt": self.expires_at.to_string(),
                "issuedBy": self.issued_by,
                "hash": self.hash,
            },
        }));
        if let Some((key, value)) = SELECTOR.split_once('=') {
            secret.set_label(key, value);
        }
        secret
    }

    /// Whether this is the record of `token`. Only hashes are compared, so the time taken tells
    /// nothing of the token.
    pub fn matches(&self, token: &str) -> bool {
        self.hash == derive("token", token)
    }

    /// The name of its Secret.
    pub fn secret_name(&self) -> String {
        format!("token-{}", self.locator())
    }

    /// Distinguishes this token from a later one with the same id.
    pub fn digest(&self) -> String {
        derive("record", &self.hash)
    }

    /// The `ID` part of the token, which also names its Secret.
    fn locator(&self) -> String {
        let identity = json!([self.project_uid, self.role, self.id]).to_string();
        derive("locator", &identity)[..24].into()
    }
}

/// The name of the Secret that would hold a token's record.
pub fn secret_name(token: &str) -> Option<String> {
    let (locator, _secret) = token.strip_prefix(PREFIX)?.split_once('.')?;
    Some(format!("token-{locator}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_record_matches_its_token_without_containing_it() {
        let project = Object(json!({"metadata": {"name": "shop", "uid": "1"}}));
        let issue = || Record::issue(&project, "ci", "a", "ada", 10, 20);
        let (token, record) = issue();
        let (twin, _) = issue();
        let secret = record.secret("argocd");
        assert_eq!(
            (Record::read(&secret), secret_name(&token)),
            (record.clone(), Some(secret.name().into()))
        );
        assert!(record.matches(&token) && !record.matches(&twin) && !record.matches(&record.hash));
        assert!(
            !secret
                .0
                .to_string()
                .contains(token.rsplit('.').next().unwrap())
        );
    }
}
