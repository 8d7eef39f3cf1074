//! What the drift task and the sync task tell each other.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use parking_lot::Mutex;
use tandem_manifest::{ObjectId, Problem};
use tandem_sync::{Applier, Target, drift::Drift};
use tokio::{sync::Notify, time::Instant};

use crate::{desired::Desired, rootsync::Notes};

/// A repair often fails once or twice while its namespace is being created again, which is not
/// worth reporting.
pub(super) const FAILURES_REPORTED: u32 = 4;

#[derive(Default)]
pub struct DriftState {
    inner: Mutex<Inner>,
    check_requested: Notify,
}

#[derive(Default)]
struct Inner {
    /// Whether a reconcile has finished since the repository was first polled.
    is_first_sync_done: bool,
    /// The objects that the sync task wants checked.
    requested: BTreeSet<ObjectId>,
    /// New versions that cannot be applied over the live object, and take its place if someone
    /// deletes it.
    replacements: HashMap<ObjectId, Arc<Target>>,
    not_reverted: BTreeMap<ObjectId, Drift>,
    fights: BTreeMap<ObjectId, Fight>,
    failures: BTreeMap<ObjectId, RepairFailure>,
}

/// Another writer keeps changing an object.
pub(super) struct Fight {
    pub advice: String,
    pub ends: Instant,
}

struct RepairFailure {
    /// How many repairs in a row have failed.
    count: u32,
    problem: Problem,
}

impl RepairFailure {
    fn is_reported(&self) -> bool {
        self.count >= FAILURES_REPORTED
    }
}

/// The sync task's side.
impl DriftState {
    /// Requests a check of objects that may have changed with no event, or whose rules have.
    pub fn request_checks(&self, ids: Vec<ObjectId>) {
        self.inner.lock().requested.extend(ids);
        self.check_requested.notify_one();
    }

    /// Requests a check of the drift that was not reverted, since the reason for that may have
    /// ended.
    pub fn recheck_not_reverted(&self) {
        let ids = self.inner.lock().not_reverted.keys().cloned().collect();
        self.request_checks(ids);
    }

    pub fn mark_first_sync_done(&self) {
        self.inner.lock().is_first_sync_done = true;
    }

    /// Has `target` created, rather than the version last applied, if its live object is deleted.
    pub fn add_replacement(&self, target: &Arc<Target>) {
        self.inner
            .lock()
            .replacements
            .insert(target.id.clone(), target.clone());
    }

    /// Drops the replacements that are no longer desired.
    pub fn retain_replacements(&self, desired: &Desired) {
        let replacements = &mut self.inner.lock().replacements;
        replacements.retain(|id, old| desired.find(id).is_some_and(|new| new.is_same_as(old)));
    }

    /// Whether the status lists this object's drift.
    pub fn is_reported(&self, id: &ObjectId) -> bool {
        let inner = self.inner.lock();
        inner
            .failures
            .get(id)
            .is_some_and(RepairFailure::is_reported)
            || inner.not_reverted.contains_key(id)
            || inner.fights.contains_key(id)
    }

    /// The drift that is left in place for now, and the drift that is never reverted.
    pub fn drifted(&self, applier: &Applier) -> Notes {
        let lasting = applier
            .select(|tracked| Some((tracked.id.clone(), tracked.field_report.unreverted_drift()?)));
        let mut drifted = BTreeMap::from_iter(lasting);
        drifted.extend(self.inner.lock().not_reverted.clone());
        drifted
            .into_iter()
            .map(|(id, drift)| (id, drift.to_string()))
            .collect()
    }

    pub fn fights(&self) -> Notes {
        let fights = &self.inner.lock().fights;
        fights
            .iter()
            .map(|(id, fight)| (id.clone(), fight.advice.clone()))
            .collect()
    }

    /// The repairs that keep failing.
    pub fn failures(&self) -> Vec<Problem> {
        let failures = &self.inner.lock().failures;
        failures
            .values()
            .filter(|failure| failure.is_reported())
            .map(|failure| failure.problem.clone())
            .collect()
    }
}

/// The drift task's side.
impl DriftState {
    /// Waits for [`DriftState::request_checks`], and takes the objects. Safe to cancel.
    pub(super) async fn next_requests(&self) -> BTreeSet<ObjectId> {
        self.check_requested.notified().await;
        mem::take(&mut self.inner.lock().requested)
    }

    pub(super) fn is_first_sync_done(&self) -> bool {
        self.inner.lock().is_first_sync_done
    }

    pub(super) fn replacement(&self, id: &ObjectId) -> Option<Arc<Target>> {
        self.inner.lock().replacements.get(id).cloned()
    }

    /// Forgets an object's drift and failed repairs. Returns whether it had any.
    pub(super) fn clear(&self, id: &ObjectId) -> bool {
        let mut inner = self.inner.lock();
        let had_drift = inner.not_reverted.remove(id).is_some();
        let had_failures = inner.failures.remove(id).is_some();
        had_drift || had_failures
    }

    /// Returns whether it differs from the drift recorded before.
    pub(super) fn record_not_reverted(&self, id: &ObjectId, drift: &Drift) -> bool {
        let previous = self
            .inner
            .lock()
            .not_reverted
            .insert(id.clone(), drift.clone());
        previous.as_ref() != Some(drift)
    }

    /// Returns how many repairs in a row have now failed.
    pub(super) fn record_failure(&self, id: &ObjectId, problem: Problem) -> u32 {
        let failures = &mut self.inner.lock().failures;
        let earlier = failures.get(id).map_or(0, |failure| failure.count);
        let count = earlier.saturating_add(1);
        failures.insert(id.clone(), RepairFailure { count, problem });
        count
    }

    /// Returns whether the fight is new.
    pub(super) fn record_fight(&self, id: &ObjectId, fight: Fight) -> bool {
        self.inner.lock().fights.insert(id.clone(), fight).is_none()
    }

    pub(super) fn next_fight_end(&self) -> Option<Instant> {
        self.inner
            .lock()
            .fights
            .values()
            .map(|fight| fight.ends)
            .min()
    }

    /// Returns whether any had ended.
    pub(super) fn remove_ended_fights(&self, now: Instant) -> bool {
        let fights = &mut self.inner.lock().fights;
        let before = fights.len();
        fights.retain(|_, fight| fight.ends > now);
        fights.len() < before
    }
}
