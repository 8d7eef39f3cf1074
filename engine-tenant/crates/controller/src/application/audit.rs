//! What an Application's audit trail gets: syncs, rollbacks, held deletions and approvals.
//!
//! They are taken from the status in memory, and recorded before it is stored. So a stored status
//! holds nothing that has yet to be recorded, and a worker that starts has nothing to look up.

use std::collections::BTreeMap;

use serde_json::Value;
use tandem_audit::{
    Action, Actor, ActorType, Attribution, NewRecord, Resource, Revision, Trail, actor_key,
};
use tandem_manifest::{
    ObjectId,
    redact::{Values, known},
};
use tandem_sync::applier;
use tenant_model::{
    application::{
        APPROVED, Application, DELETION_APPROVED, OPERATION_REQUEST,
        spec::Revisions,
        status::{HeldDeletions, OperationState, Phase, Status, SyncStatus, TaskOutcome},
    },
    metadata::Metadata,
};

use super::{prune::Approval, reconcile::WorkerContext};

/// The topic of Argo CD's annotation [`DELETION_APPROVED`].
const CONFIRMATION: &str = "confirmation";

/// Audits one Application.
pub struct Auditor {
    trail: Trail,
    /// The ID of the last operation that has been seen.
    operation_id: Option<String>,
    /// That operation, until it has ended.
    running: Option<Running>,
    /// The record of the deletions that are held.
    held: Option<NewRecord>,
    /// The revisions that were applied in full at the last reconcile.
    deployed: Option<Revisions>,
}

struct Running {
    /// Who has requested it, unless `attribution` says.
    actor: Actor,
    attribution: Attribution,
    /// What all of its attempts have changed.
    changes: BTreeMap<ObjectId, String>,
    /// The revisions that were applied in full when it began.
    replaces: Option<Revisions>,
}

impl Auditor {
    /// `status` is the stored one.
    pub fn new(worker: &WorkerContext, app: &Application, status: &Status) -> Self {
        let trail = Trail::new(&worker.shared.audit, Resource::of(app, app.project()));
        let held = status.held_deletions.as_ref();
        trail.assume(Trail::HELD, held.map_or("", |held| &held.approval));
        trail.assume(Trail::APPROVAL, "");
        let state = status.operation_state.as_ref();
        let ended = state.filter(|state| state.phase.has_ended());
        Self {
            trail,
            operation_id: ended.map(|state| state.id.clone()),
            running: None,
            held: held.map(held_record),
            deployed: fully_deployed(status),
        }
    }

    /// Records what a reconcile has done, and waits until that is stored. `is_own_operation` tells
    /// whether the reconcile has started an operation by itself.
    pub async fn observe(&mut self, app: &Application, status: &Status, is_own_operation: bool) {
        self.trail.set_resource(Resource::of(app, app.project()));
        self.observe_approvals(app, status);
        if let Some(state) = &status.operation_state {
            self.observe_operation(app, state, is_own_operation);
        }
        self.deployed = fully_deployed(status);
        // The status also lists none while the sources cannot be read, and the hold lasts then.
        if status.held_deletions.is_some() || status.sync.status != SyncStatus::Unknown {
            self.held = status.held_deletions.as_ref().map(held_record);
            self.trail.observe_held(self.held.clone());
        }
        self.trail.stored().await;
    }

    /// Records what a sync has changed, if the Application was deleted in the middle of it.
    pub fn close(&mut self, app: &Application, status: &Status) {
        if let Some(state) = &status.operation_state {
            self.record_operation(app, state);
        }
    }

    fn observe_approvals(&mut self, app: &Application, status: &Status) {
        let approved = app.annotation(APPROVED).map(|approval| {
            let by = Attribution::of_annotation(app, APPROVED);
            NewRecord::deletion_approved(approval, by, self.held.as_ref())
        });
        self.trail.observe_approval(approved);

        // Argo CD's annotation stays, and counts only for a sync or deletion that began before it.
        let state = status.operation_state.as_ref();
        let is_current = |state: &&OperationState| {
            self.running.is_some() || self.operation_id.as_ref() != Some(&state.id)
        };
        let started_at = state.filter(is_current).map(|state| state.started_at.0);
        if Approval::of(app, app.deleted_at().or(started_at)).is_confirmed {
            let message = format!("confirmed the deletions with {DELETION_APPROVED}");
            let mut record = NewRecord::new(Action::DeletionApproved, Actor::unknown(), &message);
            if let Some(held) = &self.held {
                record.details = held.details.clone();
                record.details.message = message;
            }
            let time = app.annotation(DELETION_APPROVED).unwrap_or_default();
            self.trail
                .observe(CONFIRMATION, time, move |_| Some(record.clone()));
        }
    }

    fn observe_operation(&mut self, app: &Application, state: &OperationState, is_own: bool) {
        if self.operation_id.as_ref() != Some(&state.id) {
            self.operation_id = Some(state.id.clone());
            let (actor, attribution) = if is_own {
                (Actor::engine(), Attribution::default())
            } else {
                (stated_actor(state), attribution_of(app, state))
            };
            self.running = Some(Running {
                actor,
                attribution,
                changes: BTreeMap::new(),
                replaces: self.deployed.clone(),
            });
        }
        if let Some(running) = &mut self.running {
            running.changes.extend(changes(state));
        }
        if state.phase.has_ended() {
            self.record_operation(app, state);
        }
    }

    /// A dry run gets no record, and neither does a sync that has failed before it changed
    /// anything.
    fn record_operation(&mut self, app: &Application, state: &OperationState) {
        let Some(running) = self.running.take() else {
            return;
        };
        let has_succeeded = state.phase == Phase::Succeeded;
        if state.operation.sync.dry_run || (!has_succeeded && running.changes.is_empty()) {
            return;
        }
        let at = &state.sync_result.at;
        let revisions = at.list().join(", ");
        let redactor = known::for_project(app.project()).with(Values::in_spec(app.raw_spec()));
        let why = redactor.text(&state.message);
        let (action, message) = match (has_succeeded, state.operation.is_rollback()) {
            (true, true) => (Action::RolledBack, format!("rolled back to {revisions}")),
            (true, false) if running.replaces.as_ref() == Some(at) => (
                Action::CommitReapplied,
                format!("applied {revisions} again"),
            ),
            (true, false) if state.operation.sync.is_partial() => (
                Action::CommitApplied,
                format!("applied selected objects of {revisions}"),
            ),
            (true, false) => (Action::CommitApplied, format!("applied {revisions}")),
            (false, true) => (
                Action::CommitPartlyApplied,
                format!("rolled part of it back to {revisions}: {why}"),
            ),
            (false, false) => (
                Action::CommitPartlyApplied,
                format!("applied part of {revisions}: {why}"),
            ),
        };
        let mut record = NewRecord::new(action, running.actor, message);
        record.attribution = running.attribution;
        record.details.revisions = revisions_of(state);
        self.trail
            .record_once(&state.id, record.with_changes(running.changes));
    }
}

/// The keys of the actor annotations that describe no request that is to stay on the Application.
/// Left there, they could be taken for a later request's.
pub fn stale_actor_annotations(
    app: &Application,
    removes_operation: bool,
    removes_approval: bool,
) -> Vec<String> {
    let is_operation_stale = removes_operation || !requested_by(app).names_requester();
    let is_approval_stale = removes_approval
        || app.annotation(APPROVED).is_none()
        || !Attribution::of_annotation(app, APPROVED).names_requester();
    [
        (OPERATION_REQUEST, is_operation_stale),
        (APPROVED, is_approval_stale),
    ]
    .into_iter()
    .filter(|(_, is_stale)| *is_stale)
    .map(|(key, _)| actor_key(key))
    .collect()
}

/// Who has written the Application's `operation`.
fn requested_by(app: &Application) -> Attribution {
    match app.operation() {
        Some(Ok(operation)) => Attribution::of(app, OPERATION_REQUEST, app.uid(), operation),
        Some(Err(_)) | None => Attribution::default(),
    }
}

/// An operation that is resumed from the stored status may no longer be the requested one.
fn attribution_of(app: &Application, state: &OperationState) -> Attribution {
    match app.operation() {
        Some(Ok(operation)) if *operation == state.operation => requested_by(app),
        _ => Attribution::default(),
    }
}

fn stated_actor(state: &OperationState) -> Actor {
    let initiator = &state.operation.initiated_by;
    if initiator.username.is_empty() && !initiator.automated {
        return Actor::unknown();
    }
    Actor::unverified(ActorType::InitiatedBy, initiator.name())
}

fn fully_deployed(status: &Status) -> Option<Revisions> {
    let deployed = status.running().filter(|deployed| !deployed.partial)?;
    Some(deployed.at)
}

/// What the current attempt has changed.
fn changes(state: &OperationState) -> impl Iterator<Item = (ObjectId, String)> {
    state.sync_result.resources.iter().filter_map(|task| {
        let change = match task.status? {
            TaskOutcome::SyncFailed | TaskOutcome::PruneSkipped => return None,
            TaskOutcome::Pruned => "pruned",
            TaskOutcome::Synced if task.hook_type.is_some() => "hook",
            TaskOutcome::Synced if task.message == applier::Action::Unchanged.as_str() => {
                return None;
            }
            TaskOutcome::Synced => &task.message,
        };
        Some((task.id.clone(), change.into()))
    })
}

fn revisions_of(state: &OperationState) -> Vec<Revision> {
    let result = &state.sync_result;
    let revision = |(index, revision): (usize, &String)| {
        let source = result.from.list().get(index);
        let url = source.and_then(|source| source.get("repoURL"));
        Revision {
            source: url.and_then(Value::as_str).unwrap_or_default().into(),
            revision: revision.clone(),
        }
    };
    result.at.list().iter().enumerate().map(revision).collect()
}

fn held_record(held: &HeldDeletions) -> NewRecord {
    let objects = held.objects.iter().map(|object| &object.id);
    NewRecord::deletion_held(&held.approval, held.total, objects)
}
