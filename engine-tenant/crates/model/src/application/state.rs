//! `status.operationState`: enough about an operation for another process to resume it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use tandem_manifest::ObjectId;

use super::{
    explanation::Detail,
    history::{Commit, RollbackHold},
    operation::Operation,
    spec::{Revisions, Sources},
    wait::Wait,
};
use crate::{display::display_as_stored, lenient};

display_as_stored!(TaskOutcome, Phase, SyncStage, SyncPhase);

/// An operation's progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperationState {
    /// The request.
    pub operation: Operation,
    /// Its phase.
    pub phase: Phase,
    /// What it waits for, or how it ended.
    #[serde(default)]
    pub message: String,
    /// When it started.
    pub started_at: Time,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// How many retries have been scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_count: Option<u32>,
    /// What the current attempt has done.
    #[serde(default)]
    pub sync_result: SyncResult,
    /// Tells this operation's hooks from those of any other.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The Application's goal when the operation started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<SyncGoal>,
    /// The step that the current attempt has reached. Earlier steps are done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Position>,
    /// When the next attempt starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
    /// The current wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// Why the current attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// A digest of the manifests that failed, without Secrets' values. It shows whether a later
    /// commit changes them, and so may fix the failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_manifests: Option<String>,
    /// The rollback hold that it will record. It is set only while the operation runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<RollbackHold>,
}

impl OperationState {
    /// Whether the current attempt has applied an object that is not a hook.
    pub fn has_applied(&self) -> bool {
        let tasks = &self.sync_result.resources;
        tasks
            .iter()
            .any(|task| task.hook_type.is_none() && task.status == Some(TaskOutcome::Synced))
    }

    /// The goal, if the operation tries to sync all of it and is not a dry run.
    pub fn attempted_goal(&self) -> Option<&SyncGoal> {
        let operation = &self.operation;
        let request = &operation.sync;
        let is_full_sync = operation.initiated_by.automated
            || (!request.is_partial() && !operation.names_another_revision());
        if is_full_sync && request.from.list().is_empty() && !request.dry_run {
            self.goal.as_ref()
        } else {
            None
        }
    }
}

/// Identifies the state that an Application should be synced to: its sources, their revisions and
/// its settings. It covers no manifest, so it reveals nothing about a Secret's values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncGoal {
    /// A digest of the sources and their revisions.
    pub sources: String,
    /// A digest of the rest of the spec, as far as it affects a sync.
    pub settings: String,
}

/// Why an attempt failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The category of the failure.
    pub cause: Cause,
    /// The object, the reason and the remedy.
    pub message: String,
    /// The same, problem by problem. Without these, readers show the message whole.
    #[serde(
        default,
        deserialize_with = "lenient::field",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub details: Vec<Detail>,
}

/// The category of a failure, ordered from the most to the least likely to succeed on a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// A permission, a Namespace, a kind or a server is missing for now.
    Unavailable,
    /// A hook failed, an object is unhealthy, or the API server rejected a write.
    Rejected,
    /// Only a change to the sources or the request can help.
    Permanent,
    /// A project's rule, a window or another owner forbids the sync.
    Refused,
    /// Someone terminated the operation.
    Terminated,
    /// A newer commit or operation replaced it.
    Overtaken,
}

/// The phase of an operation or of one of its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Working or waiting.
    Running,
    /// Termination has been requested.
    Terminating,
    /// Done.
    Succeeded,
    /// Ended without success.
    Failed,
    /// Could not start, because the request or its sources could not be read.
    Error,
}

impl Phase {
    /// Whether nothing more will happen.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Terminating)
    }
}

/// What an attempt syncs, and the result for each object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncResult {
    /// The sources.
    #[serde(flatten)]
    pub from: Sources,
    /// Their resolved revisions.
    #[serde(flatten)]
    pub at: Revisions,
    /// One for each of those, or none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// Each task that has started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<TaskResult>,
}

/// The result for one object or hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskResult {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// Its API version, without the group.
    #[serde(default)]
    pub version: String,
    /// What was done to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TaskOutcome>,
    /// The same in words.
    #[serde(default)]
    pub message: String,
    /// Set on a hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_type: Option<SyncPhase>,
    /// The task's phase, whether or not it is a hook.
    pub hook_phase: Phase,
    /// The phase that the task belongs to.
    pub sync_phase: SyncPhase,
}

/// What was done to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskOutcome {
    /// It equals its manifest.
    Synced,
    /// The write failed or was refused.
    SyncFailed,
    /// It was deleted.
    Pruned,
    /// It is no longer declared, and stays.
    PruneSkipped,
}

/// The parts of an operation, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SyncPhase {
    /// Hooks before the objects are applied.
    PreSync,
    /// Hooks before a deleted Application's objects are deleted.
    PreDelete,
    /// The objects themselves, and hooks beside them.
    Sync,
    /// Hooks once the objects are healthy.
    PostSync,
    /// Hooks once a deleted Application's objects are gone.
    PostDelete,
    /// Hooks after a failure.
    SyncFail,
}

/// A step's position among an operation's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The stage.
    pub stage: SyncStage,
    /// The wave; negated in a stage that deletes, where the highest wave is deleted first.
    pub wave: i32,
    /// Negative for the Namespaces and CRDs that the wave needs.
    #[serde(default)]
    pub turn: i8,
}

impl Position {
    /// The position of a wave.
    pub fn at(stage: SyncStage, wave: i32) -> Self {
        Self {
            stage,
            wave,
            turn: 0,
        }
    }

    /// Before every step of a stage.
    pub fn start_of(stage: SyncStage) -> Self {
        Self {
            stage,
            wave: i32::MIN,
            turn: i8::MIN,
        }
    }

    /// After every earlier wave, and before this one.
    pub fn just_before(self) -> Self {
        Self { turn: -1, ..self }
    }
}

/// The stages of a sync and then those of a deletion, each in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SyncStage {
    /// PreSync hooks.
    PreSync,
    /// The objects, and Sync hooks.
    Sync,
    /// Deleting what is no longer declared.
    Prune,
    /// Waiting for the last wave to be healthy.
    Settle,
    /// Deleting the objects with `PruneLast=true`.
    PruneLast,
    /// PostSync hooks.
    PostSync,
    /// SyncFail hooks.
    SyncFail,
    /// PreDelete hooks.
    PreDelete,
    /// Deleting a deleted Application's objects.
    Delete,
    /// PostDelete hooks.
    PostDelete,
    /// Releasing hooks, and deleting those whose policy says so.
    Cleanup,
}

impl From<SyncPhase> for SyncStage {
    fn from(phase: SyncPhase) -> Self {
        match phase {
            SyncPhase::PreSync => Self::PreSync,
            SyncPhase::PreDelete => Self::PreDelete,
            SyncPhase::Sync => Self::Sync,
            SyncPhase::PostSync => Self::PostSync,
            SyncPhase::PostDelete => Self::PostDelete,
            SyncPhase::SyncFail => Self::SyncFail,
        }
    }
}

impl From<SyncStage> for SyncPhase {
    fn from(stage: SyncStage) -> Self {
        match stage {
            SyncStage::PreSync => Self::PreSync,
            SyncStage::PreDelete => Self::PreDelete,
            SyncStage::PostSync => Self::PostSync,
            SyncStage::PostDelete => Self::PostDelete,
            SyncStage::SyncFail => Self::SyncFail,
            _ => Self::Sync,
        }
    }
}
