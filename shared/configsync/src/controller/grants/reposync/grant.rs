//! The ConfigMap with which the root engine tells the tenant engine of a RepoSync.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tandem_manifest::{Digest, Object, Owner};

use crate::{controller::grants::objects::object, rootsync::reposync};

/// Label: the root engine that wrote the object for a RepoSync, by its namespace.
pub const LABEL: &str = "tandem.gitops/reposync-grant";

/// A RepoSync that the tenant engine is to serve. It only informs: RBAC decides what that engine
/// can do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub version: Version,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The namespace of its account, which is the root engine's.
    pub account_namespace: String,
    /// The name that cluster selectors match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// Why the tenant engine may not act as the account, and only reports that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// The version of the ConfigMap's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Version {
    #[serde(rename = "1")]
    One,
}

impl Grant {
    pub fn read(config_map: &Object) -> serde_json::Result<Self> {
        Self::deserialize(&config_map.0["data"])
    }

    pub fn config_map(&self, tenant_namespace: &str) -> Object {
        let name = format!("tandem-reposync-{}", Digest::of(&self.owner().name()));
        let mut config_map = object("v1", "ConfigMap", tenant_namespace, &name);
        config_map.0["data"] = json!(self);
        config_map
    }

    pub fn owner(&self) -> Owner {
        Owner::repo_sync(&self.namespace, &self.name)
    }

    /// The name of the ServiceAccount that the RepoSync acts as.
    pub fn account(&self) -> String {
        reposync::account(&self.namespace, &self.name)
    }
}
