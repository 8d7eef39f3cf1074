//! `engine-root approve`: annotates a RootSync with the approval of its held deletions.

use std::time::Duration;

use anyhow::{bail, ensure};
use tandem_configsync::rootsync::{APPROVED, HeldDeletions, RootSync};
use tandem_manifest::printable;
use tandem_service::cli::{Connection, Outcome, print, print_line, print_note};
use tokio::time::timeout;

use super::{
    selection::{Selected, Selection, latest},
    status::{describe, note_lines},
};

/// Git's own shortest usual abbreviation.
const SHORTEST_COMMIT: usize = 7;
/// How long to wait to learn whether the approval covered all that would be deleted.
const RESULT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Approve {
    /// The approval that `engine-root status` prints. The commit alone, or its first seven
    /// characters, approves all that is held at it now
    #[arg(value_name = "COMMIT[/ID]")]
    approval: String,
    #[command(flatten)]
    selection: Selection,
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
        let selected = self.selection.find(connection).await?;
        let syncs = selected.syncs();
        let (sync, deletions) = find_held(&syncs, commit)?;
        ensure!(
            id.is_empty() || id == deletions.approval,
            "the held deletions have changed since {id} was shown; see `engine-root status`"
        );
        selected
            .annotate_as_caller(sync, APPROVED, Some(&deletions.approval))
            .await?;
        print_approved(sync, deletions)?;

        let handled = wait_until_handled(&selected, sync, &deletions.approval);
        match timeout(RESULT_TIMEOUT, handled).await {
            Ok(Some(sync)) if sync.status.held_deletions.is_some() => {
                print_line(
                    "Deletions are held again, since more would be deleted than was approved:",
                )?;
                print(describe(&sync))?;
                Ok(Outcome::Findings)
            }
            Ok(_) => Ok(Outcome::Success),
            Err(_) => {
                print_note("The engine has not answered yet. See `engine-root status`.");
                Ok(Outcome::Success)
            }
        }
    }
}

/// The one RootSync that holds deletions at a commit, which may be abbreviated.
fn find_held<'a>(
    syncs: &'a [RootSync],
    commit: &str,
) -> anyhow::Result<(&'a RootSync, &'a HeldDeletions)> {
    let mut matching = Vec::new();
    let mut commits = Vec::new();
    for sync in syncs {
        if let Some(deletions) = &sync.status.held_deletions {
            commits.push(deletions.commit.as_str());
            if deletions.commit.starts_with(&commit.to_lowercase()) {
                matching.push((sync, deletions));
            }
        }
    }
    match matching[..] {
        [only] => Ok(only),
        [] if commits.is_empty() => bail!("no deletions are held"),
        [] => bail!(
            "no deletions are held at {commit}, but some are at {}; see `engine-root status`",
            commits.join(", ")
        ),
        _ => bail!("several RootSyncs hold deletions at this commit; choose one with --name"),
    }
}

fn print_approved(sync: &RootSync, deletions: &HeldDeletions) -> anyhow::Result<()> {
    let held = &deletions.held;
    print_line(format!(
        "{}: approved {} deletion(s)",
        sync.name(),
        held.total
    ))?;
    for line in note_lines(held) {
        print_line(format!("  {}", printable(&line)))?;
    }
    let unlisted = held.total.saturating_sub(held.objects.len());
    if unlisted > 0 {
        print_line(format!("  and {unlisted} more"))?;
    }
    Ok(())
}

/// The RootSync once it no longer waits for `approval`, unless it has been deleted.
async fn wait_until_handled(
    selected: &Selected,
    sync: &RootSync,
    approval: &str,
) -> Option<RootSync> {
    let mut watch = selected.watch();
    loop {
        if watch.ready().await.is_ok() {
            let sync = latest(&watch, sync)?;
            let held = sync.status.held_deletions.as_ref();
            if held.is_none_or(|held| held.approval != approval) {
                return Some(sync);
            }
        }
        watch.changed().await;
    }
}
