//! The API server's rules for names and labels, which its schemas do not state.

use tandem_manifest::{Object, Problem, code};

/// These groups take any name that fits in a path.
const LENIENT: [&str; 4] = [
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
];

const LABEL_RULE: &str = "up to 63 letters and digits, with - _ or . between them";

#[derive(Debug, thiserror::Error)]
enum MetadataError<'a> {
    #[error("metadata.name must be up to 63 lower-case letters, digits and inner hyphens")]
    NotDnsLabel,
    #[error(
        "metadata.name must be up to 253 lower-case letters, digits, and inner hyphens and dots"
    )]
    NotDnsSubdomain,
    #[error(
        "metadata.labels.{0} is not a valid label key; write {LABEL_RULE}, after any domain and /"
    )]
    LabelKey(&'a str),
    #[error("metadata.labels.{0} must be {LABEL_RULE}; an annotation takes any text")]
    LabelValue(&'a str),
}

pub fn check(object: &Object) -> Vec<Problem> {
    let mut errors = Vec::from_iter(name_error(object));
    if let Some(labels) = object.0["metadata"]["labels"].as_object() {
        for (key, value) in labels {
            let value = value.as_str().unwrap_or_default();
            if !is_label_key(key) {
                errors.push(MetadataError::LabelKey(key));
            } else if !value.is_empty() && !is_word(value) {
                errors.push(MetadataError::LabelValue(key));
            }
        }
    }
    errors
        .into_iter()
        .map(|error| Problem::new(code::WRONG_VALUE, error.to_string()))
        .collect()
}

fn name_error(object: &Object) -> Option<MetadataError<'_>> {
    let name = object.name();
    if name.is_empty() || LENIENT.contains(&object.group()) {
        return None;
    }
    let needs_dns_label =
        object.group().is_empty() && matches!(object.kind(), "Namespace" | "Service");
    if needs_dns_label && (!is_dns(name, 63) || name.contains('.')) {
        Some(MetadataError::NotDnsLabel)
    } else if !is_dns(name, 253) {
        Some(MetadataError::NotDnsSubdomain)
    } else {
        None
    }
}

fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_dns(prefix, 253) && is_word(name),
        None => is_word(key),
    }
}

fn is_dns(name: &str, limit: usize) -> bool {
    let is_part = |part: &str| {
        has_alphanumeric_ends(part)
            && part
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= limit && name.split('.').all(is_part)
}

fn is_word(text: &str) -> bool {
    text.len() <= 63
        && has_alphanumeric_ends(text)
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn has_alphanumeric_ends(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.ends_with(|c: char| c.is_ascii_alphanumeric())
}
