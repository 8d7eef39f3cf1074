//! Makes the steps of a sync, and runs those that can be run now.

use std::sync::Arc;

use tandem_manifest::Problem;
use tandem_sync::applier::PrunePurpose;
use tenant_model::{
    application::status::{Cause, Failure, Position, SyncStage, WaitStep},
    rules::{
        admit::{self, DeclaredObject},
        automation,
        order::{self, PlannedDeletion, Step, Steps},
        plan::SyncPlan,
    },
};
use tenant_state::{desired::Desired, undeclared};

use super::{Attempt, Progress, Unfinished};
use crate::application::{destination::SyncState, prune::Candidates};

impl Attempt<'_> {
    /// Does what can be done now. `closed_window` is why the project's sync windows let no sync
    /// start, if they do not, and `shortfall` why this one must prune nothing.
    pub async fn sync(
        &mut self,
        desired: &Arc<Desired>,
        closed_window: Option<Problem>,
        shortfall: Option<String>,
    ) -> Result<Progress, Failure> {
        let destination = self.destination;
        // The project may have changed since the attempt began, or the state may be forged.
        let is_resumed = self.state.step.is_some();
        if is_resumed
            && !destination.has_claims_for(desired)
            && let Err(error) = destination.refresh_claims(self.scope, desired).await
        {
            return self.wait_or_fail(WaitStep::Claims, Unfinished::blocked_by(&error));
        }
        let claims = if is_resumed {
            destination.claims()
        } else {
            Arc::default()
        };
        let refusals = admit::objects(&desired.declaration, self.scope.admission(), &claims);
        if !refusals.is_empty() {
            return Err(Failure::new(Cause::Refused, &refusals));
        }
        if self.state.failure.is_some() {
            let steps = order::after_failure(self.declared, &self.state.operation.sync);
            return self
                .run_steps(&steps, Candidates::Undeclared(desired))
                .await;
        }
        undeclared::record_removals(&destination.applier, desired);
        if !is_resumed {
            if let Some(closed) = closed_window {
                return Err(Failure::new(Cause::Refused, &[closed]));
            }
            if let Err(unfinished) = self.check(desired).await {
                return self.wait_or_fail(WaitStep::Checks, unfinished);
            }
            self.state.step = Some(Position::start_of(SyncStage::PreSync));
        }
        self.apply_and_prune(desired, shortfall).await
    }

    async fn apply_and_prune(
        &mut self,
        desired: &Desired,
        shortfall: Option<String>,
    ) -> Result<Progress, Failure> {
        let request = self.state.operation.sync.clone();
        let candidates = Candidates::Undeclared(desired);
        let prune_plan = self.pruning(candidates).plan(PrunePurpose::Report).await;
        self.held_deletions = prune_plan.request.clone().map(Into::into);
        let why_not_pruned = match shortfall {
            None if !request.prune => Some("requires pruning".into()),
            None if !prune_plan.candidates.is_empty() => self.find_missed_object(desired).await,
            shortfall => shortfall,
        };
        let SyncPlan {
            mut steps,
            removals,
            skipped,
        } = SyncPlan::new(
            self.declared,
            &prune_plan.candidates,
            &request,
            self.options,
            why_not_pruned.as_deref(),
        );
        for (candidate, why) in skipped {
            self.record_skipped(candidate, &why);
        }
        self.check_allow_empty(desired, &removals)?;
        let Some(wait) = self.prepare_deletions(Some(desired), &removals, &prune_plan) else {
            return self.run_steps(&steps, candidates).await;
        };
        truncate_at_first_deletion(&mut steps);
        match self.run_steps(&steps, candidates).await? {
            Progress::Done => self.wait_before_deleting(wait),
            progress => Ok(progress),
        }
    }

    /// Names an object that has yet to be applied and that this attempt will not apply, as when a
    /// restart half way has rendered the sources differently. It may be the replacement of one that
    /// would be pruned.
    async fn find_missed_object(&self, desired: &Desired) -> Option<String> {
        let is_missed = |item: &DeclaredObject| {
            let is_skipped = if self.state.operation.sync.selects(&item.target.id) {
                self.state.step > Some(Position::at(SyncStage::Sync, item.directives.wave))
            } else {
                self.is_automated()
            };
            is_skipped && self.destination.is_unapplied(&item.target)
        };
        if self.is_dry_run() || !desired.declaration.resources().any(is_missed) {
            return None;
        }
        let states = self
            .destination
            .compare_and_record(self.scope, desired)
            .await;
        let mut objects = desired.declaration.resources().zip(states);
        let (item, _) =
            objects.find(|(item, state)| *state != SyncState::InSync && is_missed(item))?;
        Some(format!("{} must be applied first", item.target.id))
    }

    /// Controllers write operations too, and none may empty an Application without its opt-in.
    fn check_allow_empty(
        &self,
        desired: &Desired,
        removals: &[PlannedDeletion],
    ) -> Result<(), Failure> {
        let empties = automation::must_keep_everything(&self.scope.settings, &desired.declaration);
        if empties && !removals.is_empty() && self.is_automated() {
            let problem = automation::would_empty(removals.len());
            return Err(Failure::new(Cause::Refused, &[problem]));
        }
        Ok(())
    }
}

fn truncate_at_first_deletion(steps: &mut Steps) {
    let first = steps
        .iter()
        .find(|(_, step)| matches!(step, Step::Delete { .. }));
    if let Some((&first, _)) = first {
        steps.retain(|position, _| *position < first);
    }
}
