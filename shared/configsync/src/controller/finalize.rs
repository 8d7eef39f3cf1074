//! Releases or deletes the objects of a deleted RootSync, and manages the finalizer that keeps
//! the RootSync until then.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;
use tandem_sync::{Error, Patch, applier::PrunePurpose};
use tokio::time::timeout;
use tracing::info;

use super::{
    deletion,
    status::{self, StatusPublisher},
    sync::{DeleteHooks, Outcome, Reconcile, Retries},
    worker::Worker,
};
use crate::{
    desired::Desired,
    rootsync::{DeletionPolicy, FINALIZER, RootSync},
};

const RETRY: Duration = Duration::from_secs(2);

/// Runs until the inventory is empty and the finalizer has been removed.
pub async fn run(worker: &Worker, status: &StatusPublisher, mut hooks: DeleteHooks) {
    let mut retries = Retries::default();
    loop {
        retries.begin_reconcile();
        let mut outcome = release_and_prune(worker, status, &mut hooks, &mut retries).await;
        if is_finished(worker, &outcome) {
            match finish(worker).await {
                Ok(()) => {
                    info!("deleted");
                    return;
                }
                Err(error) => outcome.problems.push(error.problem()),
            }
        } else if let Err(error) = worker.applier.save().await {
            outcome.problems.push(error.problem());
        }
        let made_progress = outcome.made_progress;
        status.publish(status::finalizing(&status.current(), outcome));
        if !made_progress {
            timeout(RETRY, worker.applier.changes()).await.ok();
        }
    }
}

/// One reconcile in which nothing is desired.
async fn release_and_prune(
    worker: &Worker,
    status: &StatusPublisher,
    hooks: &mut DeleteHooks,
    retries: &mut Retries,
) -> Outcome {
    let settings = worker.settings();
    worker.applier.watch(&[]).await;
    let mut reconcile = Reconcile {
        worker,
        settings: &settings,
        status,
        desired: &Desired::default(),
        commit: &Arc::default(),
        discovery_errors: &BTreeMap::new(),
        retries,
        outcome: Outcome::default(),
    };
    if !hooks.before_objects(&mut reconcile).await {
        return reconcile.outcome;
    }
    let mut to_release = Vec::new();
    let mut candidates = Vec::new();
    for tracked in worker.applier.plan(&[]).prune_candidates {
        if hooks.keeps(&reconcile, &tracked) {
            continue;
        }
        if settings.deletion == Some(DeletionPolicy::Foreground)
            || deletion::is_claim(tracked.target.as_deref())
        {
            candidates.push(tracked);
        } else {
            to_release.push(tracked.id);
        }
    }
    reconcile.release(to_release).await;
    let verdicts = reconcile
        .plan_deletions(candidates, PrunePurpose::Delete)
        .await;
    reconcile.prune(verdicts).await;
    if is_finished(worker, &reconcile.outcome) {
        hooks.after_objects(&mut reconcile).await;
    }
    reconcile.outcome
}

fn is_finished(worker: &Worker, outcome: &Outcome) -> bool {
    outcome.problems.is_empty()
        && outcome.waiting.is_empty()
        && !outcome.made_progress
        && worker
            .applier
            .select(|tracked| tracked.deleting.then_some(()))
            .is_empty()
}

async fn finish(worker: &Worker) -> Result<(), Error> {
    worker.applier.discard().await?;
    // The worker is stopped as soon as the RootSync is gone.
    worker.reporter.finalized();
    remove_finalizer(worker).await
}

pub async fn add_finalizer(worker: &Worker) -> Result<(), Error> {
    match get_rootsync(worker).await? {
        Some(mut sync) if !sync.settings.has_finalizer => {
            sync.finalizers.push(FINALIZER.into());
            write_finalizers(worker, &sync).await
        }
        _ => Ok(()),
    }
}

async fn remove_finalizer(worker: &Worker) -> Result<(), Error> {
    match get_rootsync(worker).await? {
        Some(mut sync) if sync.settings.has_finalizer => {
            sync.finalizers.retain(|finalizer| finalizer != FINALIZER);
            write_finalizers(worker, &sync).await
        }
        _ => Ok(()),
    }
}

async fn get_rootsync(worker: &Worker) -> Result<Option<RootSync>, Error> {
    let cluster = &worker.controller.cluster;
    let object = cluster
        .get(
            &worker.settings().kind(),
            worker.namespace(),
            worker.resource_name(),
        )
        .await?;
    Ok(object.as_ref().map(RootSync::of))
}

/// Fails with a conflict if the RootSync has changed since it was read.
async fn write_finalizers(worker: &Worker, sync: &RootSync) -> Result<(), Error> {
    let patch = json!({
        "metadata": {"resourceVersion": sync.resource_version, "finalizers": sync.finalizers},
    });
    worker.patch_rootsync(Patch::Merge(&patch)).await
}
