//! Objects with a time to live, which run once for each version of their manifest.
//!
//! Such an object's absence is no drift once it has ended, so the inventory keeps how far it came.
//! The watch tells of that up to the deletion itself. For one that went while nobody watched, its
//! Events are asked.

use std::time::Duration;

use tandem_manifest::{Object, ObjectId};
use tokio::time::Instant;

use super::Applier;
use crate::{
    Error, Kind, Target,
    completion::{self, Run},
    watch::ObservedState,
};

/// When Events that could not be read are asked for again.
const RETRY: Duration = Duration::from_secs(5);

impl Applier {
    /// Whether this very manifest has been run, so that it is not applied again even if the object
    /// is gone. It needs no [`Applier::watch`].
    pub fn has_run(&self, target: &Target) -> bool {
        self.inventory.with(&target.id, |tracked| {
            tracked.is_some_and(|tracked| tracked.has_run(target))
        })
    }

    /// Whether the object has a time to live and has yet to end. A change that it refuses now can
    /// be made once it has.
    pub fn is_running(&self, id: &ObjectId) -> bool {
        self.run(id) == Some(Run::Started)
    }

    /// Whether the object had a time to live and has ended.
    pub fn has_ended(&self, id: &ObjectId) -> bool {
        matches!(self.run(id), Some(Run::Ended(_)))
    }

    /// Whether the object is an ended run of an earlier manifest. It only waits to be deleted, so
    /// it is replaced: the result must not depend on whether that has happened yet.
    pub(super) fn is_outdated_run(&self, target: &Target) -> bool {
        self.has_ended(&target.id)
            && !self.has_run(target)
            && self.tracked(&target.id).is_some_and(|it| it.uid.is_some())
    }

    pub(super) fn run(&self, id: &ObjectId) -> Option<Run> {
        if !completion::may_expire(id) {
            return None;
        }
        self.note_run(id);
        self.inventory.with(id, |tracked| tracked?.run.clone())
    }

    /// Brings one entry's run up to what the watch has told.
    pub(super) fn note_run(&self, id: &ObjectId) {
        // Otherwise an older state could be written over a newer one.
        let _one_at_a_time = self.noting_runs.lock();
        let observed = self.observed(id);
        let uid = match self
            .inventory
            .with(id, |tracked| tracked.map(|tracked| tracked.uid.clone()))
        {
            Some(Some(uid)) => uid,
            // A quick Job can be gone before the answer to its creation has come.
            Some(None) => return,
            None => return drop(self.signal.deleted_runs.lock().remove(id)),
        };
        let deleted = self
            .signal
            .deleted_runs
            .lock()
            .remove(id)
            .filter(|(deleted, _)| *deleted == uid);
        let run = match (deleted, observed) {
            (Some((_, run)), _) => Some(run),
            (None, ObservedState::Present(seen)) if seen.uid == uid => seen.run,
            (None, _) => return,
        };
        self.inventory.update(id, |tracked| {
            if tracked.uid == Some(uid) {
                tracked.run = run;
            }
        });
    }

    pub(super) fn note_runs(&self) {
        self.signal
            .deleted_runs
            .lock()
            .retain(|id, _| self.inventory.with(id, |tracked| tracked.is_some()));
        self.may_expire().iter().for_each(|id| self.note_run(id));
    }

    /// Notes a run from the answer to a write, in case the watch never shows the object.
    pub(super) fn note_start(&self, live: &Object) {
        if Run::of(live, |_| None).is_none() {
            return;
        }
        self.inventory.update(&live.id(), |tracked| {
            if tracked.uid.as_deref() == Some(live.uid()) {
                tracked.run.get_or_insert(Run::Started);
            }
        });
    }

    /// Finds the results of the objects that went while nobody watched.
    pub(super) async fn find_missed_results(&self) {
        for id in self.may_expire() {
            if self.observed(&id) != ObservedState::Absent || !self.is_running(&id) {
                continue;
            }
            let Some(uid) = self.tracked(&id).and_then(|tracked| tracked.uid) else {
                continue;
            };
            let Ok(events) = Box::pin(self.events_about(&id, &uid)).await else {
                return self.signal.raise_by(Instant::now() + RETRY);
            };
            self.inventory.update(&id, |tracked| {
                if tracked.uid == Some(uid) && tracked.run == Some(Run::Started) {
                    tracked.run = Some(Run::from_events(&id, &events));
                }
            });
        }
    }

    /// An account that may not read Events sees none.
    async fn events_about(&self, id: &ObjectId, uid: &str) -> Result<Vec<Object>, Error> {
        let kind = Kind::namespaced("v1", "Event", "events");
        let selector = format!("involvedObject.uid={uid}");
        let mut events = Vec::new();
        let each = |event| events.push(event);
        match self
            .cluster
            .list_each(&kind, &id.namespace, &[("fieldSelector", &selector)], each)
            .await
        {
            Err(error) if error.status() != Some(403) => Err(error),
            _ => Ok(events),
        }
    }

    fn may_expire(&self) -> Vec<ObjectId> {
        self.inventory
            .select(|tracked| completion::may_expire(&tracked.id).then(|| tracked.id.clone()))
    }
}
