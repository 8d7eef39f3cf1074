//! From a commit to the cluster, and what it costs.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    root::Root,
    sandbox::{Fault, Sandbox, eventually_eq},
};

use crate::root::manifests::*;

#[tokio::test]
async fn a_commit_is_applied_with_ownership_markers_and_reported_as_config_sync_does() -> Result<()>
{
    let root = Root::start(Sandbox::shared().await).await?;
    let text = format!(
        "{WIDGET}\n---{WIDGETS}---{DENY_ALL}{}",
        deployment("web:1", "")
    );
    let sync = root
        .sync(&[
            ("all.yaml", &text),
            ("README.md", "no manifest"),
            (".hidden/x.yaml", "{"),
        ])
        .await?;

    let commit = root.repo.head();
    for stage in ["source", "rendering", "sync"] {
        assert_eq!(sync.0["status"][stage]["commit"], commit);
        assert_eq!(
            sync.0["status"][stage]["gitStatus"]["repo"],
            root.repo.url()
        );
    }
    assert_eq!(sync.0["status"]["objects"], 5);
    assert_eq!(root.condition("Syncing", "False").await?, "Sync Completed");
    root.condition("Healthy", "True").await?;
    let widget = root
        .cluster
        .get(&root.fill("Widget.$NS.example.com"), &root.ns, "one")
        .await?;
    assert_eq!(
        widget.annotation("configmanagement.gke.io/managed"),
        Some("enabled")
    );
    assert_eq!(
        widget.annotation("configsync.gke.io/resource-id"),
        Some(&*root.fill("$NS.example.com_widget_$NS_one"))
    );
    assert!(!widget.0.to_string().contains(&commit));
    Ok(())
}

#[tokio::test]
async fn rest_costs_nothing_one_change_costs_one_write_and_a_restart_costs_none() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let others = format!(
        "{WIDGET}\n---{WIDGETS}---{DENY_ALL}{}{}",
        deployment("web:1", ""),
        config_maps("other", 5)
    );
    let audit = root.cluster.audit();
    root.sync(&[("others.yaml", &others), ("a.yaml", &config_map("a", "1"))])
        .await?;
    root.condition("Healthy", "True").await?;
    let user = root.access.user().to_owned();
    // Controllers annotate the Deployment and default the CRD, and neither is drift.
    assert_eq!(
        root.on_objects(audit.writes(&user)).len(),
        10,
        "{:#?}",
        root.on_objects(audit.writes(&user))
    );

    let audit = root.cluster.audit();
    root.sync(&[("a.yaml", &config_map("a", "2"))]).await?;
    root.event("Synced", &root.repo.head()).await;
    assert_eq!(root.on_objects(audit.writes(&user)), ["patch configmaps/a"]);
    // The commit's audit record is written beside its status.
    eventually_eq("the commit is recorded", true, async || {
        let history = root.command(&["history"]).await.stdout;
        Ok(history.contains(&root.repo.head()))
    })
    .await;

    let audit = root.cluster.audit();
    let polls = root.repo.polls();
    for tick in 0..20 {
        let status = json!({"status": {"tick": tick}});
        root.cluster
            .merge(
                &root.fill("Widget.$NS.example.com"),
                &root.ns,
                "one",
                status,
            )
            .await?;
    }
    eventually_eq("the repository is polled", true, async || {
        Ok(root.repo.polls() > polls + 4)
    })
    .await;
    assert_eq!(
        audit
            .work(&user)
            .iter()
            .map(|request| &request.uri)
            .collect::<Vec<_>>(),
        [""; 0]
    );

    root.engine.restart().await?;
    root.command(&["sync"]).await.exits(0);
    let writes = audit.writes(&user);
    assert!(
        writes.iter().all(|request| request.subresource == "status"),
        "{writes:#?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_broken_commit_changes_nothing_and_the_last_good_one_stays_enforced_across_a_restart()
-> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[
        ("a.yaml", &config_map("a", "good")),
        ("b.yaml", &config_map("b", "good")),
    ])
    .await?;
    let good = root.repo.head();
    let bare_number =
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\n  labels:\n    version: 1\n";
    let broken = root.push(&[
        ("a.yaml", &config_map("a", "bad")),
        ("b.yaml", &config_map("b", "good").replace("kind:", "kidn:")),
        ("c.yaml", bare_number),
    ]);
    let sync = root.mentions("source/errors", "c.yaml:6").await?;
    assert!(
        sync.text("/status/source/errors/0/errorMessage")
            .starts_with("b.yaml:")
    );
    assert_eq!(
        (
            sync.text("/status/source/commit"),
            sync.text("/status/lastSyncedCommit")
        ),
        (&*broken, &*good)
    );
    root.condition("Stalled", "True").await?;

    root.engine.kill();
    root.cluster.delete("ConfigMap", &root.ns, "b").await?;
    root.engine.restart().await?;
    root.cluster
        .wait_for("ConfigMap", &root.ns, "b", "/data/key", "good")
        .await?;
    assert_eq!(
        root.cluster
            .get("ConfigMap", &root.ns, "a")
            .await?
            .text("/data/key"),
        "good"
    );

    root.sync(&[("b.yaml", &config_map("b", "good")), ("c.yaml", "")])
        .await?;
    root.condition("Stalled", "False").await?;
    Ok(())
}

#[tokio::test]
async fn an_unreachable_repository_or_a_missing_folder_is_not_an_empty_one() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("a.yaml", &config_map("a", "1"))]).await?;
    root.repo.fail();
    root.condition("Stalled", "True").await?;
    root.cluster.delete("ConfigMap", &root.ns, "a").await?;
    root.cluster
        .wait_for("ConfigMap", &root.ns, "a", "/data/key", "1")
        .await?;

    root.repo.recover();
    root.configure(json!({"git": {"dir": "misspelt"}})).await?;
    let sync = root.mentions("source/errors", "misspelt").await?;
    assert_eq!(
        (
            &sync.0["status"]["objects"],
            sync.0["status"].get("heldDeletions")
        ),
        (&json!(2), None)
    );
    Ok(())
}

#[tokio::test]
async fn an_unsupported_field_stops_the_sync_and_a_harmless_one_is_named() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.configure(json!({
        "override": {"roleRefs": [{"kind": "Role", "name": "view"}], "gitSyncDepth": 1},
    }))
    .await?;
    assert!(
        root.condition("Stalled", "True")
            .await?
            .contains("spec.override.roleRefs")
    );
    let commit = root.push(&[("a.yaml", &config_map("a", "1"))]);
    root.command(&["sync"]).await.exits(1);
    assert!(
        root.cluster
            .find("ConfigMap", &root.ns, "a")
            .await?
            .is_none()
    );

    root.configure(json!({"override": {"roleRefs": null}}))
        .await?;
    root.synced(&commit).await?;
    assert!(
        root.condition("FieldsIgnored", "True")
            .await?
            .contains("spec.override.gitSyncDepth")
    );
    Ok(())
}

#[tokio::test]
async fn a_kustomization_is_built_and_its_failure_is_a_rendering_error() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let kustomization = "resources: [namespace.yaml, a.yaml]\nnameSuffix: -built\n";
    let sync = root
        .sync(&[
            ("kustomization.yaml", kustomization),
            ("a.yaml", &config_map("a", "1")),
        ])
        .await?;
    assert_eq!(
        sync.text("/status/rendering/message"),
        "Rendering succeeded"
    );

    root.push(&[("a.yaml", "")]);
    root.mentions("rendering/errors", "a.yaml").await?;
    root.cluster.get("ConfigMap", &root.ns, "a-built").await?;
    Ok(())
}

#[tokio::test]
async fn a_secrets_values_appear_in_no_output() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let secret = |more: &str| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: $NS}}, {more}}}")
    };
    root.sync(&[("s.yaml", &secret("stringData: {a: marker, b: marker}"))])
        .await?;
    root.sync(&[("s.yaml", &secret("stringData: {a: marker}"))])
        .await?;
    assert_eq!(
        root.cluster.get("Secret", &root.ns, "s").await?.0["data"],
        json!({"a": "bWFya2Vy"})
    );
    root.cluster
        .merge(
            "Secret",
            &root.ns,
            "s",
            json!({"stringData": {"a": "marker-2"}}),
        )
        .await?;
    let mut output = root.event("DriftReverted", "/data/a").await;

    root.push(&[("s.yaml", &secret("stringData: {a: marker, pin: 424242}"))]);
    output += &root.mentions("source/errors", "stringData.pin").await?.0["status"].to_string();
    root.push(&[("s.yaml", &secret("immutable: marker"))]);
    output += &root.mentions("sync/errors", "Secret $NS/s").await?.0["status"].to_string();
    output += &root.engine.log();
    assert!(
        ["marker", "bWFya2Vy", "424242"]
            .iter()
            .all(|value| !output.contains(value)),
        "{output}"
    );
    Ok(())
}

#[tokio::test]
async fn a_large_inventory_is_sharded_and_nothing_is_created_until_it_is_stored() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let (proxy, mut root) = Root::start_behind_proxy(cluster).await?;
    proxy.always(Fault::Status(500), |call| {
        call.resource == "secrets" && call.is_write()
    });
    // Random text does not compress, so together these are well past the limit for one object.
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || {
        std::iter::repeat_with(|| random.alphanumeric())
            .take(12_000)
            .collect::<String>()
    };
    let commit = root.push(&[(
        "many.yaml",
        &(0..150)
            .map(|index| config_map(&format!("c-{index}"), &noise()))
            .collect::<String>(),
    )]);
    root.mentions("sync/errors", "inventory").await?;
    let count = async || {
        cluster
            .select("ConfigMap", &root.ns, "tandem.gitops/engine")
            .await
            .map(|all| all.len())
    };
    assert_eq!(count().await?, 0);

    proxy.heal();
    let sync = root.synced(&commit).await?;
    assert_eq!(count().await?, 150);
    assert!(sync.0.to_string().len() < 10_000);
    let shards = cluster
        .select("Secret", &root.home, "tandem.gitops/inventory")
        .await?;
    assert!(
        shards.len() > 10
            && shards
                .iter()
                .all(|shard| shard.0.to_string().len() < 300_000)
    );

    root.engine.restart().await?;
    root.push(&[("many.yaml", "")]);
    root.wait_for("/status/heldDeletions/total", 150).await?;
    cluster.delete("RootSync", &root.home, &root.name).await?;
    cluster
        .wait_gone("RootSync", &root.home, &root.name)
        .await?;
    assert_eq!(
        cluster
            .select("Secret", &root.home, "tandem.gitops/inventory")
            .await?,
        []
    );
    Ok(())
}

#[tokio::test]
async fn an_object_created_just_before_a_crash_is_not_orphaned() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let (proxy, mut root) = Root::start_behind_proxy(cluster).await?;
    proxy.always(Fault::Hold, |call| call.name == "slow");
    root.push(&[(
        "a.yaml",
        &(config_map("quick", "1") + &config_map("slow", "1")),
    )]);
    cluster
        .wait_for("ConfigMap", &root.ns, "quick", "/data/key", "1")
        .await?;
    root.engine.kill();
    proxy.heal();

    let commit = root.push(&[("a.yaml", "")]);
    root.engine.restart().await?;
    root.synced(&commit).await?;
    assert_eq!(
        cluster
            .select("ConfigMap", &root.ns, "tandem.gitops/engine")
            .await?,
        []
    );
    Ok(())
}
