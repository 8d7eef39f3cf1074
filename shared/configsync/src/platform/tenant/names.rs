//! Kubernetes' rules for labels.

use tandem_manifest::is_dns_label;

pub fn is_label_key(key: &str) -> bool {
    let name = match key.split_once('/') {
        Some((prefix, name)) if prefix.len() <= 253 && prefix.split('.').all(is_dns_label) => name,
        Some(_) => return false,
        None => key,
    };
    !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(value: &str) -> bool {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];
    value.len() <= 63
        && value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c))
        && value.trim_matches(PUNCTUATION) == value
}
