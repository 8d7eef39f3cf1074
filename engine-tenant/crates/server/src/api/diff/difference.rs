//! The result of a diff, as the API returns it. Secrets' values are masked when it is built.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;
use tandem_manifest::{Object, ObjectId, Owner, Problem, mask, yaml};
use tenant_model::{
    application::status::{Commit, Detail},
    rules::plan::PlannedAction,
};

const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// All that a sync would do.
#[derive(Serialize, Deserialize)]
pub struct Diff {
    /// The revisions that were rendered.
    pub revisions: Vec<String>,
    /// One for each of them, or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// Binds a sync to those revisions, if they are the ones that the controller last compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// The objects and hooks in the order of the sync, and then the objects that it leaves.
    pub items: Vec<Difference>,
}

/// Argo CD's `ResourceDiff`. Each state is an object as JSON text, or `null`; Secrets' values are
/// hidden.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// What is declared.
    pub target_state: String,
    /// What is live, without its status and server-set metadata. Hooks are not read.
    pub live_state: String,
    /// The same, under the name that Argo CD's clients compare.
    pub normalized_live_state: String,
    /// What a sync would make of it.
    pub predicted_live_state: String,
    /// Whether the last two differ. For a hook, whether the hooks have changed since they last ran.
    pub modified: bool,
    /// Whether it is a hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hook: bool,
    /// What the sync does to it.
    #[serde(default)]
    pub action: PlannedAction,
    /// When, such as `PreSync` or `Wave 1`; empty if the sync leaves it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// Why a sync does not prune it, or does so only after an approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// Why it cannot be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// `error`, problem by problem, for the console.
    #[serde(skip)]
    pub error_details: Vec<Detail>,
}

impl Difference {
    pub(super) fn new(
        id: &ObjectId,
        action: PlannedAction,
        mut target: Option<Object>,
        mut live: Option<Object>,
        mut predicted: Option<Object>,
    ) -> Self {
        let modified = live != predicted;
        if let (Some(live), Some(predicted)) = (&mut live, &mut predicted) {
            mask::pair(live, predicted);
        } else if let Some(only) = live.as_mut().or(predicted.as_mut()) {
            mask::object(only);
        }
        if let Some(target) = &mut target {
            mask::object(target);
        }
        let live_state = to_json(live);
        Self {
            id: id.clone(),
            target_state: to_json(target),
            normalized_live_state: live_state.clone(),
            live_state,
            predicted_live_state: to_json(predicted),
            modified,
            hook: action == PlannedAction::Run,
            action,
            step: String::new(),
            kept: None,
            error: None,
            error_details: Vec::new(),
        }
    }

    /// `owner` is the object's, if that is someone else.
    pub(super) fn failed(
        id: &ObjectId,
        target: Option<Object>,
        problem: &Problem,
        owner: Option<&Owner>,
    ) -> Self {
        Self {
            error: Some(problem.to_string()),
            error_details: vec![Detail::of(problem, owner)],
            ..Self::new(id, PlannedAction::None, target, None, None)
        }
    }

    /// From live to predicted, as the hunks of a unified diff of their YAML.
    pub fn unified(&self) -> String {
        let before = to_yaml(&self.normalized_live_state);
        let after = to_yaml(&self.predicted_live_state);
        TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(&before, &after)
            .unified_diff()
            .to_string()
    }
}

/// An object as JSON text, or `null`.
fn to_json(object: Option<Object>) -> String {
    object.map_or(Value::Null, |object| object.0).to_string()
}

/// The YAML for what [`to_json`] returned; empty for `null`.
fn to_yaml(json: &str) -> String {
    match serde_json::from_str(json) {
        Ok(Value::Null) | Err(_) => String::new(),
        Ok(value) => yaml::to_string(&value),
    }
}
