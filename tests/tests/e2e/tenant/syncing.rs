//! A commit reaches the cluster, and costs no more than it must.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{eventually, eventually_eq, throughout},
    tenant::{ACCOUNT, Tenant, config_map, deployment},
};

use crate::tenant::{phase, writes};

#[tokio::test]
async fn a_commit_is_applied_tracked_reported_and_pruned() -> Result<()> {
    let t = Tenant::start().await?;
    let audit = t.cluster.audit();
    let first = t.push(
        "web",
        &[
            config_map("kept", "1"),
            config_map("dropped", "1"),
            deployment("api", "1"),
        ],
    );
    t.app("web", json!({})).await?;
    let app = t.wait_synced("web", &first).await?;
    let tracking = format!("web:apps/Deployment:{}/api", t.namespace);
    assert_eq!(
        t.get("Deployment", "api")
            .await?
            .annotation("argocd.argoproj.io/tracking-id"),
        Some(&*tracking)
    );
    let api = json!({
        "group": "apps",
        "version": "v1",
        "kind": "Deployment",
        "namespace": t.namespace,
        "name": "api",
        "status": "Synced", "health": {"status": "Healthy"},
    });
    assert_eq!(app.list("/status/resources")[2], api);
    assert_eq!(
        (
            app.text("/status/sourceType"),
            app.text("/status/summary/images/0")
        ),
        ("Directory", "app:1")
    );
    assert_eq!(
        app.0["status"]["operationState"]["operation"]["initiatedBy"],
        json!({"automated": true})
    );

    let second = t.push("web", &[config_map("kept", "2"), deployment("api", "1")]);
    let app = t.wait_synced("web", &second).await?;
    assert_eq!(
        (
            t.get("ConfigMap", "kept").await?.text("/data/key"),
            t.find("ConfigMap", "dropped").await?
        ),
        ("2", None)
    );
    let history: Vec<_> = app
        .list("/status/history")
        .iter()
        .map(|it| json!([it["id"], it["revision"]]))
        .collect();
    assert_eq!(history, [json!([0, first]), json!([1, second])]);

    let account = format!("system:serviceaccount:{}:{ACCOUNT}", t.home);
    let requests = audit.requests(t.access.user());
    assert!(
        requests
            .iter()
            .filter(|it| it.namespace == t.namespace)
            .all(|it| it.impersonated == account)
    );
    assert_eq!(
        t.engine
            .metric(
                "tandem_app_info",
                &["name=\"web\"", "sync_status=\"Synced\""]
            )
            .await?,
        1.0
    );
    assert_eq!(
        t.engine
            .metric("tandem_app_sync_total", &["phase=\"Succeeded\""])
            .await?,
        2.0
    );
    eventually_eq("both syncs have an Event", 2, async || {
        Ok(t.cluster
            .list("Event", &t.home)
            .await?
            .iter()
            .filter(|it| it.text("/reason") == "OperationCompleted")
            .count())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn rest_costs_no_request_a_restart_no_write_and_one_change_one_write() -> Result<()> {
    let mut t = Tenant::start().await?;
    t.stage("manual", &[config_map("waiting", "1")]);
    let commit = t.push(
        "web",
        &[
            config_map("a", "1"),
            config_map("b", "1"),
            deployment("api", "1"),
        ],
    );
    t.app("web", json!({})).await?;
    t.app("manual", json!({"syncPolicy": null})).await?;
    t.wait_synced("web", &commit).await?;
    t.wait_for("manual", "/status/health/status", "Missing")
        .await?;
    let two_polls = async |t: &Tenant| {
        let polls = t.repo.polls();
        eventually("two polls pass", async || {
            ensure!(t.repo.polls() >= polls + 2);
            Ok(())
        })
        .await;
    };
    two_polls(&t).await;

    let audit = t.cluster.audit();
    two_polls(&t).await;
    assert_eq!(audit.work(t.access.user()), []);
    t.engine.restart().await?;
    t.engine.wait_leading().await?;
    two_polls(&t).await;
    two_polls(&t).await;
    assert_eq!(audit.writes(t.access.user()), []);

    let commit = t.push(
        "web",
        &[
            config_map("a", "1"),
            config_map("b", "2"),
            deployment("api", "1"),
        ],
    );
    t.wait_synced("web", &commit).await?;
    assert_eq!(writes(&t, &audit), ["patch b"]);
    assert!(
        audit
            .writes(t.access.user())
            .iter()
            .all(|write| !write.dry_run)
    );
    Ok(())
}

#[tokio::test]
async fn a_manual_application_changes_nothing_until_asked() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    t.push("web", &[config_map("a", "1"), config_map("b", "1")]);
    t.app("web", json!({"syncPolicy": null})).await?;
    let app = t
        .wait_for("web", "/status/sync/status", "OutOfSync")
        .await?;
    assert_eq!(app.text("/status/health/status"), "Missing");

    assert_eq!(
        phase(&t.sync("web", json!({"dryRun": true})).await?),
        "Succeeded"
    );
    assert_eq!(t.find("ConfigMap", "a").await?, None);
    assert_eq!(
        phase(
            &t.sync(
                "web",
                json!({"resources": [{"kind": "ConfigMap", "name": "a"}]})
            )
            .await?
        ),
        "Succeeded"
    );
    assert!(t.find("ConfigMap", "a").await?.is_some() && t.find("ConfigMap", "b").await?.is_none());
    let typo = t
        .sync(
            "web",
            json!({"resources": [{"kind": "ConfigMap", "name": "c"}]}),
        )
        .await?;
    assert!(
        phase(&typo) == "Failed" && typo.text("/message").contains("ConfigMap c"),
        "{}",
        typo.0
    );
    assert_eq!(
        t.wait("web", |_| true).await?.0["status"]["history"],
        Value::Null
    );

    // No poll has seen this commit.
    let commit = t.push("web", &[config_map("b", "2")]);
    let state = t.sync("web", json!({})).await?;
    assert_eq!(
        (
            state.text("/syncResult/revision"),
            state.text("/operation/initiatedBy/username")
        ),
        (&*commit, "ada")
    );
    let app = t
        .wait_for("web", "/status/resources/0/requiresPruning", true)
        .await?;
    assert_eq!(app.text("/status/sync/status"), "OutOfSync");
    t.sync("web", json!({"prune": true})).await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.find("ConfigMap", "a").await?, None);

    let commit = t.push("web", &[config_map("b", "3")]);
    let app = t.refresh("web").await?;
    assert_eq!(
        (
            app.text("/status/sync/revision"),
            app.text("/status/sync/status")
        ),
        (&*commit, "OutOfSync")
    );
    Ok(())
}

#[tokio::test]
async fn an_application_of_the_same_name_adopts_without_a_write() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push("web", &[deployment("api", "1"), config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    // The inventory is deleted even if it has a version that the engine has not seen.
    let inventory = t.cluster.list("Secret", &t.home).await?;
    let label = json!({"metadata": {"labels": {"example.com/backup": "daily"}}});
    t.cluster
        .merge("Secret", &t.home, inventory[0].name(), label)
        .await?;
    let audit = t.cluster.audit();
    t.cluster.delete("Application", &t.home, "web").await?;
    eventually_eq("the inventory is gone", 0, async || {
        Ok(t.cluster.list("Secret", &t.home).await?.len())
    })
    .await;

    t.app("web", json!({"syncPolicy": null})).await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(writes(&t, &audit), [""; 0]);
    t.push("web", &[deployment("api", "1")]);
    t.sync("web", json!({"prune": true})).await?;
    t.cluster.wait_gone("ConfigMap", &t.namespace, "a").await
}

#[tokio::test]
async fn an_empty_source_deletes_nothing_without_an_opt_in() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1"), config_map("b", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let commit = t.push("web", &[]);
    t.wait_condition("web", "SyncError", "wipe out all 2")
        .await?;
    t.patch(
        "web",
        json!({"operation": {"sync": {"prune": true}, "initiatedBy": {"automated": true}}}),
    )
    .await?;
    t.wait_operation("web", "Failed", "wipe out all 2").await?;
    throughout(Duration::from_secs(1), "both stay", async || {
        t.get("ConfigMap", "a")
            .await
            .and(t.get("ConfigMap", "b").await)
            .map(drop)
    })
    .await;

    t.app(
        "web",
        json!({"syncPolicy": {"automated": {"allowEmpty": true}}}),
    )
    .await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.find("ConfigMap", "a").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_large_application_keeps_its_status_bounded() -> Result<()> {
    let t = Tenant::start().await?;
    let maps: Vec<_> = (0..1100)
        .map(|index| config_map(&format!("map-{index}"), "1"))
        .collect();
    let commit = t.push("web", &maps);
    t.app("web", json!({})).await?;
    let app = t.wait_synced("web", &commit).await?;
    assert_eq!(
        (
            app.list("/status/resources").len(),
            &app.0["status"]["resourcesOmitted"]
        ),
        (1000, &json!(100))
    );
    assert_eq!(
        t.cluster
            .select("ConfigMap", &t.namespace, "tandem.gitops/engine")
            .await?
            .len(),
        1100
    );
    Ok(())
}
