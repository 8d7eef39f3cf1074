//! One attempt at a sync: the checks before its first write, then its steps.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{
    Error,
    applier::{PrunePlan, PrunePurpose},
};
use tenant_model::{
    application::{
        AppKey,
        status::{Cause, Failure, Outcome, Phase, Position, Stage, WaitStep},
    },
    rules::{
        self,
        admit::{self, Declared},
        automation,
        directives::Directives,
        order::{self, Removal},
        plan::{Action, Plan},
        progress::after,
    },
};
use tenant_state::{desired::Desired, namespace, undeclared};

use super::{
    prune::Candidates,
    run::{Flow, Halt, Run},
    site::Found,
    survey::Survey,
};

/// How long a deletion waits for neighbouring Applications to read the same commit.
pub const HANDOVER: Duration = Duration::from_secs(15);

impl Run<'_> {
    /// Does what can be done now. `closed` is why the project's windows let no sync start, if they
    /// do not, and `shortfall` why this one must prune nothing.
    pub async fn sync(
        &mut self,
        desired: &Arc<Desired>,
        closed: Option<Problem>,
        shortfall: Option<String>,
    ) -> Result<Flow, Failure> {
        let request = self.state.operation.sync.clone();
        // The project may have changed since the attempt began, or the state may be forged.
        let is_resumed = self.state.step.is_some();
        if is_resumed
            && !self.site.has_claims_for(desired)
            && let Err(error) = self.site.refresh_claims(self.scope, desired).await
        {
            return self.halt(WaitStep::Claims, Halt::Blocked(vec![error.problem()]));
        }
        let claims = if is_resumed {
            self.site.claims()
        } else {
            Arc::default()
        };
        let refusals = admit::objects(&desired.declaration, self.scope.bounds(), &claims);
        if !refusals.is_empty() {
            return Err(Failure::new(Cause::Refused, &refusals));
        }
        let candidates = Candidates::Undeclared(desired);
        if self.state.failure.is_some() {
            return self
                .advance(&order::after_failure(self.declared, &request), candidates)
                .await;
        }
        undeclared::record_removals(&self.site.applier, desired);
        if !is_resumed {
            if let Some(closed) = closed {
                return Err(Failure::new(Cause::Refused, &[closed]));
            }
            if let Err(halt) = self.check(desired).await {
                return self.halt(WaitStep::Checks, halt);
            }
            self.state.step = Some(Position::start_of(Stage::PreSync));
        }
        let prune_candidates = self.pruning(candidates).judge(PrunePurpose::Report).await;
        *self.held = prune_candidates.request.clone().map(Into::into);
        let postponed = match shortfall {
            None if !request.prune => Some("requires pruning".into()),
            None if !prune_candidates.candidates.is_empty() => self.passed_over(desired).await,
            shortfall => shortfall,
        };
        let Plan {
            mut steps,
            removals,
            skipped,
        } = Plan::new(
            self.declared,
            &prune_candidates.candidates,
            &request,
            self.options,
            postponed.as_deref(),
        );
        for (candidate, why) in skipped {
            self.record_skipped(candidate, &why);
        }
        self.keep_something(desired, &removals)?;
        let Some(pause) = self.before_deleting(Some(desired), &removals, &prune_candidates) else {
            return self.advance(&steps, candidates).await;
        };
        let first = steps
            .iter()
            .find(|(_, step)| matches!(step, order::Step::Delete { .. }))
            .map(|(position, _)| *position);
        steps.retain(|position, _| first.is_none_or(|first| *position < first));
        match self.advance(&steps, candidates).await? {
            Flow::Done => self.pause(pause),
            flow => Ok(flow),
        }
    }

    /// Everything that can refuse a sync does so here, before its first write.
    async fn check(&mut self, desired: &Arc<Desired>) -> Result<(), Halt> {
        let site = self.site;
        let scope = self.scope;
        site.refresh_claims(scope, desired)
            .await
            .map_err(|error| Halt::Blocked(vec![error.problem()]))?;
        let survey = Survey::take(site, scope, desired, self.approval).await;
        if !survey.refusals.is_empty() {
            let explanation = survey.explain(&survey.refusals);
            return Err(Halt::Failed(Failure::explained(
                Cause::Refused,
                explanation,
            )));
        }
        self.check_hooks().await?;
        let request = &self.state.operation.sync;
        let unknown = request.resources.iter().find(|selection| {
            let ids = survey.objects().map(|(item, _)| &item.target.id).chain(
                survey
                    .prune_candidates
                    .candidates
                    .iter()
                    .map(|it| &it.entry.id),
            );
            !ids.into_iter().any(|id| selection.matches(id))
        });
        if let Some(selection) = unknown.filter(|_| !self.state.operation.initiated_by.automated) {
            let message = format!(
                "operation.sync.resources names {} {}, which is no object of this Application; \
                 check its group too",
                selection.kind, selection.name
            );
            return Err(Halt::Failed(Failure::new(
                Cause::Permanent,
                &[Problem::new(code::INVALID_OPERATION, message)],
            )));
        }
        let declares_namespace =
            |name: &str| desired.declaration.declares(&ObjectId::of_namespace(name));
        let comes_later = |item: &Declared, error: &Error| match error {
            Error::UnknownKind { .. } => {
                item.kind.is_ok()
                    || Directives::of(&*item.target, self.options)
                        .is_ok_and(|it| it.options.await_kind)
            }
            _ => declares_namespace(&item.target.id.namespace),
        };
        let unread = survey.objects().filter_map(|(item, found)| {
            if let Found::Unknown(error) = found {
                Some((item, error))
            } else {
                None
            }
        });
        let unknown_hooks = self
            .declared
            .iter()
            .filter(|item| item.is_hook() && request.runs_hooks());
        let mut unread: Vec<_> = (unread
            .chain(unknown_hooks.filter_map(|item| Some((item, item.kind.as_ref().err()?)))))
        .filter(|(item, error)| request.selects(&item.target.id) && !comes_later(item, error))
        .map(|(item, error)| item.target.problem(error))
        .collect();
        unread.dedup_by(|later, first| later.message == first.message);
        if let Some(stop) = self.stop.take() {
            return Err(Halt::Failed(stop));
        }
        if namespace::is_managed(scope, self.options, &desired.declaration) {
            let dry_run = request.dry_run;
            let change = namespace::ensure(scope, unread.is_empty(), dry_run).await?;
            if let Some(action) = change
                .as_ref()
                .map(Action::of_preview)
                .filter(|it| dry_run && *it != Action::None)
            {
                let id = ObjectId::of_namespace(scope.namespace());
                self.record(
                    &id,
                    "v1",
                    Outcome::Synced,
                    Phase::Succeeded,
                    action.dry_run_result(),
                );
            }
        }
        if unread.iter().any(|problem| problem.code == code::FORBIDDEN) {
            let message = "a Namespace that does not exist answers in the same way; ask the platform team for \
             it or for the right";
            unread.push(Problem::new(code::NAMESPACE_UNAVAILABLE, message));
        }
        if unread.is_empty() {
            Ok(())
        } else {
            Err(Halt::Blocked(unread))
        }
    }

    /// Names an object that has yet to be applied and that this attempt will not apply, as when a
    /// restart half way has rendered the sources differently. It may be the replacement of one that
    /// would be pruned.
    async fn passed_over(&self, desired: &Desired) -> Option<String> {
        let operation = &self.state.operation;
        let step = self.state.step;
        let is_missed = |item: &Declared| {
            let is_behind = step > Some(Position::at(Stage::Sync, item.directives.wave));
            let is_out = if operation.sync.selects(&item.target.id) {
                is_behind
            } else {
                operation.initiated_by.automated
            };
            is_out && self.site.is_unapplied(&item.target)
        };
        if operation.sync.dry_run || !desired.declaration.resources().any(is_missed) {
            return None;
        }
        let mut objects = desired
            .declaration
            .resources()
            .zip(self.site.compare(self.scope, desired).await);
        let (item, _) = objects.find(|(item, found)| *found != Found::InSync && is_missed(item))?;
        Some(format!("{} must be applied first", item.target.id))
    }

    /// Controllers write operations too, and none may empty an Application without leave.
    fn keep_something(&self, desired: &Desired, removals: &[Removal]) -> Result<(), Failure> {
        let empties = automation::must_keep_everything(&self.scope.settings, &desired.declaration);
        if empties && !removals.is_empty() && self.state.operation.initiated_by.automated {
            return Err(Failure::new(
                Cause::Refused,
                &[automation::would_empty(removals.len())],
            ));
        }
        Ok(())
    }

    /// What must happen before anything is deleted, if anything must.
    pub fn before_deleting(
        &self,
        desired: Option<&Desired>,
        removals: &[Removal],
        judged: &PrunePlan,
    ) -> Option<Pause> {
        if removals.is_empty() || self.state.operation.sync.dry_run {
            return None;
        }
        let age = self.age();
        let owner = self.site.applier.owner();
        let since = desired
            .map(|desired| desired.resolved_at)
            .or(Instant::now().checked_sub(age));
        let recent = since.filter(|since| since.elapsed().min(age) < HANDOVER);
        let at = desired.map(|desired| &desired.at);
        if let Some(laggard) = recent.and_then(|since| self.shared.ledger.laggard(owner, since, at))
        {
            return Some(Pause::Handover(laggard.to_string()));
        }
        let mut unconfirmed = judged
            .candidates
            .iter()
            .filter(|candidate| rules::prune::asks_for_confirmation(candidate));
        let must_wait = unconfirmed.any(|it| {
            removals
                .binary_search_by(|removal| removal.id.cmp(&it.entry.id))
                .is_ok()
        });
        let name = AppKey::of_owner(owner, &self.shared.namespace)?.short(&self.shared.namespace);
        self.held
            .as_ref()
            .filter(|_| must_wait)
            .map(|held| Pause::Approval(held.summary(&name)))
    }

    fn age(&self) -> Duration {
        Duration::try_from(Timestamp::now().duration_since(self.state.started_at.0))
            .unwrap_or_default()
    }

    /// Waits as `pause` says.
    pub fn pause(&mut self, pause: Pause) -> Result<Flow, Failure> {
        match pause {
            Pause::Handover(other) => {
                self.halt(
                    WaitStep::Handover,
                    Halt::Waiting(format!(
                        "{other} to read its sources, which may move objects to it"
                    )),
                )?;
                Ok(Flow::Until(after(
                    Timestamp::now(),
                    Duration::from_millis(250),
                )))
            }
            Pause::Approval(what) => self.halt(WaitStep::Approval, Halt::Waiting(what)),
        }
    }
}

/// Why deleting cannot begin.
pub enum Pause {
    /// This Application may be about to declare some of the objects.
    Handover(String),
    /// Some objects ask for confirmation, as this text says.
    Approval(String),
}
