//! `engine-root status`.

use tandem_manifest::{Object, printable};
use tandem_service::cli::{Connection, Outcome, Output, print};

use super::selection::Choice;
use crate::rootsync::{self, Notes, conditions};

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let mut syncs = self.choice.find(connection).await?.all;
        syncs
            .iter_mut()
            .for_each(|sync| drop(sync.metadata_mut().remove("managedFields")));
        match self.output.format {
            Some(format) => format.print_objects(&syncs)?,
            None => print(syncs.iter().map(describe).collect::<Vec<_>>().join("\n"))?,
        }
        Ok(Outcome::findings_if(syncs.iter().any(needs_attention)))
    }
}

pub fn needs_attention(sync: &Object) -> bool {
    let status = rootsync::Status::of(sync);
    let troubles = [
        conditions::STALLED,
        conditions::DELETIONS_HELD,
        conditions::DRIFTED,
        conditions::FIGHTING,
    ];
    status.conditions.is_empty()
        || troubles
            .iter()
            .any(|trouble| status.holding(trouble).is_some())
}

/// One RootSync for people. The text ends with a line end.
pub fn describe(sync: &Object) -> String {
    let status = rootsync::Status::of(sync);
    let is = |condition| status.holding(condition).is_some();
    let state = match () {
        () if sync.is_terminating() => "Deleting",
        () if sync.0["metadata"]["generation"] != status.observed_generation => {
            "Pending; is the engine running?"
        }
        () if is(conditions::PAUSED) => "Paused",
        () if is(conditions::STALLED) => "Stalled",
        () if is(conditions::SYNCING) => "Syncing",
        () if is(conditions::HEALTHY) => "Synced, healthy",
        () => "Synced, not healthy",
    };
    let mut lines = vec![format!("{}: {state}", sync.name())];
    if let Some(git) = status
        .source
        .git_status
        .as_ref()
        .filter(|git| !git.repo.is_empty())
    {
        let revision = if git.revision == "HEAD" && !git.branch.is_empty() {
            &git.branch
        } else {
            &git.revision
        };
        let folder = if git.dir.is_empty() {
            String::new()
        } else {
            format!(", folder {}", git.dir)
        };
        lines.push(format!("  repository  {} at {revision}{folder}", git.repo));
    }
    let synced = if status.last_synced_commit.is_empty() {
        "nothing yet"
    } else {
        &status.last_synced_commit
    };
    lines.push(format!("  synced      {synced}"));
    if ![synced, ""].contains(&status.source.commit.as_str()) {
        lines.push(format!("  newest      {}", status.source.commit));
    }
    lines.push(format!("  objects     {}", status.objects));
    let notices = [
        conditions::PAUSED,
        conditions::FIELDS_IGNORED,
        conditions::MANIFEST_WARNING,
        conditions::FINALIZING,
    ];
    lines.extend(
        notices
            .iter()
            .filter_map(|kind| status.holding(kind))
            .map(|it| format!("  note        {}", it.message)),
    );
    let errors: Vec<_> = status
        .errors()
        .map(|error| error.error_message.clone())
        .collect();
    section(&mut lines, "Errors", status.error_count(), errors);
    for (title, notes) in [
        ("Waiting", &status.waiting),
        ("Not healthy", &status.unhealthy),
        ("Being deleted", &status.terminating),
        ("Retained", &status.retained),
        ("Drift left in place", &status.drifted),
        ("Fights", &status.fights),
    ] {
        section(&mut lines, title, notes.total, entries(notes));
    }
    if let Some(deletions) = &status.held_deletions {
        section(
            &mut lines,
            "Deletions held",
            deletions.held.total,
            entries(&deletions.held),
        );
        lines.push(format!("  To delete them: {}", deletions.command()));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn entries(notes: &Notes) -> Vec<String> {
    notes
        .objects
        .iter()
        .map(|note| format!("{}: {}", note.id, note.message))
        .collect()
}

fn section(lines: &mut Vec<String>, title: &str, total: usize, entries: Vec<String>) {
    if total > 0 {
        lines.push(format!("  {title} ({total}):"));
        lines.extend(entries.iter().map(|entry| format!("    {entry}")));
        lines.extend(
            (total > entries.len()).then(|| format!("    and {} more", total - entries.len())),
        );
    }
}
