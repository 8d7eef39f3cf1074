//! What is known about the managed objects right now: a summary of each, never the object.
//!
//! One feed follows one kind in one scope as one account, filtered by the engine's label. Estates
//! that need the same feed share it, and it ends with the last of them.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, OnceLock, Weak},
    time::Instant,
};

use parking_lot::Mutex;
use tandem_manifest::{
    Object, ObjectId, Owner,
    marks::{ENGINE_LABEL, Engine},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Event, ObjectSummary, PodWatch, Query, Signal, follow, unlabelled::Unlabelled};
use crate::{Cluster, Error, Kind, completion::Run, health::Health};

/// Judges a live object's health. It runs on each event, so it must be quick.
pub type Assess = Arc<dyn Fn(&Object) -> Option<Health> + Send + Sync>;

/// What the watches say about one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObservedState {
    /// Its kind cannot be watched just now.
    Unknown(Error),
    /// It does not exist, or lacks the engine's label.
    Absent,
    /// It exists.
    Present(ObjectSummary),
}

/// The feeds of one engine. Clones share them.
#[derive(Clone)]
pub struct Live {
    engine: Engine,
    assess: Assess,
    informers: Arc<Mutex<HashMap<InformerKey, Weak<Informer>>>>,
    pods: Arc<Mutex<HashMap<PodsKey, Weak<PodWatch>>>>,
    relist: watch::Sender<()>,
}

type InformerKey = ((usize, usize), Query);
/// An account, and a namespace.
type PodsKey = ((usize, usize), String);

impl Live {
    /// The root engine follows a kind in all namespaces at once; the tenant engine may only do so
    /// one by one.
    pub fn new(engine: Engine, assess: Assess) -> Self {
        Self {
            engine,
            assess,
            informers: Arc::default(),
            pods: Arc::default(),
            relist: watch::Sender::new(()),
        }
    }

    /// Lists everything again, for when the health rules have changed.
    pub fn reassess(&self) {
        self.relist.send_replace(());
    }

    /// The namespace that the feed for `id` follows.
    pub(crate) fn scope<'a>(&self, id: &'a ObjectId) -> &'a str {
        if self.engine == Engine::Root {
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
            Query::new(&kind.api_version, &id.kind, self.scope(id)).labelled(&selector),
        );
        let mut informers = self.informers.lock();
        if let Some(informer) = informers.get(&key).and_then(Weak::upgrade) {
            return informer;
        }
        informers.retain(|_, informer| informer.strong_count() > 0);
        let informer = Arc::new(Informer {
            api_version: kind.api_version.clone(),
            has_status: kind.has_status,
            engine: self.engine,
            assess: self.assess.clone(),
            state: Mutex::default(),
            unlabelled: Unlabelled::default(),
            condition: watch::Sender::new(None),
            task: OnceLock::new(),
        });
        let work = run(
            Arc::downgrade(&informer),
            cluster.clone(),
            key.1.clone(),
            self.relist.subscribe(),
        );
        informer
            .task
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(work)));
        informers.insert(key, Arc::downgrade(&informer));
        informer
    }
}

async fn run(
    informer: Weak<Informer>,
    cluster: Cluster,
    query: Query,
    mut relist: watch::Receiver<()>,
) {
    let report = |event| {
        if let Some(informer) = informer.upgrade() {
            informer.take_in(event);
        }
    };
    loop {
        tokio::select! {
            _ = follow(&cluster, &query, &report) => {}
            Ok(()) = relist.changed() => {}
        }
    }
}

pub(crate) struct Informer {
    pub(crate) api_version: String,
    has_status: bool,
    engine: Engine,
    assess: Assess,
    state: Mutex<State>,
    unlabelled: Unlabelled,
    /// `None` until the first list has ended.
    condition: watch::Sender<Option<Result<(), Error>>>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    slots: HashMap<ObjectId, Slot>,
    /// The resource version up to which the watch has told everything.
    position: u64,
    /// Counts the lists.
    round: u64,
    listeners: HashMap<Owner, Weak<Signal>>,
}

struct Slot {
    seen: ObjectSummary,
    version: u64,
    round: u64,
    listed: bool,
    /// Kept from a change until an estate has looked at it, which saves the repair a read.
    unexamined: Option<Box<Object>>,
}

/// Servers that are backed by etcd count their versions. With any other, only the watch is
/// believed.
fn version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

impl Informer {
    pub(crate) fn listen(&self, owner: &Owner, signal: &Arc<Signal>) {
        let State {
            listeners, slots, ..
        } = &mut *self.state.lock();
        if listeners
            .get(owner)
            .is_some_and(|known| known.as_ptr() == Arc::as_ptr(signal))
        {
            return;
        }
        listeners.retain(|_, signal| signal.strong_count() > 0);
        listeners.insert(owner.clone(), Arc::downgrade(signal));
        let marked = slots
            .iter()
            .filter(|(_, slot)| slot.seen.owner.as_ref() == Some(owner));
        signal
            .newly_marked
            .lock()
            .extend(marked.map(|(id, _)| id.clone()));
    }

    /// Waits for the first list to succeed or fail.
    pub(crate) async fn settled(&self) {
        self.condition
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok();
    }

    pub(crate) fn observed(&self, id: &ObjectId) -> ObservedState {
        let condition = self.condition.borrow().clone();
        match condition {
            None => ObservedState::Unknown(Error::Unreachable(format!(
                "the first list of {} has not ended",
                id.group_kind()
            ))),
            Some(Err(error)) => ObservedState::Unknown(error),
            Some(Ok(())) => self
                .state
                .lock()
                .slots
                .get(id)
                .map_or(ObservedState::Absent, |slot| {
                    ObservedState::Present(slot.seen.clone())
                }),
        }
    }

    /// Whether no object of this identity was there without the engine's label, at some time after
    /// `since`. If that takes more than one short list to tell, the answer is no. `namespace` is
    /// the one that the feed follows.
    pub(crate) async fn overlooks_none(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        namespace: &str,
        id: &ObjectId,
        since: Instant,
    ) -> bool {
        let others = format!("{ENGINE_LABEL}!={}", self.engine.label());
        let list = async {
            Box::pin(cluster.few_ids(kind, namespace, &others))
                .await
                .ok()
                .flatten()
        };
        self.unlabelled.lack(id, since, list).await
    }

    /// The object as it was at its last change, if nobody has taken it yet.
    pub(crate) fn take_unexamined(&self, id: &ObjectId) -> Option<Object> {
        self.state
            .lock()
            .slots
            .get_mut(id)?
            .unexamined
            .take()
            .map(|object| *object)
    }

    /// Takes in the answer to a read or write, so that the estate never acts on an older state than
    /// it has seen.
    pub(crate) fn learn(&self, object: &Object) {
        let id = object.id();
        let seen = self.summarise(object);
        let version = version(object.resource_version());
        let mut state = self.state.lock();
        let position = state.position;
        let round = state.round;
        let slot = state.slots.get_mut(&id);
        // A watch can show one version differently: it gives an ExternalName Service a field that
        // no answer has.
        let is_same_version = slot
            .as_ref()
            .is_some_and(|slot| version != 0 && slot.version == version);
        if let Some(slot) = slot
            .as_ref()
            .filter(|slot| is_same_version && slot.seen.fingerprint != seen.fingerprint)
        {
            let slot = Slot {
                seen,
                version,
                round: slot.round,
                listed: slot.listed,
                unexamined: None,
            };
            state.put(id, slot);
        } else if version <= position.max(slot.as_ref().map_or(0, |slot| slot.version)) {
            if let Some(slot) = slot.filter(|slot| slot.seen.fingerprint == seen.fingerprint) {
                slot.unexamined = None;
            }
        } else if object.label(ENGINE_LABEL) == Some(self.engine.label()) {
            state.put(
                id,
                Slot {
                    seen,
                    version,
                    round,
                    listed: false,
                    unexamined: None,
                },
            );
        }
    }

    /// Takes in that the object with this UID is gone.
    pub(crate) fn learn_gone(&self, id: &ObjectId, uid: &str) {
        let mut state = self.state.lock();
        if state.slots.get(id).is_some_and(|slot| slot.seen.uid == uid) {
            state.remove(id);
        }
    }

    fn summarise(&self, object: &Object) -> ObjectSummary {
        ObjectSummary::of(object, self.has_status, &self.assess)
    }

    fn take_in(&self, event: Event) {
        if matches!(event, Event::Gone(_) | Event::Ready(_)) {
            self.unlabelled.outdate();
        }
        match event {
            Event::Listing => {
                let mut state = self.state.lock();
                state.round += 1;
                state.position = 0;
            }
            Event::Listed(object) => self.observe(object, true),
            Event::Changed(object) => self.observe(object, false),
            Event::Gone(object) => {
                let id = object.id();
                let version = version(object.resource_version());
                let last = Run::of(&object, &*self.assess).map(|_| self.summarise(&object));
                let mut state = self.state.lock();
                state.position = version;
                if let Some(last) = last {
                    let mut last = last.after(state.slots.get(&id).map(|slot| &slot.seen));
                    if last.run == Some(Run::Started) {
                        last.run = Some(Run::Interrupted);
                    }
                    state.tell_last_run(&id, last);
                }
                if state
                    .slots
                    .get(&id)
                    .is_some_and(|slot| slot.version <= version)
                {
                    state.remove(&id);
                }
            }
            Event::Ready(position) => {
                self.state.lock().end_list(version(&position));
                self.set_condition(Ok(()));
            }
            Event::Failed(error) => self.set_condition(Err(error)),
        }
    }

    fn observe(&self, object: Object, listed: bool) {
        let id = object.id();
        let seen = self.summarise(&object);
        let version = version(object.resource_version());
        let mut state = self.state.lock();
        let round = state.round;
        if !listed {
            state.position = version;
        }
        let old = state.slots.get(&id);
        // Of one version, the answer to a request is believed before the watch.
        let is_known = |old: &Slot| {
            old.version > version || (old.version == version && version != 0 && !listed)
        };
        if old.is_some_and(|old| old.round == round && is_known(old)) {
            return;
        }
        let is_news = old.is_some_and(|old| {
            old.seen.fingerprint != seen.fingerprint || old.unexamined.is_some()
        });
        let unexamined = (is_news && !listed && seen.owner.is_some()).then(|| Box::new(object));
        state.put(
            id,
            Slot {
                seen,
                version,
                round,
                listed,
                unexamined,
            },
        );
    }

    fn set_condition(&self, condition: Result<(), Error>) {
        if self.condition.send_replace(Some(condition.clone())) != Some(condition) {
            self.state
                .lock()
                .listeners
                .values()
                .filter_map(Weak::upgrade)
                .for_each(|signal| signal.raise([]));
        }
    }
}

impl State {
    fn put(&mut self, id: ObjectId, mut slot: Slot) {
        let old = self.slots.get(&id).map(|old| &old.seen);
        slot.seen = slot.seen.after(old);
        if old.is_none_or(|old| (&old.uid, &old.owner) != (&slot.seen.uid, &slot.seen.owner))
            && let Some(signal) = slot
                .seen
                .owner
                .as_ref()
                .and_then(|owner| self.listeners.get(owner)?.upgrade())
        {
            signal.newly_marked.lock().insert(id.clone());
        }
        if old != Some(&slot.seen) {
            self.tell(&id, old.into_iter().chain([&slot.seen]));
        }
        self.slots.insert(id, slot);
    }

    fn remove(&mut self, id: &ObjectId) {
        if let Some(old) = self.slots.remove(id) {
            self.tell_gone(id, old.seen);
        }
    }

    fn tell_gone(&self, id: &ObjectId, last: ObjectSummary) {
        self.tell(id, [&last]);
        self.tell_last_run(id, last);
    }

    /// Hands the owner the last state of a deleted object, if that says how its run ended.
    fn tell_last_run(&self, id: &ObjectId, last: ObjectSummary) {
        let Some(run) = last.run.filter(|run| *run != Run::Started) else {
            return;
        };
        let Some(signal) = last
            .owner
            .and_then(|owner| self.listeners.get(&owner)?.upgrade())
        else {
            return;
        };
        signal
            .deleted_runs
            .lock()
            .insert(id.clone(), (last.uid, run));
        signal.raise([id.clone()]);
    }

    /// Drops what the list lacked, except what was written after the list's snapshot.
    fn end_list(&mut self, position: u64) {
        self.position = position;
        for (id, slot) in mem::take(&mut self.slots) {
            if slot.round == self.round && (slot.listed || slot.version > position) {
                self.slots.insert(id, slot);
            } else {
                self.tell_gone(&id, slot.seen);
            }
        }
    }

    /// Tells the owners before and after. An object without marks could be anybody's.
    fn tell<'a>(&self, id: &ObjectId, states: impl IntoIterator<Item = &'a ObjectSummary>) {
        for seen in states {
            let listeners = match &seen.owner {
                Some(owner) => self.listeners.get(owner).into_iter().collect(),
                None => Vec::from_iter(self.listeners.values()),
            };
            listeners
                .into_iter()
                .filter_map(Weak::upgrade)
                .for_each(|signal| signal.raise([id.clone()]));
        }
    }
}
