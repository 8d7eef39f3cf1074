//! What the drift task and the sync task tell each other.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{
    Applier, Target, backoff,
    drift::Drift,
    repair::{Remediator, RetryPolicy},
};
use tokio::sync::Notify;

use crate::{
    desired::{Desired, release::release_of},
    rootsync::{Notes, ReleaseStage, ReleaseStatus},
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const RETRY: RetryPolicy = RetryPolicy {
    delay: |earlier_failures| backoff(earlier_failures, FIRST_RETRY, LONGEST_RETRY),
    // A repair often fails once or twice while its namespace is being created again, which is not
    // worth reporting.
    reported_after: 4,
};

pub struct DriftState {
    remediator: Mutex<Remediator>,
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
    /// The releases whose first hooks are running.
    left_to_hooks: BTreeSet<String>,
}

impl Default for DriftState {
    fn default() -> Self {
        Self {
            remediator: Mutex::new(Remediator::new(RETRY)),
            inner: Mutex::default(),
            check_requested: Notify::new(),
        }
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
        let ids = self.remediator().not_reverted().keys().cloned().collect();
        self.request_checks(ids);
    }

    /// Has drift only reported in the releases whose first hooks are running. Those often prepare
    /// the old objects, as by updating a CRD or stopping a workload, which must not be undone.
    pub fn leave_to_hooks(&self, releases: &[ReleaseStatus]) {
        let running = releases
            .iter()
            .filter(|release| release.stage == ReleaseStage::PreHooks && release.failure.is_none());
        self.inner.lock().left_to_hooks = running.map(|release| release.name.clone()).collect();
    }

    /// Whether an object belongs to one of those releases.
    pub(super) fn is_left_to_hooks(&self, target: &Target) -> bool {
        release_of(target).is_some_and(|name| self.inner.lock().left_to_hooks.contains(name))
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
        self.remediator().is_reported(id)
    }

    /// The drift that is left in place for now, and the drift that is never reverted.
    pub fn drifted(&self, applier: &Applier) -> Notes {
        let lasting = applier
            .select(|tracked| Some((tracked.id.clone(), tracked.field_report.unreverted_drift()?)));
        let mut drifted = BTreeMap::from_iter(lasting);
        drifted.extend(self.remediator().not_reverted().clone());
        drifted
            .into_iter()
            .map(|(id, drift)| (id, drift.to_string()))
            .collect()
    }

    pub fn fights(&self) -> Notes {
        self.remediator()
            .fights()
            .map(|(target, drift)| (target.id.clone(), fight_advice(&target.id, drift)))
            .collect()
    }

    /// The repairs that keep failing.
    pub fn failures(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (target, error) in self.remediator().failures() {
            let mut problem = error.problem().on(target.id.clone());
            problem.message = format!("cannot revert a change: {}", problem.message);
            problems.push(problem);
        }
        problems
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

    pub(super) fn remediator(&self) -> MutexGuard<'_, Remediator> {
        self.remediator.lock()
    }
}

/// Names the other writer, and the tolerance that would end the fight.
pub(super) fn fight_advice(id: &ObjectId, drift: &Drift) -> String {
    if drift.deleted {
        return format!(
            "it keeps being deleted; stop whatever deletes it, or remove it from Git [{}]",
            code::FIGHT
        );
    }
    let mut rule = json!({"kind": id.kind, "name": id.name, "paths": drift.fields});
    if !id.namespace.is_empty() {
        rule["namespace"] = id.namespace.as_str().into();
    }
    format!(
        "{drift}, again and again; to allow that, add to spec.drift.tolerate: {rule} [{}]",
        code::FIGHT
    )
}
