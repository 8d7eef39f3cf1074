//! Deletions that wait for a person.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::{Object, Owner, ownership::CASCADE};
use tandem_tests::{
    root::Root,
    sandbox::{Fault, Sandbox},
    tenant::{self, owned_by},
};

use crate::root::manifests::*;

const DELETABLE_NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, \
    metadata: {name: $NS, annotations: {tandem.gitops/deletion: allowed}}}";

fn approval(sync: &Object) -> &str {
    sync.text("/status/heldDeletions/approval")
}

fn held(sync: &Object) -> Vec<String> {
    let name = |held: &serde_json::Value| {
        format!(
            "{}/{}",
            held["kind"].as_str().unwrap(),
            held["name"].as_str().unwrap()
        )
    };
    sync.list("/status/heldDeletions/objects")
        .iter()
        .map(name)
        .collect()
}

#[tokio::test]
async fn a_namespace_and_its_contents_are_held_and_enforced_across_a_restart_until_approved()
-> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = root.ns.clone();
    let outside = |name, value| config_map(name, value).replace("$NS", &root.home);
    let reader = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, \
        metadata: {name: reader, namespace: $NS}}";
    root.sync(&[
        ("p.yaml", DENY_ALL),
        ("r.yaml", reader),
        ("o.yaml", &(outside("stays", "1") + &outside("goes", "1"))),
    ])
    .await?;

    let sync = root
        .sync(&[
            ("namespace.yaml", ""),
            ("p.yaml", ""),
            ("r.yaml", ""),
            ("o.yaml", &outside("stays", "2")),
        ])
        .await?;
    let commit = root.repo.head();
    let along = ["ConfigMap/kube-root-ca.crt", "ServiceAccount/default"];
    assert_eq!(
        held(&sync),
        [
            &format!("Namespace/{ns}"),
            "NetworkPolicy/deny-all",
            along[0],
            along[1]
        ]
    );
    assert_eq!(
        cluster
            .get("ConfigMap", &root.home, "stays")
            .await?
            .text("/data/key"),
        "2"
    );
    assert!(
        cluster
            .find("ConfigMap", &root.home, "goes")
            .await?
            .is_none()
            && cluster.find("Role", &ns, "reader").await?.is_none()
    );

    root.engine.restart().await?;
    cluster.delete("NetworkPolicy", &ns, "deny-all").await?;
    root.event("DriftReverted", "deny-all: deleted").await;
    let has_new_policy =
        |now: &Object| held(now) == held(&sync) && approval(now) != approval(&sync);
    cluster
        .wait("RootSync", &root.home, &root.name, has_new_policy)
        .await?;
    let status = root.command(&["status"]).await.exits(1).stdout;
    assert!(
        status.contains(&format!("engine-root approve {commit}")),
        "{status}"
    );
    assert!(
        root.command(&["approve", "0000000"])
            .await
            .exits(2)
            .stderr
            .contains(&commit)
    );
    assert!(!cluster.get("Namespace", "", &ns).await?.is_terminating());

    root.command(&["approve", &commit[..7]]).await.exits(0);
    root.mentions("terminating", &ns).await?;
    cluster.wait_gone("Namespace", "", &ns).await?;
    root.wait_for("/status/objects", 1).await?;
    root.wait_for("/metadata/annotations/tandem.gitops~1approved", json!(null))
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_mass_deletion_stays_held_through_later_commits_and_an_approval_covers_only_its_own()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let count = async || {
        root.cluster
            .select("ConfigMap", &root.ns, "tandem.gitops/engine")
            .await
            .map(|all| all.len())
    };
    root.sync(&[
        ("old.yaml", &config_maps("old", 12)),
        ("one.yaml", &config_map("one", "1")),
    ])
    .await?;
    let sync = root
        .sync(&[("old.yaml", ""), ("new.yaml", &config_maps("new", 50))])
        .await?;
    assert_eq!(
        sync.text("/status/heldDeletions/objects/0/message"),
        "the commit removes 12 of 14 objects"
    );

    let sync = root.sync(&[("one.yaml", "")]).await?;
    assert_eq!((held(&sync).len(), count().await?), (12, 62));
    let annotations =
        json!({"metadata": {"annotations": {"tandem.gitops/approved": "0123456789ab"}}});
    root.cluster
        .merge("RootSync", &root.home, &root.name, annotations)
        .await?;
    root.wait_for("/metadata/annotations/tandem.gitops~1approved", json!(null))
        .await?;
    assert_eq!(count().await?, 62);

    let sync = root.sync(&[("old.yaml", &config_maps("old", 2))]).await?;
    assert_eq!(held(&sync).len(), 10);
    root.command(&["approve", &root.repo.head()]).await.exits(0);
    root.wait_for("/status/objects", 53).await?;
    assert_eq!(count().await?, 52);
    Ok(())
}

#[tokio::test]
async fn an_empty_commit_deletes_nothing() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let elsewhere = config_map("a", "1").replace("$NS", &root.home);
    root.sync(&[("a.yaml", &elsewhere)]).await?;
    let sync = root
        .sync(&[
            ("a.yaml", ""),
            ("namespace.yaml", ""),
            ("README.md", "moved"),
        ])
        .await?;
    assert_eq!(
        held(&sync)[..2],
        [root.fill("Namespace/$NS"), "ConfigMap/a".into()]
    );
    root.event("DeletionsHeld", "would be deleted").await;
    Ok(())
}

#[tokio::test]
async fn the_engines_own_objects_and_a_namespace_in_use_are_never_deleted() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let home = &root.home;
    let protected = format!(
        "{{apiVersion: v1, kind: Namespace, metadata: {{name: {home}, \
         annotations: {{tandem.gitops/deletion: allowed}}}}}}
---
{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: engine-root, namespace: {home}}}}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {{name: $NS}},
  roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}},
  subjects: [{{kind: ServiceAccount, name: engine-root, namespace: {home}}}]}}"
    );
    root.sync(&[
        ("protected.yaml", &protected),
        ("a.yaml", &config_map("a", "1")),
    ])
    .await?;
    root.push(&[(
        "protected.yaml",
        &protected.replace("name: view", "name: edit"),
    )]);
    root.mentions("sync/errors", "the engine needs this object")
        .await?;

    root.sync(&[("protected.yaml", ""), ("namespace.yaml", "")])
        .await?;
    root.wait_for("/status/objects", 1).await?;
    for (kind, namespace, name) in [
        ("Namespace", "", home.as_str()),
        ("Namespace", "", &root.ns),
        ("ServiceAccount", home, "engine-root"),
        ("ClusterRoleBinding", "", &root.ns),
    ] {
        let object = cluster.get(kind, namespace, name).await?;
        assert!(
            !object.is_terminating() && Owner::of(&object).is_none(),
            "{object:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_misspelt_group_or_kind_deletes_nothing() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[
        ("p.yaml", DENY_ALL),
        ("a.yaml", &config_map("a", "1")),
        ("b.yaml", &config_map("b", "1")),
    ])
    .await?;
    let lower = config_map("a", "1").replace("ConfigMap", "configmap");
    root.push(&[
        ("p.yaml", &DENY_ALL.replace("k8s.io", "k8s.oi")),
        ("a.yaml", &lower),
        ("b.yaml", ""),
    ]);
    root.mentions("sync/errors", "k8s.oi").await?;
    root.cluster.wait_gone("ConfigMap", &root.ns, "b").await?;
    root.cluster.get("ConfigMap", &root.ns, "a").await?;
    root.cluster
        .get("NetworkPolicy", &root.ns, "deny-all")
        .await?;
    Ok(())
}

#[tokio::test]
async fn what_an_operator_has_made_is_held_with_its_resource_and_an_approval_covers_nothing_newer()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    root.sync(&[("crd.yaml", WIDGETS), ("w.yaml", WIDGET)])
        .await?;
    let kind = root.fill("Widget.$NS.example.com");
    let widget = cluster.get(&kind, &root.ns, "one").await?;
    tenant::provision(cluster, &widget, "first").await?;

    let sync = root.sync(&[("w.yaml", "")]).await?;
    assert_eq!(held(&sync), ["PersistentVolumeClaim/first", "Widget/one"]);
    tenant::provision(cluster, &widget, "second").await?;
    let approval = format!("{}/{}", root.repo.head(), approval(&sync));
    let answer = root.command(&["approve", &approval]).await.exits(1).stdout;
    assert!(
        answer.contains("held again") && answer.contains("second"),
        "{answer}"
    );
    root.wait_for("/metadata/annotations/tandem.gitops~1approved", json!(null))
        .await?;
    assert_eq!(
        cluster.get(&kind, &root.ns, "one").await?.uid(),
        widget.uid()
    );

    root.command(&["approve", &approval]).await.exits(2);
    root.command(&["approve", &root.repo.head()]).await.exits(0);
    cluster.wait_gone(&kind, &root.ns, "one").await
}

#[tokio::test]
async fn a_crd_too_large_to_store_keeps_objects_that_leave_git_while_root_is_down() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let large = WIDGETS.replace(
        "{type: object,",
        &format!("{{description: {}, type: object,", "x".repeat(900_000)),
    );
    root.sync(&[("crd.yaml", &large), ("w.yaml", WIDGET)])
        .await?;
    root.engine.terminate().await?;
    let commit = root.push(&[("crd.yaml", ""), ("w.yaml", "")]);
    root.engine.restart().await?;
    let definition = root.fill("CustomResourceDefinition/widgets.$NS.example.com");
    assert_eq!(
        held(&root.synced(&commit).await?),
        [&definition, "Widget/one"]
    );
    Ok(root
        .cluster
        .get(&root.fill("Widget.$NS.example.com"), &root.ns, "one")
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_namespace_stays_for_an_object_that_an_earlier_commit_detached() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let detached = annotated(
        "kept",
        "1",
        "client.lifecycle.config.k8s.io/deletion: detach",
    );
    let elsewhere = config_map("a", "1").replace("$NS", &root.home);
    root.sync(&[
        ("namespace.yaml", DELETABLE_NAMESPACE),
        ("k.yaml", &detached),
        ("a.yaml", &elsewhere),
    ])
    .await?;
    root.sync(&[("k.yaml", "")]).await?;
    assert_eq!(held(&root.sync(&[("namespace.yaml", "")]).await?), [""; 0]);
    let namespace = root.cluster.get("Namespace", "", &root.ns).await?;
    assert!(
        !namespace.is_terminating() && Owner::of(&namespace).is_none(),
        "{namespace:?}"
    );
    Ok(())
}

#[tokio::test]
async fn nothing_is_deleted_while_its_dependants_cannot_be_read_or_the_list_of_kinds_is_malformed()
-> Result<()> {
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    root.sync(&[
        ("crd.yaml", WIDGETS),
        ("w.yaml", WIDGET),
        ("a.yaml", &config_map("a", "1")),
    ])
    .await?;
    proxy.always(Fault::Status(500), |call| {
        call.resource == "persistentvolumeclaims"
    });
    root.push(&[("w.yaml", ""), ("a.yaml", "")]);
    root.mentions("sync/errors", "Widget").await?;

    let kinds = async |lines: &str| {
        let metadata = json!({"namespace": root.home, "name": "tandem-data-kinds"});
        let data = json!({"kinds": root.fill(lines)});
        let settings =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        root.cluster.apply_object(&Object(settings)).await
    };
    kinds("- Widget").await?;
    root.mentions("sync/errors", "line 1 of the ConfigMap tandem-data-kinds")
        .await?;
    proxy.heal();
    root.cluster.get("ConfigMap", &root.ns, "a").await?;
    kinds("Widget.$NS.example.com").await?;
    root.cluster.wait_gone("ConfigMap", &root.ns, "a").await?;
    assert_eq!(
        held(
            &root
                .mentions("heldDeletions", "a kind that holds data")
                .await?
        ),
        ["Widget/one"]
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_another_rootsync_uses_stays_and_its_policies_and_the_engine_are_held()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let engine = deployment("tandem:1", "replicas: 0").replace(
        "name: web, namespace: $NS",
        &format!("name: engine-root, namespace: {}", root.home),
    );
    let elsewhere = config_map("a", "1").replace("$NS", &root.home);
    root.sync(&[
        ("p.yaml", DENY_ALL),
        ("e.yaml", &engine),
        ("a.yaml", &elsewhere),
    ])
    .await?;
    let other = root.git.repo("other");
    let commit = other
        .write("b.yaml", root.fill(&config_map("b", "1")))
        .commit("Move in");
    root.declare(&root.ns, &other).await?;
    root.cluster
        .wait_for(
            "RootSync",
            &root.home,
            &root.ns,
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;

    let sync = root
        .sync(&[("namespace.yaml", ""), ("p.yaml", ""), ("e.yaml", "")])
        .await?;
    assert_eq!(
        held(&sync),
        ["Deployment/engine-root", "NetworkPolicy/deny-all"]
    );
    let namespace = root.cluster.get("Namespace", "", &root.ns).await?;
    assert!(
        !namespace.is_terminating() && Owner::of(&namespace).is_none(),
        "{namespace:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_cascading_root_sync_leaves_the_namespace_of_a_claim() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[
        ("namespace.yaml", DELETABLE_NAMESPACE),
        (
            "a.yaml",
            &(claim("ReadWriteOnce", "1Gi", "") + &config_map("a", "1")),
        ),
    ])
    .await?;
    let policy = json!({
        "metadata": {
            "annotations": {"configsync.gke.io/deletion-propagation-policy": "Foreground"},
        },
    });
    root.cluster
        .merge("RootSync", &root.home, &root.name, policy)
        .await?;
    root.cluster
        .delete("RootSync", &root.home, &root.name)
        .await?;
    root.cluster
        .wait_gone("RootSync", &root.home, &root.name)
        .await?;
    assert_eq!(root.cluster.find("ConfigMap", &root.ns, "a").await?, None);
    assert!(
        !root
            .cluster
            .get("PersistentVolumeClaim", &root.ns, "data")
            .await?
            .is_terminating()
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_stays_for_a_detached_object_even_if_releasing_it_fails_at_first() -> Result<()>
{
    let (proxy, root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    let detached = annotated(
        "kept",
        "1",
        "client.lifecycle.config.k8s.io/deletion: detach",
    );
    let elsewhere = config_map("a", "1").replace("$NS", &root.home);
    root.sync(&[
        ("namespace.yaml", DELETABLE_NAMESPACE),
        ("k.yaml", &detached),
        ("a.yaml", &elsewhere),
    ])
    .await?;
    proxy.next(1, Fault::Status(500), |call| {
        call.is_write() && call.resource == "namespaces"
    });
    root.push(&[("namespace.yaml", ""), ("k.yaml", "")]);
    root.wait_for("/status/objects", 1).await?;
    assert!(
        proxy.injected().len() == 1
            && !root
                .cluster
                .get("Namespace", "", &root.ns)
                .await?
                .is_terminating()
    );
    Ok(())
}

fn application(finalizers: &str) -> String {
    format!(
        "{{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {{name: db, namespace: \
         $HOME, finalizers: [{finalizers}]}}, spec: {{project: shop, destination: {{name: \
         in-cluster}}}}}}"
    )
}

#[tokio::test]
async fn an_adopted_application_loses_its_cascade_when_git_drops_that() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    tenant::shared_cluster().await?;
    let app = |finalizers: &str| application(finalizers).replace("$HOME", &root.home);
    root.cluster
        .manager("configsync.gke.io")
        .apply(&app(&format!("{CASCADE}, example.com/other")))
        .await?;
    let finalizers = async || {
        root.cluster
            .get("Application", &root.home, "db")
            .await
            .map(|it| it.0["metadata"]["finalizers"].clone())
    };
    root.sync(&[("app.yaml", &app(CASCADE))]).await?;
    assert_eq!(finalizers().await?, json!([CASCADE, "example.com/other"]));
    root.sync(&[("app.yaml", &app(""))]).await?;
    assert_eq!(finalizers().await?, json!(["example.com/other"]));
    Ok(())
}

#[tokio::test]
async fn an_object_is_recreated_under_a_full_quota_only_if_the_new_one_fits() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: $NS}, \
        spec: {hard: {requests.storage: 1Gi}}}";
    let opt_in = "tandem.gitops/recreate: enabled, tandem.gitops/deletion: allowed";
    root.cluster
        .apply(&root.fill(&claim("ReadWriteOnce", "1Gi", "")))
        .await?;
    root.sync(&[("q.yaml", quota)]).await?;
    root.cluster
        .wait_for(
            "ResourceQuota",
            &root.ns,
            "q",
            "/status/used/requests.storage",
            "1Gi",
        )
        .await?;
    let live = async || {
        root.cluster
            .get("PersistentVolumeClaim", &root.ns, "data")
            .await
    };
    let first = live().await?;

    // The first time, the claim has yet to be adopted.
    for refusal in ["Git has never managed it", "exceeded quota"] {
        root.push(&[("c.yaml", &claim("ReadWriteMany", "2Gi", opt_in))]);
        root.mentions("sync/errors", refusal).await?;
        assert!(live().await?.uid() == first.uid() && !live().await?.is_terminating());
        root.sync(&[("c.yaml", &claim("ReadWriteOnce", "1Gi", opt_in))])
            .await?;
    }
    root.repo
        .write("c.yaml", root.fill(&claim("ReadWriteMany", "1Gi", opt_in)));
    let diff = root
        .command(&["diff", &root.repo.path().to_string_lossy()])
        .await
        .exits(1)
        .stdout;
    assert!(diff.contains("it is deleted and created again"), "{diff}");
    root.sync(&[]).await?;
    assert_ne!(live().await?.uid(), first.uid());
    assert_eq!(root.events("DriftReverted").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn whatever_owns_a_crd_a_listed_kind_or_a_crossplane_resource_is_held_with_its_dependants()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let role =
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}}";
    let buckets = WIDGETS
        .replace("kind: Widget,", "kind: Bucket, categories: [managed],")
        .replace("widgets", "buckets");
    let ledgers = WIDGETS
        .replace("Widget", "Ledger")
        .replace("widgets", "ledgers")
        .replace("example.com", "aiven.io");
    let maps = config_map("bucket", "1") + &config_map("ledger", "1") + &config_map("nothing", "1");
    root.sync(&[
        ("b.yaml", &buckets),
        ("l.yaml", &ledgers),
        ("role.yaml", role),
        ("maps.yaml", &maps),
    ])
    .await?;

    for (kind, group) in [("Bucket", "example.com"), ("Ledger", "aiven.io")] {
        let name = kind.to_lowercase();
        let finalizers =
            Vec::from_iter((kind == "Bucket").then_some("finalizer.managedresource.crossplane.io"));
        let metadata = json!({"namespace": ns, "name": name, "finalizers": finalizers});
        let object =
            json!({"apiVersion": format!("{ns}.{group}/v1"), "kind": kind, "metadata": metadata});
        cluster
            .create(&owned_by(
                &cluster.get("ConfigMap", ns, &name).await?,
                object,
            ))
            .await?;
    }
    let definition = root.fill("widgets.$NS.example.com");
    cluster
        .apply(&root.fill(&format!("{WIDGETS}\n---\n{WIDGET}")))
        .await?;
    let owned = owned_by(&cluster.get("ClusterRole", "", ns).await?, json!({}));
    cluster
        .merge("CustomResourceDefinition", "", &definition, owned.0)
        .await?;
    tenant::provision(
        cluster,
        &cluster
            .get(&root.fill("Widget.$NS.example.com"), ns, "one")
            .await?,
        "data",
    )
    .await?;

    let mut held = held(&root.sync(&[("role.yaml", ""), ("maps.yaml", "")]).await?);
    held.sort();
    let expected = "Bucket/bucket ClusterRole/$NS ConfigMap/bucket ConfigMap/ledger \
     CustomResourceDefinition/widgets.$NS.example.com Ledger/ledger PersistentVolumeClaim/data \
     Widget/one";
    assert_eq!(held.join(" "), root.fill(expected));
    cluster.wait_gone("ConfigMap", ns, "nothing").await
}

#[tokio::test]
async fn an_approval_given_during_a_pause_ends_with_the_hold() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let data = claim("ReadWriteOnce", "1Gi", "");
    root.sync(&[("data.yaml", &data)]).await?;
    root.sync(&[("data.yaml", "")]).await?;
    root.command(&["pause", "--for", "1h"]).await.exits(0);
    root.command(&["approve", &root.repo.head()]).await.exits(0);
    root.wait_for("/status/sync/commit", root.push(&[("data.yaml", &data)]))
        .await?;
    root.push(&[("data.yaml", "")]);
    root.mentions("heldDeletions", "data").await?;
    root.command(&["resume"]).await.exits(0);
    assert_eq!(
        held(&root.synced(&root.repo.head()).await?),
        ["PersistentVolumeClaim/data"]
    );
    Ok(())
}

#[tokio::test]
async fn a_cascading_root_sync_leaves_the_engines_that_its_deletion_needs() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let home = &root.home;
    tenant::shared_cluster().await?;
    let engine = |name: &str| {
        deployment("tandem:1", "replicas: 0").replace(
            "name: web, namespace: $NS",
            &format!("name: {name}, namespace: {home}"),
        )
    };
    let team = format!(
        "{{apiVersion: argoproj.io/v1alpha1, kind: AppProject, \
         metadata: {{name: team, namespace: $NS}}, spec: {{}}}}
---
{{apiVersion: argoproj.io/v1alpha1, kind: Application, spec: {{project: team, destination: {{}}}},
  metadata: {{name: web, namespace: $NS, finalizers: [{CASCADE}],
    annotations: {{config.kubernetes.io/depends-on: \
        argoproj.io/namespaces/$NS/AppProject/team}}}}}}"
    );
    root.sync(&[
        (
            "engines.yaml",
            &(engine("engine-root") + &engine("engine-tenant")),
        ),
        ("team.yaml", &team),
    ])
    .await?;
    let policy = json!({
        "metadata": {
            "annotations": {"configsync.gke.io/deletion-propagation-policy": "Foreground"},
        },
    });
    cluster.merge("RootSync", home, &root.name, policy).await?;
    cluster.delete("RootSync", home, &root.name).await?;
    root.mentions("waiting", "engine-tenant").await?;
    cluster.get("Deployment", home, "engine-tenant").await?;

    cluster
        .merge(
            "Application",
            &root.ns,
            "web",
            json!({"metadata": {"finalizers": null}}),
        )
        .await?;
    cluster.wait_gone("RootSync", home, &root.name).await?;
    assert_eq!(
        cluster.find("Deployment", home, "engine-tenant").await?,
        None
    );
    assert_eq!(
        Owner::of(&cluster.get("Deployment", home, "engine-root").await?),
        None
    );
    Ok(())
}
