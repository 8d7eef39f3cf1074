//! Running a hook exactly once in each attempt.
//!
//! A hook carries the name of its attempt and phase, so a restart finds it rather than starts it
//! again. A finalizer keeps it until its result is in the stored status, whatever its time to live.

use std::sync::Arc;

use serde_json::json;
use tandem_manifest::{Manifest, Object, ObjectId, Owner, Problem, code, ownership::Engine};
use tandem_prune::{DELETION, Permit, Verdict, allows};
use tandem_sync::{
    Error, Kind, Patch, Propagation, Target, Write,
    applier::{self, Pruned},
    completion::{self, runs_to_completion},
    watch::ObservedState,
};
use tenant_model::{
    application::status::{
        Cause, Failure, OperationState, Outcome, Phase, Stage, SyncPhase, TaskResult, shorten,
    },
    metadata::Metadata,
    rules::{
        admit::{self, Declared},
        directives::{Directives, Role, is_hook},
        hooks::{generated_name, progress},
        options::Options,
        plan::Action,
    },
};
use tenant_state::scope::Scope;

use super::{
    run::{Halt, Run, refusal},
    site::{Found, Site},
};

const FINALIZER: &str = "argocd.argoproj.io/hook-finalizer";
/// Annotation: the attempt and phase for which a hook was created.
const RUN: &str = "tandem.gitops/hook-run";

fn is_at_work(live: &Object) -> bool {
    live.0["status"]["ready"].as_u64() > Some(0) || live.text("/status/phase") == "Running"
}

/// The permit to delete a hook, or why it stays. One that holds data goes only if its own
/// annotation allows that.
async fn permit(
    site: &Site,
    live: &Object,
    next: Option<&Target>,
    is_allowed: bool,
) -> Result<Result<Permit, String>, Error> {
    Ok(
        match site
            .applier
            .plan_replacement(live, next, is_allowed)
            .await?
        {
            Verdict::Delete(permit) => Ok(permit),
            Verdict::Retain(why) | Verdict::Wait(why) | Verdict::NeedsApproval(why) => {
                Err(why.to_string())
            }
        },
    )
}

impl Run<'_> {
    /// Refuses the sync if another owner keeps an object of a hook's name. One that cannot be read
    /// fails at its turn.
    pub async fn check_hooks(&self) -> Result<(), Halt> {
        let applier = &self.site.applier;
        let mut refusals = Vec::new();
        let runs = |item: &&Declared| {
            let is_due =
                |phase: &SyncPhase| !matches!(phase, SyncPhase::PreDelete | SyncPhase::PostDelete);
            matches!(&item.directives.role, Role::Hook(phases, _) if phases.iter().any(is_due))
                && self.state.operation.sync.runs_hooks()
        };
        for Declared { target, kind, .. } in self.declared.iter().filter(runs) {
            let Ok(kind) = kind else { continue };
            let live = applier
                .cluster()
                .get(kind, &target.id.namespace, &target.id.name)
                .await
                .ok()
                .flatten();
            if let Some(other) = live
                .as_ref()
                .and_then(Owner::of)
                .filter(|other| other != applier.owner())
                && let Found::Owned(other) = self.site.contest(&other, &target.id).await
            {
                let error = Error::Owned(other);
                let problem = refusal(target, &error);
                refusals.push((error, problem));
            }
        }
        Halt::of(refusals)
    }

    /// Starts a hook or looks at it. Gives what it still waits for, or its failure; an error stops
    /// the step at once.
    pub async fn hook(&mut self, stage: Stage, item: &Declared) -> Result<Option<Halt>, Halt> {
        let phase = SyncPhase::from(stage);
        let mark = format!("{}-{phase}", self.state.attempt());
        let target = self
            .instance(item, phase, &mark)
            .map_err(|problem| Halt::Failed(Failure::new(Cause::Refused, &[problem])))?;
        let id = &target.id;
        let applier = &self.site.applier;
        let recorded = self
            .state
            .sync_result
            .resources
            .iter()
            .find(|it| it.id == *id && it.hook_type == Some(phase));
        let failed = |why: &str| {
            let problem = target.locate(Problem::new(
                code::HOOK_FAILED,
                format!("the {phase} hook failed: {why}"),
            ));
            Some(Halt::Failed(Failure::new(Cause::Rejected, &[problem])))
        };
        let has_started = match recorded {
            Some(result) if result.hook_phase == Phase::Succeeded => return Ok(None),
            Some(result) if result.hook_phase.has_ended() => return Ok(failed(&result.message)),
            recorded => recorded.is_some(),
        };
        if self.state.operation.sync.dry_run {
            self.note(
                &target,
                phase,
                Phase::Succeeded,
                Action::Run.dry_run_result(),
            );
            return Ok(None);
        }
        let kind = item.kind.clone().map_err(|error| Halt::at(id, error))?;
        let read = || async {
            applier
                .cluster()
                .get(&kind, &id.namespace, &id.name)
                .await
                .map_err(|error| Halt::at(id, error))
        };
        let is_this_run = |live: &Object| {
            live.annotation(RUN) == Some(&mark) && Owner::of(live).as_ref() == Some(applier.owner())
        };
        let mut live = read().await?;
        if !has_started && !live.as_ref().is_some_and(is_this_run) {
            if let Some(stop) = self.stop.take() {
                return Err(Halt::Failed(stop));
            }
            self.start(item, &target, &kind, live).await?;
            live = read().await?;
        }
        let live = live.filter(is_this_run);
        let (ended, message) = match live
            .as_ref()
            .map(|live| (live, progress(live, applier.health_of(&kind, live))))
        {
            Some((_, (ended, message))) if ended.has_ended() => (ended, message),
            Some((live, (_, message))) if !live.is_terminating() => {
                let why = if message.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", shorten(message.clone()))
                };
                let what = format!("completion of hook {id}{why}");
                self.note(&target, phase, Phase::Running, message);
                return Ok(Some(if is_at_work(live) {
                    Halt::Working(what)
                } else {
                    Halt::Waiting(what)
                }));
            }
            _ => (
                Phase::Failed,
                "it was deleted before it had finished".into(),
            ),
        };
        let message = shorten(message);
        self.note(&target, phase, ended, message.clone());
        Ok(if ended == Phase::Failed {
            failed(&message)
        } else {
            None
        })
    }

    fn note(&mut self, target: &Target, phase: SyncPhase, hook_phase: Phase, message: String) {
        self.state.record(TaskResult {
            id: target.id.clone(),
            version: target
                .api_version
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .into(),
            status: Some(Outcome::Synced),
            message: shorten(message),
            hook_type: Some(phase),
            hook_phase,
            sync_phase: phase,
        });
    }

    /// The hook as this attempt creates it.
    fn instance(
        &self,
        item: &Declared,
        phase: SyncPhase,
        mark: &str,
    ) -> Result<Arc<Target>, Problem> {
        let mut object = item.target.object();
        if object.name().is_empty() {
            let revision = self
                .state
                .sync_result
                .at
                .list()
                .first()
                .map_or("", String::as_str);
            let before = self
                .declared
                .iter()
                .take_while(|other| !Arc::ptr_eq(&other.target, &item.target));
            let earlier = before
                .filter(|other| other.target.id == item.target.id)
                .count();
            let started = self.state.started_at.0.as_second();
            let name = generated_name(
                object.text("/metadata/generateName"),
                revision,
                phase,
                started,
                earlier,
            );
            object.metadata_mut().insert("name".into(), name.into());
        }
        object.set_annotation(RUN, mark);
        if runs_to_completion(&item.target.id) {
            let mut finalizers = object.finalizers();
            finalizers.push(FINALIZER.into());
            object.set_finalizers(finalizers);
        }
        let namespaced = !object.namespace().is_empty();
        let manifest = Manifest {
            object,
            origin: item.target.origin.clone(),
        };
        let target = Target::new(
            manifest,
            namespaced,
            self.scope.namespace(),
            self.site.applier.owner(),
        )?;
        admit::target(&target, self.scope.bounds())?;
        Ok(Arc::new(target.derived_from(&item.target)))
    }

    async fn start(
        &mut self,
        item: &Declared,
        target: &Arc<Target>,
        kind: &Kind,
        old: Option<Object>,
    ) -> Result<(), Halt> {
        let id = &target.id;
        let applier = &self.site.applier;
        let halt = |error: Error| {
            Halt::of(vec![(error.clone(), refusal(target, &error))])
                .err()
                .unwrap_or(Halt::Again)
        };
        // The status of one that runs to an end tells of that run alone, and a generated name asks
        // for a new object.
        let replaces = runs_to_completion(id)
            || old.as_ref().is_some_and(completion::has_end_time)
            || item.target.id.name.is_empty()
            || matches!(item.directives.role, Role::Hook(_, cleanup) if cleanup.before_creation);
        match old.as_ref().map(|old| (old, Owner::of(old))) {
            Some((_, Some(other))) if other != *applier.owner() => {
                if let Found::Owned(other) = self.site.contest(&other, id).await {
                    return Err(halt(Error::Owned(other)));
                }
                // Only its owner may delete the old hook, so the marks change hands first.
                let marks = applier::ApplyOptions {
                    create_only: true,
                    ..self.manner(target)
                };
                applier.apply(target, &marks).await.map_err(halt)?;
                applier.forget(id);
                applier.intend([target]).await.map_err(halt)?;
                return Err(Halt::Again);
            }
            Some((old, Some(_))) if replaces => {
                let old = release(self.site, kind, old).await.map_err(halt)?;
                let is_allowed = allows(target.directive(DELETION));
                match permit(self.site, &old, Some(target), is_allowed)
                    .await
                    .map_err(halt)?
                {
                    Ok(permit) => match applier
                        .prune(&permit, Propagation::Background)
                        .await
                        .map_err(halt)?
                    {
                        Pruned::Deleted => {}
                        Pruned::Deleting => return Err(halt(Error::Terminating)),
                        Pruned::Changed => return Err(Halt::Again),
                    },
                    // Applied in place, it would pass for the new run.
                    Err(why) if runs_to_completion(id) => {
                        let message = format!(
                            "the last run is not deleted, because {why}; annotate it {DELETION}: \
                             allowed"
                        );
                        let problem = target.locate(Problem::new(code::HOOK_FAILED, message));
                        return Err(Halt::Failed(Failure::new(Cause::Rejected, &[problem])));
                    }
                    Err(_) => {}
                }
            }
            Some((_, None)) if runs_to_completion(id) => {
                let message = "one of this name exists that no Application manages; delete it, or rename the \
                 hook";
                return Err(Halt::Failed(Failure::new(
                    Cause::Rejected,
                    &[target.locate(Problem::new(code::HOOK_FAILED, message))],
                )));
            }
            _ => {}
        }
        applier
            .apply(target, &self.manner(target))
            .await
            .map(drop)
            .map_err(halt)
    }
}

/// Takes the finalizer off a hook, and gives the hook as it then is.
async fn release(site: &Site, kind: &Kind, live: &Object) -> Result<Object, Error> {
    let Some(index) = live.finalizers().iter().position(|name| name == FINALIZER) else {
        return Ok(live.clone());
    };
    let path = format!("/metadata/finalizers/{index}");
    let patch =
        json!([{"op": "test", "path": path, "value": FINALIZER}, {"op": "remove", "path": path}]);
    let write = Write::by(Engine::Tenant.field_manager());
    match site
        .applier
        .cluster()
        .patch(
            kind,
            live.namespace(),
            live.name(),
            Patch::Json(&patch),
            write,
        )
        .await
    {
        Err(error) if error.is_not_found() => Ok(live.clone()),
        answer => answer,
    }
}

/// Releases a hook of the inventory, and gives it if it exists.
async fn let_go(site: &Site, id: &ObjectId) -> Result<Option<Object>, Error> {
    let applier = &site.applier;
    let cluster = site.applier.cluster();
    let Some(tracked) = applier.inventory_entry(id) else {
        return Ok(None);
    };
    let kind = cluster.kind(&tracked.api_version, &id.kind).await?;
    let live = cluster.get(&kind, &id.namespace, &id.name).await?;
    let Some(live) = live.filter(|live| Owner::of(live).as_ref() == Some(applier.owner())) else {
        return Ok(None);
    };
    release(site, &kind, &live).await.map(Some)
}

/// Ends an attempt's hooks: releases them, and deletes those whose policy says so or that were
/// stopped half way. Without a `scope`, nothing is deleted.
pub async fn tidy(
    site: &Site,
    scope: Option<&Scope>,
    state: &OperationState,
) -> Result<(), Problem> {
    let cause = state.failure.as_ref().map(|failure| failure.cause);
    for result in state
        .sync_result
        .resources
        .iter()
        .filter(|result| result.hook_type.is_some())
    {
        let id = &result.id;
        let is_cut_short = !result.hook_phase.has_ended() && cause >= Some(Cause::Refused);
        let failure = |error: Error| error.problem().on(id.clone());
        let Some(live) = let_go(site, id).await.map_err(failure)? else {
            continue;
        };
        // The live object says whether it is a hook, because anyone who can patch the status can
        // call it one.
        let Ok(Role::Hook(_, cleanup)) =
            Directives::of(&live, Options::default()).map(|it| it.role)
        else {
            continue;
        };
        let is_due = is_cut_short
            || if cause.is_none() {
                cleanup.on_success
            } else {
                cleanup.on_failure
            };
        if is_due
            && scope.is_some_and(|scope| scope.bounds().permits(id).is_ok())
            && let Ok(permit) = permit(site, &live, None, allows(live.annotation(DELETION)))
                .await
                .map_err(failure)?
        {
            site.applier
                .prune(&permit, Propagation::Background)
                .await
                .map_err(failure)?;
        }
    }
    Ok(())
}

/// Between operations: forgets hooks that are gone, other than Secrets, and releases those that
/// wait to be, or with `all`, every one.
pub async fn sweep(site: &Site, all: bool) {
    for id in site
        .applier
        .select(|tracked| is_hook(tracked).then(|| tracked.id.clone()))
    {
        match site.applier.observed(&id) {
            // Its manifest may be the only copy of a generated password.
            ObservedState::Absent if id.is_secret() && !all => {}
            ObservedState::Absent => site.applier.forget(&id),
            ObservedState::Present(seen)
                if runs_to_completion(&id) && (all || seen.terminating) =>
            {
                if let Err(error) = let_go(site, &id).await {
                    tracing::warn!(%id, %error, "cannot release a hook");
                }
            }
            _ => {}
        }
    }
}
