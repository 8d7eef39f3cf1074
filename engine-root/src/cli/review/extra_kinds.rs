//! `vet`'s errors about the entries of a Tenant's `extraKinds` that the team could never use.
//! Everything here is pure.

use std::collections::BTreeMap;

use serde_json::Value;
use tandem_configsync::platform::argo::AppProject;
use tandem_manifest::{
    GroupKind, Manifest, Problem, code,
    kinds::{self, Scope},
};
use tandem_review::{is_waived, rbac::texts};

use super::{is_kind, may_match};

/// The text follows the entry's path.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(
        " names {0}, which the tenant engine reads in the Tenant's namespaces only if a project's \
         sourceNamespaces lists them, and none does; list the team's Applications in spec.apps"
    )]
    NoSourceNamespace(GroupKind),
    #[error(
        " names {0}, which is read only in its engine's own namespace; remove the entry, and \
         declare the object in this repository"
    )]
    EngineNamespaceOnly(GroupKind),
    #[error(
        " names {0}, which is cluster-scoped, and a Tenant has permissions only in its \
         namespaces; remove the entry, and declare the object in this repository"
    )]
    ClusterScoped(GroupKind),
    #[error(
        ".resource is not the name that RBAC knows {kind} by, so it grants nothing; write {plural}"
    )]
    WrongResource { kind: GroupKind, plural: String },
    #[error(".group has no kind {0}; give the part of its apiVersion before the slash")]
    WrongGroup(String),
}

/// The Tenants among some manifests, as they are written.
pub fn tenants(manifests: &[Manifest]) -> impl Iterator<Item = &Manifest> {
    manifests
        .iter()
        .filter(|it| is_kind(&it.object, "tandem.gitops", "Tenant"))
}

/// `defined` are the kinds of the known CRDs, and `expanded` is all that the cluster gets.
pub fn check(
    tenant: &Manifest,
    defined: &BTreeMap<GroupKind, Scope>,
    expanded: &[&Manifest],
) -> Vec<Problem> {
    let object = &tenant.object;
    let is_read = || texts(&object.0["spec"]["namespaces"]).any(|it| is_source(it, expanded));
    let mut problems = Vec::new();
    for (index, entry) in object.list("/spec/extraKinds").iter().enumerate() {
        if let Some(fault) = fault(entry, defined, is_read) {
            let message = format!("spec.extraKinds[{index}]{fault}");
            problems.push(Problem::new(code::UNUSABLE_EXTRA_KIND, message).in_manifest(tenant));
        }
    }
    problems.retain(|problem| !is_waived(problem, object));
    problems
}

/// `is_read` tells whether the tenant engine reads Applications in one of the Tenant's namespaces.
fn fault(
    entry: &Value,
    defined: &BTreeMap<GroupKind, Scope>,
    is_read: impl Fn() -> bool,
) -> Option<Fault> {
    let group = entry["group"].as_str().unwrap_or_default();
    let name = entry["kind"].as_str()?;
    let kind = GroupKind::new(group, name);
    match (group, name) {
        ("argoproj.io", "Application" | "ApplicationSet") if !is_read() => {
            return Some(Fault::NoSourceNamespace(kind));
        }
        ("argoproj.io", "AppProject") | ("configsync.gke.io", "RootSync") => {
            return Some(Fault::EngineNamespaceOnly(kind));
        }
        _ => {}
    }
    match defined.get(&kind).cloned().or(kinds::known(group, name)) {
        Some(scope) if !scope.namespaced => Some(Fault::ClusterScoped(kind)),
        Some(Scope { plural, .. }) if entry["resource"] != *plural => {
            Some(Fault::WrongResource { kind, plural })
        }
        // A CRD's group has a dot.
        None if !group.contains('.') => Some(Fault::WrongGroup(name.into())),
        _ => None,
    }
}

/// Whether a project may accept Applications from a namespace. A regular expression may match any.
fn is_source(namespace: &str, expanded: &[&Manifest]) -> bool {
    expanded
        .iter()
        .filter_map(|manifest| AppProject::of(&manifest.object))
        .flat_map(|project| project.source_namespaces)
        .flatten()
        .any(|pattern| pattern.starts_with('/') || may_match(pattern, namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_is_refused_only_if_the_team_could_never_use_it() {
        for (group, kind, resource, is_read, expected) in [
            (
                "argoproj.io",
                "Application",
                "applications",
                false,
                "spec.apps",
            ),
            ("argoproj.io", "Application", "applications", true, ""),
            (
                "argoproj.io",
                "AppProject",
                "appprojects",
                true,
                "own namespace",
            ),
            (
                "",
                "PersistentVolume",
                "persistentvolumes",
                false,
                "cluster-scoped",
            ),
            (
                "networking.k8s.io",
                "NetworkPolicy",
                "netpol",
                false,
                "write networkpolicies",
            ),
            (
                "networking.k8s.io",
                "NetworkPolicy",
                "networkpolicies",
                false,
                "",
            ),
            (
                "",
                "ReplicaSet",
                "replicasets",
                false,
                "has no kind ReplicaSet",
            ),
            ("example.com", "Mouse", "mice", false, ""),
        ] {
            let entry = json!({"group": group, "kind": kind, "resource": resource});
            let found = fault(&entry, &BTreeMap::new(), || is_read).map(|it| it.to_string());
            assert_eq!(found.is_none(), expected.is_empty(), "{entry}");
            assert!(found.unwrap_or_default().contains(expected), "{entry}");
        }
    }
}
