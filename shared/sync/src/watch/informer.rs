//! One watch on the managed objects of one kind, and what it knows about them.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Instant,
};

use parking_lot::Mutex;
use tandem_manifest::{
    Object, ObjectId, Owner,
    ownership::{ENGINE_LABEL, Engine},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Assess, ChangeQueue, ObjectSummary, WatchEvent, WatchQuery, WatchState,
    cache::{Cache, Source, parse_version},
    follow,
    unlabelled::Unlabelled,
};
use crate::{Cluster, Error, Kind, completion::RunState};

/// What the watches show of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObservedState {
    /// Its kind cannot be watched just now.
    Unknown(Error),
    /// It does not exist, or lacks the engine's label.
    Absent,
    /// It exists.
    Present(ObjectSummary),
}

pub(crate) struct Informer {
    pub(crate) api_version: String,
    has_status: bool,
    engine: Engine,
    assess: Assess,
    cache: Mutex<Cache>,
    unlabelled: Unlabelled,
    state: watch::Sender<WatchState>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

impl Informer {
    /// Watches until dropped, and lists again each time that `relist` changes.
    pub(super) fn start(
        cluster: &Cluster,
        kind: &Kind,
        query: WatchQuery,
        engine: Engine,
        assess: Assess,
        relist: watch::Receiver<()>,
    ) -> Arc<Self> {
        let informer = Arc::new(Self {
            api_version: kind.api_version.clone(),
            has_status: kind.has_status,
            engine,
            assess,
            cache: Mutex::default(),
            unlabelled: Unlabelled::default(),
            state: watch::Sender::new(WatchState::Starting),
            task: OnceLock::new(),
        });
        let work = run(Arc::downgrade(&informer), cluster.clone(), query, relist);
        informer
            .task
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(work)));
        informer
    }

    /// Sends the changes of `owner`'s objects to `queue`.
    pub(crate) fn listen(&self, owner: &Owner, queue: &Arc<ChangeQueue>) {
        self.cache.lock().listen(owner, queue);
    }

    /// Waits for the first list to succeed or fail.
    pub(crate) async fn wait_for_first_list(&self) {
        self.state
            .subscribe()
            .wait_for(|state| *state != WatchState::Starting)
            .await
            .ok();
    }

    pub(crate) fn observed(&self, id: &ObjectId) -> ObservedState {
        let state = self.state.borrow().clone();
        match state {
            WatchState::Starting => ObservedState::Unknown(Error::Unreachable(format!(
                "the first list of {} has not ended",
                id.group_kind()
            ))),
            WatchState::Failed(error) => ObservedState::Unknown(error),
            WatchState::Current => match self.cache.lock().summary(id) {
                Some(summary) => ObservedState::Present(summary.clone()),
                None => ObservedState::Absent,
            },
        }
    }

    /// Returns true if, at some time after `since`, no object of this identity existed without the
    /// engine's label. It may make one short list, and returns false if that is not enough.
    /// `namespace` is the one that the informer watches.
    pub(crate) async fn confirm_no_unlabelled(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        namespace: &str,
        id: &ObjectId,
        since: Instant,
    ) -> bool {
        let others = format!("{ENGINE_LABEL}!={}", self.engine.label());
        let list = async {
            Box::pin(cluster.list_ids_if_few(kind, namespace, &others))
                .await
                .ok()
                .flatten()
        };
        self.unlabelled.confirm_absent(id, since, list).await
    }

    /// The object as it was at its last change, if nobody has taken it yet.
    pub(crate) fn take_unexamined(&self, id: &ObjectId) -> Option<Object> {
        self.cache.lock().take_unexamined(id)
    }

    /// Records the response to a read or write, so that the applier never acts on an older state
    /// than it has seen.
    pub(crate) fn record_response(&self, object: &Object) {
        let summary = self.summarise(object);
        let has_engine_label = object.label(ENGINE_LABEL) == Some(self.engine.label());
        self.cache
            .lock()
            .record_response(object, summary, has_engine_label);
    }

    /// Records that the object with this UID has been deleted.
    pub(crate) fn record_deletion(&self, id: &ObjectId, uid: &str) {
        let mut cache = self.cache.lock();
        if cache.summary(id).is_some_and(|summary| summary.uid == uid) {
            cache.remove(id);
        }
    }

    fn summarise(&self, object: &Object) -> ObjectSummary {
        ObjectSummary::of(object, self.has_status, &self.assess)
    }

    fn handle(&self, event: WatchEvent) {
        match event {
            WatchEvent::Listing => self.cache.lock().begin_list(),
            WatchEvent::Listed(object) => self.observe(object, Source::List),
            WatchEvent::Changed(object) => self.observe(object, Source::Change),
            WatchEvent::Deleted(object) => {
                self.unlabelled.invalidate();
                let last_run =
                    RunState::of(&object, &*self.assess).map(|_| self.summarise(&object));
                self.cache.lock().observe_deletion(&object, last_run);
            }
            WatchEvent::Ready(position) => {
                self.unlabelled.invalidate();
                self.cache.lock().end_list(parse_version(&position));
                self.set_state(WatchState::Current);
            }
            WatchEvent::Failed(error) => self.set_state(WatchState::Failed(error)),
        }
    }

    fn observe(&self, object: Object, source: Source) {
        let summary = self.summarise(&object);
        self.cache.lock().observe(object, summary, source);
    }

    fn set_state(&self, state: WatchState) {
        let before = self.state.send_replace(state.clone());
        if before != state {
            self.cache.lock().wake_all();
        }
    }
}

async fn run(
    informer: Weak<Informer>,
    cluster: Cluster,
    query: WatchQuery,
    mut relist: watch::Receiver<()>,
) {
    let report = |event| {
        if let Some(informer) = informer.upgrade() {
            informer.handle(event);
        }
    };
    loop {
        tokio::select! {
            _ = follow(&cluster, &query, &report) => {}
            Ok(()) = relist.changed() => {}
        }
    }
}
