//! What the next syncs would do to a live cluster, found with reads and dry runs only.

mod sync;

use anyhow::{Context, bail};
use serde_json::json;
use tandem_configsync::{
    controller::{applier, deletion::ProtectedObjects},
    rootsync::{self, Config, DeletionPolicy, RootSync},
};
use tandem_manifest::Object;
use tandem_service::cli::Connection;
use tandem_sync::Cluster;

use self::sync::LiveSync;
use super::{
    comparison::Comparison,
    forecast,
    nested::{Destination, SyncTree},
    widening::Tenancies,
};
use crate::cli::{install::read_cluster_name, status::tree};

/// A cluster, and the RootSyncs that it has now.
pub struct LiveCluster {
    cluster: Cluster,
    /// The engine's.
    namespace: String,
    /// As cluster selectors see it.
    name: Option<String>,
    syncs: Vec<Object>,
}

impl LiveCluster {
    /// `name` overrides the name that the cluster has stored.
    pub async fn open(
        connection: &Connection,
        namespace: &str,
        name: Option<&String>,
    ) -> anyhow::Result<Self> {
        let kubeconfig = connection
            .config()
            .await
            .context("give --base REV to compare with no cluster")?;
        let cluster = Cluster::new(kubeconfig)?;
        let syncs = match cluster.list(&rootsync::kind(), namespace, "").await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed.context("cannot list RootSyncs")?,
        };
        let stored_name = read_cluster_name(&cluster, namespace).await?;
        Ok(Self {
            name: name
                .cloned()
                .or(stored_name)
                .filter(|name| !name.is_empty()),
            cluster,
            namespace: namespace.into(),
            syncs,
        })
    }

    /// The RootSync to compare as. With no `name`, it is the only one that no other declares. A
    /// cluster that has none yet is compared as `bootstrap` finds it.
    pub fn choose_top(&self, name: Option<&str>) -> anyhow::Result<String> {
        let tops: Vec<_> = tree::tops(&self.syncs).map(Object::name).collect();
        match (name, &tops[..]) {
            (Some(name), _) | (None, &[name]) => Ok(name.into()),
            (None, _) if self.syncs.is_empty() => Ok(rootsync::DEFAULT_NAME.into()),
            (None, _) => bail!(
                "there are several RootSyncs; give --name with one of: {}",
                Vec::from_iter(self.syncs.iter().map(Object::name)).join(", ")
            ),
        }
    }

    pub fn destination(&self, top: &str) -> Destination<'_> {
        Destination {
            name: self.name.as_deref(),
            live: Some(&self.cluster),
            live_sync: self.find(top),
        }
    }

    fn find(&self, name: &str) -> Option<&Object> {
        self.syncs.iter().find(|sync| sync.name() == name)
    }

    /// Adds the forecast of each RootSync that the change leaves, and of each that it deletes.
    pub async fn compare(&self, comparison: &mut Comparison<'_>) -> anyhow::Result<()> {
        let head = comparison.head;
        let mut applied = Vec::new();
        for node in &head.nodes {
            let (Ok(content), Some(_)) = (&node.content, node.desired()) else {
                continue;
            };
            // A nested RootSync gets its new spec before it syncs.
            let declared = node.declaration.as_ref().map(|it| &it.manifest.object);
            let sync = self
                .open_sync(&node.name, declared.or(self.find(&node.name)), head)
                .await?;
            applied.extend(sync.applied());
            let forecast = sync
                .forecast(&content.repository, self.name.as_deref())
                .await?;
            comparison.add(&node.name, forecast);
        }
        while let Some(removal) = comparison.next_removal(&self.namespace) {
            let Some(object) = self.find(&removal.name) else {
                continue;
            };
            let sync = self.open_sync(&removal.name, Some(object), head).await?;
            applied.extend(sync.applied());
            let policy = RootSync::of(object).deletion_policy;
            let mut forecast = sync.forecast_deletion(policy).await?;
            if policy == DeletionPolicy::Foreground
                && !sync.config.skips_delete_hooks
                && sync.releases.iter().any(|release| release.has_delete_hooks)
            {
                comparison.notes.push(format!(
                    "deleting RootSync {} also runs its chart's delete hooks; --base lists them",
                    removal.name
                ));
            }
            if removal.is_held {
                forecast.hold_for_owner();
            }
            comparison.add(&removal.name, forecast);
        }
        comparison.tenancies = Tenancies {
            before: forecast::tenancy(applied.iter()),
            after: forecast::tenancy(head.targets()),
        };
        Ok(())
    }

    async fn open_sync<'a>(
        &self,
        name: &str,
        object: Option<&Object>,
        head: &'a SyncTree,
    ) -> anyhow::Result<LiveSync<'a>> {
        let is_nested =
            |sync: &&Object| tree::parent(sync).is_some_and(|it| head.find(&it).is_some());
        Ok(LiveSync {
            nested_now: self
                .syncs
                .iter()
                .filter(is_nested)
                .map(|it| it.name().into())
                .collect(),
            protected: ProtectedObjects {
                namespace: self.namespace.clone(),
                sync: name.into(),
            },
            config: Config::of(object.unwrap_or(&Object(json!({"spec": {}})))),
            applier: applier::open_read_only(&self.cluster, &self.namespace, name).await?,
            releases: self
                .find(name)
                .map(|sync| RootSync::of(sync).status.releases)
                .unwrap_or_default(),
            defined: head.defined_kinds(),
            head,
        })
    }
}
