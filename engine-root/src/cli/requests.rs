//! `engine-root sync`, `approve`, `pause` and `resume`: requests that the controller finds on the
//! RootSync.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tandem_manifest::{Object, printable};
use tandem_service::cli::{Connection, Outcome, print, print_line, print_note};
use tandem_sync::{
    Cluster,
    watch::{Query, Reflector},
};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    selection::Choice,
    status::{describe, entries, needs_attention},
};
use crate::rootsync::{self, APPROVED, PAUSED_UNTIL, Requests, SYNC_REQUESTED, Status, conditions};

/// Git's own shortest usual abbreviation.
const SHORTEST_COMMIT: usize = 7;
/// How long `approve` waits to hear whether the approval covered all that would go.
const APPROVAL_WAIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Sync {
    /// How long to wait for the outcome
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = tandem_service::time::period)]
    timeout: Duration,
    #[command(flatten)]
    choice: Choice,
}

impl Sync {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let syncs = self.choice.find(connection).await?;
        let asked = Timestamp::now();
        let deadline = Instant::now() + self.timeout;
        for sync in &syncs.all {
            syncs
                .annotate(sync, SYNC_REQUESTED, asked.to_string())
                .await?;
        }
        let query = Query::new(
            rootsync::API_VERSION,
            rootsync::KIND,
            &self.choice.namespace,
        );
        let mut reflector = Reflector::start(&syncs.cluster, query, |_, _| {});
        let mut has_findings = false;
        for first in &syncs.all {
            let is_done = loop {
                if reflector
                    .get(first.namespace(), first.name())
                    .is_some_and(|sync| has_answered(&sync, asked))
                {
                    break true;
                }
                if timeout_at(deadline, reflector.changed()).await.is_err() {
                    break false;
                }
            };
            let sync = reflector
                .get(first.namespace(), first.name())
                .with_context(|| format!("{} is gone", first.name()))?;
            print(describe(&sync))?;
            ensure!(
                is_done,
                "{} has not finished within {} s",
                sync.name(),
                self.timeout.as_secs()
            );
            has_findings |= needs_attention(&sync) || Requests::of(&sync).pause_left().is_some();
        }
        Ok(Outcome::findings_if(has_findings))
    }
}

/// Someone else's later request answers this one too.
pub fn has_answered(sync: &Object, asked: Timestamp) -> bool {
    let status = Status::of(sync);
    let latest = Requests::of(sync).sync;
    let is_handled = status.last_handled_request == latest
        && latest.parse().is_ok_and(|time: Timestamp| time >= asked);
    is_handled
        && (status.holding(conditions::SYNCING).is_none()
            || status.holding(conditions::PAUSED).is_some())
}

#[derive(clap::Args)]
pub struct Approve {
    /// What `engine-root status` names. The commit alone, or its first seven characters, stands for
    /// all that it holds now
    #[arg(value_name = "COMMIT[/ID]")]
    approval: String,
    #[command(flatten)]
    choice: Choice,
}

impl Approve {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let (commit, id) = self
            .approval
            .split_once('/')
            .unwrap_or((&self.approval, ""));
        ensure!(
            commit.len() >= SHORTEST_COMMIT,
            "give at least {SHORTEST_COMMIT} characters of the commit"
        );
        let syncs = self.choice.find(connection).await?;
        let held: Vec<_> = syncs
            .all
            .iter()
            .filter_map(|sync| Some((sync, Status::of(sync).held_deletions?)))
            .collect();
        let mut matching = held
            .iter()
            .filter(|(_, deletions)| deletions.commit.starts_with(&commit.to_lowercase()));
        let (sync, deletions) = match (matching.next(), matching.next()) {
            (Some(only), None) => only,
            (Some(_), Some(_)) => {
                bail!("several RootSyncs hold deletions at this commit; choose one with --name")
            }
            (None, _) if held.is_empty() => bail!("no deletions are held"),
            (None, _) => {
                let commits: Vec<_> = held
                    .iter()
                    .map(|(_, deletions)| deletions.commit.as_str())
                    .collect();
                bail!(
                    "no deletions are held at {}, but some are at {}; see `engine-root status`",
                    commit,
                    commits.join(", ")
                )
            }
        };
        ensure!(
            id.is_empty() || id == deletions.approval,
            "the held deletions have changed since {id} was shown; see `engine-root status`"
        );
        syncs
            .annotate(sync, APPROVED, deletions.approval.as_str())
            .await?;
        print_line(format!(
            "{}: approved {} deletion(s)",
            sync.name(),
            deletions.held.total
        ))?;
        entries(&deletions.held)
            .iter()
            .try_for_each(|entry| print_line(format!("  {}", printable(entry))))?;
        let unlisted = deletions
            .held
            .total
            .saturating_sub(deletions.held.objects.len());
        if unlisted > 0 {
            print_line(format!("  and {unlisted} more"))?;
        }
        let Ok(answered) = timeout(
            APPROVAL_WAIT,
            answer(&syncs.cluster, sync, &deletions.approval),
        )
        .await
        else {
            print_note("The engine has not answered yet. See `engine-root status`.");
            return Ok(Outcome::Success);
        };
        let Some(sync) = answered.filter(|sync| Status::of(sync).held_deletions.is_some()) else {
            return Ok(Outcome::Success);
        };
        print_line("Deletions are held again, since more would go than was approved:")?;
        print(describe(&sync))?;
        Ok(Outcome::Findings)
    }
}

/// The RootSync once it no longer waits for `approval`, unless it is gone.
async fn answer(cluster: &Cluster, sync: &Object, approval: &str) -> Option<Arc<Object>> {
    let query = Query::new(rootsync::API_VERSION, rootsync::KIND, sync.namespace());
    let mut reflector = Reflector::start(cluster, query, |_, _| {});
    loop {
        let is_listed = reflector.ready().await.is_ok();
        let now = reflector.get(sync.namespace(), sync.name());
        let held = now.as_ref().and_then(|now| Status::of(now).held_deletions);
        if is_listed && held.is_none_or(|held| held.approval != approval) {
            return now;
        }
        reflector.changed().await;
    }
}

#[derive(clap::Args)]
pub struct Pause {
    /// How long, such as 30m; the pause then ends by itself
    #[arg(long = "for", value_name = "DURATION", value_parser = tandem_service::time::period)]
    length: Duration,
    #[command(flatten)]
    choice: Choice,
}

impl Pause {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let until = rootsync::now()
            .checked_add(self.length)
            .context("the pause is too long")?
            .to_string();
        let syncs = self.choice.find(connection).await?;
        for sync in &syncs.all {
            syncs.annotate(sync, PAUSED_UNTIL, until.as_str()).await?;
            print_line(format!("{}: paused until {until}", sync.name()))?;
        }
        Ok(Outcome::Success)
    }
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    choice: Choice,
}

impl Resume {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let syncs = self.choice.find(connection).await?;
        for sync in &syncs.all {
            syncs.annotate(sync, PAUSED_UNTIL, Value::Null).await?;
            let news = if Requests::of(sync).pause_left().is_some() {
                "resumed"
            } else {
                "was not paused"
            };
            print_line(format!("{}: {news}", sync.name()))?;
        }
        Ok(Outcome::Success)
    }
}
