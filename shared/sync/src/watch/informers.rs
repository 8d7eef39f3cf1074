//! The informers that an engine's appliers share.
//!
//! One informer watches one kind in one scope as one account, filtered by the engine's label.
//! Appliers that need the same informer share it, and it stops when the last of them drops it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tandem_manifest::{
    Object, ObjectId,
    ownership::{ENGINE_LABEL, Engine},
};
use tokio::sync::watch;

use super::{Informer, ObjectSummary, PodWatch, WatchQuery};
use crate::{Cluster, Kind, health::Health};

/// Assesses a live object's health. It runs on each event, so it must be quick.
pub type Assess = Arc<dyn Fn(&Object) -> Option<Health> + Send + Sync>;

/// The informers of one engine. Clones share them.
#[derive(Clone)]
pub struct SharedInformers {
    engine: Engine,
    is_cluster_wide: bool,
    assess: Assess,
    informers: Arc<Mutex<HashMap<InformerKey, Weak<Informer>>>>,
    pods: Arc<Mutex<HashMap<PodsKey, Weak<PodWatch>>>>,
    relist: watch::Sender<()>,
}

type InformerKey = ((usize, usize), WatchQuery);
/// An account, and a namespace.
type PodsKey = ((usize, usize), String);

impl SharedInformers {
    /// The root engine watches a kind in all namespaces at once; the tenant engine may only do so
    /// one by one.
    pub fn new(engine: Engine, assess: Assess) -> Self {
        Self {
            engine,
            is_cluster_wide: engine == Engine::Root,
            assess,
            informers: Arc::default(),
            pods: Arc::default(),
            relist: watch::Sender::new(()),
        }
    }

    /// The same informers, for an account that may watch a kind only namespace by namespace.
    #[must_use]
    pub fn by_namespace(&self) -> Self {
        Self {
            is_cluster_wide: false,
            ..self.clone()
        }
    }

    /// Lists everything again, for when the health rules have changed.
    pub fn reassess(&self) {
        self.relist.send_replace(());
    }

    /// The namespace that the informer for `id` watches.
    pub(crate) fn scope<'a>(&self, id: &'a ObjectId) -> &'a str {
        if self.is_cluster_wide {
            ""
        } else {
            &id.namespace
        }
    }

    pub(crate) fn summarise(&self, kind: &Kind, object: &Object) -> ObjectSummary {
        ObjectSummary::of(object, kind.has_status, &self.assess)
    }

    pub(crate) fn pods(&self, cluster: &Cluster, namespace: &str) -> Arc<PodWatch> {
        let key = (cluster.key(), namespace.to_owned());
        let mut watches = self.pods.lock();
        if let Some(pods) = watches.get(&key).and_then(Weak::upgrade) {
            return pods;
        }
        watches.retain(|_, pods| pods.strong_count() > 0);
        let pods = PodWatch::start(cluster, namespace);
        watches.insert(key, Arc::downgrade(&pods));
        pods
    }

    pub(crate) fn informer(&self, cluster: &Cluster, kind: &Kind, id: &ObjectId) -> Arc<Informer> {
        let selector = format!("{ENGINE_LABEL}={}", self.engine.label());
        let key = (
            cluster.key(),
            WatchQuery::new(&kind.api_version, &id.kind, self.scope(id)).labelled(&selector),
        );
        let mut informers = self.informers.lock();
        if let Some(informer) = informers.get(&key).and_then(Weak::upgrade) {
            return informer;
        }
        informers.retain(|_, informer| informer.strong_count() > 0);
        let informer = Informer::start(
            cluster,
            kind,
            key.1.clone(),
            self.engine,
            self.assess.clone(),
            self.relist.subscribe(),
        );
        informers.insert(key, Arc::downgrade(&informer));
        informer
    }
}
