//! Reads the Secrets that a source names.

use base64::{Engine, engine::general_purpose::STANDARD};
use tandem_manifest::Object;

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error(
        "{field} names the Secret {secret}, which does not exist; create it in the \
         same namespace as this resource"
    )]
    NotFound { field: String, secret: String },
    #[error("the key {key} of the Secret {secret} is missing; add it")]
    MissingKey { key: &'static str, secret: String },
    #[error(
        "the key known_hosts of the Secret {secret} is missing; add what `ssh-keyscan HOST` \
         prints, or set spec.git.insecureIgnoreHostKey to trust any server"
    )]
    NoKnownHosts { secret: String },
    #[error("the key {key} of the Secret {secret} is not UTF-8 text; save it as plain text")]
    NotText { key: &'static str, secret: String },
}

pub struct Secret<'a>(&'a Object);

impl<'a> Secret<'a> {
    /// `field` is the field of the spec that gives the name.
    pub fn find(field: &str, name: &str, secrets: &'a [Object]) -> Result<Self, SecretError> {
        match secrets.iter().find(|secret| secret.name() == name) {
            Some(secret) => Ok(Self(secret)),
            None => Err(SecretError::NotFound {
                field: field.into(),
                secret: name.into(),
            }),
        }
    }

    /// A key's value, unless it is absent or blank. A Secret that is yet to be stored may have it
    /// in `stringData`.
    pub fn get(&self, key: &'static str) -> Result<Option<String>, SecretError> {
        let text = match self.0.text(&format!("/stringData/{key}")) {
            "" => decode(self.0.text(&format!("/data/{key}"))).ok_or_else(|| {
                SecretError::NotText {
                    key,
                    secret: self.name(),
                }
            })?,
            text => text.into(),
        };
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            Ok(None)
        } else {
            Ok(Some(text.into()))
        }
    }

    pub fn require(&self, key: &'static str) -> Result<String, SecretError> {
        self.get(key)?.ok_or_else(|| SecretError::MissingKey {
            key,
            secret: self.name(),
        })
    }

    pub fn known_hosts(&self) -> Result<String, SecretError> {
        self.get("known_hosts")?
            .ok_or_else(|| SecretError::NoKnownHosts {
                secret: self.name(),
            })
    }

    fn name(&self) -> String {
        self.0.name().into()
    }
}

fn decode(base64: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(base64).ok()?).ok()
}
