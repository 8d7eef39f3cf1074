//! The part of a rendered platform that `render --tenant` shows to one team. Everything here is
//! pure.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_configsync::platform::{
    TENANT_LABEL,
    argo::{AppProject, ApplicationSet, Resource},
};
use tandem_manifest::{Manifest, Object, kinds};
use tandem_review::{rbac, stream};
use tandem_source::git;

use super::{
    is_kind,
    masking::{SECRET_TYPE, secret_text},
    may_match,
};

/// The servers and keys that the tenant engine trusts. They are public.
const TRUST_CONFIG_MAPS: [&str; 3] = [
    "argocd-gpg-keys-cm",
    "argocd-ssh-known-hosts-cm",
    "argocd-tls-certs-cm",
];

fn projects(manifests: &[Manifest]) -> impl Iterator<Item = AppProject<'_>> {
    manifests
        .iter()
        .filter_map(|manifest| AppProject::of(&manifest.object))
}

/// The names that [`of_team`] takes.
pub fn teams(manifests: &[Manifest]) -> Vec<&str> {
    projects(manifests).map(|project| project.name).collect()
}

/// A project, its Applications and sets, its namespaces with their contents and claims, and the
/// clusters, repositories, roles and CRDs that it may use. `None` if there is no such project.
pub fn of_team(manifests: &[Manifest], name: &str) -> Option<Vec<Manifest>> {
    let project = projects(manifests).find(|project| project.name == name)?;
    let mut bound_roles = BTreeSet::new();
    for Manifest { object, .. } in manifests {
        let is_binding = object.group() == rbac::GROUP && object.kind().ends_with("RoleBinding");
        if is_binding && concerns(object, &project) {
            bound_roles.insert(object.text("/roleRef/name"));
        }
    }
    let mut view = Vec::new();
    for manifest in manifests {
        let object = &manifest.object;
        let is_bound_role =
            is_kind(object, rbac::GROUP, "ClusterRole") && bound_roles.contains(object.name());
        if !is_bound_role && !concerns(object, &project) {
            continue;
        }
        let mut copy = manifest.clone();
        if let Some(set) = ApplicationSet::of(object)
            && set.project_template() != name
        {
            copy.object.set_annotation(stream::VIEW, name);
            let parameters = parameters(set.project_template());
            drop_other_teams(&mut copy.object.0["spec"]["generators"], &parameters, name);
        }
        view.push(copy);
    }
    Some(view)
}

/// Whether an object belongs in a project's view.
fn concerns(object: &Object, project: &AppProject) -> bool {
    match Resource::of(object) {
        Some(Resource::AppProject(other)) => return other.name == project.name,
        Some(Resource::Application { project: name }) => return name == project.name,
        Some(Resource::ApplicationSet(set)) => {
            return may_yield(set.project_template(), project.name);
        }
        None => {}
    }
    let is_in_engine_namespace = object.namespace() == project.namespace;
    match (object.group(), object.kind(), object.label(SECRET_TYPE)) {
        ("", "Secret", Some("cluster")) if is_in_engine_namespace => is_usable_by(object, project),
        ("", "Secret", Some("repository")) if is_in_engine_namespace => {
            is_usable_by(object, project) && lists_repository(project, &secret_text(object, "url"))
        }
        ("", "ConfigMap", _)
            if is_in_engine_namespace && TRUST_CONFIG_MAPS.contains(&object.name()) =>
        {
            true
        }
        // Without these, the team's `vet` would take the account to have fewer permissions.
        (rbac::GROUP, "ClusterRoleBinding", _) => {
            let mut accounts = project.service_accounts.iter();
            accounts.any(|(namespace, name)| rbac::binds_account(object, namespace, name))
        }
        ("", "Namespace", _) => deploys_to(project, object.name()),
        _ if object.id().is_crd() => {
            // The engines know their own kinds.
            let (kind, _) = kinds::defined_by(object);
            kinds::known(&kind.group, &kind.kind).is_none()
        }
        _ => {
            object.label(TENANT_LABEL) == Some(project.name)
                || deploys_to(project, object.namespace())
        }
    }
}

/// Whether a cluster's or repository's Secret is for every project, or for this one.
fn is_usable_by(secret: &Object, project: &AppProject) -> bool {
    let scope = secret_text(secret, "project");
    scope.is_empty() || scope == project.name
}

fn lists_repository(project: &AppProject, url: &str) -> bool {
    let mut patterns = project.source_repos.iter().flatten();
    patterns.any(|pattern| may_match(pattern, url) || git::same_repository(pattern, url))
}

/// The tenant engine's own namespace counts only if the project names it exactly.
fn deploys_to(project: &AppProject, namespace: &str) -> bool {
    let matches = |pattern: &str| {
        pattern == namespace || (namespace != project.namespace && may_match(pattern, namespace))
    };
    !namespace.is_empty() && project.destination_namespaces().any(matches)
}

/// Whether a set's template can yield a project's name.
fn may_yield(template: &str, name: &str) -> bool {
    match (template.split_once("{{"), template.rsplit_once("}}")) {
        (Some((prefix, _)), Some((_, suffix))) => {
            name.starts_with(prefix.trim()) && name.ends_with(suffix.trim())
        }
        _ => template == name,
    }
}

/// The first name of each parameter that a template reads, in either template syntax.
fn parameters(template: &str) -> Vec<&str> {
    let is_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let actions = template
        .split("{{")
        .skip(1)
        .filter_map(|rest| rest.split("}}").next());
    let mut names = Vec::new();
    for action in actions {
        let words: Vec<_> = action
            .split(|c| !is_name(c))
            .filter(|word| !word.is_empty())
            .collect();
        let mut paths: Vec<_> = words
            .iter()
            .filter_map(|word| word.strip_prefix('.'))
            .collect();
        if paths.is_empty() {
            paths.extend(words.first());
        }
        names.extend(paths.into_iter().filter_map(|path| path.split('.').next()));
    }
    names
}

/// Removes the other teams' elements from `list` generators. The project's name is made from
/// `parameters`.
fn drop_other_teams(generators: &mut Value, parameters: &[&str], project: &str) {
    let is_another_teams = |element: &Value| {
        let mut parts = parameters.iter().filter_map(|key| element[key].as_str());
        parts.any(|part| !project.contains(part))
    };
    for generator in generators.as_array_mut().into_iter().flatten() {
        if let Some(Value::Array(elements)) = generator.pointer_mut("/list/elements") {
            elements.retain(|element| !is_another_teams(element));
        }
        for pointer in ["/matrix/generators", "/merge/generators"] {
            if let Some(nested) = generator.pointer_mut(pointer) {
                drop_other_teams(nested, parameters, project);
            }
        }
    }
}
