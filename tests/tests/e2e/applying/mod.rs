//! What both engines make of a manifest, beside kubectl and beside other controllers.

mod autoscalers;
mod differential;
mod fallbacks;
mod generator;
mod other_writers;
mod ownership;
mod tenants;

use std::time::Duration;

use anyhow::{Result, ensure};
use tandem_tests::{
    root::Root,
    sandbox::{Audit, throughout},
};

/// Long enough for a few polls, and for anything that an event would trigger.
const A_WHILE: Duration = Duration::from_millis(1500);

/// Checks that the root engine writes to no managed object for a while, and has reported no drift.
async fn root_rests(root: &Root<'_>, audit: &Audit) {
    throughout(A_WHILE, "the engine is at rest", async || {
        let writes = root.on_objects(audit.writes(root.access.user()));
        ensure!(writes.is_empty(), "{writes:?}");
        reports_no_drift(root).await
    })
    .await;
}

async fn reports_no_drift(root: &Root<'_>) -> Result<()> {
    let events = [
        root.events("DriftReverted").await?,
        root.events("DriftDetected").await?,
    ]
    .concat();
    ensure!(events.is_empty(), "{events:?}");
    Ok(())
}

/// A Deployment with one container. `spec` and `container` are more fields, in YAML's flow style.
fn deployment(name: &str, spec: &str, container: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}, namespace: $NS}}
spec: {{
  selector: {{matchLabels: {{app: {name}}}}},
  template: {{metadata: {{labels: {{app: {name}}}}}, \
      spec: {{containers: [{{name: app, image: 'app:1', {container}}}]}}}},
  {spec}}}
"
    )
}

/// The CRD of the kind Widget, in the group `$NS.example.com`. `spec` is the schema of its spec.
fn widgets(versions: &[&str], spec: &str) -> String {
    let version = |name: &&str| {
        let schema = format!("{{openAPIV3Schema: {{type: object, properties: {{spec: {spec}}}}}}}");
        format!(
            "{{name: {name}, served: true, storage: {}, schema: {schema}}}",
            *name == "v1"
        )
    };
    format!(
        "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.$NS.example.com}}
spec: {{group: $NS.example.com, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, \
    versions: [{}]}}
",
        versions.iter().map(version).collect::<Vec<_>>().join(", ")
    )
}
