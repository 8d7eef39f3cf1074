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
    /// characters, or a chart's version, approves all that is held at it now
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
        let selected = self.selection.find(connection).await?;
        let syncs = selected.syncs();
        let (sync, deletions) = find_held(&syncs, commit, id)?;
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
    id: &str,
) -> anyhow::Result<(&'a RootSync, &'a HeldDeletions)> {
    let mut matching = Vec::new();
    let mut commits = Vec::new();
    for sync in syncs {
        if let Some(deletions) = &sync.status.held_deletions {
            commits.push(deletions.commit.as_str());
            if is_named(&deletions.commit, commit) {
                matching.push((sync, deletions));
            }
        }
    }
    // Several add-ons may be at one version.
    if matching
        .iter()
        .any(|(_, deletions)| deletions.approval == id)
    {
        matching.retain(|(_, deletions)| deletions.approval == id);
    }
    match matching[..] {
        [only] => Ok(only),
        [] if commits.is_empty() => bail!("no deletions are held"),
        [] if commit.len() < SHORTEST_COMMIT && is_hex(commit) => {
            bail!("give at least {SHORTEST_COMMIT} characters of the commit")
        }
        [] => bail!(
            "no deletions are held at {commit}, but some are at {}; see `engine-root status`",
            commits.join(", ")
        ),
        _ => bail!("several RootSyncs hold deletions at this commit; choose one with --name"),
    }
}

/// A commit or a digest may be abbreviated, and a chart's version may not.
fn is_named(held_at: &str, given: &str) -> bool {
    let is_abbreviation = given.len() >= SHORTEST_COMMIT && is_hex(held_at);
    held_at == given || (is_abbreviation && held_at.starts_with(&given.to_lowercase()))
}

fn is_hex(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit())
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

#[cfg(test)]
mod tests {
    use super::is_named;

    #[test]
    fn a_commit_may_be_abbreviated_and_a_version_may_not() {
        for (held_at, given, expected) in [
            ("3f2a9c1e5d", "3F2A9C1", true),
            ("3f2a9c1e5d", "3f2a9c", false),
            ("1.0.0", "1.0.0", true),
            ("1.0.0-RC1", "1.0.0-RC1", true),
            ("10.20.30", "10.20.3", false),
        ] {
            assert_eq!(is_named(held_at, given), expected, "{given}");
        }
    }
}
