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
pub(super) enum Reading {
    /// It shows this event, which is news unless it was the last one sent.
    Shows(Digest),
    /// The last event is over, so the next one is news even if it looks the same.
    Over,
    /// Neither.
    Silent,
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

    pub fn read(self, status: &Status) -> Reading {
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
                Reading::Shows(identity(state))
            }
            (Self::SyncFailed, Some((Phase::Succeeded, _)))
            | (Self::SyncSucceeded, Some((Phase::Failed | Phase::Error, _))) => Reading::Over,
            (Self::SyncUnknown, _) if status.sync.status != SyncStatus::Unknown => Reading::Over,
            // A new Application is Unknown too, but has no condition.
            (Self::SyncUnknown, _) if !status.conditions.is_empty() => {
                Reading::Shows(Digest::of(&()))
            }
            // A crashing pod swings between Degraded and Progressing, so only Healthy ends the
            // event.
            (Self::Degraded, _) if health == Some(health::Status::Healthy) => Reading::Over,
            (Self::Degraded, _) if health == Some(health::Status::Degraded) => {
                Reading::Shows(synced())
            }
            (Self::Deployed, Some((Phase::Succeeded, _)))
                if health == Some(health::Status::Healthy) && !status.history.is_empty() =>
            {
                Reading::Shows(synced())
            }
            _ => Reading::Silent,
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

/// Each sync that someone asked for is an event. Automated ones count once for what they sync,
/// however often self-heal repeats them.
fn identity(state: &OperationState) -> Digest {
    let asked = (!state.operation.initiated_by.automated).then_some((&state.id, &state.started_at));
    Digest::of(&(
        asked,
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
