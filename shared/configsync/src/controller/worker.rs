//! One RootSync's worker: it starts the tasks, and holds what they share.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{Object, ObjectId, ownership::Engine};
use tandem_sync::{Applier, Error, Patch, Target, Write, applier::Applied, backoff};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::sleep,
};
use tracing::{Instrument, info, warn};

use super::{
    Controller, applier,
    deletion::ProtectedObjects,
    drift::{self, DriftState},
    finalize,
    reporter::Reporter,
    source,
    status::{self, StatusPublisher},
    sync,
};
use crate::{
    desired::Desired,
    rootsync::{self, RootSync, Settings},
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// What the tasks of one RootSync share.
pub struct Worker {
    pub controller: Arc<Controller>,
    pub applier: Applier,
    pub protected: ProtectedObjects,
    pub reporter: Reporter,
    pub drift: DriftState,
    settings: watch::Receiver<Arc<Settings>>,
    requeued: Notify,
    /// The last good commit's objects, once one has been read.
    desired: Mutex<Option<Arc<Desired>>>,
}

/// Syncs a RootSync until its deletion begins, and then finalizes it.
pub async fn run(
    controller: Arc<Controller>,
    sync: RootSync,
    mut settings: watch::Receiver<Arc<Settings>>,
) {
    let status = StatusPublisher::start(&controller.cluster, &sync);
    let applier = open_applier(&controller, &sync, &settings, &status).await;
    let worker = Arc::new(Worker {
        applier,
        protected: ProtectedObjects {
            namespace: controller.options.namespace.clone(),
            sync: sync.name().into(),
        },
        reporter: Reporter::new(&controller, sync.name(), settings.clone()),
        drift: DriftState::default(),
        settings: settings.clone(),
        requeued: Notify::new(),
        desired: Mutex::default(),
        controller,
    });
    worker.controller.workers.register(&worker);

    let (commit_sender, commits) = watch::channel(None);
    let mut tasks = JoinSet::new();
    if !settings.borrow().is_deleting() {
        tasks.spawn(source::run(worker.clone(), commit_sender).in_current_span());
        tasks.spawn(sync::run(worker.clone(), commits, status.clone()).in_current_span());
        tasks.spawn(drift::run(worker.clone()).in_current_span());
    }
    let deletion_begins = async {
        settings
            .wait_for(|settings| settings.is_deleting())
            .await
            .ok();
    };
    tokio::select! {
        () = deletion_begins => {}
        // An engine that only seems to repair drift is worse than one that restarts.
        Some(Err(panic)) = tasks.join_next() => {
            tracing::error!(%panic, "a task has failed");
            std::process::exit(2);
        }
    }
    tasks.shutdown().await;
    let last_desired = worker.desired.lock().take();
    let hooks = sync::DeleteHooks::new(worker.clone(), last_desired);
    finalize::run(&worker, &status, hooks).await;
}

/// Retries until the inventory can be read, and reports each failure in the status.
async fn open_applier(
    controller: &Controller,
    sync: &RootSync,
    settings: &watch::Receiver<Arc<Settings>>,
    status: &StatusPublisher,
) -> Applier {
    let mut failures = 0;
    loop {
        let error = match applier::open(controller, sync).await {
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

impl Worker {
    /// The RootSync's name.
    pub fn name(&self) -> &str {
        &self.protected.sync
    }

    /// The RootSync's namespace, which is the engine's.
    pub fn namespace(&self) -> &str {
        &self.protected.namespace
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn watch_settings(&self) -> watch::Receiver<Arc<Settings>> {
        self.settings.clone()
    }

    /// The last good commit's objects, once one has been read.
    pub fn desired(&self) -> Option<Arc<Desired>> {
        self.desired.lock().clone()
    }

    pub fn set_desired(&self, desired: Arc<Desired>) {
        let previous = self.desired.lock().replace(desired);
        if previous.is_none() {
            // Their pruning may have waited to learn what this RootSync declares.
            self.controller.workers.requeue_others(self.name());
        }
    }

    /// Makes the sync task reconcile again.
    pub fn requeue(&self) {
        self.requeued.notify_one();
    }

    /// Waits for [`Worker::requeue`].
    pub async fn requeued(&self) {
        self.requeued.notified().await;
    }

    /// Patches the RootSync itself.
    pub async fn patch_rootsync(&self, patch: Patch<'_>) -> Result<(), Error> {
        let cluster = &self.controller.cluster;
        let write = Write::by(Engine::Root.field_manager());
        cluster
            .patch(
                &rootsync::kind(),
                self.namespace(),
                self.name(),
                patch,
                write,
            )
            .await?;
        Ok(())
    }

    /// Applies an object from the commit `revision`.
    pub async fn apply(&self, target: &Arc<Target>, revision: &Arc<str>) -> Result<Applied, Error> {
        let options = applier::options(&self.protected, target, revision.clone());
        let result = self.applier.apply(target, &options).await;
        if let Err(Error::NoNamespace(name)) = &result
            && self.create_implicit_namespace(name).await
        {
            return self.applier.apply(target, &options).await;
        }
        result
    }

    /// Reverts an object to what was last applied.
    pub async fn repair(&self, id: &ObjectId) -> Result<Applied, Error> {
        let options = |target: &Target| applier::options(&self.protected, target, Arc::default());
        let result = self.applier.repair(id, options).await;
        if let Err(Error::NoNamespace(name)) = &result
            && self.create_implicit_namespace(name).await
        {
            return self.applier.repair(id, options).await;
        }
        result
    }

    /// Creates a missing namespace if nobody declares it, and returns whether it now exists. It is
    /// not managed, so it is never deleted.
    async fn create_implicit_namespace(&self, name: &str) -> bool {
        let id = ObjectId::of_namespace(name);
        if self.is_declared_anywhere(&id) || !self.settings().config.implicit_namespaces {
            return false;
        }
        let cluster = &self.controller.cluster;
        let Ok(kind) = cluster.kind("v1", "Namespace").await else {
            return false;
        };
        let namespace =
            Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let write = Write::by(Engine::Root.field_manager());
        match cluster.create(&kind, &namespace, write).await {
            Ok(_) => {
                info!(namespace = name, "created an implicit namespace");
                true
            }
            Err(error) => error.is_conflict(),
        }
    }

    /// Whether the inventory has the object, or any RootSync declares it.
    fn is_declared_anywhere(&self, id: &ObjectId) -> bool {
        let declares =
            |desired: Arc<Desired>| desired.find(id).is_some() || desired.unmanaged.contains(id);
        self.applier.inventory_entry(id).is_some()
            || self.desired().is_some_and(declares)
            || self
                .controller
                .workers
                .is_declared_by_other(self.name(), id)
    }
}
