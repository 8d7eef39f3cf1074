//! What a Tenant must satisfy among the repository's other objects: nothing that it gets is someone
//! else's.

use std::collections::BTreeMap;

use tandem_manifest::{Manifest, Object, Problem, code};

use super::spec::{Tenant, default_engine_namespace};

const ENGINE: &str = "is the tenant engine's namespace";
const SYSTEM_NAMESPACES: [&str; 5] = [
    "default",
    "config-management-system",
    "config-management-monitoring",
    "resource-group-system",
    "gatekeeper-system",
];

/// Each name that two Tenants want, and each namespace that no tenant may have.
pub fn problems(tenants: &[(Tenant, Manifest)], others: &[Manifest]) -> Vec<Problem> {
    let privileged = privileged_namespaces(tenants, others);
    let mut holders = BTreeMap::<(&str, &str), &Manifest>::new();
    let mut problems = Vec::new();
    for (tenant, manifest) in tenants {
        let namespaces = tenant
            .spec
            .namespaces
            .iter()
            .map(|name| ("namespace", name.as_str()));
        let apps = tenant
            .spec
            .apps
            .iter()
            .map(|app| ("app", app.name.as_str()));
        for (what, name) in [("name", tenant.name())]
            .into_iter()
            .chain(namespaces)
            .chain(apps)
        {
            if let Some(Manifest { object, origin }) = holders.insert((what, name), manifest) {
                let message = format!(
                    "Tenant {} ({origin}) already has the {what} {name}; rename one",
                    object.name()
                );
                problems.push(Problem::new(code::TENANT_OVERLAP, message).in_manifest(manifest));
            }
        }
        for name in &tenant.spec.namespaces {
            let is_system = name.starts_with("kube-") || SYSTEM_NAMESPACES.contains(&name.as_str());
            if let Some(reason) = privileged
                .get(name)
                .copied()
                .or(is_system.then_some("is a system namespace"))
            {
                let message = format!("spec.namespaces: {name} {reason}; choose another");
                problems
                    .push(Problem::new(code::RESERVED_NAMESPACE, message).in_manifest(manifest));
            }
        }
    }
    problems
}

/// The namespaces whose accounts or objects give power over other tenants, each with the reason.
fn privileged_namespaces(
    tenants: &[(Tenant, Manifest)],
    others: &[Manifest],
) -> BTreeMap<String, &'static str> {
    let mut reasons = BTreeMap::from([(default_engine_namespace(), ENGINE)]);
    reasons.extend(
        tenants
            .iter()
            .map(|(tenant, _)| (tenant.spec.engine_namespace.clone(), ENGINE)),
    );
    let empowered = others
        .iter()
        .flat_map(|manifest| empowered_by(&manifest.object));
    reasons.extend(empowered.map(|(namespace, reason)| (namespace.into(), reason)));
    reasons
}

/// The namespaces that an object gives such power, each with the reason.
pub fn empowered_by(object: &Object) -> Vec<(&str, &'static str)> {
    match (object.group(), object.kind()) {
        ("argoproj.io", "AppProject") => vec![(object.namespace(), ENGINE)],
        ("rbac.authorization.k8s.io", "ClusterRoleBinding")
            if object.text("/roleRef/name") == "cluster-admin" =>
        {
            let homes = object
                .list("/subjects")
                .iter()
                .filter_map(|subject| subject["namespace"].as_str());
            homes
                .map(|name| (name, "holds an account that is bound to cluster-admin"))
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
    fn no_tenant_gets_a_namespace_that_holds_power() {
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
