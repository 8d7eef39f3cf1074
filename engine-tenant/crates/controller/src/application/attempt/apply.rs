//! The step that applies one wave, kind by kind, and waits for it to be healthy.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{
    Applier, Error, Need, Target, applier::ApplyOptions, health::Status as Health, order,
    watch::ObservedState,
};
use tenant_model::{
    application::status::{Cause, Failure, Phase, Position, TaskOutcome, WaitStep, shorten},
    rules::{
        admit::DeclaredObject,
        directives::Directives,
        plan::{DRY_RUN_NOTE, PlannedAction},
        settings,
    },
};
use tenant_state::BATCH;

use super::{Attempt, Unfinished, unfinished::FailedRequest, wait_for_all};
use crate::application::comparison::write_problem;

/// After this many writes the attempt yields, so that repairs, requests and the status do not wait
/// for a large wave.
const WRITES_PER_CALL: usize = 256;
/// How long a new webhook waits for the workloads of its wave.
const WEBHOOK_BACKEND_TIMEOUT: Duration = Duration::from_secs(30);

/// The targets of those items that are no hooks.
fn resources<'d>(items: &[&'d DeclaredObject]) -> Vec<&'d Arc<Target>> {
    let resources = items.iter().filter(|item| !item.is_hook());
    resources.map(|item| &item.target).collect()
}

impl Attempt<'_> {
    /// How an object is written in this operation.
    pub(super) fn apply_options(&self, target: &Target) -> ApplyOptions {
        let options = match Directives::of(target, self.options) {
            Ok(directives) => directives.options,
            Err(_) => self.options,
        };
        let revision = self.state.sync_result.at.list().join(",");
        settings::apply_options(target, options, &revision.into())
    }

    pub(super) async fn apply(
        &mut self,
        position: Position,
        indexes: &[usize],
        waits_for_health: bool,
    ) -> Result<(), Unfinished> {
        // Another object of the wave may be what brings an unknown kind, so the others go ahead.
        let (wave, of_unknown_kind): (Vec<_>, Vec<_>) = self
            .declared_at(indexes)
            .into_iter()
            .partition(|item| item.kind.is_ok());
        if !self.is_dry_run() {
            // A restart must find the attempt that a hook's annotation names.
            if self.stored_step != Some(position) && wave.iter().any(|item| item.is_hook()) {
                return Err(Unfinished::Yield);
            }
            if self.stop.is_none() {
                let intended = self.destination.applier.intend(resources(&wave)).await;
                intended.map_err(|error| Unfinished::blocked_by(&error))?;
            }
        }
        let mut writes_left = WRITES_PER_CALL;
        let mut unfinished_hooks = Vec::new();
        let ranks: Vec<_> = wave
            .chunk_by(|a, b| order::rank(&a.target.id) == order::rank(&b.target.id))
            .collect();
        for rank in ranks {
            self.wait_for_webhook_backends(rank, &wave)?;
            self.write_all(resources(rank), &mut writes_left).await?;
            for hook in rank.iter().filter(|item| item.is_hook()) {
                unfinished_hooks.extend(Box::pin(self.run_hook(position.stage, hook)).await?);
            }
        }
        // A hook that has failed does not cut short one that still runs.
        let precedence = |hook: &Unfinished| match hook {
            Unfinished::HookRunning(_) => 0,
            Unfinished::Failed(_) => 2,
            _ => 1,
        };
        if let Some(unfinished) = unfinished_hooks.into_iter().min_by_key(precedence) {
            return Err(unfinished);
        }
        self.wait_for_kinds(&of_unknown_kind)?;
        if waits_for_health {
            self.wait_for_health(wave)?;
        }
        Ok(())
    }

    fn record_synced(&mut self, target: &Target, message: impl Into<String>) {
        self.record(
            &target.id,
            &target.api_version,
            TaskOutcome::Synced,
            message,
        );
    }

    /// A dry run brings no kind, so it skips these objects.
    fn wait_for_kinds(&mut self, items: &[&DeclaredObject]) -> Result<(), Unfinished> {
        let mut failed = Vec::new();
        for DeclaredObject { target, kind, .. } in items {
            match kind {
                Err(Error::UnknownKind { .. }) if self.is_dry_run() => {
                    let message =
                        format!("not checked, as the cluster lacks its kind{DRY_RUN_NOTE}");
                    self.record_synced(target, message);
                }
                Err(error) => failed.push(FailedRequest {
                    error: error.clone(),
                    problem: target.problem(error),
                }),
                Ok(_) => {}
            }
        }
        Unfinished::check(failed)
    }

    /// A new webhook could refuse the Pods that are to serve it, so it waits for its wave's
    /// workloads. Some are not ready before their webhook exists, so that wait is short.
    fn wait_for_webhook_backends(
        &mut self,
        rank: &[&DeclaredObject],
        wave: &[&DeclaredObject],
    ) -> Result<(), Unfinished> {
        let is_new_webhook = |id: &&ObjectId| {
            order::is_webhook(id)
                && self.destination.applier.observed(id) == ObservedState::Absent
                && self.state.result(id).is_none()
        };
        let Some(webhook) = rank.iter().map(|item| &item.target.id).find(is_new_webhook) else {
            return Ok(());
        };
        let workloads = wave.iter().filter(|item| item.target.id.group == "apps");
        let Err(Unfinished::Waiting(what)) = self.wait_for_health(workloads.copied().collect())
        else {
            return Ok(());
        };
        let step = WaitStep::backends_of(webhook);
        let what = format!("{what}, before {webhook}");
        match self
            .state
            .wait_for(step, &what, WEBHOOK_BACKEND_TIMEOUT, self.now)
        {
            Ok(until) => Err(Unfinished::Delayed(until)),
            Err(_timed_out) => Ok(()),
        }
    }

    async fn write_all(
        &mut self,
        targets: Vec<&Arc<Target>>,
        writes_left: &mut usize,
    ) -> Result<(), Unfinished> {
        let applier = &self.destination.applier;
        let dry_run = self.is_dry_run();
        let (unchanged, due): (Vec<_>, Vec<_>) = targets
            .into_iter()
            .partition(|target| applier.need(target) == Need::Nothing);
        // A dry run keeps the room in its results for what would change.
        if !dry_run {
            self.record_unchanged(&unchanged);
        }
        let mut left = LeftToWrite::default();
        for batch in due.chunks(BATCH) {
            self.check_stop()?;
            if *writes_left == 0 {
                Unfinished::check(left.failed)?;
                return Err(Unfinished::Yield);
            }
            let writes: Vec<_> = batch
                .iter()
                .map(|target| Box::pin(write(applier, target, self.apply_options(target), dry_run)))
                .collect();
            for (target, result) in batch.iter().zip(join_all(writes).await) {
                self.record_write(target, result, &mut left);
            }
            // A dry run leaves no trace, so it could not carry on where it stopped.
            if !dry_run {
                *writes_left = writes_left.saturating_sub(batch.len());
            }
        }
        Unfinished::check(left.failed)?;
        wait_for_all(&left.awaited)
    }

    fn record_unchanged(&mut self, targets: &[&Arc<Target>]) {
        for target in targets {
            let earlier = self.state.result(&target.id);
            if earlier.is_none_or(|earlier| earlier.hook_phase != Phase::Succeeded) {
                self.record_synced(target, "unchanged");
            }
        }
    }

    fn record_write(
        &mut self,
        target: &Target,
        result: Result<String, Error>,
        left: &mut LeftToWrite,
    ) {
        let id = &target.id;
        let dry_run = self.is_dry_run();
        match result {
            Ok(action) => self.record_synced(target, action),
            Err(Error::NoNamespace(name))
                if dry_run && self.state.result(&ObjectId::of_namespace(&name)).is_some() =>
            {
                let action = PlannedAction::Create.dry_run_result();
                let message = format!("{action}; not checked, as its namespace does not exist yet");
                self.record_synced(target, message);
            }
            Err(Error::Immutable { .. }) if !dry_run && self.destination.applier.is_running(id) => {
                left.awaited.push(format!(
                    "the end of {id}, which is then replaced (with the sync option Force=true, at \
                     once)"
                ));
            }
            Err(error) => {
                self.record(
                    id,
                    &target.api_version,
                    TaskOutcome::SyncFailed,
                    error.to_string(),
                );
                let problem = write_problem(target, &error);
                left.failed.push(FailedRequest { error, problem });
            }
        }
    }

    /// Waits until the objects are healthy, and fails if one is degraded.
    pub(super) fn wait_for_health(&self, items: Vec<&DeclaredObject>) -> Result<(), Unfinished> {
        if self.is_dry_run() {
            return Ok(());
        }
        let applier = &self.destination.applier;
        let mut awaited = Vec::new();
        let mut degraded = Vec::new();
        for item in items {
            if item.is_hook() || item.directives.ignore_health {
                continue;
            }
            let id = &item.target.id;
            applier.wake_at_status_timeout(id);
            let Some(health) = applier.health(id) else {
                continue;
            };
            match (health.status, shorten(health.message)) {
                (Health::Healthy, _) => {}
                (Health::Degraded, why) => {
                    let problem =
                        Problem::new(code::WAVE_DEGRADED, format!("it is Degraded: {why}"));
                    degraded.push(item.target.locate(problem));
                }
                (status, why) if why.is_empty() => {
                    awaited.push(format!("healthy state of {id} ({status})"));
                }
                (status, why) => awaited.push(format!("healthy state of {id} ({status}: {why})")),
            }
        }
        if !degraded.is_empty() {
            return Err(Unfinished::Failed(Failure::new(Cause::Rejected, &degraded)));
        }
        wait_for_all(&awaited)
    }
}

/// The objects that could not be written.
#[derive(Default)]
struct LeftToWrite {
    failed: Vec<FailedRequest>,
    /// What the others wait for.
    awaited: Vec<String>,
}

/// Returns the words for what was done.
async fn write(
    applier: &Applier,
    target: &Arc<Target>,
    options: ApplyOptions,
    dry_run: bool,
) -> Result<String, Error> {
    if !dry_run {
        let applied = applier.apply(target, &options).await?;
        return Ok(applied.action.as_str().into());
    }
    let action = PlannedAction::of_preview(&applier.preview(target, &options).await?);
    // A preview of a new object is its manifest, which the server has yet to check.
    if action == PlannedAction::Create {
        applier.validate(target, &options).await?;
    }
    Ok(action.dry_run_result())
}
