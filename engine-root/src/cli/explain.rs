//! `engine-root explain`.

use std::sync::Arc;

use anyhow::{Context, bail};
use futures::future::join_all;
use serde::Serialize;
use tandem_manifest::{Object, ObjectId, Owner, api_group, printable};
use tandem_service::cli::{Connection, Outcome, Output, print};
use tandem_sync::{Cluster, Kind, Tracked, drift::KeptFields};

use crate::{controller, rootsync};

const DRIFTS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Explain {
    /// The object, as kubectl names it: netpol/deny-all, Deployment/web or deployments.apps/web
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The object's namespace [default: the context's]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// The root engine's namespace
    #[arg(long, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    engine_namespace: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    object: ObjectId,
    exists: bool,
    /// `RootSync NAME` or `Application NAME`.
    owner: Option<String>,
    repo: Option<String>,
    /// The file and line.
    source: Option<String>,
    /// The commit that last changed it.
    commit: Option<String>,
    deletion_held: Option<String>,
    /// What others have added, and the engine leaves in place.
    kept_fields: Vec<KeptFields>,
    /// Newest first, for as long as the cluster keeps Events.
    drift: Vec<Incident>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Incident {
    time: String,
    message: String,
}

impl Explain {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let (kind, name) = self
            .object
            .split_once('/')
            .context("name the object as KIND/NAME, such as netpol/deny-all")?;
        let config = connection.config().await?;
        let namespace = self
            .namespace
            .clone()
            .unwrap_or(config.default_namespace.clone());
        let cluster = Cluster::new(config)?;
        let kind = find_kind(&cluster, kind).await?;
        let group = api_group(&kind.api_version);
        let id = ObjectId::new(
            group,
            &kind.kind,
            if kind.namespaced { &namespace } else { "" },
            name,
        );
        let live = cluster.get(&kind, &id.namespace, name).await?;
        let entry = self.find_entry(&cluster, &id).await?;
        if live.is_none() && entry.is_none() {
            bail!("{id} does not exist, and no RootSync has it; is it in another namespace (-n)?");
        }
        let (sync, tracked) = entry.unzip();
        let owner = live
            .as_ref()
            .and_then(Owner::of)
            .or(sync.as_ref().map(|sync| Owner::Root(sync.name().into())));
        let remarks = tracked
            .as_ref()
            .map(|tracked| tracked.remarks.clone())
            .unwrap_or_default();
        let explanation = Explanation {
            exists: live.is_some(),
            owner: owner.map(|owner| owner.to_string()),
            repo: sync.and_then(|sync| Some(rootsync::Status::of(&sync).sync.git_status?.repo)),
            source: tracked
                .as_ref()
                .and_then(|tracked| Some(tracked.target.as_ref()?.origin.to_string())),
            commit: tracked
                .as_ref()
                .map(|tracked| tracked.revision.to_string())
                .filter(|commit| !commit.is_empty()),
            deletion_held: tracked.and_then(|tracked| tracked.removal.held),
            kept_fields: [remarks.kept, remarks.added_by_hand].concat(),
            drift: self.recent_drift(&cluster, &id).await?,
            object: id,
        };
        match self.output.format {
            Some(format) => format.print(&explanation)?,
            None => print(explanation.text())?,
        }
        Ok(Outcome::Success)
    }

    /// The RootSync whose inventory has the object, and its entry.
    async fn find_entry(
        &self,
        cluster: &Cluster,
        id: &ObjectId,
    ) -> anyhow::Result<Option<(Object, Tracked)>> {
        for sync in cluster
            .list(&rootsync::kind(), &self.engine_namespace, "")
            .await
            .context("cannot list RootSyncs")?
        {
            let applier =
                controller::read_only_applier(cluster, &self.engine_namespace, sync.name()).await?;
            if let Some(tracked) = applier.tracked(id).filter(Tracked::was_applied) {
                return Ok(Some((sync, tracked)));
            }
        }
        Ok(None)
    }

    async fn recent_drift(
        &self,
        cluster: &Cluster,
        id: &ObjectId,
    ) -> anyhow::Result<Vec<Incident>> {
        let kind = Kind::namespaced("events.k8s.io/v1", "Event", "events");
        let events = cluster
            .list(&kind, &self.engine_namespace, "")
            .await
            .context("cannot list Events")?;
        let prefix = format!("{id}: ");
        let incident = |event: &Object| {
            let message = event.text("/note").strip_prefix(&prefix)?.into();
            Some(Incident {
                time: event.text("/eventTime").into(),
                message,
            })
        };
        let mut incidents: Vec<_> = events
            .iter()
            .filter(|it| it.text("/reason").starts_with("Drift"))
            .filter_map(incident)
            .collect();
        incidents.sort_by(|a, b| b.cmp(a));
        incidents.truncate(DRIFTS_SHOWN);
        Ok(incidents)
    }
}

/// Takes a kind, a plural or a short name, with or without its group. As in kubectl, the server's
/// order breaks ties.
async fn find_kind(cluster: &Cluster, text: &str) -> anyhow::Result<Arc<Kind>> {
    let text = text.to_lowercase();
    let (name, group) = text
        .split_once('.')
        .map_or((text.as_str(), None), |(name, group)| (name, Some(group)));
    let groups = Object(cluster.get_path("/apis").await?);
    let preferred = groups
        .list("/groups")
        .iter()
        .filter(|found| group.is_none_or(|group| found["name"] == group));
    let preferred =
        preferred.filter_map(|found| found["preferredVersion"]["groupVersion"].as_str());
    let versions: Vec<_> = group
        .is_none()
        .then_some("v1")
        .into_iter()
        .chain(preferred)
        .collect();
    let paths = versions.iter().map(|version| {
        format!(
            "/{}/{version}",
            if *version == "v1" { "api" } else { "apis" }
        )
    });
    let lists = join_all(paths.map(async |path| cluster.get_path(&path).await)).await;
    for (version, list) in versions.iter().zip(lists) {
        let list = Object(list.unwrap_or_default());
        let found = list
            .list("/resources")
            .iter()
            .filter(|it| it["name"].as_str().is_some_and(|name| !name.contains('/')))
            .find(|it| {
                let is_short = it["shortNames"]
                    .as_array()
                    .is_some_and(|names| names.iter().any(|short| short == name));
                is_short
                    || it["name"] == name
                    || it["kind"]
                        .as_str()
                        .is_some_and(|kind| kind.eq_ignore_ascii_case(name))
            });
        if let Some(kind) = found.and_then(|found| found["kind"].as_str()) {
            return Ok(cluster.kind(version, kind).await?);
        }
    }
    bail!("the cluster has no kind {text:?}; `kubectl api-resources` lists them")
}

impl Explanation {
    fn text(&self) -> String {
        let owner = self
            .owner
            .clone()
            .unwrap_or("nobody: it is not managed from Git".into());
        let facts = [
            ("owner", Some(owner)),
            (
                "state",
                (!self.exists).then(|| "missing from the cluster".into()),
            ),
            ("repository", self.repo.clone()),
            ("file", self.source.clone()),
            ("changed in", self.commit.clone()),
            (
                "deletion",
                self.deletion_held
                    .as_ref()
                    .map(|why| format!("held, because {why}")),
            ),
        ];
        let facts = facts
            .into_iter()
            .filter_map(|(name, value)| Some(format!("  {name:<12}{}", value?)));
        let kept = self.kept_fields.iter().map(|kept| {
            format!(
                "  kept        {}, added by {}",
                kept.summary(),
                kept.manager
            )
        });
        let drift = self
            .drift
            .iter()
            .map(|Incident { time, message }| format!("  drift       {time} {message}"));
        [self.object.to_string()]
            .into_iter()
            .chain(facts)
            .chain(kept)
            .chain(drift)
            .map(|line| printable(&line).into_owned() + "\n")
            .collect()
    }
}
