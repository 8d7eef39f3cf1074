//! Follows the first sync, and prints its progress.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use tandem_configsync::rootsync::{self, NAMESPACE, RootSync, Status, conditions};
use tandem_manifest::printable;
use tandem_service::cli::print_note;
use tandem_sync::Cluster;
use tokio::time::{Instant, sleep};

use crate::cli::{
    install::local_controller::POLL_INTERVAL,
    status::describe,
    sync::{has_handled_request, has_seen_request},
};

/// How long a stall must last to count. A first sync can fail for a moment, as when a webhook is
/// not yet served, and the controller tries again.
const STALL_GRACE: Duration = Duration::from_secs(10);

/// Returns the RootSync `name` once its status shows the result of the request to sync.
pub async fn follow(
    cluster: &Cluster,
    name: &str,
    requested_at: Timestamp,
    deadline: Instant,
) -> Result<RootSync> {
    let mut last_line = String::new();
    let mut last_not_stalled = Instant::now();
    loop {
        let sync = match cluster.get(&rootsync::kind(), NAMESPACE, name).await {
            Err(error) if error.is_transient() && Instant::now() < deadline => {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            result => RootSync::of(&result?.context("the RootSync has been deleted")?),
        };
        let is_stalled = sync.status.is(conditions::STALLED);
        if !is_stalled {
            last_not_stalled = Instant::now();
        }
        let is_late = Instant::now() >= deadline;
        let may_recover = is_stalled && !is_late && last_not_stalled.elapsed() <= STALL_GRACE;
        if has_handled_request(&sync, requested_at) && !may_recover {
            return Ok(sync);
        }
        // Only the engine in the cluster runs the other RootSyncs, and it waits for this one's Lease.
        let syncing = sync.status.true_condition(conditions::SYNCING);
        if has_seen_request(&sync, requested_at)
            && syncing.is_some_and(|syncing| syncing.reason == conditions::WAITING_FOR_ROOTSYNCS)
        {
            return Ok(sync);
        }
        ensure!(
            !is_late,
            "the sync has not finished in time\n{}",
            describe(&sync)
        );
        if let Some(line) = progress_line(&sync.status)
            && line != last_line
        {
            print_note(printable(&line));
            last_line = line;
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn progress_line(status: &Status) -> Option<String> {
    if let Some(error) = status.errors().next() {
        return Some(format!("Trying again: {}", error.error_message));
    }
    let commit = &status.true_condition(conditions::SYNCING)?.commit;
    let mut line = format!("Syncing {commit:.7}");
    if let Some(first) = status.waiting.objects.first() {
        line += &format!(
            ": {} objects are applied and {} wait; {} {}",
            status.objects, status.waiting.total, first.id, first.message
        );
    }
    Some(line)
}
