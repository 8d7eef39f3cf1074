//! `uninstall`: removes the root engine, and leaves what it managed running.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use tandem_manifest::Object;
use tandem_service::cli::{Connection, Outcome, print_line, print_note};
use tandem_source::git::Auth;
use tandem_sync::{Cluster, Propagation};
use tokio::time::{Instant, sleep};

use super::{
    WRITTEN_BY_BOOTSTRAP,
    local_controller::{self, LOOK_AGAIN},
};
use crate::{
    cli::describe, controller::DELETION_POLICY, controller::ENGINE, controller::Options, rootsync,
    rootsync::NAMESPACE,
};

/// The engine's own objects, in the order of their deletion.
const OWN: [(&str, &str, &str, &str); 5] = [
    ("apps/v1", "Deployment", NAMESPACE, ENGINE),
    ("policy/v1", "PodDisruptionBudget", NAMESPACE, ENGINE),
    (
        "rbac.authorization.k8s.io/v1",
        "ClusterRoleBinding",
        "",
        "tandem:engine-root",
    ),
    ("v1", "ServiceAccount", NAMESPACE, ENGINE),
    ("coordination.k8s.io/v1", "Lease", NAMESPACE, ENGINE),
];

#[derive(clap::Args)]
pub struct Uninstall {
    /// How long to wait for the RootSyncs to let go of their objects
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = tandem_service::time::period)]
    timeout: Duration,
}

impl Uninstall {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let config = connection.config().await?;
        print_note(format_args!(
            "Looking at the cluster {}",
            config.cluster_url
        ));
        let cluster = Cluster::new(config)?;
        // The RootSyncs go first: an engine that still had one would put its own Deployment back.
        if !delete_syncs(&cluster).await?.is_empty() {
            print_note("Letting go of the managed objects");
            let cache = tempfile::tempdir().context("cannot make a temporary folder")?;
            let namespace = NAMESPACE.into();
            let cache_dir = cache.path().into();
            let options = Options {
                namespace,
                cluster_name: None,
                cache_dir,
                only: None,
                auth: Some(Auth::None),
            };
            local_controller::until(&cluster, options, self.wait_until_gone(&cluster)).await?;
        }
        let mut deleted = 0;
        for object in own_objects(&cluster).await? {
            let kind = cluster.kind(object.api_version(), object.kind()).await?;
            match cluster
                .delete(&kind, &by_uid(&object), Propagation::Background)
                .await
            {
                Err(error) if error.is_not_found() => continue,
                answer => answer.with_context(|| format!("cannot delete {}", object.id()))?,
            };
            print_note(format_args!("Deleted {}", object.id()));
            deleted += 1;
        }
        print_line(match deleted {
            0 => "The root engine is not installed.",
            _ => {
                "The root engine is gone. Tenants, the tenant engine and all else that it managed \
                 remain."
            }
        })?;
        Ok(Outcome::Success)
    }

    /// Deletes again each time, because one RootSync may put back another that it manages.
    async fn wait_until_gone(&self, cluster: &Cluster) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        while let Some(sync) = delete_syncs(cluster).await?.first() {
            if Instant::now() >= deadline {
                bail!(
                    "it has not finished in time; run the command again to go on\n{}",
                    describe(sync)
                );
            }
            sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }
}

async fn syncs(cluster: &Cluster, namespace: &str) -> Result<Vec<Object>> {
    match cluster.list(&rootsync::kind(), namespace, "").await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        answer => answer.context("cannot list RootSyncs"),
    }
}

/// Begins each RootSync's deletion, and gives those that there were.
async fn delete_syncs(cluster: &Cluster) -> Result<Vec<Object>> {
    let syncs = syncs(cluster, NAMESPACE).await?;
    if let Some(sync) = syncs
        .iter()
        .find(|sync| sync.annotation(DELETION_POLICY) == Some("Foreground"))
    {
        bail!(
            "deleting RootSync {} would delete its objects; remove its annotation \
             {DELETION_POLICY}",
            sync.name()
        );
    }
    for sync in syncs.iter().filter(|sync| !sync.is_terminating()) {
        match cluster
            .delete(&rootsync::kind(), sync, Propagation::Background)
            .await
        {
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            answer => {
                drop(answer.with_context(|| format!("cannot delete RootSync {}", sync.name()))?)
            }
        }
    }
    Ok(syncs)
}

/// The namespace stays, since the repository may have put other objects in it.
async fn own_objects(cluster: &Cluster) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for (api_version, kind, namespace, name) in OWN {
        objects.extend(
            cluster
                .get(&*cluster.kind(api_version, kind).await?, namespace, name)
                .await?,
        );
    }
    for kind in ["Secret", "ConfigMap"] {
        objects.extend(
            cluster
                .list(
                    &*cluster.kind("v1", kind).await?,
                    NAMESPACE,
                    WRITTEN_BY_BOOTSTRAP,
                )
                .await?,
        );
    }
    // An engine in another namespace may still need the definition.
    if syncs(cluster, "").await?.is_empty() {
        for crd in rootsync::crds() {
            objects.extend(
                cluster
                    .get(
                        &*cluster.kind(crd.api_version(), crd.kind()).await?,
                        "",
                        crd.name(),
                    )
                    .await?,
            );
        }
    }
    Ok(objects)
}

/// Leaves out the resource version, which a status or a renewal may have changed by now.
fn by_uid(object: &Object) -> Object {
    Object(
        json!({"metadata": {"namespace": object.namespace(), "name": object.name(), "uid": object.uid()}}),
    )
}
