//! Objects with a time to live, which run once for each version of their manifest.
//!
//! Such an object's absence is not drift once it has ended, so the inventory records the state of
//! its run. The watch reports that up to the deletion itself. For one that was deleted while the
//! engine was not watching, the result comes from its Events.
//!
//! The queries here combine the inventory with what the watch has reported since, and change
//! neither. [`Applier::record_run`] copies that to the inventory: before the watches are replaced,
//! before an object is planned, compared or written, and before each save.

use std::time::Duration;

use tandem_manifest::{Object, ObjectId};
use tokio::time::Instant;

use super::Applier;
use crate::{
    Error, InventoryEntry, Kind, Target,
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
        self.current_run(id) == Some(RunState::Started)
    }

    /// Whether the object had a time to live and has ended.
    pub fn has_ended(&self, id: &ObjectId) -> bool {
        matches!(self.current_run(id), Some(RunState::Ended(_)))
    }

    /// Whether the object is an ended run of an earlier manifest. It only waits to be deleted, so
    /// it is replaced: the result must not depend on whether that has happened yet.
    pub(super) fn is_outdated_run(&self, target: &Target) -> bool {
        self.with_current_entry(&target.id, |entry| {
            entry.is_some_and(|entry| {
                matches!(entry.run, Some(RunState::Ended(_)))
                    && !entry.has_run(target)
                    && entry.uid.is_some()
            })
        })
    }

    /// The latest known state of an object's run, whether or not the inventory has it yet.
    pub(super) fn current_run(&self, id: &ObjectId) -> Option<RunState> {
        if !completion::may_expire(id) {
            return None;
        }
        self.with_current_entry(id, |entry| entry?.run.clone())
    }

    /// Reads an object's inventory entry as it would be after [`Applier::record_run`].
    pub(super) fn with_current_entry<T>(
        &self,
        id: &ObjectId,
        read: impl FnOnce(Option<&InventoryEntry>) -> T,
    ) -> T {
        if !completion::may_expire(id) {
            return self.inventory.with(id, read);
        }
        // Otherwise a result that is being recorded could be found in neither place.
        let _not_while_recording = self.run_lock.lock();
        let observed = self.observed(id);
        let deleted = self.queue.deleted_runs.lock().get(id).cloned();
        let mut entry = self.inventory_entry(id);
        if let Some(entry) = &mut entry {
            entry.run = latest_run(entry, deleted, observed);
        }
        read(entry.as_ref())
    }

    /// Copies the state of an object's run from the watch to the inventory, if it can have one.
    pub(super) fn record_run(&self, id: &ObjectId) {
        if !completion::may_expire(id) {
            return;
        }
        // Otherwise an older state could be written over a newer one.
        let _one_at_a_time = self.run_lock.lock();
        let observed = self.observed(id);
        // A quick Job can be deleted before the response to its creation has come, so its result
        // is kept until the entry has a UID.
        let is_intent =
            |entry: Option<&InventoryEntry>| entry.is_some_and(|entry| entry.uid.is_none());
        if self.inventory.with(id, is_intent) {
            return;
        }
        let deleted = self.queue.deleted_runs.lock().remove(id);
        self.inventory.update(id, |entry| {
            entry.run = latest_run(entry, deleted, observed);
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

/// The state of the run that `entry` is about. `deleted` is the UID and last state of an object of
/// that name whose deletion the watch has reported. The watch counts only for the entry's own UID.
fn latest_run(
    entry: &InventoryEntry,
    deleted: Option<(String, RunState)>,
    observed: ObservedState,
) -> Option<RunState> {
    let is_own = |uid: &String| entry.uid.as_ref() == Some(uid);
    match (deleted, observed) {
        (Some((uid, run)), _) if is_own(&uid) => Some(run),
        (_, ObservedState::Present(summary)) if is_own(&summary.uid) => summary.run,
        _ => entry.run.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tandem_manifest::Origin;

    use super::*;
    use crate::{
        health::Status,
        watch::{Assess, ObjectSummary},
    };

    #[test]
    fn the_watch_outranks_the_inventory_only_for_the_same_object() {
        let job = |uid: &str| {
            Object(json!({
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": "migrate", "uid": uid},
                "spec": {"ttlSecondsAfterFinished": 0},
                "status": {"conditions": [{"type": "Complete", "status": "True"}]},
            }))
        };
        let assess: Assess = Arc::new(|_| None);
        let completed = |uid| ObservedState::Present(ObjectSummary::of(&job(uid), true, &assess));
        let interrupted = |uid: &str| Some((uid.to_owned(), RunState::Interrupted));
        let ended = RunState::Ended(Status::Healthy.into());
        let unknown = ObservedState::Unknown(Error::Terminating);
        let target = Arc::new(Target::of_marked(&job("1"), Origin::default()));
        for (uid, deleted, observed, expected) in [
            (Some("1"), None, completed("1"), ended.clone()),
            (Some("1"), interrupted("0"), completed("1"), ended),
            (
                Some("1"),
                interrupted("1"),
                completed("2"),
                RunState::Interrupted,
            ),
            (
                Some("1"),
                interrupted("0"),
                completed("2"),
                RunState::Started,
            ),
            (Some("1"), None, ObservedState::Absent, RunState::Started),
            (Some("1"), None, unknown, RunState::Started),
            (None, interrupted("1"), completed("1"), RunState::Started),
        ] {
            let entry = InventoryEntry {
                uid: uid.map(Into::into),
                run: Some(RunState::Started),
                ..InventoryEntry::intent(&target)
            };
            let case = format!("{uid:?} {deleted:?} {observed:?}");
            assert_eq!(
                latest_run(&entry, deleted, observed),
                Some(expected),
                "{case}"
            );
        }
    }
}
