//! Runs the hooks of one stage of a release, one after the other, as Helm does.

use std::sync::Arc;

use tandem_manifest::{ObjectId, Problem, code, truncate};
use tandem_sync::{
    Error, Target,
    applier::{HookRoom, HookStartError},
    completion::runs_to_completion,
    hook::{self, HelmEvent, HookProgress, HookState},
};
use tracing::{info, warn};

use super::{Reconcile, run_of};
use crate::{
    controller::{applier, sync::retries::Operation},
    desired::{
        default_namespace,
        release::{Hook, Release},
    },
    rootsync::{HookFailure, ReleaseStage, ReleaseStatus},
};

const MESSAGE_LIMIT: usize = 1000;

impl Reconcile<'_> {
    /// Goes on with the hooks of `record`'s stage, and enters `next` once all have succeeded.
    pub(super) async fn run_stage(
        &mut self,
        release: &Release,
        mut record: ReleaseStatus,
        next: ReleaseStage,
    ) {
        let Some(event) = record.event() else {
            return;
        };
        let hooks = release.hooks_of(event);
        record.retry_if_requested(&self.settings.requests.sync);
        if record.failure.is_none() {
            // A restart must find the run's name before any hook carries it.
            if !hooks.is_empty() && !self.store_record(&record).await {
                return;
            }
            self.run_hooks(&hooks, &mut record).await;
            // A hook is the only evidence of its result until this is stored.
            if !self.store_record(&record).await {
                return;
            }
            let has_ended = record.failure.is_some() || record.hooks_succeeded >= hooks.len();
            if !has_ended {
                return;
            }
            if let Err(problem) = self.clean_up(&record).await {
                self.outcome.problems.push(problem);
                return;
            }
        }
        match &record.failure {
            Some(failure) => {
                self.outcome
                    .problems
                    .push(failed(event, failure, &self.settings.retry_command()))
            }
            None => {
                record.enter(next);
                self.outcome.made_progress |= self.store_record(&record).await;
            }
        }
    }

    /// Runs hooks until one has to be waited for, or fails.
    async fn run_hooks(&mut self, hooks: &[&Hook], record: &mut ReleaseStatus) {
        while let Some(hook) = hooks.get(record.hooks_succeeded) {
            let instance = match self.instance(hook, record) {
                Ok(instance) => instance,
                Err(problem) => {
                    self.outcome.problems.push(problem);
                    return;
                }
            };
            let id = &instance.id;
            let has_started = record.current_hook.as_ref() == Some(id);
            let Some(progress) = self.start_or_check(hook, &instance, has_started).await else {
                return;
            };
            record.current_hook = None;
            match progress.state {
                HookState::Succeeded => {
                    info!(release = record.name, hook = %id, "a hook has succeeded");
                    record.hooks_succeeded += 1;
                }
                HookState::Failed => {
                    warn!(release = record.name, hook = %id, "a hook has failed");
                    record.failure = Some(HookFailure {
                        hook: id.clone(),
                        message: truncate(progress.message, MESSAGE_LIMIT),
                        sync_request: self.settings.requests.sync.clone(),
                    });
                    return;
                }
                HookState::Pending | HookState::Running => {
                    record.current_hook = Some(id.clone());
                    self.report_running(id, record, &progress);
                    return;
                }
            }
        }
    }

    fn instance(&self, hook: &Hook, record: &ReleaseStatus) -> Result<Arc<Target>, Problem> {
        let run = record.run().unwrap_or_default();
        let suffix = format!("{run}-{}", record.hooks_succeeded);
        let name = |prefix: &str| hook::generated_name(prefix, &suffix);
        let owner = self.worker.applier.owner();
        hook::instance(&hook.target, &run, owner, default_namespace(owner), name).map(Arc::new)
    }

    fn report_running(&mut self, id: &ObjectId, record: &ReleaseStatus, progress: &HookProgress) {
        let event = record.event().map_or("", HelmEvent::as_str);
        let mut reason = format!("its own end, as a {event} hook of {}", record.name);
        if !progress.message.is_empty() {
            reason += &format!(" ({})", progress.message);
        }
        self.report_waiting(id, &reason);
    }

    /// `None` if the hook cannot be started or read now, which is reported.
    async fn start_or_check(
        &mut self,
        hook: &Hook,
        instance: &Arc<Target>,
        has_started: bool,
    ) -> Option<HookProgress> {
        let id = &instance.id;
        if !has_started {
            let prerequisites = self.desired.prerequisites(id);
            if let Some(reason) = prerequisites.iter().find_map(|id| self.why_not_ready(id)) {
                self.report_waiting(id, &reason);
                return None;
            }
        }
        let operation = || Operation::Apply(instance.clone());
        if let Some(error) = self.retries.carry_over_backoff(id, &operation()) {
            self.outcome.problems.push(instance.problem(&error));
            return None;
        }
        match self.request_progress(hook, instance, has_started).await {
            Ok(progress) => return progress,
            Err(HookStartError::Request(Error::Terminating)) => {
                self.report_waiting(id, "its last run to be deleted");
            }
            Err(HookStartError::Request(error)) => {
                self.retries.record_failure(id, operation(), &error);
                self.outcome.problems.push(instance.problem(&error));
            }
            Err(error) => {
                let problem = Problem::new(code::REJECTED, error.to_string());
                self.outcome.problems.push(instance.locate(problem));
            }
        }
        None
    }

    /// `None` if the object that has the hook's name has changed meanwhile.
    async fn request_progress(
        &mut self,
        hook: &Hook,
        instance: &Arc<Target>,
        has_started: bool,
    ) -> Result<Option<HookProgress>, HookStartError> {
        let worker = self.worker;
        let applier = &worker.applier;
        let id = &instance.id;
        let kind = applier
            .cluster()
            .kind(&instance.api_version, &id.kind)
            .await?;
        let read = || applier.cluster().get(&kind, &id.namespace, &id.name);
        let is_this_run = |live: &_| applier.is_hook_run(instance, live);
        let mut live = read().await?;
        if !has_started && !live.as_ref().is_some_and(is_this_run) {
            if let Some(old) = &live {
                let options = applier::options(&worker.protected, instance, self.commit.clone());
                let room = applier
                    .make_room_for_hook(instance, &kind, old, hook.policy, &options)
                    .await?;
                if room == HookRoom::Changed {
                    self.outcome.made_progress = true;
                    return Ok(None);
                }
            }
            let applied = worker.apply(instance, self.commit).await?;
            worker.reporter.changed(id, applied.action.as_str());
            // The next reconcile starts to watch its kind.
            self.outcome.made_progress = true;
            live = read().await?;
        }
        Ok(Some(match live.filter(is_this_run) {
            Some(live) if runs_to_completion(id) || id.is_crd() => {
                applier.hook_progress(&kind, &live)
            }
            // Helm waits for nothing else, and a volume claim may be bound only for a later hook.
            Some(_) => HookProgress::created(),
            None => HookProgress::deleted(),
        }))
    }

    /// Releases the hooks of a stage that has ended, and deletes those whose policy says so. After
    /// a failure the earlier hooks stay, because a retry may need them.
    async fn clean_up(&self, record: &ReleaseStatus) -> Result<(), Problem> {
        let applier = &self.worker.applier;
        let hooks = applier.select(|entry| {
            if record.is_of_stage(run_of(entry)?) {
                entry.target.clone()
            } else {
                None
            }
        });
        for target in hooks {
            let policy = Hook::policy_of(&target);
            let is_due = match &record.failure {
                None => policy.on_success,
                Some(failure) => policy.on_failure && failure.hook == target.id,
            };
            let problem = |error| target.problem(&error);
            let live = applier.release_hook(&target.id).await.map_err(problem)?;
            if is_due && let Some(live) = live {
                applier.delete_hook(&live).await.map_err(problem)?;
            }
        }
        Ok(())
    }
}

fn failed(event: HelmEvent, failure: &HookFailure, retry_command: &str) -> Problem {
    let message = format!(
        "the {} hook failed: {}; read its Pod's logs, and then change the chart's values or run \
         `{retry_command}` to try it again",
        event.as_str(),
        failure.message.trim_end_matches('.')
    );
    Problem::new(code::HOOK_FAILED, message).on(failure.hook.clone())
}
