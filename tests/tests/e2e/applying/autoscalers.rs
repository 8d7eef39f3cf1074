//! Who decides a workload's replicas.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    root::Root,
    sandbox::{Fault, Sandbox},
};

use crate::applying::{deployment, reports_no_drift, root_rests};

const AUTOSCALER: &str = "---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: $NS}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 20}
";

async fn scale(root: &Root<'_>, manager: &str, replicas: u8) -> Result<()> {
    let patch = json!({"spec": {"replicas": replicas}});
    Ok(root
        .cluster
        .manager(manager)
        .merge("Deployment", &root.ns, "web/scale", patch)
        .await
        .map(drop)?)
}

async fn replicas(root: &Root<'_>) -> Result<serde_json::Value> {
    Ok(root.cluster.get("Deployment", &root.ns, "web").await?.0["spec"]["replicas"].take())
}

#[tokio::test]
async fn replicas_are_gits_again_once_the_autoscaler_leaves_git() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[(
        "web.yaml",
        &(deployment("web", "replicas: 1", "") + AUTOSCALER),
    )])
    .await?;
    scale(&root, "kube-controller-manager", 5).await?;
    for count in [2, 3] {
        root.sync(&[(
            "web.yaml",
            &deployment("web", &format!("replicas: {count}"), ""),
        )])
        .await?;
        assert_eq!(replicas(&root).await?, count);
    }
    scale(&root, "kube-controller-manager", 5).await?;
    root.cluster
        .wait_for("Deployment", &root.ns, "web", "/spec/replicas", 3)
        .await
        .map(drop)
}

#[tokio::test]
async fn an_autoscaler_that_has_yet_to_be_pruned_does_not_hold_back_new_replicas() -> Result<()> {
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    root.sync(&[(
        "web.yaml",
        &(deployment("web", "replicas: 1", "") + AUTOSCALER),
    )])
    .await?;
    scale(&root, "kube-controller-manager", 5).await?;
    proxy.always(Fault::Status(403), |call| {
        call.verb == "delete" && call.resource == "horizontalpodautoscalers"
    });
    root.push(&[("web.yaml", &deployment("web", "replicas: 1", "args: [new]"))]);
    proxy.wait_injected(1).await?;
    assert_eq!(replicas(&root).await?, 5);

    root.push(&[("web.yaml", &deployment("web", "replicas: 2", "args: [new]"))]);
    root.cluster
        .wait_for("Deployment", &root.ns, "web", "/spec/replicas", 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn an_autoscaler_that_is_declared_elsewhere_counts_for_as_long_as_it_names_the_workload()
-> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("web.yaml", &deployment("web", "replicas: 1", ""))])
        .await?;
    root.cluster.apply(&root.fill(AUTOSCALER)).await?;
    let audit = root.cluster.audit();
    scale(&root, "vpa-recommender", 4).await?;
    root_rests(&root, &audit).await;

    root.sync(&[("web.yaml", &deployment("web", "replicas: 2", "args: [new]"))])
        .await?;
    root.engine.restart().await?;
    root.command(&["sync"]).await.exits(0);
    assert_eq!(replicas(&root).await?, 4);
    reports_no_drift(&root).await?;

    root.cluster
        .delete("HorizontalPodAutoscaler", &root.ns, "web")
        .await?;
    root.cluster
        .wait_for("Deployment", &root.ns, "web", "/spec/replicas", 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn replicas_that_git_does_not_declare_are_left_to_whoever_scales() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("web.yaml", &deployment("web", "", ""))])
        .await?;
    let audit = root.cluster.audit();
    scale(&root, "kubectl", 3).await?;
    root.cluster
        .manager("kubectl-edit")
        .merge(
            "Deployment",
            &root.ns,
            "web",
            json!({"spec": {"replicas": 2}}),
        )
        .await?;
    root_rests(&root, &audit).await;
    root.sync(&[("web.yaml", &deployment("web", "", "args: [new]"))])
        .await?;
    assert_eq!(replicas(&root).await?, 2);
    Ok(())
}
