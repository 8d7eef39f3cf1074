//! The top-level objects of a namespace, for projects that warn of those that nobody manages.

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
/// How long a kind that the account may not list is left alone.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(600);

type Owners = BTreeMap<ObjectId, Option<Owner>>;
/// Fires when a census changes.
pub type Changes = watch::Receiver<Vec<Option<Owners>>>;
type Key = ((usize, usize), String);

/// The censuses that are in use, by account and namespace.
#[derive(Default)]
pub struct Censuses(Mutex<HashMap<Key, Weak<Census>>>);

/// One namespace's objects. Its watches end when it is dropped.
pub struct Census {
    /// One entry for each kind: `None` until its first list has ended.
    kinds: watch::Receiver<Vec<Option<Owners>>>,
    _task: AbortOnDropHandle<()>,
}

impl Censuses {
    /// The census of a namespace, as an account sees it.
    pub fn of(&self, cluster: &Cluster, namespace: &str) -> Arc<Census> {
        let mut all = self.0.lock();
        let key = (cluster.key(), namespace.to_owned());
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, census| census.strong_count() > 0);
            let census = Arc::new(Census::start(cluster.clone(), namespace));
            all.insert(key, Arc::downgrade(&census));
            census
        })
    }
}

impl Census {
    fn start(cluster: Cluster, namespace: &str) -> Self {
        let queries = KINDS.iter().flat_map(|(version, kinds)| {
            kinds
                .iter()
                .map(|kind| WatchQuery::new(version, kind, namespace))
        });
        let queries: Vec<_> = queries.collect();
        let (publish, kinds) = watch::channel(vec![None; queries.len()]);
        let task = tokio::spawn(async move {
            join_all(
                queries
                    .iter()
                    .enumerate()
                    .map(|(index, query)| count(&cluster, query, index, &publish)),
            )
            .await;
        });
        Self {
            kinds,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Fires when the census changes after this call.
    pub fn changes(&self) -> Changes {
        let mut changes = self.kinds.clone();
        changes.mark_unchanged();
        changes
    }

    /// Each object with the owner that its marks name, once every kind has answered.
    pub fn objects(&self) -> Option<Owners> {
        let kinds = self.kinds.borrow();
        kinds
            .iter()
            .all(Option::is_some)
            .then(|| kinds.iter().flatten().flat_map(Owners::clone).collect())
    }
}

async fn count(
    cluster: &Cluster,
    query: &WatchQuery,
    index: usize,
    publish: &watch::Sender<Vec<Option<Owners>>>,
) {
    let entry = |object: &Object| {
        if object.owner_references().next().is_some() {
            return None;
        }
        Some((object.id(), Owner::of(object)))
    };
    loop {
        let forbidden = Notify::new();
        let mut known = Owners::new();
        let report = |event| {
            match event {
                WatchEvent::Listing => return known.clear(),
                WatchEvent::Listed(object) => return known.extend(entry(&object)),
                WatchEvent::Changed(object) => {
                    known.remove(&object.id());
                    known.extend(entry(&object));
                }
                WatchEvent::Deleted(object) => drop(known.remove(&object.id())),
                WatchEvent::Failed(error) if error.status() == Some(403) => forbidden.notify_one(),
                WatchEvent::Failed(_) | WatchEvent::Ready(_) => {}
            }
            publish.send_if_modified(|kinds| {
                kinds[index].replace(known.clone()).as_ref() != Some(&known)
            });
        };
        tokio::select! {
            _ = follow(cluster, query, report) => {}
            () = forbidden.notified() => {}
        }
        tokio::time::sleep(FORBIDDEN_PAUSE).await;
    }
}
