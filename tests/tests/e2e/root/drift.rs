//! Changes made in the cluster and not in Git.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{
    root::Root,
    sandbox::{Fault, Sandbox},
};

use crate::root::manifests::*;

#[tokio::test]
async fn a_changed_deleted_or_unlabelled_object_is_repaired_with_one_write_and_an_event()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[(
        "a.yaml",
        &["changed", "deleted", "unlabelled", "unmarked"]
            .map(|it| config_map(it, "git"))
            .concat(),
    )])
    .await?;
    let hand = root.cluster.manager("kubectl-edit");
    let ns = &root.ns;
    let audit = root.cluster.audit();

    hand.merge("ConfigMap", ns, "changed", json!({"data": {"key": "hand"}}))
        .await?;
    let message = root.event("DriftReverted", "$NS/changed").await;
    assert_eq!(
        message,
        root.fill("ConfigMap $NS/changed: /data/key changed by kubectl-edit; reverted")
    );
    assert_eq!(
        root.on_objects(audit.work(root.access.user())),
        ["patch configmaps/changed"]
    );

    hand.delete("ConfigMap", ns, "deleted").await?;
    hand.merge(
        "ConfigMap",
        ns,
        "unlabelled",
        json!({"metadata": {"labels": null}}),
    )
    .await?;
    hand.merge(
        "ConfigMap",
        ns,
        "unmarked",
        json!({"metadata": {"annotations": null}}),
    )
    .await?;
    for name in ["changed", "deleted", "unlabelled", "unmarked"] {
        root.event("DriftReverted", &format!("$NS/{name}")).await;
        let object = hand.get("ConfigMap", ns, name).await?;
        assert_eq!(
            (
                object.text("/data/key"),
                object.label("tandem.gitops/engine")
            ),
            ("git", Some("root"))
        );
        assert_eq!(
            object.annotation("configmanagement.gke.io/managed"),
            Some("enabled")
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_rule_added_to_a_policy_is_removed_whatever_managed_fields_says() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let open = json!({"ingress": [{}]});
    for (index, (manager, patch)) in [
        ("kubectl-patch", json!({"spec": open})),
        ("kube-controller-manager", json!({"spec": open})),
        ("tandem-root", json!({"spec": open})),
        (
            "anyone",
            json!({"spec": open, "metadata": {"managedFields": [{}]}}),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("deny-{index}");
        root.sync(&[(
            &format!("{name}.yaml"),
            &DENY_ALL.replace("deny-all", &name),
        )])
        .await?;
        cluster
            .manager(manager)
            .merge("NetworkPolicy", ns, &name, patch)
            .await?;
        root.event("DriftReverted", &format!("{name}: /spec/ingress"))
            .await;
        assert_eq!(
            cluster.get("NetworkPolicy", ns, &name).await?.0["spec"].get("ingress"),
            None
        );
    }

    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged", "mesh": "on"});
    cluster
        .manager("operator")
        .merge("Namespace", "", ns, json!({"metadata": {"labels": labels}}))
        .await?;
    let namespace = cluster
        .wait("Namespace", "", ns, |it| {
            it.label("pod-security.kubernetes.io/enforce").is_none()
        })
        .await?;
    assert_eq!(namespace.label("mesh"), Some("on"));
    Ok(())
}

#[tokio::test]
async fn a_label_that_git_drops_from_a_policy_kind_is_removed() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let labelled = |labels: &str| {
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: $NS, labels: {labels}}}}}")
    };
    root.sync(&[("namespace.yaml", &labelled("{a: '1', b: '1'}"))])
        .await?;
    root.sync(&[("namespace.yaml", &labelled("{b: '2'}"))])
        .await?;
    let namespace = root.cluster.get("Namespace", "", &root.ns).await?;
    assert_eq!(
        (namespace.label("a"), namespace.label("b")),
        (None, Some("2"))
    );
    Ok(())
}

#[tokio::test]
async fn added_fields_and_overridden_defaults_are_removed() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let nightly = "---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: $NS}
spec:
  schedule: '0 0 29 2 *'
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
";
    root.sync(&[("a.yaml", &(deployment("web:1", "") + nightly))])
        .await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let template = cluster.get("Deployment", ns, "web").await?.0["spec"]["template"].take();

    cluster
        .manager("kubectl-patch")
        .merge("CronJob", ns, "nightly", json!({"spec": {"suspend": true}}))
        .await?;
    root.event(
        "DriftReverted",
        "nightly: /spec/suspend changed by kubectl-patch",
    )
    .await;
    assert_eq!(
        cluster.get("CronJob", ns, "nightly").await?.0["spec"]["suspend"],
        false
    );

    let add = |path: &str, value: Value| {
        json!({
            "op": "add",
            "path": format!("/spec/template/spec{path}"),
            "value": value,
        })
    };
    let env = add(
        "/containers/0/env",
        json!([{"name": "DEBUG", "value": "1"}]),
    );
    let sidecar = add("/containers/-", json!({"name": "shell", "image": "shell"}));
    let port = add("/containers/0/ports/-", json!({"containerPort": 22}));
    let blank = json!({"op": "replace", "path": "/metadata/managedFields", "value": [{}]});
    for patch in [
        json!([env, sidecar, port]),
        json!([add("/hostPID", true.into()), blank]),
        json!([env]),
    ] {
        cluster
            .manager("kubectl-edit")
            .json_patch("Deployment", ns, "web", patch)
            .await?;
        cluster
            .wait_for("Deployment", ns, "web", "/spec/template", template.clone())
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_loses_its_labels_and_a_controller_keeps_them_at_no_cost() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("a.yaml", &(config_map("a", "1") + &config_map("b", "1")))])
        .await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let audit = root.cluster.audit();
    let notes = json!({
        "metadata": {
            "labels": {"x": "1"},
            "annotations": {"x": "1"},
            "finalizers": ["example.com/x"],
        },
    });
    cluster
        .manager("operator")
        .merge("ConfigMap", ns, "a", notes.clone())
        .await?;
    cluster
        .manager("kubectl-label")
        .merge("ConfigMap", ns, "b", notes)
        .await?;
    root.event("DriftReverted", "$NS/b").await;

    let a = cluster.get("ConfigMap", ns, "a").await?;
    let b = cluster.get("ConfigMap", ns, "b").await?;
    assert_eq!(
        [
            a.label("x"),
            a.annotation("x"),
            b.label("x"),
            b.annotation("x")
        ],
        [Some("1"), Some("1"), None, None]
    );
    assert_eq!(b.list("/metadata/finalizers"), ["example.com/x"]);
    assert!(
        root.on_objects(audit.writes(root.access.user()))
            .iter()
            .all(|write| write.ends_with("/b"))
    );
    Ok(())
}

#[tokio::test]
async fn a_deleted_namespace_comes_back_with_its_contents() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("policy.yaml", DENY_ALL)]).await?;
    let old = root
        .cluster
        .get("NetworkPolicy", &root.ns, "deny-all")
        .await?;
    root.cluster.delete("Namespace", "", &root.ns).await?;
    root.cluster
        .wait("NetworkPolicy", &root.ns, "deny-all", |new| {
            new.uid() != old.uid()
        })
        .await?;
    root.condition("Stalled", "False").await?;
    Ok(())
}

#[tokio::test]
async fn drift_is_reverted_while_a_sync_hangs_and_after_a_watch_has_missed_it() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let (proxy, root) = Root::start_behind_proxy(cluster).await?;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    let change = async || {
        cluster
            .merge("ConfigMap", &root.ns, "a", json!({"data": {"key": "hand"}}))
            .await
    };
    let reverted = async || {
        cluster
            .wait_for("ConfigMap", &root.ns, "a", "/data/key", "git")
            .await
    };

    proxy.mute_watches();
    change().await?;
    proxy.expire_watches();
    reverted().await?;

    proxy.always(Fault::Hold, |call| call.name.starts_with("slow"));
    let commit = root.push(&[("slow.yaml", &config_maps("slow", 40))]);
    proxy.wait_injected(32).await?;
    change().await?;
    reverted().await?;
    assert_eq!(root.condition("Syncing", "True").await?, "Syncing");
    proxy.heal();
    root.synced(&commit).await?;
    Ok(())
}

#[tokio::test]
async fn a_request_to_sync_is_answered_only_once_known_drift_is_repaired() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let (proxy, root) = Root::start_behind_proxy(cluster).await?;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    proxy.always(Fault::Hold, |call| call.name == "a");
    cluster.delete("ConfigMap", &root.ns, "a").await?;
    proxy.wait_injected(1).await?;
    assert!(
        root.command(&["sync", "--timeout", "2s"])
            .await
            .exits(2)
            .stderr
            .contains("has not finished")
    );
    proxy.heal();
    root.command(&["sync"]).await.exits(0);
    assert_eq!(
        cluster
            .get("ConfigMap", &root.ns, "a")
            .await?
            .text("/data/key"),
        "git"
    );
    Ok(())
}
