//! Self-heal, and the changes that others may make.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::eventually,
    tenant::{Tenant, config_map, deployment, job},
};

use crate::tenant::writes;

#[tokio::test]
async fn self_heal_undoes_changes_deletions_and_additions_without_a_sync() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("", "1")["spec"]}});
    let cron = json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": "nightly"},
        "spec": spec,
    });
    let commit = t.push(
        "web",
        &[
            config_map("a", "1"),
            config_map("b", "1"),
            deployment("api", "1"),
            cron,
        ],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;

    let editor = t.cluster.manager("kubectl-edit");
    let ns = &t.namespace;
    let env = "/spec/template/spec/containers/0/env";
    editor
        .merge("ConfigMap", ns, "a", json!({"data": {"key": "edited"}}))
        .await?;
    editor.delete("ConfigMap", ns, "b").await?;
    editor
        .merge("CronJob", ns, "nightly", json!({"spec": {"suspend": true}}))
        .await?;
    editor
        .json_patch(
            "Deployment",
            ns,
            "api",
            json!([{"op": "add", "path": env, "value": [{"name": "DEBUG"}]}]),
        )
        .await?;
    t.cluster
        .wait_for("ConfigMap", ns, "a", "/data/key", "1")
        .await?;
    t.cluster
        .wait_for("ConfigMap", ns, "b", "/data/key", "1")
        .await?;
    t.cluster
        .wait_for("CronJob", ns, "nightly", "/spec/suspend", false)
        .await?;
    t.cluster
        .wait_for("Deployment", ns, "api", env, Value::Null)
        .await?;
    assert_eq!(
        t.wait_synced("web", &commit)
            .await?
            .list("/status/history")
            .len(),
        1
    );
    eventually("an Event names the field and the writer", async || {
        let events = t.cluster.list("Event", &t.home).await?;
        let mut reverted = events
            .iter()
            .filter(|event| event.text("/reason") == "DriftReverted");
        reverted
            .find(|event| {
                event
                    .text("/message")
                    .contains("/spec/suspend changed by kubectl-edit")
            })
            .map(drop)
            .context("none does")
    })
    .await;

    for round in 0..5 {
        editor
            .merge(
                "ConfigMap",
                ns,
                "a",
                json!({"data": {"key": format!("again {round}")}}),
            )
            .await?;
        t.cluster
            .wait_for("ConfigMap", ns, "a", "/data/key", "1")
            .await?;
    }
    t.wait_condition("web", "FightWarning", "kubectl-edit")
        .await
        .map(drop)
}

#[tokio::test]
async fn without_self_heal_drift_is_shown_and_stays_and_so_does_what_is_not_pruned() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1"), config_map("b", "1")]);
    t.app(
        "web",
        json!({"syncPolicy": {"automated": {"selfHeal": false, "prune": false}}}),
    )
    .await?;
    t.wait_synced("web", &commit).await?;
    let audit = t.cluster.audit();
    t.cluster
        .manager("kubectl-edit")
        .merge(
            "ConfigMap",
            &t.namespace,
            "a",
            json!({"data": {"added": "x"}}),
        )
        .await?;
    t.wait_for("web", "/status/resources/0/status", "OutOfSync")
        .await?;
    t.refresh("web").await?;
    assert_eq!(writes(&t, &audit), [""; 0]);

    t.push("web", &[config_map("a", "1")]);
    t.wait_for("web", "/status/resources/1/requiresPruning", true)
        .await?;
    t.app(
        "web",
        json!({"syncPolicy": {"automated": {"prune": false}}}),
    )
    .await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/added", Value::Null)
        .await?;
    t.cluster.delete("ConfigMap", &t.namespace, "b").await?;
    t.wait_synced("web", &t.repo.head()).await?;
    assert_eq!(t.find("ConfigMap", "b").await?, None);
    Ok(())
}

#[tokio::test]
async fn ignored_fields_and_autoscaled_replicas_survive_a_sync() -> Result<()> {
    let t = Tenant::start().await?;
    let scaled = |name: &str, tag: &str, replicas: u8| {
        let mut scaled = deployment(name, tag);
        scaled["spec"]["replicas"] = json!(replicas);
        scaled
    };
    let commit = t.push(
        "web",
        &[
            scaled("api", "1", 1),
            scaled("auto", "1", 3),
            config_map("a", "1"),
        ],
    );
    let ignored = json!([
        {"group": "apps", "kind": "Deploy*", "name": "api", "jsonPointers": ["/spec/replicas"]},
        {
            "kind": "ConfigMap",
            "jqPathExpressions": [".data[\"by.path\"]"],
            "managedFieldsManagers": ["k9s"],
        },
    ]);
    t.app("web", json!({"ignoreDifferences": ignored})).await?;
    t.wait_synced("web", &commit).await?;
    t.cluster
        .merge(
            "Deployment",
            &t.namespace,
            "api",
            json!({"spec": {"replicas": 2}}),
        )
        .await?;
    t.cluster
        .manager("curl")
        .merge(
            "ConfigMap",
            &t.namespace,
            "a",
            json!({"data": {"by.path": "x"}}),
        )
        .await?;
    t.cluster
        .manager("k9s")
        .merge(
            "ConfigMap",
            &t.namespace,
            "a",
            json!({"data": {"token": "x"}}),
        )
        .await?;

    let hpa = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {
            "name": "auto",
            "annotations": {"argocd.argoproj.io/ignore-healthcheck": "true"},
        },
        "spec": {
            "maxReplicas": 9,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "auto"},
        },
    });
    let commit = t.push(
        "web",
        &[
            scaled("api", "2", 1),
            deployment("auto", "2"),
            hpa,
            config_map("a", "2"),
        ],
    );
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.get("Deployment", "api").await?.0["spec"]["replicas"], 2);
    assert_eq!(t.get("Deployment", "auto").await?.0["spec"]["replicas"], 3);
    assert_eq!(
        t.get("ConfigMap", "a").await?.0["data"],
        json!({"key": "2", "by.path": "x", "token": "x"})
    );
    Ok(())
}

#[tokio::test]
async fn status_churn_costs_no_request() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    let group = crate::tenant::faults::widgets(&t).await?;
    let commit = t.push("web", &[crate::tenant::faults::widget(&group, "one")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    eventually("the sync's Event is written", async || {
        ensure!(!t.cluster.list("Event", &t.home).await?.is_empty());
        Ok(())
    })
    .await;
    let audit = t.cluster.audit();
    let kind = format!("Widget.{group}");
    for tick in 0..50 {
        t.cluster
            .merge(
                &kind,
                &t.namespace,
                "one",
                json!({"status": {"tick": tick}}),
            )
            .await?;
    }
    let failing =
        json!({"conditions": [{"type": "Stalled", "status": "True", "message": "jammed"}]});
    t.cluster
        .merge(&kind, &t.namespace, "one", json!({"status": failing}))
        .await?;
    t.wait_for("web", "/status/health/status", "Degraded")
        .await?;
    let work = audit.work(t.access.user());
    assert!(
        work.iter()
            .filter(|request| request.resource != "events")
            .count()
            <= 1,
        "{work:?}"
    );
    Ok(())
}
