//! The annotations that tell the root engine how to treat a manifest's object.

use tandem_manifest::{Manifest, Object, Problem, code, ownership::MANAGED};
use tandem_prune::DELETION;
use tandem_sync::{Target, drift::ADDITIONS, hook::HELM_RESOURCE_POLICY};

use super::restrictions;
use crate::{
    platform::is_local_config,
    rootsync::{self, DELETION_POLICY},
};

/// `enabled` deletes and creates the object when an immutable field changes.
pub const RECREATE: &str = "tandem.gitops/recreate";
/// Annotation: the objects that must be healthy before this one is applied.
pub const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";
const LIFECYCLE_DELETION: &str = "client.lifecycle.config.k8s.io/deletion";
const ON_REMOVE: &str = "cli-utils.sigs.k8s.io/on-remove";
const MUTATION: &str = "client.lifecycle.config.k8s.io/mutation";
const APPLY_TIME_MUTATION: &str = "config.kubernetes.io/apply-time-mutation";

/// Any of these annotations, with this value, leaves an object in the cluster when it leaves Git.
const DETACH: [(&str, &str); 3] = [
    (LIFECYCLE_DELETION, "detach"),
    (ON_REMOVE, "keep"),
    (HELM_RESOURCE_POLICY, "keep"),
];

/// A misspelt value must not read as no value: `detach` guards against deletion.
const VALUES: [(&str, &[&str]); 8] = [
    (DELETION_POLICY, &["Foreground", "Orphan"]),
    (MANAGED, &["disabled", "enabled"]),
    (LIFECYCLE_DELETION, &["detach"]),
    (ON_REMOVE, &["keep", "delete"]),
    (MUTATION, &["ignore"]),
    (DELETION, &["allowed"]),
    (RECREATE, &["enabled", "disabled"]),
    (ADDITIONS, &["keep", "revert"]),
];

/// All that is wrong with one manifest's directives.
pub fn check(manifest: &Manifest) -> Vec<Problem> {
    let object = &manifest.object;
    let mut problems = Vec::new();
    for (key, values) in VALUES {
        if let Some(value) = object
            .annotation(key)
            .filter(|value| !values.contains(value))
        {
            let message = format!(
                "the annotation {key} is {value:?}; write {} or remove it",
                values.join(" or ")
            );
            problems.push(Problem::new(code::INVALID_DIRECTIVE, message));
        }
    }
    if object.annotation(APPLY_TIME_MUTATION).is_some() {
        let message = format!(
            "the annotation {APPLY_TIME_MUTATION} is not supported; write the value in the \
             manifest"
        );
        problems.push(Problem::new(code::INVALID_DIRECTIVE, message));
    }
    if let Some(field) = restrictions::blank(object) {
        let message = format!(
            "{field} has no value, and so would restrict nothing; give it one, or remove the field"
        );
        problems.push(Problem::new(code::INVALID_DIRECTIVE, message));
    }
    if rootsync::is_rootsync(object) && object.namespace().is_empty() && !is_local_config(object) {
        let message = format!(
            "it names no namespace, and the engine reads only its own; set metadata.namespace to {}",
            rootsync::NAMESPACE
        );
        problems.push(Problem::new(code::INVALID_ROOTSYNC, message));
    }
    if !object.list("/metadata/ownerReferences").is_empty() {
        problems.push(Problem::new(
            code::OWNER_REFERENCES,
            "metadata.ownerReferences cannot come from Git; remove it",
        ));
    }
    problems
        .into_iter()
        .map(|problem| problem.in_manifest(manifest))
        .collect()
}

/// Whether the engine is to release the object and never write it.
pub fn is_unmanaged(object: &Object) -> bool {
    object.annotation(MANAGED) == Some("disabled")
}

/// Whether the object is created, and never updated.
pub fn is_create_only(target: &Target) -> bool {
    target.directive(MUTATION).is_some()
}

/// Whether the object may be deleted without approval.
pub fn allows_deletion(target: &Target) -> bool {
    tandem_prune::allows(target.directive(DELETION))
}

/// Whether the object is deleted and created again when an immutable field changes.
pub fn allows_recreation(target: &Target) -> bool {
    target.directive(RECREATE) == Some("enabled")
}

/// `annotation` looks up an annotation of a live or a desired object.
pub fn detaches<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    DETACH
        .iter()
        .any(|(key, value)| annotation(key) == Some(value))
}
