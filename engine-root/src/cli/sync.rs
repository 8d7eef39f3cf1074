//! `engine-root sync`: annotates RootSyncs with a request to sync, and waits for their statuses to
//! show its result.

use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use tandem_configsync::rootsync::{RootSync, SYNC_REQUESTED, conditions};
use tandem_service::{
    cli::{Connection, Outcome, print},
    time::period,
};
use tandem_sync::watch::Reflector;
use tokio::time::{Instant, timeout_at};

use super::{
    selection::{Selection, latest},
    status::{describe, needs_attention},
};

#[derive(clap::Args)]
pub struct Sync {
    /// How long to wait for the outcome
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    timeout: Duration,
    #[command(flatten)]
    selection: Selection,
}

impl Sync {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let selected = self.selection.find(connection).await?;
        let syncs = selected.syncs();
        let requested_at = Timestamp::now();
        let deadline = Instant::now() + self.timeout;
        for sync in &syncs {
            selected
                .annotate(sync, SYNC_REQUESTED, Some(&requested_at.to_string()))
                .await?;
        }
        let mut watch = selected.watch();
        let mut has_findings = false;
        for sync in &syncs {
            let handled = wait_until_handled(&mut watch, sync, requested_at);
            let is_handled = timeout_at(deadline, handled).await.is_ok();
            let sync = latest(&watch, sync)
                .with_context(|| format!("{} has been deleted", sync.name()))?;
            print(describe(&sync))?;
            ensure!(
                is_handled,
                "{} has not finished within {} s",
                sync.name(),
                self.timeout.as_secs()
            );
            has_findings |= needs_attention(&sync) || sync.settings.requests.is_paused();
        }
        Ok(Outcome::findings_if(has_findings))
    }
}

async fn wait_until_handled(watch: &mut Reflector, sync: &RootSync, requested_at: Timestamp) {
    while !latest(watch, sync).is_some_and(|sync| has_handled_request(&sync, requested_at)) {
        watch.changed().await;
    }
}

/// Whether the status shows the result of the request made at that time, or of a later one.
pub fn has_handled_request(sync: &RootSync, requested_at: Timestamp) -> bool {
    let status = &sync.status;
    has_seen_request(sync, requested_at)
        && (!status.is(conditions::SYNCING) || status.is(conditions::PAUSED))
}

/// Whether the status comes from a reconcile after the request made at that time.
pub fn has_seen_request(sync: &RootSync, requested_at: Timestamp) -> bool {
    let last_request = &sync.settings.requests.sync;
    sync.status.last_handled_request == *last_request
        && last_request
            .parse()
            .is_ok_and(|time: Timestamp| time >= requested_at)
}
