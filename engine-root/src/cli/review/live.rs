//! What the next sync would do to a live cluster, found with reads and dry runs only.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use serde_json::json;
use tandem_manifest::{Object, ObjectId, Problem, code};
use tandem_prune::{Reason, Verdict};
use tandem_review::{Action, Change, Place};
use tandem_service::cli::Connection;
use tandem_sync::{
    Applier, Cluster, Error, Kind, Need, Target, Tracked,
    applier::{Preview, Purpose},
    drift,
};

use super::{diff::Forecast, repository::Repository};
use crate::{
    cli::install::IDENTITY, controller, controller::deletion::Footing, controller::deletion::Rules,
    desired::Desired, rootsync, rootsync::DriftMode, rootsync::Reading,
};

const CONCURRENCY: usize = 16;

/// A RootSync's objects in its cluster.
pub struct Site {
    pub footing: Footing,
    spec: Reading,
    applier: Applier,
}

impl Site {
    /// With no `name`, it is the cluster's only RootSync. A cluster that has none yet is compared
    /// as `bootstrap` finds it.
    pub async fn open(
        connection: &Connection,
        namespace: &str,
        name: Option<&str>,
    ) -> anyhow::Result<Self> {
        let cluster = Cluster::new(
            connection
                .config()
                .await
                .context("give --base REV to compare with no cluster")?,
        )?;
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
        let absent = Object(json!({"spec": {}}));
        Ok(Self {
            footing: Footing {
                namespace: namespace.into(),
                sync: name.into(),
            },
            spec: Reading::of(
                syncs
                    .iter()
                    .find(|sync| sync.name() == name)
                    .unwrap_or(&absent),
            ),
            applier: controller::read_only_applier(&cluster, namespace, name).await?,
        })
    }

    pub async fn forecast(
        &self,
        head: &Repository,
        cluster_name: Option<String>,
    ) -> anyhow::Result<Forecast> {
        let applier = &self.applier;
        let cluster = self.applier.cluster();
        let config_maps = Kind::namespaced("v1", "ConfigMap", "configmaps");
        let identity = cluster.get(&config_maps, &self.footing.namespace, IDENTITY);
        let cluster_name = cluster_name.or(identity
            .await?
            .map(|identity| identity.text("/data/name").into()));
        let settled = match head
            .declared_in(
                applier,
                cluster_name.as_deref().filter(|name| !name.is_empty()),
            )
            .await
        {
            Ok(declared) => declared.settle(&controller::discover(cluster, &declared).await.0),
            Err(problems) => Err(problems),
        };
        let desired = match settled {
            Ok(desired) => desired,
            Err(errors) => {
                return Ok(Forecast {
                    errors,
                    ..Forecast::default()
                });
            }
        };
        let mut forecast =
            Forecast::between(&applier.select(|tracked| tracked.target.clone()), &desired);
        applier.tolerate(self.spec.tolerance(&desired.targets));
        applier.watch(&desired.targets).await;
        let plan = applier.plan(&desired.targets);

        let foresee = async |(target, need): (Arc<Target>, Need)| {
            (self.foresee(&target, &desired).await, target, need)
        };
        let mut previews = stream::iter(plan.steps).map(foresee).buffered(CONCURRENCY);
        let mut implicit = BTreeSet::new();
        while let Some((preview, target, need)) = previews.next().await {
            match preview {
                Ok(Preview {
                    live, predicted, ..
                }) if live.as_ref() == Some(&predicted) => {}
                Ok(Preview {
                    live,
                    predicted,
                    recreates,
                }) => {
                    let reason = if recreates {
                        "it is deleted and created again"
                    } else {
                        self.reason(&need)
                    };
                    forecast.write(&target, live, predicted, reason);
                }
                Err(Error::NoNamespace(name)) if self.spec.implicit_namespaces => {
                    forecast.write(&target, None, drift::declarable(&target.object()), "");
                    implicit.insert(name);
                }
                Err(error) if is_obstacle(&error) => return Err(target.problem(&error).into()),
                Err(error) => forecast.errors.push(target.problem(&error)),
            }
        }
        forecast
            .changes
            .extend(implicit.iter().map(|name| implicit_namespace(name)));
        self.remove(plan.surplus, &desired, &mut forecast).await?;
        Ok(forecast)
    }

    fn reason(&self, need: &Need) -> &'static str {
        match (need, self.spec.drift_mode) {
            (Need::Look, DriftMode::Revert) => "it has drifted",
            (Need::Look, DriftMode::Report) => "it has drifted, which this RootSync only reports",
            _ => "",
        }
    }

    /// The server can judge a new object only if its Namespace and CRD are there already.
    async fn foresee(&self, target: &Arc<Target>, desired: &Desired) -> Result<Preview, Error> {
        let options = controller::options(&self.footing, target, Arc::default());
        let is_pending = |id: &ObjectId| {
            desired
                .find(id)
                .is_some_and(|it| self.applier.need(it) != Need::Nothing)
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
            // The new CRD may well take what the old one refuses.
            Err(error) if awaits_crd && error.code() == code::REJECTED => Ok(as_written(
                self.applier
                    .enforced(&target.id)
                    .map(|applied| drift::declarable(&applied.object())),
            )),
            Ok(preview) if preview.live.is_none() && !prerequisites.iter().any(is_pending) => {
                match self.applier.validate(target, &options).await {
                    // Admission may refuse it for want of something that the same sync brings, such
                    // as its account.
                    Err(error) if error.status() != Some(403) => Err(error),
                    _ => Ok(preview),
                }
            }
            other => other,
        }
    }

    async fn remove(
        &self,
        surplus: Vec<Tracked>,
        desired: &Desired,
        forecast: &mut Forecast,
    ) -> Result<(), Problem> {
        let applier = &self.applier;
        applier.note_removals(&surplus, || {
            desired
                .targets
                .iter()
                .filter(|target| applier.holds(&target.id))
                .count()
        });
        let ids: Vec<_> = surplus
            .into_iter()
            .filter(|tracked| !tracked.deleting)
            .map(|tracked| tracked.id)
            .collect();
        let judgement = applier
            .judge(
                &ids,
                &Rules::alone(&self.footing, desired),
                "",
                Purpose::Report,
            )
            .await;
        for judged in &judgement.candidates {
            let Tracked { id, target, .. } = &judged.tracked;
            match &judged.error {
                Some(error) if is_obstacle(error) => return Err(error.problem().on(id.clone())),
                Some(Error::UnknownKind { .. }) => {}
                _ => forecast.remove(id, target.as_ref(), &judged.verdict),
            }
        }
        let taken_along = judgement
            .request
            .into_iter()
            .flat_map(|request| request.items);
        for item in taken_along.filter(|item| ids.binary_search(&item.id).is_err()) {
            forecast.remove(
                &item.id,
                None,
                &Verdict::NeedsApproval(Reason::Held(item.message)),
            );
        }
        Ok(())
    }
}

/// Whether the fault is in reaching the cluster, or in the rights of whoever runs the command, and
/// not in the change.
fn is_obstacle(error: &Error) -> bool {
    let lacks_rights = error.status() == Some(403) && error.to_string().contains(" cannot ");
    lacks_rights || error.status() == Some(401) || error.code() == code::UNREACHABLE
}

fn implicit_namespace(name: &str) -> Change {
    let namespace =
        Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    Change {
        action: Action::Create,
        reason: "objects name it, and nothing declares it".into(),
        id: namespace.id(),
        origin: None,
        place: Place::default(),
        before: None,
        after: Some(namespace),
    }
}
