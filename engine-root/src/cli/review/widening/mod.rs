//! Which changes let a tenant do more than before. Everything here is pure.
//!
//! It errs on the side of warning: a pattern that replaces another counts as new, even if it
//! matches less.

mod policies;
mod project;
mod rbac;
mod tenancy;

use serde_json::Value;
use tandem_configsync::platform::{DEFAULT_POLICIES, TENANT_LABEL, argo::AppProject};
use tandem_manifest::{Object, claims};
use tandem_review::rbac::GROUP as RBAC;

pub use self::tenancy::Tenancy;

/// How many entries a message names before it only counts the rest.
const MAX_NAMED: usize = 6;

/// Who the tenants are on each side of a change.
#[derive(Default)]
pub struct Tenancies {
    pub before: Tenancy,
    pub after: Tenancy,
}

/// How the change of one object widens tenants' permissions, each as the start of a message.
pub fn widenings(
    before: Option<&Object>,
    after: Option<&Object>,
    tenancies: &Tenancies,
) -> Vec<String> {
    let Some(object) = after.or(before) else {
        return Vec::new();
    };
    if !tenancies.after.is_affected_by(object) || claims::holds_claims(object) {
        return Vec::new();
    }
    if let Some(new) = after.and_then(AppProject::of) {
        let old = before.and_then(AppProject::of).unwrap_or_default();
        return project::widenings(&old, &new);
    }
    let absent = Object(Value::Null);
    let old = before.unwrap_or(&absent);
    let new = after.unwrap_or(&absent);
    let was_tenant_namespace = tenancies.before.has_namespace(object.namespace());
    match (object.group(), object.kind()) {
        ("", "Namespace") if after.is_some() => policies::pod_security(before, new),
        // A Tenant's `spec.network` is reported even if the Tenant is new.
        ("networking.k8s.io", "NetworkPolicy")
            if object.label(TENANT_LABEL).is_some()
                && !DEFAULT_POLICIES.contains(&object.name()) =>
        {
            policies::network_policy(old, new)
        }
        _ if is_reported_by_project(object, tenancies) => Vec::new(),
        (RBAC, "Role" | "ClusterRole") => rbac::role(old, new),
        (RBAC, _) => rbac::binding(old, new),
        ("", "ResourceQuota") => policies::quota(old, new),
        ("", "LimitRange") => policies::limit_range(old, new),
        ("networking.k8s.io", "NetworkPolicy") if was_tenant_namespace => {
            policies::network_policy(old, new)
        }
        ("admissionregistration.k8s.io", kind)
            if kind.starts_with("Validating") && before.is_some() =>
        {
            policies::admission(old, new)
        }
        _ => Vec::new(),
    }
}

/// The warnings about a Tenant's project cover all that comes with a new team, namespace or member.
fn is_reported_by_project(object: &Object, tenancies: &Tenancies) -> bool {
    let namespace = object.namespace();
    if !namespace.is_empty() && !tenancies.after.has_namespace(namespace) {
        return false;
    }
    let is_new = |tenant: &str| {
        !tenancies.before.has_namespace(namespace) || !tenancies.before.has_tenant(tenant)
    };
    object.label(TENANT_LABEL).is_some_and(is_new) || object.name().starts_with("tandem:members:")
}

/// `opening` and the first few entries. `None` if there are none.
fn message_listing(opening: &str, entries: impl IntoIterator<Item = String>) -> Option<String> {
    let entries: Vec<_> = entries.into_iter().collect();
    if entries.is_empty() {
        return None;
    }
    let named = &entries[..entries.len().min(MAX_NAMED)];
    let mut message = format!("{opening} {}", named.join(", "));
    if entries.len() > MAX_NAMED {
        message += &format!(" and {} more", entries.len() - MAX_NAMED);
    }
    Some(message)
}

/// The entries of `list` that `other` lacks.
fn difference<'a>(list: &'a [Value], other: &'a [Value]) -> impl Iterator<Item = &'a Value> {
    list.iter().filter(|entry| !other.contains(entry))
}

/// A value for a message: without quotes, empty fields or a URL's password.
fn display(value: &Value) -> String {
    match value {
        Value::String(text) => tandem_source::git::redact(text),
        Value::Object(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .filter(|(_, value)| *value != "")
                .map(|(key, value)| format!("{key}: {}", display(value)))
                .collect();
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}
