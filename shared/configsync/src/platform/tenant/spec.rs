//! The Tenant as it is written. An unknown field is refused, since a typo could otherwise drop a
//! quota.
//!
//! The doc comments on types that derive `JsonSchema`, and on their fields, are the descriptions in
//! the published schema, line breaks included.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::network_spec::Network;

/// Labels or annotations.
pub type Strings = BTreeMap<String, String>;
/// Amounts by resource name. Each is a string or a number.
pub type Quantities = BTreeMap<String, Value>;

/// One team's namespaces, people and applications.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tenant {
    pub api_version: String,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    pub labels: Strings,
    #[serde(default)]
    pub annotations: Strings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The team's namespaces. The first is the default for its apps.
    pub namespaces: Vec<String>,
    /// More labels for each Namespace.
    #[serde(default)]
    pub namespace_labels: Strings,
    /// The Pod Security level that each namespace enforces.
    #[serde(default)]
    pub pod_security: PodSecurity,
    /// The hard limits of each namespace's ResourceQuota.
    #[serde(default)]
    pub quota: Quantities,
    /// The defaults and bounds of a container's resources.
    #[serde(default)]
    pub limits: Limits,
    /// The traffic to allow, besides DNS and that within a namespace.
    #[serde(default)]
    pub network: Network,
    /// The repositories that the team deploys from. The first is the default for its apps.
    #[serde(default)]
    pub repos: Vec<String>,
    /// Who may view or edit the namespaces.
    #[serde(default)]
    pub members: Vec<Member>,
    /// Kinds that the team may write beyond the usual ones.
    #[serde(default)]
    pub extra_kinds: Vec<ExtraKind>,
    /// The Applications to create.
    #[serde(default)]
    pub apps: Vec<App>,
    /// The tenant engine's namespace.
    #[serde(default = "default_engine_namespace")]
    pub engine_namespace: String,
}

pub fn default_engine_namespace() -> String {
    "argocd".into()
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PodSecurity {
    #[default]
    Restricted,
    Baseline,
    Privileged,
}

/// The fields of a LimitRange's entry for containers.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Limits {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub default_request: Quantities,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub default: Quantities,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub min: Quantities,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub max: Quantities,
}

/// A group or a user; validation makes sure that it is exactly one of them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub group: Option<String>,
    pub user: Option<String>,
    pub role: Role,
}

#[derive(Clone, Copy, Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    View,
    Edit,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::View, Self::Edit];

    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Edit => "edit",
        }
    }
}

#[derive(Deserialize, JsonSchema)]
/// A kind that the tenant may write beyond those in the tenant roles. RBAC knows it by `resource`,
/// the AppProject by `kind`, and only a cluster could derive one from the other.
#[serde(deny_unknown_fields)]
pub struct ExtraKind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
    pub resource: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct App {
    pub name: String,
    pub repo: Option<String>,
    pub path: Option<String>,
    pub chart: Option<String>,
    pub revision: Option<String>,
    pub namespace: Option<String>,
    /// This and the next three go to the Application as written. The tenant engine checks them.
    pub helm: Option<Map<String, Value>>,
    pub kustomize: Option<Map<String, Value>>,
    pub directory: Option<Map<String, Value>>,
    pub ignore_differences: Option<Vec<Map<String, Value>>>,
    pub sync_options: Option<Vec<String>>,
    #[serde(default)]
    pub sync: SyncMode,
    #[serde(default)]
    pub on_removal: OnRemoval,
    #[serde(default)]
    pub annotations: Strings,
}

#[derive(Default, Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SyncMode {
    #[default]
    Automated,
    Manual,
}

/// What becomes of an app's objects when the app leaves the Tenant.
#[derive(Default, Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnRemoval {
    #[default]
    Delete,
    Keep,
}

impl Tenant {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The ServiceAccount that the tenant engine impersonates. It lives in the engine's namespace,
    /// where the tenant's Pods cannot run as it.
    pub fn account(&self) -> String {
        format!("tenant-{}", self.name())
    }

    pub fn members(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.spec
            .members
            .iter()
            .filter(move |member| member.role == role)
    }
}
