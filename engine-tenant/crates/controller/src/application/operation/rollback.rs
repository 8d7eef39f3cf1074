//! Keeps a rollback in force until the Application's own manifests change.
//!
//! No digest in a status may cover a Secret's values, so the worker keeps the manifests that were
//! rolled back from in memory. Only a commit that arrives while no worker runs is compared by the
//! digest, without those values.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tenant_model::{
    application::status::{OperationState, RollbackHold, Status},
    rules::{admit::public_digest, directives::is_hook},
};
use tenant_state::desired::Desired;

use crate::application::{
    destination::Destination,
    reconcile::is_syncing,
    sources::{Loader, Loaders},
    status::requires_pruning,
};

/// The part of a [`RollbackHold`] that cannot be stored.
#[derive(Default)]
pub struct RollbackTracker {
    /// The manifests that automated sync must not apply again.
    held_back: Option<Arc<Desired>>,
}

impl RollbackTracker {
    /// The hold that an operation is to leave, if a person has requested another revision. It
    /// begins when the operation has found its goal, so that a commit meanwhile is treated like any
    /// later one.
    pub(super) fn begin(
        &mut self,
        status: &Status,
        loaders: &Loaders,
        destination: &Destination,
        state: &OperationState,
    ) -> Option<RollbackHold> {
        let operation = &state.operation;
        if operation.initiated_by.automated
            || operation.sync.dry_run
            || !operation.names_another_revision()
        {
            return None;
        }
        let mut hold = RollbackHold {
            goal: state.goal.clone()?,
            initiated_by: operation.initiated_by.clone(),
            since: Some(Time(state.started_at.0)),
            replaced: applied_digests(status, destination),
            pinned: !operation.is_rollback(),
            ..RollbackHold::default()
        };
        if let Some(latest) = loaders.latest().last_good() {
            self.hold_back(&mut hold, latest);
        }
        Some(hold)
    }

    /// Updates the status's hold, and frees the manifests once nothing holds them back.
    pub fn update_status(&mut self, status: &mut Status, loaders: &Loaders) {
        self.update(&mut status.hold, loaders);
        if status.hold.is_none() && !is_syncing(status) {
            self.held_back = None;
        }
    }

    /// Records in a hold whether the sources now declare other manifests than it holds back.
    pub(super) fn update(&mut self, hold: &mut Option<RollbackHold>, loaders: &Loaders) {
        let (Some(hold), Some(latest)) = (hold, loaders.latest().current()) else {
            return;
        };
        let held_back = self.held_back.as_ref();
        let held_back = held_back.filter(|held_back| held_back.goal == hold.goal);
        let is_up_to_date = held_back.is_some_and(|held_back| Arc::ptr_eq(held_back, latest))
            && hold.manifests.is_some()
            && hold.blocks();
        if is_up_to_date {
            return;
        }
        let is_unchanged = hold.goal == latest.goal
            || match held_back {
                Some(held_back) => have_same_manifests(held_back, latest),
                None => hold.manifests == Some(manifests_digest(latest)),
            };
        hold.superseded = !is_unchanged
            && (hold.replaced.is_empty() || !hold.replaced.contains(&objects_digest(latest)));
        if !hold.superseded {
            self.hold_back(hold, latest);
        }
    }

    fn hold_back(&mut self, hold: &mut RollbackHold, desired: &Arc<Desired>) {
        hold.goal = desired.goal.clone();
        hold.manifests = Some(manifests_digest(desired));
        // These are now compared in full, with their hooks and Secrets' values.
        let objects = objects_digest(desired);
        hold.replaced.retain(|digest| *digest != objects);
        self.held_back = Some(desired.clone());
    }

    /// Sets or ends the status's hold when an operation has ended. Any sync of everything that the
    /// sources call for ends it.
    pub(super) fn after_operation(
        &mut self,
        status: &mut Status,
        loaders: &Loaders,
        state: &mut OperationState,
    ) {
        let mut hold = state.hold.take();
        self.update(&mut hold, loaders);
        let request = &state.operation.sync;
        if request.dry_run || (state.failure.is_some() && !state.has_applied()) {
            return;
        }
        let synced = loaders.pinned().and_then(Loader::last_good);
        let is_latest = match (synced, loaders.latest().current()) {
            (Some(synced), Some(latest)) => have_same_manifests(synced, latest),
            _ => false,
        };
        match hold {
            Some(mut hold) if !is_latest => {
                // A release that failed before it applied anything has left these very objects
                // running.
                if let Some(synced) = synced {
                    let restored = objects_digest(synced);
                    hold.replaced.retain(|digest| *digest != restored);
                }
                hold.at = state.sync_result.at.clone();
                status.hold = Some(hold);
            }
            _ if !request.is_partial() => status.hold = None,
            _ => {}
        }
    }
}

fn have_same_manifests(a: &Desired, b: &Desired) -> bool {
    a.declaration
        .equals_but_for_generated_values(&b.declaration)
}

/// Covers the hooks too.
fn manifests_digest(desired: &Desired) -> String {
    desired.declaration.public_digest(|_| true)
}

fn objects_digest(desired: &Desired) -> String {
    desired.declaration.public_digest(|item| !item.is_hook())
}

/// Digests of the objects as they were last applied. The inventory does not show whether those that
/// the latest commit lacks belong to the running revision, so there is one with them and one
/// without.
fn applied_digests(status: &Status, destination: &Destination) -> Vec<String> {
    let mut applied = destination.applier.select(|entry| {
        if is_hook(entry) {
            None
        } else {
            entry.target.clone()
        }
    });
    applied.sort_by(|a, b| a.id.cmp(&b.id));
    let all = applied.iter().map(Arc::as_ref);
    let declared = all
        .clone()
        .filter(|target| !requires_pruning(status, &target.id));
    let mut digests = vec![public_digest(all), public_digest(declared)];
    digests.dedup();
    digests
}
