//! Checks one object for drift, and reverts that unless the RootSync is paused or only reports.

use std::sync::Arc;

use tandem_manifest::ObjectId;
use tandem_sync::{Error, Target, applier::Comparison, drift::Drift, watch::ObservedState};

use crate::{
    controller::{applier, worker::Worker},
    rootsync::DriftMode,
};

/// What a check found.
pub enum Checked {
    InSync,
    Reverted(Drift),
    NotReverted(Drift),
}

pub async fn check(worker: &Worker, id: &ObjectId) -> Result<Checked, Error> {
    let settings = worker.settings();
    let remarks_before = worker.applier.field_report(id);
    let only_reports =
        settings.config.drift.mode == DriftMode::Report || settings.requests.is_paused();
    let checked = if only_reports {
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
    checked
}

async fn compare(worker: &Worker, id: &ObjectId) -> Result<Checked, Error> {
    let options = |target: &Target| applier::options(&worker.protected, target, Arc::default());
    Ok(match worker.applier.inspect(id, options).await? {
        Comparison::InSync => Checked::InSync,
        Comparison::Missing => Checked::NotReverted(Drift {
            deleted: true,
            ..Drift::default()
        }),
        Comparison::Differs(drift) => Checked::NotReverted(drift),
    })
}

async fn revert(worker: &Worker, id: &ObjectId) -> Result<Checked, Error> {
    let applied = match worker.drift.replacement(id) {
        Some(replacement) if worker.applier.observed(id) == ObservedState::Absent => {
            worker.apply(&replacement, &Arc::default()).await?
        }
        _ => worker.repair(id).await?,
    };
    Ok(match applied.drift {
        Some(drift) => Checked::Reverted(drift),
        None => Checked::InSync,
    })
}
