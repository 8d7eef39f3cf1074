//! A sync operation, from its start to what it leaves in the status.
//!
//! [`request`] starts or stops one for a person or another controller, and [`automated`] starts one
//! for the sync policy. The [`Runner`] then takes it through its attempts, at the revisions that
//! [`revisions`] chooses. [`rollback`] keeps automated sync from undoing a rollback.
//!
//! An operation's whole state is in the status, so another process can carry it on.

mod automated;
mod request;
mod revisions;
mod rollback;
mod runner;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tenant_model::{
    application::{
        Application,
        operation::Operation,
        overview::OperationKind,
        status::{self, Cause, Failure, OperationState, Position, SyncStage, WaitStep},
    },
    rules::progress::after,
};
use tenant_state::scope::AppScope;

pub use self::{
    automated::AutomatedSync,
    request::{start_approved_prune, store_held_deletions, take_request},
    rollback::RollbackTracker,
    runner::Runner,
};
use super::{
    attempt::{Progress, fix_for},
    destination::Destination,
    hook_cleanup,
    reconcile::Reconcile,
    sources::Loaders,
    status::OperationField,
};

/// How long the end of an attempt waits for its hooks to be released. Later reconciles release what
/// is left.
const HOOK_CLEANUP_TIMEOUT: Duration = Duration::from_secs(20);
const HOOK_CLEANUP_RETRY: Duration = Duration::from_secs(3);

/// The state of an operation that starts now, with an ID that no other of the same Application has.
pub fn new_state(operation: Operation) -> OperationState {
    let id = format!("{:x}", Timestamp::now().as_microsecond());
    OperationState::start(operation, id, status::now())
}

/// Makes `state` the Application's running operation.
fn start(reconcile: &mut Reconcile, state: OperationState, field: OperationField) {
    *reconcile.operation_field = field;
    let status = &mut *reconcile.status;
    status.settings_before_dry_run = if state.operation.sync.dry_run {
        status.synced_settings().cloned()
    } else {
        None
    };
    status.operation_state = Some(state);
}

/// Starts an operation of the engine's own, which needs no new fetch.
fn start_own(reconcile: &mut Reconcile, loaders: &mut Loaders, operation: Operation) {
    let field = OperationField::Unstored(json!(operation));
    start(reconcile, new_state(operation), field);
    loaders.unpin();
}

fn failure(cause: Cause, message: impl Into<String>) -> Failure {
    Failure::explained(cause, message.into().into())
}

/// Whether the attempt's work is over, and [`end_attempt`] is next.
pub fn is_cleaning_up(state: &OperationState) -> bool {
    state
        .step
        .is_some_and(|step| step.stage == SyncStage::Cleanup)
}

/// The step of `state`'s attempt that the stored status shows. `kind` is where the status keeps
/// `state`.
pub fn stored_step(
    app: &Application,
    state: &OperationState,
    kind: OperationKind,
) -> Option<Position> {
    app.overview().state(kind).step_of(state)
}

/// Cleans up the attempt's hooks and concludes it. Without a `destination` no hook is touched, and
/// without a `scope` none is deleted.
pub async fn end_attempt(
    app: &Application,
    destination: Option<&Destination>,
    scope: Option<&AppScope>,
    state: &mut OperationState,
    kind: OperationKind,
) -> Progress {
    let mut results = state.sync_result.resources.iter();
    let has_hooks = !state.operation.sync.dry_run && results.any(|task| task.hook_type.is_some());
    if has_hooks && let Some(destination) = destination {
        // Once a hook is gone, only the stored result keeps a restart from running it again.
        if stored_step(app, state, kind) != state.step {
            return Progress::Yield;
        }
        if let Err(problem) = hook_cleanup::after_attempt(destination, scope, state).await {
            let what = fix_for(problem);
            let now = status::now();
            let wait = state.wait_for(WaitStep::HookCleanup, &what, HOOK_CLEANUP_TIMEOUT, now);
            if wait.is_ok() {
                return Progress::WaitUntil(after(Timestamp::now(), HOOK_CLEANUP_RETRY));
            }
        }
    }
    state.conclude(status::now());
    match &state.retry_at {
        Some(time) => Progress::WaitUntil(time.0),
        None => Progress::Yield,
    }
}
