//! Deleting an Application.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::{Behaviour, eventually_eq},
    tenant::{Tenant, claim, config_map},
};

use crate::tenant::{
    hooks::{hook, wave},
    options::{approve, with_options},
    writes,
};

pub async fn cascading(t: &Tenant, name: &str) -> Result<()> {
    t.cluster
        .apply_object(&t.cascading(name, json!({})))
        .await?;
    t.wait_synced(name, &t.repo.head()).await.map(drop)
}

#[tokio::test]
async fn a_cascade_runs_its_hooks_around_the_reversed_waves_and_keeps_what_opts_out() -> Result<()>
{
    let t = Tenant::start().await?;
    let mut helm = config_map("helm", "1");
    helm["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    let objects = [
        with_options(config_map("low", "1"), "Prune=false"),
        wave(config_map("high", "1"), "1"),
        with_options(config_map("kept", "1"), "Delete=false"),
        helm,
        hook("drain", "hang", "PreDelete"),
        hook("report", "work", "PostDelete"),
    ];
    t.push("web", &objects);
    cascading(&t, "web").await?;
    t.repo.remove("web").commit("Retire the application");
    t.wait_condition("web", "ComparisonError", "web").await?;

    let audit = t.cluster.audit();
    t.cluster.delete("Application", &t.home, "web").await?;
    t.wait("web", |app| {
        app.text("/status/deletionState/message")
            .contains("completion of hook")
    })
    .await?;
    assert_eq!(writes(&t, &audit), ["patch drain"]);
    t.cluster
        .set_behaviour(&t.namespace, "drain", Behaviour::Work);
    t.cluster.wait_gone("Application", &t.home, "web").await?;
    assert_eq!(
        writes(&t, &audit)[..4],
        ["patch drain", "delete high", "delete low", "patch report"]
    );
    assert!(
        t.find("ConfigMap", "kept").await?.is_some()
            && t.find("ConfigMap", "helm").await?.is_some()
    );
    assert_eq!(t.cluster.list("Secret", &t.home).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_failed_hook_a_missing_approval_or_a_missing_project_holds_a_deletion() -> Result<()> {
    let t = Tenant::start().await?;
    let asks = with_options(config_map("a", "1"), "Delete=confirm");
    t.push(
        "web",
        &[config_map("b", "1"), hook("drain", "fail", "PreDelete")],
    );
    t.push("asks", &[asks]);
    cascading(&t, "web").await?;
    cascading(&t, "asks").await?;
    for name in ["web", "asks"] {
        t.cluster.delete("Application", &t.home, name).await?;
    }
    t.wait_condition("web", "DeletionError", "the PreDelete hook failed")
        .await?;
    t.get("ConfigMap", "b").await?;
    t.push(
        "web",
        &[config_map("b", "1"), hook("drain", "work", "PreDelete")],
    );
    t.cluster.wait_gone("Application", &t.home, "web").await?;

    t.wait("asks", |app| {
        app.text("/status/deletionState/message")
            .contains("approval to delete")
    })
    .await?;
    t.cluster.delete("AppProject", &t.home, "team").await?;
    t.wait_condition("asks", "DeletionError", "remove the finalizers")
        .await?;
    approve(&t, "asks").await?;
    t.refresh("asks").await?;
    t.get("ConfigMap", "a").await?;
    t.project("team", json!({})).await?;
    t.cluster.wait_gone("Application", &t.home, "asks").await?;
    assert_eq!(
        (
            t.find("ConfigMap", "a").await?,
            t.find("ConfigMap", "b").await?
        ),
        (None, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_deletion_ends_when_the_same_change_removes_its_repo_destination_or_permissions()
-> Result<()> {
    let t = Tenant::start().await?;
    for name in ["repo", "place", "rights"] {
        t.push(name, &[config_map(name, "1"), claim(name)]);
        cascading(&t, name).await?;
        t.patch(
            name,
            json!({"metadata": {"annotations": {"tandem.gitops/wait-timeout": "2s"}}}),
        )
        .await?;
    }
    let delete = async |name: &str| {
        t.cluster.delete("Application", &t.home, name).await?;
        t.cluster.wait_gone("Application", &t.home, name).await?;
        anyhow::Ok(t.find("ConfigMap", name).await?.is_none())
    };
    t.project("team", json!({"sourceRepos": []})).await?;
    assert!(delete("repo").await?);

    t.project("team", json!({"destinations": []})).await?;
    t.wait_condition("place", "InvalidSpecError", "destination")
        .await?;
    assert!(!delete("place").await?);

    t.cluster
        .delete("RoleBinding", &t.namespace, "tandem:tenant-deployer")
        .await?;
    t.project("team", json!({})).await?;
    assert!(!delete("rights").await?);

    let claims =
        ["place", "repo", "rights"].map(|name| format!("{name} PersistentVolumeClaim/{name}"));
    eventually_eq("the claims are listed", claims.to_vec(), async || {
        t.retained().await
    })
    .await;
    let warned = async || {
        let events = t.cluster.list("v1/Event", &t.home).await?;
        let left = events
            .iter()
            .filter(|event| event.text("/reason") == "ObjectsLeft");
        Ok(left
            .map(|event| event.text("/involvedObject/name").to_owned())
            .collect::<Vec<_>>()
            .join(" "))
    };
    eventually_eq("both have an Event", "place rights", warned).await;
    Ok(())
}
