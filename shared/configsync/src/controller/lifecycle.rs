//! A worker from start to end: it gets its identity, opens its inventory, runs its tasks and
//! finalizes.

use std::{future::pending, panic::resume_unwind, sync::Arc, time::Duration};

use tandem_manifest::Problem;
use tandem_sync::{Applier, backoff};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tracing::{Instrument, info, warn};

use super::{
    Controller, applier, drift, finalize,
    grants::reposync::Grant,
    identity::Identity,
    source,
    status::{self, StatusPublisher},
    sync,
    worker::Worker,
};
use crate::rootsync::{RootSync, Settings, Status};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Syncs a RootSync until its deletion begins, and then finalizes it. A RepoSync has a `grant`.
///
/// When the RootSync's permissions change, it starts over with new watches, as after a restart.
pub async fn run(
    controller: Arc<Controller>,
    sync: RootSync,
    mut changes: watch::Receiver<Arc<Settings>>,
    grant: Option<Arc<Grant>>,
) {
    let status = StatusPublisher::start(&controller.cluster, &sync);
    loop {
        let first = changes.borrow_and_update().clone();
        let permissions = &first.permissions;
        let report = |problem: &Problem| {
            report_no_permissions(&status, first.generation, problem);
        };
        let identity = match &grant {
            Some(grant) => Identity::RepoSync(grant.clone()),
            None => tokio::select! {
                identity = Identity::of_root_sync(&controller, &first.owner, permissions, report) => identity,
                Ok(()) = changes.changed() => continue,
            },
        };
        // The tasks never see a spec that asks for other permissions than theirs.
        let (sender, settings) = watch::channel(first.clone());
        let forward_until_unsuited = async {
            while changes.changed().await.is_ok() {
                let next = changes.borrow_and_update().clone();
                if !identity.suits(permissions, &next.permissions) {
                    return;
                }
                sender.send_replace(next);
            }
            pending().await
        };
        let mut tasks = JoinSet::new();
        tokio::select! {
            () = run_as(&identity, &controller, &sync, settings, &status, &mut tasks) => return,
            () = forward_until_unsuited => info!("its permissions have changed"),
        }
        tasks.shutdown().await;
    }
}

async fn run_as(
    identity: &Identity,
    controller: &Arc<Controller>,
    sync: &RootSync,
    mut settings: watch::Receiver<Arc<Settings>>,
    status: &StatusPublisher,
    tasks: &mut JoinSet<()>,
) {
    let applier = open_applier(controller, sync, identity, &settings, status).await;
    let worker = Arc::new(Worker::new(
        controller,
        sync,
        identity,
        applier,
        settings.clone(),
    ));
    controller.workers.register(&worker);

    let (commit_sender, commits) = watch::channel(None);
    if !settings.borrow().is_deleting() {
        tasks.spawn(source::run(worker.clone(), commit_sender).in_current_span());
        tasks.spawn(sync::run(worker.clone(), commits, status.clone()).in_current_span());
        tasks.spawn(drift::run(worker.clone()).in_current_span());
        if *identity == Identity::RoleRefs {
            tasks.spawn(requeue_when_bindings_change(worker.clone()));
        }
    }
    let deletion_begins = async {
        settings
            .wait_for(|settings| settings.is_deleting())
            .await
            .ok();
    };
    tokio::select! {
        () = deletion_begins => {}
        // An engine that only seems to repair drift is worse than one that restarts. For a
        // RepoSync, only its own worker does.
        Some(Err(panic)) = tasks.join_next() => {
            tracing::error!(%panic, "a task has failed");
            if matches!(identity, Identity::RepoSync(_)) {
                resume_unwind(Box::new(panic));
            }
            std::process::exit(2);
        }
    }
    tasks.shutdown().await;
    let hooks = sync::DeleteHooks::new(worker.clone(), worker.take_desired());
    finalize::run(&worker, status, hooks).await;
}

async fn requeue_when_bindings_change(worker: Arc<Worker>) {
    let mut states = worker.controller.role_bindings.states();
    while states.changed().await.is_ok() {
        worker.requeue();
    }
}

/// Retries until the inventory can be read, and reports each failure in the status.
async fn open_applier(
    controller: &Controller,
    sync: &RootSync,
    identity: &Identity,
    settings: &watch::Receiver<Arc<Settings>>,
    status: &StatusPublisher,
) -> Applier {
    let has_applied = status.read(|status| status.objects > 0);
    let mut failures = 0;
    loop {
        let error = match applier::open(controller, sync, identity, has_applied).await {
            Ok(applier) => return applier,
            Err(error) => error,
        };
        warn!(%error, "cannot start");
        let generation = settings.borrow().generation;
        let next = status::without_inventory(&status.current(), generation, &error.problem());
        status.publish(next);
        sleep(backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
        failures += 1;
    }
}

/// Publishes and returns the status of a RootSync that has no account to act as.
pub fn report_no_permissions(status: &StatusPublisher, generation: i64, why: &Problem) -> Status {
    let mut next = status::without_inventory(&status.current(), generation, why);
    for condition in &mut next.conditions {
        condition.reason = "Permissions".into();
    }
    status.publish(next)
}
