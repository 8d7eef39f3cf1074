//! `app history`.

use anyhow::Result;
use tandem_service::cli::{self, Outcome, Output, Table};
use tenant_model::{
    application::{
        Application,
        status::{Commit, HistoryEntry, IncompleteSync},
    },
    rules::history::TimelineEntry,
};
use tenant_server::api::source_changes;

use super::{args::Name, transport::Client};

const COLUMNS: [&str; 8] = [
    "ID",
    "DATE",
    "REVISION",
    "INITIATED BY",
    "RESULT",
    "AUTHOR",
    "SUBJECT",
    "SOURCE CHANGES",
];

/// `app history`.
#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    output: Output,
}

impl History {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let app: Application = client.get(&self.name.path()).await?;
        match self.output.format {
            Some(format) => format.print(&app.raw_history())?,
            None => cli::print(table(&app))?,
        }
        Ok(Outcome::Success)
    }
}

fn table(app: &Application) -> Table {
    let mut table = Table::new(COLUMNS);
    for entry in app.status().timeline() {
        table.row(match entry {
            TimelineEntry::Deployment(deployment) => deployment_row(app, deployment),
            TimelineEntry::Incomplete(sync) => incomplete_row(sync),
        });
    }
    table
}

fn deployment_row(app: &Application, deployment: &HistoryEntry) -> [String; COLUMNS.len()] {
    let suffix = if deployment.rollback {
        " (rollback)"
    } else {
        ""
    };
    [
        deployment.id.to_string(),
        deployment.deployed_at.0.to_string(),
        deployment.at.list().join(","),
        deployment.initiated_by.name().into(),
        format!("Succeeded{suffix}"),
        authors(&deployment.commits),
        subjects(&deployment.commits),
        source_changes::describe(app, deployment.id),
    ]
}

fn incomplete_row(sync: &IncompleteSync) -> [String; COLUMNS.len()] {
    let suffix = if sync.rollback { " (rollback)" } else { "" };
    [
        "-".into(),
        sync.finished_at.0.to_string(),
        sync.at.list().join(","),
        sync.initiated_by.name().into(),
        format!("{}{suffix}", sync.outcome()),
        authors(&sync.commits),
        subjects(&sync.commits),
        String::new(),
    ]
}

/// Leaves out the empty placeholders of sources that have no commit.
fn known(commits: &[Commit]) -> impl Iterator<Item = &Commit> {
    commits
        .iter()
        .filter(|commit| **commit != Commit::default())
}

fn authors(commits: &[Commit]) -> String {
    let authors: Vec<_> = known(commits).map(|commit| &*commit.author).collect();
    authors.join(", ")
}

fn subjects(commits: &[Commit]) -> String {
    let subjects: Vec<_> = known(commits).map(|commit| &*commit.subject).collect();
    subjects.join("; ")
}
