//! Runs a hook exactly once in each attempt.
//!
//! A hook carries the name of its attempt and phase, so a restart finds it rather than starts it
//! again. A finalizer keeps it until its result is in the stored status, whatever its time to live;
//! [`hook_cleanup`] removes that.

use std::sync::Arc;

use tandem_manifest::{Manifest, Object, Owner, Problem, code};
use tandem_prune::{DELETION, Verdict, allows};
use tandem_sync::{
    Error, Kind, Propagation, Target,
    applier::{ApplyOptions, Pruned},
    completion::{self, runs_to_completion},
};
use tenant_model::{
    application::status::{Cause, Phase, SyncPhase, SyncStage, TaskOutcome, TaskResult, shorten},
    metadata::Metadata,
    rules::{
        admit::{self, DeclaredObject},
        directives::SyncRole,
        hooks::{generated_name, progress},
        plan::PlannedAction,
    },
};

use super::{Attempt, Unfinished, unfinished::FailedRequest};
use crate::application::{
    comparison::write_problem,
    destination::Takeover,
    hook_cleanup::{self, FINALIZER},
    status::version_of,
};

/// Annotation: the attempt and phase for which a hook was created.
const RUN: &str = "tandem.gitops/hook-run";

fn has_running_pods(live: &Object) -> bool {
    live.0["status"]["ready"].as_u64() > Some(0) || live.text("/status/phase") == "Running"
}

fn runs_in_a_sync(item: &DeclaredObject) -> bool {
    let SyncRole::Hook(phases, _) = &item.directives.role else {
        return false;
    };
    let mut phases = phases.iter();
    phases.any(|phase| !matches!(phase, SyncPhase::PreDelete | SyncPhase::PostDelete))
}

fn failed_write(target: &Target, error: Error) -> FailedRequest {
    let problem = write_problem(target, &error);
    FailedRequest { error, problem }
}

fn hook_failure(target: &Target, message: impl Into<String>) -> Unfinished {
    let problem = Problem::new(code::HOOK_FAILED, message.into());
    Unfinished::failed(Cause::Rejected, target.locate(problem))
}

/// What a hook's recorded result means for its step.
fn ended_run(target: &Target, phase: SyncPhase, result: Phase, why: &str) -> Option<Unfinished> {
    if result == Phase::Succeeded {
        return None;
    }
    Some(hook_failure(
        target,
        format!("the {phase} hook failed: {why}"),
    ))
}

impl Attempt<'_> {
    /// Refuses the sync if another owner keeps an object of a hook's name. One that cannot be read
    /// fails in its own step.
    pub(super) async fn check_hook_owners(&self) -> Result<(), Unfinished> {
        if !self.state.operation.sync.runs_hooks() {
            return Ok(());
        }
        let applier = &self.destination.applier;
        let mut refused = Vec::new();
        for item in self.declared.iter().filter(|item| runs_in_a_sync(item)) {
            let id = &item.target.id;
            if let Ok(kind) = &item.kind
                && let Ok(Some(live)) = applier.cluster().get(kind, &id.namespace, &id.name).await
                && let Some(other) = Owner::of(&live)
                && other != *applier.owner()
                && self.destination.request_takeover(&other, id).await == Takeover::Refused
            {
                refused.push(failed_write(&item.target, Error::Owned(other)));
            }
        }
        Unfinished::check(refused)
    }

    /// Starts a hook or checks on it. Returns what it still waits for, or its failure; an error
    /// stops the step at once.
    pub(super) async fn run_hook(
        &mut self,
        stage: SyncStage,
        item: &DeclaredObject,
    ) -> Result<Option<Unfinished>, Unfinished> {
        let phase = SyncPhase::from(stage);
        let run = format!("{}-{phase}", self.state.attempt());
        let target = self
            .hook_instance(item, phase, &run)
            .map_err(|problem| Unfinished::failed(Cause::Refused, problem))?;
        let id = &target.id;
        let mut tasks = self.state.sync_result.resources.iter();
        let has_started = match tasks.find(|task| task.id == *id && task.hook_type == Some(phase)) {
            Some(task) if task.hook_phase.has_ended() => {
                return Ok(ended_run(&target, phase, task.hook_phase, &task.message));
            }
            task => task.is_some(),
        };
        if self.is_dry_run() {
            self.record_hook(
                &target,
                phase,
                Phase::Succeeded,
                PlannedAction::Run.dry_run_result(),
            );
            return Ok(None);
        }
        let applier = &self.destination.applier;
        let failed = |error| FailedRequest::about(id, error);
        let kind = item.kind.clone().map_err(failed)?;
        let read = || applier.cluster().get(&kind, &id.namespace, &id.name);
        let is_this_run = |live: &Object| {
            live.annotation(RUN) == Some(&run) && Owner::of(live).as_ref() == Some(applier.owner())
        };
        let mut live = read().await.map_err(failed)?;
        if !has_started && !live.as_ref().is_some_and(is_this_run) {
            self.check_stop()?;
            self.start_hook(item, &target, &kind, live).await?;
            live = read().await.map_err(failed)?;
        }
        Ok(self.record_hook_progress(&target, phase, &kind, live.filter(is_this_run)))
    }

    /// `live` is this attempt's run of the hook, if that still exists.
    fn record_hook_progress(
        &mut self,
        target: &Target,
        phase: SyncPhase,
        kind: &Kind,
        live: Option<Object>,
    ) -> Option<Unfinished> {
        if let Some(live) = live {
            let applier = &self.destination.applier;
            applier.wake_at_status_timeout_of(kind, &live);
            let (result, message) = progress(&live, applier.health_of(kind, &live));
            let message = shorten(message);
            if result.has_ended() {
                self.record_hook(target, phase, result, message.clone());
                return ended_run(target, phase, result, &message);
            }
            if !live.is_terminating() {
                let mut what = format!("completion of hook {}", target.id);
                if !message.is_empty() {
                    what += &format!(" ({message})");
                }
                self.record_hook(target, phase, Phase::Running, message);
                return Some(if has_running_pods(&live) {
                    Unfinished::HookRunning(what)
                } else {
                    Unfinished::Waiting(what)
                });
            }
        }
        let message = "it was deleted before it had finished";
        self.record_hook(target, phase, Phase::Failed, message.into());
        ended_run(target, phase, Phase::Failed, message)
    }

    fn record_hook(&mut self, target: &Target, phase: SyncPhase, result: Phase, message: String) {
        self.state.record(TaskResult {
            id: target.id.clone(),
            version: version_of(&target.api_version).into(),
            status: Some(TaskOutcome::Synced),
            message: shorten(message),
            hook_type: Some(phase),
            hook_phase: result,
            sync_phase: phase,
        });
    }

    /// The hook as this attempt creates it.
    fn hook_instance(
        &self,
        item: &DeclaredObject,
        phase: SyncPhase,
        run: &str,
    ) -> Result<Arc<Target>, Problem> {
        let mut object = item.target.object();
        if object.name().is_empty() {
            let name = self.generate_name(item, object.text("/metadata/generateName"), phase);
            object.metadata_mut().insert("name".into(), name.into());
        }
        object.set_annotation(RUN, run);
        if runs_to_completion(&item.target.id) {
            let mut finalizers = object.finalizers();
            finalizers.push(FINALIZER.into());
            object.set_finalizers(finalizers);
        }
        let is_namespaced = !object.namespace().is_empty();
        let manifest = Manifest {
            object,
            origin: item.target.origin.clone(),
        };
        let owner = self.destination.applier.owner();
        let target = Target::new(manifest, is_namespaced, self.scope.namespace(), owner)?;
        admit::target(&target, self.scope.admission())?;
        Ok(Arc::new(target.derived_from(&item.target)))
    }

    fn generate_name(&self, item: &DeclaredObject, prefix: &str, phase: SyncPhase) -> String {
        let revisions = self.state.sync_result.at.list();
        let revision = revisions.first().map_or("", String::as_str);
        let earlier = self
            .declared
            .iter()
            .take_while(|other| !Arc::ptr_eq(&other.target, &item.target))
            .filter(|other| other.target.id == item.target.id)
            .count();
        let started = self.state.started_at.0.as_second();
        generated_name(prefix, revision, phase, started, earlier)
    }

    /// `old` is the object that has the hook's name now.
    async fn start_hook(
        &self,
        item: &DeclaredObject,
        target: &Arc<Target>,
        kind: &Kind,
        old: Option<Object>,
    ) -> Result<(), Unfinished> {
        let applier = &self.destination.applier;
        if let Some(old) = &old {
            match Owner::of(old) {
                Some(other) if other != *applier.owner() => {
                    self.take_over_hook(target, other).await?;
                    return Err(Unfinished::Yield);
                }
                Some(_) if must_replace(item, old) => {
                    self.delete_last_run(target, kind, old).await?
                }
                None if runs_to_completion(&target.id) => {
                    let message = "one of this name exists that no Application manages; delete it, \
                                   or rename the hook";
                    return Err(hook_failure(target, message));
                }
                _ => {}
            }
        }
        let applied = applier.apply(target, &self.apply_options(target)).await;
        applied.map_err(|error| failed_write(target, error))?;
        Ok(())
    }

    /// Only its owner may delete the old hook, so the ownership markers are changed first.
    async fn take_over_hook(
        &self,
        target: &Arc<Target>,
        other: Owner,
    ) -> Result<(), FailedRequest> {
        let applier = &self.destination.applier;
        let failed = |error| failed_write(target, error);
        if self.destination.request_takeover(&other, &target.id).await == Takeover::Refused {
            return Err(failed(Error::Owned(other)));
        }
        let only_markers = ApplyOptions {
            create_only: true,
            ..self.apply_options(target)
        };
        applier.apply(target, &only_markers).await.map_err(failed)?;
        applier.forget(&target.id);
        applier.intend([target]).await.map_err(failed)
    }

    /// One that holds data is deleted only if the hook's own annotation allows that.
    async fn delete_last_run(
        &self,
        target: &Target,
        kind: &Kind,
        old: &Object,
    ) -> Result<(), Unfinished> {
        let applier = &self.destination.applier;
        let failed = |error| failed_write(target, error);
        let old = hook_cleanup::remove_finalizer(applier, kind, old)
            .await
            .map_err(failed)?;
        let may_lose_data = allows(target.directive(DELETION));
        let verdict = applier
            .plan_replacement(&old, Some(target), may_lose_data)
            .await;
        let why = match verdict.map_err(failed)? {
            Verdict::Delete(permit) => {
                let pruned = applier.prune(&permit, Propagation::Background).await;
                return match pruned.map_err(failed)? {
                    Pruned::Deleted => Ok(()),
                    Pruned::Deleting => Err(failed(Error::Terminating).into()),
                    Pruned::Changed => Err(Unfinished::Yield),
                };
            }
            Verdict::Retain(why) | Verdict::Wait(why) | Verdict::NeedsApproval(why) => why,
        };
        if !runs_to_completion(&target.id) {
            return Ok(());
        }
        // Applied in place, it would be mistaken for the new run.
        let message =
            format!("the last run is not deleted, because {why}; annotate it {DELETION}: allowed");
        Err(hook_failure(target, message))
    }
}

/// The status of a hook that runs to an end describes that run alone, and a generated name requests
/// a new object.
fn must_replace(item: &DeclaredObject, old: &Object) -> bool {
    runs_to_completion(&item.target.id)
        || completion::has_end_time(old)
        || item.target.id.name.is_empty()
        || matches!(item.directives.role, SyncRole::Hook(_, cleanup) if cleanup.before_creation)
}
