//! What a set's audit trail gets: pauses, held deletions and approvals.

use tandem_audit::{Action, Attribution, NewRecord, Trail};
use tandem_manifest::ObjectId;
use tenant_model::applicationset::{APPROVED_DELETION, ApplicationSet, PAUSED, status::Deletion};

const PAUSE: &str = "pause";

/// Reports whether the rollout is paused.
pub fn observe_pause(trail: &Trail, set: &ApplicationSet) {
    let by = Attribution::of_annotation(set, PAUSED);
    let (value, action, message) = if set.is_paused() {
        ("paused", Action::Paused, "paused the rollout")
    } else {
        ("", Action::Resumed, "resumed the rollout")
    };
    trail.observe(PAUSE, value, move |_| {
        Some(NewRecord::requested(action, by.clone(), message))
    });
}

/// Reports the large deletion of a plan that has yet to be carried out, or that it has none.
pub fn observe_deletion(trail: &Trail, set: &ApplicationSet, deletion: Option<&Deletion>) {
    let Some(deletion) = deletion else {
        trail.observe_held(None);
        return;
    };
    let id = |name: &String| ObjectId::new(set.group(), "Application", set.namespace(), name);
    let apps = Vec::from_iter(deletion.applications.iter().map(id));
    let held = NewRecord::deletion_held(&deletion.id, apps.len(), &apps);
    if deletion.approved {
        let by = Attribution::of_annotation(set, APPROVED_DELETION);
        let approved = NewRecord::deletion_approved(&deletion.id, by, Some(&held));
        trail.observe_approval(Some(approved));
    } else {
        trail.observe_held(Some(held));
    }
}
