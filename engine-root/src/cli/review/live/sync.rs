//! What one RootSync's next sync, or its deletion, would do to a live cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use serde_json::json;
use tandem_configsync::{
    controller::{
        self, applier,
        deletion::{self, ProtectedObjects, Rules},
    },
    desired::{
        Desired,
        release::{Release, release_of},
    },
    rootsync::{Config, DeletionPolicy, DriftMode, Installed, ReleaseStatus},
};
use tandem_manifest::{GroupKind, Object, ObjectId, Owner, Problem, code, kinds::Scope};
use tandem_review::Action;
use tandem_sync::{
    Applier, Error, InventoryEntry, Need, Target,
    applier::{Preview, PrunePurpose},
    completion::runs_to_completion,
    drift, hook,
};

use crate::cli::review::{
    forecast::Forecast,
    hooks::{self, Occasion},
    nested::SyncTree,
    repository::Repository,
};

const CONCURRENCY: usize = 16;

/// A RootSync and its objects in a live cluster.
pub struct LiveSync<'a> {
    pub protected: ProtectedObjects,
    pub config: Config,
    pub applier: Applier,
    /// As its status has them.
    pub releases: Vec<ReleaseStatus>,
    /// All the RootSyncs after the change.
    pub head: &'a SyncTree,
    /// The kinds that their CRDs define.
    pub defined: BTreeMap<GroupKind, Scope>,
    /// The cluster's RootSyncs that one of them declared before the change.
    pub nested_now: Vec<String>,
}

impl LiveSync<'_> {
    /// Its objects as they were last applied.
    pub fn applied(&self) -> Vec<Arc<Target>> {
        self.applier.select(|tracked| tracked.target.clone())
    }

    /// The sync of `source`.
    pub async fn forecast(
        &self,
        source: &Repository,
        cluster_name: Option<&str>,
    ) -> Result<Forecast, Problem> {
        let applier = &self.applier;
        let desired = match self.desired(source, cluster_name).await {
            Ok(desired) => desired,
            Err(errors) => return Ok(Forecast::refused(errors)),
        };
        let mut forecast = Forecast::default();
        applier.tolerate(self.config.drift.tolerance(&desired.targets));
        applier.watch(&desired.targets).await;
        let plan = applier.plan(&desired.targets);
        self.add_writes(plan.steps, &desired, &mut forecast).await?;
        for release in &desired.releases {
            if let Some(occasion) = self.occasion(release, &forecast) {
                hooks::add_runs(release, occasion, None, &mut forecast);
            }
        }
        let mut candidates = plan.prune_candidates;
        candidates.retain(|entry| !is_hook_of(&desired, entry));
        self.add_removals(candidates, Some(&desired), &mut forecast)
            .await?;
        Ok(forecast)
    }

    /// `None` if the release is the one that the cluster has. `forecast` has the ordinary writes.
    fn occasion(&self, release: &Release, forecast: &Forecast) -> Option<Occasion> {
        let ids = || release.objects.iter().map(|target| &target.id);
        let Some(last) = self.releases.iter().find(|last| last.name == release.name) else {
            let exists = |id| forecast.action_on(id) != Some(Action::Create);
            let is_installed = ids().any(|id| !id.is_namespace_or_crd() && exists(id));
            return Some(Occasion::of_release(is_installed));
        };
        // The digest leaves out Secrets' values.
        let has_new_secret = release
            .objects
            .iter()
            .any(|target| target.id.is_secret() && self.applier.need(target) == Need::Update);
        let is_installed = last.installed() != Installed::Nothing;
        (last.digest != release.digest || has_new_secret)
            .then_some(Occasion::of_release(is_installed))
    }

    /// The RootSync's own deletion.
    pub async fn forecast_deletion(&self, policy: DeletionPolicy) -> Result<Forecast, Problem> {
        let mut forecast = Forecast::default();
        let mut candidates = Vec::new();
        self.applier.watch(&[]).await;
        for entry in self.applier.plan(&[]).prune_candidates {
            let target = entry.target.as_deref();
            if policy == DeletionPolicy::Foreground || deletion::is_claim(target) {
                candidates.push(entry);
            } else if self.head.target(&entry.id).is_none() {
                forecast.add_orphan(&entry.id, target);
            }
        }
        self.add_removals(candidates, None, &mut forecast).await?;
        Ok(forecast)
    }

    async fn desired(
        &self,
        source: &Repository,
        cluster_name: Option<&str>,
    ) -> Result<Desired, Vec<Problem>> {
        let declared = source.declared_in(&self.applier, cluster_name).await?;
        let mut scopes = self.defined.clone();
        scopes.extend(
            controller::discover(self.applier.cluster(), &declared)
                .await
                .scopes,
        );
        source.resolve_with(&declared, &scopes)
    }

    /// Whether another RootSync declares an object after the change.
    fn is_declared_elsewhere(&self, id: &ObjectId) -> bool {
        let others = self.head.others(&self.protected.sync);
        others.iter().any(|(_, desired)| desired.find(id).is_some())
    }

    /// Whether another RootSync declares the CRD of an object's kind.
    fn is_defined_elsewhere(&self, id: &ObjectId) -> bool {
        self.defined.get(&id.group_kind()).is_some_and(|scope| {
            let name = format!("{}.{}", scope.plural, id.group);
            self.is_declared_elsewhere(&ObjectId::new(
                "apiextensions.k8s.io",
                "CustomResourceDefinition",
                "",
                &name,
            ))
        })
    }

    /// Whether the change has a RootSync hand over an object that it owns now: it no longer
    /// declares the object, or is itself deleted.
    fn is_handed_over(&self, owner: &str, id: &ObjectId) -> bool {
        match self.head.find(owner) {
            Some(node) => node
                .desired()
                .is_some_and(|desired| desired.find(id).is_none()),
            None => self.nested_now.iter().any(|name| name == owner),
        }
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
                Err(Error::Owned(Owner::Root(owner)))
                    if self.is_handed_over(&owner, &target.id) =>
                {
                    forecast.add_move(&target, &owner);
                }
                Err(Error::NoNamespace(name))
                    if self.is_declared_elsewhere(&ObjectId::of_namespace(&name)) =>
                {
                    forecast.add_write(&target, None, drift::declarable(&target.object()), "");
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
            Err(Error::UnknownKind { .. })
                if awaits_crd || self.is_defined_elsewhere(&target.id) =>
            {
                Ok(as_written(None))
            }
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

    /// `desired` is `None` if the RootSync is deleted.
    async fn add_removals(
        &self,
        candidates: Vec<InventoryEntry>,
        desired: Option<&Desired>,
        forecast: &mut Forecast,
    ) -> Result<(), Problem> {
        let applier = &self.applier;
        let count_applied = || {
            desired
                .iter()
                .flat_map(|desired| &desired.targets)
                .filter(|target| applier.manages(&target.id))
                .count()
        };
        applier.record_removals(&candidates, count_applied);
        let ids: Vec<_> = candidates
            .into_iter()
            .filter(|tracked| !tracked.deleting)
            .map(|tracked| tracked.id)
            .collect();
        let nothing = Desired::default();
        let rules = Rules {
            desired,
            others: self.head.others(&self.protected.sync),
            ..Rules::alone(&self.protected, &nothing)
        };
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

/// Whether an entry of the inventory is a hook of a release that goes on, and so is not pruned as
/// an object that has left the source.
fn is_hook_of(desired: &Desired, entry: &InventoryEntry) -> bool {
    match entry
        .target
        .as_deref()
        .filter(|target| hook::is_instance(target))
    {
        Some(run) => release_of(run).is_some_and(|name| desired.release(name).is_some()),
        None => desired.has_hook(&entry.id) && !runs_to_completion(&entry.id),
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
