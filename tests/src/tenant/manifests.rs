//! Small manifests with no namespace.

use serde_json::{Value, json};

/// A ConfigMap with `value` under the key `key`.
pub fn config_map(name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"key": value},
    })
}

/// A Deployment of one Pod. The image's tag tells the simulated node what the Pod does.
pub fn deployment(name: &str, tag: &str) -> Value {
    let labels = json!({"app": name});
    let containers = json!([{"name": "app", "image": format!("app:{tag}")}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// A StatefulSet with no Pods, and one template for claims.
pub fn stateful_set(name: &str, template: &str) -> Value {
    let mut set = deployment(name, "work");
    set["kind"] = json!("StatefulSet");
    set["spec"]["replicas"] = json!(0);
    set["spec"]["volumeClaimTemplates"] = json!([claim(template)]);
    set
}

/// A Job that is tried once.
pub fn job(name: &str, tag: &str) -> Value {
    let pod = json!({
        "restartPolicy": "Never",
        "containers": [{"name": "job", "image": format!("job:{tag}")}],
    });
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

/// The same object with annotations under `argocd.argoproj.io/`.
pub fn annotated(mut object: Value, annotations: &[(&str, &str)]) -> Value {
    for (key, value) in annotations {
        object["metadata"]["annotations"][format!("argocd.argoproj.io/{key}")] = json!(value);
    }
    object
}

/// A PersistentVolumeClaim that counts as healthy, though no volume is ever bound to it.
pub fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": spec,
    });
    annotated(claim, &[("ignore-healthcheck", "true")])
}

/// A custom resource of a kind that is not on any list of kinds that hold data. See
/// [`provision`](super::provision).
pub fn database(name: &str) -> Value {
    json!({"apiVersion": "operator.example.com/v1", "kind": "Database", "metadata": {"name": name}})
}

/// The same object with `tandem.gitops/deletion: allowed`.
pub fn deletable(mut object: Value) -> Value {
    object["metadata"]["annotations"]["tandem.gitops/deletion"] = json!("allowed");
    object
}
