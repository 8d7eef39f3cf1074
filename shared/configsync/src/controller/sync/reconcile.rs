//! The steps of one reconcile: plan, apply, decide on deletions, prune.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;
use tandem_manifest::{GroupKind, ObjectId, Problem, code};
use tandem_prune::{Request, Verdict};
use tandem_sync::{
    Error, Need, Patch, Plan,
    applier::{PrunePlan, PrunePurpose},
    watch::ObservedState,
};

use super::{
    releases::run_of,
    retries::{Retries, Wait},
};
use crate::{
    controller::{deletion, drift, status::StatusPublisher, worker::Worker},
    desired::Desired,
    rootsync::{APPROVED, Settings},
};

/// One reconcile in progress. Its steps are in `apply.rs`, `releases/` and `prune.rs`.
pub struct Reconcile<'a> {
    pub worker: &'a Worker,
    pub settings: &'a Settings,
    pub status: &'a StatusPublisher,
    pub desired: &'a Desired,
    pub commit: &'a Arc<str>,
    /// Why each of [`Desired::unknown_kinds`] is unknown.
    pub discovery_errors: &'a BTreeMap<GroupKind, Error>,
    pub retries: &'a mut Retries,
    pub outcome: Outcome,
}

/// What a reconcile did, and what it could not finish. Each object comes with a message for the
/// status.
#[derive(Default)]
pub struct Outcome {
    pub problems: Vec<Problem>,
    pub waiting: Vec<(ObjectId, String)>,
    /// Whether all that waits comes after other RootSyncs.
    pub waits_for_rootsyncs: bool,
    pub terminating: Vec<(ObjectId, String)>,
    /// What has left Git, and stays managed because an Application uses it.
    pub retained: Vec<(ObjectId, String)>,
    /// The deletions that need approval.
    pub held: Option<Request>,
    /// Whether it changed anything, so that what waits may now proceed.
    pub made_progress: bool,
    /// Whether an object has changed, and the drift task has yet to repair or report it.
    pub awaits_repair: bool,
}

/// Starts the watches that `desired` needs, and compares it with the inventory and the live
/// objects. Hands the objects that may have drifted to the drift task.
pub async fn plan(worker: &Worker, settings: &Settings, desired: &Desired) -> Plan {
    let applier = &worker.applier;
    applier.tolerate(settings.config.drift.tolerance(&desired.targets));
    applier.watch(&desired.targets).await;
    // An object that appears later in this reconcile causes another.
    for target in &desired.targets {
        applier.wake_at_status_timeout(&target.id);
    }
    let is_declared = |id: &ObjectId| {
        desired.find(id).is_some()
            || worker
                .controller
                .workers
                .is_declared_by_other(worker.name(), id)
    };
    let namespaces = || worker.namespaces(settings);
    applier.record_untracked(namespaces, is_declared).await;

    let plan = applier.plan(&desired.targets);
    let count_applied = || {
        desired
            .targets
            .iter()
            .filter(|target| applier.manages(&target.id))
            .count()
    };
    // A hook stays in the inventory though it is never desired, so it has not been removed.
    let mut removed = plan.prune_candidates.clone();
    removed.retain(|entry| run_of(entry).is_none() && !desired.has_hook(&entry.id));
    applier.record_removals(&removed, count_applied);
    let changed = plan.steps.iter().map(|(target, _)| &target.id);
    worker
        .drift
        .request_checks(changed.filter(|id| applier.manages(id)).cloned().collect());
    worker.drift.retain_replacements(desired);
    plan
}

/// See [`Outcome::awaits_repair`].
pub fn awaits_repair(worker: &Worker, plan: &Plan) -> bool {
    plan.steps.iter().any(|(target, need)| {
        drift::is_left_to_repair(worker, &target.id, need) && !worker.drift.is_reported(&target.id)
    })
}

impl Reconcile<'_> {
    /// Applies and prunes. Does neither unless the new objects could first be recorded in the
    /// inventory, so that a crash orphans nothing.
    pub async fn execute(mut self, mut plan: Plan) -> Outcome {
        let held = self.begin_releases().await;
        plan.steps
            .retain(|(target, need)| !self.waits_for_hooks(&held, target, need));
        let mut new = Vec::new();
        for (target, need) in &plan.steps {
            // An intent for an object that the account may not read could never be pruned.
            let is_forbidden = || {
                let observed = self.worker.applier.observed(&target.id);
                matches!(observed, ObservedState::Unknown(error) if error.status() == Some(403))
            };
            if *need == Need::Create
                && !self.desired.has_unknown_kind(&target.id)
                && !is_forbidden()
            {
                new.push(target);
            }
        }
        let recorded = self.worker.applier.intend(new).await;
        if recorded.is_ok() {
            self.apply(&plan.steps).await;
            self.advance_releases().await;
        }
        let candidates = self.without_release_objects(&held, plan.prune_candidates);
        let verdicts = self.plan_deletions(candidates, PrunePurpose::Delete).await;
        self.remove_used_approval(&verdicts).await;
        match recorded {
            Ok(()) => self.prune(verdicts).await,
            Err(error) => self.outcome.problems.push(error.problem()),
        }
        let mut waiting = self.outcome.waiting.iter();
        self.outcome.waits_for_rootsyncs =
            waiting.all(|(id, _)| self.desired.follows_a_rootsync(id));
        self.outcome
    }

    /// During a pause: lists what would be applied, pruned or released as waiting.
    pub async fn report_pending(mut self, plan: Plan) -> Outcome {
        self.report_pending_releases();
        let candidates = self.without_release_objects(&Default::default(), plan.prune_candidates);
        let verdicts = self.plan_deletions(candidates, PrunePurpose::Report).await;
        self.remove_used_approval(&verdicts).await;
        let mut pending = Vec::new();
        for (target, need) in &plan.steps {
            if matches!(need, Need::Create | Need::Update) {
                pending.push(target.id.clone());
            }
        }
        for candidate in verdicts.candidates {
            let is_pending = match &candidate.verdict {
                Verdict::Delete(_) => !candidate.entry.deleting,
                Verdict::Retain(reason) => deletion::releases(reason),
                Verdict::Wait(_) | Verdict::NeedsApproval(_) => false,
            };
            if is_pending {
                pending.push(candidate.entry.id);
            }
        }
        for id in pending {
            self.outcome
                .waiting
                .push((id, "waits for the pause to end".into()));
        }
        self.outcome
    }

    /// Reports that an object waits, and also an error once that has outlasted
    /// `reconcileTimeout`. `reason` completes "it waits for".
    pub(super) fn report_waiting(&mut self, id: &ObjectId, reason: &str) {
        let timeout = self.settings.config.reconcile_timeout;
        if self.retries.record_wait(id, timeout) == Wait::TimedOut {
            let message = format!("it has waited over {} s for {reason}", timeout.as_secs());
            let problem = Problem::new(code::WAITED_TOO_LONG, message).on(id.clone());
            self.outcome.problems.push(problem);
        }
        self.outcome
            .waiting
            .push((id.clone(), format!("waits for {reason}")));
    }

    /// An approval that stayed would cover the same objects if they left Git again.
    async fn remove_used_approval(&mut self, verdicts: &PrunePlan) {
        let approval = &self.settings.requests.approved;
        if approval.is_empty() || !verdicts.is_complete() {
            return;
        }
        if let Err(error) = remove_approval(self.worker, approval).await {
            self.outcome.problems.push(error.problem());
        }
    }
}

/// Stores what the approval grants, and then removes its annotation.
async fn remove_approval(worker: &Worker, approval: &str) -> Result<(), Error> {
    worker.applier.save().await?;
    worker.reporter.approval_used().await;
    let path = format!("/metadata/annotations/{}", APPROVED.replace('/', "~1"));
    let patch = json!([
        {"op": "test", "path": path, "value": approval},
        {"op": "remove", "path": path},
    ]);
    match worker.patch_rootsync(Patch::Json(&patch)).await {
        // The test failed: it has been removed or replaced already.
        Err(error) if error.status() == Some(422) => Ok(()),
        result => result,
    }
}
