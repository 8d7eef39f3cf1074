//! Taking a cluster over from Config Sync and Argo CD, and giving it back, by the commands in
//! `docs/guides/moving-in.md`.

mod predecessors;
mod release;

use std::collections::BTreeMap;

use anyhow::Result;
use predecessors::{Synced, plain, write};
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner, ownership::ENGINE_LABEL};
use tandem_tests::{
    manual::Reader,
    platform::{TENANT_NAMESPACE, start_when_deployed, wait_delivered},
    sandbox::{Engine, Program, Sandbox, eventually_eq, scratch},
};
use tempfile::TempDir;

struct Moved {
    reader: Reader,
    clone: TempDir,
    engines: [Engine; 2],
}

async fn move_in(cluster: &Sandbox, Synced { platform, shop }: &Synced) -> Result<Moved> {
    let url = platform.url();
    let clone = scratch("platform");
    Program::at("git")
        .args(["clone", &url])
        .arg(clone.path())
        .succeeds()
        .await;
    let variables = [
        ("PLATFORM_REPO", url.as_str()),
        ("IMAGE", "localhost/tandem:1"),
    ];
    let mut reader = Reader::open("guides/moving-in.md", &cluster.admin(), &variables);
    reader.follow("1. Stop both tools", clone.path()).await;
    reader
        .follow("2. Add Tandem to the repository", clone.path())
        .await;
    let (_, engines) = tokio::join!(
        reader.follow("3. Take over", clone.path()),
        start_when_deployed(cluster)
    );
    let engines = engines?;
    cluster
        .wait("Deployment", "shop", "web", |web| {
            web.label(ENGINE_LABEL).is_some()
        })
        .await?;
    wait_delivered(cluster, "shop", &shop.head()).await?;
    wait_delivered(cluster, "stall-one", &shop.head()).await?;
    cluster
        .wait_for(
            "ApplicationSet",
            TENANT_NAMESPACE,
            "stalls",
            "/status/resources/0/name",
            "stall-one",
        )
        .await?;
    Ok(Moved {
        reader,
        clone,
        engines,
    })
}

/// The identity and content of everything that the migration must not change.
async fn snapshot(cluster: &Sandbox) -> Result<BTreeMap<String, Value>> {
    let mut objects = Vec::new();
    for kind in [
        "Deployment",
        "ReplicaSet",
        "Pod",
        "Job",
        "Service",
        "Secret",
        "NetworkPolicy",
    ] {
        objects.extend(
            [
                cluster.list(kind, "shop").await?,
                cluster.list(kind, "agents").await?,
            ]
            .concat(),
        );
    }
    // The Pods of the fixture's first rollout may still be terminating.
    objects.retain(|object| object.kind() != "Pod" || !object.is_terminating());
    for kind in ["Application", "AppProject"] {
        objects.push(cluster.get(kind, TENANT_NAMESPACE, "shop").await?);
    }
    for (kind, name) in [("ApplicationSet", "stalls"), ("Application", "stall-one")] {
        objects.push(cluster.get(kind, TENANT_NAMESPACE, name).await?);
    }
    objects.push(cluster.get("ConfigMap", "shop", "stall").await?);
    let entry = |it: Object| {
        (
            it.id().to_string(),
            json!([it.uid(), it.is_terminating(), it.0["spec"], it.0["data"]]),
        )
    };
    Ok(objects.into_iter().map(entry).collect())
}

#[tokio::test]
async fn moving_in_and_back_deletes_nothing_restarts_no_pod_and_runs_no_hook() -> Result<()> {
    let cluster = Sandbox::private().await;
    let synced = predecessors::settle(&cluster).await?;
    let before = snapshot(&cluster).await?;
    let Moved {
        mut reader,
        clone,
        engines,
    } = move_in(&cluster, &synced).await?;
    assert_eq!(snapshot(&cluster).await?, before);
    assert_eq!(
        cluster
            .get("Deployment", "agents", "agent")
            .await?
            .label(ENGINE_LABEL),
        Some("root")
    );
    assert_eq!(
        cluster
            .get("Application", TENANT_NAMESPACE, "shop")
            .await?
            .0["status"]["history"][0]["id"],
        7
    );

    reader.follow("The way back", clone.path()).await;
    reader.finish();
    drop(engines);
    assert_eq!(snapshot(&cluster).await?, before);
    assert_eq!(
        Owner::of(&cluster.get("Deployment", "agents", "agent").await?),
        None
    );
    assert_eq!(
        Owner::of(&cluster.get("Deployment", "shop", "web").await?),
        Some(Owner::App("shop".into()))
    );
    let scale = [
        "-n",
        TENANT_NAMESPACE,
        "scale",
        "statefulset",
        "--all",
        "--replicas=1",
    ];
    cluster.admin().kubectl().args(scale).succeeds().await;
    cluster
        .wait_for(
            "Pod",
            TENANT_NAMESPACE,
            "argocd-application-controller-0",
            "/status/phase",
            "Running",
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_later_commit_removes_what_the_old_tools_applied_and_leaves_what_others_added()
-> Result<()> {
    let cluster = Sandbox::private().await;
    let synced = predecessors::settle(&cluster).await?;
    let _moved = move_in(&cluster, &synced).await?;
    for (repo, namespace, name) in [
        (&synced.shop, "shop", "web"),
        (&synced.platform, "agents", "agent"),
    ] {
        write(repo, &plain("Deployment", namespace, name));
        repo.commit("Drop the label, the probe and the sidecar");
        Program::root()
            .access(&cluster.admin())
            .arg("sync")
            .succeeds()
            .await;
        eventually_eq(
            "only the variable is left",
            json!([null, 1, null, [{"name": "BY_HAND"}]]),
            async || {
                let live = cluster.get("Deployment", namespace, name).await?;
                let containers = live.list("/spec/template/spec/containers");
                Ok(json!([
                    live.label("tier"),
                    containers.len(),
                    containers[0]["readinessProbe"],
                    containers[0]["env"]
                ]))
            },
        )
        .await;
    }
    synced
        .shop
        .remove("Service-web.yaml")
        .commit("Drop the Service");
    cluster.wait_gone("Service", "shop", "web").await
}
