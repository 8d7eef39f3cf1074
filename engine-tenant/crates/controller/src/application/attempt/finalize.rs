//! Makes the steps of an Application's deletion, and runs those that can be run now.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{Object, ObjectId, Problem};
use tandem_prune::{Reason, Verdict};
use tandem_sync::{
    Error,
    applier::{PruneCandidate, PrunePlan, PrunePurpose},
};
use tenant_model::{
    application::{
        AppKey, Application,
        status::{Failure, SyncPhase, SyncStage, WaitStep},
    },
    applicationset::{self, ApplicationSet},
    metadata::Metadata,
    rules::{
        self,
        order::{self, PlannedDeletion},
        progress::after,
        rename,
        settings::AppSettings,
    },
};
use tenant_state::retained;

use super::{Attempt, Progress, Unfinished};
use crate::{
    application::{
        destination::Destination,
        prune::{Candidates, read_problem},
    },
    ownership::HANDOVER_TIMEOUT,
};

/// How often a deletion that waits for a rename checks the other Applications and sets.
const RENAME_RETRY: Duration = Duration::from_secs(2);
const PERMISSIONS_TIMEOUT: Duration = Duration::from_secs(30);

/// When a deletion stops waiting for permissions that have been taken away, and leaves those
/// objects. The commit that removes an Application often removes its namespace from the project, or
/// its account's binding, for good.
pub fn permissions_deadline(
    app: &Object,
    settings: &AppSettings,
    wait_timeout: Duration,
) -> Timestamp {
    let timeout = settings.wait_timeout.unwrap_or(wait_timeout);
    let start = app.deleted_at().unwrap_or_default();
    after(start, timeout.min(PERMISSIONS_TIMEOUT))
}

impl Attempt<'_> {
    /// Runs the deletion hooks of `phases`.
    pub async fn finalize_without_objects(
        &mut self,
        phases: &[SyncPhase],
    ) -> Result<Progress, Failure> {
        self.run_deletion_steps(phases, &[], &self.started_hooks())
            .await
    }

    /// Runs the deletion hooks of `phases`, and deletes the Application's objects between them.
    /// `forbidden` gets those that stay for lack of permissions.
    pub async fn finalize_with_objects(
        &mut self,
        app: &Application,
        phases: &[SyncPhase],
        forbidden: &mut Vec<ObjectId>,
    ) -> Result<Progress, Failure> {
        let mut spared = self.started_hooks();
        // It may be one of its own objects.
        spared.push(app.id());
        if permissions_deadline(app, &self.scope.settings, self.shared.wait_timeout) <= self.now {
            for candidate in self.plan_all_but(&spared).await.candidates {
                if candidate
                    .error
                    .is_some_and(|error| error.status() == Some(403))
                {
                    forbidden.push(candidate.entry.id);
                }
            }
            spared.extend(forbidden.iter().cloned());
        }
        let plan = self.plan_all_but(&spared).await;
        self.held_deletions = plan.request.clone().map(Into::into);
        let unreadable = self.unreadable_candidates(&plan);
        if !unreadable.is_empty() {
            return self.wait_or_fail(WaitStep::Checks, Unfinished::Blocked(unreadable));
        }
        let removals: Vec<_> = plan
            .candidates
            .iter()
            .filter_map(|candidate| rules::prune::removal(candidate, self.options))
            .collect();
        if let Some(wait) = self.prepare_deletions(None, &removals, &plan) {
            return self.wait_before_deleting(wait);
        }
        if self.state.step.is_none() {
            match Box::pin(self.find_rename_wait(app, &plan.candidates)).await {
                Ok(None) => {}
                Ok(Some(wait)) => return Ok(self.wait_for_rename(wait)),
                Err(error) => {
                    return self.wait_or_fail(WaitStep::Checks, Unfinished::blocked_by(&error));
                }
            }
        }
        self.run_deletion_steps(phases, &removals, &spared).await
    }

    fn started_hooks(&self) -> Vec<ObjectId> {
        let tasks = self.state.sync_result.resources.iter();
        let hooks = tasks.filter(|task| task.hook_type.is_some());
        hooks.map(|hook| hook.id.clone()).collect()
    }

    async fn plan_all_but(&self, spared: &[ObjectId]) -> PrunePlan {
        let pruning = self.pruning(Candidates::AllBut(spared));
        pruning.plan(PrunePurpose::Report).await
    }

    /// Why candidates that the project permits cannot be read.
    fn unreadable_candidates(&self, plan: &PrunePlan) -> Vec<Problem> {
        plan.candidates
            .iter()
            .filter(|candidate| self.scope.admission().permits(&candidate.entry.id).is_ok())
            .filter_map(read_problem)
            .collect()
    }

    async fn run_deletion_steps(
        &mut self,
        phases: &[SyncPhase],
        removals: &[PlannedDeletion],
        spared: &[ObjectId],
    ) -> Result<Progress, Failure> {
        let mut steps = order::deletion(self.declared, removals);
        steps.retain(|position, _| {
            position.stage == SyncStage::Delete || phases.contains(&position.stage.into())
        });
        self.run_steps(&steps, Candidates::AllBut(spared)).await
    }

    /// An Application with data or children may be half of a rename. Returns the wait for its
    /// successor, unless that is over.
    async fn find_rename_wait(
        &self,
        app: &Application,
        candidates: &[PruneCandidate],
    ) -> Result<Option<rename::RenameWait>, Error> {
        let Destination {
            applier, origin, ..
        } = self.destination;
        let claims = retained::claims_of_stateful_sets(applier, &AppKey::of(app), origin).await?;
        if claims.is_empty() && !candidates.iter().any(is_worth_a_rename_wait) {
            return Ok(None);
        }
        let hub = &self.shared.hub;
        let sets = match hub.list(&applicationset::kind(), app.namespace(), "").await {
            // The engine may serve a namespace's Applications with no permission for its sets, and
            // then runs none there.
            Err(error) if matches!(error.status(), Some(403 | 404)) => Vec::new(),
            listed => listed?.into_iter().map(ApplicationSet::new).collect(),
        };
        let apps = self.shared.store.applications();
        let wait = rename::wait(app, &apps, &sets, HANDOVER_TIMEOUT, self.wait_timeout());
        let is_over = |wait: &rename::RenameWait| {
            let last = self.state.wait.as_ref();
            last.is_some_and(|last| last.step == wait.step && last.deadline.0 <= self.now)
        };
        Ok(wait.filter(|wait| !is_over(wait)))
    }

    fn wait_for_rename(&mut self, wait: rename::RenameWait) -> Progress {
        let deadline = self
            .state
            .wait_for(wait.step, &wait.what, wait.limit, self.now)
            .unwrap_or(self.now);
        Progress::WaitUntil(deadline.min(after(self.now, RENAME_RETRY)))
    }
}

fn is_worth_a_rename_wait(candidate: &PruneCandidate) -> bool {
    let id = &candidate.entry.id;
    match &candidate.verdict {
        Verdict::Delete(_) => id.is_application_or_set(),
        Verdict::Retain(Reason::DeclaredBy(_)) => false,
        Verdict::Retain(Reason::Data(_)) => true,
        _ => id.is_volume() || id.is_namespace(),
    }
}
