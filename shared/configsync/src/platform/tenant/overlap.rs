//! What a Tenant must satisfy among the repository's other objects: nothing that it gets is someone
//! else's.

use std::collections::BTreeMap;

use tandem_manifest::{Manifest, Object, Problem, code};

use super::spec::{Tenant, default_engine_namespace};
use crate::platform::argo;

const SYSTEM_NAMESPACES: [&str; 5] = [
    "default",
    "config-management-system",
    "config-management-monitoring",
    "resource-group-system",
    "gatekeeper-system",
];

/// Why no tenant may have a namespace. The text follows the namespace's name.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Reserved {
    #[error("is a system namespace")]
    System,
    #[error("is the tenant engine's namespace")]
    TenantEngine,
    #[error("holds an account that is bound to cluster-admin")]
    ClusterAdmin,
}

/// Each name that two Tenants want, and each namespace that no tenant may have.
pub fn problems(tenants: &[(Tenant, Manifest)], others: &[Manifest]) -> Vec<Problem> {
    let privileged = privileged_namespaces(tenants, others);
    let mut holders = BTreeMap::<(&str, &str), &Manifest>::new();
    let mut problems = Vec::new();
    for (tenant, manifest) in tenants {
        for (what, name) in exclusive_names(tenant) {
            if let Some(Manifest { object, origin }) = holders.insert((what, name), manifest) {
                let message = format!(
                    "Tenant {} ({origin}) already has the {what} {name}; rename one",
                    object.name()
                );
                problems.push(Problem::new(code::TENANT_OVERLAP, message).in_manifest(manifest));
            }
        }
        for name in &tenant.spec.namespaces {
            let reason = match privileged.get(name) {
                Some(reason) => *reason,
                None if is_system(name) => Reserved::System,
                None => continue,
            };
            let message = format!("spec.namespaces: {name} {reason}; choose another");
            problems.push(Problem::new(code::RESERVED_NAMESPACE, message).in_manifest(manifest));
        }
    }
    problems
}

/// The names that no other Tenant may use, each after the word for what it names.
fn exclusive_names(tenant: &Tenant) -> Vec<(&'static str, &str)> {
    let mut names = vec![("name", tenant.name())];
    for namespace in &tenant.spec.namespaces {
        names.push(("namespace", namespace));
    }
    for app in &tenant.spec.apps {
        names.push(("app", &app.name));
    }
    names
}

fn is_system(namespace: &str) -> bool {
    namespace.starts_with("kube-") || SYSTEM_NAMESPACES.contains(&namespace)
}

/// The namespaces whose accounts or objects give power over other tenants.
fn privileged_namespaces(
    tenants: &[(Tenant, Manifest)],
    others: &[Manifest],
) -> BTreeMap<String, Reserved> {
    let mut reasons = BTreeMap::from([(default_engine_namespace(), Reserved::TenantEngine)]);
    for (tenant, _) in tenants {
        reasons.insert(tenant.spec.engine_namespace.clone(), Reserved::TenantEngine);
    }
    for manifest in others {
        for (namespace, reason) in privileged_by(&manifest.object) {
            reasons.insert(namespace.into(), reason);
        }
    }
    reasons
}

/// The namespaces that an object gives power over other tenants.
pub fn privileged_by(object: &Object) -> Vec<(&str, Reserved)> {
    match (object.group(), object.kind()) {
        (argo::GROUP, "AppProject") => vec![(object.namespace(), Reserved::TenantEngine)],
        ("rbac.authorization.k8s.io", "ClusterRoleBinding")
            if object.text("/roleRef/name") == "cluster-admin" =>
        {
            object
                .list("/subjects")
                .iter()
                .filter_map(|subject| subject["namespace"].as_str())
                .map(|namespace| (namespace, Reserved::ClusterAdmin))
                .collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::fixture::{refusal, tenant};

    #[test]
    fn two_tenants_share_no_name_namespace_or_app() {
        let with_app = |namespace: &str| {
            format!("namespaces: [{namespace}], repos: [r], apps: [{{name: api, path: .}}]")
        };
        for (second, expected) in [
            (tenant("b", "namespaces: [b, a]"), "the namespace a"),
            (tenant("a", "namespaces: [b]"), "the name a"),
            (tenant("b", &with_app("b")), "the app api"),
        ] {
            let problem = refusal(&(tenant("a", &with_app("a")) + &second));
            assert_eq!(problem.code, code::TENANT_OVERLAP);
            assert!(
                problem.message.contains("Tenant a (repo.yaml:")
                    && problem.message.contains(expected),
                "{problem}"
            );
        }
    }

    #[test]
    fn no_tenant_gets_a_privileged_namespace() {
        let others = tenant("other", "namespaces: [other], engineNamespace: delivery")
            + "---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: backup}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: backup, name: agent}]
";
        for namespace in [
            "kube-system",
            "default",
            "config-management-system",
            "argocd",
            "delivery",
            "backup",
        ] {
            let problem =
                refusal(&(tenant("shop", &format!("namespaces: [{namespace}]")) + &others));
            assert_eq!(problem.code, code::RESERVED_NAMESPACE, "{problem}");
        }
    }
}
