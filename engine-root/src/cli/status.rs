//! `engine-root status`, and the description of a RootSync that other commands print too.

mod fleet;
pub mod tree;

use tandem_configsync::rootsync::{self, GitStatus, Notes, RootSync, conditions};
use tandem_manifest::{Object, printable};
use tandem_service::cli::{Connection, Outcome, Output, print};

use self::fleet::Fleet;
use super::selection::Selection;

/// The conditions that make a command exit with 1.
const NEEDING_ATTENTION: [&str; 4] = [
    conditions::STALLED,
    conditions::DELETIONS_HELD,
    conditions::DRIFTED,
    conditions::FIGHTING,
];
/// The conditions whose messages are printed as notes.
const NOTED: [&str; 4] = [
    conditions::PAUSED,
    conditions::FIELDS_IGNORED,
    conditions::MANIFEST_WARNING,
    conditions::FINALIZING,
];

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    fleet: Fleet,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        if self.fleet.is_requested() {
            let format = self.output.format;
            return self.fleet.run(connection, &self.selection, format).await;
        }
        let mut selected = self.selection.find(connection).await?;
        let syncs = selected.syncs();
        match self.output.format {
            Some(format) => {
                for object in &mut selected.objects {
                    object.metadata_mut().remove("managedFields");
                }
                format.print_objects(&selected.objects)?;
            }
            None => print(describe_tree(&selected.objects))?,
        }
        Ok(Outcome::findings_if(syncs.iter().any(needs_attention)))
    }
}

pub fn needs_attention(sync: &RootSync) -> bool {
    let status = &sync.status;
    status.conditions.is_empty()
        || NEEDING_ATTENTION
            .iter()
            .any(|condition| status.is(condition))
}

/// Each RootSync, with those that it declares indented below it.
fn describe_tree(objects: &[Object]) -> String {
    let mut text = String::new();
    for row in tree::rows(objects) {
        if !text.is_empty() {
            text += &format!("{}\n", row.gap);
        }
        for (index, line) in describe(&RootSync::of(row.object)).lines().enumerate() {
            let margin = if index == 0 { &row.branch } else { &row.margin };
            text += &format!("{margin}{line}\n");
        }
    }
    text
}

/// One RootSync for people. The text ends with a newline.
pub fn describe(sync: &RootSync) -> String {
    let mut lines = vec![format!("{}: {}", sync.name(), state(sync))];
    lines.extend(overview(&sync.status));
    lines.extend(sections(&sync.status));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn state(sync: &RootSync) -> &'static str {
    let status = &sync.status;
    if sync.settings.is_deleting() {
        "Deleting"
    } else if sync.settings.generation != status.observed_generation {
        "Pending; is the engine running?"
    } else if status.is(conditions::PAUSED) {
        "Paused"
    } else if status.is(conditions::STALLED) {
        "Stalled"
    } else if status.is(conditions::SYNCING) {
        "Syncing"
    } else if status.is(conditions::HEALTHY) {
        "Synced, healthy"
    } else {
        "Synced, not healthy"
    }
}

fn overview(status: &rootsync::Status) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(git) = &status.source.location.git_status
        && !git.repo.is_empty()
    {
        lines.push(format!("  repository  {}", location(git)));
    }
    if let Some(helm) = &status.source.location.helm_status {
        lines.push(format!(
            "  chart       {} {} from {}",
            helm.chart, helm.version, helm.repo
        ));
    }
    if let Some(oci) = &status.source.location.oci_status {
        lines.push(format!("  image       {}{}", oci.image, folder(&oci.dir)));
    }
    let synced = match status.last_synced_commit.as_str() {
        "" => "nothing yet",
        commit => commit,
    };
    lines.push(format!("  synced      {synced}"));
    let newest = &status.source.commit;
    if !newest.is_empty() && newest != synced {
        lines.push(format!("  newest      {newest}"));
    }
    lines.push(format!("  objects     {}", status.objects));
    for condition in NOTED {
        if let Some(condition) = status.true_condition(condition) {
            lines.push(format!("  note        {}", condition.message));
        }
    }
    lines
}

fn location(git: &GitStatus) -> String {
    let revision = if git.revision == "HEAD" && !git.branch.is_empty() {
        &git.branch
    } else {
        &git.revision
    };
    format!("{} at {revision}{}", git.repo, folder(&git.dir))
}

/// What follows a repository or an image that is synced from one of its folders.
fn folder(dir: &str) -> String {
    match dir {
        "" => String::new(),
        dir => format!(", folder {dir}"),
    }
}

fn sections(status: &rootsync::Status) -> Vec<String> {
    let errors = status.errors().map(|error| error.error_message.clone());
    let mut lines = section("Errors", status.error_count(), errors.collect());
    for (title, notes) in [
        ("Waiting", &status.waiting),
        ("Not healthy", &status.unhealthy),
        ("Being deleted", &status.terminating),
        ("Retained", &status.retained),
        ("Drift left in place", &status.drifted),
        ("Fights", &status.fights),
    ] {
        lines.extend(section(title, notes.total, note_lines(notes)));
    }
    if let Some(deletions) = &status.held_deletions {
        let held = &deletions.held;
        lines.extend(section("Deletions held", held.total, note_lines(held)));
        lines.push(format!("  To delete them: {}", deletions.command()));
    }
    lines
}

/// `entries` are the first of `total`. An empty section has no lines.
fn section(title: &str, total: usize, entries: Vec<String>) -> Vec<String> {
    if total == 0 {
        return Vec::new();
    }
    let mut lines = vec![format!("  {title} ({total}):")];
    lines.extend(entries.iter().map(|entry| format!("    {entry}")));
    if total > entries.len() {
        lines.push(format!("    and {} more", total - entries.len()));
    }
    lines
}

pub fn note_lines(notes: &Notes) -> Vec<String> {
    notes
        .objects
        .iter()
        .map(|note| format!("{}: {}", note.id, note.message))
        .collect()
}
