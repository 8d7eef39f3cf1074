//! `engine-root diff`. The comparison of two revisions is here, and that with a cluster is in
//! [`live`](super::live).

use std::{collections::BTreeSet, sync::Arc};

use tandem_configsync::{
    controller::deletion::{ProtectedObjects, Rules},
    desired::{Desired, directives},
    rootsync,
};
use tandem_manifest::{ObjectId, Problem, code};
use tandem_prune::{DataKinds, Verdict};
use tandem_review::{Changes, Finding, Place, Report, Reporting, count};
use tandem_service::cli::{Connection, Outcome};
use tandem_sync::{Target, prune};

use super::{
    forecast::Forecast,
    live::LiveSync,
    repository::{self, Location, Repository},
};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    location: Location,
    /// Compare with this revision of the checkout, such as origin/main, and use no cluster
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Compare for the clusters of these names [default: each that the repository names, or the
    /// live cluster's]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster_name: Vec<String>,
    /// The root engine's namespace
    #[arg(long, short, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    reporting: Reporting,
}

/// The result of comparing for one or more clusters.
#[derive(Default)]
struct Comparison {
    /// What was compared, for the report's summary.
    scope: String,
    findings: Vec<Finding>,
    changes: Changes,
}

impl Comparison {
    fn add(&mut self, forecast: Forecast, place: &Place) {
        forecast.report(place, &mut self.findings, &mut self.changes);
    }
}

impl Diff {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let mut head = self.location.read().await?;
        let comparison = match &self.base {
            Some(revision) => self.compare_with_revision(&head, revision).await?,
            None => self.compare_with_cluster(&mut head, connection).await?,
        };
        Ok(self.reporting.finish(Report {
            title: "engine-root diff",
            scope: comparison.scope,
            findings: head.pinpoint(comparison.findings),
            changes: Some(comparison.changes),
            notes: head.lookup_note().into_iter().collect(),
        })?)
    }

    async fn compare_with_revision(
        &self,
        head: &Repository,
        revision: &str,
    ) -> anyhow::Result<Comparison> {
        let base = self.location.read_at(revision).await?;
        let clusters = self.clusters(&base, head);
        let protected = ProtectedObjects {
            namespace: self.namespace.clone(),
            sync: head.sync.clone(),
        };
        let mut comparison = Comparison {
            scope: format!(
                "Compared with {revision} for {}",
                count(clusters.len(), "cluster")
            ),
            ..Comparison::default()
        };
        for (cluster, place) in repository::places(&clusters) {
            let new = match head.for_cluster(cluster) {
                Ok(objects) => objects.desired,
                Err(errors) => {
                    comparison.add(Forecast::refused(errors), &place);
                    continue;
                }
            };
            match base.for_cluster(cluster) {
                Ok(old) => comparison.add(forecast(&old.desired, &new, &protected), &place),
                // Only a warning: the change may be the very one that fixes the base.
                Err(problems) => {
                    if let Some(first) = problems.first() {
                        let problem = broken_base(revision, first);
                        comparison.findings.push(Finding::warning(problem, &place));
                    }
                }
            }
        }
        Ok(comparison)
    }

    /// Sets `head.sync` to the name of the cluster's RootSync.
    async fn compare_with_cluster(
        &self,
        head: &mut Repository,
        connection: &Connection,
    ) -> anyhow::Result<Comparison> {
        anyhow::ensure!(
            self.cluster_name.len() < 2,
            "a live cluster has one name; give one --cluster-name"
        );
        let live =
            LiveSync::open(connection, &self.namespace, self.location.name.as_deref()).await?;
        head.sync = live.name().into();
        let forecast = live
            .forecast(head, self.cluster_name.first().cloned())
            .await?;
        let mut comparison = Comparison {
            scope: format!("Compared with the cluster, as RootSync {}", head.sync),
            ..Comparison::default()
        };
        comparison.add(forecast, &Place::default());
        Ok(comparison)
    }

    fn clusters(&self, base: &Repository, head: &Repository) -> Vec<Option<String>> {
        if !self.cluster_name.is_empty() {
            return self.cluster_name.iter().cloned().map(Some).collect();
        }
        let mut clusters = BTreeSet::from_iter(base.clusters());
        clusters.extend(head.clusters());
        clusters.into_iter().collect()
    }
}

fn broken_base(revision: &str, first_problem: &Problem) -> Problem {
    let message = format!(
        "{revision} does not render, so nothing is compared; give the last synced commit as \
         --base. Its first error: {first_problem}"
    );
    Problem::new(code::BROKEN_BASE, message)
}

/// The sync of `new` on a cluster that has synced `old`.
fn forecast(old: &Desired, new: &Desired, protected: &ProtectedObjects) -> Forecast {
    let mut forecast = Forecast::new(&old.targets, new);
    for target in &new.targets {
        match old.find(&target.id) {
            Some(before) if before.is_same_as(target) || directives::is_create_only(target) => {}
            before => {
                let before = before.map(|before| before.object());
                forecast.add_write(target, before, target.object(), "");
            }
        }
    }
    let data_kinds = match data_kinds(new, &protected.namespace) {
        Ok(data_kinds) => data_kinds,
        Err(problem) => {
            forecast.add_error(problem);
            DataKinds::default()
        }
    };
    let dropped: Vec<Arc<Target>> = old
        .targets
        .iter()
        .filter(|target| new.find(&target.id).is_none())
        .cloned()
        .collect();
    let survivors = old.targets.len() - dropped.len();
    let rules = Rules::alone(protected, new);
    let verdicts = prune::forecast(&dropped, &[], survivors, data_kinds, &rules);
    for (target, (id, verdict)) in dropped.iter().zip(verdicts) {
        let caveat = match &verdict {
            Verdict::Delete(permit) => prune::forecast_caveat(permit, false),
            _ => "",
        };
        forecast.add_removal(&id, Some(target), &verdict, caveat);
    }
    forecast
}

/// The kinds that hold data, as the repository's ConfigMap extends or cuts them.
fn data_kinds(desired: &Desired, namespace: &str) -> Result<DataKinds, Problem> {
    let id = ObjectId::new("", "ConfigMap", namespace, DataKinds::CONFIG_MAP);
    let Some(config_map) = desired.find(&id) else {
        return Ok(DataKinds::default());
    };
    DataKinds::of(&config_map.object())
        .map_err(|error| config_map.locate(Problem::new(code::INVALID_DATA_KINDS, error)))
}
