//! An Application with self-heal, whose Rollout and Services the real Argo Rollouts controller
//! changes.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Program, eventually},
    tenant::{Tenant, annotated, deployment, job},
};

use crate::{
    isolation::isolated,
    operator::{Operator, supplied},
    rests,
};

const NAMESPACE: &str = "argo-rollouts";
const ARGO: &str = "argoproj.io/v1alpha1";

/// A canary that pauses half way, behind an analysis that runs a Job with the tag `check`.
fn manifests(tag: &str, check: &str) -> Vec<Value> {
    let mut rollout = deployment("web", tag);
    (rollout["apiVersion"], rollout["kind"]) = (ARGO.into(), "Rollout".into());
    let steps = json!([{"setWeight": 50}, {"pause": {}}]);
    rollout["spec"]["replicas"] = json!(2);
    rollout["spec"]["strategy"] =
        json!({"canary": {"canaryService": "canary", "stableService": "stable", "steps": steps}});
    let service = |name: &str| {
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    };
    let metric =
        json!({"name": "smoke", "provider": {"job": {"spec": job("smoke", check)["spec"]}}});
    let analysis = json!({
        "apiVersion": ARGO,
        "kind": "AnalysisRun",
        "metadata": {"name": "check"},
        "spec": {"metrics": [metric]},
    });
    vec![
        rollout,
        service("canary"),
        service("stable"),
        annotated(analysis, &[("hook", "PreSync")]),
    ]
}

/// Waits until the Application is Synced at `commit` with this health, and returns the Rollout.
async fn reaches(t: &Tenant, commit: &str, health: &str) -> Result<Object> {
    t.wait("web", |app| {
        let state = [
            "sync/status",
            "sync/revision",
            "health/status",
            "operationState/phase",
        ];
        state.map(|field| app.text(&format!("/status/{field}")))
            == ["Synced", commit, health, "Succeeded"]
    })
    .await?;
    t.get("Rollout", "web").await
}

/// Waits until the canary and the stable Service select these versions.
async fn routes(t: &Tenant, canary: &str, stable: &str) {
    eventually("the Services select their versions", async || {
        for (name, hash) in [("canary", canary), ("stable", stable)] {
            let service = t.get("Service", name).await?;
            ensure!(
                service.text("/spec/selector/rollouts-pod-template-hash") == hash,
                "{}",
                service.0
            );
        }
        Ok(())
    })
    .await;
}

async fn act(t: &Tenant, action: &str) {
    Program::tenant()
        .access(&t.cluster.admin())
        .args(["app", action, "web", "--namespace", &t.home])
        .succeeds()
        .await;
}

#[tokio::test]
#[ignore = "needs rollouts-controller and argo-rollouts.yaml in TANDEM_BIN_DIR"]
async fn a_canary_is_paused_promoted_and_aborted_with_no_drift() -> Result<()> {
    supplied("rollouts-controller")?;
    let release = fs::read_to_string(supplied("argo-rollouts.yaml")?)?;
    isolated(
        "rollouts::a_canary_is_paused_promoted_and_aborted_with_no_drift",
        roll_out(release),
    )
    .await
}

async fn roll_out(release: String) -> Result<()> {
    let mut t = Tenant::start().await?;
    t.cluster
        .apply(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAMESPACE}}}}}"
        ))
        .await?;
    t.cluster.apply_in(NAMESPACE, &release).await?;
    let controller = Operator::start(
        t.cluster,
        "rollouts-controller",
        (NAMESPACE, "argo-rollouts"),
        &[],
    )
    .await?;
    let audit = t.cluster.audit();

    let commit = t.push("web", &manifests("1", "work"));
    t.app("web", json!({"syncPolicy": {"retry": {"limit": 0}}}))
        .await?;
    let first = reaches(&t, &commit, "Healthy")
        .await?
        .text("/status/stableRS")
        .to_owned();
    routes(&t, &first, &first).await;

    t.push("web", &manifests("2", "fail"));
    t.wait_operation("web", "Failed", "the PreSync hook failed")
        .await?;
    assert_eq!(
        t.get("AnalysisRun", "check").await?.text("/status/phase"),
        "Failed"
    );
    assert_eq!(
        t.get("Rollout", "web")
            .await?
            .text("/spec/template/spec/containers/0/image"),
        "app:1"
    );

    let commit = t.push("web", &manifests("2", "work"));
    let second = reaches(&t, &commit, "Suspended")
        .await?
        .text("/status/currentPodHash")
        .to_owned();
    routes(&t, &second, &first).await;
    t.engine.restart().await?;
    t.refresh("web").await?;
    rests(&t.cluster.audit(), t.access.user()).await;

    act(&t, "promote").await;
    assert_eq!(
        reaches(&t, &commit, "Healthy")
            .await?
            .text("/status/stableRS"),
        second
    );
    routes(&t, &second, &second).await;

    let commit = t.push("web", &manifests("3", "work"));
    let third = reaches(&t, &commit, "Suspended")
        .await?
        .text("/status/currentPodHash")
        .to_owned();
    routes(&t, &third, &second).await;
    act(&t, "abort").await;
    assert_eq!(
        reaches(&t, &commit, "Degraded").await?.0["status"]["abort"],
        true
    );
    routes(&t, &second, &second).await;
    let app = t.refresh("web").await?;
    rests(&t.cluster.audit(), t.access.user()).await;

    assert!(
        app.list("/status/conditions").is_empty(),
        "{}",
        app.0["status"]
    );
    let mut drift = t.cluster.list("v1/Event", &t.home).await?;
    drift.retain(|event| event.text("/reason") == "DriftReverted");
    assert_eq!(
        drift
            .iter()
            .map(|event| event.text("/message"))
            .collect::<Vec<_>>(),
        [""; 0]
    );
    let writes = audit.writes(t.access.user());
    let count = |resource: &str| {
        writes
            .iter()
            .filter(|it| it.resource == resource && !it.dry_run && it.code < 300)
            .count()
    };
    assert_eq!(
        (count("services"), count("rollouts")),
        (2, 3),
        "one write for each version of each manifest"
    );
    controller.stop()
}
