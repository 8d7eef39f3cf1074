//! A RootSync's `spec` as people write it, in Config Sync's field names.
//!
//! The doc comments in this file are the descriptions in the CRD, line breaks included.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{git::GitSpec, helm::HelmSpec, oci::OciSpec};

/// What to sync, and how.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// `git`, which is the default, `helm` or `oci`.
    pub source_type: Option<String>,
    /// Only `unstructured`.
    pub source_format: Option<String>,
    /// The repository, for `sourceType: git`.
    pub git: Option<GitSpec>,
    /// The chart, for `sourceType: helm`.
    pub helm: Option<HelmSpec>,
    /// The image, for `sourceType: oci`.
    pub oci: Option<OciSpec>,
    /// Settings that are seldom changed.
    #[serde(default)]
    pub r#override: Override,
    /// What counts as drift, and what is done about it.
    #[serde(default)]
    pub drift: DriftSpec,
    /// Webhooks that are told of drift, fights, held deletions and stalled syncs.
    #[serde(default)]
    pub notify: Vec<Recipient>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// How long an object may wait for what it depends on before that is an error, such as `5m`.
    pub reconcile_timeout: Option<String>,
    /// `implicit` creates a namespace that objects name and nobody declares; `explicit` does not.
    #[serde(default)]
    pub namespace_strategy: NamespaceStrategy,
    /// The roles to which this RootSync is confined. Without the field, it is a cluster admin.
    pub role_refs: Option<Vec<super::role_refs::RoleRef>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NamespaceStrategy {
    #[default]
    Implicit,
    Explicit,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftSpec {
    /// `revert` undoes drift; `report` only reports it.
    #[serde(default)]
    pub mode: DriftMode,
    /// `keep` leaves the fields that controllers add; `revert` removes every field that Git does
    /// not declare.
    #[serde(default)]
    pub additions: AdditionsSpec,
    /// More field managers whose additions are removed as a person's. A name may end with `*`.
    #[serde(default)]
    pub manual_managers: Vec<String>,
    /// What others may change.
    #[serde(default)]
    pub tolerate: Vec<Tolerated>,
}

/// What is done about drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(
    missing_docs,
    reason = "a comment on a variant would change the CRD's schema"
)]
pub enum DriftMode {
    #[default]
    Revert,
    Report,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AdditionsSpec {
    #[default]
    Keep,
    Revert,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Tolerated {
    /// Only objects of this API group; the core group is the empty string.
    pub group: Option<String>,
    /// Only objects of this kind.
    pub kind: Option<String>,
    /// Only objects in this namespace.
    pub namespace: Option<String>,
    /// Only objects of this name.
    pub name: Option<String>,
    /// Field managers whose fields are left alone, except on policy kinds.
    #[serde(default)]
    pub managers: Vec<String>,
    /// JSON pointers, in which a step may end with `*`.
    #[serde(default)]
    pub paths: Vec<String>,
}

/// A webhook.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recipient {
    /// Where to post, unless the Secret has the key `url`.
    pub url: Option<String>,
    /// A Secret with the keys `url`, `authorization` or both.
    pub secret_ref: Option<NameRef>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct NameRef {
    /// The name, in the RootSync's namespace.
    pub name: String,
}
