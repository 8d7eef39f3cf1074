//! Removes the finalizers of hooks whose results have been stored, and deletes the hooks whose
//! policy says so.

use serde_json::json;
use tandem_manifest::{Object, ObjectId, Owner, Problem, ownership::Engine};
use tandem_prune::{DELETION, Verdict, allows};
use tandem_sync::{
    Applier, Error, Kind, Patch, Propagation, Write, completion::runs_to_completion,
    watch::ObservedState,
};
use tenant_model::{
    application::status::{Cause, OperationState, TaskResult},
    metadata::Metadata,
    rules::{
        directives::{Directives, SyncRole, is_hook},
        options::SyncOptions,
    },
};
use tenant_state::scope::AppScope;
use tracing::warn;

use super::destination::Destination;

/// Keeps a hook until its result is in the stored status.
pub const FINALIZER: &str = "argocd.argoproj.io/hook-finalizer";

/// Which hooks lose their finalizer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Those whose deletion waits for it.
    Terminating,
    /// Every one, because their Application is gone.
    All,
}

/// Releases an attempt's hooks, and deletes those whose policy says so or that were stopped half
/// way. Without a `scope`, nothing is deleted.
pub async fn after_attempt(
    destination: &Destination,
    scope: Option<&AppScope>,
    state: &OperationState,
) -> Result<(), Problem> {
    let cause = state.failure.as_ref().map(|failure| failure.cause);
    for task in &state.sync_result.resources {
        if task.hook_type.is_some() {
            let result = clean_up(&destination.applier, scope, task, cause).await;
            result.map_err(|error| error.problem().on(task.id.clone()))?;
        }
    }
    Ok(())
}

/// `cause` is why the attempt has failed, if it has.
async fn clean_up(
    applier: &Applier,
    scope: Option<&AppScope>,
    hook: &TaskResult,
    cause: Option<Cause>,
) -> Result<(), Error> {
    let Some(live) = release(applier, &hook.id).await? else {
        return Ok(());
    };
    // The live object says whether it is a hook, because anyone who can patch the status can call
    // it one.
    let role = Directives::of(&live, SyncOptions::default()).map(|directives| directives.role);
    let Ok(SyncRole::Hook(_, policy)) = role else {
        return Ok(());
    };
    let was_interrupted = !hook.hook_phase.has_ended() && cause >= Some(Cause::Refused);
    let is_due = match cause {
        None => policy.on_success,
        Some(_) => policy.on_failure || was_interrupted,
    };
    let is_permitted = scope.is_some_and(|scope| scope.admission().permits(&hook.id).is_ok());
    if !is_due || !is_permitted {
        return Ok(());
    }
    // One that holds data is deleted only if its own annotation allows that.
    let may_lose_data = allows(live.annotation(DELETION));
    if let Verdict::Delete(permit) = applier.plan_replacement(&live, None, may_lose_data).await? {
        applier.prune(&permit, Propagation::Background).await?;
    }
    Ok(())
}

/// Releases hooks while no operation runs, and drops those that are gone from the inventory.
pub async fn between_operations(destination: &Destination, which: Release) {
    let applier = &destination.applier;
    for id in destination.inventory_ids(is_hook) {
        match applier.observed(&id) {
            // Its manifest may be the only copy of a generated password.
            ObservedState::Absent if id.is_secret() && which != Release::All => {}
            ObservedState::Absent => applier.forget(&id),
            ObservedState::Present(summary)
                if runs_to_completion(&id) && (which == Release::All || summary.terminating) =>
            {
                if let Err(error) = release(applier, &id).await {
                    warn!(%id, %error, "cannot release a hook");
                }
            }
            _ => {}
        }
    }
}

/// Removes the finalizer from a hook of the inventory, and returns the hook if it exists.
async fn release(applier: &Applier, id: &ObjectId) -> Result<Option<Object>, Error> {
    let Some(entry) = applier.inventory_entry(id) else {
        return Ok(None);
    };
    let cluster = applier.cluster();
    let kind = cluster.kind(&entry.api_version, &id.kind).await?;
    match cluster.get(&kind, &id.namespace, &id.name).await? {
        Some(live) if Owner::of(&live).as_ref() == Some(applier.owner()) => {
            remove_finalizer(applier, &kind, &live).await.map(Some)
        }
        _ => Ok(None),
    }
}

/// Returns the hook as it then is.
pub async fn remove_finalizer(
    applier: &Applier,
    kind: &Kind,
    live: &Object,
) -> Result<Object, Error> {
    let Some(index) = live.finalizers().iter().position(|name| name == FINALIZER) else {
        return Ok(live.clone());
    };
    let path = format!("/metadata/finalizers/{index}");
    let patch = json!([
        {"op": "test", "path": path, "value": FINALIZER},
        {"op": "remove", "path": path},
    ]);
    let write = Write::by(Engine::Tenant.field_manager());
    let result = applier
        .cluster()
        .patch(
            kind,
            live.namespace(),
            live.name(),
            Patch::Json(&patch),
            write,
        )
        .await;
    match result {
        Err(error) if error.is_not_found() => Ok(live.clone()),
        result => result,
    }
}
