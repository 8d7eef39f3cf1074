//! The RootSync controller.
//!
//! The [`supervisor`] starts a [`worker`] for each RootSync. A worker runs four tasks, so that
//! none of them can delay another:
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
pub mod deletion;
mod drift;
mod finalize;
mod metrics;
mod orphaned_inventories;
mod registry;
pub mod reporter;
pub mod source;
mod status;
mod supervisor;
mod sync;
mod worker;

use std::{convert::Infallible, path::PathBuf, sync::Arc};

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
use self::{metrics::Metrics, registry::WorkerRegistry};
use crate::rootsync;

/// The program's name, which is also its Lease's.
pub const ENGINE: &str = "engine-root";

/// How the controller is run.
pub struct Options {
    /// Where RootSyncs and inventories are.
    pub namespace: String,
    /// The name that cluster selectors match.
    pub cluster_name: Option<String>,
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
}

impl Controller {
    /// Starts to watch the inventories, and writes nothing.
    pub fn new(cluster: Cluster, options: Options) -> Arc<Self> {
        let rendering = render::Settings {
            scratch: options.cache_dir.join("render"),
            ..render::Settings::default()
        };
        let events = Events::new(cluster.client(), ENGINE);
        let cluster_name = options.cluster_name.clone();
        Arc::new(Self {
            mirrors: Mirrors::new(git::Settings::new(options.cache_dir.join("git"))),
            renderer: Renderer::new(rendering),
            live: SharedInformers::new(Engine::Root, Arc::new(health::assess)),
            inventories: InventoryIndex::start(&cluster, &options.namespace),
            audit: Recorder::start(
                &cluster,
                &options.namespace,
                ENGINE,
                cluster_name,
                events.clone(),
            ),
            events,
            notifier: Notifier::default(),
            metrics: Metrics::default(),
            workers: WorkerRegistry::default(),
            options,
            cluster,
        })
    }

    pub fn register(&self, registry: &mut Registry) {
        self.audit.register(registry);
        self.events.register(registry);
        self.notifier.register(registry);
        self.metrics.register(registry);
    }

    /// Runs until it is dropped, which stops all of its writes. The caller must hold the Lease.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let query = WatchQuery::new(
            rootsync::API_VERSION,
            rootsync::KIND,
            &self.options.namespace,
        );
        let syncs = Reflector::start(&self.cluster, query, |_, _| {});
        tokio::select! {
            never = orphaned_inventories::run(&self, syncs.clone()) => never,
            never = supervisor::run(self.clone(), syncs.clone()) => never,
        }
    }
}
