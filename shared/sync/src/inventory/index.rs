//! Which inventories are stored in an engine's namespace, kept current by one watch on their
//! metadata.
//!
//! It wakes an applier when someone else has changed or deleted its Secrets, and shows an engine
//! which inventories have no owner.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tandem_manifest::{Object, Owner};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::storage::{self, INVENTORY_LABEL, ShardMetadata};
use crate::{
    Cluster, Error,
    watch::{ChangeQueue, WatchEvent, WatchQuery, follow},
};

/// One owner's inventory for one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredInventory {
    key: String,
    /// What the engine noted on it; see [`InventoryOwner::note`](super::Ownership::note).
    pub note: String,
    /// Each Secret's resource version, by its number.
    versions: BTreeMap<usize, String>,
}

impl StoredInventory {
    /// Whether it is `owner`'s inventory for this destination.
    pub fn is_for(&self, owner: &Owner, destination: &str) -> bool {
        self.key == storage::key(owner, destination)
    }
}

/// Clones share the watch, which ends with the last of them.
#[derive(Clone)]
pub struct InventoryIndex {
    cluster: Cluster,
    namespace: String,
    state: Arc<Mutex<State>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

type ByOwner = HashMap<Owner, Vec<StoredInventory>>;

#[derive(Default)]
struct State {
    is_current: bool,
    stored: ByOwner,
    appliers: HashMap<Owner, Weak<ChangeQueue>>,
    subscribers: Vec<mpsc::UnboundedSender<Owner>>,
}

/// The owners that have an inventory in `namespace`, or anywhere if that is empty.
pub(crate) async fn stored_owners(
    cluster: &Cluster,
    namespace: &str,
) -> Result<BTreeSet<Owner>, Error> {
    let mut owners = BTreeSet::new();
    let each = |secret: Object| {
        if let Some(metadata) = ShardMetadata::of(&secret) {
            owners.insert(metadata.owner);
        }
    };
    cluster
        .list_metadata(
            &storage::secrets(),
            namespace,
            &[("labelSelector", INVENTORY_LABEL)],
            each,
        )
        .await?;
    Ok(owners)
}

impl InventoryIndex {
    /// Starts watching.
    pub fn start(cluster: &Cluster, namespace: &str) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let query = WatchQuery {
            is_metadata_only: true,
            ..WatchQuery::new("v1", "Secret", namespace).labelled(INVENTORY_LABEL)
        };
        let shared = state.clone();
        let watched = cluster.clone();
        let mut listed = ByOwner::new();
        let report = move |event| match event {
            WatchEvent::Listing => listed.clear(),
            WatchEvent::Listed(secret) => {
                put(&mut listed, &secret);
            }
            WatchEvent::Ready(_) => shared.lock().replace(mem::take(&mut listed)),
            WatchEvent::Changed(secret) => {
                let mut state = shared.lock();
                if let Some(owner) = put(&mut state.stored, &secret) {
                    state.notify(&owner);
                }
            }
            WatchEvent::Deleted(secret) => {
                let Some(ShardMetadata {
                    owner, key, number, ..
                }) = ShardMetadata::of(&secret)
                else {
                    return;
                };
                let mut state = shared.lock();
                if remove(&mut state.stored, &owner, &key, number) {
                    state.notify(&owner);
                }
            }
            WatchEvent::Failed(_) => shared.lock().is_current = false,
        };
        let task = tokio::spawn(async move { match follow(&watched, &query, report).await {} });
        Self {
            cluster: cluster.clone(),
            namespace: namespace.into(),
            state,
            _task: AbortOnDropHandle::new(task).into(),
        }
    }

    /// Names each owner that has an inventory now, and from then on each whose inventory changes.
    /// The receiver must keep reading.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Owner> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut state = self.state.lock();
        for owner in state.stored.keys() {
            sender.send(owner.clone()).ok();
        }
        state.subscribers.push(sender);
        receiver
    }

    /// An owner's inventories.
    pub fn of(&self, owner: &Owner) -> Vec<StoredInventory> {
        self.state
            .lock()
            .stored
            .get(owner)
            .cloned()
            .unwrap_or_default()
    }

    /// Deletes an inventory. It fails if that has been written since.
    pub async fn delete(&self, stored: &StoredInventory) -> Result<(), Error> {
        // Loading stops at a gap, so the last one is deleted first.
        for (number, version) in stored.versions.iter().rev() {
            storage::delete(
                &self.cluster,
                &self.namespace,
                &storage::name(&stored.key, *number),
                Some(version),
            )
            .await?;
        }
        Ok(())
    }

    pub(crate) fn listen(&self, owner: &Owner, queue: &Arc<ChangeQueue>) {
        self.state
            .lock()
            .appliers
            .insert(owner.clone(), Arc::downgrade(queue));
    }

    pub(crate) fn stop_listening(&self, owner: &Owner, queue: &Arc<ChangeQueue>) {
        let appliers = &mut self.state.lock().appliers;
        if appliers
            .get(owner)
            .is_some_and(|known| known.as_ptr() == Arc::as_ptr(queue))
        {
            appliers.remove(owner);
        }
    }

    /// `None` while the watch fails.
    pub(super) fn versions(&self, owner: &Owner, key: &str) -> Option<BTreeMap<usize, String>> {
        let state = self.state.lock();
        if !state.is_current {
            return None;
        }
        let mut inventories = state.stored.get(owner).into_iter().flatten();
        match inventories.find(|stored| stored.key == key) {
            Some(stored) => Some(stored.versions.clone()),
            None => Some(BTreeMap::new()),
        }
    }

    /// Records the response to a request about one Secret, so that an applier's own write does not
    /// wake it.
    pub(super) fn record_response(
        &self,
        owner: &Owner,
        key: &str,
        number: usize,
        secret: Option<&Object>,
    ) {
        let mut state = self.state.lock();
        match secret {
            Some(secret) => {
                if let Some(owner) = put(&mut state.stored, secret) {
                    state.notify_subscribers(&owner);
                }
            }
            None => {
                remove(&mut state.stored, owner, key, number);
            }
        }
    }
}

impl State {
    fn replace(&mut self, listed: ByOwner) {
        let before = mem::replace(&mut self.stored, listed);
        let was_current = mem::replace(&mut self.is_current, true);
        let all = before
            .keys()
            .chain(self.stored.keys())
            .chain(self.appliers.keys());
        let changed =
            all.filter(|owner| !was_current || before.get(owner) != self.stored.get(owner));
        for owner in changed.cloned().collect::<BTreeSet<_>>() {
            self.notify(&owner);
        }
    }

    fn notify(&mut self, owner: &Owner) {
        if let Some(queue) = self.appliers.get(owner).and_then(Weak::upgrade) {
            queue.wake([]);
        }
        self.notify_subscribers(owner);
    }

    fn notify_subscribers(&mut self, owner: &Owner) {
        self.subscribers
            .retain(|subscriber| subscriber.send(owner.clone()).is_ok());
    }
}

/// Returns the owner if this version of the Secret is newer than the one that was known.
fn put(all: &mut ByOwner, secret: &Object) -> Option<Owner> {
    let ShardMetadata {
        owner,
        key,
        number,
        note,
    } = ShardMetadata::of(secret)?;
    let inventories = all.entry(owner.clone()).or_default();
    let position = match inventories.iter().position(|stored| stored.key == key) {
        Some(position) => position,
        None => {
            inventories.push(StoredInventory {
                key,
                note: String::new(),
                versions: BTreeMap::new(),
            });
            inventories.len() - 1
        }
    };
    let stored = &mut inventories[position];
    let version = secret.resource_version();
    let count = |version: &str| version.parse::<u64>().ok();
    let is_known = |known: &String| {
        known == version || count(known).zip(count(version)).is_some_and(|(a, b)| a > b)
    };
    if stored.versions.get(&number).is_some_and(is_known) {
        return None;
    }
    stored.versions.insert(number, version.into());
    stored.note = note;
    Some(owner)
}

/// Returns whether the Secret was known.
fn remove(all: &mut ByOwner, owner: &Owner, key: &str, number: usize) -> bool {
    let Some(inventories) = all.get_mut(owner) else {
        return false;
    };
    let removed = inventories
        .iter_mut()
        .find(|stored| stored.key == key)
        .and_then(|stored| stored.versions.remove(&number));
    inventories.retain(|stored| !stored.versions.is_empty());
    if inventories.is_empty() {
        all.remove(owner);
    }
    removed.is_some()
}
