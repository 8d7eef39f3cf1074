//! An ApplicationSet's `spec`, field for field as in Argo CD.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::LabelSelectorRequirement, util::intstr::IntOrString,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::schema;

pub(super) static SCHEMA: LazyLock<Value> = LazyLock::new(schema::of::<Spec>);

/// Which Applications to generate, and how to update them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The generators. Each produces elements, and each element becomes one Application. The types
    /// are `list`, `git`, `clusters`, `matrix` and `merge`.
    pub generators: Vec<Map<String, Value>>,
    /// An Application's `metadata` and `spec`, in which every string is a template.
    pub template: Map<String, Value>,
    /// A template for YAML text that is merged into each Application.
    #[serde(default)]
    pub template_patch: String,
    /// Write templates in Go's style, as `{{.path.basename}}`.
    #[serde(default)]
    pub go_template: bool,
    /// `missingkey=error` makes a missing parameter an error.
    #[serde(default)]
    pub go_template_options: Vec<String>,
    /// What the set may do to its Applications.
    #[serde(default)]
    pub sync_policy: SyncPolicy,
    /// The order in which Applications are synced and deleted.
    #[serde(default)]
    pub strategy: Strategy,
    /// Labels and annotations that others may set on the Applications.
    #[serde(default)]
    pub preserved_fields: PreservedFields,
    /// Fields of the Applications that others may change.
    #[serde(default)]
    pub ignore_application_differences: Vec<IgnoredDifference>,
    /// Has no effect: the selectors of nested generators always apply.
    pub apply_nested_selectors: Option<bool>,
}

/// What the set may do to its Applications.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncPolicy {
    /// Leave an Application's objects in place when the Application is deleted.
    pub preserve_resources_on_deletion: bool,
    /// `sync`, which is the default, `create-only`, `create-update` or `create-delete`.
    #[schemars(with = "Option<String>")]
    pub applications_sync: Option<ApplicationsSync>,
}

/// What a set may do besides creating Applications.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ApplicationsSync {
    /// Update and delete
    #[default]
    Sync,
    /// Nothing
    CreateOnly,
    /// Update
    CreateUpdate,
    /// Delete
    CreateDelete,
}

impl ApplicationsSync {
    /// Whether the set may update its Applications.
    pub fn updates(self) -> bool {
        matches!(self, Self::Sync | Self::CreateUpdate)
    }

    /// Whether the set may delete its Applications.
    pub fn deletes(self) -> bool {
        matches!(self, Self::Sync | Self::CreateDelete)
    }

    /// The effective policy for a set that specifies `own`, where the engine is configured with
    /// `general`.
    pub fn choose(own: Option<Self>, general: Option<Self>, allows_override: bool) -> Self {
        let chosen = if allows_override {
            own.or(general)
        } else {
            general.or(own)
        };
        chosen.unwrap_or_default()
    }

    /// What both allow.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let updates = self.updates() && other.updates();
        let deletes = self.deletes() && other.deletes();
        match (updates, deletes) {
            (true, true) => Self::Sync,
            (true, false) => Self::CreateUpdate,
            (false, true) => Self::CreateDelete,
            (false, false) => Self::CreateOnly,
        }
    }
}

/// The order in which Applications are synced and deleted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    /// `AllAtOnce`, which is the default, or `RollingSync`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The steps of `RollingSync`.
    pub rolling_sync: RollingSync,
    /// `AllAtOnce`, which is the default, or `Reverse`: the last step's Applications are deleted
    /// first.
    pub deletion_order: String,
}

/// The steps of a rollout.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RollingSync {
    /// A step starts when the Applications of all earlier steps are synced and healthy.
    pub steps: Vec<Step>,
}

/// One step of a rollout.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Step {
    /// Selects Applications by their labels.
    pub match_expressions: Vec<LabelSelectorRequirement>,
    /// How many of them change at one time: a number, or a percentage such as `25%`. All by
    /// default.
    #[schemars(with = "Option<Value>")]
    pub max_update: Option<IntOrString>,
}

/// Labels and annotations that others may set.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PreservedFields {
    /// The annotations' keys.
    pub annotations: Vec<String>,
    /// The labels' keys.
    pub labels: Vec<String>,
}

/// Fields that others may change.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IgnoredDifference {
    /// Only in the Application of this name.
    pub name: String,
    /// JSON pointers, such as `/spec/source/targetRevision`.
    pub json_pointers: Vec<String>,
    /// jq path expressions, such as `.spec.sources[] | select(.ref == "values").targetRevision`.
    pub jq_path_expressions: Vec<String>,
}
