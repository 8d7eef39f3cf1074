//! An Application's `status`: Argo CD's fields, and a few of Tandem's own that let work resume
//! after a restart.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use tandem_manifest::ObjectId;
use tandem_prune::Request;
pub use tandem_service::time::now;
use tandem_source::render;
use tandem_sync::{drift::KeptFields, health};

use super::spec::{Destination, IgnoredDifference, Revisions, Sources};
pub use super::{explanation::*, history::*, state::*, wait::*};
use crate::{display::display_as_stored, lenient};

display_as_stored!(ConditionKind, SourceType, SyncStatus);

/// The observed state and the result of the last operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Whether the cluster equals the sources.
    pub sync: SyncComparison,
    /// The worst health among the objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthState>,
    /// Each object, up to a limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceStatus>,
    /// How many objects `resources` leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources_omitted: Option<usize>,
    /// What is wrong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The running or latest operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_state: Option<OperationState>,
    /// The progress of a cascading deletion and its hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_state: Option<OperationState>,
    /// The deletions that wait for approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_deletions: Option<HeldDeletions>,
    /// Past syncs, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// Past syncs that were stopped or failed, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incomplete_syncs: Vec<IncompleteSync>,
    /// The revisions that run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed: Option<Deployed>,
    /// The digest of the settings of the last sync that was not a dry run, while `operation_state`
    /// holds a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings_before_dry_run: Option<String>,
    /// The current rollback hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<RollbackHold>,
    /// The replica that reconciles it, if replicas share the Applications.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    /// How many objects the current revisions and settings have declared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rendered: Option<RenderedCount>,
    /// The hooks that automated sync does not need to run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synced_hooks: Option<SyncedHooks>,
    /// When the status last changed or a refresh was last requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconciled_at: Option<Time>,
    /// What rendered a single source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_type: Option<SourceType>,
    /// The same for each of several sources.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_types: Vec<SourceType>,
    /// A summary of the manifests.
    pub summary: Summary,
    /// The engine's namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub controller_namespace: String,
}

/// What rendered a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceType {
    /// Plain files.
    Directory,
    /// Kustomize.
    Kustomize,
    /// Helm.
    Helm,
    /// A config management plugin, which only Argo CD runs.
    Plugin,
    /// Nothing: the source only provides files to another source, through its `ref`.
    #[serde(rename = "")]
    Reference,
}

impl From<render::SourceType> for SourceType {
    fn from(rendered: render::SourceType) -> Self {
        match rendered {
            render::SourceType::Directory => Self::Directory,
            render::SourceType::Kustomize => Self::Kustomize,
            render::SourceType::Helm => Self::Helm,
        }
    }
}

/// Whether the cluster equals the sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncComparison {
    /// The result.
    pub status: SyncStatus,
    /// The revisions compared.
    #[serde(flatten)]
    pub at: Revisions,
    /// One for each of them, or none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// The spec compared.
    pub compared_to: ComparedTo,
}

/// The parts of a spec that a comparison depends on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ComparedTo {
    /// The project.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub project: String,
    /// The sources.
    #[serde(flatten)]
    pub from: Sources,
    /// The destination.
    pub destination: Destination,
    /// The fields left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_differences: Vec<IgnoredDifference>,
}

/// Whether live equals declared, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SyncStatus {
    /// They are equal.
    Synced,
    /// One side could not be read.
    #[default]
    Unknown,
    /// They differ.
    OutOfSync,
}

/// The health of an Application or of one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthState {
    /// The health status.
    pub status: health::Status,
    /// The reason.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When an Application's health status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// One object of an Application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceStatus {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// Its API version, without the group.
    #[serde(default)]
    pub version: String,
    /// Whether it equals its manifest.
    #[serde(default)]
    pub status: SyncStatus,
    /// Its health, if its kind has a rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthState>,
    /// Whether it is no longer declared.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requires_pruning: bool,
    /// Its wave, unless that is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_wave: Option<i32>,
    /// The fields that controllers have added, which are not drift.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_fields: Vec<KeptFields>,
}

/// All that one approval would delete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeldDeletions {
    /// An id for exactly this set of objects.
    pub approval: String,
    /// How many there are.
    pub total: usize,
    /// Each, up to a limit, and data first.
    pub objects: Vec<HeldObject>,
}

/// One of [`HeldDeletions`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldObject {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// Why it is held, or which object's deletion would cascade to it.
    #[serde(default)]
    pub message: String,
}

impl From<Request> for HeldDeletions {
    fn from(Request { id, items, .. }: Request) -> Self {
        const MAX_LISTED: usize = 1000;
        let total = items.len();
        let objects = items.into_iter().take(MAX_LISTED).map(|item| HeldObject {
            id: item.id,
            message: shorten(item.message),
        });
        Self {
            approval: id,
            total,
            objects: objects.collect(),
        }
    }
}

impl HeldDeletions {
    /// Names the first object, and the command that approves all.
    pub fn summary(&self, app: &str) -> String {
        let first = self
            .objects
            .first()
            .map(|object| format!("{} ({})", object.id, object.message))
            .unwrap_or_default();
        let more = if self.total > 1 {
            format!(" and {} more", self.total - 1)
        } else {
            String::new()
        };
        format!(
            "approval to delete {first}{more}: run `engine-tenant app confirm-deletion {app} {}`",
            self.approval
        )
    }
}

/// Something that is wrong now. A condition is removed when it no longer applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The condition's type.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// The cause and the remedy.
    pub message: String,
    /// The same, problem by problem. Without these, readers show the message whole.
    #[serde(
        default,
        deserialize_with = "lenient::field",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub details: Vec<Detail>,
    /// What it reports, where readers must tell that apart from other conditions of its type.
    #[serde(
        default,
        deserialize_with = "lenient::field",
        skip_serializing_if = "Option::is_none"
    )]
    pub about: Option<Topic>,
    /// Since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl Condition {
    /// Whether showing `message` beside this condition would only repeat it.
    pub fn includes(&self, message: &str) -> bool {
        self.message.contains(message)
    }
}

/// What a [`Condition`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topic {
    /// A sync that has failed.
    FailedSync,
    /// The rollback in [`Status::hold`].
    Hold,
}

/// The types of [`Condition`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConditionKind {
    /// The spec is malformed, or its project does not permit it.
    InvalidSpecError,
    /// The sources or the cluster could not be read.
    ComparisonError,
    /// A sync is refused, or has failed permanently.
    SyncError,
    /// Deletion cannot continue.
    DeletionError,
    /// Root or another Application owns a declared object.
    SharedResourceWarning,
    /// An object is declared twice.
    RepeatedResourceWarning,
    /// A declared object is of a kind that the configuration excludes.
    ExcludedResourceWarning,
    /// The destination namespace holds objects that nobody manages.
    OrphanedResourceWarning,
    /// There is work to do, and a window, a rollback or a missing approval holds it back.
    SyncHeldWarning,
    /// Something keeps undoing self-heal's repairs.
    FightWarning,
    /// A person has added a key to a Secret, and it is never removed.
    DriftWarning,
    /// A manifest repeats a key in a list.
    ManifestWarning,
    /// A setting of the project or a subscription has no effect.
    SettingWarning,
    /// A type that only Argo CD writes.
    #[serde(other)]
    UnknownError,
}

impl ConditionKind {
    /// Whether it is an error rather than a warning.
    pub fn is_error(self) -> bool {
        matches!(
            self,
            Self::InvalidSpecError
                | Self::ComparisonError
                | Self::SyncError
                | Self::DeletionError
                | Self::UnknownError
        )
    }
}

/// The most objects that one goal has declared. A remote base or a chart can yield fewer without
/// any new commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RenderedCount {
    /// The goal.
    pub goal: SyncGoal,
    /// How many objects, not counting hooks.
    pub objects: usize,
}

/// Identifies the hooks that were last synced, because a comparison with the cluster cannot show
/// that hooks have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncedHooks {
    /// The latest goal that declared them.
    pub goal: SyncGoal,
    /// A digest of their manifests without Secrets' values, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// A summary of the manifests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The containers' images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
}
