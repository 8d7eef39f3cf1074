//! Finds the Pods and Pod templates that Pod Security admission would refuse, by the level that
//! their Namespace enforces. Everything here is pure.

mod rules;
#[cfg(test)]
mod tests;

use tandem_manifest::{Object, Problem, code};

use crate::pods::{self, Field};

const LABEL_PREFIX: &str = "pod-security.kubernetes.io/";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const ENFORCE_VERSION: &str = "pod-security.kubernetes.io/enforce-version";
/// How many violations of one object are named before the rest are only counted.
const NAMED: usize = 8;

/// The levels that refuse anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Baseline,
    Restricted,
}

/// What a Namespace enforces.
#[derive(Clone, Copy, Debug)]
struct Policy {
    level: Level,
    /// The minor version of Kubernetes whose standard applies. `latest` is the greatest number.
    version: u32,
}

impl Policy {
    fn of(namespace: &Object) -> Option<Self> {
        let level = match namespace.label(ENFORCE)? {
            "baseline" => Level::Baseline,
            "restricted" => Level::Restricted,
            _ => return None,
        };
        let version = parse_version(namespace.label(ENFORCE_VERSION).unwrap_or("latest"))?;
        Some(Self { level, version })
    }
}

fn parse_version(text: &str) -> Option<u32> {
    match text {
        "latest" => Some(u32::MAX),
        _ => text.strip_prefix("v1.")?.parse().ok(),
    }
}

/// One problem with all that keeps an object's Pods out of `namespace`, which is the Namespace that
/// the object is in. The message opens with the first field's path.
pub fn check(object: &Object, namespace: &Object) -> Option<Problem> {
    let policy = Policy::of(namespace)?;
    let template = pods::template(object)?;
    let violations = rules::violations(&template, policy);
    let (first, others) = violations.split_first()?;

    let spec = template.at("spec").path + ".";
    let mut parts = vec![format!("{} {}", first.path, first.rule)];
    for other in others.iter().take(NAMED - 1) {
        let path = other.path.strip_prefix(&spec).unwrap_or(&other.path);
        parts.push(format!("{path} {}", other.rule));
    }
    if violations.len() > NAMED {
        parts.push(format!("and {} more", violations.len() - NAMED));
    }
    let message = format!(
        "{}. The namespace {} enforces the Pod Security level {}, so no such Pod is created; \
         change these fields, or the namespace's level",
        parts.join("; "),
        namespace.name(),
        namespace.label(ENFORCE).unwrap_or_default(),
    );
    Some(Problem::new(code::POD_SECURITY, message))
}

/// The Pod Security labels for which the API server refuses a Namespace.
pub(crate) fn check_labels(namespace: &Object) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (key, label) in Field::top(namespace).at("metadata.labels").entries() {
        let Some(name) = key.strip_prefix(LABEL_PREFIX) else {
            continue;
        };
        let rule = match name {
            "enforce" | "warn" | "audit" => match label.text() {
                "privileged" | "baseline" | "restricted" => continue,
                _ => "must be privileged, baseline or restricted",
            },
            "enforce-version" | "warn-version" | "audit-version" => {
                if parse_version(label.text()).is_some() {
                    continue;
                }
                "must be latest, or a version such as v1.33"
            }
            _ => continue,
        };
        problems.push(Problem::new(
            code::WRONG_VALUE,
            format!("{} {rule}", label.path),
        ));
    }
    problems
}
