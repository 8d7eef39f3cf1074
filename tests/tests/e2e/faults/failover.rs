//! Two replicas of either engine: one works, and the other takes over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{Program, Sandbox},
    tenant::{config_map, shared_cluster},
};

use crate::faults::replica::{Replica, unserved_team};

/// Enough that a frozen leader, once resumed, finds many objects that it would revert.
const OBJECTS: usize = 20;

fn time(lease: &Object, field: &str) -> Result<Timestamp> {
    lease
        .text(&format!("/spec/{field}"))
        .parse()
        .context("the Lease lacks a time")
}

/// Freezes the leader, so that it resumes in a cluster that differs from the last commit that it
/// knows. `deliver` commits a value and waits until it is synced.
async fn fail_over(
    cluster: &Sandbox,
    (home, lease): (&str, &str),
    start: impl AsyncFn() -> Result<Replica>,
    deliver: impl AsyncFn(&str) -> Result<()>,
) -> Result<()> {
    let began = Instant::now();
    let mut first = start().await?;
    first.engine.wait_leading().await?;
    let mut second = start().await?;
    second.engine.wait_log("standing by").await?;
    deliver("1").await?;
    assert_eq!(second.writes_since(began), []);

    first.engine.freeze();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let last_renewal = time(&cluster.get("Lease", home, lease).await?, "renewTime")?;
    deliver("2").await?;
    let gap = time(&cluster.get("Lease", home, lease).await?, "acquireTime")?
        .duration_since(last_renewal);
    assert!(
        (SignedDuration::from_secs(12)..SignedDuration::from_secs(15)).contains(&gap),
        "{gap}"
    );

    let thawed = Instant::now();
    first.engine.thaw();
    first.engine.wait_log("stopped leading").await?;
    deliver("3").await?;
    assert_eq!(first.writes_since(thawed), []);

    assert_eq!(second.engine.terminate().await?, 0);
    deliver("4").await?;
    assert_ne!(first.writes_since(thawed), []);
    Ok(())
}

#[tokio::test]
async fn a_root_standby_takes_over_and_the_resumed_leader_writes_nothing() -> Result<()> {
    let cluster = shared_cluster().await?;
    let mut root = Root::idle(cluster, cluster.cluster_admin().await?).await?;
    root.engine.wait_leading().await?;
    root.engine.terminate().await?;
    root.declare(&root.name, &root.repo).await?;
    let start =
        async || Replica::start(Program::root(), &root.access, &["--namespace", &root.home]).await;
    let deliver = async |value: &str| {
        let object = |index| {
            let mut object = config_map(&format!("map-{index}"), value);
            object["metadata"]["namespace"] = json!(root.ns);
            format!("---\n{object}\n")
        };
        root.sync(&[("all.yaml", &(0..OBJECTS).map(object).collect::<String>())])
            .await?;
        cluster
            .wait_for("ConfigMap", &root.ns, "map-0", "/data/key", value)
            .await
            .map(drop)
    };
    fail_over(cluster, (&root.home, "engine-root"), start, deliver).await
}

#[tokio::test]
async fn a_tenant_standby_takes_over_and_the_resumed_leader_writes_nothing() -> Result<()> {
    let t = unserved_team().await?;
    t.app("web", json!({})).await?;
    let deliver = async |value: &str| {
        let objects: Vec<_> = (0..OBJECTS)
            .map(|index| config_map(&format!("map-{index}"), value))
            .collect();
        let commit = t.push("web", &objects);
        t.refresh("web").await?;
        t.wait_synced("web", &commit).await?;
        t.cluster
            .wait_for("ConfigMap", &t.namespace, "map-0", "/data/key", value)
            .await
            .map(drop)
    };
    fail_over(
        t.cluster,
        (&t.home, "engine-tenant"),
        async || Replica::beside(&t, &[]).await,
        deliver,
    )
    .await
}
