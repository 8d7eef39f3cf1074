//! The objects that the workloads are made of.

use serde_json::{Value, json};
use tandem_manifest::{Object, yaml};

pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// An object with the fields of `body`. A cluster-scoped one has an empty `namespace`.
pub fn object(
    api_version: &str,
    kind: &str,
    namespace: &str,
    name: &str,
    mut body: Value,
) -> Object {
    json_patch::merge(
        &mut body,
        &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
    );
    let mut object = Object(body);
    object.set_namespace(namespace);
    object
}

pub fn namespace(name: &str) -> Object {
    object("v1", "Namespace", "", name, json!({}))
}

/// A ConfigMap of 500 bytes, with a `version` to change.
pub fn config_map(namespace: &str, name: &str, version: &str) -> Object {
    let settings = format!("{namespace}/{name} ")
        .chars()
        .cycle()
        .take(500)
        .collect::<String>();
    object(
        "v1",
        "ConfigMap",
        namespace,
        name,
        json!({"data": {"version": version, "settings": settings}}),
    )
}

pub fn version(config_map: &Object) -> &str {
    config_map.text("/data/version")
}

pub fn secret(namespace: &str, name: &str) -> Object {
    object(
        "v1",
        "Secret",
        namespace,
        name,
        json!({"stringData": {"key": "x".repeat(500)}}),
    )
}

/// Binds a role to a ServiceAccount, which is a namespace and a name.
pub fn binding(namespace: &str, role_kind: &str, role: &str, account: (&str, &str)) -> Object {
    let subjects = json!([{"kind": "ServiceAccount", "namespace": account.0, "name": account.1}]);
    let role_ref =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role});
    let kind = if namespace.is_empty() {
        "ClusterRoleBinding"
    } else {
        "RoleBinding"
    };
    object(
        RBAC,
        kind,
        namespace,
        &format!("{role}-{}", account.1),
        json!({"roleRef": role_ref, "subjects": subjects}),
    )
}

/// The ten objects that a platform has for one tenant.
pub fn tenancy(name: &str) -> Vec<Object> {
    let limits = json!([{"type": "Container", "default": {"cpu": "500m", "memory": "512Mi"}}]);
    let rules = json!([{
        "apiGroups": [""],
        "resources": ["pods", "services"],
        "verbs": ["get", "list", "watch"],
    }]);
    let deny = json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}});
    let namespace_objects = [
        namespace(name),
        object(
            "v1",
            "ResourceQuota",
            name,
            "quota",
            json!({"spec": {"hard": {"requests.cpu": "8", "pods": "50"}}}),
        ),
        object(
            "v1",
            "LimitRange",
            name,
            "limits",
            json!({"spec": {"limits": limits}}),
        ),
        object("networking.k8s.io/v1", "NetworkPolicy", name, "deny", deny),
        object("v1", "ServiceAccount", name, "deployer", json!({})),
        object(RBAC, "Role", name, "reader", json!({"rules": rules})),
        binding(name, "Role", "reader", (name, "deployer")),
    ];
    namespace_objects
        .into_iter()
        .chain((0..3).map(|index| config_map(name, &format!("settings-{index}"), "0")))
        .collect()
}

/// The four objects of an Application.
pub fn service(namespace: &str, name: &str) -> Vec<Object> {
    let labels = json!({"app": name});
    let ports = json!([{"port": 80, "targetPort": 8080}]);
    let container =
        json!({"name": "app", "image": "app:1", "envFrom": [{"configMapRef": {"name": name}}]});
    let pod = json!({
        "metadata": {"labels": labels},
        "spec": {"serviceAccountName": name, "containers": [container]},
    });
    let workload = json!({"spec": {"selector": {"matchLabels": labels}, "template": pod}});
    vec![
        object("v1", "ServiceAccount", namespace, name, json!({})),
        config_map(namespace, name, "0"),
        object(
            "v1",
            "Service",
            namespace,
            name,
            json!({"spec": {"selector": labels, "ports": ports}}),
        ),
        object("apps/v1", "Deployment", namespace, name, workload),
    ]
}

pub fn text<'a>(objects: impl IntoIterator<Item = &'a Object>) -> String {
    objects
        .into_iter()
        .map(|object| format!("---\n{}", yaml::to_string(&object.0)))
        .collect()
}
