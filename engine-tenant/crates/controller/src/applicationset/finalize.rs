//! A set's finalizer, and what happens to its Applications when it is deleted.

use std::sync::Arc;

use serde_json::json;
use tandem_manifest::ownership::CASCADE;
use tenant_appset::{
    Set,
    plan::{self, Plan},
};
use tenant_model::{
    application::{Application, finalizers::cascades},
    applicationset::{ApplicationSet, FINALIZER, spec::ApplicationsSync},
    metadata::Metadata,
};

use super::writes::{ApplicationPatch, Writes};

/// Whether this engine removes the finalizer from a set.
pub fn is_ours(finalizer: &str) -> bool {
    finalizer == FINALIZER || finalizer == CASCADE
}

/// Adds the finalizer if the set's deletion needs the engine, and removes it otherwise.
pub fn update_finalizer(
    finalizers: &mut Vec<String>,
    set: &Set,
    policy: ApplicationsSync,
    owned: &[Arc<Application>],
) {
    // Applications need their project while they delete their objects, and it may be deleted as
    // soon as the set is.
    let is_needed = !policy.deletes()
        || !set.spec.sync_policy.preserve_resources_on_deletion
        || (set.preserves_resources && owned.iter().any(|app| cascades(app)))
        || set
            .steps
            .as_ref()
            .is_some_and(|steps| steps.deletes_in_reverse);
    if !is_needed {
        finalizers.retain(|name| name != FINALIZER);
    } else if !finalizers.iter().any(|name| name == FINALIZER) {
        finalizers.push(FINALIZER.into());
    }
}

/// Deletes the Applications of a set that is being deleted, or releases them if the policy forbids
/// that. `set` is `None` if the spec is invalid. Returns whether none is left.
pub async fn advance(
    writes: &mut Writes,
    object: &ApplicationSet,
    set: Option<&Set>,
    policy: ApplicationsSync,
    owned: &[Arc<Application>],
) -> bool {
    // Whoever deletes a set with --cascade=orphan wants its Applications kept, and Kubernetes sees
    // to that.
    if object.has_finalizer("orphan") {
        return false;
    }
    if policy.deletes() {
        writes.carry_out(&deletion_plan(object, set, owned)).await;
    } else {
        let mut patches = Vec::new();
        for app in owned {
            let others = app.owner_references_except(object.uid());
            let patch = json!({"metadata": {"ownerReferences": others}});
            patches.push((app, ApplicationPatch::Merge(patch)));
        }
        writes.patch_applications(patches).await;
    }
    owned.is_empty()
}

/// If the set preserves its Applications' objects, their cascading finalizers are removed before
/// any is deleted.
fn deletion_plan(object: &ApplicationSet, set: Option<&Set>, owned: &[Arc<Application>]) -> Plan {
    if object.outline().preserves_resources {
        let update: Vec<_> = owned
            .iter()
            .filter_map(|app| plan::without_cascade(app))
            .collect();
        if !update.is_empty() {
            return Plan {
                update,
                ..Plan::default()
            };
        }
    }
    let mut next = match set {
        Some(set) => plan::next_to_delete(set, owned.to_vec()),
        None => owned.to_vec(),
    };
    next.retain(|app| !app.is_terminating());
    Plan::for_deleted_set(next)
}
