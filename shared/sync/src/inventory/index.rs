//! Which inventories are stored in an engine's namespace, kept current by one watch on their
//! metadata.
//!
//! It tells an estate when someone else has changed or deleted its Secrets, and an engine which
//! inventories have no owner.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tandem_manifest::{Object, Owner};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::shard::{self, Label, MARK};
use crate::{
    Cluster, Error,
    watch::{Event, Query, Signal, follow},
};

/// One owner's inventory for one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    key: String,
    /// What the engine noted on it; see [`Ownership::note`](super::Ownership::note).
    pub note: String,
    /// Each Secret's resource version, by its number.
    versions: BTreeMap<usize, String>,
}

impl Stored {
    /// Whether it is `owner`'s inventory for this destination.
    pub fn is_for(&self, owner: &Owner, destination: &str) -> bool {
        self.key == shard::key(owner, destination)
    }
}

/// Clones share the watch, which ends with the last of them.
#[derive(Clone)]
pub struct Index {
    cluster: Cluster,
    namespace: String,
    state: Arc<Mutex<State>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

type ByOwner = HashMap<Owner, Vec<Stored>>;

#[derive(Default)]
struct State {
    is_current: bool,
    stored: ByOwner,
    appliers: HashMap<Owner, Weak<Signal>>,
    subscribers: Vec<mpsc::UnboundedSender<Owner>>,
}

/// The owners that have an inventory in `namespace`, or anywhere if that is empty.
pub(crate) async fn stored_owners(
    cluster: &Cluster,
    namespace: &str,
) -> Result<BTreeSet<Owner>, Error> {
    let mut owners = BTreeSet::new();
    let each = |secret: Object| owners.extend(Label::of(&secret).map(|label| label.owner));
    cluster
        .list_metadata(
            &shard::secrets(),
            namespace,
            &[("labelSelector", MARK)],
            each,
        )
        .await?;
    Ok(owners)
}

impl Index {
    /// Starts watching.
    pub fn start(cluster: &Cluster, namespace: &str) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let query = Query {
            is_metadata_only: true,
            ..Query::new("v1", "Secret", namespace).labelled(MARK)
        };
        let shared = state.clone();
        let watched = cluster.clone();
        let mut listed = ByOwner::new();
        let report = move |event| match event {
            Event::Listing => listed.clear(),
            Event::Listed(secret) => drop(put(&mut listed, &secret)),
            Event::Ready(_) => shared.lock().replace(mem::take(&mut listed)),
            Event::Changed(secret) => {
                let mut state = shared.lock();
                put(&mut state.stored, &secret)
                    .into_iter()
                    .for_each(|owner| state.tell(&owner));
            }
            Event::Gone(secret) => {
                let Some(Label {
                    owner, key, number, ..
                }) = Label::of(&secret)
                else {
                    return;
                };
                let mut state = shared.lock();
                if remove(&mut state.stored, &owner, &key, number) {
                    state.tell(&owner);
                }
            }
            Event::Failed(_) => shared.lock().is_current = false,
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
        state
            .stored
            .keys()
            .for_each(|owner| drop(sender.send(owner.clone())));
        state.subscribers.push(sender);
        receiver
    }

    /// An owner's inventories.
    pub fn of(&self, owner: &Owner) -> Vec<Stored> {
        self.state
            .lock()
            .stored
            .get(owner)
            .cloned()
            .unwrap_or_default()
    }

    /// Deletes an inventory. It fails if that has been written since.
    pub async fn delete(&self, stored: &Stored) -> Result<(), Error> {
        // Loading stops at a gap, so the last one goes first.
        for (number, version) in stored.versions.iter().rev() {
            shard::delete(
                &self.cluster,
                &self.namespace,
                &shard::name(&stored.key, *number),
                Some(version),
            )
            .await?;
        }
        Ok(())
    }

    pub(crate) fn listen(&self, owner: &Owner, signal: &Arc<Signal>) {
        self.state
            .lock()
            .appliers
            .insert(owner.clone(), Arc::downgrade(signal));
    }

    pub(crate) fn stop_listening(&self, owner: &Owner, signal: &Arc<Signal>) {
        let appliers = &mut self.state.lock().appliers;
        if appliers
            .get(owner)
            .is_some_and(|known| known.as_ptr() == Arc::as_ptr(signal))
        {
            appliers.remove(owner);
        }
    }

    /// `None` while the watch fails.
    pub(super) fn versions(&self, owner: &Owner, key: &str) -> Option<BTreeMap<usize, String>> {
        let state = self.state.lock();
        let stored = state
            .stored
            .get(owner)
            .into_iter()
            .flatten()
            .find(|stored| stored.key == key);
        state.is_current.then(|| {
            stored
                .map(|stored| stored.versions.clone())
                .unwrap_or_default()
        })
    }

    /// Takes in the answer to a request about one Secret, so that an estate's own write is no news
    /// to it.
    pub(super) fn learn(&self, owner: &Owner, key: &str, number: usize, secret: Option<&Object>) {
        let mut state = self.state.lock();
        match secret {
            Some(secret) => put(&mut state.stored, secret)
                .into_iter()
                .for_each(|owner| state.tell_subscribers(&owner)),
            None => drop(remove(&mut state.stored, owner, key, number)),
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
            self.tell(&owner);
        }
    }

    fn tell(&mut self, owner: &Owner) {
        self.appliers
            .get(owner)
            .and_then(Weak::upgrade)
            .inspect(|signal| signal.raise([]));
        self.tell_subscribers(owner);
    }

    fn tell_subscribers(&mut self, owner: &Owner) {
        self.subscribers
            .retain(|subscriber| subscriber.send(owner.clone()).is_ok());
    }
}

/// Gives the owner if this version of the Secret is newer than the one that was known.
fn put(all: &mut ByOwner, secret: &Object) -> Option<Owner> {
    let Label {
        owner,
        key,
        number,
        note,
    } = Label::of(secret)?;
    let inventories = all.entry(owner.clone()).or_default();
    let place = inventories
        .iter()
        .position(|stored| stored.key == key)
        .unwrap_or_else(|| {
            inventories.push(Stored {
                key,
                note: String::new(),
                versions: BTreeMap::new(),
            });
            inventories.len() - 1
        });
    let stored = &mut inventories[place];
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

/// Tells whether the Secret was known.
fn remove(all: &mut ByOwner, owner: &Owner, key: &str, number: usize) -> bool {
    let Some(inventories) = all.get_mut(owner) else {
        return false;
    };
    let removed = inventories
        .iter_mut()
        .find(|stored| stored.key == key)
        .and_then(|it| it.versions.remove(&number));
    inventories.retain(|stored| !stored.versions.is_empty());
    if inventories.is_empty() {
        all.remove(owner);
    }
    removed.is_some()
}
