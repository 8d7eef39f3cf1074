//! `engine-root diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tandem_manifest::{Object, ObjectId, Problem, code};
use tandem_prune::{DataKinds, Reason, Verdict};
use tandem_review::{Action, Change, Changes, Finding, Place, Report, Reporting, count};
use tandem_service::cli::{Connection, Outcome};
use tandem_sync::{Target, prune};

use super::{
    live,
    repository::{self, Location, Repository},
    widening::{Tenancy, widenings},
};
use crate::{
    controller::deletion, controller::deletion::Footing, controller::deletion::Rules,
    desired::Desired, desired::directives, rootsync,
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

/// What a sync would do on one cluster.
#[derive(Default)]
pub struct Forecast {
    pub changes: Vec<Change>,
    /// What the controller would report.
    pub errors: Vec<Problem>,
    pub tenants_then: Tenancy,
    pub tenants_now: Tenancy,
}

impl Diff {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let mut head = self.location.read().await?;
        let mut findings = Vec::new();
        let mut changes = Changes::default();
        let scope = match &self.base {
            Some(revision) => {
                let base = self.location.read_at(revision).await?;
                let clusters = self.clusters(&base, &head);
                let footing = Footing {
                    namespace: self.namespace.clone(),
                    sync: head.sync.clone(),
                };
                for (cluster, place) in repository::places(&clusters) {
                    match between(&base, &head, cluster, &footing) {
 Ok(forecast) => forecast.tell(&place, &mut findings, &mut changes),
 // The change may be the very one that mends it, and must not be blocked for that.
 Err(problems) => findings.extend(problems.into_iter().take(1).map(|problem| {
    let message = format!("{revision} does not render, so nothing is compared; give the last synced commit as --base. \
     Its first fault: {problem}");
    Finding::warning(Problem::new(code::BROKEN_BASE, message), &place)
 })),
}
                }
                format!(
                    "Compared with {revision} for {}",
                    count(clusters.len(), "cluster")
                )
            }
            None => {
                anyhow::ensure!(
                    self.cluster_name.len() < 2,
                    "a live cluster has one name; give one --cluster-name"
                );
                let site =
                    live::Site::open(connection, &self.namespace, self.location.name.as_deref())
                        .await?;
                head.sync = site.footing.sync.clone();
                let forecast = site
                    .forecast(&head, self.cluster_name.first().cloned())
                    .await?;
                forecast.tell(&Place::default(), &mut findings, &mut changes);
                format!("Compared with the cluster, as RootSync {}", head.sync)
            }
        };
        let findings = head.pinpoint(findings);
        let changes = Some(changes);
        Ok(self.reporting.finish(Report {
            title: "engine-root diff",
            scope,
            findings,
            changes,
            notes: head.lookup_note().into_iter().collect(),
        })?)
    }

    fn clusters(&self, base: &Repository, head: &Repository) -> Vec<Option<String>> {
        match self.cluster_name.is_empty() {
            true => Vec::from_iter(
                base.clusters()
                    .into_iter()
                    .chain(head.clusters())
                    .collect::<BTreeSet<_>>(),
            ),
            false => self.cluster_name.iter().cloned().map(Some).collect(),
        }
    }
}

/// The sync of `head` on a cluster that has synced `base`. Fails if `base` could never have been
/// synced.
fn between(
    base: &Repository,
    head: &Repository,
    cluster: Option<&str>,
    footing: &Footing,
) -> Result<Forecast, Vec<Problem>> {
    let now = match head.for_cluster(cluster) {
        Ok(rendition) => rendition.desired,
        Err(errors) => {
            return Ok(Forecast {
                errors,
                ..Forecast::default()
            });
        }
    };
    let then = base.for_cluster(cluster)?.desired;
    let mut forecast = Forecast::between(&then.targets, &now);
    for target in &now.targets {
        match then.find(&target.id) {
            Some(old) if old.is_same_as(target) => {}
            Some(_) if directives::is_create_only(target) => {}
            old => forecast.write(target, old.map(|old| old.object()), target.object(), ""),
        }
    }
    let dropped: Vec<_> = then
        .targets
        .iter()
        .filter(|target| now.find(&target.id).is_none())
        .cloned()
        .collect();
    let settings = now.find(&ObjectId::new(
        "",
        "ConfigMap",
        &footing.namespace,
        DataKinds::CONFIG_MAP,
    ));
    let data_kinds = settings.map_or_else(
        || Ok(DataKinds::default()),
        |it| DataKinds::of(&it.object()),
    );
    let data_kinds = data_kinds.unwrap_or_else(|fault| {
        forecast
            .errors
            .extend(settings.map(|it| it.blame(Problem::new(code::INVALID_DATA_KINDS, fault))));
        DataKinds::default()
    });
    let survivors = then.targets.len() - dropped.len();
    let verdicts = prune::forecast(
        &dropped,
        &[],
        survivors,
        data_kinds,
        &Rules::alone(footing, &now),
    );
    for (target, (id, verdict)) in dropped.iter().zip(verdicts) {
        forecast.remove(&id, Some(target), &verdict);
        if let (Verdict::Delete(permit), Some(change)) = (&verdict, forecast.changes.last_mut()) {
            change.reason = prune::unseen_dependants(permit, false).into();
        }
    }
    Ok(forecast)
}

impl Forecast {
    /// No changes yet, between what was applied and what is desired.
    pub fn between(applied: &[Arc<Target>], desired: &Desired) -> Self {
        let tenancy = |targets: &[Arc<Target>]| {
            let telling = targets
                .iter()
                .filter(|target| matches!(&*target.id.kind, "AppProject" | "RoleBinding"));
            Tenancy::of(&telling.map(|target| target.object()).collect::<Vec<_>>())
        };
        Self {
            tenants_then: tenancy(applied),
            tenants_now: tenancy(&desired.targets),
            ..Self::default()
        }
    }

    pub fn write(&mut self, target: &Target, before: Option<Object>, after: Object, reason: &str) {
        self.changes.push(Change {
            action: if before.is_some() {
                Action::Update
            } else {
                Action::Create
            },
            reason: reason.into(),
            id: target.id.clone(),
            origin: Some(target.origin.clone()),
            place: Place::default(),
            before,
            after: Some(after),
        });
    }

    /// `target` is the object as it was last applied, if that is known.
    pub fn remove(&mut self, id: &ObjectId, target: Option<&Arc<Target>>, verdict: &Verdict) {
        let (action, reason) = match verdict {
            Verdict::Delete(_) => (Action::Delete, String::new()),
            Verdict::NeedsApproval(why) => (Action::Hold, why.to_string()),
            Verdict::Retain(Reason::NotOurs) => return,
            Verdict::Retain(why) if deletion::releases(why) => (
                Action::Release,
                format!("it stays in the cluster, and is no longer managed: {why}"),
            ),
            Verdict::Retain(why) | Verdict::Wait(why) => {
                (Action::Release, format!("it stays for now: {why}"))
            }
        };
        let origin = target.map(|target| target.origin.clone());
        let before = target.map(|target| target.object());
        let before = before.filter(|_| action != Action::Release);
        self.changes.push(Change {
            action,
            reason,
            id: id.clone(),
            origin,
            place: Place::default(),
            before,
            after: None,
        });
    }

    fn tell(self, place: &Place, findings: &mut Vec<Finding>, changes: &mut Changes) {
        findings.extend(
            self.errors
                .into_iter()
                .map(|problem| Finding::error(problem, place)),
        );
        let mut held = BTreeMap::<_, usize>::new();
        for change in self
            .changes
            .iter()
            .filter(|it| it.action == Action::Hold && !it.reason.starts_with("it goes with"))
        {
            *held.entry(change.reason.clone()).or_default() += 1;
        }
        for change in self.changes {
            let mut warn = |code, message: String| {
                let problem = Problem {
                    origin: change.origin.clone(),
                    ..Problem::new(code, message)
                };
                findings.push(Finding::warning(problem.on(change.id.clone()), place));
            };
            if change.action != Action::Hold {
                let before = change.before.as_ref();
                let after = change.after.as_ref();
                for how in widenings(before, after, &self.tenants_then, &self.tenants_now) {
                    warn(
                        code::WIDENS_RIGHTS,
                        format!("{how}; this widens a tenant's rights"),
                    );
                }
            } else if let Some(total) = held.remove(&change.reason) {
                let what = if total == 1 {
                    "its deletion waits".into()
                } else {
                    format!("its deletion and {} more wait", total - 1)
                };
                warn(
                    code::NEEDS_APPROVAL,
                    format!("{what} for `engine-root approve`: {}", change.reason),
                );
            }
            changes.add(Change {
                place: place.clone(),
                ..change
            });
        }
    }
}
