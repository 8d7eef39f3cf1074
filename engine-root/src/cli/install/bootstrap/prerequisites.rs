//! Reads and applies the few objects that must exist before a controller can run.

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_configsync::rootsync::{self, NAMESPACE, SYNC_REQUESTED, git::GitSpec};
use tandem_manifest::{Object, ownership::Engine};
use tandem_sync::{Cluster, Error, Kind, Patch, Write};
use tokio::time::sleep;

use super::plan::Installation;
use crate::cli::{
    FIELD_MANAGER,
    install::{WRITTEN_BY_BOOTSTRAP, local_controller::POLL_INTERVAL},
};

/// The ConfigMap that gives the engine's Pods the cluster's name.
pub const IDENTITY: &str = "cluster-identity";

/// What an earlier run has left.
pub struct Installed {
    pub sync: Option<Object>,
    /// See [`read_cluster_name`].
    pub cluster_name: Option<String>,
}

impl Installed {
    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        let sync = cluster.get(&rootsync::kind(), NAMESPACE, name).await?;
        ensure!(
            !sync.as_ref().is_some_and(Object::is_terminating),
            "RootSync {name} is being deleted; finish that with `engine-root uninstall`"
        );
        Ok(Self {
            sync,
            cluster_name: read_cluster_name(cluster, NAMESPACE).await?,
        })
    }
}

/// The name that `bootstrap` stored, which is empty if it was given none. `None` if it never ran.
pub async fn read_cluster_name(
    cluster: &Cluster,
    namespace: &str,
) -> Result<Option<String>, Error> {
    let kind = Kind::namespaced("v1", "ConfigMap", "configmaps");
    let identity = cluster.get(&kind, namespace, IDENTITY).await?;
    Ok(identity.map(|identity| identity.text("/data/name").into()))
}

/// The Secrets that `git` names, as far as the cluster has them.
pub async fn stored_secrets(cluster: &Cluster, git: &GitSpec) -> Result<Vec<Object>> {
    let kind = Kind::namespaced("v1", "Secret", "secrets");
    let mut secrets = Vec::new();
    for name in git.secret_names() {
        secrets.extend(cluster.get(&kind, NAMESPACE, name).await?);
    }
    Ok(secrets)
}

/// Applies the RootSync and what it needs, and requests a sync. An old status may call a broken
/// cluster synced; the result of a new request cannot.
pub async fn apply(
    cluster: &Cluster,
    cluster_name: Option<&str>,
    installation: &Installation,
    requested_at: Timestamp,
) -> Result<()> {
    // The repository declares these more fully, and applying less would remove fields.
    let namespace =
        Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}));
    for object in rootsync::crds().into_iter().chain([namespace]) {
        let kind = cluster.kind(object.api_version(), object.kind()).await?;
        if cluster.get(&kind, "", object.name()).await?.is_none() {
            apply_object(cluster, &kind, &object).await?;
        }
    }
    let identity = identity(cluster_name.unwrap_or_default());
    for object in installation.secrets.iter().chain([&identity]) {
        let kind = cluster.kind(object.api_version(), object.kind()).await?;
        apply_object(cluster, &kind, object).await?;
    }
    let kind = rootsync::kind();
    wait_until_served(cluster, &kind).await;
    let sync = &installation.sync;
    apply_object(cluster, &kind, sync).await?;
    let request = json!({"metadata": {"annotations": {SYNC_REQUESTED: requested_at.to_string()}}});
    let write = Write::by(FIELD_MANAGER);
    cluster
        .patch(&kind, NAMESPACE, sync.name(), Patch::Merge(&request), write)
        .await?;
    Ok(())
}

fn identity(cluster_name: &str) -> Object {
    Object(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": IDENTITY,
            "namespace": NAMESPACE,
            "labels": {WRITTEN_BY_BOOTSTRAP: "true"},
        },
        "data": {"name": cluster_name},
    }))
}

async fn wait_until_served(cluster: &Cluster, kind: &Kind) {
    while let Err(error) = cluster.list(kind, NAMESPACE, "").await
        && error.is_not_found()
    {
        sleep(POLL_INTERVAL).await;
    }
}

/// Uses the controller's field manager. Under any other, Git could never remove these fields.
async fn apply_object(cluster: &Cluster, kind: &Kind, object: &Object) -> Result<()> {
    let patch = Patch::Apply(&object.0);
    let write = Write::by(Engine::Root.field_manager());
    cluster
        .patch(kind, object.namespace(), object.name(), patch, write)
        .await
        .with_context(|| format!("cannot apply {}", object.id()))?;
    Ok(())
}
