//! How far one Application is from its rollout target, decided from its present state alone.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::ObjectId;
use tandem_sync::health::Status as Health;
use tenant_model::{
    application::{
        Application,
        status::{Cause, OperationState, Phase, Status, SyncStatus},
    },
    rules::progress::after,
};

use super::{NoTarget, RolloutTarget};

/// How long the rollout waits before it retries a sync that was refused, or that lacked a
/// permission or a Namespace.
const RETRY_DELAY: Duration = Duration::from_secs(30);

/// One of the set's Applications.
pub struct RolloutMember {
    /// As it is stored, or as it will be if it does not exist yet.
    pub app: Arc<Application>,
    /// What it should reach, or why that is not known.
    pub target: Result<RolloutTarget, NoTarget>,
    /// Why a sync window forbids a sync now.
    pub closed_window: Option<String>,
}

/// Only [`MemberState::Complete`] lets a later step start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberState {
    /// Its state is not known, for this reason.
    Unknown(String),
    /// Its status is about another revision or spec.
    Stale,
    /// It is not at the target.
    NeedsSync,
    /// The rollout's sync to an earlier target is still running.
    SyncingOldTarget,
    /// A sync has been requested, and has not begun.
    SyncRequested,
    /// It is syncing, or not healthy.
    Progressing(String),
    /// Its sync has ended without reaching the target.
    Failed {
        reason: String,
        retry_at: Option<Timestamp>,
    },
    /// A person has rolled it back from manifests that the target still declares.
    RolledBack(String),
    /// It is synced and healthy at the target, but for the objects that the note names.
    Complete(String),
}

impl RolloutMember {
    /// Whether it is unhealthy, or its last sync has failed.
    pub(super) fn is_broken(&self) -> bool {
        let overview = self.app.overview();
        let is_healthy = matches!(
            overview.health,
            None | Some(Health::Healthy | Health::Missing)
        );
        !is_healthy || overview.operation.phase == Some(Phase::Failed)
    }

    pub(super) fn state(&self, now: Timestamp) -> MemberState {
        let target = match &self.target {
            Ok(target) => target,
            Err(reason) => return MemberState::Unknown(reason.to_string()),
        };
        let status = self.app.status();
        let is_current = target.was_compared_in(status);
        if let Some(running) = &status.operation_state
            && !running.phase.has_ended()
        {
            let is_for_old_target = running.operation.initiated_by.automated
                && !target.is_target_of(&running.operation)
                && !self.has_request_for(target);
            return if !is_for_old_target {
                MemberState::Progressing(format!("is syncing: {}", running.message))
            } else if is_current {
                MemberState::SyncingOldTarget
            } else {
                MemberState::Stale
            };
        }
        if self.app.has_operation() {
            return MemberState::SyncRequested;
        }
        let is_unknown = status.sync.status == SyncStatus::Unknown;
        if is_unknown && let Some(condition) = status.conditions.first() {
            return MemberState::Unknown(format!("cannot be compared: {}", condition.message));
        }
        if !is_current {
            return MemberState::Stale;
        }
        if is_unknown {
            return MemberState::Unknown("cannot be compared".into());
        }
        idle_state(target, status, now)
    }

    /// Whether a sync to `target` has been requested. The status may still show the one before it.
    fn has_request_for(&self, target: &RolloutTarget) -> bool {
        matches!(self.app.operation(), Some(Ok(requested)) if target.is_target_of(requested))
    }
}

/// The state of an Application that has been compared at the target, and runs no operation.
fn idle_state(target: &RolloutTarget, status: &Status, now: Timestamp) -> MemberState {
    if let Some(hold) = &status.hold
        && hold.blocks()
    {
        return MemberState::RolledBack(format!(
            "was {}; change its manifests, or sync it by hand",
            hold.describe()
        ));
    }
    let last = status.operation_state.as_ref();
    // A dry run has taken the failed sync's place in the status.
    if last.is_some_and(|last| last.operation.sync.dry_run)
        && let Some(sync) = status.incomplete_sync()
        && sync.at.list() == target.revisions
    {
        return MemberState::Failed {
            reason: format!("failed to sync: {}; sync it by hand", sync.failure.message),
            retry_at: None,
        };
    }
    let rollout_sync = last.filter(|last| is_rollout_sync(target, last));
    if let Some(sync) = rollout_sync
        && sync.phase != Phase::Succeeded
    {
        return failed_state(sync, now);
    }

    let (prune_candidates, differing): (Vec<_>, Vec<_>) = status
        .resources
        .iter()
        .filter(|resource| resource.status != SyncStatus::Synced)
        .partition(|resource| resource.requires_pruning);
    let lists_all_differences =
        status.resources_omitted.is_none() || prune_candidates.len() < status.resources.len();
    // Another sync would not delete these objects, so they do not block the rollout.
    let only_unpruned_remain = differing.is_empty()
        && !prune_candidates.is_empty()
        && lists_all_differences
        && (rollout_sync.is_some() || !target.prunes());
    let is_synced = status.sync.status == SyncStatus::Synced || only_unpruned_remain;
    if !is_synced || last.is_some_and(|last| is_unfinished(target, last)) {
        if rollout_sync.is_none() {
            return MemberState::NeedsSync;
        }
        let first = differing
            .first()
            .map_or("it".into(), |resource| resource.id.to_string());
        return MemberState::Failed {
            reason: format!(
                "has been synced, but {first} is out of sync; sync it by hand, or ignore the \
                 difference"
            ),
            retry_at: None,
        };
    }

    let mut note = String::new();
    if only_unpruned_remain {
        note = unpruned_note(target, &prune_candidates[0].id, prune_candidates.len());
    }
    synced_state(status, note)
}

/// Whether an operation is the rollout's sync to `target`, and was not superseded by another.
fn is_rollout_sync(target: &RolloutTarget, state: &OperationState) -> bool {
    target.is_target_of(&state.operation) && failure_cause(state) != Some(&Cause::Overtaken)
}

fn failure_cause(state: &OperationState) -> Option<&Cause> {
    state.failure.as_ref().map(|failure| &failure.cause)
}

/// A hook can fail, or be terminated, after every object has been applied. Such a sync has to run
/// again although nothing is out of sync.
fn is_unfinished(target: &RolloutTarget, last: &OperationState) -> bool {
    let sync = &last.operation.sync;
    let was_at_target =
        last.sync_result.at.list() == target.revisions && !sync.dry_run && !sync.is_partial();
    last.phase != Phase::Succeeded && (last.operation.initiated_by.automated || was_at_target)
}

/// The state after the rollout's own sync has failed. Only a temporary failure is retried.
fn failed_state(sync: &OperationState, now: Timestamp) -> MemberState {
    let is_temporary = matches!(
        failure_cause(sync),
        Some(Cause::Unavailable | Cause::Refused)
    );
    let retry_at = match &sync.finished_at {
        Some(finished) if is_temporary => Some(after(finished.0, RETRY_DELAY)),
        _ => None,
    };
    if retry_at.is_some_and(|time| time <= now) {
        return MemberState::NeedsSync;
    }
    MemberState::Failed {
        reason: format!("failed to sync: {}", sync.message),
        retry_at,
    }
}

/// The state of an Application that needs no further sync, which depends on its health.
fn synced_state(status: &Status, note: String) -> MemberState {
    let Some(health) = &status.health else {
        return MemberState::Stale;
    };
    if health.status == Health::Healthy {
        MemberState::Complete(note)
    } else if health.message.is_empty() {
        MemberState::Progressing(format!("is {}", health.status))
    } else {
        MemberState::Progressing(format!("is {}: {}", health.status, health.message))
    }
}

fn unpruned_note(target: &RolloutTarget, first: &ObjectId, count: usize) -> String {
    let remedy = if target.prunes() {
        "see the Application"
    } else {
        "sync with prune, or set automated.prune"
    };
    format!("{first} is no longer declared, and was not pruned ({count} in all); {remedy}")
}
