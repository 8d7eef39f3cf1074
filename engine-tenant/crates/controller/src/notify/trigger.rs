//! Which events an Application's status shows, and what tells one such event from the next.

use serde_json::{Value, json};
use tandem_manifest::{Digest, redact::Redactor};
use tandem_sync::health;
use tenant_model::application::{
    spec::Sources,
    status::{Cause, OperationState, Phase, Status, SyncStatus},
};

/// A kind of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trigger {
    SyncRunning,
    SyncFailed,
    SyncSucceeded,
    SyncUnknown,
    Degraded,
    Deployed,
}

/// What a status says of a trigger.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum TriggerState {
    /// It shows this event, which is sent unless it was the last one sent.
    Firing(Digest),
    /// The last event is over, so the next one is sent even if it looks the same.
    Resolved,
    /// Neither.
    Unchanged,
}

impl Trigger {
    pub const ALL: [Self; 6] = [
        Self::SyncRunning,
        Self::SyncFailed,
        Self::SyncSucceeded,
        Self::SyncUnknown,
        Self::Degraded,
        Self::Deployed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SyncRunning => "on-sync-running",
            Self::SyncFailed => "on-sync-failed",
            Self::SyncSucceeded => "on-sync-succeeded",
            Self::SyncUnknown => "on-sync-status-unknown",
            Self::Degraded => "on-health-degraded",
            Self::Deployed => "on-deployed",
        }
    }

    pub fn evaluate(self, status: &Status) -> TriggerState {
        let health = status.health.as_ref().map(|health| health.status);
        let operation = status
            .operation_state
            .as_ref()
            .filter(|state| !state.operation.sync.dry_run);
        let synced = || {
            Digest::of(
                &status
                    .history
                    .last()
                    .map(|last| (redacted(&last.from), &last.at)),
            )
        };
        let outcome = operation
            .filter(|state| !is_overtaken(state))
            .map(|state| (state.phase, state));
        match (self, outcome) {
            (Self::SyncRunning, Some((Phase::Running, state)))
            | (Self::SyncFailed, Some((Phase::Failed | Phase::Error, state)))
            | (Self::SyncSucceeded, Some((Phase::Succeeded, state))) => {
                TriggerState::Firing(identity(state))
            }
            (Self::SyncFailed, Some((Phase::Succeeded, _)))
            | (Self::SyncSucceeded, Some((Phase::Failed | Phase::Error, _))) => {
                TriggerState::Resolved
            }
            (Self::SyncUnknown, _) if status.sync.status != SyncStatus::Unknown => {
                TriggerState::Resolved
            }
            // A new Application is Unknown too, but has no condition.
            (Self::SyncUnknown, _) if !status.conditions.is_empty() => {
                TriggerState::Firing(Digest::of(&()))
            }
            // A crashing pod swings between Degraded and Progressing, so only Healthy ends the
            // event.
            (Self::Degraded, _) if health == Some(health::Status::Healthy) => {
                TriggerState::Resolved
            }
            (Self::Degraded, _) if health == Some(health::Status::Degraded) => {
                TriggerState::Firing(synced())
            }
            (Self::Deployed, Some((Phase::Succeeded, _)))
                if health == Some(health::Status::Healthy) && !status.history.is_empty() =>
            {
                TriggerState::Firing(synced())
            }
            _ => TriggerState::Unchanged,
        }
    }
}

/// A sync that gave way to a newer one has not failed.
fn is_overtaken(state: &OperationState) -> bool {
    state
        .failure
        .as_ref()
        .is_some_and(|failure| failure.cause == Cause::Overtaken)
}

/// Each sync that someone requested is an event. Automated ones count once for what they sync,
/// however often self-heal repeats them.
fn identity(state: &OperationState) -> Digest {
    let request = if state.operation.initiated_by.automated {
        None
    } else {
        Some((&state.id, &state.started_at))
    };
    Digest::of(&(
        request,
        redacted(&state.sync_result.from),
        &state.sync_result.at,
    ))
}

/// A new password is no new event, and the record must not let anyone test a guess at it.
fn redacted(sources: &Sources) -> Value {
    let mut sources = json!(sources);
    Redactor::default().status(&mut sources);
    sources
}
