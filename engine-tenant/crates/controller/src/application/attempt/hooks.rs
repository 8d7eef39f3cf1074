//! Runs a hook exactly once in each attempt. Its [run](hook::RUN) is the attempt and the phase, and
//! its result is stored in the Application's status.

use std::sync::Arc;

use tandem_manifest::{Object, Owner, Problem, code};
use tandem_sync::{
    Error, Kind, Target,
    applier::{HookRoom, HookStartError},
    hook::{self, HookDeletePolicy, HookProgress, HookState},
};
use tenant_model::{
    application::status::{Cause, Phase, SyncPhase, SyncStage, TaskOutcome, TaskResult, shorten},
    rules::{
        admit::{self, DeclaredObject},
        directives::SyncRole,
        hooks::generated_name,
        plan::PlannedAction,
    },
};

use super::{Attempt, Unfinished, unfinished::FailedRequest};
use crate::application::{comparison::write_problem, destination::Takeover, status::version_of};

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
        let is_this_run = |live: &Object| applier.is_hook_run(&target, live);
        let mut live = read().await.map_err(failed)?;
        if !has_started && !live.as_ref().is_some_and(is_this_run) {
            self.check_stop()?;
            self.start_hook(item, &target, &kind, live).await?;
            live = read().await.map_err(failed)?;
        }
        let progress = match live.filter(is_this_run) {
            Some(live) => applier.hook_progress(&kind, &live),
            None => HookProgress::deleted(),
        };
        Ok(self.record_hook_progress(&target, phase, progress))
    }

    fn record_hook_progress(
        &mut self,
        target: &Target,
        phase: SyncPhase,
        progress: HookProgress,
    ) -> Option<Unfinished> {
        let message = shorten(progress.message);
        let result = match progress.state {
            HookState::Pending | HookState::Running => Phase::Running,
            HookState::Succeeded => Phase::Succeeded,
            HookState::Failed => Phase::Failed,
        };
        self.record_hook(target, phase, result, message.clone());
        if result.has_ended() {
            return ended_run(target, phase, result, &message);
        }
        let mut what = format!("completion of hook {}", target.id);
        if !message.is_empty() {
            what += &format!(" ({message})");
        }
        Some(if progress.state == HookState::Running {
            Unfinished::HookRunning(what)
        } else {
            Unfinished::Waiting(what)
        })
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
        let owner = self.destination.applier.owner();
        let name = |prefix: &str| self.generate_name(item, prefix, phase);
        let target = hook::instance(&item.target, run, owner, self.scope.namespace(), name)?;
        admit::target(&target, self.scope.admission())?;
        Ok(Arc::new(target))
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
        let options = self.apply_options(target);
        if let Some(old) = &old {
            if let Some(other) = Owner::of(old)
                && other != *applier.owner()
                && self.destination.request_takeover(&other, &target.id).await == Takeover::Refused
            {
                return Err(failed_write(target, Error::Owned(other)).into());
            }
            let policy = delete_policy(item);
            match applier
                .make_room_for_hook(target, kind, old, policy, &options)
                .await
            {
                Ok(HookRoom::Ready) => {}
                Ok(HookRoom::Changed) => return Err(Unfinished::Yield),
                Err(HookStartError::Request(error)) => {
                    return Err(failed_write(target, error).into());
                }
                Err(error) => return Err(hook_failure(target, error.to_string())),
            }
        }
        let applied = applier.apply(target, &options).await;
        applied.map_err(|error| failed_write(target, error))?;
        Ok(())
    }
}

fn delete_policy(item: &DeclaredObject) -> HookDeletePolicy {
    let mut policy = match item.directives.role {
        SyncRole::Hook(_, policy) => policy,
        SyncRole::Resource | SyncRole::Skipped => HookDeletePolicy::default(),
    };
    // A generated name requests a new object.
    policy.before_creation |= item.target.id.name.is_empty();
    policy
}
