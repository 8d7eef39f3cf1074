//! Applications that install cluster add-ons: CRDs and admission webhooks.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::{Behaviour, unique},
    tenant::{Tenant, config_map, deployment},
};

use crate::tenant::{
    faults::{definition, new_group},
    phase,
};

const WEBHOOK: &str = "ValidatingWebhookConfiguration";

#[tokio::test]
async fn a_webhook_comes_after_its_backend_keeps_its_ca_bundle_and_is_deleted_first() -> Result<()>
{
    let t = Tenant::start().await?;
    t.trust().await?;
    let name = unique("checker");
    let registration = |seconds: u8| {
        // It has no rules, so the API server never calls it.
        let webhook = json!({
            "name": "pods.example.com",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": seconds,
            "clientConfig": {"service": {"namespace": t.namespace, "name": "checker"}},
        });
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": WEBHOOK,
            "metadata": {"name": name},
            "webhooks": [webhook],
        })
    };
    let backend = deployment("checker", "hang");
    let commit = t.push("webhook", &[registration(5), backend.clone()]);
    t.app("webhook", json!({})).await?;
    t.wait_operation("webhook", "Running", &format!("before {WEBHOOK}"))
        .await?;
    assert_eq!(t.cluster.find(WEBHOOK, "", &name).await?, None);
    t.cluster
        .set_behaviour(&t.namespace, "checker", Behaviour::Work);
    t.wait_synced("webhook", &commit).await?;

    let bundle = "/webhooks/0/clientConfig/caBundle";
    let inject = json!([{"op": "add", "path": bundle, "value": "Y2E="}]);
    t.cluster
        .manager("some-injector")
        .json_patch(WEBHOOK, "", &name, inject)
        .await?;
    t.wait_synced("webhook", &t.push("webhook", &[registration(7), backend]))
        .await?;
    let live = t.cluster.get(WEBHOOK, "", &name).await?;
    assert_eq!(
        (live.text(bundle), &live.0["webhooks"][0]["timeoutSeconds"]),
        ("Y2E=", &json!(7))
    );

    t.wait_synced("webhook", &t.push("webhook", &[config_map("a", "1")]))
        .await?;
    let app = t.wait_operation("webhook", "Succeeded", "").await?;
    let results = app.list("/status/operationState/syncResult/resources");
    assert_eq!(
        results.iter().map(|it| &it["kind"]).collect::<Vec<_>>(),
        ["ConfigMap", WEBHOOK, "Deployment"]
    );
    Ok(())
}

#[tokio::test]
async fn what_the_server_fills_in_is_no_difference() -> Result<()> {
    let t = Tenant::start().await?;
    t.trust().await?;
    let mut api = deployment("api", "1");
    api["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "1000m"}});
    let commit = t.push(
        "aggregated",
        &[definition(&new_group(&t).await?, "Namespaced").0, api],
    );
    t.app("aggregated", json!({})).await?;
    t.wait_synced("aggregated", &commit).await?;
    let audit = t.cluster.audit();
    let app = t
        .wait_synced(
            "aggregated",
            &t.repo.write("README.md", "Notes").commit("Add notes"),
        )
        .await?;
    assert_eq!(app.list("/status/history").len(), 1);
    assert_eq!(phase(&t.sync("aggregated", json!({})).await?), "Succeeded");
    assert!(
        audit
            .writes(t.access.user())
            .iter()
            .all(|write| write.impersonated.is_empty())
    );
    Ok(())
}
