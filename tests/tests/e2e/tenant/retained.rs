//! Data that outlives its Application.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::eventually_eq,
    tenant::{Tenant, claim, config_map, database, provision, stateful_set},
};

use crate::tenant::deletion::cascading;

const CLAIM: &str = "PersistentVolumeClaim";
const DATABASE: &str = "Database.operator.example.com";

async fn inventories(t: &Tenant) -> Result<usize> {
    Ok(t.cluster
        .select("Secret", &t.home, "tandem.gitops/inventory")
        .await?
        .len())
}

#[tokio::test]
async fn a_deleted_applications_data_is_reported_adopted_and_deleted_only_on_confirmation()
-> Result<()> {
    let t = Tenant::start().await?;
    t.allow_databases().await?;
    t.push(
        "web",
        &[
            config_map("a", "1"),
            claim("data"),
            database("orders"),
            stateful_set("queue", "log"),
        ],
    );
    cascading(&t, "web").await?;
    provision(t.cluster, &t.get(DATABASE, "orders").await?, "orders-1").await?;
    t.cluster
        .apply_in(&t.namespace, &claim("log-queue-0").to_string())
        .await?;
    let data = t.get(CLAIM, "data").await?;

    let said = t
        .cli("app delete web --wait")
        .output()
        .await
        .exits(0)
        .stderr;
    assert!(
        ["is kept", "/data", "/orders", "/log-queue-0"]
            .iter()
            .all(|part| said.contains(part)),
        "{said}"
    );
    assert_eq!(
        (
            t.find("ConfigMap", "a").await?,
            t.find("StatefulSet", "queue").await?
        ),
        (None, None)
    );
    let all = [
        "web Database/orders",
        "web PersistentVolumeClaim/data",
        "web PersistentVolumeClaim/log-queue-0",
    ];
    assert_eq!(
        (t.retained().await?, inventories(&t).await?),
        (all.map(String::from).into(), 0)
    );
    let metric = async || {
        t.engine
            .metric("tandem_retained_objects", &["project=\"team\""])
            .await
    };
    eventually_eq("the metric counts them", 3.0, metric).await;

    t.push("next", &[claim("data")]);
    cascading(&t, "next").await?;
    let adopted = t.get(CLAIM, "data").await?;
    assert_eq!(
        (adopted.uid(), Owner::of(&adopted)),
        (data.uid(), Some(Owner::App("next".into())))
    );
    t.cluster.delete(CLAIM, &t.namespace, "log-queue-0").await?;
    eventually_eq(
        "what is adopted or gone is not listed",
        [all[0]],
        async || t.retained().await,
    )
    .await;

    let refused = t
        .cli("app retained web --delete")
        .stdin("n\n")
        .output()
        .await
        .exits(2);
    assert!(
        refused.stdout.contains("/orders-1: it goes with Database"),
        "{refused}"
    );
    t.get(DATABASE, "orders").await?;
    t.cli("app retained web --delete")
        .stdin("y\n")
        .succeeds()
        .await;
    t.cluster.wait_gone(CLAIM, &t.namespace, "orders-1").await?;

    t.cli("app delete next --delete-data")
        .output()
        .await
        .exits(2);
    assert!(
        !t.cluster
            .get("Application", &t.home, "next")
            .await?
            .is_terminating()
    );
    t.cli("app delete next --delete-data --yes")
        .succeeds()
        .await;
    t.cluster.wait_gone(CLAIM, &t.namespace, "data").await?;
    eventually_eq("nothing is counted", 0.0, async || {
        Ok(metric().await.unwrap_or_default())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_childs_claim_outlives_the_renaming_of_its_file_and_is_adopted_when_that_is_back()
-> Result<()> {
    let t = Tenant::start().await?;
    t.trust().await?;
    t.stage("child", &[claim("data"), config_map("b", "1")]);
    t.repo.write(
        "parent/child.yaml",
        t.cascading("child", json!({})).0.to_string(),
    );
    let commit = t.push("parent", &[config_map("a", "1")]);
    t.app("parent", json!({})).await?;
    t.wait_synced("child", &commit).await?;
    let before = t.get(CLAIM, "data").await?;

    t.repo
        .git(&["mv", "parent/child.yaml", "parent/child.yaml.bak"]);
    t.wait_synced("parent", &t.repo.commit("Keep a copy"))
        .await?;
    assert_eq!(
        (t.retained().await?, t.find("ConfigMap", "b").await?),
        (vec![format!("child {CLAIM}/data")], None)
    );
    t.repo.git(&["revert", "--no-edit", "HEAD"]);
    t.wait_synced("child", &t.repo.head()).await?;
    eventually_eq("it is adopted", [""; 0], async || t.retained().await).await;
    assert_eq!(t.get(CLAIM, "data").await?.uid(), before.uid());
    Ok(())
}

#[tokio::test]
async fn an_app_deleted_while_the_engine_is_down_leaves_no_inventory_to_prune_from() -> Result<()> {
    let mut t = Tenant::start().await?;
    t.stage("gone", &[claim("data")]);
    let commit = t.push("web", &[config_map("a", "1"), config_map("earlier", "1")]);
    for app in ["gone", "web"] {
        t.app(app, json!({})).await?;
        t.wait_synced(app, &commit).await?;
    }
    t.engine.terminate().await?;
    for app in ["gone", "web"] {
        t.cluster.delete("Application", &t.home, app).await?;
    }
    t.push("web", &[config_map("a", "2")]);
    t.app("web", json!({})).await?;
    t.engine.restart().await?;

    t.cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/key", "2")
        .await?;
    t.wait_held("web", &["ConfigMap/earlier"]).await?;
    eventually_eq("one inventory is left", 1, async || inventories(&t).await).await;
    assert_eq!(t.retained().await?, ["gone PersistentVolumeClaim/data"]);
    assert!(
        !t.find("ConfigMap", "earlier")
            .await?
            .as_ref()
            .is_none_or(Object::is_terminating)
    );
    Ok(())
}

#[tokio::test]
async fn a_pruned_stateful_sets_claim_is_listed_until_the_set_is_back() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1"), stateful_set("queue", "log")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    t.cluster
        .apply_in(&t.namespace, &claim("log-queue-0").to_string())
        .await?;

    t.wait_synced("web", &t.push("web", &[config_map("a", "1")]))
        .await?;
    t.refresh("web").await?;
    assert_eq!(
        t.retained().await?,
        ["web PersistentVolumeClaim/log-queue-0"]
    );
    t.repo.git(&["revert", "--no-edit", "HEAD"]);
    eventually_eq("it is in use again", [""; 0], async || t.retained().await).await;
    Ok(())
}

#[tokio::test]
async fn an_application_deleted_after_its_inventory_was_lost_leaves_nothing_unlisted() -> Result<()>
{
    let mut t = Tenant::start().await?;
    t.push("web", &[config_map("a", "1"), claim("data")]);
    cascading(&t, "web").await?;
    t.engine.terminate().await?;
    for secret in t
        .cluster
        .select("Secret", &t.home, "tandem.gitops/inventory")
        .await?
    {
        t.cluster.delete("Secret", &t.home, secret.name()).await?;
    }
    t.cluster.delete("Application", &t.home, "web").await?;
    t.engine.restart().await?;
    t.cluster.wait_gone("Application", &t.home, "web").await?;
    assert_eq!(
        t.retained().await?,
        ["web ConfigMap/a", "web PersistentVolumeClaim/data"]
    );
    Ok(())
}
