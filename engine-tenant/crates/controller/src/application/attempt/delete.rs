//! The step that deletes objects, and what must happen before the first such step.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Owner};
use tandem_prune::{Node, Permit, Verdict};
use tandem_sync::{
    InventoryEntry, Propagation,
    applier::{PruneCandidate, PrunePlan, PrunePurpose, Pruned},
};
use tenant_model::{
    application::{
        AppKey,
        status::{Failure, TaskOutcome, WaitStep},
    },
    applicationset,
    rules::{
        self, options::PrunePropagation, order::PlannedDeletion, plan::PlannedAction,
        progress::after,
    },
};
use tenant_state::{BATCH, desired::Desired};

use super::{Attempt, Progress, Unfinished, unfinished::FailedRequest, wait_for_all};
use crate::{application::prune::Candidates, ownership::HANDOVER_TIMEOUT};

const HANDOVER_RETRY: Duration = Duration::from_millis(250);

/// Why deleting cannot begin.
pub(super) enum DeletionWait {
    /// This Application may be about to declare some of the objects.
    Handover(Owner),
    /// Some objects need confirmation, as this text says.
    Approval(String),
}

/// A deletion that the planner has permitted.
struct Permitted<'p> {
    entry: &'p InventoryEntry,
    permit: &'p Permit,
    propagation: Propagation,
}

impl Attempt<'_> {
    /// Has the neighbours that are behind read their sources, and returns what must happen before
    /// anything is deleted, if anything must.
    pub(super) fn prepare_deletions(
        &self,
        desired: Option<&Desired>,
        removals: &[PlannedDeletion],
        plan: &PrunePlan,
    ) -> Option<DeletionWait> {
        if removals.is_empty() || self.is_dry_run() {
            return None;
        }
        let owner = self.destination.applier.owner();
        let age = self.age();
        let since = match desired {
            Some(desired) => Some(desired.resolved_at),
            None => Instant::now().checked_sub(age),
        };
        if let Some(since) = since
            && since.elapsed().min(age) < HANDOVER_TIMEOUT
        {
            let at = desired.map(|desired| &desired.at);
            if let Some(lagging) = self.shared.ownership.request_catch_up(owner, since, at) {
                return Some(DeletionWait::Handover(lagging));
            }
        }
        let is_removed = |id: &ObjectId| {
            removals
                .binary_search_by(|removal| removal.id.cmp(id))
                .is_ok()
        };
        let needs_confirmation = plan.candidates.iter().any(|candidate| {
            rules::prune::needs_confirmation(candidate) && is_removed(&candidate.entry.id)
        });
        if !needs_confirmation {
            return None;
        }
        let namespace = &self.shared.namespace;
        let name = AppKey::of_owner(owner, namespace)?.short(namespace);
        Some(DeletionWait::Approval(
            self.held_deletions.as_ref()?.summary(&name),
        ))
    }

    fn age(&self) -> Duration {
        let age = Timestamp::now().duration_since(self.state.started_at.0);
        Duration::try_from(age).unwrap_or_default()
    }

    pub(super) fn wait_before_deleting(&mut self, wait: DeletionWait) -> Result<Progress, Failure> {
        match wait {
            DeletionWait::Handover(other) => {
                let what = format!("{other} to read its sources, which may move objects to it");
                self.wait_or_fail(WaitStep::Handover, Unfinished::Waiting(what))?;
                Ok(Progress::WaitUntil(after(Timestamp::now(), HANDOVER_RETRY)))
            }
            DeletionWait::Approval(what) => {
                self.wait_or_fail(WaitStep::Approval, Unfinished::Waiting(what))
            }
        }
    }

    fn record_entry(
        &mut self,
        entry: &InventoryEntry,
        outcome: TaskOutcome,
        message: impl Into<String>,
    ) {
        self.record(&entry.id, &entry.api_version, outcome, message);
    }

    /// Records why a candidate is not deleted.
    pub(super) fn record_skipped(&mut self, candidate: &PruneCandidate, why: &str) {
        let message = if self.is_dry_run() {
            let is_held = self.state.operation.sync.prune
                && PlannedAction::of_verdict(&candidate.verdict) == PlannedAction::Hold;
            let action = if is_held {
                PlannedAction::Hold
            } else {
                PlannedAction::Keep
            };
            format!("{}: {why}", action.dry_run_result())
        } else if rules::prune::is_kept_by_option(&candidate.verdict) {
            // Argo CD's words, which people search for.
            "ignored (no prune)".into()
        } else {
            format!("ignored ({why})")
        };
        self.record_entry(&candidate.entry, TaskOutcome::PruneSkipped, message);
    }

    /// The planner is consulted again, since much may have happened after the steps were made.
    pub(super) async fn delete(
        &mut self,
        candidates: Candidates<'_>,
        ids: &[ObjectId],
        waits_until_gone: bool,
    ) -> Result<(), Unfinished> {
        let destination = self.destination;
        let plan = self.pruning(candidates).plan(PrunePurpose::Delete).await;
        let mut failed = Vec::new();
        let permitted = self.select_permitted(&plan, ids, &mut failed);
        let objects: Vec<_> = permitted
            .iter()
            .map(|deletion| deletion.permit.object())
            .collect();
        if let Err(error) = Box::pin(destination.retain_claims_of(&objects)).await {
            let problem = error.problem();
            return Err(FailedRequest { error, problem }.into());
        }
        let mut awaited = Vec::new();
        let mut has_changed = false;
        for batch in permitted.chunks(BATCH) {
            let deletions = batch.iter().map(|deletion| {
                Box::pin(
                    destination
                        .applier
                        .prune(deletion.permit, deletion.propagation),
                )
            });
            for (Permitted { entry, .. }, result) in batch.iter().zip(join_all(deletions).await) {
                match result {
                    Ok(Pruned::Changed) => has_changed = true,
                    Ok(pruned) => {
                        self.record_entry(entry, TaskOutcome::Pruned, "pruned");
                        if waits_until_gone && pruned == Pruned::Deleting {
                            awaited.push(format!("deletion of {}", entry.id));
                        }
                    }
                    Err(error) => {
                        self.record_entry(entry, TaskOutcome::SyncFailed, error.to_string());
                        failed.push(FailedRequest::about(&entry.id, error));
                    }
                }
            }
        }
        Unfinished::check(failed)?;
        if has_changed {
            return Err(Unfinished::Yield);
        }
        wait_for_all(&awaited)
    }

    /// Returns those of `ids` to delete now. The others' results are recorded, or added to
    /// `failed`.
    fn select_permitted<'p>(
        &mut self,
        plan: &'p PrunePlan,
        ids: &[ObjectId],
        failed: &mut Vec<FailedRequest>,
    ) -> Vec<Permitted<'p>> {
        let ids: HashSet<_> = ids.iter().collect();
        let mut permitted = Vec::new();
        for candidate in &plan.candidates {
            let entry = &candidate.entry;
            if !ids.contains(&entry.id) {
                continue;
            }
            if let Some(error) = &candidate.error {
                failed.push(FailedRequest::about(&entry.id, error.clone()));
                continue;
            }
            match &candidate.verdict {
                Verdict::Delete(_) if self.is_dry_run() => {
                    self.record_entry(
                        entry,
                        TaskOutcome::Pruned,
                        PlannedAction::Prune.dry_run_result(),
                    );
                }
                Verdict::Delete(permit) => {
                    let options = rules::prune::directives(candidate, self.options).options;
                    permitted.push(Permitted {
                        entry,
                        permit,
                        propagation: propagation(options.cascade, permit.object()),
                    });
                }
                Verdict::Retain(why) | Verdict::Wait(why) | Verdict::NeedsApproval(why) => {
                    self.record_skipped(candidate, &why.to_string());
                }
            }
        }
        permitted
    }
}

fn propagation(cascade: PrunePropagation, live: &Node) -> Propagation {
    match cascade {
        PrunePropagation::Foreground if applicationset::finalizes_its_applications(live) => {
            Propagation::Background
        }
        PrunePropagation::Foreground => Propagation::Foreground,
        PrunePropagation::Background => Propagation::Background,
        PrunePropagation::Orphan => Propagation::Orphan,
    }
}
