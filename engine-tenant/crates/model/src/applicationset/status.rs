//! An ApplicationSet's `status`: Argo CD's fields, and Tandem's own `rollout`, `deletion`,
//! `baseline` and `notices`.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::{
    application::status::{Detail, HealthState, SyncStatus},
    display::display_as_stored,
    lenient,
};

/// Why later steps wait while an element is invalid.
pub const MISSING_APPLICATION: &str = "an earlier step may lack an Application";

/// The observed state of the set's Applications and of its rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The version of the spec that this is about.
    pub observed_generation: i64,
    /// What is wrong, and whether the set is up to date.
    pub conditions: Vec<Condition>,
    /// The set's Applications, up to a limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "crate::lenient::field")]
    pub resources: Vec<ListedApplication>,
    /// How many Applications the set has.
    pub resources_count: usize,
    /// Each Application's part in the rollout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub application_status: Vec<Progress>,
    /// The rollout's progress, if the strategy is `RollingSync`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// A large deletion that is held or approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
    /// How many Applications the set had when it last had none to delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<usize>,
    /// Warnings about settings that are valid but probably unintended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

impl Status {
    /// The condition of a type, if it is `True`.
    pub fn true_condition(&self, kind: &ConditionKind) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.is_true(kind))
    }
}

/// One of a set's Applications, as its status lists it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedApplication {
    /// The API group.
    pub group: String,
    /// The API version, without the group.
    pub version: String,
    /// The kind.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its sync status.
    #[serde(
        deserialize_with = "lenient::field",
        skip_serializing_if = "Option::is_none"
    )]
    pub status: Option<SyncStatus>,
    /// Its health.
    #[serde(
        deserialize_with = "lenient::field",
        skip_serializing_if = "Option::is_none"
    )]
    pub health: Option<HealthState>,
}

/// One aspect of a set's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Which aspect.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// Whether it applies.
    pub status: ConditionStatus,
    /// The cause in one word, for other programs.
    pub reason: String,
    /// The cause and the remedy.
    pub message: String,
    /// The same, problem by problem. Without these, readers show the message whole.
    #[serde(
        deserialize_with = "lenient::field",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub details: Vec<Detail>,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
}

impl Condition {
    /// Whether it has this type and is `True`.
    pub(super) fn is_true(&self, kind: &ConditionKind) -> bool {
        self.kind == *kind && self.status == ConditionStatus::True
    }
}

/// The types of [`Condition`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionKind {
    /// The set is invalid, or generating or writing has failed.
    ErrorOccurred,
    /// Every generator and every element has worked.
    ParametersGenerated,
    /// The Applications match what the set generates.
    ResourcesUpToDate,
    /// A large deletion waits for approval.
    DeletionHeld,
    /// A step of the rollout has yet to pass.
    RolloutProgressing,
    /// That step has failed, or is past its deadline.
    RolloutStalled,
    /// No step selects some of the Applications.
    InvalidRolloutConfig,
    /// A type that only another program writes.
    #[serde(untagged)]
    Other(String),
}

impl Default for ConditionKind {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

/// Whether a [`Condition`] applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionStatus {
    /// It does.
    True,
    /// It does not.
    False,
    /// Only another program writes this.
    #[default]
    #[serde(other)]
    Unknown,
}

display_as_stored!(ConditionKind, RolloutStage);

/// One Application's part in a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The Application's name.
    pub application: String,
    /// How far it has come.
    pub status: RolloutStage,
    /// The step that selects it.
    pub step: StepNumber,
    /// The revisions that it is to reach.
    pub target_revisions: Vec<String>,
    /// A digest of those revisions and the Application's spec.
    pub target: String,
    /// What it waits for, or its result.
    pub message: String,
    /// Whether the message quotes an error of the set, which may be about another project's
    /// element. It is set while the Application is waiting, except by earlier releases.
    #[serde(
        deserialize_with = "lenient::field",
        skip_serializing_if = "Option::is_none"
    )]
    pub quotes_set_error: Option<bool>,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
}

/// A step of a rollout, from 1, or none. It is stored as text, with `-1` for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StepNumber(pub Option<usize>);

impl fmt::Display for StepNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(number) => write!(f, "{number}"),
            None => f.write_str("-1"),
        }
    }
}

impl From<String> for StepNumber {
    fn from(text: String) -> Self {
        Self(text.parse().ok())
    }
}

impl From<StepNumber> for String {
    fn from(step: StepNumber) -> Self {
        step.to_string()
    }
}

/// How far an Application has come in a rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RolloutStage {
    /// Its sync may not start yet.
    #[default]
    Waiting,
    /// Its sync has been requested.
    Pending,
    /// It is syncing, has failed to, or is not yet healthy.
    Progressing,
    /// It has been synced and healthy at its target.
    Healthy,
}

/// A rollout's progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// The first step that has not passed, from 1; absent when the rollout is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// How many steps the rollout has.
    pub steps: usize,
    /// Since when that step has been free to move towards `target`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// A digest of its Applications' targets.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// What keeps the step from passing, up to a limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<Blocker>,
    /// The Applications that no step selects, up to a limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unselected: Vec<String>,
    /// Whether someone has paused the rollout.
    pub paused: bool,
}

/// An Application that keeps a step from passing. It is stored as `APPLICATION: MESSAGE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Blocker {
    /// The Application's name; empty in a line that summarises several.
    pub application: String,
    /// The reason.
    pub message: String,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.application.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "{}: {}", self.application, self.message)
        }
    }
}

impl From<String> for Blocker {
    fn from(line: String) -> Self {
        // No object's name contains a space.
        let (application, message) = line.split_once(": ").unwrap_or(("", &line));
        Self {
            application: application.into(),
            message: message.into(),
        }
    }
}

impl From<Blocker> for String {
    fn from(blocker: Blocker) -> Self {
        blocker.to_string()
    }
}

/// A deletion of most of a set's Applications.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deletion {
    /// An id for exactly this set of Applications.
    pub id: String,
    /// The Applications' names.
    pub applications: Vec<String>,
    /// Whether someone has approved it.
    pub approved: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_malformed_list_of_applications_costs_no_other_field() {
        let stored = serde_json::json!({"resources": [{"name": 7}], "resourcesCount": 3});
        let status: Status = serde_json::from_value(stored).unwrap();
        assert_eq!((status.resources.len(), status.resources_count), (0, 3));
    }

    #[test]
    fn a_stored_status_is_read_into_typed_values_and_keeps_its_spelling() {
        let time = "2026-01-02T03:04:05Z";
        let condition = |kind| {
            json!({
                "type": kind,
                "status": "True",
                "reason": "A",
                "message": "b",
                "lastTransitionTime": time,
            })
        };
        let progress = |step| {
            json!({
                "application": "web", "status": "Healthy", "step": step, "targetRevisions": [],
                "target": "1", "message": "", "lastTransitionTime": time,
            })
        };
        let stored = json!({
            "observedGeneration": 1,
            "conditions": [condition("RolloutStalled"), condition("Foreign")],
            "resources": [{
                "group": "argoproj.io", "version": "v1alpha1", "kind": "Application",
                "namespace": "argocd", "name": "web", "status": "Synced",
                "health": {"status": "Healthy"},
            }],
            "resourcesCount": 1,
            "applicationStatus": [progress("2"), progress("-1")],
            "rollout": {
                "steps": 2,
                "paused": false,
                "blockedBy": ["web: waits: a window", "2 others"],
            },
        });
        let status = Status::deserialize(&stored).unwrap();
        assert_eq!(json!(status), stored);
        assert!(
            status
                .true_condition(&ConditionKind::RolloutStalled)
                .is_some()
        );
        assert_eq!(status.conditions[1].kind.to_string(), "Foreign");
        assert_eq!(status.application_status[0].step, StepNumber(Some(2)));
        assert_eq!(status.application_status[1].step, StepNumber(None));
        assert_eq!(status.rollout.unwrap().blocked_by[0].application, "web");
    }
}
