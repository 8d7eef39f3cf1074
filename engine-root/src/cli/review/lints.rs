//! `vet`'s warnings about settings that a cluster accepts, and that confine tenants less than they
//! seem to. Everything here is pure.

use std::collections::BTreeSet;

use tandem_configsync::{
    platform::{
        TENANT_LABEL,
        argo::{AppProject, ApplicationSet, Destination, ProjectList, Resource},
    },
    rootsync,
};
use tandem_manifest::{GroupKind, Manifest, Object, Problem, code};
use tandem_review::rbac;

use super::{is_kind, may_match, template_inputs};

/// The tenant engine's namespace, unless the projects are in another.
const ENGINE_NAMESPACE: &str = "argocd";
const ENGINE_ACCOUNT: &str = "engine-tenant";
const LOCAL_SERVER: &str = "https://kubernetes.default.svc";

/// Whether a kind is namespaced, if that is known.
pub type IsNamespaced<'a> = &'a dyn Fn(&GroupKind) -> Option<bool>;

/// The warnings about one RootSync's projects, sets and bindings. `expanded` is all that the cluster
/// gets, and the RootSyncs in `written` give the platform's addresses.
pub fn check<'a>(
    own: &[&Manifest],
    expanded: &[&Manifest],
    written: impl Iterator<Item = &'a Manifest>,
    is_namespaced: IsNamespaced,
) -> Vec<Problem> {
    let platform_repos: Vec<_> = written
        .filter(|manifest| rootsync::is_rootsync(&manifest.object))
        .map(|manifest| rootsync::git::repo_of(&manifest.object))
        .collect();
    let accounts = engine_accounts(expanded);
    let mut problems = Vec::new();
    for manifest in own {
        let object = &manifest.object;
        let mut found = Vec::new();
        match Resource::of(object) {
            Some(Resource::AppProject(project)) => {
                found.extend(wildcards(&project));
                found.extend(negations(&project));
                found.extend(kinds_in_wrong_list(&project, is_namespaced));
            }
            Some(Resource::ApplicationSet(set)) => {
                found.extend(template_inputs::check(&set, &platform_repos));
            }
            _ if is_kind(object, rbac::GROUP, "ClusterRoleBinding") => {
                found.extend(cluster_wide_engine(object, &accounts));
            }
            _ => {}
        }
        problems.extend(
            found
                .into_iter()
                .map(|problem| problem.in_manifest(manifest)),
        );
    }
    problems
}

/// The first entry of each list that allows everything.
fn wildcards(project: &AppProject) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut report = |list: ProjectList, index: usize, what: &str| {
        let message = format!(
            "spec.{}[{index}] opens the project to every {what}; list those that it needs",
            list.key()
        );
        problems.push(Problem::new(code::OPEN_PROJECT, message));
    };
    let mut repos = project.source_repos.iter();
    if let Some(index) = repos.position(|repo| *repo == Some("*")) {
        report(ProjectList::SourceRepos, index, "repository");
    }
    let mut destinations = project.destinations.iter();
    if let Some(index) = destinations.position(|destination| destination.namespace == Some("*")) {
        report(ProjectList::Destinations, index, "namespace");
    }
    let list = ProjectList::ClusterResourceWhitelist;
    let mut kinds = project.kinds(list).into_iter();
    if let Some(index) = kinds.position(|kind| kind.group == "*" && kind.kind == "*") {
        report(list, index, "cluster-scoped kind");
    }
    problems
}

fn negations<'a>(project: &AppProject<'a>) -> Vec<Problem> {
    let mut problems = Vec::new();
    // `suffix` leads from an entry of the list to its pattern.
    let mut check = |list: ProjectList, suffix: &str, patterns: &[Option<&str>]| {
        // Beside a `*`, a negation is an exception, and the `*` has its own warning.
        if patterns.contains(&Some("*")) {
            return;
        }
        for (index, pattern) in patterns.iter().enumerate() {
            if let Some(excepted) = pattern.and_then(|pattern| pattern.strip_prefix('!')) {
                let message = format!(
                    "spec.{}[{index}]{suffix} is a negation, which allows all but {excepted}; list \
                     what is allowed",
                    list.key()
                );
                problems.push(Problem::new(code::LONE_NEGATION, message));
            }
        }
    };
    let patterns = |field: fn(&Destination<'a>) -> Option<&'a str>| -> Vec<_> {
        project.destinations.iter().map(field).collect()
    };
    check(ProjectList::SourceRepos, "", &project.source_repos);
    let list = ProjectList::Destinations;
    check(list, ".namespace", &patterns(|entry| entry.namespace));
    check(list, ".server", &patterns(|entry| entry.server));
    check(list, ".name", &patterns(|entry| entry.name));
    problems
}

fn kinds_in_wrong_list(project: &AppProject, is_namespaced: IsNamespaced) -> Vec<Problem> {
    use ProjectList::{
        ClusterResourceBlacklist, ClusterResourceWhitelist, NamespaceResourceBlacklist,
        NamespaceResourceWhitelist,
    };

    let mut problems = Vec::new();
    for (list, counterpart) in [
        (ClusterResourceWhitelist, NamespaceResourceWhitelist),
        (ClusterResourceBlacklist, NamespaceResourceBlacklist),
        (NamespaceResourceWhitelist, ClusterResourceWhitelist),
        (NamespaceResourceBlacklist, ClusterResourceBlacklist),
    ] {
        let is_for_cluster_scope =
            matches!(list, ClusterResourceWhitelist | ClusterResourceBlacklist);
        let effect = match list {
            ClusterResourceWhitelist | NamespaceResourceWhitelist => "the entry does nothing",
            _ => "only Tandem enforces the entry",
        };
        for (index, kind) in project.kinds(list).iter().enumerate() {
            let scope = match is_namespaced(kind) {
                Some(true) if is_for_cluster_scope => "namespaced",
                Some(false) if !is_for_cluster_scope => "cluster-scoped",
                _ => continue,
            };
            let message = format!(
                "spec.{}[{index}] names {kind}, which is {scope}, so {effect}; move it to {}",
                list.key(),
                counterpart.key()
            );
            problems.push(Problem::new(code::KIND_IN_WRONG_LIST, message));
        }
    }
    problems
}

/// An error for a set with no project. A schema cannot require one, since a generator's template
/// may give it.
pub fn missing_project(manifest: &Manifest) -> Option<Problem> {
    if ApplicationSet::of(&manifest.object)?.has_project {
        return None;
    }
    let message = "spec.template.spec.project is missing; add it";
    Some(Problem::new(code::MISSING_FIELD, message).in_manifest(manifest))
}

/// The tenant engine's account and those that it impersonates, as namespace and name.
fn engine_accounts<'a>(expanded: &[&'a Manifest]) -> BTreeSet<(&'a str, &'a str)> {
    let mut accounts = BTreeSet::from([(ENGINE_NAMESPACE, ENGINE_ACCOUNT)]);
    for manifest in expanded {
        if let Some(project) = AppProject::of(&manifest.object) {
            accounts.insert((project.namespace, ENGINE_ACCOUNT));
            accounts.extend(project.service_accounts);
        }
    }
    accounts
}

fn cluster_wide_engine(binding: &Object, accounts: &BTreeSet<(&str, &str)>) -> Option<Problem> {
    let role = binding.text("/roleRef/name");
    // Every account has these already.
    if matches!(
        role,
        "system:basic-user" | "system:discovery" | "system:public-info-viewer"
    ) {
        return None;
    }
    let (namespace, name) = accounts
        .iter()
        .find(|(namespace, name)| rbac::binds_account(binding, namespace, name))?;
    let message = format!(
        "subjects give the tenant engine's account {namespace}/{name} the role {role} across the \
         cluster; bind it with a RoleBinding in each tenant's namespace"
    );
    Some(Problem::new(code::CLUSTER_WIDE_ENGINE, message))
}

/// One warning for each namespace that a project among `own` deploys to, and that has no
/// ResourceQuota or no NetworkPolicy in all that the cluster gets.
pub fn missing_namespace_policies(own: &[&Manifest], expanded: &[&Manifest]) -> Vec<Problem> {
    let with_quota = namespaces_with(expanded, "", "ResourceQuota");
    let with_network_policy = namespaces_with(expanded, "networking.k8s.io", "NetworkPolicy");
    let mut seen = BTreeSet::new();
    let mut problems = Vec::new();
    for manifest in own {
        let Some(project) = AppProject::of(&manifest.object) else {
            continue;
        };
        for (name, blamed) in destination_namespaces(&project, manifest, own) {
            if name == project.namespace || !seen.insert(name) {
                continue;
            }
            let missing = match (
                with_quota.contains(name),
                with_network_policy.contains(name),
            ) {
                (true, true) => continue,
                (false, true) => "ResourceQuota",
                (true, false) => "NetworkPolicy",
                (false, false) => "ResourceQuota and no NetworkPolicy",
            };
            let remedy = match blamed.object.label(TENANT_LABEL) {
                Some(_) => "set spec.quota",
                None => "declare one",
            };
            let message = format!("the tenant's namespace {name} has no {missing}; {remedy}");
            problems
                .push(Problem::new(code::MISSING_NAMESPACE_POLICY, message).in_manifest(blamed));
        }
    }
    problems
}

fn namespaces_with<'a>(manifests: &[&'a Manifest], group: &str, kind: &str) -> BTreeSet<&'a str> {
    manifests
        .iter()
        .filter(|manifest| is_kind(&manifest.object, group, kind))
        .map(|manifest| manifest.object.namespace())
        .collect()
}

/// The namespaces of this cluster that a project deploys to, each with the manifest to blame: first
/// the declared Namespaces that it matches, and then the names in the project itself.
fn destination_namespaces<'a>(
    project: &AppProject<'a>,
    project_manifest: &'a Manifest,
    expanded: &[&'a Manifest],
) -> Vec<(&'a str, &'a Manifest)> {
    let mut namespaces = Vec::new();
    for &manifest in expanded {
        let name = manifest.object.name();
        let matches = |pattern: &str| pattern != "*" && may_match(pattern, name);
        if is_kind(&manifest.object, "", "Namespace")
            && project.destination_namespaces().any(matches)
        {
            namespaces.push((name, manifest));
        }
    }
    for destination in &project.destinations {
        if destination.server == Some(LOCAL_SERVER)
            && let Some(name) = destination.namespace
            && is_literal(name)
        {
            namespaces.push((name, project_manifest));
        }
    }
    namespaces
}

fn is_literal(pattern: &str) -> bool {
    !pattern.is_empty() && !pattern.contains(['*', '?', '[', '{', '!'])
}

#[cfg(test)]
mod tests {
    use tandem_manifest::read;

    use super::*;

    #[test]
    fn an_impersonated_account_counts_even_if_its_entry_names_no_destination_namespace() {
        let text = "
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: shop, namespace: argocd}
spec: {destinationServiceAccounts: [{defaultServiceAccount: 'argocd:deployer'}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deployer}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, namespace: argocd, name: deployer}]
";
        let manifests = read::file("a.yaml", text.as_bytes()).unwrap();
        let all = Vec::from_iter(&manifests);
        let problems = check(&all, &all, manifests.iter(), &|_| None);
        let codes: Vec<_> = problems.iter().map(|problem| problem.code).collect();
        assert_eq!(codes, [code::CLUSTER_WIDE_ENGINE]);
    }
}
