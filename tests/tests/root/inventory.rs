//! The stored inventory follows the engine's, whatever happens to a write of it.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    root::{Root, SYNC},
    sandbox::{Fault, Sandbox, eventually_eq, unique},
};

use crate::manifests::config_map;

async fn inventory(root: &Root<'_>) -> Result<Vec<Object>> {
    Ok(root.cluster.select("Secret", &root.home, "tandem.gitops/inventory").await?)
}

/// Gives each Secret a version that the engine has not seen, as does a write whose answer it never reads.
async fn touch_inventory(root: &Root<'_>) -> Result<()> {
    for secret in inventory(root).await? {
        let patch = json!({"metadata": {"annotations": {"example.com/backup": unique("run")}}});
        root.cluster.merge("Secret", &root.home, secret.name(), patch).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_conflict_brings_back_nothing_that_was_pruned_or_released() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("a.yaml", &config_map("a", "1")), ("b.yaml", &config_map("b", "1"))]).await?;

    touch_inventory(&root).await?;
    let audit = root.cluster.audit();
    let sync = root.sync(&[("b.yaml", "")]).await?;
    assert_eq!(sync.0["status"]["objects"], 2);
    let writes = audit.writes(root.access.user());
    let saves: Vec<_> = writes.iter().filter(|write| write.resource == "secrets").map(|write| write.code).collect();
    assert_eq!(saves, [409, 200]);
    assert_eq!(root.on_objects(writes), ["delete configmaps/b"]);

    touch_inventory(&root).await?;
    root.cluster.delete("RootSync", &root.home, SYNC).await?;
    root.cluster.wait_gone("RootSync", &root.home, SYNC).await?;
    assert_eq!(inventory(&root).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_secret_whose_deletion_fails_is_deleted_later() -> Result<()> {
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    let large = |name: &str| config_map(name, &"x".repeat(100_000));
    root.sync(&[("a.yaml", &large("a"))]).await?;
    root.sync(&[("b.yaml", &large("b"))]).await?;
    assert_eq!(inventory(&root).await?.len(), 2);

    let refuse_one_deletion = || {
        proxy.next(1, Fault::Status(403), |call| call.verb == "delete" && call.resource == "secrets");
    };
    refuse_one_deletion();
    root.sync(&[("b.yaml", "")]).await?;
    eventually_eq("the empty Secret is gone", 1, async || Ok(inventory(&root).await?.len())).await;

    refuse_one_deletion();
    root.cluster.delete("RootSync", &root.home, SYNC).await?;
    root.cluster.wait_gone("RootSync", &root.home, SYNC).await?;
    assert_eq!((proxy.injected().len(), inventory(&root).await?), (2, vec![]));
    Ok(())
}
