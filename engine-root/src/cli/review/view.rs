//! What of a rendered platform is shown to a team. Everything here is pure.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tandem_manifest::{Manifest, Object, mask};
use tandem_review::{
    rbac::{self, texts},
    stream,
};
use tandem_source::git;

use super::{ARGO, destinations, is, may_match};
use crate::platform::TENANT_LABEL;

const SETS_PROJECT: &str = "/spec/template/spec/project";
const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
/// The keys that say what a cluster's or a repository's Secret is for, and that open nothing.
const CLUSTER_KEYS: [&str; 5] = [
    "clusterResources",
    "name",
    "namespaces",
    "project",
    "server",
];
const REPOSITORY_KEYS: [&str; 8] = [
    "enableOCI",
    "insecure",
    "insecureIgnoreHostKey",
    "insecureOCIForceHttp",
    "name",
    "project",
    "type",
    "url",
];
/// The servers and keys that the tenant engine trusts. They are public.
const TRUST: [&str; 3] = [
    "argocd-gpg-keys-cm",
    "argocd-ssh-known-hosts-cm",
    "argocd-tls-certs-cm",
];

/// Hides a Secret's values, but for those without which the tenant engine's commands could not
/// expand anything.
pub fn mask(object: &mut Object) {
    let keys: &[&str] = match object.label(SECRET_TYPE) {
        _ if !object.id().is_secret() => return,
        Some("cluster") => &CLUSTER_KEYS,
        Some("repository" | "repo-creds") => &REPOSITORY_KEYS,
        _ => &[],
    };
    let plain = object.clone();
    mask::object(object);
    for key in keys {
        // An address may hold a login.
        let text = entry(&plain, key);
        let field = if plain.0["stringData"].get(key).is_some() {
            "stringData"
        } else {
            "data"
        };
        if let Some(value) = object
            .0
            .get_mut(field)
            .and_then(|values| values.get_mut(key))
            && git::redact(&text) == text
        {
            *value = plain.0[field][key].clone();
        }
    }
}

fn entry(secret: &Object, key: &str) -> String {
    let stored = || {
        BASE64_STANDARD
            .decode(secret.0["data"][key].as_str()?.replace(['\r', '\n'], ""))
            .ok()
    };
    let bytes = secret.0["stringData"][key]
        .as_str()
        .map(Vec::from)
        .or_else(stored);
    String::from_utf8_lossy(&bytes.unwrap_or_default())
        .trim()
        .into()
}

/// The names that [`of_team`] takes.
pub fn teams(manifests: &[Manifest]) -> Vec<&str> {
    manifests
        .iter()
        .filter(|it| is(&it.object, ARGO, "AppProject"))
        .map(|it| it.object.name())
        .collect()
}

/// A project, its Applications and sets, its namespaces with their contents and claims, and the
/// clusters, repositories, roles and CRDs that it may use. `None` if there is no such project.
pub fn of_team(mut manifests: Vec<Manifest>, name: &str) -> Option<Vec<Manifest>> {
    let objects = || manifests.iter().map(|manifest| &manifest.object);
    let project = objects()
        .find(|object| is(object, ARGO, "AppProject") && object.name() == name)?
        .clone();
    let bindings = objects()
        .filter(|object| is(object, rbac::GROUP, "RoleBinding") && is_for(object, &project));
    let roles: BTreeSet<_> = bindings
        .map(|binding| binding.text("/roleRef/name").to_owned())
        .collect();
    manifests.retain(|Manifest { object, .. }| {
        is_for(object, &project)
            || (is(object, rbac::GROUP, "ClusterRole") && roles.contains(object.name()))
    });
    for Manifest { object, .. } in manifests
        .iter_mut()
        .filter(|it| is(&it.object, ARGO, "ApplicationSet"))
    {
        let template = object.text(SETS_PROJECT).to_owned();
        if template != name {
            object.set_annotation(stream::VIEW, name);
            drop_others(
                &mut object.0["spec"]["generators"],
                &parameters(&template),
                name,
            );
        }
    }
    Some(manifests)
}

/// Whether a set's template can give a project's name.
fn may_give(template: &str, name: &str) -> bool {
    match template.split_once("{{").zip(template.rsplit_once("}}")) {
        Some(((prefix, _), (_, suffix))) => {
            name.starts_with(prefix.trim()) && name.ends_with(suffix.trim())
        }
        None => template == name,
    }
}

/// The first name of each parameter that a template reads, in either dialect.
fn parameters(template: &str) -> Vec<&str> {
    let is_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let mut names = Vec::new();
    for action in template
        .split("{{")
        .skip(1)
        .filter_map(|rest| rest.split("}}").next())
    {
        let words: Vec<_> = action
            .split(|c| !is_name(c))
            .filter(|word| !word.is_empty())
            .collect();
        let fields: Vec<_> = words
            .iter()
            .filter_map(|word| word.strip_prefix('.'))
            .collect();
        let read = if fields.is_empty() {
            words.into_iter().take(1).collect()
        } else {
            fields
        };
        names.extend(read.into_iter().filter_map(|field| field.split('.').next()));
    }
    names
}

/// Takes the other teams' elements out of `list` generators. `keys` are those from which the
/// project's name is made.
fn drop_others(generators: &mut Value, keys: &[&str], name: &str) {
    let is_anothers = |it: &Value| {
        keys.iter()
            .any(|key| it[key].as_str().is_some_and(|part| !name.contains(part)))
    };
    for generator in generators.as_array_mut().into_iter().flatten() {
        if let Some(Value::Array(elements)) = generator.pointer_mut("/list/elements") {
            elements.retain(|element| !is_anothers(element));
        }
        for inner in ["/matrix/generators", "/merge/generators"] {
            generator
                .pointer_mut(inner)
                .into_iter()
                .for_each(|inner| drop_others(inner, keys, name));
        }
    }
}

fn is_for(object: &Object, project: &Object) -> bool {
    let name = project.name();
    let is_beside = object.namespace() == project.namespace();
    let reaches = |namespace: &str| {
        !namespace.is_empty()
            && destinations(project).any(|it| {
                it == namespace || (namespace != project.namespace() && may_match(it, namespace))
            })
    };
    match (object.group(), object.kind(), object.label(SECRET_TYPE)) {
        (ARGO, "AppProject", _) => object.name() == name,
        (ARGO, "Application", _) => object.text("/spec/project") == name,
        (ARGO, "ApplicationSet", _) => may_give(object.text(SETS_PROJECT), name),
        ("", "Secret", Some("cluster")) if is_beside => {
            ["", name].contains(&&*entry(object, "project"))
        }
        ("", "Secret", Some("repository")) if is_beside => {
            let url = entry(object, "url");
            let is_listed =
                |pattern: &str| may_match(pattern, &url) || git::same_repository(pattern, &url);
            ["", name].contains(&&*entry(object, "project"))
                && texts(&project.0["spec"]["sourceRepos"]).any(is_listed)
        }
        ("", "ConfigMap", _) if is_beside && TRUST.contains(&object.name()) => true,
        ("", "Namespace", _) => reaches(object.name()),
        // The engines know their own kinds.
        _ if object.id().is_crd() => tandem_manifest::kinds::known(
            object.text("/spec/group"),
            object.text("/spec/names/kind"),
        )
        .is_none(),
        _ => object.label(TENANT_LABEL) == Some(name) || reaches(object.namespace()),
    }
}
