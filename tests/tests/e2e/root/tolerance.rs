//! What others may change, and what happens when they keep changing the rest.

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_tests::{
    root::Root,
    sandbox::{Sandbox, throughout},
};

use crate::root::manifests::*;

#[tokio::test]
async fn an_autoscaler_and_a_restart_outlive_later_commits() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    root.sync(&[("web.yaml", &deployment("web:1", "replicas: 3"))])
        .await?;
    let autoscaler = "---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: $NS}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 9}
";
    root.sync(&[("web.yaml", &(deployment("web:1", "") + autoscaler))])
        .await?;
    assert_eq!(
        cluster.get("Deployment", ns, "web").await?.0["spec"]["replicas"],
        3
    );

    let restarted =
        json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}});
    cluster
        .manager("kubectl-rollout")
        .merge(
            "Deployment",
            ns,
            "web",
            json!({"spec": {"template": restarted}}),
        )
        .await?;
    cluster
        .manager("kube-controller-manager")
        .merge("Deployment", ns, "web", json!({"spec": {"replicas": 2}}))
        .await?;
    root.sync(&[("web.yaml", &(deployment("web:2", "") + autoscaler))])
        .await?;
    let web = cluster.get("Deployment", ns, "web").await?;
    assert_eq!(web.0["spec"]["replicas"], 2);
    assert_eq!(
        web.0["spec"]["template"]["metadata"]["annotations"],
        restarted["metadata"]["annotations"]
    );
    assert_eq!(root.events("DriftReverted").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn an_injected_ca_bundle_and_aggregated_rules_are_not_drift() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let objects = |seconds: u32| {
        format!(
            "apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{name: $NS}}
webhooks:
- {{name: a.example.com, clientConfig: {{url: 'https://127.0.0.1:1'}}, sideEffects: None,
   admissionReviewVersions: [v1], timeoutSeconds: {seconds}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{name: $NS, labels: {{seconds: '{seconds}'}}}}
aggregationRule: {{clusterRoleSelectors: [{{matchLabels: \
    {{rbac.authorization.k8s.io/aggregate-to-view: 'true'}}}}]}}
rules: []"
        )
    };
    root.sync(&[("a.yaml", &objects(1))]).await?;
    let rules = cluster
        .wait("ClusterRole", "", ns, |role| {
            !role.list("/rules").is_empty()
        })
        .await?
        .0["rules"]
        .take();
    let inject =
        json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]);
    cluster
        .manager("injector")
        .json_patch("MutatingWebhookConfiguration", "", ns, inject)
        .await?;

    root.sync(&[("a.yaml", &objects(2))]).await?;
    let webhook = cluster.get("MutatingWebhookConfiguration", "", ns).await?;
    assert_eq!(webhook.text("/webhooks/0/clientConfig/caBundle"), "Y2E=");
    assert_eq!(cluster.get("ClusterRole", "", ns).await?.0["rules"], rules);
    assert_eq!(root.events("DriftReverted").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_tolerated_manager_or_path_is_left_until_the_rule_is_withdrawn() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    let rules = json!([{"managers": ["k9s"]}, {"kind": "ConfigMap", "paths": ["/data/free-*"]}]);
    root.configure(json!({"drift": {"tolerate": rules}}))
        .await?;

    cluster
        .manager("k9s")
        .merge("ConfigMap", ns, "a", json!({"data": {"gift": "1"}}))
        .await?;
    cluster
        .manager("curl")
        .merge(
            "ConfigMap",
            ns,
            "a",
            json!({"data": {"free-1": "1", "other": "1"}}),
        )
        .await?;
    root.event("DriftReverted", "/data/other changed by curl")
        .await;
    assert_eq!(
        cluster.get("ConfigMap", ns, "a").await?.0["data"],
        json!({"key": "git", "gift": "1", "free-1": "1"})
    );

    root.configure(json!({"drift": null})).await?;
    cluster
        .wait_for("ConfigMap", ns, "a", "/data", json!({"key": "git"}))
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_fight_is_reported_with_the_line_that_ends_it_and_never_given_up() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let rival = root.cluster.manager("rival");
    let ns = &root.ns;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    let overwrite = async || {
        rival
            .merge("ConfigMap", ns, "a", json!({"data": {"key": "rival"}}))
            .await
    };
    for _ in 0..7 {
        overwrite().await?;
        rival
            .wait_for("ConfigMap", ns, "a", "/data/key", "git")
            .await?;
    }
    let message = root.condition("Fighting", "True").await?;
    assert!(message.contains("/data/key changed by rival"), "{message}");
    assert_eq!(root.engine.metric("tandem_root_fights", &[]).await?, 1.0);

    let rule: serde_json::Value =
        serde_json::from_str(&message[message.find('{').unwrap()..=message.rfind('}').unwrap()])?;
    root.configure(json!({"drift": {"tolerate": [rule]}}))
        .await?;
    overwrite().await?;
    throughout(A_WHILE * 2, "the rival's value stays", async || {
        ensure!(rival.get("ConfigMap", ns, "a").await?.text("/data/key") == "rival");
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn report_mode_names_drift_and_leaves_it_while_commits_still_apply() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let hand = root.cluster.manager("kubectl-edit");
    let ns = &root.ns;
    root.sync(&[(
        "a.yaml",
        &format!(
            "{DENY_ALL}{}{}",
            config_map("a", "git"),
            config_map("gone", "git")
        ),
    )])
    .await?;
    root.configure(json!({"drift": {"mode": "report"}})).await?;
    hand.merge(
        "NetworkPolicy",
        ns,
        "deny-all",
        json!({"spec": {"ingress": [{}]}}),
    )
    .await?;
    hand.merge("ConfigMap", ns, "a", json!({"data": {"added": "1"}}))
        .await?;
    hand.delete("ConfigMap", ns, "gone").await?;
    root.wait_for("/status/drifted/total", 3).await?;
    root.event(
        "DriftDetected",
        "a: /data/added changed by kubectl-edit; not reverted",
    )
    .await;

    root.sync(&[("b.yaml", &config_map("b", "1"))]).await?;
    assert_eq!(
        hand.get("NetworkPolicy", ns, "deny-all")
            .await?
            .list("/spec/ingress")
            .len(),
        1
    );
    assert!(hand.find("ConfigMap", ns, "gone").await?.is_none());
    hand.merge("ConfigMap", ns, "a", json!({"data": {"added": null}}))
        .await?;
    root.wait_for("/status/drifted/total", 2).await?;

    root.configure(json!({"drift": null})).await?;
    root.condition("Drifted", "False").await?;
    assert_eq!(
        hand.get("NetworkPolicy", ns, "deny-all")
            .await?
            .list("/spec/ingress")
            .len(),
        0
    );
    Ok(())
}
