//! Removes the finalizers of hooks whose results have been stored, and deletes the hooks whose
//! policy says so.

use tandem_manifest::Problem;
use tandem_sync::{Applier, Error, applier::HookRelease};
use tenant_model::{
    application::status::{Cause, OperationState, TaskResult},
    rules::{
        directives::{Directives, SyncRole, is_hook},
        options::SyncOptions,
    },
};
use tenant_state::scope::AppScope;
use tracing::warn;

use super::destination::Destination;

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
    let Some(live) = applier.release_hook(&hook.id).await? else {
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
    applier.delete_hook(&live).await
}

/// Releases hooks while no operation runs, and drops those that are gone from the inventory.
pub async fn between_operations(destination: &Destination, which: HookRelease) {
    let hooks = destination.inventory_ids(is_hook);
    if let Err(problem) = destination.applier.release_idle_hooks(hooks, which).await {
        warn!(%problem, "cannot release a hook");
    }
}
