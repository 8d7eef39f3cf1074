//! One RootSync's life in the controller, and what its tasks share.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{Object, ObjectId};
use tandem_service::events;
use tandem_sync::{
    Applier, Error, Target, Write,
    applier::{Applied, Options, Ownership, Recreate, Setup, Takes},
    backoff,
};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::sleep,
};
use tracing::{Instrument, info, warn};

use super::{Controller, drift, finalize, reporter::Reporter, source, status, sync};
use crate::{
    controller::deletion::Footing, desired::Desired, desired::directives, rootsync::Reading,
    rootsync::Requests, rootsync::Status,
};

/// All that the controller reads from a RootSync, which its status is no part of.
#[derive(PartialEq)]
pub struct Settings {
    pub reference: ObjectReference,
    pub generation: i64,
    pub spec: Reading,
    pub requests: Requests,
    pub has_finalizer: bool,
    /// Set once the RootSync's deletion has begun.
    pub farewell: Option<finalize::Policy>,
}

impl Settings {
    pub fn of(sync: &Object) -> Self {
        Self {
            reference: events::reference(sync),
            generation: sync.0["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default(),
            spec: Reading::of(sync),
            requests: Requests::of(sync),
            has_finalizer: finalize::has_finalizer(sync),
            farewell: finalize::Policy::of(sync),
        }
    }
}

pub struct Session {
    pub controller: Arc<Controller>,
    pub applier: Applier,
    pub footing: Footing,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub reporter: Reporter,
    /// Asks the sync task for another pass.
    pub wake: Notify,
    pub drift: drift::Board,
    /// The last good commit's objects, once one has been read.
    pub desired: Mutex<Option<Arc<Desired>>>,
}

pub async fn run(
    controller: Arc<Controller>,
    sync: Arc<Object>,
    mut settings: watch::Receiver<Arc<Settings>>,
) {
    let status = watch::Sender::new(Status::of(&sync));
    let mut writer = JoinSet::new();
    writer.spawn(
        status::write(controller.cluster.clone(), sync.id(), status.subscribe()).in_current_span(),
    );
    let applier = open(&controller, &sync, &settings, &status).await;
    let session = Arc::new(Session {
        applier,
        footing: Footing {
            namespace: controller.options.namespace.clone(),
            sync: sync.name().into(),
        },
        settings: settings.clone(),
        reporter: Reporter::new(&controller, sync.name(), settings.clone()),
        wake: Notify::new(),
        drift: drift::Board::default(),
        desired: Mutex::default(),
        controller,
    });
    session.controller.peers.join(&session);
    let (commits, fetched) = watch::channel(None);
    let mut tasks = JoinSet::new();
    if settings.borrow().farewell.is_none() {
        tasks.spawn(source::run(session.clone(), commits).in_current_span());
        tasks.spawn(sync::run(session.clone(), fetched, status.clone()).in_current_span());
        tasks.spawn(drift::run(session.clone()).in_current_span());
    }
    tokio::select! {
        _ = async { settings.wait_for(|settings| settings.farewell.is_some()).await.map(drop) } => {}
        // An engine that only seems to enforce is worse than one that restarts.
        Some(Err(panic)) = tasks.join_next() => {
            tracing::error!(%panic, "a task has failed");
            std::process::exit(2);
        }
    }
    tasks.shutdown().await;
    *session.desired.lock() = None;
    finalize::run(&session, &status).await;
}

async fn open(
    controller: &Controller,
    sync: &Object,
    settings: &watch::Receiver<Arc<Settings>>,
    status: &watch::Sender<Status>,
) -> Applier {
    let mut failures = 0;
    loop {
        let peers = controller.peers.clone();
        let takes: Takes = Arc::new(move |owner, id| peers.may_take(owner, id));
        let ownership = Ownership {
            index: controller.inventories.clone(),
            uid: sync.uid().into(),
            created_at: sync.text("/metadata/creationTimestamp").into(),
            has_applied: Status::of(sync).objects > 0,
            note: String::new(),
        };
        let namespace = &controller.options.namespace;
        let live = controller.live.clone();
        let setup = super::setup(&controller.cluster, namespace, sync.name(), live, takes);
        match Applier::open(Setup {
            ownership: Some(ownership),
            ..setup
        })
        .await
        {
            Ok(applier) => {
                // An older inventory may have been put back while the engine was down.
                if !applier.select(|_| Some(())).is_empty() {
                    applier.search_again_for_strays();
                }
                return applier;
            }
            Err(error) => {
                warn!(%error, "cannot start");
                let next = status::halted(
                    &status.borrow(),
                    settings.borrow().generation,
                    &error.problem(),
                );
                status::publish(status, next);
            }
        }
        sleep(backoff(
            failures,
            Duration::from_millis(500),
            Duration::from_secs(30),
        ))
        .await;
        failures += 1;
    }
}

/// How the root engine applies an object.
pub fn options(footing: &Footing, target: &Target, revision: Arc<str>) -> Options {
    let recreate = if footing.includes(&target.id, Some(target)) {
        Recreate::NotEvenBinding
    } else if directives::allows_recreation(target) {
        Recreate::IfImmutable
    } else {
        Recreate::Never
    };
    Options {
        revision,
        recreate,
        create_only: directives::is_create_only(target),
        ..Options::default()
    }
}

impl Session {
    pub fn name(&self) -> &str {
        &self.footing.sync
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn desired(&self) -> Option<Arc<Desired>> {
        self.desired.lock().clone()
    }

    pub async fn apply(&self, target: &Arc<Target>, revision: &Arc<str>) -> Result<Applied, Error> {
        let options = options(&self.footing, target, revision.clone());
        match self.applier.apply(target, &options).await {
            Err(error) if self.supply_namespace(&error).await => {
                self.applier.apply(target, &options).await
            }
            other => other,
        }
    }

    pub async fn repair(&self, id: &ObjectId) -> Result<Applied, Error> {
        let repair = || {
            self.applier
                .repair(id, |target| options(&self.footing, target, Arc::default()))
        };
        match repair().await {
            Err(error) if self.supply_namespace(&error).await => repair().await,
            other => other,
        }
    }

    /// Creates the namespace that `error` found missing, if nobody declares it. It is not managed,
    /// so never deleted.
    async fn supply_namespace(&self, error: &Error) -> bool {
        let Error::NoNamespace(name) = error else {
            return false;
        };
        let id = ObjectId::of_namespace(name);
        let is_declared = self.applier.tracked(&id).is_some()
            || self.desired().is_some_and(|desired| {
                desired.find(&id).is_some() || desired.unmanaged.contains(&id)
            })
            || self.controller.peers.is_wanted(self.name(), &id);
        if is_declared || !self.settings().spec.implicit_namespaces {
            return false;
        }
        let cluster = &self.controller.cluster;
        let Ok(kind) = cluster.kind("v1", "Namespace").await else {
            return false;
        };
        let namespace =
            Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let created = cluster
            .create(
                &kind,
                &namespace,
                Write::by(self.applier.owner().engine().field_manager()),
            )
            .await;
        created
            .map(|_| info!(namespace = name, "created an implicit namespace"))
            .map_or_else(|it| it.is_conflict(), |()| true)
    }
}
