//! Turns rendered manifests into a [`Declaration`].

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Manifest, Object, ObjectId, Owner, Problem, claims, code, ownership};
use tandem_sync::{Error, Kind, Target};

use super::{Declaration, DeclaredObject};
use crate::rules::{
    directives::{Directives, SyncRole},
    options::SyncOptions,
};

/// Resolves each manifest's namespace, sets `owner`'s ownership markers on it and parses its
/// annotations. `kinds` looks up an API version and a kind. A kind that it does not know may be
/// defined by a CRD among the manifests.
pub fn declare(
    manifests: Vec<Manifest>,
    owner: &Owner,
    namespace: &str,
    options: SyncOptions,
    kinds: impl Fn(&str, &str) -> Result<Arc<Kind>, Error>,
) -> Result<Declaration, Vec<Problem>> {
    let custom_kinds = custom_kinds(&manifests, options);
    let mut declaration = Declaration::default();
    let mut problems = Vec::new();
    let mut items = BTreeMap::<(ObjectId, usize), DeclaredObject>::new();
    for (index, manifest) in manifests.into_iter().enumerate() {
        let kind = find_kind(&manifest.object, &kinds, &custom_kinds);
        let id = manifest.object.id();
        let forgery = forged_marker(&manifest.object);
        let item = match resolve(manifest, kind, owner, namespace, options) {
            Ok(Some(item)) => item,
            Ok(None) => {
                declaration.skipped.push(id);
                continue;
            }
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        if let Some(problem) = forgery {
            declaration.forged_markers.push(item.target.locate(problem));
        }
        // Charts use one name for a hook and for the object that replaces it, and for hooks of
        // several phases. So each hook gets a key of its own.
        let hook_number = if item.is_hook() { index + 1 } else { 0 };
        if let Some(earlier) = items.insert((item.target.id.clone(), hook_number), item) {
            let message = "it is declared again later, and the last one counts; remove this one";
            let problem = Problem::new(code::REPEATED_RESOURCE, message);
            declaration.repeats.push(earlier.target.locate(problem));
        }
    }
    declaration.items = items.into_values().collect();
    let repeated_hooks = run_each_name_once(&mut declaration.items);
    declaration.repeats.extend(repeated_hooks);
    if problems.is_empty() {
        Ok(declaration)
    } else {
        Err(problems)
    }
}

/// The kinds that the CRDs among the manifests define.
fn custom_kinds(manifests: &[Manifest], options: SyncOptions) -> Vec<Arc<Kind>> {
    let mut kinds = Vec::new();
    for Manifest { object, .. } in manifests {
        // A CRD that is never applied is not checked against the project, so it must not decide a
        // kind's scope.
        if object.id().is_crd()
            && Directives::of(object, options)
                .is_ok_and(|directives| directives.role != SyncRole::Skipped)
        {
            kinds.extend(kinds_defined_by(object));
        }
    }
    kinds
}

/// An object's kind from discovery, or from `custom_kinds` if the server does not know it.
fn find_kind(
    object: &Object,
    discover: impl Fn(&str, &str) -> Result<Arc<Kind>, Error>,
    custom_kinds: &[Arc<Kind>],
) -> Result<Arc<Kind>, Error> {
    let api_version = object.api_version();
    let name = object.kind();
    match discover(api_version, name) {
        Err(error @ Error::UnknownKind { .. }) => custom_kinds
            .iter()
            .find(|kind| kind.api_version == api_version && kind.kind == name)
            .cloned()
            .ok_or(error),
        discovered => discovered,
    }
}

/// A phase keeps one result for each name, so of several hooks with one name only the last runs in
/// it. `items` are sorted by identity. Returns a warning for each of the others.
fn run_each_name_once(items: &mut [DeclaredObject]) -> Vec<Problem> {
    let mut repeats = Vec::new();
    for same_name in
        items.chunk_by_mut(|a, b| a.target.id == b.target.id && !a.target.id.name.is_empty())
    {
        let mut taken = Vec::new();
        for item in same_name.iter_mut().rev() {
            let SyncRole::Hook(phases, _) = &mut item.directives.role else {
                continue;
            };
            if phases.iter().any(|phase| taken.contains(phase)) {
                let message = "a later hook of the same phase has its name, and only that one \
                               runs; rename one of them";
                repeats.push(
                    item.target
                        .locate(Problem::new(code::REPEATED_RESOURCE, message)),
                );
                phases.retain(|phase| !taken.contains(phase));
            }
            taken.extend(phases.iter().copied());
        }
    }
    repeats
}

/// Turns one manifest into a declared object; `None` if it is never applied.
fn resolve(
    manifest: Manifest,
    kind: Result<Arc<Kind>, Error>,
    owner: &Owner,
    namespace: &str,
    options: SyncOptions,
) -> Result<Option<DeclaredObject>, Problem> {
    let object = &manifest.object;
    let directives =
        Directives::of(object, options).map_err(|problem| problem.in_manifest(&manifest))?;
    if directives.role == SyncRole::Skipped {
        return Ok(None);
    }
    if directives.role == SyncRole::Resource && object.name().is_empty() {
        let message = "only a hook may have a generateName in place of a name";
        return Err(Problem::new(code::INVALID_SYNC_SETTING, message).in_manifest(&manifest));
    }
    let needs_namespace = kind.as_ref().is_ok_and(|kind| kind.namespaced);
    if needs_namespace && namespace.is_empty() && object.namespace().is_empty() {
        let message = "it has no namespace; set its own, or spec.destination.namespace";
        return Err(Problem::new(code::NO_DESTINATION_NAMESPACE, message).in_manifest(&manifest));
    }
    // An unknown kind is assumed to be namespaced.
    let namespaced = needs_namespace || kind.is_err();
    let target = Target::new(manifest, namespaced, namespace, owner)?;
    Ok(Some(DeclaredObject {
        target: target.into(),
        directives,
        kind,
    }))
}

fn kinds_defined_by(crd: &Object) -> Vec<Arc<Kind>> {
    let mut kinds = Vec::new();
    for version in crd.list("/spec/versions") {
        let Some(name) = version["name"].as_str() else {
            continue;
        };
        kinds.push(Arc::new(Kind {
            api_version: format!("{}/{name}", crd.text("/spec/group")),
            kind: crd.text("/spec/names/kind").into(),
            plural: crd.text("/spec/names/plural").into(),
            namespaced: crd.text("/spec/scope") == "Namespaced",
            has_status: version["subresources"]["status"].is_object(),
        }));
    }
    kinds
}

/// The refusal of an object with a label or annotation that only the root engine may set.
fn forged_marker(object: &Object) -> Option<Problem> {
    let marker = match ownership::root_marker(object) {
        Some(marker) => marker,
        None if claims::holds_claims(object) => claims::SELECTOR,
        None => return None,
    };
    Some(Problem::new(
        code::FORGED_OWNERSHIP_MARKER,
        format!("it carries {marker}, which only the root engine may set; remove that"),
    ))
}
