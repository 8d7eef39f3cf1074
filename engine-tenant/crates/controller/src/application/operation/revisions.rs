//! Which revisions an operation syncs. They are fixed at the first read of the sources, and change
//! only for a retry that requests it. A newer commit stops the operation instead.

use std::sync::Arc;

use tandem_manifest::Problem;
use tenant_model::{
    application::{
        spec::Revisions,
        status::{Cause, Failure, OperationState, RollbackHold, SyncGoal},
    },
    rules::admit,
};
use tenant_state::{desired::Desired, scope::AppScope};

use super::failure;
use crate::application::{
    destination::Destination,
    reconcile::Reconcile,
    sources::{LoadResult, Loaders},
};

fn unreadable(problems: &[Problem]) -> Failure {
    Failure::new(Cause::Rejected, problems)
}

fn refreshes_on_retry(state: &OperationState) -> bool {
    let retry = state.operation.retry.as_ref();
    retry.is_some_and(|retry| retry.refresh)
}

/// Fixes the sources, revisions and goal of an operation that has none yet. `latest` is the result
/// for the spec's sources.
pub fn choose(
    loaders: &Loaders,
    latest: &LoadResult,
    scope: &AppScope,
    state: &mut OperationState,
) -> Result<(), Failure> {
    let follows_sources = state.retry_count.is_some()
        && state.operation.initiated_by.automated
        && refreshes_on_retry(state);
    let spec_sources = &scope.settings.spec.from;
    let request = &state.operation.sync;
    let result = &mut state.sync_result;
    result.from = if request.from.list().is_empty() {
        spec_sources.clone()
    } else {
        request.from.clone()
    };
    result.at = if follows_sources {
        Revisions::default()
    } else {
        request.at.clone()
    };
    if result.at.list().is_empty() && result.from == *spec_sources {
        let latest = latest.as_ref().map_err(|problems| unreadable(problems))?;
        result.at = latest.at.clone();
    }
    let known = loaders.last_known_goal();
    state.goal = Some(SyncGoal {
        sources: known.map(|goal| goal.sources.clone()).unwrap_or_default(),
        settings: scope.settings.digest.to_string(),
    });
    Ok(())
}

/// The manifests at the revisions that [`choose`] has fixed, once they have been read.
pub fn load(
    reconcile: &mut Reconcile,
    loaders: &mut Loaders,
    scope: &AppScope,
    state: &mut OperationState,
) -> Result<Option<Arc<Desired>>, Failure> {
    let result = &mut state.sync_result;
    if loaders.pinned().is_none()
        && let Some(latest) = loaders.latest().current().cloned()
        && latest.from == result.from
        && latest.at.list() == result.at.list()
    {
        loaders.pin_to(reconcile.worker, &latest);
    }
    let desired = match loaders.poll_pinned(reconcile, scope, &result.from, &result.at) {
        None => return Ok(None),
        Some(Err(problems)) => return Err(unreadable(&problems)),
        Some(Ok(desired)) => desired,
    };
    result.commits.clone_from(&desired.commits);
    if state.operation.is_reviewed() {
        // Git may have moved since, and this is no attempt at the newer commit.
        state.goal = Some(desired.goal.clone());
    }
    // A branch or tag that the request named must not move under the operation.
    if desired.at != result.at {
        result.at = desired.at.clone();
        loaders.pin_to(reconcile.worker, &desired);
    }
    Ok(Some(desired))
}

/// Has a retry choose its revisions again if it is to, or read them again if that had failed.
pub fn prepare_retry(loaders: &mut Loaders, destination: &Destination, state: &mut OperationState) {
    let operation = &state.operation;
    let follows_sources = operation.initiated_by.automated || operation.sync.at.list().is_empty();
    if (follows_sources && refreshes_on_retry(state)) || state.goal.is_none() {
        state.sync_result.at = Revisions::default();
        state.goal = None;
        loaders.unpin_and_fetch();
        destination.mark_cache_stale();
    } else if loaders.pinned_manifests().is_none() {
        loaders.unpin();
    }
}

/// A newer commit takes the place of a sync, unless it changes nothing or would itself be refused.
/// For a rollback, what counts is a change to the manifests that it returns from.
pub fn overtaken(loaders: &Loaders, scope: &AppScope, state: &OperationState) -> Option<Failure> {
    let is_held = state.hold.as_ref().is_some_and(RollbackHold::blocks);
    if scope.settings.automated().is_none() || is_held {
        return None;
    }
    let latest = loaders.latest().current()?;
    let running = loaders.pinned()?.result()?;
    let is_newer = *state.goal.as_ref()? != latest.goal
        && !running
            .as_ref()
            .is_ok_and(|running| running.is_same_as(latest))
        && admit::objects(&latest.declaration, scope.admission(), &Default::default()).is_empty();
    if !is_newer {
        return None;
    }
    let message = format!("overtaken by revision {}", latest.at.list().join(", "));
    Some(failure(Cause::Overtaken, message))
}
