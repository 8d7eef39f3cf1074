//! The flags that select the RootSyncs that a command acts on.

use anyhow::Context;
use serde_json::{Value, json};
use tandem_audit::Requester;
use tandem_configsync::rootsync::{self, RootSync};
use tandem_manifest::Object;
use tandem_service::cli::Connection;
use tandem_sync::{
    Cluster, Patch, Write,
    watch::{Reflector, WatchQuery},
};

use super::FIELD_MANAGER;

#[derive(clap::Args)]
pub struct Selection {
    /// Only the RootSync of this name [default: all]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// The root engine's namespace
    #[arg(long, short, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    namespace: String,
}

/// At least one RootSync, as it was when the command began.
pub struct Selected {
    cluster: Cluster,
    namespace: String,
    pub objects: Vec<Object>,
}

/// Why a cluster has no RootSync to act on.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("cannot list RootSyncs")]
    List(#[source] tandem_sync::Error),
    #[error("this cluster has no RootSync kind; run `engine-root bootstrap`")]
    NoKind,
    #[error("there is no RootSync in {namespace}; run `engine-root bootstrap`")]
    Empty { namespace: String },
    #[error("there is no RootSync {name}; there are: {known}")]
    NoSuchName { name: String, known: String },
}

impl Selection {
    pub async fn find(&self, connection: &Connection) -> anyhow::Result<Selected> {
        let cluster = Cluster::new(connection.config().await?)?;
        Ok(self.find_in(cluster).await?)
    }

    pub async fn find_in(&self, cluster: Cluster) -> Result<Selected, SelectionError> {
        let namespace = self.namespace.clone();
        let mut objects = match cluster.list(&rootsync::kind(), &namespace, "").await {
            Err(error) if error.is_not_found() => return Err(SelectionError::NoKind),
            other => other.map_err(SelectionError::List)?,
        };
        if objects.is_empty() {
            return Err(SelectionError::Empty { namespace });
        }
        if let Some(name) = &self.name {
            let names: Vec<_> = objects.iter().map(Object::name).collect();
            if !names.contains(&name.as_str()) {
                return Err(SelectionError::NoSuchName {
                    name: name.clone(),
                    known: names.join(", "),
                });
            }
            objects.retain(|object| object.name() == name);
        }
        Ok(Selected {
            cluster,
            namespace,
            objects,
        })
    }
}

impl Selected {
    pub fn syncs(&self) -> Vec<RootSync> {
        self.objects.iter().map(RootSync::of).collect()
    }

    /// Starts a watch on the RootSyncs in their namespace.
    pub fn watch(&self) -> Reflector {
        let query = WatchQuery::new(rootsync::API_VERSION, rootsync::KIND, &self.namespace);
        Reflector::start(&self.cluster, query, |_, _| {})
    }

    /// Sets an annotation, or removes it if `value` is `None`.
    pub async fn annotate(
        &self,
        sync: &RootSync,
        key: &str,
        value: Option<&str>,
    ) -> anyhow::Result<()> {
        self.patch_annotations(sync, json!({key: value})).await
    }

    /// The same, with the caller's name beside it for the audit trail.
    pub async fn annotate_as_caller(
        &self,
        sync: &RootSync,
        key: &str,
        value: Option<&str>,
    ) -> anyhow::Result<()> {
        let username = tandem_audit::username(&self.cluster)
            .await
            .context("cannot ask the API server for your user name")?;
        let mut objects = self.objects.iter();
        let object = objects
            .find(|object| object.uid() == sync.uid)
            .with_context(|| format!("{} has been deleted", sync.name()))?;
        let annotations = Requester::user(username).annotations(object, key, value);
        self.patch_annotations(sync, annotations).await
    }

    async fn patch_annotations(&self, sync: &RootSync, annotations: Value) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": annotations}});
        let write = Write::by(FIELD_MANAGER);
        self.cluster
            .patch(
                &rootsync::kind(),
                &sync.id.namespace,
                sync.name(),
                Patch::Merge(&patch),
                write,
            )
            .await
            .with_context(|| format!("cannot change RootSync {}", sync.name()))?;
        Ok(())
    }
}

/// A RootSync as a watch has it now. `None` if it has been deleted, or is yet to be listed.
pub fn latest(watch: &Reflector, sync: &RootSync) -> Option<RootSync> {
    let object = watch.get(&sync.id.namespace, sync.name())?;
    Some(RootSync::of(&object))
}
