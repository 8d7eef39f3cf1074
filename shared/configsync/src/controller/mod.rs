//! The controller of RootSyncs, in the root engine, and of RepoSyncs, in the tenant engine.
//!
//! The [`supervisor`] starts a [`worker`] for each RootSync, and [`repo_syncs`] one for each
//! RepoSync. They differ in their [`identity`], for which the root engine writes the [`grants`].
//! Elsewhere, "RootSync" stands for both kinds.
//!
//! A worker runs four tasks, so that none of them can delay another:
//!
//! ```text
//! source ─commits─▶ sync ─▶ status writer
//!                    ▲▼
//!        watches ─▶ drift
//! ```
//!
//! When the RootSync is deleted, [`finalize`] takes the place of all but the status writer.

pub mod applier;
mod audit;
mod claims;
pub mod deletion;
mod drift;
mod finalize;
mod grants;
mod identity;
mod lifecycle;
mod metrics;
mod orphaned_inventories;
mod registry;
mod repo_syncs;
pub mod reporter;
pub mod source;
mod status;
mod supervisor;
mod sync;
mod worker;

use std::{convert::Infallible, future::pending, path::PathBuf, sync::Arc};

use prometheus_client::registry::Registry;
use tandem_audit::Recorder;
use tandem_manifest::ownership::Engine;
use tandem_service::{events::Events, notify::Notifier};
use tandem_source::{
    git::{self, Auth, Mirrors},
    render::{self, Renderer},
};
use tandem_sync::{
    Cluster, InventoryIndex, health,
    watch::{Reflector, SharedInformers, WatchQuery},
};

pub use self::sync::discover;
use self::{
    grants::Grants, metrics::Metrics, orphaned_inventories::Watched, registry::WorkerRegistry,
};
use crate::rootsync;

/// The program's name, which is also its Lease's.
pub const ENGINE: &str = "engine-root";
/// The other program's name, which is also its ServiceAccount's.
const TENANT_ENGINE: &str = "engine-tenant";

/// How the controller is run.
pub struct Options {
    /// Where RootSyncs and inventories are.
    pub namespace: String,
    /// The name that cluster selectors match.
    pub cluster_name: Option<String>,
    /// Where mirrors and renders are kept.
    pub cache_dir: PathBuf,
    /// Run only the RootSync of this name.
    pub only: Option<String>,
    /// Used in place of the RootSync's credentials, which may not work outside the cluster.
    pub auth: Option<Auth>,
}

/// What all workers share.
pub struct Controller {
    options: Options,
    cluster: Cluster,
    mirrors: Mirrors,
    renderer: Renderer,
    live: SharedInformers,
    inventories: InventoryIndex,
    /// The audit trail. The caller delivers it to the sink, and flushes it before the process ends.
    pub audit: Recorder,
    events: Events,
    notifier: Notifier,
    metrics: Metrics,
    workers: WorkerRegistry,
    role_bindings: Grants,
}

/// What the controller shares with the rest of its process.
pub struct Services {
    /// The Git mirrors.
    pub mirrors: Mirrors,
    /// Runs Helm and Kustomize.
    pub renderer: Renderer,
    /// The stored inventories.
    pub inventories: InventoryIndex,
    /// Writes Events.
    pub events: Events,
    /// Writes audit records.
    pub audit: Recorder,
}

/// The tenant engine's controller of RepoSyncs.
#[derive(Clone)]
pub struct RepoSyncController(Arc<Controller>);

impl Controller {
    /// Starts to watch the inventories, and writes nothing.
    pub fn new(cluster: Cluster, options: Options) -> Arc<Self> {
        let rendering = render::Settings {
            scratch: options.cache_dir.join("render"),
            ..render::Settings::default()
        };
        let events = Events::new(cluster.client(), ENGINE);
        let cluster_name = options.cluster_name.clone();
        let services = Services {
            mirrors: Mirrors::new(git::Settings::new(options.cache_dir.join("git"))),
            renderer: Renderer::new(rendering),
            inventories: InventoryIndex::start(&cluster, &options.namespace),
            audit: Recorder::start(
                &cluster,
                &options.namespace,
                ENGINE,
                cluster_name,
                events.clone(),
            ),
            events,
        };
        Self::in_engine(Engine::Root, cluster, options, services)
    }

    fn in_engine(
        engine: Engine,
        cluster: Cluster,
        options: Options,
        services: Services,
    ) -> Arc<Self> {
        Arc::new(Self {
            mirrors: services.mirrors,
            renderer: services.renderer,
            live: SharedInformers::new(engine, Arc::new(health::assess)),
            inventories: services.inventories,
            audit: services.audit,
            events: services.events,
            notifier: Notifier::default(),
            metrics: Metrics::default(),
            workers: WorkerRegistry::default(),
            role_bindings: Grants::new(grants::role_refs::LABEL, &options.namespace),
            options,
            cluster,
        })
    }

    /// Adds its metrics.
    pub fn register(&self, registry: &mut Registry) {
        self.audit.register(registry);
        self.events.register(registry);
        self.notifier.register(registry);
        self.metrics.register(registry, "root");
    }

    /// Runs until it is dropped, which stops all of its writes. The caller must hold the Lease.
    pub async fn run(self: Arc<Self>) -> Infallible {
        self.run_with_tenant_engine(None).await
    }

    /// Like [`Controller::run`], and has RepoSyncs served by the tenant engine in the given
    /// namespace.
    pub async fn run_with_tenant_engine(self: Arc<Self>, tenant: Option<String>) -> Infallible {
        let namespace = &self.options.namespace;
        let cluster = &self.cluster;
        let query = WatchQuery::new(rootsync::API_VERSION, rootsync::KIND, namespace);
        let syncs = Reflector::start(cluster, query, |_, _| {});
        let watched = Watched::RootSyncs(namespace);
        let orphaned =
            orphaned_inventories::run(cluster, &self.inventories, syncs.clone(), watched);
        let repo_sync_grants = async {
            match &tenant {
                Some(tenant) => grants::reposync::run(&self, syncs.clone(), tenant).await,
                None => pending().await,
            }
        };
        self.role_bindings.reset();
        tokio::select! {
            never = orphaned => never,
            never = supervisor::run(self.clone(), syncs.clone()) => never,
            never = self.role_bindings.run(cluster, grants::role_refs::queries(namespace)) => never,
            never = repo_sync_grants => never,
        }
    }
}

impl RepoSyncController {
    /// Makes no request. `namespace` is the tenant engine's, where the grants and inventories are.
    pub fn new(cluster: Cluster, namespace: &str, cache_dir: PathBuf, services: Services) -> Self {
        let options = Options {
            namespace: namespace.into(),
            cluster_name: None,
            cache_dir,
            only: None,
            auth: None,
        };
        Self(Controller::in_engine(
            Engine::Tenant,
            cluster,
            options,
            services,
        ))
    }

    /// Adds its metrics.
    pub fn register(&self, registry: &mut Registry) {
        self.0.metrics.register(registry, "reposync");
    }

    /// Runs until it is dropped, which stops all of its writes. The caller must hold the Lease.
    pub async fn run(self) -> Infallible {
        repo_syncs::run(self.0).await
    }
}
