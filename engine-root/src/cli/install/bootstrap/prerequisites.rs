//! The few objects that must exist before a controller can run: reading them, and applying them.

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_manifest::{Object, marks::Engine};
use tandem_sync::{Cluster, Kind, Patch, Write};
use tokio::time::sleep;

use crate::{
    cli::install::WRITTEN_BY_BOOTSTRAP, cli::install::local_controller::LOOK_AGAIN, rootsync,
    rootsync::NAMESPACE, rootsync::SYNC_REQUESTED, rootsync::git::GitSpec,
};

/// The ConfigMap that gives the engine's Pods the cluster's name.
pub const IDENTITY: &str = "cluster-identity";

/// What an earlier run has left.
pub struct Installed {
    pub sync: Option<Object>,
    /// Empty for a cluster that was given no name.
    pub cluster_name: Option<String>,
}

impl Installed {
    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        let sync = cluster.get(&rootsync::kind(), NAMESPACE, name).await?;
        let is_going = sync.as_ref().is_some_and(Object::is_terminating);
        ensure!(
            !is_going,
            "RootSync {name} is being deleted; finish that with `engine-root uninstall`"
        );
        let identity = cluster
            .get(
                &Kind::namespaced("v1", "ConfigMap", "configmaps"),
                NAMESPACE,
                IDENTITY,
            )
            .await?;
        Ok(Self {
            sync,
            cluster_name: identity.map(|identity| identity.text("/data/name").into()),
        })
    }
}

/// Those of the Secrets that `git` names that the cluster has.
pub async fn stored_secrets(cluster: &Cluster, git: &GitSpec) -> Result<Vec<Object>> {
    let mut secrets = Vec::new();
    for name in git.secret_names() {
        secrets.extend(
            cluster
                .get(
                    &Kind::namespaced("v1", "Secret", "secrets"),
                    NAMESPACE,
                    name,
                )
                .await?,
        );
    }
    Ok(secrets)
}

/// Applies the RootSync and what it needs, and asks for a sync. An old status may call a broken
/// cluster synced; the answer to a request cannot.
pub async fn apply(
    cluster: &Cluster,
    cluster_name: Option<&str>,
    secrets: Vec<Object>,
    sync: Object,
    asked: Timestamp,
) -> Result<()> {
    // The repository declares these more fully, and applying less would take fields away.
    let namespace =
        Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}));
    for object in rootsync::crds().into_iter().chain([namespace]) {
        let kind = cluster.kind(object.api_version(), object.kind()).await?;
        if cluster.get(&kind, "", object.name()).await?.is_none() {
            put(cluster, &kind, &object).await?;
        }
    }
    let identity = Object(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": IDENTITY, "namespace": NAMESPACE, "labels": {WRITTEN_BY_BOOTSTRAP: "true"}},
        "data": {"name": cluster_name.unwrap_or_default()},
    }));
    for object in secrets.into_iter().chain([identity]) {
        put(
            cluster,
            &*cluster.kind(object.api_version(), object.kind()).await?,
            &object,
        )
        .await?;
    }
    let kind = rootsync::kind();
    while cluster
        .list(&kind, NAMESPACE, "")
        .await
        .is_err_and(|error| error.is_not_found())
    {
        sleep(LOOK_AGAIN).await;
    }
    put(cluster, &kind, &sync).await?;
    let request = json!({"metadata": {"annotations": {SYNC_REQUESTED: asked.to_string()}}});
    cluster
        .patch(
            &kind,
            NAMESPACE,
            sync.name(),
            Patch::Merge(&request),
            Write::by(crate::cli::MANAGER),
        )
        .await?;
    Ok(())
}

/// Under any other manager's name, these fields would be ones that Git could never remove.
async fn put(cluster: &Cluster, kind: &Kind, object: &Object) -> Result<()> {
    let patch = Patch::Apply(&object.0);
    let write = Write::by(Engine::Root.field_manager());
    let applied = cluster
        .patch(kind, object.namespace(), object.name(), patch, write)
        .await;
    applied
        .map(drop)
        .with_context(|| format!("cannot apply {}", object.id()))
}
