//! The API server's rules for names, labels and keys, which its schemas do not state.

use tandem_manifest::{Object, Problem, code};

use crate::pods::{self, Field};

/// These groups take any name that fits in a path.
const LENIENT: [&str; 4] = [
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
];

const LABEL_RULE: &str = "up to 63 letters and digits, with - _ or . between them";

/// The text follows the field's path.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("must be up to {0} lower-case letters, digits and inner hyphens")]
    NotDnsLabel(usize),
    #[error("must be up to {0} lower-case letters, digits, and inner hyphens and dots")]
    NotDnsSubdomain(usize),
    #[error("is not a valid {0} key; write {LABEL_RULE}, after any domain and /")]
    Key(&'static str),
    #[error("must be {LABEL_RULE}; an annotation takes any text")]
    LabelValue,
    #[error("has a key that is not up to 253 letters, digits, - _ and .; rename it")]
    DataKey,
}

/// Each fault with its field's path.
type Faults = Vec<(String, Fault)>;

pub fn check(object: &Object) -> Vec<Problem> {
    let top = Field::top(object);
    let mut faults = Faults::new();
    faults.extend(name_fault(object).map(|fault| ("metadata.name".into(), fault)));
    check_metadata(&top, &mut faults);
    if let Some(template) = pods::template(object) {
        if template.path != top.path {
            check_metadata(&template, &mut faults);
        }
        check_pod(&template.at("spec"), &mut faults);
    }
    if object.group().is_empty() && matches!(object.kind(), "ConfigMap" | "Secret") {
        for field in ["data", "binaryData", "stringData"].map(|name| top.at(name)) {
            // The key is not shown, since a mistyped line of a Secret may have its value there.
            if !field.entries().iter().all(|(key, _)| is_data_key(key)) {
                faults.push((field.path, Fault::DataKey));
            }
        }
    }
    faults
        .into_iter()
        .map(|(path, fault)| Problem::new(code::WRONG_VALUE, format!("{path} {fault}")))
        .collect()
}

fn check_metadata(holder: &Field, faults: &mut Faults) {
    for (key, label) in holder.at("metadata.labels").entries() {
        if !is_label_key(key) {
            faults.push((label.path, Fault::Key("label")));
        } else if !label.text().is_empty() && !is_word(label.text()) {
            faults.push((label.path, Fault::LabelValue));
        }
    }
    for (key, annotation) in holder.at("metadata.annotations").entries() {
        if !is_label_key(&key.to_lowercase()) {
            faults.push((annotation.path, Fault::Key("annotation")));
        }
    }
}

/// The names of a Pod's containers, ports and volumes.
fn check_pod(spec: &Field, faults: &mut Faults) {
    let mut named: Vec<_> = spec
        .at("volumes")
        .items()
        .into_iter()
        .map(|it| (it, 63))
        .collect();
    for container in pods::containers(spec) {
        named.extend(container.at("ports").items().into_iter().map(|it| (it, 15)));
        named.push((container, 63));
    }
    for (field, limit) in named {
        let name = field.at("name");
        if !name.text().is_empty() && !is_dns_label(name.text(), limit) {
            faults.push((name.path, Fault::NotDnsLabel(limit)));
        }
    }
}

fn name_fault(object: &Object) -> Option<Fault> {
    let name = object.name();
    if name.is_empty() || LENIENT.contains(&object.group()) {
        return None;
    }
    let limit = match (object.group(), object.kind()) {
        ("", "Namespace" | "Service") => {
            return (!is_dns_label(name, 63)).then_some(Fault::NotDnsLabel(63));
        }
        // A Job's name becomes a label, and a CronJob adds 11 characters to name each Job.
        ("batch", "Job") if object.0["spec"]["manualSelector"] != true => 63,
        ("batch", "CronJob") => 52,
        _ => 253,
    };
    (!is_dns(name, limit)).then_some(Fault::NotDnsSubdomain(limit))
}

fn is_dns_label(name: &str, limit: usize) -> bool {
    is_dns(name, limit) && !name.contains('.')
}

fn is_data_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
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
