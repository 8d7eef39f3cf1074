//! Label selectors, for listing and searching Applications.

use tandem_manifest::Object;

use super::{Error, Result};

/// A Kubernetes label selector, without the `in` and `notin` forms.
pub struct Selector(Vec<Requirement>);

/// One comma-separated term of a selector.
enum Requirement {
    Equals { key: String, value: String },
    NotEquals { key: String, value: String },
    Exists { key: String },
    DoesNotExist { key: String },
}

impl Selector {
    /// Parses `a=b,c!=d,e,!f`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut requirements = Vec::new();
        for term in text.split(',').map(str::trim) {
            if term.is_empty() {
                continue;
            }
            let Some(requirement) = Requirement::parse(term) else {
                return Err(Error::bad_request(format!(
                    "the selector {term:?} must be KEY=VALUE, KEY!=VALUE, KEY or !KEY"
                )));
            };
            requirements.push(requirement);
        }
        Ok(Self(requirements))
    }

    /// Whether an object's labels meet every requirement.
    pub fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|requirement| requirement.matches(object))
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        if let Some((key, value)) = term.split_once("!=") {
            Some(Self::NotEquals {
                key: parse_key(key)?,
                value: parse_value(value)?,
            })
        } else if let Some((key, value)) = term.split_once('=') {
            // `==` means the same as `=`.
            let value = value.strip_prefix('=').unwrap_or(value);
            Some(Self::Equals {
                key: parse_key(key)?,
                value: parse_value(value)?,
            })
        } else if let Some(key) = term.strip_prefix('!') {
            Some(Self::DoesNotExist {
                key: parse_key(key)?,
            })
        } else {
            Some(Self::Exists {
                key: parse_key(term)?,
            })
        }
    }

    fn matches(&self, object: &Object) -> bool {
        match self {
            Self::Equals { key, value } => object.label(key) == Some(value.as_str()),
            Self::NotEquals { key, value } => object.label(key) != Some(value.as_str()),
            Self::Exists { key } => object.label(key).is_some(),
            Self::DoesNotExist { key } => object.label(key).is_none(),
        }
    }
}

fn parse_key(text: &str) -> Option<String> {
    parse_value(text).filter(|key| !key.is_empty())
}

fn parse_value(text: &str) -> Option<String> {
    let text = text.trim();
    let is_valid = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    is_valid.then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_reads_as_kubectl_s_or_is_refused() {
        let app = Object(json!({"metadata": {"labels": {"env": "prod"}}}));
        for (text, expected) in [
            ("", Some(true)),
            ("env=prod, !team", Some(true)),
            ("env==prod,team!=a,env", Some(true)),
            ("env!=prod", Some(false)),
            ("env=prod,team", Some(false)),
            ("env in (prod)", None),
            ("=prod", None),
        ] {
            assert_eq!(
                Selector::parse(text)
                    .ok()
                    .map(|selector| selector.matches(&app)),
                expected,
                "{text}"
            );
        }
    }
}
