//! Watches the top-level objects of a namespace, once for all Applications that use one account
//! there.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tandem_manifest::{Object, ObjectId, Owner};
use tandem_sync::{
    Cluster,
    watch::{WatchEvent, WatchQuery, follow},
};
use tenant_model::metadata::Metadata;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

/// Each kind costs a watch for each namespace, so only the kinds that Applications commonly leave
/// behind are followed.
const KINDS: [(&str, &[&str]); 7] = [
    (
        "v1",
        &[
            "ConfigMap",
            "PersistentVolumeClaim",
            "Pod",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps/v1", &["DaemonSet", "Deployment", "StatefulSet"]),
    ("autoscaling/v2", &["HorizontalPodAutoscaler"]),
    ("batch/v1", &["CronJob", "Job"]),
    ("networking.k8s.io/v1", &["Ingress", "NetworkPolicy"]),
    ("policy/v1", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io/v1", &["Role", "RoleBinding"]),
];
/// How long to wait before trying again with a kind that the account may not list.
const FORBIDDEN_RETRY: Duration = Duration::from_secs(600);

/// Objects, each with the owner that its ownership markers name.
type Owners = BTreeMap<ObjectId, Option<Owner>>;
/// One entry for each kind, which is `None` until its first list has ended.
type OwnersByKind = Vec<Option<Owners>>;

/// The watches that are in use.
#[derive(Default)]
pub struct NamespaceWatches(Mutex<HashMap<WatchKey, Weak<NamespaceWatch>>>);

#[derive(PartialEq, Eq, Hash)]
struct WatchKey {
    /// See [`Cluster::key`].
    account: (usize, usize),
    namespace: String,
}

/// It ends when it is dropped.
struct NamespaceWatch {
    objects: watch::Receiver<OwnersByKind>,
    _task: AbortOnDropHandle<()>,
}

/// Keeps a namespace watched.
pub struct Subscription {
    objects: watch::Receiver<OwnersByKind>,
    _watch: Arc<NamespaceWatch>,
}

impl NamespaceWatches {
    /// Joins or starts the watch on a namespace, as an account sees it.
    pub fn subscribe(&self, cluster: &Cluster, namespace: &str) -> Subscription {
        let key = WatchKey {
            account: cluster.key(),
            namespace: namespace.into(),
        };
        let mut watches = self.0.lock();
        let watch = watches.get(&key).and_then(Weak::upgrade);
        let watch = watch.unwrap_or_else(|| {
            watches.retain(|_, watch| watch.strong_count() > 0);
            let watch = Arc::new(NamespaceWatch::start(cluster.clone(), namespace));
            watches.insert(key, Arc::downgrade(&watch));
            watch
        });
        let mut objects = watch.objects.clone();
        objects.mark_unchanged();
        Subscription {
            objects,
            _watch: watch,
        }
    }
}

impl Subscription {
    /// Waits for a change since the subscription began, or since the last call.
    pub async fn changed(&mut self) {
        self.objects.changed().await.ok();
    }

    /// The namespace's objects, once every kind has been listed.
    pub fn objects(&self) -> Option<Owners> {
        let mut all = Owners::new();
        for of_kind in self.objects.borrow().iter() {
            all.extend(of_kind.clone()?);
        }
        Some(all)
    }
}

impl NamespaceWatch {
    fn start(cluster: Cluster, namespace: &str) -> Self {
        let mut queries = Vec::new();
        for (api_version, kinds) in KINDS {
            for kind in kinds {
                queries.push(WatchQuery::new(api_version, kind, namespace));
            }
        }
        let (sender, objects) = watch::channel(vec![None; queries.len()]);
        let task = tokio::spawn(async move {
            let queries = queries.iter().enumerate();
            join_all(queries.map(|(index, query)| watch_kind(&cluster, query, index, &sender)))
                .await;
        });
        Self {
            objects,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

/// Keeps the entry `index` current.
async fn watch_kind(
    cluster: &Cluster,
    query: &WatchQuery,
    index: usize,
    sender: &watch::Sender<OwnersByKind>,
) {
    loop {
        let forbidden = Notify::new();
        let mut known = Owners::new();
        let report = |event| {
            match event {
                // A list is published only when it is complete.
                WatchEvent::Listing => {
                    known.clear();
                    return;
                }
                WatchEvent::Listed(object) => {
                    record(&mut known, &object);
                    return;
                }
                WatchEvent::Changed(object) => record(&mut known, &object),
                WatchEvent::Deleted(object) => {
                    known.remove(&object.id());
                }
                WatchEvent::Failed(error) if error.status() == Some(403) => forbidden.notify_one(),
                WatchEvent::Failed(_) | WatchEvent::Ready(_) => {}
            }
            sender.send_if_modified(|by_kind| {
                let previous = by_kind[index].replace(known.clone());
                previous.as_ref() != Some(&known)
            });
        };
        tokio::select! {
            _ = follow(cluster, query, report) => {}
            () = forbidden.notified() => {}
        }
        tokio::time::sleep(FORBIDDEN_RETRY).await;
    }
}

/// An object with an owner reference is not top-level.
fn record(known: &mut Owners, object: &Object) {
    if object.owner_references().next().is_some() {
        known.remove(&object.id());
    } else {
        known.insert(object.id(), Owner::of(object));
    }
}
