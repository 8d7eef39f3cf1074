//! Ways in which other GitOps tools have lost objects or got stuck, tried on the root engine.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{Fault, FaultProxy, Sandbox, eventually_eq},
};

const CRD: &str = "CustomResourceDefinition";
const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
const WIDGET: &str = "{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {name: one}}";

fn config_map(name: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: $NS}}}}\n"
    )
}

fn deletions(root: &Root, audit: &tandem_tests::sandbox::Audit) -> Vec<String> {
    root.on_objects(
        audit
            .writes(root.access.user())
            .into_iter()
            .filter(|write| write.verb == "delete")
            .collect(),
    )
}

/// The names of the held objects, except for those that Kubernetes puts in every Namespace.
fn held(sync: &Object) -> Vec<&str> {
    let names = sync
        .list("/status/heldDeletions/objects")
        .iter()
        .filter_map(|held| held["name"].as_str());
    names
        .filter(|name| !["default", "kube-root-ca.crt"].contains(name))
        .collect()
}

#[tokio::test]
async fn a_source_that_hangs_and_then_answers_with_nothing_deletes_nothing() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("crd.yaml", WIDGETS), ("one.yaml", WIDGET)])
        .await?;
    let audit = root.cluster.audit();
    let polls = root.repo.polls();
    root.repo.hang();
    root.engine.restart().await?;
    eventually_eq("the repository is polled", true, async || {
        Ok(root.repo.polls() > polls)
    })
    .await;
    root.repo.git(&["update-ref", "-d", "refs/heads/main"]);
    root.repo.recover();
    root.condition("Stalled", "True").await?;

    let sync = root
        .sync(&[("crd.yaml", ""), ("one.yaml", ""), ("namespace.yaml", "")])
        .await?;
    assert_eq!((held(&sync).len(), deletions(&root, &audit)), (3, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_tree_with_some_or_other_namespaces_holds_those_that_it_lacks() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let namespace = |letter| {
        format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: $NS-{letter}}}}}\n")
    };
    let audit = root.cluster.audit();
    for (letters, expected) in [
        ("abcd", ""),
        ("a", "bcd"),
        ("efgh", "abcd"),
        ("abcdefgh", ""),
    ] {
        let sync = root
            .sync(&[(
                "namespaces.yaml",
                &letters.chars().map(namespace).collect::<String>(),
            )])
            .await?;
        assert_eq!(
            held(&sync),
            Vec::from_iter(
                expected
                    .chars()
                    .map(|letter| format!("{}-{letter}", root.ns))
            )
        );
    }
    assert_eq!(deletions(&root, &audit), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_kustomization_that_builds_to_nothing_deletes_nothing() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[
        ("kustomization.yaml", "resources: [namespace.yaml, a.yaml]"),
        ("a.yaml", &config_map("a")),
    ])
    .await?;
    let audit = root.cluster.audit();
    let sync = root
        .sync(&[("kustomization.yaml", "resources: []")])
        .await?;
    assert_eq!(
        (held(&sync), deletions(&root, &audit)),
        (vec![root.ns.as_str(), "a"], vec![])
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_scoped_kind_that_drops_out_of_discovery_is_not_pruned() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let crd = root.fill("widgets.$NS.example.com");
    cluster.apply(&root.fill(WIDGETS)).await?;
    root.sync(&[("one.yaml", WIDGET), ("a.yaml", &config_map("a"))])
        .await?;
    let audit = cluster.audit();
    let serve =
        |served| json!([{"op": "replace", "path": "/spec/versions/0/served", "value": served}]);
    root.engine.kill();
    cluster.json_patch(CRD, "", &crd, serve(false)).await?;
    let commit = root.push(&[("a.yaml", "")]);
    root.engine.restart().await?;
    cluster.wait_gone("ConfigMap", &root.ns, "a").await?;
    root.mentions("sync/errors", "Widget").await?;

    cluster.json_patch(CRD, "", &crd, serve(true)).await?;
    root.synced(&commit).await?;
    assert_eq!(deletions(&root, &audit), ["delete configmaps/a"]);
    Ok(())
}

#[tokio::test]
async fn scalars_reach_the_cluster_as_they_do_from_kubectl() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let template = |name: &str| {
        format!(
            "apiVersion: v1
kind: PodTemplate
metadata: {{name: {name}, namespace: $NS}}
template:
  spec:
    hostPID: no
    enableServiceLinks: off
    automountServiceAccountToken: on
    volumes: [{{name: keys, secret: {{secretName: keys, defaultMode: 0744, optional: yes}}}}]
    containers: [&first {{name: a, image: app, args: ['no', 12:30]}}, {{<<: *first, name: b}}]
"
        )
    };
    root.sync(&[("a.yaml", &template("ours"))]).await?;
    root.cluster
        .admin()
        .kubectl()
        .args(["create", "-f", "-"])
        .stdin(root.fill(&template("theirs")))
        .succeeds()
        .await;
    let read = async |name| {
        root.cluster
            .get("PodTemplate", &root.ns, name)
            .await
            .map(|mut it| it.0["template"].take())
    };
    let ours = read("ours").await?;
    assert_eq!(ours["spec"]["volumes"][0]["secret"]["defaultMode"], 484);
    assert_eq!(ours, read("theirs").await?);
    Ok(())
}

#[tokio::test]
async fn a_newer_commit_supersedes_a_wait_for_health_and_a_write_that_keeps_failing() -> Result<()>
{
    let cluster = Sandbox::shared().await;
    let (proxy, root) = Root::start_behind_proxy(cluster).await?;
    proxy.always(Fault::Status(500), |call| {
        call.name == "cursed" && call.is_write()
    });
    let mut stuck = tandem_tests::tenant::deployment("web", "hang");
    stuck["metadata"]["namespace"] = json!(root.ns);
    let on_web =
        "annotations: {config.kubernetes.io/depends-on: apps/namespaces/$NS/Deployment/web}, name:";
    let after = config_map("after").replace(" {name:", &format!(" {{{on_web}"));
    root.push(&[
        ("web.yaml", &stuck.to_string()),
        ("maps.yaml", &(after + &config_map("cursed"))),
    ]);
    root.mentions("waiting", "Deployment $NS/web").await?;
    root.mentions("sync/errors", "cursed").await?;

    let sync = root.sync(&[("maps.yaml", &config_map("after"))]).await?;
    assert_eq!(sync.0["status"]["objects"], 3);
    cluster
        .get("ConfigMap", &root.ns, "after")
        .await
        .map(drop)
        .map_err(Into::into)
}

#[tokio::test]
async fn only_the_engines_own_objects_are_listed_and_page_by_page() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[(
        "s.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: $NS}}",
    )])
    .await?;
    let audit = root.cluster.audit();
    root.engine.restart().await?;
    root.sync(&[("a.yaml", &config_map("a"))]).await?;
    let mut reads = audit.requests(root.access.user());
    reads.retain(|read| {
        ["list", "watch"].contains(&read.verb.as_str()) && read.resource != "rootsyncs"
    });
    assert!(reads.iter().any(|read| read.resource == "secrets"));
    for read in reads {
        assert!(
            read.uri.contains("Selector=") && (read.verb == "watch" || read.uri.contains("limit=")),
            "{read:?}"
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn ten_thousand_objects_with_long_names_fit_the_inventory_and_the_status() -> Result<()> {
    let cluster = Sandbox::bare().await;
    let mut root = Root::start(&cluster).await?;
    let name = |index| format!("{}-{index}", "long".repeat(60));
    for batch in 0..10 {
        let maps: String = (batch * 1000..batch * 1000 + 1000)
            .map(|index| config_map(&name(index)))
            .collect();
        root.sync(&[(&format!("{batch}.yaml"), &maps)]).await?;
    }
    root.engine.restart().await?;
    for batch in 0..10 {
        root.repo.remove(&format!("{batch}.yaml"));
    }
    root.push(&[]);
    root.wait_for("/status/heldDeletions/total", 10_000).await?;
    let stored = [
        cluster.list("Secret", &root.home).await?,
        vec![cluster.get("RootSync", &root.home, &root.name).await?],
    ];
    assert!(
        stored
            .concat()
            .iter()
            .all(|object| object.0.to_string().len() < 300_000)
    );
    Ok(())
}

#[tokio::test]
async fn a_throttled_write_or_watch_waits_as_long_as_it_is_told_to() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let proxy = FaultProxy::start(&cluster.cluster_admin().await?).await?;
    let root = Root::idle(cluster, proxy.access().clone()).await?;
    let sent = ["patch", "watch"].map(|verb| {
        let times = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
        let record = times.clone();
        proxy.rule(move |call| {
            let mut times = Some(record.lock())
                .filter(|_| call.verb == verb && call.resource == "configmaps")?;
            times.push(std::time::Instant::now());
            (times.len() == 1).then_some(Fault::Throttle(2))
        });
        times
    });
    root.declare(&root.name, &root.repo).await?;
    root.sync(&[("a.yaml", &config_map("a"))]).await?;
    for times in sent {
        eventually_eq(
            "it is sent again",
            true,
            async || Ok(times.lock().len() > 1),
        )
        .await;
        let times = times.lock();
        assert!((times[1] - times[0]).as_secs() >= 2, "{times:?}");
    }
    Ok(())
}
