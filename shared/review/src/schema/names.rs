//! The API server's rules for names and labels, which its schemas do not state.

use tandem_manifest::{Object, Problem, code};

/// These groups take any name that fits in a path.
const LENIENT: [&str; 4] = [
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
];

pub fn check(object: &Object) -> Vec<Problem> {
    let name = object.name();
    let mut faults = Vec::new();
    let is_label = object.group().is_empty() && matches!(object.kind(), "Namespace" | "Service");
    match is_label {
        _ if name.is_empty() || LENIENT.contains(&object.group()) => {}
        true if !is_dns(name, 63) || name.contains('.') => {
            faults.push(
                "metadata.name must be up to 63 lower-case letters, digits and inner hyphens"
                    .into(),
            );
        }
        false if !is_dns(name, 253) => {
            faults.push(
                "metadata.name must be up to 253 lower-case letters, digits, and inner hyphens \
                 and dots"
                    .into(),
            );
        }
        _ => {}
    }
    for (key, value) in object.0["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten()
    {
        const RULE: &str = "up to 63 letters and digits, with - _ or . between them";
        let is_key = key.split_once('/').map_or(is_word(key), |(prefix, name)| {
            is_dns(prefix, 253) && is_word(name)
        });
        if !is_key {
            faults.push(format!(
                "metadata.labels.{key} is no label's name; write {RULE}, after any domain and /"
            ));
        } else if value
            .as_str()
            .is_some_and(|value| !value.is_empty() && !is_word(value))
        {
            faults.push(format!(
                "metadata.labels.{key} must be {RULE}; an annotation takes any text"
            ));
        }
    }
    faults
        .into_iter()
        .map(|fault: String| Problem::new(code::WRONG_VALUE, fault))
        .collect()
}

fn is_dns(name: &str, limit: usize) -> bool {
    let is_part = |part: &str| {
        has_sound_ends(part)
            && part
                .bytes()
                .all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= limit && name.split('.').all(is_part)
}

fn is_word(text: &str) -> bool {
    text.len() <= 63
        && has_sound_ends(text)
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn has_sound_ends(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.ends_with(|c: char| c.is_ascii_alphanumeric())
}
