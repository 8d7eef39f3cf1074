//! No operation stays stuck: it is superseded, times out or is terminated. A rollback stays.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::Behaviour,
    tenant::{Tenant, claim, config_map, deployment},
};

use crate::tenant::{
    hooks::{hook, no_retries, wave},
    phase,
};

#[tokio::test]
async fn a_newer_commit_supersedes_retries_health_waits_and_hooks_that_cannot_start() -> Result<()>
{
    let t = Tenant::start().await?;
    t.push("web", &[config_map("Not_a_name", "1")]);
    t.app("web", json!({
        "syncPolicy": {"retry": {"limit": -1, "backoff": {"duration": "1h", "maxDuration": "1h"}}},
    }))
        .await?;
    t.wait_operation("web", "Running", "Retrying attempt #1")
        .await?;
    t.push(
        "web",
        &[
            deployment("api", "missing"),
            wave(config_map("a", "stuck"), "1"),
        ],
    );
    t.wait_operation("web", "Running", "healthy state of Deployment")
        .await?;
    t.push(
        "web",
        &[
            hook("migrate", "missing", "PreSync"),
            config_map("a", "stuck"),
        ],
    );
    t.wait_operation("web", "Running", "completion of hook")
        .await?;
    let commit = t.push("web", &[config_map("a", "fixed")]);
    let app = t.wait_synced("web", &commit).await?;
    assert_eq!(
        (
            app.list("/status/history").len(),
            t.get("ConfigMap", "a").await?.text("/data/key")
        ),
        (1, "fixed")
    );
    t.cluster.wait_gone("Job", &t.namespace, "migrate").await
}

#[tokio::test]
async fn a_hook_at_work_finishes_before_a_newer_commit_takes_over() -> Result<()> {
    let t = Tenant::start().await?;
    let mut pod = hook("migrate", "hang", "PreSync");
    pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": pod["metadata"],
        "spec": pod["spec"]["template"]["spec"],
    });
    t.push("web", &[pod, config_map("old", "1")]);
    t.app("web", json!({})).await?;
    t.cluster
        .wait_for("Pod", &t.namespace, "migrate", "/status/phase", "Running")
        .await?;
    let audit = t.cluster.audit();
    let commit = t.push("web", &[config_map("new", "1")]);
    t.wait_for("web", "/status/sync/revision", &*commit).await?;
    assert_eq!(
        t.refresh("web").await?.text("/status/operationState/phase"),
        "Running"
    );
    t.cluster
        .set_behaviour(&t.namespace, "migrate", Behaviour::Work);
    t.wait_synced("web", &commit).await?;
    assert_eq!(
        t.get("Pod", "migrate").await?.text("/status/phase"),
        "Succeeded"
    );
    assert!(!crate::tenant::writes(&t, &audit).contains(&"patch old".into()));
    Ok(())
}

#[tokio::test]
async fn a_wait_says_what_it_is_for_and_ends_at_its_deadline_or_when_terminated() -> Result<()> {
    let t = Tenant::start().await?;
    t.stage(
        "slow",
        &[deployment("api", "hang"), wave(config_map("a", "1"), "1")],
    );
    t.push(
        "web",
        &[
            hook("migrate", "hang", "PreSync"),
            hook("alarm", "work", "SyncFail"),
            config_map("b", "1"),
        ],
    );
    let mut slow = t.application("slow", no_retries());
    slow.set_annotation("tandem.gitops/wait-timeout", "2s");
    t.cluster.apply_object(&slow).await?;
    t.app("web", json!({})).await?;
    t.wait_operation(
        "slow",
        "Failed",
        &format!(
            "gave up after 2s of waiting for healthy state of Deployment {}/api",
            t.namespace
        ),
    )
    .await?;

    t.wait_operation("web", "Running", "completion of hook")
        .await?;
    t.patch(
        "web",
        json!({"status": {"operationState": {"phase": "Terminating"}}}),
    )
    .await?;
    t.wait_operation("web", "Failed", "Operation terminated")
        .await?;
    t.cluster.wait_gone("Job", &t.namespace, "migrate").await?;
    let app = t.refresh("web").await?;
    assert_eq!(
        (
            &app.0["operation"],
            app.text("/status/operationState/phase")
        ),
        (&Value::Null, "Failed")
    );
    assert_eq!(
        (
            t.find("Job", "alarm").await?,
            t.find("ConfigMap", "b").await?
        ),
        (None, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_rollback_is_enforced_until_its_manifests_change() -> Result<()> {
    let mut t = Tenant::start().await?;
    let good = t.push(
        "web",
        &[config_map("a", "good"), hook("migrate", "work", "PreSync")],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &good).await?;
    let release = |password| {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "extra"},
            "stringData": {"a": password},
        });
        [config_map("a", "bad"), secret]
    };
    let bad = t.push("web", &release("wrong"));
    let entry = t.wait_synced("web", &bad).await?.0["status"]["history"][0].take();

    let audit = t.cluster.audit();
    let request = json!({
        "revision": entry["revision"],
        "source": entry["source"],
        "prune": true,
        "syncStrategy": {"apply": {}},
    });
    assert_eq!(phase(&t.sync("web", request).await?), "Succeeded");
    t.wait_condition("web", "SyncHeldWarning", &format!("rolled back to {good}"))
        .await?;
    assert_eq!(
        crate::tenant::writes(&t, &audit),
        ["patch a", "delete extra"]
    );
    t.engine.terminate().await?;
    t.repo
        .write("README.md", "One")
        .commit("While the engine is down");
    t.engine.restart().await?;
    t.refresh("web").await?;
    let readme = t.repo.write("README.md", "Two").commit("While it runs");
    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "a",
            json!({"data": {"key": "edited"}}),
        )
        .await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/key", "good")
        .await?;
    let app = t.refresh("web").await?;
    let state = ["sync/status", "sync/revision", "deployed/revision"]
        .map(|it| app.text(&format!("/status/{it}")));
    assert_eq!(state, ["OutOfSync", &readme, &good]);
    assert_eq!(
        (
            t.get("ConfigMap", "a").await?.text("/data/key"),
            t.find("Secret", "extra").await?
        ),
        ("good", None)
    );

    // No digest in the status covers this change.
    let fixed = t.push("web", &release("right"));
    let app = t.wait_synced("web", &fixed).await?;
    assert_eq!(
        (app.list("/status/history").len(), &app.0["status"]["hold"]),
        (4, &Value::Null)
    );
    Ok(())
}

#[tokio::test]
async fn only_a_commit_to_its_own_manifests_supersedes_a_rollback_that_waits() -> Result<()> {
    let t = Tenant::start().await?;
    let good = t.push(
        "web",
        &[deployment("api", "1"), wave(config_map("a", "good"), "1")],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &good).await?;
    t.wait_synced(
        "web",
        &t.push("web", &[config_map("a", "bad"), config_map("b", "bad")]),
    )
    .await?;
    t.cluster
        .set_behaviour(&t.namespace, "api", Behaviour::Hang);
    t.cli("app rollback web --async").succeeds().await;
    t.wait_operation("web", "Running", "healthy state of Deployment")
        .await?;
    t.repo.write("README.md", "Hello").commit("Add a README");
    let app = t.refresh("web").await?;
    let state = ["phase", "syncResult/revision"]
        .map(|it| app.text(&format!("/status/operationState/{it}")));
    assert_eq!(state, ["Running", &good]);
    let app = t
        .wait_synced(
            "web",
            &t.push("web", &[config_map("a", "fixed"), config_map("b", "1")]),
        )
        .await?;
    assert_eq!(app.0["status"]["hold"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_rollback_keeps_its_data_and_outlasts_a_broken_commit_and_its_revert() -> Result<()> {
    let mut t = Tenant::start().await?;
    let good = t.push("web", &[config_map("a", "good"), claim("data")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &good).await?;
    t.push("web", &[config_map("a", "bad")]);
    let held = t.wait_held("web", &["PersistentVolumeClaim/data"]).await?;
    t.repo.write("web/all.yaml", "kind: [").commit("Break it");
    t.wait_condition("web", "ComparisonError", "").await?;
    t.engine.restart().await?;
    t.cli("app rollback web").succeeds().await;

    let reverted = t.push("web", &[config_map("a", "bad")]);
    t.wait_for("web", "/status/sync/revision", &*reverted)
        .await?;
    let approval = json!({
        "tenant.tandem.gitops/approved-deletion": held.text("/status/heldDeletions/approval"),
    });
    t.patch("web", json!({"metadata": {"annotations": approval}}))
        .await?;
    let app = t.refresh("web").await?;
    assert_eq!(
        (
            app.text("/status/deployed/revision"),
            &app.0["status"]["heldDeletions"]
        ),
        (&*good, &Value::Null)
    );
    assert_eq!(t.get("ConfigMap", "a").await?.text("/data/key"), "good");
    assert!(
        !t.get("PersistentVolumeClaim", "data")
            .await?
            .is_terminating()
    );

    // What runs is all that this commit declares, so it needs no sync to end the hold.
    t.push("web", &[config_map("a", "good")]);
    t.wait_held("web", &["PersistentVolumeClaim/data"])
        .await
        .map(drop)
}

#[tokio::test]
async fn setting_a_generated_value_ends_a_rollback_and_a_new_render_of_it_does_not() -> Result<()> {
    let t = Tenant::start().await?;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, \
        stringData: {a: '{{ .Values.password | default (randAlphaNum 20) }}'}}";
    t.repo
        .write(
            "web/Chart.yaml",
            "{apiVersion: v2, name: web, version: 1.0.0}",
        )
        .write("web/templates/key.yaml", secret);
    t.app("web", json!({})).await?;
    for release in ["good", "bad"] {
        t.wait_synced("web", &t.push("web/templates", &[config_map("a", release)]))
            .await?;
    }
    t.cli("app rollback web").succeeds().await;
    t.repo
        .write("web/README.md", "Hello")
        .commit("Add a README to the chart");
    assert_eq!(
        t.refresh("web").await?.text("/status/sync/status"),
        "OutOfSync"
    );
    assert_eq!(t.get("ConfigMap", "a").await?.text("/data/key"), "good");
    t.wait_synced(
        "web",
        &t.repo
            .write("web/values.yaml", "password: right")
            .commit("Set it"),
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn a_fixed_hook_ends_the_rollback_of_a_release_that_applied_nothing() -> Result<()> {
    let t = Tenant::start().await?;
    let good = t.push("web", &[config_map("a", "good")]);
    t.app("web", no_retries()).await?;
    t.wait_synced("web", &good).await?;
    t.push(
        "web",
        &[config_map("a", "bad"), hook("migrate", "fail", "PreSync")],
    );
    t.wait_operation("web", "Failed", "hook failed").await?;
    t.cli("app rollback web").succeeds().await;
    t.wait_for("web", "/status/hold/revision", good).await?;
    let fixed = t.push(
        "web",
        &[config_map("a", "good"), hook("migrate", "work", "PreSync")],
    );
    let app = t
        .wait_for("web", "/status/history/2/revision", fixed)
        .await?;
    assert_eq!(app.0["status"]["hold"], Value::Null);
    Ok(())
}
