//! An applier's informers, and the reads that keep them up to date.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use tandem_manifest::{GroupKind, Object, ObjectId};
use tokio::time::timeout;

use super::Applier;
use crate::{
    Error, Kind, Target,
    watch::{Informer, ObservedState},
};

/// A kind whose list takes longer than this is unknown for now, and delays the others no further.
pub(super) const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// A kind, and the namespace in which it is watched.
pub(super) type InformerKey = (GroupKind, String);

impl Applier {
    /// Watches exactly the kinds of `targets` and of the inventory, and waits for their first
    /// lists. It makes no request while those stay the same. A kind that cannot be watched is
    /// [`ObservedState::Unknown`].
    ///
    /// It also finds out what [`Applier::health`] needs, so it is to be called again after each of
    /// [`Applier::changes`].
    pub async fn watch(&self, targets: &[Arc<Target>]) {
        let open =
            self.wanted_informers(targets)
                .into_iter()
                .map(async |(key, (id, api_version))| {
                    (key, self.open_informer(&id, &api_version).await)
                });
        let informers = join_all(open).await.into_iter().collect();
        // An informer that is dropped takes what it has observed along.
        self.record_runs();
        *self.informers.lock() = informers;
        self.find_missed_results().await;
        self.watch_pods().await;
    }

    /// For each informer that is needed, one of its objects and that object's API version.
    fn wanted_informers(
        &self,
        targets: &[Arc<Target>],
    ) -> HashMap<InformerKey, (ObjectId, String)> {
        let mut wanted = HashMap::new();
        let mut last = None;
        let mut want = |id: &ObjectId, api_version: &str| {
            // Neighbours usually share an informer, and this check allocates nothing.
            if last
                .as_ref()
                .is_none_or(|last| !self.share_an_informer(last, id))
            {
                wanted
                    .entry(self.informer_key(id))
                    .or_insert_with(|| (id.clone(), api_version.to_owned()));
                last = Some(id.clone());
            }
        };
        for target in targets {
            want(&target.id, &target.api_version);
        }
        self.inventory.select(|entry| {
            want(&entry.id, &entry.api_version);
            None::<()>
        });
        wanted
    }

    /// Starts or joins the informer for `id`, and waits for its first list.
    async fn open_informer(
        &self,
        id: &ObjectId,
        api_version: &str,
    ) -> Result<Arc<Informer>, Error> {
        let kind = timeout(
            FIRST_LIST_TIMEOUT,
            self.cluster.kind_in_any_version(api_version, &id.kind),
        )
        .await
        .map_err(|_| Error::Unreachable(format!("no answer about {api_version}")))??;
        let informer = self.live.informer(&self.cluster, &kind, id);
        informer.listen(self.owner(), &self.queue);
        timeout(FIRST_LIST_TIMEOUT, informer.wait_for_first_list())
            .await
            .ok();
        Ok(informer)
    }

    /// Waits until watched objects change in a way that matters, and names them. It names none when
    /// a whole kind has become known or unknown, or only time has passed. For one caller at a time;
    /// dropping the future loses nothing.
    pub async fn changes(&self) -> BTreeSet<ObjectId> {
        self.queue.wait().await
    }

    /// What the watches show of an object.
    pub fn observed(&self, id: &ObjectId) -> ObservedState {
        observed_in(&self.informer(id), id)
    }

    fn informer_key(&self, id: &ObjectId) -> InformerKey {
        (id.group_kind(), self.live.scope(id).into())
    }

    pub(super) fn share_an_informer(&self, a: &ObjectId, b: &ObjectId) -> bool {
        a.kind_key() == b.kind_key() && self.live.scope(a) == self.live.scope(b)
    }

    pub(super) fn informer(&self, id: &ObjectId) -> Result<Arc<Informer>, Error> {
        let informer = self.informers.lock().get(&self.informer_key(id)).cloned();
        informer.unwrap_or_else(|| {
            Err(Error::Unreachable(format!(
                "{} is not watched yet",
                id.group_kind()
            )))
        })
    }

    /// Reads an object afresh.
    pub(super) async fn read(&self, kind: &Kind, id: &ObjectId) -> Result<Option<Object>, Error> {
        let before = self.observed(id);
        let live = self.cluster.get(kind, &id.namespace, &id.name).await?;
        match (&live, before) {
            (Some(live), _) => self.record_response(live),
            (None, ObservedState::Present(summary)) => self.record_deletion(id, &summary.uid),
            (None, _) => {}
        }
        Ok(live)
    }

    /// The live object, from the watch if it has just changed.
    pub(super) async fn latest(&self, kind: &Kind, id: &ObjectId) -> Result<Option<Object>, Error> {
        match self.take_watched(kind, id) {
            Some(live) => Ok(Some(live)),
            None => self.read(kind, id).await,
        }
    }

    /// The watch's copy of an object that has just changed. It is handed out once.
    pub(super) fn take_watched(&self, kind: &Kind, id: &ObjectId) -> Option<Object> {
        let informer = self.informer(id).ok()?;
        if informer.api_version != kind.api_version {
            return None;
        }
        informer.take_unexamined(id)
    }

    /// Records the response to a read or write.
    pub(super) fn record_response(&self, object: &Object) {
        self.record_run_start(object);
        if let Ok(informer) = self.informer(&object.id())
            && informer.api_version == object.api_version()
        {
            informer.record_response(object);
        }
    }

    /// Records that the object with this UID has been deleted.
    pub(super) fn record_deletion(&self, id: &ObjectId, uid: &str) {
        if let Ok(informer) = self.informer(id) {
            informer.record_deletion(id, uid);
        }
    }
}

pub(super) fn observed_in(informer: &Result<Arc<Informer>, Error>, id: &ObjectId) -> ObservedState {
    informer.as_ref().map_or_else(
        |error| ObservedState::Unknown(error.clone()),
        |informer| informer.observed(id),
    )
}
