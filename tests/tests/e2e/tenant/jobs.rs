//! Jobs that have a time to live and are not hooks.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Behaviour, Program},
    tenant::{Tenant, config_map, job},
};

use crate::tenant::{
    hooks::{no_retries, wave},
    writes,
};

fn expiring(name: &str, tag: &str, seconds: u32) -> Value {
    let mut job = job(name, tag);
    job["spec"]["ttlSecondsAfterFinished"] = json!(seconds);
    job
}

fn health<'a>(app: &'a Object, name: &str) -> &'a str {
    let resource = app
        .list("/status/resources")
        .iter()
        .find(|resource| resource["name"] == name);
    resource
        .and_then(|resource| resource["health"]["status"].as_str())
        .unwrap_or_default()
}

#[tokio::test]
async fn a_job_runs_once_for_each_manifest_and_leaves_its_result() -> Result<()> {
    let mut t = Tenant::start().await?;
    let audit = t.cluster.audit();
    let runs = |t: &Tenant| {
        let writes = audit.writes(t.access.user());
        let created = |name| {
            writes
                .iter()
                .filter(|it| it.name == name && it.code == 201 && !it.dry_run)
                .count()
        };
        ["quick", "lasting", "slow", "given"].map(created)
    };
    let manifests = |tag: &str| {
        let mut slow = expiring("slow", "hang", 0);
        slow["metadata"]["labels"] = json!({"version": tag});
        let last = wave(config_map("last", tag), "1");
        [
            expiring("quick", tag, 0),
            expiring("lasting", tag, 3600),
            slow,
            job("given", "hang"),
            last,
        ]
    };
    let commit = t.push("web", &manifests("1"));
    t.app("web", no_retries()).await?;
    t.wait("web", |app| {
        [health(app, "quick"), health(app, "lasting")] == ["Healthy"; 2]
    })
    .await?;
    t.cluster.wait_gone("Job", &t.namespace, "quick").await?;

    // A time to live counts even if Git does not declare it.
    let ttl = json!({"spec": {"ttlSecondsAfterFinished": 0}});
    t.cluster
        .manager("job-policy")
        .merge("Job", &t.namespace, "given", ttl)
        .await?;
    t.cluster
        .set_behaviour(&t.namespace, "given", Behaviour::Work);
    t.cluster.wait_gone("Job", &t.namespace, "given").await?;

    // Before its end, a deletion is drift.
    let first = t.get("Job", "slow").await?;
    t.cluster.delete("Job", &t.namespace, "slow").await?;
    t.cluster
        .wait("Job", &t.namespace, "slow", |job| {
            job.uid() != first.uid() && job.0["status"]["active"] == 1
        })
        .await?;
    t.refresh("web").await?;

    t.engine.kill();
    t.cluster
        .set_behaviour(&t.namespace, "slow", Behaviour::Work);
    t.cluster.wait_gone("Job", &t.namespace, "slow").await?;
    t.engine.restart().await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(runs(&t), [1, 1, 2, 1]);

    let rest = t.cluster.audit();
    t.engine.restart().await?;
    let app = t.refresh("web").await?;
    assert_eq!(
        ["quick", "slow"].map(|name| health(&app, name)),
        ["Healthy"; 2]
    );
    assert_eq!(t.sync("web", json!({})).await?.text("/phase"), "Succeeded");
    let diff = Program::tenant().access(&t.cluster.admin()).args([
        "app",
        "diff",
        "web",
        "--namespace",
        &t.home,
    ]);
    assert!(!diff.output().await.exits(0).stdout.contains("quick"));
    assert_eq!(writes(&t, &rest), [""; 0]);

    t.cluster
        .set_behaviour(&t.namespace, "quick", Behaviour::Fail);
    t.push("web", &manifests("2"));
    t.wait_operation("web", "Failed", "it is Degraded").await?;
    t.cluster.wait_gone("Job", &t.namespace, "quick").await?;
    t.engine.restart().await?;
    assert_eq!(health(&t.refresh("web").await?, "quick"), "Degraded");
    assert!(
        t.sync("web", json!({}))
            .await?
            .text("/message")
            .contains("it is Degraded")
    );
    assert_eq!(
        (
            runs(&t),
            t.get("ConfigMap", "last").await?.text("/data/key")
        ),
        ([2, 2, 3, 1], "1")
    );
    Ok(())
}
