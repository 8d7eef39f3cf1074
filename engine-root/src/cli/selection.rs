//! Which RootSyncs a command is about.

use anyhow::{Context, bail};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_service::cli::Connection;
use tandem_sync::{Cluster, Patch, Write};

use crate::rootsync;

/// Not `kubectl`'s, whose annotations count as drift, and not the controller's.
pub const MANAGER: &str = "tandem-cli";

#[derive(clap::Args)]
pub struct Choice {
    /// Only the RootSync of this name [default: all]
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// The root engine's namespace
    #[arg(long, short, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    pub namespace: String,
}

/// At least one RootSync, as it was when the command began.
pub struct Syncs {
    pub cluster: Cluster,
    pub all: Vec<Object>,
}

impl Choice {
    pub async fn find(&self, connection: &Connection) -> anyhow::Result<Syncs> {
        let cluster = Cluster::new(connection.config().await?)?;
        let all = match cluster.list(&rootsync::kind(), &self.namespace, "").await {
            Err(error) if error.is_not_found() => {
                bail!("this cluster has no RootSync kind; run `engine-root bootstrap`")
            }
            other => other.context("cannot list RootSyncs")?,
        };
        let names: Vec<_> = all.iter().map(|sync| sync.name().to_owned()).collect();
        let all: Vec<_> = all
            .into_iter()
            .filter(|sync| self.name.as_ref().is_none_or(|name| name == sync.name()))
            .collect();
        match &self.name {
            _ if names.is_empty() => bail!(
                "there is no RootSync in {}; run `engine-root bootstrap`",
                self.namespace
            ),
            Some(name) if all.is_empty() => bail!(
                "there is no RootSync {name}; there are: {}",
                names.join(", ")
            ),
            _ => Ok(Syncs { cluster, all }),
        }
    }
}

impl Syncs {
    /// Sets an annotation, or removes it if the value is null.
    pub async fn annotate(
        &self,
        sync: &Object,
        key: &str,
        value: impl Into<Value>,
    ) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": {key: value.into()}}});
        let kind = rootsync::kind();
        let patched = self.cluster.patch(
            &kind,
            sync.namespace(),
            sync.name(),
            Patch::Merge(&patch),
            Write::by(MANAGER),
        );
        patched
            .await
            .with_context(|| format!("cannot change RootSync {}", sync.name()))
            .map(drop)
    }
}
