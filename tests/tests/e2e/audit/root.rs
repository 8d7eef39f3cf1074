//! The root engine's records.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{Access, ApiError, Fault, Mock, Program, Reply, Sandbox, eventually, eventually_eq},
};

use super::{Expected, guard, history, is_refused, logged, records, use_sink, wait_delivered};

const PAUSED_UNTIL: &str = "tandem.gitops/paused-until";
const PAUSED_BY: &str = "tandem.gitops/paused-until.actor";
const APPLIED: &str = "CommitApplied Engine engine-root";

fn secret(value: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: a, namespace: $NS}}, \
         stringData: {{key: {value}}}}}"
    )
}

async fn run(root: &Root<'_>, user: &Access, line: &str) {
    let command = Program::root().access(user).args(line.split(' '));
    command.args(["-n", &root.home]).succeeds().await;
}

/// As `kubectl annotate` does.
async fn annotate(root: &Root<'_>, annotations: Value) -> Result<Object, ApiError> {
    let patch = json!({"metadata": {"annotations": annotations}});
    root.cluster
        .merge("RootSync", &root.home, &root.name, patch)
        .await
}

#[tokio::test]
async fn only_a_name_that_the_api_server_vouches_for_is_verified() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let (cluster, engines) = (root.cluster, &[&root.engine]);
    let ana = cluster.cluster_admin().await?;
    let by_ana = |action: &str| format!("{action} KubernetesUser {}", ana.user());
    let mut expected = Expected::default();

    // Without the guard, anyone could have written the name.
    run(&root, &ana, "pause --for 1h").await;
    expected
        .next(engines, &[APPLIED, &(by_ana("Paused") + " ?")])
        .await;

    let rootsyncs = "configsync.gke.io/v1beta1/namespaces/$NS/rootsyncs";
    guard(cluster, rootsyncs, &root.home, &root.name).await?;
    let paused = cluster.get("RootSync", &root.home, &root.name).await?;
    run(&root, &ana, "resume").await;
    expected.next(engines, &[&by_ana("Resumed")]).await;
    root.event("Resumed", &format!("by {}", ana.user())).await;

    // Someone else can neither repeat Ana's request with her name, nor be taken for her.
    let [until, name] = [PAUSED_UNTIL, PAUSED_BY].map(|key| paused.annotation(key));
    assert!(is_refused(
        &annotate(&root, json!({PAUSED_UNTIL: until, PAUSED_BY: name})).await
    ));
    annotate(&root, json!({PAUSED_UNTIL: until})).await?;
    expected.next(engines, &["Paused Unknown ?"]).await;
    // Nor can she put her name to their request.
    let late_name = json!({"metadata": {"annotations": {PAUSED_BY: name}}});
    let as_ana = ana.client();
    assert!(is_refused(
        &as_ana
            .merge("RootSync", &root.home, &root.name, late_name)
            .await
    ));
    annotate(&root, json!({PAUSED_UNTIL: null})).await?;
    expected.next(engines, &["Resumed Unknown ?"]).await;

    run(&root, &ana, "pause --for 3s").await;
    expected
        .next(engines, &[&by_ana("Paused"), "Resumed Engine engine-root"])
        .await;

    let commit = root.push(&[("namespace.yaml", "")]);
    let held = expected
        .next(engines, &[APPLIED, "DeletionHeld Engine engine-root"])
        .await;
    root.condition("DeletionsHeld", "True").await?;
    run(&root, &ana, &format!("approve {commit}")).await;
    let reapplied = "CommitReapplied Engine engine-root";
    let approved = expected
        .next(engines, &[&by_ana("DeletionApproved"), reapplied])
        .await;
    for field in ["approval", "objects", "revisions"] {
        assert_eq!(approved[0][field], held[1][field]);
    }
    assert_eq!(
        approved[1]["objects"],
        json!([{"kind": "Namespace", "name": root.ns, "change": "pruned"}])
    );
    root.event("DeletionApproved", ana.user()).await;

    let flags = format!("-n {} --actor {} --action paused", root.home, ana.user());
    let table = history(cluster, &flags).succeeds().await;
    let unverified = Vec::from_iter(table.lines().map(|line| line.contains("(unverified)")));
    assert_eq!(unverified, [false, true, false], "{table}");
    Ok(())
}

#[tokio::test]
async fn records_outlast_a_crash_an_outage_of_the_sink_or_history_and_their_rootsync() -> Result<()>
{
    let (proxy, mut root) = Root::start_behind_proxy(Sandbox::shared().await).await?;
    let (cluster, home) = (root.cluster, root.home.clone());
    let flags = format!("-n {home}");
    let sink = Mock::start();
    sink.answer(|_| Reply::status(503));
    use_sink(cluster, &home, &sink).await?;
    let mut expected = Expected::default();

    let commit = root.push(&[("a.yaml", &secret("from-git"))]);
    let applied = expected.next(&[&root.engine], &[APPLIED, APPLIED]).await;
    assert_eq!(
        [&applied[1]["revisions"], &applied[1]["objects"]],
        [
            &json!([{"source": root.repo.url(), "revision": commit}]),
            &json!([{"kind": "Secret", "namespace": root.ns, "name": "a", "change": "created"}])
        ]
    );

    // A history that cannot be written holds up neither the log nor the next commit.
    let engine_namespace = home.clone();
    proxy.always(Fault::Status(500), move |call| {
        call.resource == "configmaps" && call.namespace == engine_namespace && call.is_write()
    });
    let edit = json!({"stringData": {"key": "by-hand"}});
    let editor = cluster.manager("kubectl-edit");
    editor.merge("Secret", &root.ns, "a", edit).await?;
    let reverted = "DriftReverted FieldManager kubectl-edit ?";
    expected.next(&[&root.engine], &[reverted]).await;
    root.sync(&[("a.yaml", &secret("newer"))]).await?;
    expected.next(&[&root.engine], &[APPLIED]).await;
    proxy.heal();
    let all = logged(&root.engine);
    eventually_eq("all are stored", all.clone(), async || {
        Ok(records(cluster, &flags).await)
    })
    .await;
    let text = json!(all).to_string();
    for value in ["from-git", "by-hand", "ZnJvbS1naXQ", "YnktaGFuZA"] {
        assert!(!text.contains(value), "{text}");
    }

    // The next process repeats nothing, notices what it has missed, and carries on with the sink.
    sink.wait(1).await?;
    root.engine.kill();
    annotate(&root, json!({PAUSED_UNTIL: "2100-01-01T00:00:00Z"})).await?;
    let refused = sink.received().len();
    sink.answer(|_| Reply::status(204));
    root.engine.restart().await?;
    root.condition("Paused", "True").await?;
    expected.next(&[&root.engine], &["Paused Unknown ?"]).await;
    let all = logged(&root.engine);
    wait_delivered(&sink, refused, &all).await;
    eventually_eq("nothing is left to deliver", 0, async || {
        let undelivered = "tandem.gitops/audit=undelivered";
        Ok(cluster.select("ConfigMap", &home, undelivered).await?.len())
    })
    .await;

    cluster.delete("RootSync", &home, &root.name).await?;
    cluster.wait_gone("RootSync", &home, &root.name).await?;
    let with_deletion = eventually("its deletion is recorded and delivered", async || {
        let records = records(cluster, &flags).await;
        ensure!(records.len() > all.len(), "{records:?}");
        let undelivered = "tandem.gitops/audit=undelivered";
        ensure!(
            cluster
                .select("ConfigMap", &home, undelivered)
                .await?
                .is_empty()
        );
        Ok(records)
    })
    .await;
    assert_eq!(with_deletion[..all.len()], all);
    assert_eq!(with_deletion[all.len()]["action"], "SyncFinalized");
    let newest = format!("{flags} --name {} --since 1h --limit 2", root.name);
    assert_eq!(records(cluster, &newest).await, with_deletion[4..]);

    // Until a hundred more have been deleted.
    let histories = async || {
        cluster
            .select("ConfigMap", &home, "tandem.gitops/audit")
            .await
    };
    let oldest = histories().await?.remove(0);
    for number in 0..100 {
        let summary = "tandem.gitops/audit-summary";
        let mut later: Value =
            serde_json::from_str(oldest.annotation(summary).unwrap_or_default())?;
        later["newest"] = "2100-01-01T00:00:00Z".into();
        let mut copy = Object(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {
                "namespace": home,
                "name": format!("copy-{number}"),
                "labels": oldest.0["metadata"]["labels"],
            }}),
        );
        copy.set_annotation(summary, &later.to_string());
        cluster.create(&copy).await?;
    }
    root.engine.restart().await?;
    let other = root.git.repo("other");
    other.write("README.md", "Nothing yet").commit("Start");
    root.declare(&format!("{}-other", root.name), &other)
        .await?;
    cluster.wait_gone("ConfigMap", &home, oldest.name()).await?;
    assert_eq!(histories().await?.len(), 101);
    Ok(())
}
