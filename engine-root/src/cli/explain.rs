//! `engine-root explain`.

use std::sync::Arc;

use anyhow::{Context, bail};
use futures::future::join_all;
use serde::Serialize;
use serde_json::Value;
use tandem_configsync::{
    controller::{applier, reporter},
    rootsync::{self, RootSync},
};
use tandem_manifest::{Object, ObjectId, Owner, api_group, printable};
use tandem_service::cli::{Connection, Outcome, Output, print};
use tandem_sync::{Cluster, InventoryEntry, Kind, drift::KeptFields};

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
    /// The repository, chart or image.
    repo: Option<String>,
    /// The file and line.
    source: Option<String>,
    /// The commit that last changed it.
    commit: Option<String>,
    deletion_held: Option<String>,
    /// What others have added, and the engine leaves in place.
    kept_fields: Vec<KeptFields>,
    /// Newest first, for as long as the cluster keeps Events.
    drift: Vec<DriftEvent>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct DriftEvent {
    time: String,
    message: String,
}

impl Explanation {
    /// Adds what a RootSync's status and inventory say about the object.
    fn add_entry(&mut self, sync: RootSync, tracked: InventoryEntry) {
        if self.owner.is_none() {
            self.owner = Some(Owner::Root(sync.name().into()).to_string());
        }
        let location = sync.status.sync.location;
        let chart = location
            .helm_status
            .map(|helm| format!("{}/{}", helm.repo.trim_end_matches('/'), helm.chart));
        let image = location.oci_status.map(|oci| oci.image);
        self.repo = location.git_status.map(|git| git.repo).or(chart).or(image);
        self.source = tracked.target.map(|target| target.origin.to_string());
        if !tracked.revision.is_empty() {
            self.commit = Some(tracked.revision.to_string());
        }
        self.deletion_held = tracked.prune_state.held;
        self.kept_fields = [
            tracked.field_report.kept,
            tracked.field_report.added_by_hand,
        ]
        .concat();
    }

    fn text(&self) -> String {
        let mut lines = vec![self.object.to_string()];
        let mut add = |name: &str, value: &str| lines.push(format!("  {name:<12}{value}"));
        let owner = self.owner.as_deref();
        add(
            "owner",
            owner.unwrap_or("nobody: it is not managed from Git"),
        );
        if !self.exists {
            add("state", "missing from the cluster");
        }
        for (name, value) in [
            ("repository", &self.repo),
            ("file", &self.source),
            ("changed in", &self.commit),
        ] {
            if let Some(value) = value {
                add(name, value);
            }
        }
        if let Some(reason) = &self.deletion_held {
            add("deletion", &format!("held, because {reason}"));
        }
        for kept in &self.kept_fields {
            add(
                "kept",
                &format!("{}, added by {}", kept.summary(), kept.manager),
            );
        }
        for DriftEvent { time, message } in &self.drift {
            add("drift", &format!("{time} {message}"));
        }
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

impl Explain {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let (kind, name) = self
            .object
            .split_once('/')
            .context("name the object as KIND/NAME, such as netpol/deny-all")?;
        let config = connection.config().await?;
        let default_namespace = config.default_namespace.clone();
        let cluster = Cluster::new(config)?;
        let kind = find_kind(&cluster, kind).await?;
        let namespace = if kind.namespaced {
            self.namespace.as_deref().unwrap_or(&default_namespace)
        } else {
            ""
        };
        let id = ObjectId::new(api_group(&kind.api_version), &kind.kind, namespace, name);
        let live = cluster.get(&kind, namespace, name).await?;
        let entry = self.find_entry(&cluster, &id).await?;
        if live.is_none() && entry.is_none() {
            bail!("{id} does not exist, and no RootSync has it; is it in another namespace (-n)?");
        }
        let mut explanation = Explanation {
            exists: live.is_some(),
            owner: live
                .as_ref()
                .and_then(Owner::of)
                .map(|owner| owner.to_string()),
            repo: None,
            source: None,
            commit: None,
            deletion_held: None,
            kept_fields: Vec::new(),
            drift: self.recent_drift(&cluster, &id).await?,
            object: id,
        };
        if let Some((sync, tracked)) = entry {
            explanation.add_entry(sync, tracked);
        }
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
    ) -> anyhow::Result<Option<(RootSync, InventoryEntry)>> {
        let namespace = &self.engine_namespace;
        let syncs = cluster
            .list(&rootsync::kind(), namespace, "")
            .await
            .context("cannot list RootSyncs")?;
        for sync in syncs {
            let applier = applier::open_read_only(cluster, namespace, sync.name()).await?;
            if let Some(tracked) = applier
                .inventory_entry(id)
                .filter(InventoryEntry::was_applied)
            {
                return Ok(Some((RootSync::of(&sync), tracked)));
            }
        }
        Ok(None)
    }

    async fn recent_drift(
        &self,
        cluster: &Cluster,
        id: &ObjectId,
    ) -> anyhow::Result<Vec<DriftEvent>> {
        let kind = Kind::namespaced("events.k8s.io/v1", "Event", "events");
        let events = cluster
            .list(&kind, &self.engine_namespace, "")
            .await
            .context("cannot list Events")?;
        let prefix = reporter::note_prefix(id);
        let mut drift = Vec::new();
        for event in events {
            let is_drift = matches!(
                event.text("/reason"),
                reporter::DRIFT_REVERTED | reporter::DRIFT_DETECTED
            );
            if is_drift && let Some(message) = event.text("/note").strip_prefix(&prefix) {
                drift.push(DriftEvent {
                    time: event.text("/eventTime").into(),
                    message: message.into(),
                });
            }
        }
        drift.sort_by(|a, b| b.cmp(a));
        drift.truncate(DRIFTS_SHOWN);
        Ok(drift)
    }
}

/// Takes a kind, a plural or a short name, with or without its group. As in kubectl, the server's
/// order breaks ties.
async fn find_kind(cluster: &Cluster, text: &str) -> anyhow::Result<Arc<Kind>> {
    let text = text.to_lowercase();
    let (name, group) = match text.split_once('.') {
        Some((name, group)) => (name, Some(group)),
        None => (text.as_str(), None),
    };
    let versions = preferred_versions(cluster, group).await?;
    let paths = versions.iter().map(|version| match version.as_str() {
        "v1" => "/api/v1".to_owned(),
        version => format!("/apis/{version}"),
    });
    let lists = join_all(paths.map(async |path| cluster.get_path(&path).await)).await;
    for (version, list) in versions.iter().zip(lists) {
        let list = Object(list.unwrap_or_default());
        let mut resources = list.list("/resources").iter();
        if let Some(resource) = resources.find(|resource| is_named(resource, name))
            && let Some(kind) = resource["kind"].as_str()
        {
            return Ok(cluster.kind(version, kind).await?);
        }
    }
    bail!("the cluster has no kind {text:?}; `kubectl api-resources` lists them")
}

/// The preferred API version of one group, or of every group with the core group first.
async fn preferred_versions(cluster: &Cluster, group: Option<&str>) -> anyhow::Result<Vec<String>> {
    let mut versions = Vec::new();
    if group.is_none() {
        versions.push("v1".to_owned());
    }
    let groups = Object(cluster.get_path("/apis").await?);
    for served in groups.list("/groups") {
        if group.is_none_or(|group| served["name"] == group)
            && let Some(version) = served["preferredVersion"]["groupVersion"].as_str()
        {
            versions.push(version.into());
        }
    }
    Ok(versions)
}

/// Whether an entry of API discovery has this plural, short name or kind. A subresource never has.
fn is_named(resource: &Value, name: &str) -> bool {
    let Some(plural) = resource["name"].as_str() else {
        return false;
    };
    let mut short_names = resource["shortNames"].as_array().into_iter().flatten();
    let is_kind = resource["kind"]
        .as_str()
        .is_some_and(|kind| kind.eq_ignore_ascii_case(name));
    !plural.contains('/') && (plural == name || is_kind || short_names.any(|short| short == name))
}
