//! What the next sync would do to a live cluster, found with reads and dry runs only.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use serde_json::json;
use tandem_configsync::{
    controller::{
        self, applier,
        deletion::{ProtectedObjects, Rules},
    },
    desired::Desired,
    rootsync::{self, Config, DriftMode},
};
use tandem_manifest::{Object, ObjectId, Problem, code};
use tandem_service::cli::Connection;
use tandem_sync::{
    Applier, Cluster, Error, InventoryEntry, Need, Target,
    applier::{Preview, PrunePurpose},
    drift,
};

use super::{forecast::Forecast, repository::Repository};
use crate::cli::install::read_cluster_name;

const CONCURRENCY: usize = 16;

/// A RootSync and its objects in a live cluster.
pub struct LiveSync {
    protected: ProtectedObjects,
    config: Config,
    applier: Applier,
}

impl LiveSync {
    /// With no `name`, it is the cluster's only RootSync. A cluster that has none yet is compared
    /// as `bootstrap` finds it.
    pub async fn open(
        connection: &Connection,
        namespace: &str,
        name: Option<&str>,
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
        let names: Vec<_> = syncs.iter().map(Object::name).collect();
        let name = match (name, &names[..]) {
            (Some(name), _) | (None, &[name]) => name,
            (None, []) => rootsync::DEFAULT_NAME,
            (None, _) => bail!(
                "there are several RootSyncs; give --name with one of: {}",
                names.join(", ")
            ),
        };
        let config = match syncs.iter().find(|sync| sync.name() == name) {
            Some(sync) => Config::of(sync),
            None => Config::of(&Object(json!({"spec": {}}))),
        };
        Ok(Self {
            protected: ProtectedObjects {
                namespace: namespace.into(),
                sync: name.into(),
            },
            config,
            applier: applier::open_read_only(&cluster, namespace, name).await?,
        })
    }

    /// The RootSync's name.
    pub fn name(&self) -> &str {
        &self.protected.sync
    }

    /// `cluster_name` overrides the name that the cluster has stored.
    pub async fn forecast(
        &self,
        head: &Repository,
        cluster_name: Option<String>,
    ) -> anyhow::Result<Forecast> {
        let applier = &self.applier;
        let stored_name = read_cluster_name(applier.cluster(), &self.protected.namespace).await?;
        let cluster_name = cluster_name.or(stored_name).filter(|name| !name.is_empty());
        let desired = match self.desired(head, cluster_name.as_deref()).await {
            Ok(desired) => desired,
            Err(errors) => return Ok(Forecast::refused(errors)),
        };
        let applied = applier.select(|tracked| tracked.target.clone());
        let mut forecast = Forecast::new(&applied, &desired);
        applier.tolerate(self.config.drift.tolerance(&desired.targets));
        applier.watch(&desired.targets).await;
        let plan = applier.plan(&desired.targets);
        self.add_writes(plan.steps, &desired, &mut forecast).await?;
        self.add_removals(plan.prune_candidates, &desired, &mut forecast)
            .await?;
        Ok(forecast)
    }

    async fn desired(
        &self,
        head: &Repository,
        cluster_name: Option<&str>,
    ) -> Result<Desired, Vec<Problem>> {
        let declared = head.declared_in(&self.applier, cluster_name).await?;
        let discovery = controller::discover(self.applier.cluster(), &declared).await;
        declared.resolve(&discovery.scopes)
    }

    async fn add_writes(
        &self,
        steps: Vec<(Arc<Target>, Need)>,
        desired: &Desired,
        forecast: &mut Forecast,
    ) -> Result<(), Problem> {
        let dry_run = async |(target, need): (Arc<Target>, Need)| {
            (self.dry_run(&target, desired).await, target, need)
        };
        let mut previews = stream::iter(steps).map(dry_run).buffered(CONCURRENCY);
        let mut implicit_namespaces = BTreeSet::new();
        while let Some((preview, target, need)) = previews.next().await {
            match preview {
                Ok(preview) if preview.live.as_ref() == Some(&preview.predicted) => {}
                Ok(preview) => {
                    let reason = self.reason_to_write(&preview, &need);
                    forecast.add_write(&target, preview.live, preview.predicted, reason);
                }
                Err(Error::NoNamespace(name)) if self.config.implicit_namespaces => {
                    forecast.add_write(&target, None, drift::declarable(&target.object()), "");
                    implicit_namespaces.insert(name);
                }
                Err(error) if prevents_comparison(&error) => return Err(target.problem(&error)),
                Err(error) => forecast.add_error(target.problem(&error)),
            }
        }
        for name in implicit_namespaces {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            forecast.add_undeclared(
                Object(namespace),
                "objects name it, and nothing declares it",
            );
        }
        Ok(())
    }

    /// Empty if it is only that the manifest has changed.
    fn reason_to_write(&self, preview: &Preview, need: &Need) -> &'static str {
        if preview.recreates {
            return "it is deleted and created again";
        }
        match (need, self.config.drift.mode) {
            (Need::Compare, DriftMode::Revert) => "it has drifted",
            (Need::Compare, DriftMode::Report) => {
                "it has drifted, which this RootSync only reports"
            }
            _ => "",
        }
    }

    /// The server can validate a new object only if its Namespace and CRD are there already.
    async fn dry_run(&self, target: &Arc<Target>, desired: &Desired) -> Result<Preview, Error> {
        let options = applier::options(&self.protected, target, Arc::default());
        let is_pending = |id: &ObjectId| {
            desired
                .find(id)
                .is_some_and(|needed| self.applier.need(needed) != Need::Nothing)
        };
        let prerequisites = desired.prerequisites(&target.id);
        let awaits_crd = prerequisites.iter().any(|id| id.is_crd() && is_pending(id));
        let as_written = |live| Preview {
            live,
            predicted: drift::declarable(&target.object()),
            recreates: false,
        };
        match self.applier.preview(target, &options).await {
            Err(Error::UnknownKind { .. }) if awaits_crd => Ok(as_written(None)),
            // The new CRD may well accept what the old one refuses.
            Err(error) if awaits_crd && error.code() == code::REJECTED => {
                let applied = self.applier.enforced(&target.id);
                Ok(as_written(
                    applied.map(|applied| drift::declarable(&applied.object())),
                ))
            }
            Ok(preview) if preview.live.is_none() && !prerequisites.iter().any(is_pending) => {
                match self.applier.validate(target, &options).await {
                    // Admission may refuse it for lack of something that the same sync creates,
                    // such as its account.
                    Err(error) if error.status() != Some(403) => Err(error),
                    _ => Ok(preview),
                }
            }
            other => other,
        }
    }

    async fn add_removals(
        &self,
        candidates: Vec<InventoryEntry>,
        desired: &Desired,
        forecast: &mut Forecast,
    ) -> Result<(), Problem> {
        let applier = &self.applier;
        let count_applied = || {
            desired
                .targets
                .iter()
                .filter(|target| applier.manages(&target.id))
                .count()
        };
        applier.record_removals(&candidates, count_applied);
        let ids: Vec<_> = candidates
            .into_iter()
            .filter(|tracked| !tracked.deleting)
            .map(|tracked| tracked.id)
            .collect();
        let rules = Rules::alone(&self.protected, desired);
        let verdicts = applier
            .plan_prune(&ids, &rules, "", PrunePurpose::Report)
            .await;
        for candidate in &verdicts.candidates {
            let InventoryEntry { id, target, .. } = &candidate.entry;
            match &candidate.error {
                Some(error) if prevents_comparison(error) => {
                    return Err(error.problem().on(id.clone()));
                }
                Some(Error::UnknownKind { .. }) => {}
                _ => forecast.add_removal(id, target.as_deref(), &candidate.verdict, ""),
            }
        }
        if let Some(request) = &verdicts.request {
            for item in &request.items {
                let is_candidate = ids.binary_search(&item.id).is_ok();
                if !is_candidate {
                    forecast.add_cascaded(item);
                }
            }
        }
        Ok(())
    }
}

/// Whether the error is in reaching the cluster, or in the permissions of whoever runs the command,
/// and not in the change.
fn prevents_comparison(error: &Error) -> bool {
    match error {
        // Admission answers 403 too. Only the API server's words tell RBAC's refusal from that:
        // `User "ci" cannot patch resource ...`.
        Error::Refused {
            status: 403,
            message,
        } => message.contains(" cannot "),
        _ => error.status() == Some(401) || error.code() == code::UNREACHABLE,
    }
}
