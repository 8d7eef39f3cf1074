//! The same commit may render differently after a restart or a hard refresh.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{
    git::Repo,
    sandbox::Behaviour,
    tenant::{Tenant, config_map, deployment},
};

use crate::tenant::hooks::wave;

fn without_self_heal() -> Value {
    json!({"syncPolicy": {"automated": {"selfHeal": false}}})
}

/// Commits a base with `objects` and a generated ConfigMap that holds `value`.
fn publish(base: &Repo, value: &str, objects: &[Value]) {
    let generator = json!({"name": "cfg", "literals": [format!("key={value}")]});
    base.write(
        "base/all.yaml",
        objects
            .iter()
            .map(|object| format!("---\n{object}\n"))
            .collect::<String>(),
    );
    let kustomization = json!({"resources": ["all.yaml"], "configMapGenerator": [generator]});
    base.write("base/kustomization.yaml", kustomization.to_string())
        .commit("Change the base");
}

/// Starts the Application `web` on an overlay of `base`, and returns the overlay's commit.
async fn overlay(t: &Tenant, base: &Repo) -> Result<String> {
    let kustomization = json!({"resources": [format!("{}//base?ref=main", base.url())]});
    let commit = t
        .repo
        .write("web/kustomization.yaml", kustomization.to_string())
        .commit("Add an overlay");
    t.project("team", json!({"sourceRepos": [t.repo.url(), base.url()]}))
        .await?;
    t.app("web", without_self_heal()).await?;
    Ok(commit)
}

fn reader(tag: &str) -> Value {
    let mut api = deployment("api", tag);
    api["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "cfg"}}]);
    api
}

async fn map_in_use(t: &Tenant) -> Result<String> {
    Ok(t.get("Deployment", "api")
        .await?
        .text("/spec/template/spec/containers/0/envFrom/0/configMapRef/name")
        .into())
}

pub async fn refresh_hard(t: &Tenant) -> Result<()> {
    t.patch(
        "web",
        json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}}),
    )
    .await?;
    t.wait("web", |app| {
        app.annotation("argocd.argoproj.io/refresh").is_none()
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_replacement_is_applied_before_the_prune_and_a_removal_waits_for_a_person() -> Result<()>
{
    let mut t = Tenant::start().await?;
    let base = t.git.repo("base");
    publish(&base, "1", &[reader("1"), config_map("extra", "1")]);
    let commit = overlay(&t, &base).await?;
    t.wait_synced("web", &commit).await?;
    let old = map_in_use(&t).await?;
    publish(&base, "2", &[reader("1"), config_map("extra", "1")]);
    refresh_hard(&t).await?;
    t.cluster.wait_gone("ConfigMap", &t.namespace, &old).await?;
    assert_eq!(
        t.get("ConfigMap", &map_in_use(&t).await?)
            .await?
            .text("/data/key"),
        "2"
    );
    t.wait_synced("web", &commit).await?;

    publish(&base, "2", &[reader("1")]);
    t.engine.restart().await?;
    t.wait_condition(
        "web",
        "SyncHeldWarning",
        "fewer objects than before (2, down from 3)",
    )
    .await?;
    t.patch(
        "web",
        json!({"operation": {"sync": {"prune": true}, "initiatedBy": {"automated": true}}}),
    )
    .await?;
    t.wait_for("web", "/operation", Value::Null).await?;
    t.get("ConfigMap", "extra").await?;
    t.sync("web", json!({"prune": true})).await?;
    let app = t.wait_synced("web", &commit).await?;
    assert_eq!(
        (
            t.find("ConfigMap", "extra").await?,
            &app.0["status"]["conditions"]
        ),
        (None, &Value::Null)
    );
    Ok(())
}

#[tokio::test]
async fn a_sync_that_resumes_with_other_objects_prunes_nothing_that_is_in_use() -> Result<()> {
    let mut t = Tenant::start().await?;
    let base = t.git.repo("base");
    let objects = [
        reader("1"),
        wave(deployment("slow", "hang"), "1"),
        wave(config_map("z", "1"), "2"),
    ];
    publish(&base, "1", &objects);
    let commit = overlay(&t, &base).await?;
    t.wait_operation(
        "web",
        "Running",
        &format!("Deployment {}/slow", t.namespace),
    )
    .await?;
    let old = map_in_use(&t).await?;
    t.engine.terminate().await?;
    publish(&base, "2", &objects);
    t.engine.restart().await?;
    t.cluster
        .set_behaviour(&t.namespace, "slow", Behaviour::Work);
    t.cluster.wait_gone("ConfigMap", &t.namespace, &old).await?;
    assert_eq!(
        t.get("ConfigMap", &map_in_use(&t).await?)
            .await?
            .text("/data/key"),
        "2"
    );
    t.wait_synced("web", &commit).await.map(drop)
}
