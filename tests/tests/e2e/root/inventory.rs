//! The inventory stays true when a write conflicts, is refused or gets no answer.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{Call, Fault, Sandbox, eventually_eq, unique},
};

use crate::root::manifests::config_map;

async fn inventory(root: &Root<'_>) -> Result<Vec<Object>> {
    Ok(root
        .cluster
        .select("Secret", &root.home, "tandem.gitops/inventory")
        .await?)
}

/// Gives each Secret a version that the engine has not seen, as does a write whose answer it never
/// reads.
async fn touch_inventory(root: &Root<'_>) -> Result<()> {
    for secret in inventory(root).await? {
        let patch = json!({"metadata": {"annotations": {"example.com/backup": unique("run")}}});
        root.cluster
            .merge("Secret", &root.home, secret.name(), patch)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_conflict_brings_back_nothing_that_was_pruned_or_released() -> Result<()> {
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    root.sync(&[
        ("a.yaml", &config_map("a", "1")),
        ("b.yaml", &config_map("b", "1")),
    ])
    .await?;

    // A watch would tell the engine of the new version.
    proxy.mute_watches();
    touch_inventory(&root).await?;
    let audit = root.cluster.audit();
    let sync = root.sync(&[("b.yaml", "")]).await?;
    assert_eq!(sync.0["status"]["objects"], 2);
    let writes = audit.writes(root.access.user());
    let saves: Vec<_> = writes
        .iter()
        .filter(|write| write.resource == "secrets")
        .map(|write| write.code)
        .collect();
    // The removal is stored before anything is applied, and its outcome afterwards.
    assert_eq!(saves, [409, 200, 200]);
    assert_eq!(root.on_objects(writes), ["delete configmaps/b"]);

    proxy.expire_watches();
    touch_inventory(&root).await?;
    root.cluster
        .delete("RootSync", &root.home, &root.name)
        .await?;
    root.cluster
        .wait_gone("RootSync", &root.home, &root.name)
        .await?;
    assert_eq!(inventory(&root).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_secret_whose_deletion_fails_holds_up_no_sync_and_is_deleted_later() -> Result<()> {
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    let large = |name: &str| config_map(name, &"x".repeat(100_000));
    root.sync(&[("a.yaml", &large("a"))]).await?;
    root.sync(&[("b.yaml", &large("b"))]).await?;

    let deletes_a_secret = |call: &Call| call.verb == "delete" && call.resource == "secrets";
    proxy.always(Fault::Status(403), deletes_a_secret);
    root.sync(&[("b.yaml", "")]).await?;
    root.sync(&[("c.yaml", &config_map("c", "1"))]).await?;
    assert_eq!(inventory(&root).await?.len(), 2);
    proxy.heal();
    root.sync(&[("c.yaml", &config_map("c", "2"))]).await?;
    assert_eq!(inventory(&root).await?.len(), 1);

    let refused_before = proxy.injected().len();
    proxy.next(1, Fault::Status(403), deletes_a_secret);
    root.cluster
        .delete("RootSync", &root.home, &root.name)
        .await?;
    root.cluster
        .wait_gone("RootSync", &root.home, &root.name)
        .await?;
    assert_eq!(
        (proxy.injected().len(), inventory(&root).await?),
        (refused_before + 1, vec![])
    );
    Ok(())
}

#[tokio::test]
async fn a_pruned_object_is_not_put_back_when_the_answer_to_its_deletion_is_lost() -> Result<()> {
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    root.sync(&[
        ("a.yaml", &config_map("a", "1")),
        ("b.yaml", &config_map("b", "1")),
    ])
    .await?;
    let audit = root.cluster.audit();
    proxy.next(1, Fault::LoseAnswer, |call| {
        call.verb == "delete" && call.name == "b"
    });
    root.sync(&[("b.yaml", "")]).await?;
    assert_eq!(proxy.injected().len(), 1);
    assert_eq!(
        root.on_objects(audit.writes(root.access.user())),
        ["delete configmaps/b"]
    );

    // One whose deletion never arrived is guarded again once it is back in Git.
    proxy.always(Fault::Cut, |call| call.verb == "delete" && call.name == "a");
    root.push(&[("a.yaml", "")]);
    proxy.wait_injected(2).await?;
    root.sync(&[("a.yaml", &config_map("a", "1"))]).await?;
    root.cluster
        .merge(
            "ConfigMap",
            &root.ns,
            "a",
            json!({"data": {"key": "edited"}}),
        )
        .await?;
    root.event("DriftReverted", "ConfigMap $NS/a").await;
    Ok(())
}

#[tokio::test]
async fn the_inventory_of_a_root_sync_deleted_while_the_engine_was_down_is_removed() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.engine.terminate().await?;
    root.cluster
        .merge(
            "RootSync",
            &root.home,
            &root.name,
            json!({"metadata": {"finalizers": null}}),
        )
        .await?;
    root.cluster
        .delete("RootSync", &root.home, &root.name)
        .await?;
    assert_eq!(inventory(&root).await?.len(), 1);
    root.engine.restart().await?;
    eventually_eq("it is gone", 0, async || Ok(inventory(&root).await?.len())).await;
    assert!(
        !root
            .cluster
            .get("Namespace", "", &root.ns)
            .await?
            .is_terminating()
    );
    Ok(())
}
