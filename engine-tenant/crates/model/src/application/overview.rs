//! The few status fields that are read for every Application, as lists and sharding do.
//!
//! They take a fraction of the memory of a whole [`Status`](super::status::Status). Each is read
//! separately, so it is available even if Argo CD or a person has written a malformed field beside
//! it.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;
use serde_json::Value;
use tandem_sync::health;

use super::{
    outline,
    spec::Destination,
    status::{ConditionKind, OperationState, Phase, Position, SyncStatus, WaitStep},
};
use crate::lenient;

/// A status, read field by field. A field that is absent or malformed is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Overview {
    /// Whether the cluster equals the sources.
    pub sync: SyncStatus,
    /// Its health, once it has been assessed.
    pub health: Option<health::Status>,
    /// The project at the last comparison.
    pub compared_project: String,
    /// The destination at the last comparison.
    pub compared_destination: Destination,
    /// The revisions that were last compared.
    pub compared_revisions: Vec<String>,
    /// The revisions that run; none if it has never been synced.
    pub running_revisions: Vec<String>,
    /// Whether some objects may still be as an earlier revision declared them.
    pub is_partly_deployed: bool,
    /// Set if a person has synced a revision other than the one in the spec.
    pub hold: Option<HoldKind>,
    /// The type of each condition.
    pub conditions: Vec<ConditionKind>,
    /// How many objects the status lists.
    pub object_count: usize,
    /// Whether its sources have ever been rendered.
    pub has_rendered: bool,
    /// Whether the history has an entry.
    pub has_history: bool,
    /// The replica that reconciles it, if replicas share the Applications.
    pub replica: String,
    /// The running or latest sync.
    pub operation: OperationOverview,
    /// The deletion, once that has begun.
    pub deletion: OperationOverview,
}

/// How a person has synced a revision other than the one in the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldKind {
    /// With a rollback.
    Rollback,
    /// With an ordinary sync that named a revision.
    Pin,
}

/// The two places where a status keeps an [`OperationState`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationKind {
    /// `operationState`.
    Sync,
    /// `deletionState`.
    Deletion,
}

/// An [`OperationState`], read field by field. All is empty if the status has none.
#[derive(Clone, Debug, PartialEq)]
pub struct OperationOverview {
    /// Its id. Argo CD's operations have none.
    pub id: Option<String>,
    /// Its phase.
    pub phase: Option<Phase>,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
    /// Whether it is a dry run.
    pub is_dry_run: bool,
    /// Whether it records a goal, which Argo CD's operations do not.
    pub has_goal: bool,
    /// The step at which it waits.
    pub waits_at: Option<WaitStep>,
    retry_count: Option<u32>,
    step: Option<Position>,
}

impl Overview {
    pub(super) fn read(status: &Value) -> Self {
        let compared_to = &status["sync"]["comparedTo"];
        let history = lenient::items(&status["history"]);
        // A status that Argo CD wrote has only its history to tell what runs.
        let deployed = status
            .get("deployed")
            .or(history.last())
            .unwrap_or(&Value::Null);
        let conditions = lenient::items(&status["conditions"]).iter();
        Self {
            sync: lenient::read(&status["sync"]["status"]),
            health: health(&status["health"]["status"]),
            compared_project: lenient::read(&compared_to["project"]),
            compared_destination: outline::destination(&compared_to["destination"]),
            compared_revisions: revisions(&status["sync"]),
            running_revisions: revisions(deployed),
            is_partly_deployed: lenient::read(&deployed["partial"]),
            hold: hold(&status["hold"]),
            conditions: conditions
                .filter_map(|condition| ConditionKind::deserialize(&condition["type"]).ok())
                .collect(),
            object_count: lenient::items(&status["resources"]).len(),
            has_rendered: status.get("rendered").is_some(),
            has_history: !history.is_empty(),
            replica: lenient::read(&status["replica"]),
            operation: OperationOverview::read(&status["operationState"]),
            deletion: OperationOverview::read(&status["deletionState"]),
        }
    }

    /// The sync or the deletion.
    pub fn state(&self, kind: OperationKind) -> &OperationOverview {
        match kind {
            OperationKind::Sync => &self.operation,
            OperationKind::Deletion => &self.deletion,
        }
    }
}

impl OperationOverview {
    fn read(state: &Value) -> Self {
        let finished_at: Option<Time> = lenient::read(&state["finishedAt"]);
        Self {
            id: lenient::read(&state["id"]),
            phase: lenient::read(&state["phase"]),
            finished_at: finished_at.map(|time| time.0),
            is_dry_run: lenient::read(&state["operation"]["sync"]["dryRun"]),
            has_goal: state["goal"].is_object(),
            waits_at: lenient::read(&state["wait"]["step"]),
            retry_count: lenient::read(&state["retryCount"]),
            step: lenient::read(&state["step"]),
        }
    }

    /// The stored step, if this is the same attempt of the same operation as `state`.
    pub fn step_of(&self, state: &OperationState) -> Option<Position> {
        // An operation that Argo CD began has an empty id, which is stored as none.
        let is_same_operation = self.id.as_deref().unwrap_or_default() == state.id;
        if is_same_operation && self.retry_count == state.retry_count {
            self.step
        } else {
            None
        }
    }

    /// Whether someone has requested termination of the operation of `state`.
    pub fn is_termination_requested(&self, state: &OperationState) -> bool {
        self.phase == Some(Phase::Terminating) && self.id.as_ref().is_none_or(|id| *id == state.id)
    }
}

/// An unrecognised value is `Unknown`, so that it is not mistaken for "not assessed yet".
fn health(value: &Value) -> Option<health::Status> {
    match value.as_str() {
        None | Some("") => None,
        Some(_) => Some(health::Status::deserialize(value).unwrap_or(health::Status::Unknown)),
    }
}

fn hold(value: &Value) -> Option<HoldKind> {
    if value.is_null() {
        None
    } else if value["pinned"] == true {
        Some(HoldKind::Pin)
    } else {
        Some(HoldKind::Rollback)
    }
}

/// The `revisions` and the `revision` in a part of a status.
fn revisions(part: &Value) -> Vec<String> {
    let mut revisions: Vec<String> = lenient::list(&part["revisions"]);
    revisions.push(lenient::read(&part["revision"]));
    revisions.retain(|revision| !revision.is_empty());
    revisions
}
