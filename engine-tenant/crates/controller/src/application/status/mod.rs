//! From what a reconcile has found to the Application's stored status.
//!
//! [`report`] fills in the status in memory, with [`resources`] for the objects' sync status and
//! health, and [`conditions`] for the rest. The [`writer`] stores it, and [`events`] announces what
//! is new in it.

mod conditions;
mod events;
mod resources;
mod writer;

use tandem_manifest::{Problem, code};
use tenant_model::application::status::{Cause, ConditionKind, Explanation, OperationState, Topic};
use tenant_state::{desired::Desired, scope::AppScope};

pub use self::{
    conditions::Conditions,
    resources::{requires_pruning, set_unknown, version_of},
    writer::{OperationField, StatusWriter},
};
use super::{
    comparison::Comparison, destination::Destination, reconcile::Reconcile, sources::Loader,
};

/// Reports on an Application that is admitted and not being deleted. There is no `comparison` if
/// the sources are broken or have yet to be read.
pub fn report(
    reconcile: &mut Reconcile,
    latest: &Loader,
    destination: &Destination,
    scope: &AppScope,
    comparison: Option<&Comparison>,
) {
    let settings = &scope.settings;
    match (comparison, latest.result()) {
        (Some(comparison), _) => {
            resources::set_compared(reconcile.status, destination, settings, comparison);
            report_comparison(reconcile, comparison);
            if !reconcile.is_syncing() {
                update_holds(reconcile, destination, scope, comparison);
            }
        }
        (None, Some(Err(problems))) => {
            let conditions = &mut reconcile.conditions;
            conditions.add_problems(ConditionKind::ComparisonError, problems);
            resources::set_uncompared(reconcile.status, destination, &settings.spec);
            reconcile.status.held_deletions = None;
        }
        // The first read is in progress, and the last comparison is shown until it ends.
        (None, _) => reconcile
            .conditions
            .carry_over(reconcile.status, |condition| {
                condition.kind != ConditionKind::InvalidSpecError
            }),
    }
    report_failed_sync(reconcile, latest, scope);
    report_held_deletions(reconcile, scope);
    report_fields(&mut reconcile.conditions, destination);
    let notifications = &reconcile.worker.shared.integrations.notifications;
    let warnings = [
        scope.project.warnings(),
        notifications.problems(reconcile.app),
    ]
    .concat();
    let conditions = &mut reconcile.conditions;
    conditions.add_problems(ConditionKind::SettingWarning, &warnings);
}

fn report_comparison(reconcile: &mut Reconcile, comparison: &Comparison) {
    let conditions = &mut reconcile.conditions;
    let unreadable = comparison.read_problems();
    conditions.add_problems(ConditionKind::ComparisonError, &unreadable);
    if !unreadable.is_empty() {
        reconcile.requeue.after_failure();
    }
    for (kind, problems) in [
        (ConditionKind::SyncError, &comparison.refusals),
        (
            ConditionKind::SharedResourceWarning,
            &comparison.conflicts(),
        ),
    ] {
        if !problems.is_empty() {
            conditions.add(kind, comparison.explain(problems));
        }
    }
    let declaration = &comparison.desired.declaration;
    conditions.add_problems(ConditionKind::RepeatedResourceWarning, &declaration.repeats);
    let excluded = declaration.exclusion_warnings();
    conditions.add_problems(ConditionKind::ExcludedResourceWarning, &excluded);
}

/// Ends a rollback's hold if it has nothing left to hold back, and lists the held deletions.
fn update_holds(
    reconcile: &mut Reconcile,
    destination: &Destination,
    scope: &AppScope,
    comparison: &Comparison,
) {
    let status = &mut *reconcile.status;
    let was_rolled_back = status.hold.is_some();
    status.record_comparison(!comparison.findings(destination, &scope.settings).unapplied);
    if was_rolled_back {
        // What Git no longer declares may be in use by the revision that was rolled back to.
        status.held_deletions = None;
        if status.hold.is_none() {
            reconcile.worker.wake.notify_one();
        }
    } else {
        status.held_deletions = comparison.prune_plan.request.clone().map(Into::into);
    }
}

/// An Application that nobody prunes has its held deletions in the status, and needs no warning.
fn report_held_deletions(reconcile: &mut Reconcile, scope: &AppScope) {
    let policy = scope.settings.spec.sync_policy.automated;
    let last = reconcile.status.operation_state.as_ref();
    let prunes = policy.is_some_and(|policy| policy.prune)
        || last.is_some_and(|state| state.operation.sync.prune);
    if prunes && let Some(held) = &reconcile.status.held_deletions {
        let name = reconcile
            .worker
            .key
            .short(&reconcile.worker.shared.namespace);
        let message = format!("waiting for {}", held.summary(&name));
        reconcile
            .conditions
            .add(ConditionKind::SyncHeldWarning, message);
    }
}

/// A sync that has failed gets a condition. It lasts through retries and later syncs until one ends
/// in another way, or, where no sync follows by itself, until the manifests or settings change.
fn report_failed_sync(reconcile: &mut Reconcile, latest: &Loader, scope: &AppScope) {
    let Some(state) = &mut reconcile.status.operation_state else {
        return;
    };
    if state.failure.is_some() && scope.settings.automated().is_none() {
        let Some(latest) = latest.last_good() else {
            return;
        };
        record_failed_manifests(state, latest);
        if !has_failed_on(state, latest) {
            return;
        }
    }
    let worst_reported = if state.operation.initiated_by.automated {
        Cause::Refused
    } else {
        Cause::Permanent
    };
    match state.failure.as_ref().zip(state.explain_failure()) {
        Some((failure, why)) if failure.cause <= worst_reported && state.goal.is_some() => {
            let revisions = state.sync_result.at.list().join(", ");
            let opening = Explanation::from(format!("Failed sync attempt to {revisions}"));
            reconcile.conditions.add_with_topic(
                ConditionKind::SyncError,
                Topic::FailedSync,
                opening.followed_by(": ", why),
            );
        }
        Some((failure, _)) if failure.cause != Cause::Overtaken => {}
        None if state.phase.has_ended() => {}
        _ => reconcile
            .conditions
            .carry_over(reconcile.status, |condition| {
                condition.about == Some(Topic::FailedSync)
            }),
    }
}

/// Keeps a digest of the manifests while they are still those of the failed sync, so that a later
/// commit that changes none of them can be recognised.
fn record_failed_manifests(state: &mut OperationState, latest: &Desired) {
    if state.goal.as_ref() == Some(&latest.goal) && state.failed_manifests.is_none() {
        state.failed_manifests = Some(latest.declaration.public_digest(|_| true));
    }
}

/// Whether a failed sync had the same settings and manifests as `latest`.
fn has_failed_on(state: &OperationState, latest: &Desired) -> bool {
    let Some(goal) = &state.goal else {
        return false;
    };
    *goal == latest.goal
        || (goal.settings == latest.goal.settings
            && state.failed_manifests == Some(latest.declaration.public_digest(|_| true)))
}

/// Adds what the applier has to report about the fields of applied objects.
fn report_fields(conditions: &mut Conditions, destination: &Destination) {
    let added_keys = destination.applier.select(|entry| {
        let drift = entry.field_report.unreverted_drift()?;
        let message =
            format!("{drift}; a Secret's keys are never removed, so delete or declare them");
        Some(Problem::new(code::KEY_ADDED_BY_HAND, message).on(entry.id.clone()))
    });
    conditions.add_problems(ConditionKind::DriftWarning, &added_keys);
    let repeated_keys = destination.applier.select(|entry| {
        let problem = Problem::new(code::REPEATED_KEY, entry.field_report.warning()?);
        Some(entry.target.as_ref()?.locate(problem))
    });
    conditions.add_problems(ConditionKind::ManifestWarning, &repeated_keys);
}
