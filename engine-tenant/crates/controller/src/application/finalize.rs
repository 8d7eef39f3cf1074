//! Finalizes an Application that is being deleted: runs its PreDelete hooks, deletes its objects if
//! a finalizer requests that, runs its PostDelete hooks, and removes the engine's finalizers.
//!
//! The steps themselves are an [`Attempt`], as in a sync.

use std::{mem, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::ownership::CASCADE;
use tandem_sync::Error;
use tenant_model::{
    application::{
        finalizers::{HOOKS, is_ours},
        operation::Operation,
        overview::OperationKind,
        spec::Retry,
        status::{
            self, Cause, ConditionKind, Failure, OperationState, Phase, Position, SyncPhase,
            SyncStage,
        },
    },
    metadata::Metadata,
    rules::{
        admit::{self, Declaration, DeclaredObject},
        directives::SyncRole,
        options::{PrunePropagation, SyncOptions},
        settings::AppSettings,
    },
};
use tenant_state::{
    desired::Desired,
    retained::{self, RetainedRecord},
    scope::AppScope,
};

use super::{
    attempt::{Attempt, Progress, permissions_deadline},
    destination::Destination,
    operation::{self, end_attempt, is_cleaning_up, stored_step},
    prune::Approval,
    reconcile::Reconcile,
    sources::Loaders,
};

fn is_hook_in(item: &DeclaredObject, phases: &[SyncPhase]) -> bool {
    match &item.directives.role {
        SyncRole::Hook(own, _) => own.iter().any(|phase| phases.contains(phase)),
        _ => false,
    }
}

/// Keeps a finalizer for each sort of deletion hook that is declared, and for no other.
pub fn update_hook_finalizers(reconcile: &mut Reconcile, declaration: &Declaration) {
    let finalizers = &mut reconcile.metadata.finalizers;
    for (phase, name) in HOOKS {
        if !declaration
            .items
            .iter()
            .any(|item| is_hook_in(item, &[phase]))
        {
            finalizers.retain(|finalizer| !finalizer.starts_with(name));
        } else if !finalizers.iter().any(|finalizer| finalizer == name) {
            finalizers.push(name.into());
        }
    }
}

/// Whether the Application's deletion waits for this engine, and no sync is left to end first.
pub fn is_due(reconcile: &Reconcile) -> bool {
    reconcile.app.is_terminating() && !reconcile.is_syncing() && reconcile.has_own_finalizer()
}

/// Nothing can be deleted on a cluster that is not registered, so the deletion does not wait.
pub fn without_cluster(reconcile: &mut Reconcile) {
    if is_due(reconcile) {
        remove_finalizers(reconcile);
    }
}

/// An Application that is invalid or not permitted can delete nothing. Its deletion ends if it has
/// no objects, or if only its project is in the way and [`permissions_deadline`] has passed.
pub fn while_invalid(reconcile: &mut Reconcile, destination: Option<&Destination>) {
    if !is_due(reconcile) {
        return;
    }
    let has_no_objects = match destination {
        Some(destination) => destination.inventory_ids(|_| true).is_empty(),
        None => reconcile.status.history.is_empty() && reconcile.status.resources.is_empty(),
    };
    if has_no_objects {
        remove_finalizers(reconcile);
        return;
    }
    let app = reconcile.app;
    let shared = &reconcile.worker.shared;
    if let Ok(settings) = AppSettings::of(app)
        && shared.store.project(app.project()).is_ok()
    {
        let deadline = permissions_deadline(app, &settings, shared.wait_timeout);
        if deadline <= Timestamp::now() {
            warn_of_objects_left(reconcile, "its project no longer permits it");
            remove_finalizers(reconcile);
            return;
        }
        reconcile.requeue.at_timestamp(deadline);
    }
    let message = "its objects cannot be deleted until the spec is valid and permitted; to leave \
                   them, remove the finalizers";
    let conditions = &mut reconcile.conditions;
    conditions.add(ConditionKind::DeletionError, message.to_owned());
}

/// Takes the deletion as far as it can go now. It retries each failure; removing a finalizer by
/// hand skips its part.
pub async fn advance(
    reconcile: &mut Reconcile<'_>,
    loaders: &mut Loaders,
    destination: &Destination,
    scope: &AppScope,
) {
    Box::pin(destination.record_untracked(scope, &Declaration::default(), reconcile.status)).await;
    let mut state = match reconcile.status.deletion_state.take() {
        Some(state) if !matches!(state.phase, Phase::Failed | Phase::Error) => state,
        _ => new_deletion_state(),
    };
    while !state.phase.has_ended() {
        let result = if is_cleaning_up(&state) {
            let kind = OperationKind::Deletion;
            Ok(end_attempt(
                reconcile.app,
                Some(destination),
                Some(scope),
                &mut state,
                kind,
            )
            .await)
        } else {
            Box::pin(attempt(reconcile, loaders, destination, scope, &mut state)).await
        };
        match result {
            Ok(Progress::Done) => {}
            Ok(progress) => {
                progress.requeue(&mut reconcile.requeue);
                break;
            }
            Err(failure) => state.fail(Failure {
                cause: Cause::Rejected,
                ..failure
            }),
        }
        state.step = Some(Position::start_of(SyncStage::Cleanup));
    }
    if let Some(failure) = &state.failure {
        let conditions = &mut reconcile.conditions;
        conditions.add(ConditionKind::DeletionError, failure.explanation());
    }
    if state.phase == Phase::Succeeded {
        state.message = "deleted".into();
        match Box::pin(close_inventory(reconcile, destination)).await {
            Ok(()) => remove_finalizers(reconcile),
            Err(error) => {
                reconcile.requeue.after_failure();
                let conditions = &mut reconcile.conditions;
                conditions.add_problems(ConditionKind::DeletionError, &[error.problem()]);
            }
        }
    }
    reconcile.status.deletion_state = Some(state);
}

fn new_deletion_state() -> OperationState {
    let unlimited = Retry {
        limit: -1,
        ..Retry::default()
    };
    operation::new_state(Operation {
        retry: Some(unlimited),
        ..Operation::default()
    })
}

/// If [`close_inventory`] has not run, [`crate::retained`] does its work afterwards.
fn remove_finalizers(reconcile: &mut Reconcile) {
    reconcile.metadata.finalizers.retain(|name| !is_ours(name));
}

/// Records the data that is left, and deletes the inventory.
async fn close_inventory(
    reconcile: &Reconcile<'_>,
    destination: &Destination,
) -> Result<(), Error> {
    let key = &reconcile.worker.key;
    let shared = &reconcile.worker.shared;
    let applier = &destination.applier;
    let origin = &destination.origin;
    let mut records = retained::data_of(applier, true, key, origin).await;
    records.extend(retained::claims_of_stateful_sets(applier, key, origin).await?);
    RetainedRecord::store(&records, &shared.hub, &shared.namespace).await?;
    applier.discard().await
}

/// An Event, because the Application is about to be deleted, and its conditions with it.
fn warn_of_objects_left(reconcile: &Reconcile, cause: &str) {
    let message = format!(
        "it leaves objects behind, since {cause}; `app retained` lists the data among them"
    );
    reconcile.warn("ObjectsLeft", &message);
}

/// What an Application's finalizers request.
struct Requested {
    hook_phases: Vec<SyncPhase>,
    /// How its objects are deleted, if they are.
    cascade: Option<PrunePropagation>,
}

impl Requested {
    fn by(finalizers: &[String]) -> Self {
        let hook_phases = HOOKS
            .iter()
            .filter(|(_, name)| finalizers.iter().any(|finalizer| finalizer == name))
            .map(|(phase, _)| *phase)
            .collect();
        let cascade = finalizers
            .iter()
            .find_map(|finalizer| finalizer.strip_prefix(CASCADE))
            .map(|suffix| match suffix {
                "/background" => PrunePropagation::Background,
                _ => PrunePropagation::Foreground,
            });
        Self {
            hook_phases,
            cascade,
        }
    }
}

async fn attempt(
    reconcile: &mut Reconcile<'_>,
    loaders: &mut Loaders,
    destination: &Destination,
    scope: &AppScope,
    state: &mut OperationState,
) -> Result<Progress, Failure> {
    let requested = Requested::by(&reconcile.metadata.finalizers);
    let latest_goal = loaders.latest().current().map(|latest| latest.goal.clone());
    if let Some(retry_at) = &state.retry_at {
        let has_new_goal =
            latest_goal.is_some() && state.goal.is_some() && state.goal != latest_goal;
        if Timestamp::now() < retry_at.0 && !has_new_goal {
            return Ok(Progress::WaitUntil(retry_at.0));
        }
        retry_without_repeating_hooks(state);
        destination.clear_cache();
    }
    state.goal = latest_goal;

    let mut hooks = Declaration::default();
    let mut awaits_sources = false;
    if !requested.hook_phases.is_empty() {
        match load_hook_sources(reconcile, loaders, scope)? {
            None => awaits_sources = true,
            Some(desired) => {
                hooks = hooks_of(&desired, &requested.hook_phases);
                state.sync_result.at = desired.at.clone();
                let claims_read = destination.refresh_claims(scope, &desired).await;
                claims_read
                    .map_err(|error| Failure::new(Cause::Unavailable, &[error.problem()]))?;
                let latest = loaders.latest().last_good();
                destination
                    .watch(scope, reconcile.status, latest, Some(&desired))
                    .await;
            }
        }
    }
    let refusals = admit::objects(&hooks, scope.admission(), &destination.claims());
    if !refusals.is_empty() {
        return Err(Failure::new(Cause::Refused, &refusals));
    }

    let app = reconcile.app;
    let mut attempt = Attempt {
        shared: &reconcile.worker.shared,
        destination,
        scope,
        declared: &hooks.items,
        options: SyncOptions {
            cascade: requested.cascade.unwrap_or_default(),
            ..scope.settings.options
        },
        stored_step: stored_step(app, state, OperationKind::Deletion),
        approval: Approval::of(app, app.deleted_at()),
        held_deletions: None,
        stop: None,
        blockers: Vec::new(),
        now: status::now(),
        state,
    };
    let mut forbidden = Vec::new();
    let progress = if awaits_sources {
        attempt.wait_for_sources()
    } else if requested.cascade.is_some() {
        let phases = &requested.hook_phases;
        attempt
            .finalize_with_objects(app, phases, &mut forbidden)
            .await
    } else {
        attempt
            .finalize_without_objects(&requested.hook_phases)
            .await
    };
    let conditions = &mut reconcile.conditions;
    conditions.add_problems(ConditionKind::DeletionError, &attempt.blockers);
    reconcile.status.held_deletions = attempt.held_deletions;
    if let (Ok(Progress::Done), Some(id)) = (&progress, forbidden.first()) {
        warn_of_objects_left(reconcile, &format!("its deploy account may not read {id}"));
    }
    progress
}

fn retry_without_repeating_hooks(state: &mut OperationState) {
    let mut succeeded = mem::take(&mut state.sync_result.resources);
    succeeded.retain(|task| task.hook_type.is_some() && task.hook_phase == Phase::Succeeded);
    state.retry();
    state.sync_result.resources = succeeded;
}

fn hooks_of(desired: &Desired, phases: &[SyncPhase]) -> Declaration {
    let items = desired.declaration.items.iter();
    let mut hooks = Declaration::default();
    hooks
        .items
        .extend(items.filter(|item| is_hook_in(item, phases)).cloned());
    hooks
        .forged_markers
        .clone_from(&desired.declaration.forged_markers);
    hooks
}

/// The sources of the deletion hooks, once they have been read: the current ones, or else those
/// last synced, since the commit that deletes an Application often deletes its folder too.
fn load_hook_sources(
    reconcile: &mut Reconcile,
    loaders: &mut Loaders,
    scope: &AppScope,
) -> Result<Option<Arc<Desired>>, Failure> {
    let mut result = loaders.latest().result().cloned();
    if let Some(Err(_)) = result
        && let Some(last) = reconcile.status.history.last().cloned()
    {
        result = loaders.poll_pinned(reconcile, scope, &last.from, &last.at);
    }
    result
        .transpose()
        .map_err(|problems| Failure::new(Cause::Rejected, &problems))
}
