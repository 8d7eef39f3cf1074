//! `uninstall`: removes the root engine, and leaves what it managed running.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tandem_configsync::{
    controller::{ENGINE, Options},
    rootsync::{self, DELETION_POLICY, DeletionPolicy, NAMESPACE, RootSync},
};
use tandem_manifest::Object;
use tandem_service::{
    cli::{Connection, Outcome, print_line, print_note},
    time::period,
};
use tandem_source::git::Auth;
use tandem_sync::{Cluster, Propagation};
use tokio::time::{Instant, sleep};

use super::{
    WRITTEN_BY_BOOTSTRAP,
    local_controller::{self, POLL_INTERVAL},
};
use crate::cli::status::describe;

struct EngineObject {
    api_version: &'static str,
    kind: &'static str,
    namespace: &'static str,
    name: &'static str,
}

impl EngineObject {
    /// One in the engine's namespace, with the engine's name.
    const fn namespaced(api_version: &'static str, kind: &'static str) -> Self {
        Self {
            api_version,
            kind,
            namespace: NAMESPACE,
            name: ENGINE,
        }
    }
}

/// The engine's own objects, in the order of their deletion.
const ENGINE_OBJECTS: [EngineObject; 5] = [
    EngineObject::namespaced("apps/v1", "Deployment"),
    EngineObject::namespaced("policy/v1", "PodDisruptionBudget"),
    EngineObject {
        api_version: "rbac.authorization.k8s.io/v1",
        kind: "ClusterRoleBinding",
        namespace: "",
        name: "tandem:engine-root",
    },
    EngineObject::namespaced("v1", "ServiceAccount"),
    EngineObject::namespaced("coordination.k8s.io/v1", "Lease"),
];

#[derive(clap::Args)]
pub struct Uninstall {
    /// How long to wait for the RootSyncs to release their objects
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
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
        // The RootSyncs are deleted first: an engine that still had one would restore its own
        // Deployment.
        if !delete_syncs(&cluster).await?.is_empty() {
            print_note("Releasing the managed objects");
            let cache = tempfile::tempdir().context("cannot make a temporary folder")?;
            let options = Options {
                namespace: NAMESPACE.into(),
                cluster_name: None,
                cache_dir: cache.path().into(),
                only: None,
                auth: Some(Auth::None),
            };
            local_controller::run_until(&cluster, options, self.wait_until_deleted(&cluster))
                .await?;
        }
        let message = match delete_engine(&cluster).await? {
            0 => "The root engine is not installed.",
            _ => {
                "The root engine is removed. Tenants, the tenant engine and all else that it \
                 managed remain."
            }
        };
        print_line(message)?;
        Ok(Outcome::Success)
    }

    /// Deletes again each time, because one RootSync may restore another that it manages.
    async fn wait_until_deleted(&self, cluster: &Cluster) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        while let Some(sync) = delete_syncs(cluster).await?.first() {
            if Instant::now() >= deadline {
                bail!(
                    "it has not finished in time; run the command again to continue\n{}",
                    describe(sync)
                );
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

async fn list_syncs(cluster: &Cluster, namespace: &str) -> Result<Vec<Object>> {
    match cluster.list(&rootsync::kind(), namespace, "").await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        result => result.context("cannot list RootSyncs"),
    }
}

/// Begins each RootSync's deletion, and returns those that there were.
async fn delete_syncs(cluster: &Cluster) -> Result<Vec<RootSync>> {
    let objects = list_syncs(cluster, NAMESPACE).await?;
    let syncs: Vec<_> = objects.iter().map(RootSync::of).collect();
    for sync in &syncs {
        ensure!(
            sync.deletion_policy == DeletionPolicy::Orphan,
            "deleting RootSync {} would delete its objects; remove its annotation \
             {DELETION_POLICY}",
            sync.name()
        );
    }
    for object in objects.iter().filter(|object| !object.is_terminating()) {
        let deleted = cluster
            .delete(&rootsync::kind(), object, Propagation::Background)
            .await;
        if let Err(error) = deleted
            && !error.is_not_found()
            && !error.is_conflict()
        {
            return Err(error).context(format!("cannot delete RootSync {}", object.name()));
        }
    }
    Ok(syncs)
}

/// Returns how many objects it deleted.
async fn delete_engine(cluster: &Cluster) -> Result<usize> {
    let mut count = 0;
    for object in engine_objects(cluster).await? {
        let kind = cluster.kind(object.api_version(), object.kind()).await?;
        match cluster
            .delete(&kind, &by_uid(&object), Propagation::Background)
            .await
        {
            Ok(_) => {
                print_note(format_args!("Deleted {}", object.id()));
                count += 1;
            }
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(error).context(format!("cannot delete {}", object.id())),
        }
    }
    Ok(count)
}

/// The namespace is not among them, since the repository may have put other objects in it.
async fn engine_objects(cluster: &Cluster) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for object in ENGINE_OBJECTS {
        let kind = cluster.kind(object.api_version, object.kind).await?;
        objects.extend(cluster.get(&kind, object.namespace, object.name).await?);
    }
    for kind in ["Secret", "ConfigMap"] {
        let kind = cluster.kind("v1", kind).await?;
        objects.extend(cluster.list(&kind, NAMESPACE, WRITTEN_BY_BOOTSTRAP).await?);
    }
    // An engine in another namespace may still need the definition.
    if list_syncs(cluster, "").await?.is_empty() {
        for crd in rootsync::crds() {
            let kind = cluster.kind(crd.api_version(), crd.kind()).await?;
            objects.extend(cluster.get(&kind, "", crd.name()).await?);
        }
    }
    Ok(objects)
}

/// Leaves out the resource version, which a status or a renewal may have changed by now.
fn by_uid(object: &Object) -> Object {
    Object(json!({
        "metadata": {"namespace": object.namespace(), "name": object.name(), "uid": object.uid()},
    }))
}
