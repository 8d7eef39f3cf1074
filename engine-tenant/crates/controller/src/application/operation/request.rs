//! What people and other controllers request on an Application: a sync, its termination, or the
//! deletions that were held for approval.

use std::time::Duration;

use tenant_model::application::{
    APPROVED, Application,
    operation::{Initiator, Operation, SyncRequest},
    status::{Cause, Failure, OperationState, Phase},
};

use super::{failure, new_state, start, start_own};
use crate::{
    application::{
        comparison::Comparison,
        destination::Destination,
        reconcile::{Reconcile, is_running},
        sources::Loaders,
        status::OperationField,
    },
    ownership::HANDOVER_TIMEOUT,
};

const HANDOVER_RETRY: Duration = Duration::from_secs(1);

/// Starts the operation that the Application's `operation` field requests, or stops the running one
/// if it is no longer requested.
pub fn take_request(
    reconcile: &mut Reconcile,
    loaders: &mut Loaders,
    destination: Option<&Destination>,
) {
    let app = reconcile.app;
    if let Some(state) = &mut reconcile.status.operation_state
        && is_running(state)
    {
        let earlier = state.failure.as_ref();
        let is_stopping = earlier.is_some_and(|earlier| earlier.cause >= Cause::Terminated);
        if !is_stopping && let Some(reason) = reason_to_stop(app, reconcile.operation_field, state)
        {
            state.phase = Phase::Terminating;
            state.fail(reason);
        }
        return;
    }
    if *reconcile.operation_field != OperationField::Clear || app.is_terminating() {
        return;
    }
    let state = match app.operation() {
        None => return,
        Some(Ok(operation)) => new_state(operation.clone()),
        Some(Err(problems)) => {
            let mut state = new_state(Operation::default());
            state.fail(Failure::new(Cause::Permanent, problems));
            state
        }
    };
    let field = OperationField::Stored(app.raw_operation().clone());
    start(reconcile, state, field);
    // Whoever requests a sync means the commit that they have just pushed.
    loaders.unpin_and_fetch();
    if let Some(destination) = destination {
        destination.mark_cache_stale();
    }
}

fn reason_to_stop(
    app: &Application,
    field: &OperationField,
    state: &OperationState,
) -> Option<Failure> {
    if app.overview().operation.is_termination_requested(state) || app.is_terminating() {
        return Some(failure(Cause::Terminated, "Operation terminated"));
    }
    let requested = app.raw_operation();
    match field {
        OperationField::Stored(value) | OperationField::Unstored(value) if value == requested => {
            None
        }
        OperationField::Unstored(_) if requested.is_null() => None,
        _ if requested.is_null() => Some(failure(
            Cause::Terminated,
            "Operation terminated, as its request was removed",
        )),
        _ => Some(failure(Cause::Overtaken, "overtaken by a newer operation")),
    }
}

/// Records in the inventory which deletions need approval, unless a neighbour may be about to
/// declare some of the objects.
pub fn store_held_deletions(
    reconcile: &mut Reconcile,
    destination: &Destination,
    comparison: &Comparison,
) {
    if comparison.prune_plan.request.is_none() || reconcile.status.hold.is_some() {
        return;
    }
    let desired = &comparison.desired;
    let worker = reconcile.worker;
    if desired.resolved_at.elapsed() < HANDOVER_TIMEOUT {
        let ownership = &worker.shared.ownership;
        let lagging =
            ownership.request_catch_up(&worker.owner, desired.resolved_at, Some(&desired.at));
        if lagging.is_some() {
            reconcile.requeue.after(HANDOVER_RETRY);
            return;
        }
    }
    destination.applier.record_holds(&comparison.prune_plan);
}

/// Answers an approval with a sync that prunes just what it covers, so that it needs no automated
/// sync.
pub fn start_approved_prune(
    reconcile: &mut Reconcile,
    loaders: &mut Loaders,
    comparison: &Comparison,
) {
    if reconcile.app.annotation(APPROVED).is_none()
        || *reconcile.operation_field != OperationField::Clear
        || !comparison.prune_plan.is_complete()
    {
        return;
    }
    reconcile.metadata.removes_approval = true;
    let resources = comparison.approved_deletions();
    if resources.is_empty() || reconcile.status.hold.is_some() {
        return;
    }
    let operation = Operation {
        sync: SyncRequest {
            prune: true,
            resources,
            ..SyncRequest::default()
        },
        initiated_by: Initiator {
            username: "confirm-deletion".into(),
            automated: false,
        },
        ..Operation::default()
    };
    start_own(reconcile, loaders, operation);
}
