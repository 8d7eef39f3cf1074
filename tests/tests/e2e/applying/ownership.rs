//! The writes that follow a failed apply are as conditional as the apply.

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::{Engine, Fault, FaultProxy, eventually, unique},
    tenant::{Tenant, config_map, deployment},
};

/// As Calico's aggregated API does.
const NO_VERSION_ON_CREATE: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NS}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], \
        resources: [configmaps]}]
  validations:
  - expression: request.options.kind == 'CreateOptions' && !has(object.metadata.resourceVersion)
    message: resourceVersion must not be set for a Create request
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NS}
spec: {policyName: $NS, validationActions: [Deny]}
";

#[tokio::test]
async fn no_fallback_writes_over_an_object_that_root_has_taken_meanwhile() -> Result<()> {
    let mut t = Tenant::start().await?;
    let proxy = FaultProxy::start(&t.access).await?;
    t.engine.terminate().await?;
    t.engine = Engine::tenant(proxy.access(), &["--namespace", &t.home, "--poll", "1s"]).await?;
    let cluster = t.cluster;
    let ns = &t.namespace;
    cluster
        .apply(&NO_VERSION_ON_CREATE.replace("$NS", ns))
        .await?;
    eventually("the policy is in force", async || {
        let mut probe = config_map(&unique("probe"), "1");
        probe["metadata"]["resourceVersion"] = "1".into();
        let refusal = cluster.apply_in(ns, &probe.to_string()).await.err();
        ensure!(refusal.is_some_and(|refusal| refusal.message.contains("must not be set")));
        Ok(())
    })
    .await;
    let mut web = deployment("web", "1");
    t.stage("map", &[config_map("created", "1")]);
    let commit = t.push("web", &[web.clone()]);
    for app in ["map", "web"] {
        t.app(app, json!({})).await?;
        t.wait_synced(app, &commit).await?;
    }

    let team = ns.clone();
    proxy.always(Fault::Hold, move |call| {
        call.namespace == team && matches!(call.verb, "create" | "update")
    });
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "TWICE"}, {"name": "TWICE"}]);
    t.stage(
        "map",
        &[
            config_map("created", "1"),
            config_map("contested", "tenant"),
        ],
    );
    t.push("web", &[web]);
    proxy.wait_injected(2).await?;
    let as_roots = |mut object: Object| {
        object.set_namespace(ns);
        Owner::Root("root-sync".into()).set_ownership_markers(&mut object, ns);
        object
    };
    let map = cluster
        .create(&as_roots(Object(config_map("contested", "root"))))
        .await?;
    let web = cluster
        .replace(&as_roots(t.get("Deployment", "web").await?))
        .await?;
    proxy.heal();
    for app in ["map", "web"] {
        t.wait_condition(app, "SharedResourceWarning", "RootSync root-sync")
            .await?;
        t.wait_for(app, "/operation", serde_json::Value::Null)
            .await?;
    }
    assert_eq!(t.get("ConfigMap", "contested").await?, map);
    assert_eq!(t.get("Deployment", "web").await?.0["spec"], web.0["spec"]);
    Ok(())
}
