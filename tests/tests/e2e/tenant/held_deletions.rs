//! Deletions that wait for the team's approval.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::unique,
    tenant::{
        ACCOUNT, PROJECT, SERVER, Tenant, annotated, claim, config_map, database, deletable,
        owned_by, provision, stateful_set,
    },
};

use crate::tenant::options::{approve, with_options};

const CLAIM: &str = "PersistentVolumeClaim";

#[tokio::test]
async fn an_operators_volume_is_held_with_its_resource_until_just_that_is_approved() -> Result<()> {
    let mut t = Tenant::start().await?;
    t.allow_databases().await?;
    let mut stateful = stateful_set("queue", "data");
    stateful["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    let commit = t.push(
        "web",
        &[
            config_map("a", "1"),
            database("orders"),
            database("empty"),
            stateful,
        ],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let orders = t.get("Database.operator.example.com", "orders").await?;
    provision(t.cluster, &orders, "first").await?;

    let commit = t.push("web", &[config_map("b", "1")]);
    let app = t
        .wait_held(
            "web",
            &[
                "StatefulSet/queue",
                "PersistentVolumeClaim/first",
                "Database/orders",
            ],
        )
        .await?;
    t.cluster.wait_gone("ConfigMap", &t.namespace, "a").await?;
    t.cluster
        .wait_gone("Database.operator.example.com", &t.namespace, "empty")
        .await?;
    t.sync("web", json!({"prune": true})).await?;

    // Nothing has told the engine of the second claim when the approval arrives.
    provision(t.cluster, &orders, "second").await?;
    let confirm = t.cli(&format!(
        "app confirm-deletion web {}",
        app.text("/status/heldDeletions/approval")
    ));
    assert!(
        confirm
            .output()
            .await
            .exits(1)
            .stdout
            .contains("/second: it goes with Database")
    );
    t.wait_for("web", "/status/heldDeletions/total", 4).await?;
    t.engine.restart().await?;
    t.refresh("web").await?;
    assert_eq!(
        t.get("Database.operator.example.com", "orders")
            .await?
            .uid(),
        orders.uid()
    );

    for command in ["app get web", "app confirm-deletion web"] {
        let listed = t.cli(command).succeeds().await;
        assert!(
            listed.contains("/second: it goes with Database"),
            "{listed}"
        );
    }
    t.wait_synced("web", &commit).await?;
    t.cluster.wait_gone(CLAIM, &t.namespace, "second").await
}

#[tokio::test]
async fn a_typo_that_drops_most_objects_deletes_none_and_the_rest_of_its_commit_applies()
-> Result<()> {
    let t = Tenant::start().await?;
    let chart = "{{- if .Values.enabled }}{{ range until 39 }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: map-{{ . }} } }
{{- end }}{{ end }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: stays}, data: {key: {{ .Values.key }} } }";
    t.repo
        .write(
            "web/Chart.yaml",
            "{apiVersion: v2, name: web, version: 1.0.0}",
        )
        .write("web/templates/all.yaml", chart);
    let values = |text: &str| {
        t.repo
            .write("web/values.yaml", text)
            .commit("Change the values")
    };
    let count = async || {
        t.cluster
            .select("ConfigMap", &t.namespace, "tandem.gitops/engine")
            .await
            .map(|all| all.len())
    };
    t.app("web", json!({})).await?;
    t.wait_synced("web", &values("{enabled: true, key: one}"))
        .await?;

    values("{enable: true, key: two}");
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "stays", "/data/key", "two")
        .await?;
    let app = t
        .wait_condition("web", "SyncHeldWarning", "would lose 39 of its 40 objects")
        .await?;
    assert_eq!(
        (app.text("/status/sync/status"), count().await?),
        ("OutOfSync", 40)
    );
    let app = t
        .wait_synced("web", &values("{enabled: true, key: two}"))
        .await?;
    assert_eq!(app.0["status"].get("heldDeletions"), None);

    let commit = values("{enabled: false, key: two}");
    t.wait_for("web", "/status/heldDeletions/total", 39).await?;
    t.cli("app confirm-deletion web").succeeds().await;
    t.wait_synced("web", &commit).await?;
    assert_eq!(count().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_new_destination_namespace_holds_the_data_in_the_old_one() -> Result<()> {
    let t = Tenant::start().await?;
    let other = t.cluster.namespace("other").await?;
    t.open(&other).await?;
    let places =
        [&t.namespace, &other].map(|namespace| json!({"server": SERVER, "namespace": namespace}));
    t.project(PROJECT, json!({"destinations": places})).await?;
    let commit = t.push("web", &[config_map("a", "1"), claim("data")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let before = t.get(CLAIM, "data").await?;

    t.app("web", json!({"destination": {"namespace": other}}))
        .await?;
    t.cluster.wait_gone("ConfigMap", &t.namespace, "a").await?;
    t.wait_held("web", &["PersistentVolumeClaim/data"]).await?;
    assert_eq!(
        t.get(CLAIM, "data").await?.resource_version(),
        before.resource_version()
    );
    Ok(())
}

#[tokio::test]
async fn an_annotation_on_the_object_or_the_application_stands_for_an_approval() -> Result<()> {
    let t = Tenant::start().await?;
    let asks = with_options(claim("asks"), "Prune=confirm");
    let commit = t.push(
        "web",
        &[
            config_map("a", "1"),
            claim("data"),
            deletable(claim("scratch")),
            asks,
        ],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;

    let commit = t.push("web", &[config_map("b", "1")]);
    t.wait_operation("web", "Running", "approval to delete")
        .await?;
    // Argo CD's annotation names no object, so it covers only those that require confirmation.
    approve(&t, "web").await?;
    for name in ["scratch", "asks"] {
        t.cluster.wait_gone(CLAIM, &t.namespace, name).await?;
    }
    t.wait_held("web", &["PersistentVolumeClaim/data"]).await?;
    t.patch(
        "web",
        json!({"metadata": {"annotations": {"tandem.gitops/deletion": "allowed"}}}),
    )
    .await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.find(CLAIM, "data").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_custom_resource_is_held_if_the_account_may_not_list_claims() -> Result<()> {
    let t = Tenant::start().await?;
    let narrow = t.cluster.namespace("narrow").await?;
    let name = unique("orders");
    t.allow_databases().await?;
    t.grant(
        &narrow,
        ACCOUNT,
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]),
    )
    .await?;
    t.project(
        PROJECT,
        json!({"destinations": [{"server": SERVER, "namespace": narrow}]}),
    )
    .await?;
    let commit = t.push(
        "web",
        &[config_map("a", "1"), config_map("b", "1"), database(&name)],
    );
    t.app("web", json!({"destination": {"namespace": narrow}}))
        .await?;
    t.wait_synced("web", &commit).await?;

    t.push("web", &[config_map("a", "1")]);
    t.cluster.wait_gone("ConfigMap", &narrow, "b").await?;
    t.wait_condition(
        "web",
        "SyncHeldWarning",
        "may not list persistentvolumeclaims",
    )
    .await?;
    Ok(t.cluster
        .get("Database.operator.example.com", &narrow, &name)
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_stateful_set_that_would_delete_claims_is_not_scaled_down_unless_that_is_allowed()
-> Result<()> {
    let t = Tenant::start().await?;
    let mut unscaled = annotated(
        stateful_set("queue", "data"),
        &[("ignore-healthcheck", "true")],
    );
    unscaled["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
    unscaled["spec"].as_object_mut().unwrap().remove("replicas");
    let mut scaled = unscaled.clone();
    scaled["spec"]["replicas"] = json!(3);
    let commit = t.push("web", &[scaled]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;

    t.push("web", &[unscaled.clone()]);
    t.wait_condition(
        "web",
        "SyncError",
        "would lose the volumes of 2 of its replicas",
    )
    .await?;
    assert_eq!(
        t.get("StatefulSet", "queue").await?.0["spec"]["replicas"],
        3
    );
    t.push("web", &[deletable(unscaled)]);
    t.cluster
        .wait_for("StatefulSet", &t.namespace, "queue", "/spec/replicas", 1)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_secret_that_a_workload_made_for_itself_holds_its_owner() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1"), config_map("owner", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": t.namespace, "name": "key"},
    });
    t.cluster
        .create(&owned_by(&t.get("ConfigMap", "owner").await?, secret))
        .await?;
    t.push("web", &[config_map("a", "1")]);
    t.wait_held("web", &["Secret/key", "ConfigMap/owner"])
        .await
        .map(drop)
}
