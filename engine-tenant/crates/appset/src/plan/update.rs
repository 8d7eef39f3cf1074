//! Adopting a live Application, and updating it to match the generated one.

use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tenant_model::{
    application::{ACTOR_ANNOTATIONS, APPROVED, Application, DELETION_APPROVED, REFRESH},
    applicationset::{API_VERSION, KIND, spec::ApplicationsSync},
    metadata::Metadata,
};

use crate::Set;

/// The engine and users write these on an Application, so an update keeps them.
const KEPT_ANNOTATIONS: [&str; 4] = [
    REFRESH,
    APPROVED,
    DELETION_APPROVED,
    "notified.notifications.argoproj.io",
];
/// The prefixes of the finalizers that the engine adds for deletion hooks.
pub const KEPT_FINALIZERS: [&str; 2] = [
    "pre-delete-finalizer.argocd.argoproj.io",
    "post-delete-finalizer.argocd.argoproj.io",
];

/// Why a set cannot adopt an existing Application.
#[derive(Debug, thiserror::Error)]
pub enum AdoptionError {
    #[error("it exists and belongs to {0}; have the set give another name, or delete it")]
    BelongsTo(String),
    #[error("it exists, and the set's policy forbids the update that would adopt it")]
    PolicyForbidsUpdate,
}

/// A jq expression that selects the ignored fields has failed.
#[derive(Debug, thiserror::Error)]
#[error("spec.ignoreApplicationDifferences: {0}")]
pub struct IgnoreRuleError(String);

/// Whether the set with this UID controls an Application.
pub fn is_owned(app: &Object, uid: &str) -> bool {
    app.controller().is_some_and(|owner| owner.uid == uid)
}

/// Succeeds if the set owns `live`, or may adopt it. A name in a tenant's file must not be enough
/// to take over someone else's Application.
pub fn check_adoption(
    set: &Set,
    policy: ApplicationsSync,
    wanted: &Application,
    live: &Application,
) -> Result<(), AdoptionError> {
    if is_owned(live, &set.uid) {
        return Ok(());
    }
    if let Some(controller) = live.controller() {
        return Err(AdoptionError::BelongsTo(format!(
            "{} {}",
            controller.kind, controller.name
        )));
    }
    if let Some(owner) = Owner::of(live) {
        return Err(AdoptionError::BelongsTo(owner.to_string()));
    }
    if live.project() != wanted.project() {
        return Err(AdoptionError::BelongsTo(format!(
            "the project {}",
            live.project()
        )));
    }
    if !policy.updates() {
        return Err(AdoptionError::PolicyForbidsUpdate);
    }
    Ok(())
}

/// The Application with the set as its controller, unless it has one already.
pub fn with_owner(set: &Set, mut app: Object) -> Object {
    if app.controller().is_none() {
        app.add_owner_reference(json!({
            "apiVersion": API_VERSION,
            "kind": KIND,
            "name": set.name,
            "uid": set.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }));
    }
    app
}

/// `live` with the generated spec, labels, annotations and finalizers, except for the fields that
/// are preserved or ignored.
pub fn updated(set: &Set, wanted: &Object, live: &Object) -> Result<Object, IgnoreRuleError> {
    let mut wanted = wanted.clone();
    copy_preserved_metadata(set, live, &mut wanted);
    wanted.set_finalizers(merged_finalizers(&wanted.finalizers(), &live.finalizers()));
    let mut jq_steps = 0;
    for rule in &set.ignore_rules {
        if rule.application.is_empty() || rule.application == live.name() {
            rule.pattern
                .keep(&live.0, &mut wanted.0, &mut jq_steps)
                .map_err(IgnoreRuleError)?;
        }
    }

    let mut app = with_owner(set, live.clone());
    app.0["spec"] = wanted.0["spec"].take();
    for field in ["labels", "annotations", "finalizers"] {
        match wanted.metadata_mut().remove(field) {
            Some(value) if value != json!({}) && value != json!([]) => {
                app.metadata_mut().insert(field.into(), value);
            }
            _ => {
                app.metadata_mut().remove(field);
            }
        }
    }
    Ok(app)
}

fn copy_preserved_metadata(set: &Set, live: &Object, wanted: &mut Object) {
    // The engine writes the result, so a template could otherwise name anyone on its word.
    if let Some(Value::Object(annotations)) = wanted.0.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !ACTOR_ANNOTATIONS.contains(&key.as_str()));
    }
    let preserved = &set.spec.preserved_fields;
    let annotations = preserved
        .annotations
        .iter()
        .chain(&set.configured.preserved_annotations);
    for key in annotations
        .map(String::as_str)
        .chain(KEPT_ANNOTATIONS)
        .chain(ACTOR_ANNOTATIONS)
    {
        if let Some(value) = live.annotation(key) {
            wanted.set_annotation(key, value);
        }
    }
    for key in preserved
        .labels
        .iter()
        .chain(&set.configured.preserved_labels)
    {
        if let Some(value) = live.label(key) {
            wanted.set_label(key, value);
        }
    }
}

/// The wanted finalizers and the engine's own. Those that are live already keep their order.
fn merged_finalizers(wanted: &[String], live: &[String]) -> Vec<String> {
    let is_kept = |name: &str| {
        KEPT_FINALIZERS
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    let kept = live
        .iter()
        .filter(|name| wanted.contains(name) || is_kept(name));
    let added = wanted.iter().filter(|name| !live.contains(name));
    kept.chain(added).cloned().collect()
}
