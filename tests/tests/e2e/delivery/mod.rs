//! How the tenant engine works with external systems: sources and their credentials, health checks,
//! pushes and notifications.

mod credentials;
mod health;
mod notifications;
mod redaction;
mod registry;
mod sources;
mod webhooks;

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::tenant::Tenant;

/// For a test in which only a watch or a webhook may explain a change.
const NO_POLLING: [&str; 2] = ["--poll", "1h"];

/// Applies a ConfigMap in the engine's namespace.
async fn configure(tenant: &Tenant, name: &str, data: Value) -> Result<()> {
    let metadata = json!({"namespace": tenant.home, "name": name});
    let object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    Ok(tenant
        .cluster
        .apply_object(&Object(object))
        .await
        .map(drop)?)
}

/// Applies a Secret in the engine's namespace. `kind` is its `secret-type`, or empty.
async fn apply_secret(tenant: &Tenant, name: &str, kind: &str, data: Value) -> Result<()> {
    let metadata = json!({
        "namespace": tenant.home,
        "name": name,
        "labels": {"argocd.argoproj.io/secret-type": kind},
    });
    let object =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    Ok(tenant
        .cluster
        .apply_object(&Object(object))
        .await
        .map(drop)?)
}

/// Waits until a ConfigMap in the team's namespace has `value` under the key `key`.
async fn wait_value(tenant: &Tenant, name: &str, value: &str) -> Result<()> {
    tenant
        .cluster
        .wait_for("ConfigMap", &tenant.namespace, name, "/data/key", value)
        .await
        .map(drop)
}
