//! Adopting objects, sharing a cluster with other RootSyncs, and releasing objects.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{root::Root, sandbox::Sandbox};

use crate::root::manifests::*;

#[tokio::test]
async fn adoption_keeps_what_an_object_had_except_on_a_policy_kind() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let hand = root.cluster.manager("kubectl-client-side-apply");
    let ns = &root.ns;
    let metadata = |name: &str| json!({"name": name, "namespace": ns, "labels": {"old": "1"}});
    let data = json!({"key": "hand", "old": "1", "shared": "1"});
    let before = hand
        .create(&Object(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata("a"),
            "data": data,
        })))
        .await?;
    let spec = json!({"podSelector": {}, "ingress": [{}]});
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata("deny-all"),
        "spec": spec,
    });
    hand.create(&Object(policy)).await?;

    root.sync(&[
        (
            "a.yaml",
            &config_map("a", "git").replace("{key:", "{shared: '1', key:"),
        ),
        ("p.yaml", DENY_ALL),
    ])
    .await?;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    let after = hand.get("ConfigMap", ns, "a").await?;
    assert_eq!((after.uid(), after.label("old")), (before.uid(), Some("1")));
    assert_eq!(after.0["data"], json!({"key": "git", "old": "1"}));
    let policy = hand.get("NetworkPolicy", ns, "deny-all").await?;
    assert_eq!(
        (policy.0["spec"].get("ingress"), policy.label("old")),
        (None, Some("1"))
    );

    hand.merge("ConfigMap", ns, "a", json!({"data": {"new": "1"}}))
        .await?;
    hand.wait_for(
        "ConfigMap",
        ns,
        "a",
        "/data",
        json!({"key": "git", "old": "1"}),
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn of_two_root_syncs_the_first_keeps_an_object_and_can_hand_it_over() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    root.sync(&[("a.yaml", &config_map("a", "first"))]).await?;
    let before = cluster.get("ConfigMap", ns, "a").await?;
    let second = root.git.repo("second");
    let commit = second
        .write(
            "a.yaml",
            root.fill(&(config_map("a", "second") + &config_map("b", "second"))),
        )
        .commit("Add");
    root.declare(&root.ns, &second).await?;
    let refused = |sync: &Object| {
        sync.text("/status/sync/errors/0/errorMessage")
            .contains(&format!("belongs to RootSync {}", root.name))
    };
    cluster
        .wait("RootSync", &root.home, &root.ns, refused)
        .await?;
    assert_eq!(
        cluster.get("ConfigMap", ns, "a").await?.resource_version(),
        before.resource_version()
    );
    assert_eq!(
        Owner::of(&cluster.get("ConfigMap", ns, "b").await?),
        Some(Owner::Root(root.ns.clone()))
    );

    root.sync(&[("a.yaml", "")]).await?;
    cluster
        .wait_for(
            "RootSync",
            &root.home,
            &root.ns,
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;
    let after = cluster.get("ConfigMap", ns, "a").await?;
    assert_eq!(
        (after.uid(), after.text("/data/key")),
        (before.uid(), "second")
    );
    Ok(())
}

#[tokio::test]
async fn an_object_on_its_way_to_another_root_sync_outlasts_a_restart_while_that_ones_git_is_down()
-> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    root.sync(&[(
        "a.yaml",
        &(config_map("a", "first") + &config_map("goes", "1")),
    )])
    .await?;
    let before = cluster.get("ConfigMap", &root.ns, "a").await?;
    let second = root.git.repo("second");
    let commit = second
        .write("a.yaml", root.fill(&config_map("a", "second")))
        .commit("Add");
    root.declare(&root.ns, &second).await?;
    cluster
        .wait("RootSync", &root.home, &root.ns, |sync| {
            !sync.list("/status/sync/errors").is_empty()
        })
        .await?;

    root.engine.terminate().await?;
    second.hang();
    root.push(&[("a.yaml", "")]);
    root.engine.restart().await?;
    root.mentions("waiting", "RootSync $NS may want it").await?;
    cluster.wait_gone("ConfigMap", &root.ns, "goes").await?;
    second.recover();
    cluster
        .wait_for(
            "RootSync",
            &root.home,
            &root.ns,
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;
    assert_eq!(
        cluster.get("ConfigMap", &root.ns, "a").await?.uid(),
        before.uid()
    );
    Ok(())
}

#[tokio::test]
async fn a_claim_that_one_commit_moves_between_root_syncs_is_kept_whichever_reads_it_first()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let data = claim("ReadWriteOnce", "1Gi", "");
    root.sync(&[("c.yaml", &data), ("a.yaml", &config_map("a", "1"))])
        .await?;
    let second = root.git.repo("second");
    let commit = second
        .write("b.yaml", root.fill(&config_map("b", "1")))
        .commit("Add");
    root.declare(&root.ns, &second).await?;
    cluster
        .wait_for(
            "RootSync",
            &root.home,
            &root.ns,
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;
    let before = cluster
        .get("PersistentVolumeClaim", &root.ns, "data")
        .await?;

    root.sync(&[("c.yaml", "")]).await?;
    root.mentions("heldDeletions", "it holds a volume").await?;
    second
        .write("c.yaml", root.fill(&data))
        .commit("Move the claim in");
    let has_moved = |it: &Object| Owner::of(it) == Some(Owner::Root(root.ns.clone()));
    let after = cluster
        .wait("PersistentVolumeClaim", &root.ns, "data", has_moved)
        .await?;
    assert!(after.uid() == before.uid() && !after.is_terminating());
    root.wait_for("/status/heldDeletions", Value::Null)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_neighbours_unreadable_inventory_does_not_hold_up_the_end_of_permissions() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let second = root.git.repo("second");
    let commit = second
        .write("a.yaml", root.fill(&config_map("theirs", "1")))
        .commit("Add");
    let inventories = async || {
        cluster
            .select("Secret", &root.home, "tandem.gitops/inventory")
            .await
    };
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, \
        metadata: {name: rights, namespace: $NS}}";
    root.sync(&[
        ("c.yaml", &claim("ReadWriteOnce", "1Gi", "")),
        ("r.yaml", role),
    ])
    .await?;
    let own = inventories().await?;
    root.declare(&root.ns, &second).await?;
    cluster
        .wait_for(
            "RootSync",
            &root.home,
            &root.ns,
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;
    let mut theirs = inventories().await?;
    theirs.retain(|shard| own.iter().all(|ours| ours.name() != shard.name()));

    root.engine.terminate().await?;
    cluster
        .merge(
            "Secret",
            &root.home,
            theirs[0].name(),
            json!({"data": {"inventory.json.gz": "AAAA"}}),
        )
        .await?;
    root.push(&[("c.yaml", ""), ("r.yaml", "")]);
    root.engine.restart().await?;
    cluster.wait_gone("Role", &root.ns, "rights").await?;
    root.mentions("heldDeletions", "it holds a volume")
        .await
        .map(drop)
}

#[tokio::test]
async fn directives_disable_detach_and_freeze_an_object() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let frozen = |value| {
        annotated(
            "frozen",
            value,
            "client.lifecycle.config.k8s.io/mutation: ignore",
        )
    };
    let detached = annotated(
        "detached",
        "1",
        "client.lifecycle.config.k8s.io/deletion: detach",
    );
    root.sync(&[(
        "a.yaml",
        &(frozen("1") + &detached + &config_map("disabled", "1")),
    )])
    .await?;

    cluster
        .merge(
            "ConfigMap",
            ns,
            "frozen",
            json!({"data": {"key": "hand"}, "metadata": {"labels": null}}),
        )
        .await?;
    let disabled = |name| annotated(name, "2", "configmanagement.gke.io/managed: disabled");
    let local = annotated("local", "2", "config.kubernetes.io/local-config: 'true'");
    root.sync(&[(
        "a.yaml",
        &(frozen("2") + &disabled("disabled") + &disabled("never") + &local),
    )])
    .await?;
    for name in ["detached", "disabled"] {
        let object = cluster.get("ConfigMap", ns, name).await?;
        assert_eq!(
            (
                object.text("/data/key"),
                Owner::of(&object),
                object.label("tandem.gitops/engine")
            ),
            ("1", None, None)
        );
    }
    assert!(
        cluster.find("ConfigMap", ns, "never").await?.is_none()
            && cluster.find("ConfigMap", ns, "local").await?.is_none()
    );
    let object = cluster
        .wait("ConfigMap", ns, "frozen", |it| {
            it.label("tandem.gitops/engine").is_some()
        })
        .await?;
    assert_eq!(object.text("/data/key"), "hand");
    Ok(())
}

#[tokio::test]
async fn an_object_that_someone_recreated_under_a_pruned_name_is_not_deleted() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    root.command(&["pause", "--for", "1h"]).await.exits(0);
    root.condition("Paused", "True").await?;
    let mut copy = root.cluster.get("ConfigMap", &root.ns, "a").await?;
    copy.metadata_mut().retain(|field, _| {
        ["name", "namespace", "labels", "annotations"].contains(&field.as_str())
    });
    copy.0["data"]["key"] = "hand".into();
    root.cluster.delete("ConfigMap", &root.ns, "a").await?;
    root.cluster.create(&copy).await?;

    let commit = root.push(&[("a.yaml", "")]);
    root.wait_for("/status/sync/commit", commit.as_str())
        .await?;
    root.command(&["resume"]).await.exits(0);
    root.mentions("heldDeletions", "not in its inventory")
        .await?;
    assert_eq!(
        root.cluster
            .get("ConfigMap", &root.ns, "a")
            .await?
            .text("/data/key"),
        "hand"
    );
    Ok(())
}

#[tokio::test]
async fn deleting_a_root_sync_orphans_unless_it_cascades_and_then_keeps_data() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    root.sync(&[("a.yaml", &config_map("a", "1"))]).await?;
    cluster.delete("RootSync", &root.home, &root.name).await?;
    cluster
        .wait_gone("RootSync", &root.home, &root.name)
        .await?;
    assert_eq!(Owner::of(&cluster.get("ConfigMap", ns, "a").await?), None);

    root.declare(&root.name, &root.repo).await?;
    root.synced(&root.repo.head()).await?;
    let foreground = json!({
        "metadata": {
            "annotations": {"configsync.gke.io/deletion-propagation-policy": "Foreground"},
        },
    });
    cluster
        .merge("RootSync", &root.home, &root.name, foreground)
        .await?;
    cluster.delete("RootSync", &root.home, &root.name).await?;
    cluster
        .wait_gone("RootSync", &root.home, &root.name)
        .await?;
    assert!(cluster.find("ConfigMap", ns, "a").await?.is_none());
    assert!(!cluster.get("Namespace", "", ns).await?.is_terminating());
    Ok(())
}
