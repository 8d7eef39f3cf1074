//! Builds RBAC objects in the form in which the API server returns them.

use serde_json::{Value, json};
use tandem_manifest::Object;

use crate::{controller::deletion::RBAC, rootsync::role_refs::RoleKind};

pub const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

/// An empty namespace is left out.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Object {
    let mut object =
        Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
    object.set_namespace(namespace);
    object
}

pub fn service_account(namespace: &str, name: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
}

/// A RoleBinding, or a ClusterRoleBinding if the namespace is empty.
pub fn binding(namespace: &str, name: &str, role: (RoleKind, &str), subject: &Value) -> Object {
    let kind = if namespace.is_empty() {
        "ClusterRoleBinding"
    } else {
        "RoleBinding"
    };
    let mut binding = object(RBAC_V1, kind, namespace, name);
    binding.0["roleRef"] = json!({"apiGroup": RBAC, "kind": role.0.as_str(), "name": role.1});
    binding.0["subjects"] = json!([subject]);
    binding
}

/// A Role and its binding.
pub fn grant(namespace: &str, name: &str, rules: Vec<Value>, subject: &Value) -> [Object; 2] {
    let mut role = object(RBAC_V1, "Role", namespace, name);
    role.0["rules"] = rules.into();
    [
        role,
        binding(namespace, name, (RoleKind::Role, name), subject),
    ]
}
