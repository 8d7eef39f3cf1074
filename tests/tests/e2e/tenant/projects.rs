//! Projects and permissions take effect as they change.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{Behaviour, eventually_eq},
    tenant::{Tenant, config_map, deployment},
};

use crate::tenant::{hooks::wave, phase};

fn deny(schedule: &str, duration: &str, manual: bool) -> Value {
    json!({
        "syncWindows": [{
            "kind": "deny",
            "schedule": schedule,
            "duration": duration,
            "applications": ["*"],
            "manualSync": manual,
        }],
    })
}

#[tokio::test]
async fn rbac_alone_stops_a_project_that_is_too_wide_until_a_binding_comes() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    let theirs = t.cluster.namespace("neighbour").await?;
    t.project(
        "team",
        json!({"destinations": [{"server": "*", "namespace": "*"}]}),
    )
    .await?;
    // The engine's own account may write there, and must not be fallen back on.
    t.grant(
        &theirs,
        "engine-tenant",
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]),
    )
    .await?;
    let mut across = config_map("b", "1");
    across["metadata"]["namespace"] = json!(theirs);
    let commit = t.push("web", &[config_map("a", "1"), across]);
    t.app("web", json!({})).await?;
    t.wait_condition("web", "ComparisonError", "tenant-team\" cannot list")
        .await?;
    t.wait_operation("web", "Running", "forbidden").await?;
    assert_eq!(
        (
            t.cluster.find("ConfigMap", &theirs, "b").await?,
            t.find("ConfigMap", "a").await?
        ),
        (None, None)
    );
    t.open(&theirs).await?;
    t.wait_synced("web", &commit).await?;

    t.project("team", json!({})).await?;
    t.wait_condition(
        "web",
        "SyncError",
        &format!("namespace '{theirs}' do not match"),
    )
    .await?;
    t.push("web", &[config_map("a", "2")]);
    t.refresh("web").await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/key", "2")
        .await?;
    t.wait_operation("web", "Succeeded", "").await?;
    assert!(
        !t.cluster
            .get("ConfigMap", &theirs, "b")
            .await?
            .is_terminating()
    );
    Ok(())
}

#[tokio::test]
async fn a_whitelist_holds_until_the_project_changes() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    let kinds = json!([{"group": "apps", "kind": "Deployment"}, {"group": "", "kind": "Service"}]);
    t.project(
        "team",
        json!({
            "destinations": [{"server": "*", "namespace": "team-*"}],
            "namespaceResourceWhitelist": kinds,
        }),
    )
    .await?;
    let commit = t.push("web", &[deployment("api", "1"), config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_operation(
        "web",
        "Failed",
        "resource :ConfigMap is not permitted in project team",
    )
    .await?;
    assert_eq!(t.find("Deployment", "api").await?, None);
    t.project("team", json!({})).await?;
    t.wait_synced("web", &commit).await.map(drop)
}

#[tokio::test]
async fn a_window_holds_syncs_stops_a_running_one_and_wakes_the_engine_at_its_edge() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    let commit = t.push(
        "web",
        &[deployment("api", "hang"), wave(config_map("a", "1"), "1")],
    );
    t.app("web", json!({})).await?;
    t.wait_operation("web", "Running", "healthy state").await?;
    t.project("team", deny("* * * * *", "1h", false)).await?;
    t.wait_operation("web", "Failed", "blocked by sync window")
        .await?;
    t.cluster
        .set_behaviour(&t.namespace, "api", Behaviour::Work);
    t.wait_condition("web", "SyncHeldWarning", "blocked by sync window")
        .await?;
    assert_eq!(phase(&t.sync("web", json!({})).await?), "Failed");
    assert_eq!(t.find("ConfigMap", "a").await?, None);
    t.project("team", deny("* * * * *", "1h", true)).await?;
    let outcome = async || Ok(phase(&t.sync("web", json!({})).await?).to_owned());
    eventually_eq("the engine sees the new window", "Succeeded", outcome).await;
    t.wait_synced("web", &commit).await?;

    let commit = t.push("web", &[config_map("a", "2")]);
    t.refresh("web").await?;
    let now = Timestamp::now().as_second();
    let schedule = format!("{} * * * *", now / 60 % 60);
    t.project(
        "team",
        deny(&schedule, &format!("{}s", now % 60 + 3), false),
    )
    .await?;
    let app = t.wait_synced("web", &commit).await?;
    assert!(
        app.text("/status/operationState/startedAt")
            .parse::<Timestamp>()?
            .as_second()
            >= now + 3
    );
    Ok(())
}

#[tokio::test]
async fn unmanaged_objects_are_reported_as_they_come_and_go() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    t.project(
        "team",
        json!({
            "orphanedResources": {
                "warn": true,
                "ignore": [{"kind": "ConfigMap", "name": "known-*"}, {"group": "rbac.*"}],
            },
        }),
    )
    .await?;
    let commit = t.push("web", &[deployment("api", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    for name in ["known-one", "stray"] {
        t.cluster
            .apply_in(&t.namespace, &config_map(name, "1").to_string())
            .await?;
    }
    t.wait_condition(
        "web",
        "OrphanedResourceWarning",
        &format!("1 orphaned resources: ConfigMap {}/stray", t.namespace),
    )
    .await?;
    t.cluster.delete("ConfigMap", &t.namespace, "stray").await?;
    t.wait_for("web", "/status/conditions", Value::Null)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_window_with_overrun_lets_a_running_sync_finish_and_starts_no_other() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push(
        "web",
        &[deployment("api", "hang"), wave(config_map("a", "1"), "1")],
    );
    t.app("web", json!({})).await?;
    t.wait_operation("web", "Running", "healthy state").await?;
    let mut windows = deny("* * * * *", "1h", false);
    windows["syncWindows"][0]["syncOverrun"] = json!(true);
    t.project("team", windows).await?;
    t.refresh("web").await?;
    t.cluster
        .set_behaviour(&t.namespace, "api", Behaviour::Work);
    t.wait_synced("web", &commit).await?;
    t.push("web", &[config_map("a", "2")]);
    t.wait_condition("web", "SyncHeldWarning", "blocked by sync window")
        .await?;
    assert_eq!(t.get("ConfigMap", "a").await?.text("/data/key"), "1");
    Ok(())
}
