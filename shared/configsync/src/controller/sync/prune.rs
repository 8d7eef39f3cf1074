//! The half of a reconcile that removes what has left Git: in the opposite order to applying, and
//! each object after what depends on it. The deletion planner decides what may be deleted.

use std::{cmp::Reverse, collections::HashMap};

use futures::{StreamExt, stream};
use tandem_manifest::ObjectId;
use tandem_prune::{Permit, Reason, Verdict};
use tandem_sync::{
    Error, InventoryEntry, Propagation,
    applier::{PruneCandidate, PrunePlan, PrunePurpose, Pruned},
    drift,
    watch::ObservedState,
};
use tracing::warn;

use super::{
    CONCURRENCY, Reconcile,
    retries::{Operation, Wait},
};
use crate::{
    controller::deletion::{self, RBAC, Rules},
    desired::order::Tier,
};

/// A kind that stays unserved for this many tries, about ten minutes, has been removed for good,
/// and its objects with it.
const UNSERVED_TRIES: u32 = 70;
const TENANT_ENGINE: &str = "engine-tenant";

/// An object that the planner has permitted to delete.
struct Deletion {
    tracked: InventoryEntry,
    permit: Permit,
}

impl Deletion {
    fn tier(&self) -> Tier {
        Tier::of(&self.tracked.id)
    }
}

/// What deletions must wait for. It grows as the tiers are pruned.
struct Blockers {
    /// For each object, the objects to be deleted that depend on it.
    dependants: HashMap<ObjectId, Vec<ObjectId>>,
    deletes_tenant_engine: bool,
    /// The first custom resource that waits for its finalizers. Those need its operator, so it
    /// blocks every tier that is pruned later.
    finalizing: Option<ObjectId>,
    /// The first object whose deletion was put off. It blocks Namespaces and CRDs.
    postponed: Option<ObjectId>,
}

impl Blockers {
    fn new(deletions: &[Deletion]) -> Self {
        let mut dependants = HashMap::<_, Vec<_>>::new();
        let mut deletes_tenant_engine = false;
        for Deletion { tracked, .. } in deletions {
            let id = &tracked.id;
            for needed in deletion::dependencies(tracked.target.as_deref()) {
                dependants.entry(needed).or_default().push(id.clone());
            }
            if id.kind_key() == ("apps", "Deployment") && id.name == TENANT_ENGINE {
                deletes_tenant_engine = true;
            }
        }
        Self {
            dependants,
            deletes_tenant_engine,
            finalizing: None,
            postponed: None,
        }
    }

    /// The object of an earlier tier that all of `tier` must wait for.
    fn of_tier(&self, tier: Tier) -> Option<ObjectId> {
        if self.finalizing.is_none() && tier == Tier::Foundation {
            self.postponed.clone()
        } else {
            self.finalizing.clone()
        }
    }

    /// Whether later tiers wait for a terminating object. An Application that depends on its
    /// project has said what must wait for it, apart from the engine that serves it.
    fn blocks_later_tiers(&self, terminating: &InventoryEntry) -> bool {
        let dependencies = deletion::dependencies(terminating.target.as_deref());
        let depends_on_project = dependencies.iter().any(|id| id.kind == "AppProject");
        Tier::of(&terminating.id) >= Tier::Custom
            && (self.deletes_tenant_engine || !depends_on_project)
    }
}

impl Reconcile<'_> {
    /// Gets the planner's verdict on each prune candidate, stores the holds, and reports what is
    /// not deleted.
    pub async fn plan_deletions(
        &mut self,
        candidates: Vec<InventoryEntry>,
        purpose: PrunePurpose,
    ) -> PrunePlan {
        let worker = self.worker;
        let mut ids = Vec::new();
        for tracked in candidates {
            match worker.applier.observed(&tracked.id) {
                ObservedState::Unknown(error @ Error::UnknownKind { .. }) => {
                    self.handle_unserved_kind(&tracked, &error);
                }
                _ => ids.push(tracked.id),
            }
        }
        let workers = &worker.controller.workers;
        let rules = Rules {
            protected: &worker.protected,
            desired: if self.settings.is_deleting() {
                None
            } else {
                Some(self.desired)
            },
            others: workers.desired_by_others(worker.name()),
            tracked_by_starting: workers.tracked_by_starting(worker, &ids).await,
        };
        let approval = &self.settings.requests.approved;
        let verdicts = worker
            .applier
            .plan_prune(&ids, &rules, approval, purpose)
            .await;
        worker.applier.record_holds(&verdicts);
        for candidate in &verdicts.candidates {
            self.record_verdict(candidate);
        }
        self.outcome.held = verdicts.request.clone();
        verdicts
    }

    /// An entry whose kind the cluster lacks is kept for a while, in case the kind comes back.
    fn handle_unserved_kind(&mut self, tracked: &InventoryEntry, error: &Error) {
        let id = &tracked.id;
        let mut is_given_up = false;
        if self
            .retries
            .carry_over_backoff(id, &Operation::Remove)
            .is_none()
        {
            let tries = self.retries.record_failure(id, Operation::Remove, error);
            is_given_up = tries >= UNSERVED_TRIES;
        }
        if is_given_up || !tracked.was_applied() {
            self.worker.applier.forget(id);
        } else {
            let message = "its kind is no longer served".into();
            self.outcome.terminating.push((id.clone(), message));
        }
    }

    /// Acts on the verdicts that need no write to the object.
    fn record_verdict(&mut self, candidate: &PruneCandidate) {
        let applier = &self.worker.applier;
        let InventoryEntry {
            id,
            prune_state: removal,
            ..
        } = &candidate.entry;
        match &candidate.verdict {
            Verdict::Wait(reason) => match &candidate.error {
                Some(error) => self.report_error(id, error),
                None => self.report_waiting(id, &format!("its deletion to be decided: {reason}")),
            },
            // Drift repair still covers an object whose deletion is held, and restores it.
            Verdict::Retain(Reason::NotOurs)
                if removal.held.is_some() && applier.enforced(id).is_some() => {}
            // Its ownership markers stay until the other RootSync writes its own, so the guard
            // never stops protecting it.
            Verdict::Retain(Reason::NotOurs | Reason::DeclaredBy(_)) => applier.forget(id),
            Verdict::Retain(reason) if !deletion::releases(reason) => {
                self.outcome.retained.push((id.clone(), reason.to_string()));
            }
            Verdict::Retain(_) | Verdict::NeedsApproval(_) | Verdict::Delete(_) => {}
        }
    }

    /// Releases and deletes objects as the planner has decided.
    pub async fn prune(&mut self, verdicts: PrunePlan) {
        let mut to_release = Vec::new();
        let mut deletions = Vec::new();
        for PruneCandidate {
            entry: tracked,
            verdict,
            ..
        } in verdicts.candidates
        {
            match verdict {
                Verdict::Delete(permit) => deletions.push(Deletion { tracked, permit }),
                Verdict::Retain(Reason::InUseBy(..)) if self.settings.is_deleting() => {
                    to_release.push(tracked.id);
                }
                Verdict::Retain(reason) if deletion::releases(&reason) => {
                    to_release.push(tracked.id)
                }
                _ => {}
            }
        }
        self.release(to_release).await;
        deletions.sort_by_key(|deletion| Reverse(deletion.tier()));
        let mut blockers = Blockers::new(&deletions);
        for tier in deletions.chunk_by(|a, b| a.tier() == b.tier()) {
            self.prune_tier(tier, &mut blockers).await;
        }
    }

    async fn prune_tier(&mut self, tier: &[Deletion], blockers: &mut Blockers) {
        let applier = &self.worker.applier;
        let tier_blocker = blockers.of_tier(tier[0].tier());
        let mut requests = Vec::new();
        for Deletion { tracked, permit } in tier {
            let id = &tracked.id;
            if let Some(reason) = self.reason_to_postpone(tracked, blockers, tier_blocker.as_ref())
            {
                self.report_waiting(id, &reason);
                blockers.postponed.get_or_insert_with(|| id.clone());
            } else if let Some(error) = self.retries.carry_over_backoff(id, &Operation::Remove) {
                self.report_error(id, &error);
            } else {
                requests.push(async move {
                    (
                        tracked,
                        applier.prune(permit, Propagation::Background).await,
                    )
                });
            }
        }
        let mut results: Vec<_> = stream::iter(requests)
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await;
        results.sort_by_key(|(tracked, _)| &tracked.id);
        for (tracked, result) in results {
            match result {
                Ok(pruned) => self.record_pruned(tracked, pruned, blockers),
                Err(error) => self.record_failed_removal(&tracked.id, &error),
            }
        }
    }

    /// The text completes "it waits for".
    fn reason_to_postpone(
        &self,
        tracked: &InventoryEntry,
        blockers: &Blockers,
        tier_blocker: Option<&ObjectId>,
    ) -> Option<String> {
        if tracked.deleting {
            return None;
        }
        let mut dependants = blockers.dependants.get(&tracked.id).into_iter().flatten();
        let dependant = dependants.find(|id| self.worker.applier.inventory_entry(id).is_some());
        if let Some(other) = dependant.or(tier_blocker) {
            return Some(format!("{other} to be deleted first"));
        }
        let replacement = self.failed_replacement(&tracked.id)?;
        Some(format!(
            "{replacement}, which may replace it, to be applied"
        ))
    }

    /// A new policy of the same kind and namespace that could not be applied. A policy that was
    /// renamed in a commit with a typo must not leave its namespace without one.
    fn failed_replacement(&self, id: &ObjectId) -> Option<&ObjectId> {
        if !drift::is_policy(id) || id.group == RBAC {
            return None;
        }
        let mut failed = self
            .outcome
            .problems
            .iter()
            .filter_map(|problem| problem.object.as_deref());
        failed.find(|other| {
            other.kind_key() == id.kind_key()
                && other.namespace == id.namespace
                && self.desired.find(other).is_some()
                && !self.worker.applier.manages(other)
        })
    }

    fn record_pruned(&mut self, tracked: &InventoryEntry, pruned: Pruned, blockers: &mut Blockers) {
        let id = &tracked.id;
        if matches!(pruned, Pruned::Deleted | Pruned::Deleting) && !tracked.deleting {
            self.worker.reporter.changed(id, "pruned");
        }
        match pruned {
            Pruned::Deleted => self.outcome.made_progress = true,
            Pruned::Changed => {
                self.outcome.made_progress = true;
                blockers.postponed.get_or_insert_with(|| id.clone());
            }
            Pruned::Deleting => {
                if blockers.blocks_later_tiers(tracked) {
                    let timeout = self.settings.config.reconcile_timeout;
                    if self.retries.record_wait(id, timeout) == Wait::InTime {
                        blockers.finalizing.get_or_insert_with(|| id.clone());
                    }
                }
                let message = "waits for its finalizers".into();
                self.outcome.terminating.push((id.clone(), message));
            }
        }
    }

    /// Stops managing objects: removes their ownership labels and annotations, and leaves them in
    /// the cluster.
    pub async fn release(&mut self, ids: Vec<ObjectId>) {
        let worker = self.worker;
        let mut due = Vec::new();
        for id in ids {
            match self.retries.carry_over_backoff(&id, &Operation::Remove) {
                Some(error) => self.report_error(&id, &error),
                None => due.push(id),
            }
        }
        let release = |id: ObjectId| async move { (worker.applier.release(&id).await, id) };
        let mut results = stream::iter(due).map(release).buffer_unordered(CONCURRENCY);
        while let Some((result, id)) = results.next().await {
            match result {
                Ok(true) => {
                    self.outcome.made_progress = true;
                    worker.reporter.changed(&id, "released");
                }
                Ok(false) | Err(Error::UnknownKind { .. }) => worker.applier.forget(&id),
                Err(error) => self.record_failed_removal(&id, &error),
            }
        }
    }

    fn record_failed_removal(&mut self, id: &ObjectId, error: &Error) {
        let failures = self.retries.record_failure(id, Operation::Remove, error);
        if failures == 1 {
            warn!(object = %id, %error, "cannot prune");
        }
        self.report_error(id, error);
    }

    fn report_error(&mut self, id: &ObjectId, error: &Error) {
        self.outcome.problems.push(error.problem().on(id.clone()));
    }
}
