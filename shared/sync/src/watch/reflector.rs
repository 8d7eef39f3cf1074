//! Whole objects kept in memory, for the few that an engine reads as its input.

use std::{collections::BTreeMap, mem, sync::Arc};

use parking_lot::RwLock;
use tandem_manifest::{Object, redact::known};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{WatchEvent, WatchQuery, WatchState, follow};
use crate::{Cluster, Error};

type Objects = BTreeMap<(String, String), Arc<Object>>;

/// The objects that match a query, without their `managedFields`. While the watch fails, the last
/// known ones stay. Clones share the watch, which ends with the last of them.
#[derive(Clone)]
pub struct Reflector {
    objects: Arc<RwLock<Objects>>,
    state: watch::Receiver<WatchState>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Reflector {
    /// Starts watching. `changed` gets each object before and after a change, once the reflector
    /// shows it; it must not block.
    pub fn start(
        cluster: &Cluster,
        query: WatchQuery,
        mut changed: impl FnMut(Option<&Arc<Object>>, Option<&Arc<Object>>) + Send + 'static,
    ) -> Self {
        let changed = move |before: Option<&Arc<Object>>, after: Option<&Arc<Object>>| {
            known::record_change(before.map(Arc::as_ref), after.map(Arc::as_ref));
            changed(before, after);
        };
        Self::start_untrusted(cluster, query, changed)
    }

    /// Like [`Reflector::start`], for objects that a tenant writes. A Secret's values are not
    /// recorded as [`known`], or the tenant could make any text disappear from others' output.
    pub fn start_untrusted(
        cluster: &Cluster,
        query: WatchQuery,
        mut changed: impl FnMut(Option<&Arc<Object>>, Option<&Arc<Object>>) + Send + 'static,
    ) -> Self {
        let objects = Arc::new(RwLock::new(Objects::new()));
        let (publish, state) = watch::channel(WatchState::Starting);
        let cluster = cluster.clone();
        let shared = objects.clone();
        let mut listed = Objects::new();
        let report = move |event| match event {
            WatchEvent::Listing => listed.clear(),
            WatchEvent::Listed(object) => {
                let (key, object) = entry(object);
                listed.insert(key, object);
            }
            WatchEvent::Ready(_) => {
                let now = mem::take(&mut listed);
                let before = mem::replace(&mut *shared.write(), now.clone());
                report_differences(before, &now, &mut changed);
                publish.send_replace(WatchState::Current);
            }
            WatchEvent::Changed(object) => {
                let (key, object) = entry(object);
                let old = shared.write().insert(key, object.clone());
                changed(old.as_ref(), Some(&object));
                publish.send_replace(WatchState::Current);
            }
            WatchEvent::Deleted(object) => {
                let (key, object) = entry(object);
                shared.write().remove(&key);
                changed(Some(&object), None);
                publish.send_replace(WatchState::Current);
            }
            WatchEvent::Failed(error) => {
                publish.send_replace(WatchState::Failed(error));
            }
        };
        let task = tokio::spawn(async move { match follow(&cluster, &query, report).await {} });
        Self {
            objects,
            state,
            _task: Arc::new(AbortOnDropHandle::new(task)),
        }
    }

    /// Waits for the first list, and fails unless the reflector is up to date now.
    pub async fn ready(&self) -> Result<(), Error> {
        let mut state = self.state.clone();
        let started = state.wait_for(|state| *state != WatchState::Starting).await;
        match started.as_deref() {
            Ok(WatchState::Current) => Ok(()),
            Ok(WatchState::Failed(error)) => Err(error.clone()),
            Ok(WatchState::Starting) | Err(_) => {
                Err(Error::Unreachable("the watch has stopped".into()))
            }
        }
    }

    /// Waits for a change, a failure or a recovery that this handle has not yet waited for.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// One object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.objects
            .read()
            .get(&(namespace.into(), name.into()))
            .cloned()
    }

    /// All objects, by namespace and name.
    pub fn all(&self) -> Vec<Arc<Object>> {
        self.objects.read().values().cloned().collect()
    }
}

/// Calls `changed` for each object that a new list has added, changed or removed.
fn report_differences(
    mut before: Objects,
    now: &Objects,
    changed: &mut impl FnMut(Option<&Arc<Object>>, Option<&Arc<Object>>),
) {
    for (key, object) in now {
        let old = before.remove(key);
        if old
            .as_ref()
            .is_none_or(|old| old.resource_version() != object.resource_version())
        {
            changed(old.as_ref(), Some(object));
        }
    }
    for old in before.values() {
        changed(Some(old), None);
    }
}

fn entry(mut object: Object) -> ((String, String), Arc<Object>) {
    object.metadata_mut().remove("managedFields");
    (
        (object.namespace().into(), object.name().into()),
        Arc::new(object),
    )
}
