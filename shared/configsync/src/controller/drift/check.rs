//! Checks one object for drift, and reverts that unless the RootSync is paused or only reports, or
//! the object's chart is running its first hooks.

use std::sync::Arc;

use tandem_manifest::ObjectId;
use tandem_sync::{Target, repair::Outcome, watch::ObservedState};

use crate::{
    controller::{applier, worker::Worker},
    rootsync::DriftMode,
};

pub async fn check(worker: &Worker, id: &ObjectId) -> Outcome {
    let settings = worker.settings();
    let remarks_before = worker.applier.field_report(id);
    let only_reports = settings.config.drift.mode == DriftMode::Report
        || settings.requests.is_paused()
        || is_left_to_hooks(worker, id);
    let outcome = if only_reports {
        compare(worker, id).await
    } else {
        revert(worker, id).await
    };
    let remarks = worker.applier.field_report(id);
    if let Some(drift) = remarks.unreverted_drift()
        && remarks_before.unreverted_drift().as_ref() != Some(&drift)
    {
        worker.reporter.drift_not_reverted(id, &drift);
    }
    // The sync task stores and reports them.
    if remarks != remarks_before {
        worker.requeue();
    }
    outcome
}

/// The applied manifest may be from before its chart had hooks, and the declared one may be gone.
fn is_left_to_hooks(worker: &Worker, id: &ObjectId) -> bool {
    let declared = worker
        .desired()
        .and_then(|desired| desired.find(id).cloned());
    let mut manifests = declared.into_iter().chain(worker.applier.enforced(id));
    manifests.any(|target| worker.drift.is_left_to_hooks(&target))
}

async fn compare(worker: &Worker, id: &ObjectId) -> Outcome {
    let options = |target: &Target| applier::options(&worker.protected, target, Arc::default());
    Outcome::of_inspection(worker.applier.inspect(id, options).await)
}

async fn revert(worker: &Worker, id: &ObjectId) -> Outcome {
    let result = match worker.drift.replacement(id) {
        Some(replacement) if worker.applier.observed(id) == ObservedState::Absent => {
            worker.apply(&replacement, &Arc::default()).await
        }
        _ => worker.repair(id).await,
    };
    Outcome::of_repair(result)
}
