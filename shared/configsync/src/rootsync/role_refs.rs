//! `spec.override.roleRefs`: the roles to which a RootSync is confined.
//!
//! The doc comments on [`RoleRef`] are the descriptions in the CRD.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::Object;
use tandem_service::schema;

const FIELD: &str = "spec.override.roleRefs";

/// A role to bind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
pub struct RoleRef {
    /// `Role` or `ClusterRole`.
    pub kind: RoleKind,
    /// The role's name.
    pub name: String,
    /// Where the role applies. A Role needs it; a ClusterRole without it applies everywhere.
    pub namespace: Option<String>,
}

/// The kind of a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[allow(
    missing_docs,
    reason = "a comment on a variant would change the CRD's schema"
)]
pub enum RoleKind {
    Role,
    ClusterRole,
}

impl RoleKind {
    /// The kind's name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Role => "Role",
            Self::ClusterRole => "ClusterRole",
        }
    }
}

/// The permissions that a RootSync's spec requests. Only a valid spec can request the engine's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Permissions {
    /// The engine's own.
    ClusterAdmin,
    /// Exactly these roles, sorted.
    Roles(Vec<RoleRef>),
    /// `roleRefs` is invalid or seems misspelt: the roles that are bound already, which may be
    /// none.
    BoundRoles,
    /// The spec is invalid, and shows no sign of `roleRefs`: whatever the RootSync had before.
    Unchanged,
}

impl Permissions {
    /// `is_valid` tells whether the whole spec is.
    pub fn of(sync: &Object, is_valid: bool) -> Self {
        let spec = &sync.0["spec"];
        let written = &spec["override"]["roleRefs"];
        if written.is_null() {
            return if is_valid {
                Self::ClusterAdmin
            } else if may_have_misspelt_role_refs(spec) {
                Self::BoundRoles
            } else {
                Self::Unchanged
            };
        }
        match schema::read::<Vec<RoleRef>>(&schema::of::<Vec<RoleRef>>(), FIELD, written) {
            Ok(mut roles) if faults(&roles).is_empty() => {
                roles.sort();
                roles.dedup();
                Self::Roles(roles)
            }
            _ => Self::BoundRoles,
        }
    }
}

/// The ServiceAccount that a confined RootSync acts as, in the root engine's namespace.
///
/// It is not Config Sync's `root-reconciler-NAME`, which a cluster that once ran Config Sync may
/// still bind to `cluster-admin`.
pub fn account(sync: &str) -> String {
    format!("rootsync-{sync}")
}

/// What is wrong with a list that has the right types. An empty list or namespace is refused, since
/// a template that lacks a value would otherwise widen the permissions.
pub(super) fn faults(roles: &[RoleRef]) -> Vec<String> {
    let mut faults = Vec::new();
    if roles.is_empty() {
        faults.push(format!(
            "{FIELD} is empty; list a role, or remove the field to sync as cluster-admin"
        ));
    }
    for (index, role) in roles.iter().enumerate() {
        let mut fault = |text: &str| faults.push(format!("{FIELD}[{index}].{text}"));
        if role.name.trim().is_empty() || role.name.contains(['/', '%']) {
            fault("name is not a role's name; correct it");
        }
        match (role.kind, &role.namespace) {
            (RoleKind::Role, None) => fault("namespace is missing; give the Role's namespace"),
            (_, Some(namespace)) if !is_namespace_name(namespace) => {
                fault("namespace is not a namespace's name; correct it");
            }
            _ => {}
        }
    }
    faults
}

pub(super) fn is_namespace_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len()) && text.chars().all(is_allowed)
}

/// Whether the spec or one of its sections has a field with a similar name, or with a role in it.
fn may_have_misspelt_role_refs(spec: &Value) -> bool {
    let is_role = |value: &Value| matches!(value["kind"].as_str(), Some("Role" | "ClusterRole"));
    let is_similar = |(name, value): (&String, &Value)| {
        name.to_lowercase().contains("role") || is_role(value) || is_role(&value[0])
    };
    let sections = spec.as_object().into_iter().flat_map(|spec| spec.values());
    [spec]
        .into_iter()
        .chain(sections)
        .filter_map(Value::as_object)
        .flatten()
        .any(is_similar)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rootsync::RootSync;

    fn permissions(mut spec: Value) -> Permissions {
        spec["git"] = json!({"repo": "https://git.example.com/platform.git", "auth": "none"});
        RootSync::of(&Object(json!({"spec": spec})))
            .settings
            .permissions
    }

    #[test]
    fn only_a_valid_spec_without_role_refs_gets_cluster_admin() {
        let view = json!({"kind": "ClusterRole", "name": "view"});
        let only_view = Permissions::Roles(vec![RoleRef {
            kind: RoleKind::ClusterRole,
            name: "view".into(),
            namespace: None,
        }]);
        assert_eq!(permissions(json!({})), Permissions::ClusterAdmin);
        assert_eq!(permissions(json!({"typo": 1})), Permissions::Unchanged);
        assert_eq!(
            permissions(json!({"typo": 1, "override": {"roleRefs": [view, view]}})),
            only_view
        );
        for spec in [
            json!({"roleRefs": [view]}),
            json!({"overide": {"roleRefs": [view]}}),
            json!({"override": {"rolerefs": "view"}}),
            json!({"override": {"roelRefs": [view]}}),
        ] {
            assert_eq!(permissions(spec.clone()), Permissions::BoundRoles, "{spec}");
        }
        for roles in [
            json!([]),
            view,
            json!([{"kind": "Role", "name": "view"}]),
            json!([{"kind": "clusterrole", "name": "view"}]),
            json!([{"kind": "ClusterRole", "name": ""}]),
            json!([{"kind": "ClusterRole", "name": "view", "namespace": ""}]),
            json!([{"kind": "ClusterRole", "name": "view", "namespce": "shop"}]),
        ] {
            let spec = json!({"override": {"roleRefs": roles}});
            assert_eq!(permissions(spec), Permissions::BoundRoles, "{roles}");
        }
    }
}
