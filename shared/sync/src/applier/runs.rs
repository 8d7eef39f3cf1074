//! Objects with a time to live, which run once for each version of their manifest.
//!
//! Such an object's absence is not drift once it has ended, so the inventory records the state of
//! its run. The watch reports that up to the deletion itself. For one that was deleted while the
//! engine was not watching, the result comes from its Events.

use std::time::Duration;

use tandem_manifest::{Object, ObjectId};
use tokio::time::Instant;

use super::Applier;
use crate::{
    Error, Kind, Target,
    completion::{self, RunState},
    watch::ObservedState,
};

/// When Events that could not be read are requested again.
const RETRY: Duration = Duration::from_secs(5);

impl Applier {
    /// Whether this very manifest has been run, so that it is not applied again even if the object
    /// has been deleted. It needs no [`Applier::watch`].
    pub fn has_run(&self, target: &Target) -> bool {
        self.inventory.with(&target.id, |entry| {
            entry.is_some_and(|entry| entry.has_run(target))
        })
    }

    /// Whether the object has a time to live and has yet to end. A change that it refuses now can
    /// be made once it has.
    pub fn is_running(&self, id: &ObjectId) -> bool {
        self.refresh_run(id) == Some(RunState::Started)
    }

    /// Whether the object had a time to live and has ended.
    pub fn has_ended(&self, id: &ObjectId) -> bool {
        matches!(self.refresh_run(id), Some(RunState::Ended(_)))
    }

    /// Whether the object is an ended run of an earlier manifest. It only waits to be deleted, so
    /// it is replaced: the result must not depend on whether that has happened yet.
    pub(super) fn is_outdated_run(&self, target: &Target) -> bool {
        self.has_ended(&target.id)
            && !self.has_run(target)
            && self
                .inventory_entry(&target.id)
                .is_some_and(|entry| entry.uid.is_some())
    }

    /// Brings the run's state in the inventory up to date, and returns it.
    pub(super) fn refresh_run(&self, id: &ObjectId) -> Option<RunState> {
        if !completion::may_expire(id) {
            return None;
        }
        self.record_run(id);
        self.inventory.with(id, |entry| entry?.run.clone())
    }

    /// Copies the state of one object's run from the watch to the inventory.
    pub(super) fn record_run(&self, id: &ObjectId) {
        // Otherwise an older state could be written over a newer one.
        let _one_at_a_time = self.run_lock.lock();
        let observed = self.observed(id);
        let uid = match self
            .inventory
            .with(id, |entry| entry.map(|entry| entry.uid.clone()))
        {
            Some(Some(uid)) => uid,
            // A quick Job can be deleted before the response to its creation has come.
            Some(None) => return,
            None => {
                self.queue.deleted_runs.lock().remove(id);
                return;
            }
        };
        let deleted = self
            .queue
            .deleted_runs
            .lock()
            .remove(id)
            .filter(|(deleted, _)| *deleted == uid);
        let run = match (deleted, observed) {
            (Some((_, run)), _) => Some(run),
            (None, ObservedState::Present(summary)) if summary.uid == uid => summary.run,
            (None, _) => return,
        };
        self.inventory.update(id, |entry| {
            if entry.uid == Some(uid) {
                entry.run = run;
            }
        });
    }

    pub(super) fn record_runs(&self) {
        self.queue
            .deleted_runs
            .lock()
            .retain(|id, _| self.inventory.contains(id));
        for id in self.ids_that_may_expire() {
            self.record_run(&id);
        }
    }

    /// Records a run from the response to a write, in case the watch never shows the object.
    pub(super) fn record_run_start(&self, live: &Object) {
        if RunState::of(live, |_| None).is_none() {
            return;
        }
        self.inventory.update(&live.id(), |entry| {
            if entry.uid.as_deref() == Some(live.uid()) {
                entry.run.get_or_insert(RunState::Started);
            }
        });
    }

    /// Finds the results of the objects that were deleted while the engine was not watching.
    pub(super) async fn find_missed_results(&self) {
        for id in self.ids_that_may_expire() {
            if self.observed(&id) != ObservedState::Absent || !self.is_running(&id) {
                continue;
            }
            let Some(uid) = self.inventory_entry(&id).and_then(|entry| entry.uid) else {
                continue;
            };
            let Ok(events) = Box::pin(self.events_about(&id, &uid)).await else {
                self.queue.wake_by(Instant::now() + RETRY);
                return;
            };
            self.inventory.update(&id, |entry| {
                if entry.uid == Some(uid) && entry.run == Some(RunState::Started) {
                    entry.run = Some(RunState::from_events(&id, &events));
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

    fn ids_that_may_expire(&self) -> Vec<ObjectId> {
        self.inventory
            .ids(|entry| completion::may_expire(&entry.id))
    }
}
