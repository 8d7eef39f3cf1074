//! An ApplicationSet's `status`: Argo CD's fields, and Tandem's own `rollout`, `deletion`,
//! `baseline` and `notices`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_manifest::Object;

/// Why later steps wait while an element is bad. The element's error follows it in a message.
pub const MISSING_APPLICATION: &str = "an earlier step may lack an Application";

/// What the engine last found and did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The version of the spec that this is about.
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    /// The set's Applications, up to a limit, and their number.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Value>,
    pub resources_count: usize,
    /// Each Application's part in the rollout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub application_status: Vec<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
    /// How many Applications the set had when it last had none to delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<usize>,
    /// What is allowed, but probably not meant.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

impl Status {
    /// A set's stored status. One that cannot be read counts as empty, which opens no gate.
    pub fn of(set: &Object) -> Self {
        Self::deserialize(&set.0["status"]).unwrap_or_default()
    }

    /// The condition of a type, if it is `True`.
    pub fn holds(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind && condition.status == "True")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True` or `False`.
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

/// One Application's part in a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub application: String,
    pub status: Stage,
    /// From 1, or `-1` if no step selects the Application.
    pub step: String,
    pub target_revisions: Vec<String>,
    /// A digest of those revisions and the Application's spec.
    pub target: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Its turn has not come.
    #[default]
    Waiting,
    /// Its sync has been asked for.
    Pending,
    /// It is syncing, has failed to, or is not yet healthy.
    Progressing,
    /// It has been synced and healthy at its target.
    Healthy,
}

/// Where a rollout stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// The first step that has not passed, from 1; absent when the rollout is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    pub steps: usize,
    /// Since when that step has been free to move towards `target`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// A digest of its Applications' targets.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// What keeps the step from passing: an Application and the reason, up to a limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<String>,
    /// The Applications that no step selects, up to a limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unselected: Vec<String>,
    pub paused: bool,
}

/// A deletion of most of a set's Applications.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deletion {
    /// Stands for exactly these Applications.
    pub id: String,
    pub applications: Vec<String>,
    pub approved: bool,
}
