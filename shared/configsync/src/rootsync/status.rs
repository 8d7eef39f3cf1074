//! A RootSync's `status`: Config Sync's fields, and ours beside them. Every list in it is bounded.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tandem_manifest::{Object, ObjectId, Problem};
use tandem_prune::Request;
pub use tandem_service::time::now;

use super::ReleaseStatus;

const LISTED: usize = 100;
/// A person approves these, so more of them are listed.
const HELD_LISTED: usize = 1000;
const ERRORS_LISTED: usize = 50;
const MESSAGE_LIMIT: usize = 2000;

/// The types of the conditions.
pub mod conditions {
    /// Never true. It exists for tools that wait for it to be false.
    pub const RECONCILING: &str = "Reconciling";
    /// Objects are being applied, or are waiting.
    pub const SYNCING: &str = "Syncing";
    /// There is an error.
    pub const STALLED: &str = "Stalled";
    /// Every declared object exists and is healthy.
    pub const HEALTHY: &str = "Healthy";
    /// Nothing is applied or repaired for now.
    pub const PAUSED: &str = "Paused";
    /// Deletions wait for approval.
    pub const DELETIONS_HELD: &str = "DeletionsHeld";
    /// Drift was left in place.
    pub const DRIFTED: &str = "Drifted";
    /// Another writer keeps changing an object.
    pub const FIGHTING: &str = "Fighting";
    /// The spec has fields with no effect.
    pub const FIELDS_IGNORED: &str = "FieldsIgnored";
    /// A manifest was applied despite a mistake.
    pub const MANIFEST_WARNING: &str = "ManifestWarning";
    /// The resource is being deleted.
    pub const FINALIZING: &str = "ReconcilerFinalizing";

    /// The reason of [`SYNCING`] when only other RootSyncs are waited for.
    pub const WAITING_FOR_ROOTSYNCS: &str = "WaitingForRootSyncs";
}

/// The status of a RootSync or a RepoSync.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The generation of the spec that it reflects.
    pub observed_generation: i64,
    /// Who syncs it: the engine, or the account that it acts as.
    pub reconciler: String,
    /// The last commit that was applied in full.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_synced_commit: String,
    /// The last request to sync that the rest of this status answers.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_handled_request: String,
    /// Fetching.
    pub source: Stage,
    /// Rendering.
    pub rendering: Stage,
    /// Applying.
    pub sync: Stage,
    /// See [`conditions`].
    pub conditions: Vec<Condition>,
    /// How many objects the inventory has.
    pub objects: usize,
    /// The objects that wait for something.
    #[serde(skip_serializing_if = "Notes::is_empty")]
    pub waiting: Notes,
    /// The declared objects that are not healthy.
    #[serde(skip_serializing_if = "Notes::is_empty")]
    pub unhealthy: Notes,
    /// The deleted objects that wait for their finalizers.
    #[serde(skip_serializing_if = "Notes::is_empty")]
    pub terminating: Notes,
    /// The objects that have left the source, and that an Application still uses.
    #[serde(skip_serializing_if = "Notes::is_empty")]
    pub retained: Notes,
    /// The objects whose drift was left in place.
    #[serde(skip_serializing_if = "Notes::is_empty")]
    pub drifted: Notes,
    /// The objects that another writer keeps changing.
    #[serde(skip_serializing_if = "Notes::is_empty")]
    pub fights: Notes,
    /// The deletions that wait for approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_deletions: Option<HeldDeletions>,
    /// The latest release of each chart that has hooks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<ReleaseStatus>,
}

/// Fetching, rendering or applying.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stage {
    /// The commit, chart version or digest.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub commit: String,
    /// When the stage last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update: Option<String>,
    /// Where the source is.
    #[serde(flatten)]
    pub location: Location,
    /// How the stage went, in Config Sync's words.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The first errors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<ErrorEntry>,
    /// How many errors there are.
    pub error_summary: ErrorSummary,
}

/// Where a source is. At most one of the fields is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Location {
    /// For a Git repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_status: Option<GitStatus>,
    /// For a chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm_status: Option<HelmStatus>,
    /// For an image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci_status: Option<OciStatus>,
}

/// A chart, with the version or range that the spec asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HelmStatus {
    /// The chart repository.
    pub repo: String,
    /// The chart's name.
    pub chart: String,
    /// The version or range.
    pub version: String,
}

/// A folder in an image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OciStatus {
    /// The image's reference.
    pub image: String,
    /// The folder.
    pub dir: String,
}

/// A folder in a repository, with the revision that the spec asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitStatus {
    /// The repository's address.
    pub repo: String,
    /// The revision, or `HEAD`.
    pub revision: String,
    /// The branch.
    pub branch: String,
    /// The folder.
    pub dir: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ErrorEntry {
    pub code: String,
    pub error_message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    error_resources: Vec<ErrorResource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ErrorResource {
    source_path: String,
    name: String,
    namespace: String,
    gvk: Gvk,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Gvk {
    group: String,
    kind: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ErrorSummary {
    #[serde(skip_serializing_if = "is_zero")]
    pub total_count: usize,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "is_zero")]
    error_count_after_truncation: usize,
}

/// One of the [`conditions`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    /// Which it is.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, in a word.
    pub reason: String,
    /// The cause, for a person.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The commit that it is about.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub commit: String,
    /// When it last changed at all.
    pub last_update_time: Option<String>,
    /// When its status last changed.
    pub last_transition_time: Option<String>,
}

/// Objects that have something in common: how many there are, and the first of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// How many there are.
    pub total: usize,
    /// The first of them.
    pub objects: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    #[serde(flatten)]
    pub id: ObjectId,
    #[serde(default)]
    pub message: String,
}

/// What an approval would delete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeldDeletions {
    /// The commit that removed them.
    pub commit: String,
    /// The value of the annotation that approves exactly these.
    pub approval: String,
    /// The objects.
    #[serde(flatten)]
    pub held: Notes,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

fn cut(text: String) -> String {
    tandem_manifest::truncate(text, MESSAGE_LIMIT)
}

impl HeldDeletions {
    /// The planner's request, as the status shows it.
    pub fn new(commit: &str, request: &Request) -> Self {
        let total = request.items.len();
        let objects = request.items.iter().take(HELD_LISTED).map(|item| Note {
            id: item.id.clone(),
            message: cut(item.message.clone()),
        });
        Self {
            commit: commit.into(),
            approval: request.id.clone(),
            held: Notes {
                total,
                objects: objects.collect(),
            },
        }
    }

    /// The command that approves exactly these.
    pub fn command(&self) -> String {
        format!("engine-root approve {}/{}", self.commit, self.approval)
    }
}

impl Notes {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.total == 0
    }
}

impl FromIterator<(ObjectId, String)> for Notes {
    fn from_iter<I: IntoIterator<Item = (ObjectId, String)>>(notes: I) -> Self {
        let mut notes = notes.into_iter();
        let objects: Vec<_> = notes
            .by_ref()
            .take(LISTED)
            .map(|(id, message)| Note {
                id,
                message: cut(message),
            })
            .collect();
        Self {
            total: objects.len() + notes.count(),
            objects,
        }
    }
}

impl Stage {
    /// A stage with these errors.
    pub fn new(commit: &str, location: &Location, problems: &[Problem]) -> Self {
        let errors: Vec<_> = problems
            .iter()
            .take(ERRORS_LISTED)
            .map(ErrorEntry::of)
            .collect();
        let error_summary = ErrorSummary {
            total_count: problems.len(),
            truncated: errors.len() < problems.len(),
            error_count_after_truncation: errors.len(),
        };
        Self {
            commit: commit.into(),
            location: location.clone(),
            errors,
            error_summary,
            ..Self::default()
        }
    }
}

impl ErrorEntry {
    fn of(problem: &Problem) -> Self {
        let mut resource = ErrorResource::default();
        if let Some(origin) = &problem.origin {
            resource.source_path = origin.file.to_string();
        }
        if let Some(id) = &problem.object {
            resource.name = cut(id.name.clone());
            resource.namespace = cut(id.namespace.clone());
            resource.gvk = Gvk {
                group: id.group.clone(),
                kind: id.kind.clone(),
            };
        }
        let mut error_resources = Vec::new();
        if resource != ErrorResource::default() {
            error_resources.push(resource);
        }
        Self {
            code: problem.code.to_string(),
            error_message: cut(problem.to_string()),
            error_resources,
        }
    }
}

impl Condition {
    /// A condition with no times yet.
    pub fn new(r#type: &str, is_true: bool, reason: &str, message: impl Into<String>) -> Self {
        let status = if is_true { "True" } else { "False" }.into();
        Self {
            r#type: r#type.into(),
            status,
            reason: reason.into(),
            message: cut(message.into()),
            ..Self::default()
        }
    }
}

impl Status {
    /// The status that a RootSync has. One that cannot be read counts as none.
    pub(super) fn of(sync: &Object) -> Self {
        Self::deserialize(&sync.0["status"]).unwrap_or_default()
    }

    /// Whether the condition of this type is true.
    pub fn is(&self, r#type: &str) -> bool {
        self.true_condition(r#type).is_some()
    }

    /// The condition of this type, if it is true.
    pub fn true_condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == r#type && condition.status == "True")
    }

    /// The listed errors of every stage.
    pub fn errors(&self) -> impl Iterator<Item = &ErrorEntry> {
        [&self.source, &self.rendering, &self.sync]
            .into_iter()
            .flat_map(|stage| &stage.errors)
    }

    /// More than [`Status::errors`] lists, if there are many.
    pub fn error_count(&self) -> usize {
        [&self.source, &self.rendering, &self.sync]
            .iter()
            .map(|stage| stage.error_summary.total_count)
            .sum()
    }

    /// Fills in the times. What is as it was in `before` keeps its time, so that an unchanged
    /// status is not written.
    pub fn stamp(&mut self, before: &Self, now: Timestamp) {
        let now = Some(now.to_string());
        let stages = [
            (&mut self.source, &before.source),
            (&mut self.rendering, &before.rendering),
            (&mut self.sync, &before.sync),
        ];
        for (stage, old) in stages {
            stage.last_update.clone_from(&old.last_update);
            if stage != old {
                stage.last_update.clone_from(&now);
            }
        }
        for condition in &mut self.conditions {
            let same_status =
                |old: &&Condition| old.r#type == condition.r#type && old.status == condition.status;
            let old = before.conditions.iter().find(same_status);
            condition.last_transition_time =
                old.map_or(&now, |old| &old.last_transition_time).clone();
            condition.last_update_time = old.and_then(|old| old.last_update_time.clone());
            if old != Some(condition) {
                condition.last_update_time.clone_from(&now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::code;

    use super::*;

    fn status(message: &str) -> Status {
        let problems = vec![Problem::new(code::REJECTED, "x".repeat(50_000)); 10_000];
        Status {
            sync: Stage::new("abc", &Location::default(), &problems),
            conditions: vec![Condition::new(conditions::STALLED, true, "Sync", message)],
            waiting: (0..10_000)
                .map(|index| (ObjectId::of_namespace(&index.to_string()), String::new()))
                .collect(),
            ..Status::default()
        }
    }

    #[test]
    fn any_number_of_errors_gives_a_small_status_that_reads_back() {
        let status = status("");
        let sync = Object(serde_json::json!({"status": status}));
        assert!(sync.0.to_string().len() < 200_000);
        assert_eq!(
            (status.sync.error_summary.total_count, status.waiting.total),
            (10_000, 10_000)
        );
        assert_eq!(Status::of(&sync), status);
    }

    #[test]
    fn only_what_changes_gets_a_new_time() {
        let early = Timestamp::UNIX_EPOCH;
        let late = Timestamp::MAX;
        let mut first = status("a");
        let mut same = status("a");
        let mut reworded = status("b");
        first.stamp(&Status::default(), early);
        same.stamp(&first, late);
        reworded.stamp(&first, late);
        assert_eq!(same, first);
        let Condition {
            last_update_time,
            last_transition_time,
            ..
        } = &reworded.conditions[0];
        assert_eq!(
            (last_transition_time, last_update_time),
            (&Some(early.to_string()), &Some(late.to_string()))
        );
    }
}
