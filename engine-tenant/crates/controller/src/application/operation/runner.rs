//! Takes the running operation through its attempts, and records how it ends.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::Problem;
use tenant_model::{
    application::{
        overview::OperationKind,
        status::{
            self, Cause, ConditionKind, Failure, OperationState, Phase, Position, SyncStage,
            SyncedHooks, WaitStep,
        },
    },
    rules::options::SyncOptions,
};
use tenant_state::{desired::Desired, scope::AppScope};

use super::{RollbackTracker, end_attempt, failure, is_cleaning_up, revisions, stored_step};
use crate::application::{
    attempt::{Attempt, Progress, fix_for},
    destination::Destination,
    prune::Approval,
    reconcile::{Reconcile, is_running},
    sources::Loaders,
};

/// Each public method does nothing unless an operation is running.
pub struct Runner<'a> {
    loaders: &'a mut Loaders,
    rollback: &'a mut RollbackTracker,
}

/// Takes the running operation's state out of the status. The caller must put it back.
fn take_running(reconcile: &mut Reconcile) -> Option<OperationState> {
    let state = &mut reconcile.status.operation_state;
    state.take_if(|state| is_running(state))
}

impl<'a> Runner<'a> {
    pub fn new(loaders: &'a mut Loaders, rollback: &'a mut RollbackTracker) -> Self {
        Self { loaders, rollback }
    }

    /// Takes the operation as far as it can go now.
    pub async fn advance(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        destination: &Destination,
        scope: &AppScope,
    ) {
        let Some(mut state) = take_running(reconcile) else {
            return;
        };
        let progress = loop {
            if is_cleaning_up(&state) {
                let kind = OperationKind::Sync;
                break end_attempt(
                    reconcile.app,
                    Some(destination),
                    Some(scope),
                    &mut state,
                    kind,
                )
                .await;
            }
            match Box::pin(self.attempt(reconcile, destination, scope, &mut state)).await {
                Ok(Progress::Done) => state.step = Some(Position::start_of(SyncStage::Cleanup)),
                Ok(progress) => break progress,
                Err(failure) => state.fail(failure),
            }
        };
        progress.requeue(&mut reconcile.requeue);
        self.record(reconcile, &mut state);
        if state.phase.has_ended() {
            self.after_end(reconcile, destination, &state);
        }
        reconcile.status.operation_state = Some(state);
    }

    /// Ends the operation of an Application that may do nothing.
    pub async fn refuse(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        destination: Option<&Destination>,
        problems: &[Problem],
    ) {
        let Some(mut state) = take_running(reconcile) else {
            return;
        };
        if !is_cleaning_up(&state) {
            state.fail(Failure::new(Cause::Refused, problems));
            state.operation.retry = None;
        }
        let kind = OperationKind::Sync;
        let progress = end_attempt(reconcile.app, destination, None, &mut state, kind).await;
        progress.requeue(&mut reconcile.requeue);
        self.record(reconcile, &mut state);
        reconcile.status.operation_state = Some(state);
    }

    /// Has the operation wait for a cluster or inventory that is out of reach. Its attempt ends at
    /// the timeout, or at once if it is being terminated.
    pub fn wait_for_cluster(&mut self, reconcile: &mut Reconcile, problem: &Problem) {
        let timeout = reconcile.worker.shared.wait_timeout;
        let Some(state) = &mut reconcile.status.operation_state else {
            return;
        };
        if state.phase.has_ended() {
            return;
        }
        if state.phase == Phase::Running {
            let wait = state.wait_for(WaitStep::Cluster, &fix_for(problem), timeout, status::now());
            let Err(timed_out) = wait else {
                return;
            };
            state.fail(Failure {
                cause: Cause::Unavailable,
                ..timed_out
            });
        }
        state.conclude(status::now());
        let mut state = state.clone();
        self.record(reconcile, &mut state);
        reconcile.status.operation_state = Some(state);
    }

    /// Records in the status what an operation has deployed, and how it has ended if it has.
    fn record(&mut self, reconcile: &mut Reconcile, state: &mut OperationState) {
        reconcile.status.record_progress(state);
        if state.phase.has_ended() {
            let spec = reconcile.app.spec().ok();
            let history_limit = spec.and_then(|spec| spec.revision_history_limit);
            reconcile.status.record_sync(state, history_limit);
            self.rollback
                .after_operation(reconcile.status, self.loaders, state);
        }
    }

    fn after_end(
        &mut self,
        reconcile: &mut Reconcile,
        destination: &Destination,
        state: &OperationState,
    ) {
        let request = &state.operation.sync;
        let has_synced = state.phase == Phase::Succeeded && !request.dry_run;
        if has_synced
            && request.runs_hooks()
            && let Some(synced) = self.loaders.pinned_manifests()
        {
            let goal = state.goal.as_ref().unwrap_or(&synced.goal);
            reconcile.status.synced_hooks = Some(SyncedHooks::of(goal, &synced.declaration));
        }
        self.loaders.unpin_after_sync();
        let is_manual = !state.operation.initiated_by.automated;
        if has_synced && is_manual && request.prune && !request.is_partial() {
            // A person has accepted what is declared now.
            reconcile.status.rendered = None;
        }
        if state.failure.is_some() {
            destination.clear_cache();
        }
    }

    /// Begins or continues an attempt, unless the operation must stop or wait for its retry.
    async fn attempt(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        destination: &Destination,
        scope: &AppScope,
        state: &mut OperationState,
    ) -> Result<Progress, Failure> {
        let options = scope
            .settings
            .options_for(&state.operation)
            .map_err(|problem| Failure::new(Cause::Permanent, &[problem]))?;
        let has_spec_changed = match &state.goal {
            Some(goal) => goal.settings != scope.settings.digest.to_string(),
            None => state.operation.is_spec_changed_since_review(reconcile.app),
        };
        if has_spec_changed {
            let message = "overtaken by a change to the Application's spec";
            return Err(failure(Cause::Overtaken, message));
        }
        self.rollback.update(&mut state.hold, self.loaders);
        let overtaken = revisions::overtaken(self.loaders, scope, state);
        if let Some(retry_at) = &state.retry_at {
            if let Some(overtaken) = overtaken {
                return Err(overtaken);
            }
            if Timestamp::now() < retry_at.0 {
                return Ok(Progress::WaitUntil(retry_at.0));
            }
            state.retry();
            destination.clear_cache();
            revisions::prepare_retry(self.loaders, destination, state);
        }
        let plan = AttemptPlan {
            desired: self.load_manifests(reconcile, destination, scope, state)?,
            options,
            overtaken,
        };
        self.run_steps(reconcile, destination, scope, state, plan)
            .await
    }

    /// What the operation syncs, once that has been read.
    fn load_manifests(
        &mut self,
        reconcile: &mut Reconcile,
        destination: &Destination,
        scope: &AppScope,
        state: &mut OperationState,
    ) -> Result<Option<Arc<Desired>>, Failure> {
        let latest = self.loaders.latest().result();
        if state.goal.is_none() {
            if self.loaders.is_awaiting_read() {
                return Ok(None);
            }
            let Some(latest) = latest else {
                return Ok(None);
            };
            revisions::choose(self.loaders, latest, scope, state)?;
            state.hold = self
                .rollback
                .begin(reconcile.status, self.loaders, destination, state);
        } else if latest.is_none() && self.loaders.pinned().is_none() {
            // The first read of the latest revisions may be all that it needs.
            return Ok(None);
        }
        revisions::load(reconcile, self.loaders, scope, state)
    }

    async fn run_steps(
        &self,
        reconcile: &mut Reconcile<'_>,
        destination: &Destination,
        scope: &AppScope,
        state: &mut OperationState,
        plan: AttemptPlan,
    ) -> Result<Progress, Failure> {
        let is_manual = !state.operation.initiated_by.automated;
        let mut stop = plan.overtaken;
        let mut closed_window = None;
        if !state.operation.sync.dry_run {
            let name = &reconcile.worker.key.name;
            let gate = scope.project.check_sync_windows(
                name,
                scope.destination(),
                is_manual,
                Timestamp::now(),
            );
            if !gate.may_continue
                && let Some(closed) = gate.closed.clone()
            {
                stop.get_or_insert(Failure::new(Cause::Refused, &[closed]));
            }
            closed_window = gate.closed;
        }
        let desired = plan.desired.as_ref();
        if desired.is_some() {
            let latest = self.loaders.latest().last_good();
            destination
                .watch(scope, reconcile.status, latest, desired)
                .await;
        }
        let mut attempt = Attempt {
            shared: &reconcile.worker.shared,
            destination,
            scope,
            declared: desired.map_or(&[], |desired| &desired.declaration.items),
            options: plan.options,
            stored_step: stored_step(reconcile.app, state, OperationKind::Sync),
            approval: Approval::of(reconcile.app, Some(state.started_at.0)),
            held_deletions: reconcile.status.held_deletions.take(),
            stop,
            blockers: Vec::new(),
            now: status::now(),
            state,
        };
        let progress = match desired {
            Some(desired) if is_manual => attempt.sync(desired, closed_window, None).await,
            Some(desired) => {
                let shortfall = desired.shortfall(reconcile.status);
                attempt.sync(desired, closed_window, shortfall).await
            }
            None => attempt.wait_for_sources(),
        };
        let conditions = &mut reconcile.conditions;
        conditions.add_problems(ConditionKind::SyncError, &attempt.blockers);
        reconcile.status.held_deletions = attempt.held_deletions;
        progress
    }
}

/// What is settled before an attempt's steps are run.
struct AttemptPlan {
    /// `None` while the sources are being read.
    desired: Option<Arc<Desired>>,
    options: SyncOptions,
    /// Set if a newer commit is to take the operation's place.
    overtaken: Option<Failure>,
}
