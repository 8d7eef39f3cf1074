//! An Application's `spec`, field for field as in Argo CD.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The address of the engine's own cluster.
pub const LOCAL_SERVER: &str = "https://kubernetes.default.svc";

/// What to deploy, where to, and when.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The AppProject whose rules apply.
    pub project: String,
    /// The cluster and namespace to deploy to.
    pub destination: Destination,
    /// Where the manifests come from.
    #[serde(flatten)]
    pub from: Sources,
    /// When and how to sync.
    #[serde(default)]
    pub sync_policy: SyncPolicy,
    /// Fields that others may change. They are neither compared nor overwritten.
    #[serde(default)]
    pub ignore_differences: Vec<IgnoredDifference>,
    /// Free-form information about the Application.
    #[serde(default)]
    pub info: Vec<Info>,
    /// How many past syncs to keep in `status.history`; 10 by default and at most 100.
    pub revision_history_limit: Option<u32>,
    /// Not supported. An Application that sets it does not sync.
    pub source_hydrator: Option<Map<String, Value>>,
}

/// One source as written. The state crate's `source` module parses it; here it is only compared and
/// recorded.
pub type RawSource = Map<String, Value>;

/// One source or several. Wherever sources are named, both `source` and `sources` are accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sources {
    /// A single source: a repository, a revision, and a path or chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<RawSource>,
    /// Several sources. If any is listed, `source` is not used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<RawSource>,
}

impl Sources {
    /// The effective sources.
    pub fn list(&self) -> &[RawSource] {
        if self.sources.is_empty() {
            self.source.as_slice()
        } else {
            &self.sources
        }
    }

    /// Whether the effective sources differ from `other`'s in nothing but `targetRevision`.
    pub fn equals_but_for_revisions(&self, other: &Self) -> bool {
        let unpinned = |sources: &Self| {
            let mut list = sources.list().to_vec();
            for source in &mut list {
                source.remove("targetRevision");
            }
            list
        };
        unpinned(self) == unpinned(other)
    }

    /// Wraps one revision for each source: as `revision` for a `source`, and as `revisions` for
    /// `sources`.
    pub fn at(&self, mut revisions: Vec<String>) -> Revisions {
        if self.sources.is_empty() {
            Revisions {
                revision: revisions.pop(),
                revisions: Vec::new(),
            }
        } else {
            Revisions {
                revision: None,
                revisions,
            }
        }
    }
}

/// One revision or several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Revisions {
    /// The revision of a single source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// One revision for each of several sources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
}

impl Revisions {
    /// The effective revisions; none if only an empty one is given.
    pub fn list(&self) -> &[String] {
        match &self.revision {
            Some(revision) if self.revisions.is_empty() && !revision.is_empty() => {
                std::slice::from_ref(revision)
            }
            _ => &self.revisions,
        }
    }
}

/// A cluster, by `server` or by `name`, and a namespace in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Destination {
    /// The cluster's address; `https://kubernetes.default.svc` for the engine's own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub server: String,
    /// The cluster's name; `in-cluster` for the engine's own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The default namespace for objects that do not set one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

/// When and how to sync.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncPolicy {
    /// Sync automatically.
    pub automated: Option<Automated>,
    /// Options such as `CreateNamespace=true`.
    pub sync_options: Vec<String>,
    /// How to retry an automated sync that failed; five times by default.
    pub retry: Option<Retry>,
    /// Labels and annotations for the destination Namespace, under `CreateNamespace=true`.
    pub managed_namespace_metadata: Option<NamespaceMetadata>,
}

/// What an automated sync may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Automated {
    /// `false` turns automated sync off and keeps its settings.
    pub enabled: Option<bool>,
    /// Delete objects that are no longer declared.
    pub prune: bool,
    /// Revert changes that were made in the cluster.
    pub self_heal: bool,
    /// Prune even when nothing is declared.
    pub allow_empty: bool,
}

/// How to retry a sync that failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Retry {
    /// The number of retries; a negative number means no limit.
    pub limit: i64,
    /// The backoff between retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// Retry with the newest revision.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refresh: bool,
}

/// Retry number n waits `duration` times `factor` to the power of n, and at most `maxDuration`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    /// Seconds, or a duration such as `1m30s`; `5s` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<String>,
    /// 2 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub factor: Option<u32>,
    /// `3m` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_duration: Option<String>,
}

/// Labels and annotations for a Namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamespaceMetadata {
    /// The labels.
    pub labels: BTreeMap<String, String>,
    /// The annotations.
    pub annotations: BTreeMap<String, String>,
}

/// Fields of some objects that others may change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnoredDifference {
    /// The objects' API group, as a glob; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// Their kind, as a glob.
    pub kind: String,
    /// Only the object of this name.
    #[serde(default)]
    pub name: String,
    /// Only objects in this namespace.
    #[serde(default)]
    pub namespace: String,
    /// JSON pointers, such as `/spec/replicas`.
    #[serde(default)]
    pub json_pointers: Vec<String>,
    /// jq path expressions, such as `.spec.containers[] | select(.name == "proxy")`.
    #[serde(default)]
    pub jq_path_expressions: Vec<String>,
    /// Field managers whose fields are ignored.
    #[serde(default)]
    pub managed_fields_managers: Vec<String>,
}

/// A name and a value, for information only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Info {
    /// The name.
    pub name: String,
    /// The value.
    pub value: String,
}
