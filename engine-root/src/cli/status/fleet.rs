//! `engine-root status --all-contexts`: one table of the RootSyncs in many clusters.

use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tandem_configsync::rootsync::{RootSync, conditions};
use tandem_manifest::{Object, truncate};
use tandem_review::count;
use tandem_service::{
    cli::{Connection, ConnectionError, Contexts, Format, Outcome, Table, print},
    time::period,
};
use tandem_source::blocking;
use tandem_sync::Cluster;

use super::{NEEDING_ATTENTION, needs_attention, state, tree};
use crate::cli::selection::{Selection, SelectionError};

/// The version of the JSON form.
const VERSION: u32 = 1;
/// How many clusters are read at a time. Each may start a program to log in.
const CONCURRENCY: usize = 32;
const DETAIL_BYTES: usize = 200;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Fleet {
    /// Print one table for all the contexts in the kubeconfig
    #[arg(long, group = "several")]
    all_contexts: bool,
    /// Print one table for these contexts
    #[arg(long, group = "several", value_name = "NAME", value_delimiter = ',')]
    contexts: Vec<String>,
    /// With several contexts, how long to wait for each cluster
    #[arg(
        long,
        requires = "several",
        value_name = "DURATION",
        default_value = "10s",
        value_parser = period
    )]
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error("cannot log in")]
    Client(#[source] tandem_sync::Error),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error("no answer within {0:?}; check the network, or raise --timeout")]
    Timeout(Duration),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterStatus {
    context: String,
    /// False if the cluster could not be reached, or refused the request.
    read: bool,
    /// Why it has no RootSync to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    root_syncs: Vec<SyncStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SyncStatus {
    name: String,
    parent: Option<String>,
    state: &'static str,
    needs_attention: bool,
    last_synced_commit: String,
    objects: usize,
    errors: usize,
    /// The most serious thing that its status reports.
    detail: String,
    #[serde(skip)]
    branch: String,
}

impl Fleet {
    pub fn is_requested(&self) -> bool {
        self.all_contexts || !self.contexts.is_empty()
    }

    pub async fn run(
        &self,
        connection: &Connection,
        selection: &Selection,
        format: Option<Format>,
    ) -> anyhow::Result<Outcome> {
        ensure!(
            connection.context.is_none(),
            "--context names one cluster; leave it out, or use --contexts"
        );
        let contexts = connection.contexts()?;
        let mut names = if self.all_contexts {
            contexts.names()
        } else {
            self.contexts.iter().map(String::as_str).collect()
        };
        names.sort_unstable();
        names.dedup();
        let read = async |name: &str| {
            let syncs = tokio::time::timeout(self.timeout, read(&contexts, name, selection)).await;
            ClusterStatus::new(name, syncs.unwrap_or(Err(ReadError::Timeout(self.timeout))))
        };
        let reads = stream::iter(names).map(read).buffer_unordered(CONCURRENCY);
        let mut clusters: Vec<_> = reads.collect().await;
        clusters.sort_by(|a, b| a.context.cmp(&b.context));

        match format {
            Some(format) => format.print(&json!({"version": VERSION, "clusters": clusters}))?,
            None => print(table(&clusters))?,
        }
        let unread = clusters.iter().filter(|cluster| !cluster.read).count();
        ensure!(
            unread == 0,
            "could not read {unread} of {}",
            count(clusters.len(), "cluster")
        );
        Ok(Outcome::findings_if(
            clusters.iter().any(ClusterStatus::needs_attention),
        ))
    }
}

async fn read(
    contexts: &Contexts,
    name: &str,
    selection: &Selection,
) -> Result<Vec<Object>, ReadError> {
    let config = contexts.config(Some(name)).await?;
    // This runs the context's credential plugin, which may hang.
    let cluster = blocking(move || Cluster::new(config)).await;
    let selected = selection
        .find_in(cluster.map_err(ReadError::Client)?)
        .await?;
    Ok(selected.objects)
}

impl ClusterStatus {
    fn new(context: &str, syncs: Result<Vec<Object>, ReadError>) -> Self {
        let read = match &syncs {
            Ok(_) => true,
            Err(ReadError::Selection(error)) => !matches!(error, SelectionError::List(_)),
            Err(_) => false,
        };
        let rows = tree::rows(syncs.as_deref().unwrap_or_default());
        Self {
            context: context.into(),
            read,
            error: syncs
                .as_ref()
                .err()
                .map(|error| tandem_service::describe(error)),
            root_syncs: rows.into_iter().map(SyncStatus::new).collect(),
        }
    }

    fn needs_attention(&self) -> bool {
        self.error.is_some() || self.root_syncs.iter().any(|sync| sync.needs_attention)
    }
}

impl SyncStatus {
    fn new(row: tree::Row) -> Self {
        let sync = RootSync::of(row.object);
        Self {
            name: sync.name().into(),
            parent: tree::parent(row.object),
            state: state(&sync),
            needs_attention: needs_attention(&sync),
            last_synced_commit: sync.status.last_synced_commit.clone(),
            objects: sync.status.objects,
            errors: sync.status.error_count(),
            detail: detail(&sync).unwrap_or_default(),
            branch: row.branch,
        }
    }
}

fn detail(sync: &RootSync) -> Option<String> {
    let status = &sync.status;
    if let Some(error) = status.errors().next() {
        return Some(error.error_message.clone());
    }
    let mut types = NEEDING_ATTENTION.iter().chain(&[conditions::PAUSED]);
    if let Some(condition) = types.find_map(|name| status.true_condition(name)) {
        return Some(format!("{}: {}", condition.r#type, condition.message));
    }
    let note = status
        .unhealthy
        .objects
        .first()
        .or(status.waiting.objects.first())?;
    Some(format!("{}: {}", note.id, note.message))
}

fn table(clusters: &[ClusterStatus]) -> Table {
    let mut table = Table::new([
        "CONTEXT", "ROOTSYNC", "STATE", "SYNCED", "OBJECTS", "DETAIL",
    ]);
    for cluster in clusters {
        let context = cluster.context.as_str();
        if let Some(error) = &cluster.error {
            let state = if cluster.read { "Missing" } else { "Unknown" };
            table.row([context, "-", state, "-", "-", error]);
        }
        for sync in &cluster.root_syncs {
            table.row([
                context,
                &format!("{}{}", sync.branch, sync.name),
                sync.state,
                short_revision(&sync.last_synced_commit),
                &sync.objects.to_string(),
                &truncate(sync.detail.clone(), DETAIL_BYTES),
            ]);
        }
    }
    table
}

/// The start of a commit's ID or an image's digest, or all of a chart's version.
fn short_revision(revision: &str) -> &str {
    let digest = revision.strip_prefix("sha256:").unwrap_or(revision);
    if digest.len() >= 40 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        &digest[..8]
    } else if revision.is_empty() {
        "-"
    } else {
        revision
    }
}
