//! Everything that can refuse a sync does so here, before its first write.

use std::sync::Arc;

use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::Error;
use tenant_model::{
    application::status::{Cause, Failure, TaskOutcome},
    rules::{admit::DeclaredObject, directives::Directives, plan::PlannedAction},
};
use tenant_state::{desired::Desired, namespace};

use super::{Attempt, Unfinished};
use crate::application::comparison::Comparison;

impl Attempt<'_> {
    /// Also creates or labels the destination namespace, if the options request that.
    pub(super) async fn check(&mut self, desired: &Arc<Desired>) -> Result<(), Unfinished> {
        let destination = self.destination;
        let scope = self.scope;
        let claims_read = destination.refresh_claims(scope, desired).await;
        claims_read.map_err(|error| Unfinished::blocked_by(&error))?;
        let comparison = Comparison::run(destination, scope, desired, self.approval).await;
        if !comparison.refusals.is_empty() {
            let explanation = comparison.explain(&comparison.refusals);
            return Err(Unfinished::Failed(Failure::explained(
                Cause::Refused,
                explanation,
            )));
        }
        self.check_hook_owners().await?;
        self.check_selection(&comparison)?;
        let mut unreadable = self.unreadable_objects(&comparison);
        self.check_stop()?;
        if namespace::is_managed(scope, self.options, &desired.declaration) {
            let change = namespace::ensure(scope, unreadable.is_empty(), self.is_dry_run()).await?;
            if self.is_dry_run()
                && let Some(action) = change.as_ref().map(PlannedAction::of_preview)
                && action != PlannedAction::None
            {
                let id = ObjectId::of_namespace(scope.namespace());
                self.record(&id, "v1", TaskOutcome::Synced, action.dry_run_result());
            }
        }
        if unreadable.is_empty() {
            return Ok(());
        }
        if unreadable
            .iter()
            .any(|problem| problem.code == code::FORBIDDEN)
        {
            let message = "a Namespace that does not exist answers in the same way; ask the \
                           platform team for it or for the permission";
            unreadable.push(Problem::new(code::NAMESPACE_UNAVAILABLE, message));
        }
        Err(Unfinished::Blocked(unreadable))
    }

    /// Fails if a person has selected an object that the Application does not have.
    fn check_selection(&self, comparison: &Comparison) -> Result<(), Unfinished> {
        if self.is_automated() {
            return Ok(());
        }
        for selection in &self.state.operation.sync.resources {
            let declared = comparison.objects().map(|(item, _)| &item.target.id);
            let candidates = comparison.prune_plan.candidates.iter();
            let mut ids = declared.chain(candidates.map(|candidate| &candidate.entry.id));
            if !ids.any(|id| selection.matches(id)) {
                let message = format!(
                    "operation.sync.resources names {} {}, which is no object of this \
                     Application; check its group too",
                    selection.kind, selection.name
                );
                let problem = Problem::new(code::INVALID_OPERATION, message);
                return Err(Unfinished::failed(Cause::Permanent, problem));
            }
        }
        Ok(())
    }

    /// Why objects or hooks of this sync cannot be read, unless the sync itself may end that. One
    /// cause is named once.
    fn unreadable_objects(&self, comparison: &Comparison) -> Vec<Problem> {
        let request = &self.state.operation.sync;
        let mut errors: Vec<_> = comparison.unreadable_objects().collect();
        if request.runs_hooks() {
            for hook in self.declared.iter().filter(|item| item.is_hook()) {
                if let Err(error) = &hook.kind {
                    errors.push((hook, error));
                }
            }
        }
        let mut problems = Vec::new();
        for (item, error) in errors {
            if request.selects(&item.target.id)
                && !self.may_become_readable(&comparison.desired, item, error)
            {
                problems.push(item.target.problem(error));
            }
        }
        problems.dedup_by(|later, first| later.message == first.message);
        problems
    }

    /// Whether the object's kind or namespace may be created by an earlier step.
    fn may_become_readable(&self, desired: &Desired, item: &DeclaredObject, error: &Error) -> bool {
        if let Error::UnknownKind { .. } = error {
            return item.kind.is_ok()
                || Directives::of(&*item.target, self.options)
                    .is_ok_and(|directives| directives.options.await_kind);
        }
        let namespace = ObjectId::of_namespace(&item.target.id.namespace);
        desired.declaration.declares(&namespace)
    }
}
