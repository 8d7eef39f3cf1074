//! An Application's top-level `operation`: a request to sync.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tandem_manifest::ObjectId;

use super::spec::{Info, Retry, Revisions, Sources};

/// A request to sync. The engine reports on it in `status.operationState` and removes it when it
/// has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Operation {
    /// What to sync.
    pub sync: SyncRequest,
    /// Who requested the operation.
    pub initiated_by: Initiator,
    /// How to retry after a failure. By default it is not retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// Free-form information about the operation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub info: Vec<Info>,
}

impl Operation {
    /// Whether it specifies its own sources or revisions, which may differ from the spec's.
    pub fn names_another_revision(&self) -> bool {
        !self.sync.from.list().is_empty()
            || (!self.sync.at.list().is_empty() && !self.is_reviewed())
    }

    /// Whether it is a rollback: a manual, full sync of its own revision that runs no hooks.
    pub fn is_rollback(&self) -> bool {
        !self.initiated_by.automated
            && self.names_another_revision()
            && !self.sync.is_partial()
            && !self.sync.runs_hooks()
    }
}

/// What to sync.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncRequest {
    /// Sources to use in place of the spec's. The project's rules apply to them too.
    #[serde(flatten)]
    pub from: Sources,
    /// Revisions to use in place of the sources' own.
    #[serde(flatten)]
    pub at: Revisions,
    /// Delete objects that are no longer declared.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prune: bool,
    /// Validate each write with a server-side dry run, and change nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// Sync only these objects, and run no hooks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Selection>,
    /// Sync options that override those in the spec.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sync_options: Vec<String>,
    /// Whether to run hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_strategy: Option<Strategy>,
    /// Not supported: manifests come from sources that the project permits. An operation that sets
    /// it fails.
    #[serde(skip_serializing)]
    pub manifests: Vec<String>,
    /// Written by Argo CD on its own operations. It has no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_heal_attempts_count: Option<i64>,
}

impl SyncRequest {
    /// Whether only some objects are synced.
    pub fn is_partial(&self) -> bool {
        !self.resources.is_empty()
    }

    /// Whether the request covers an object.
    pub fn selects(&self, id: &ObjectId) -> bool {
        !self.is_partial() || self.resources.iter().any(|selection| selection.matches(id))
    }

    /// Whether hooks run.
    pub fn runs_hooks(&self) -> bool {
        !self.is_partial()
            && self
                .sync_strategy
                .as_ref()
                .is_none_or(|strategy| strategy.apply.is_none())
    }

    /// Whether an object that the API server refuses to change is deleted and created again.
    pub fn forces(&self) -> bool {
        self.sync_strategy
            .iter()
            .flat_map(|strategy| [strategy.apply, strategy.hook])
            .flatten()
            .any(|options| options.force)
    }
}

/// One object of a partial sync.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    /// The API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The namespace; any if empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl From<ObjectId> for Selection {
    fn from(id: ObjectId) -> Self {
        Self {
            group: id.group,
            kind: id.kind,
            namespace: id.namespace,
            name: id.name,
        }
    }
}

impl Selection {
    /// Whether this names an object.
    pub fn matches(&self, id: &ObjectId) -> bool {
        (self.group.as_str(), self.kind.as_str()) == id.kind_key()
            && self.name == id.name
            && (self.namespace.is_empty() || self.namespace == id.namespace)
    }
}

/// Whether to run hooks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Strategy {
    /// Apply the objects and run no hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apply: Option<StrategyOptions>,
    /// Run hooks, which is the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<StrategyOptions>,
}

/// A strategy's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StrategyOptions {
    /// Delete and create again an object whose immutable fields changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

/// Who requested an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Initiator {
    /// The user's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub username: String,
    /// Whether a controller requested it. Sync windows treat it as automated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub automated: bool,
}

impl Initiator {
    /// The name to display.
    pub fn name(&self) -> &str {
        match self.username.as_str() {
            "" if self.automated => "automated sync",
            "" => "an unnamed user",
            name => name,
        }
    }
}
