//! The RootSync controller. Each RootSync gets a session of four tasks, so that none of them can
//! delay another:
//!
//! ```text
//! source ─commits─▶ sync ─▶ status
//!                    ▲▼
//!        watches ─▶ drift
//! ```

pub mod deletion;
mod drift;
mod finalize;
mod metrics;
mod orphaned_inventories;
mod registry;
mod reporter;
pub mod source;
mod status;
mod sync;
mod worker;

use std::{collections::HashMap, convert::Infallible, path::PathBuf, sync::Arc};

use prometheus_client::registry::Registry;
use tandem_manifest::{Owner, marks::Engine};
use tandem_service::{events::Events, notify::Notifier};
use tandem_source::{
    git::{self, Auth, Mirrors},
    render::{self, Renderer},
};
use tandem_sync::{
    Applier, Cluster, Error, Index,
    applier::{Setup, Takes},
    health,
    watch::{Live, Query, Reflector},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

pub use self::{finalize::POLICY as DELETION_POLICY, sync::discover, worker::options};
use self::{metrics::Metrics, registry::Peers, worker::Settings};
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

/// What all sessions share.
pub struct Controller {
    options: Options,
    cluster: Cluster,
    mirrors: Mirrors,
    renderer: Renderer,
    live: Live,
    inventories: Index,
    events: Events,
    notifier: Notifier,
    metrics: Metrics,
    peers: Peers,
}

/// A RootSync's objects as its inventory has them, for a command that looks and never applies or
/// saves.
pub async fn read_only_applier(
    cluster: &Cluster,
    namespace: &str,
    sync: &str,
) -> Result<Applier, Error> {
    let live = Live::new(Engine::Root, Arc::new(health::assess));
    Applier::open(setup(
        cluster,
        namespace,
        sync,
        live,
        Arc::new(|owner, _| owner.engine() == Engine::Tenant),
    ))
    .await
}

fn setup(cluster: &Cluster, namespace: &str, sync: &str, live: Live, takes: Takes) -> Setup {
    let owner = Owner::Root(sync.into());
    let home = cluster.clone();
    Setup {
        owner,
        cluster: cluster.clone(),
        destination: String::new(),
        home,
        namespace: namespace.into(),
        live,
        takes,
        ownership: None,
    }
}

struct Running {
    settings: watch::Sender<Arc<Settings>>,
    _task: AbortOnDropHandle<()>,
}

impl Controller {
    /// It only starts to watch the inventories.
    pub fn new(cluster: Cluster, options: Options) -> Arc<Self> {
        let rendering = render::Settings {
            scratch: options.cache_dir.join("render"),
            ..render::Settings::default()
        };
        Arc::new(Self {
            mirrors: Mirrors::new(git::Settings::new(options.cache_dir.join("git"))),
            renderer: Renderer::new(rendering),
            live: Live::new(Engine::Root, Arc::new(health::assess)),
            inventories: Index::start(&cluster, &options.namespace),
            events: Events::new(cluster.client(), ENGINE),
            notifier: Notifier::default(),
            metrics: Metrics::default(),
            peers: Peers::default(),
            options,
            cluster,
        })
    }

    pub fn register(&self, registry: &mut Registry) {
        self.events.register(registry);
        self.notifier.register(registry);
        self.metrics.register(registry);
    }

    /// Runs until it is dropped, which stops all of its writes. The caller must hold the Lease.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let query = Query::new(
            rootsync::API_VERSION,
            rootsync::KIND,
            &self.options.namespace,
        );
        let syncs = Reflector::start(&self.cluster, query, |_, _| {});
        tokio::select! {
            never = orphaned_inventories::run(&self, syncs.clone()) => never,
            never = self.clone().run_sessions(syncs.clone()) => never,
        }
    }

    async fn run_sessions(self: Arc<Self>, mut syncs: Reflector) -> Infallible {
        let mut sessions = HashMap::<String, Running>::new();
        let mut last_failure = None;
        loop {
            syncs.changed().await;
            let failure = syncs.ready().await.err();
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                warn!(%error, "cannot watch RootSyncs; `engine-root crds` prints their definition");
            }
            last_failure = failure;
            let all = syncs.all();
            self.peers.set_names(all.iter().map(|sync| sync.name()));
            sessions.retain(|uid, _| all.iter().any(|sync| sync.uid() == uid));
            for sync in all.iter().filter(|sync| {
                self.options
                    .only
                    .as_ref()
                    .is_none_or(|only| only == sync.name())
            }) {
                let now = Arc::new(Settings::of(sync));
                if let Some(running) = sessions.get(sync.uid()) {
                    running.settings.send_if_modified(|old| {
                        *old != now && {
                            *old = now;
                            true
                        }
                    });
                } else {
                    let (settings, receiver) = watch::channel(now);
                    let work = worker::run(self.clone(), sync.clone(), receiver);
                    let task =
                        tokio::spawn(work.instrument(info_span!("sync", name = sync.name())));
                    sessions.insert(
                        sync.uid().into(),
                        Running {
                            settings,
                            _task: AbortOnDropHandle::new(task),
                        },
                    );
                }
            }
        }
    }
}
