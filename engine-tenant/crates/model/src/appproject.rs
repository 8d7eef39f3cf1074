//! The AppProject resource as it is stored, valid or not. [`Project`](crate::project::Project) is a
//! valid one, with its rules.
//!
//! An invalid project allows no sync, but its roles still apply, so that its members can log in and
//! see why.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::Object;

use crate::{lenient, resource::impl_resource};

/// One version of an AppProject. Its outline is parsed when it is first used, and only once.
#[derive(Clone)]
pub struct AppProject {
    object: Arc<Object>,
    parsed: OnceLock<ProjectOutline>,
}

impl_resource!(AppProject);

/// A project's spec, read field by field with its patterns as written. A field that is absent or
/// malformed is empty.
#[derive(Clone, Debug)]
pub struct ProjectOutline {
    /// Free text.
    pub description: String,
    /// The repositories that Applications may read.
    pub source_repos: Vec<String>,
    /// The other namespaces whose Applications may use the project.
    pub source_namespaces: Vec<String>,
    /// Where Applications may write.
    pub destinations: Vec<DestinationOutline>,
    /// The cluster-scoped kinds that are allowed.
    pub cluster_resource_whitelist: Vec<KindOutline>,
    /// The cluster-scoped kinds that are refused.
    pub cluster_resource_blacklist: Vec<KindOutline>,
    /// The namespaced kinds that are allowed; `None` for all.
    pub namespace_resource_whitelist: Option<Vec<KindOutline>>,
    /// The namespaced kinds that are refused.
    pub namespace_resource_blacklist: Vec<KindOutline>,
    /// When Applications may sync.
    pub sync_windows: Vec<WindowOutline>,
    /// Who may do what through the API.
    pub roles: Vec<RoleOutline>,
}

/// An entry of `destinations`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct DestinationOutline {
    /// The pattern for the cluster's URL.
    pub server: Option<String>,
    /// The pattern for the cluster's name.
    pub name: Option<String>,
    /// The pattern for the namespace.
    pub namespace: Option<String>,
}

/// An entry of a list of kinds.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct KindOutline {
    /// The pattern for the API group.
    pub group: Option<String>,
    /// The pattern for the kind.
    pub kind: Option<String>,
    /// The pattern for the object's name.
    pub name: Option<String>,
}

/// An entry of `syncWindows`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct WindowOutline {
    /// `allow` or `deny`, if it is valid.
    pub kind: Option<String>,
    /// When it opens.
    pub schedule: Option<String>,
    /// How long it stays open.
    pub duration: Option<String>,
}

/// An entry of `roles`.
#[derive(Clone, Debug)]
pub struct RoleOutline {
    /// The role's name.
    pub name: String,
    /// Free text.
    pub description: String,
    /// Its policy lines.
    pub policies: Vec<String>,
    /// The groups that have the role.
    pub groups: Vec<String>,
}

/// One token of a role, as `status.jwtTokensByRole` lists it. Argo CD leaves some fields out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedToken {
    /// Its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// When it was issued, in seconds since 1970.
    #[serde(rename = "iat", skip_serializing_if = "Option::is_none")]
    pub issued_at: Option<i64>,
    /// When it expires, in seconds since 1970.
    #[serde(rename = "exp", skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<i64>,
    /// Who issued it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued_by: Option<String>,
}

impl AppProject {
    /// The parts of the spec that can be read even if it is invalid.
    pub fn outline(&self) -> &ProjectOutline {
        self.parsed
            .get_or_init(|| ProjectOutline::read(self.raw_spec()))
    }

    /// The first role of this name. A role that lacks a name is never found.
    pub fn role(&self, name: &str) -> Option<&RoleOutline> {
        self.outline()
            .roles
            .iter()
            .find(|role| !name.is_empty() && role.name == name)
    }

    /// A role's tokens, if the status lists them.
    pub fn tokens(&self, role: &str) -> Option<Vec<ListedToken>> {
        let items = &self.object.0["status"]["jwtTokensByRole"][role]["items"];
        if items.is_array() {
            Some(lenient::list(items))
        } else {
            None
        }
    }

    /// The project with a status that lists these tokens, by role.
    pub fn with_tokens(&self, tokens: BTreeMap<&str, Vec<ListedToken>>) -> Self {
        let by_role: Value = tokens
            .into_iter()
            .map(|(role, items)| (role, json!({"items": items})))
            .collect();
        let mut object = self.object().clone();
        object.0["status"] = json!({"jwtTokensByRole": by_role});
        Self::new(object)
    }

    /// The entries of `spec.roles` as JSON, for printing.
    pub fn raw_roles(&self) -> &[Value] {
        lenient::items(&self.raw_spec()["roles"])
    }

    pub(crate) fn raw_spec(&self) -> &Value {
        &self.object.0["spec"]
    }
}

impl ProjectOutline {
    fn read(spec: &Value) -> Self {
        let namespace_resource_whitelist = match &spec["namespaceResourceWhitelist"] {
            Value::Null => None,
            entries => Some(lenient::list(entries)),
        };
        Self {
            description: lenient::read(&spec["description"]),
            source_repos: lenient::list(&spec["sourceRepos"]),
            source_namespaces: lenient::list(&spec["sourceNamespaces"]),
            destinations: lenient::list(&spec["destinations"]),
            cluster_resource_whitelist: lenient::list(&spec["clusterResourceWhitelist"]),
            cluster_resource_blacklist: lenient::list(&spec["clusterResourceBlacklist"]),
            namespace_resource_whitelist,
            namespace_resource_blacklist: lenient::list(&spec["namespaceResourceBlacklist"]),
            sync_windows: lenient::list(&spec["syncWindows"]),
            roles: lenient::items(&spec["roles"])
                .iter()
                .map(RoleOutline::read)
                .collect(),
        }
    }
}

impl RoleOutline {
    /// Each field is read separately, so that a malformed field cannot disable a `deny` line.
    fn read(role: &Value) -> Self {
        Self {
            name: lenient::read(&role["name"]),
            description: lenient::read(&role["description"]),
            policies: lenient::list(&role["policies"]),
            groups: lenient::list(&role["groups"]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_project_keeps_its_roles_and_each_line_its_number() {
        let role = json!({"name": "dev", "description": 7, "policies": [7, "p, a, deny"]});
        let spec = json!({"destinations": "all", "roles": [{}, role]});
        let project = AppProject::new(Object(json!({"spec": spec})));
        assert_eq!(project.role("dev").unwrap().policies, ["", "p, a, deny"]);
        assert!(project.role("").is_none());
    }

    #[test]
    fn a_role_with_no_tokens_differs_from_one_whose_tokens_are_not_listed() {
        let project = AppProject::new(Object(json!({})));
        assert_eq!(project.tokens("dev"), None);
        let listed = project.with_tokens([("dev", Vec::new())].into());
        assert_eq!(listed.tokens("dev"), Some(Vec::new()));
    }
}
