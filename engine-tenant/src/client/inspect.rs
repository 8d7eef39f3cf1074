//! The `app` commands that read manifests, live objects and logs.

use anyhow::{Context, Result, bail};
use axum::http::Method;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::{Object, printable};
use tandem_service::cli::{self, Outcome, Output, Table};
use tenant_model::rules::plan::Action;
use tenant_server::api::{diff, diff::Difference, logs::Lines, tree::Pick};

use super::{
    answers::{self, LogEntry, ResourceTree, TreeNode},
    app::{Name, Refresh},
    last_diff::LastDiff,
    show,
    transport::Client,
};

/// `app diff`.
#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    refresh: Refresh,
    /// Compare with this revision in place of the source's own
    #[arg(long)]
    revision: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Diff {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let app = self.refresh.read(client, &self.name).await?;
        let asked = self.revision.unwrap_or_default();
        let diff: diff::Diff = client
            .get(
                &self
                    .name
                    .path()
                    .join("managed-resources")
                    .with("revision", &asked),
            )
            .await?;
        if let Err(error) = LastDiff::store(&app, &diff) {
            cli::print_note(printable(&format!(
                "warning: `app sync` will not be bound to this diff: {error:#}"
            )));
        }
        let (differences, others): (Vec<_>, Vec<_>) = diff
            .items
            .into_iter()
            .partition(|difference| difference.modified || difference.error.is_some());
        if let Some(format) = self.output.format {
            format.print(&differences)?;
        } else {
            for difference in differences.iter().filter(|difference| difference.modified) {
                let text = format!(
                    "===== {} =====\n{}",
                    heading(difference),
                    difference.unified()
                );
                text.lines()
                    .try_for_each(|line| cli::print_line(printable(line)))?;
            }
        }
        for other in others.iter().filter(|other| other.action != Action::None) {
            cli::print_note(printable(&format!("Also in a sync: {}", heading(other))));
        }
        cli::print_note(printable(&format!(
            "Compared with {}",
            show::commits(&diff.revisions, &diff.commits)
        )));
        fail_on_errors(&differences, "cannot be compared")?;
        Ok(Outcome::findings_if(!differences.is_empty()))
    }
}

/// An object, and what a sync does to it.
fn heading(difference: &Difference) -> String {
    let detail = match &difference.kept {
        Some(why) => format!(": {why}"),
        None if difference.hook => format!(" in {}", difference.step),
        None => String::new(),
    };
    format!("{} ({}{detail})", difference.id, difference.action.verb())
}

fn fail_on_errors(differences: &[Difference], consequence: &str) -> Result<()> {
    let errors: Vec<_> = differences
        .iter()
        .filter_map(|difference| difference.error.as_deref())
        .collect();
    if !errors.is_empty() {
        bail!("some objects {consequence}:\n{}", errors.join("\n"));
    }
    Ok(())
}

/// `app manifests`.
#[derive(clap::Args)]
pub struct Manifests {
    #[command(flatten)]
    name: Name,
    /// Render this revision in place of the source's own
    #[arg(long, conflicts_with = "source")]
    revision: Option<String>,
    /// Print what is declared, or what is live
    #[arg(long, default_value = "git", value_parser = ["git", "live"])]
    source: String,
    #[command(flatten)]
    output: Output,
}

impl Manifests {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let mut differences: Vec<Difference> = Vec::new();
        let texts: Vec<String> = if self.source == "live" {
            differences = client
                .list(&self.name.path().join("managed-resources"))
                .await?;
            differences
                .iter()
                .map(|difference| difference.live_state.clone())
                .filter(|state| state != "null")
                .collect()
        } else {
            let path = self
                .name
                .path()
                .join("manifests")
                .with("revision", self.revision.unwrap_or_default());
            client.get::<answers::Manifests>(&path).await?.manifests
        };
        let objects = texts
            .iter()
            .map(|text| serde_json::from_str(text))
            .collect::<Result<Vec<Object>, _>>()?;
        self.output
            .format
            .unwrap_or_default()
            .print_objects(&objects)?;
        fail_on_errors(&differences, "are left out")?;
        Ok(Outcome::Success)
    }
}

/// `app resources`.
#[derive(clap::Args)]
pub struct Resources {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    output: Output,
}

impl Resources {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let answer: Value = client.get(&self.name.path().join("resource-tree")).await?;
        let tree = ResourceTree::deserialize(&answer).context("the answer is not the engine's")?;
        for warning in &tree.warnings {
            cli::print_note(format_args!("warning: {}", printable(warning)));
        }
        match self.output.format {
            Some(format) => format.print(&answer)?,
            None => {
                let mut table = Table::new(["KIND/NAME", "NAMESPACE", "HEALTH", "MESSAGE"]);
                branch(&mut table, &tree.nodes, None, 0);
                cli::print(table)?;
            }
        }
        Ok(Outcome::Success)
    }
}

/// Adds the rows of the objects that have this `owner`, each followed by what it owns.
fn branch(table: &mut Table, nodes: &[TreeNode], owner: Option<&str>, depth: usize) {
    for node in nodes
        .iter()
        .filter(|node| node.parent() == owner && node.uid.is_some())
    {
        let indent = depth
            .checked_sub(1)
            .map(|depth| "  ".repeat(depth) + "└─")
            .unwrap_or_default();
        let name = format!("{indent}{}/{}", node.kind, node.name);
        let (health, message) = match &node.health {
            Some(health) => (health.status.to_string(), health.message.clone()),
            None => Default::default(),
        };
        table.row([name, node.namespace.clone(), health, message]);
        branch(table, nodes, node.uid.as_deref(), depth + 1);
    }
}

/// `app logs`.
#[derive(clap::Args)]
pub struct Logs {
    #[command(flatten)]
    app: Name,
    /// Only the Pods of objects in this API group
    #[arg(long, default_value = "", hide_default_value = true)]
    group: String,
    /// Only the Pods of objects of this kind
    #[arg(long, default_value = "", hide_default_value = true)]
    kind: String,
    /// Only the Pods of objects with this name
    #[arg(long, default_value = "", hide_default_value = true)]
    name: String,
    /// This container [default: each Pod's default one]
    #[arg(long, short, default_value = "", hide_default_value = true)]
    container: String,
    /// Only lines that hold this text
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    filter: String,
    /// Only the last N lines of each Pod
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Only the lines of the last N seconds
    #[arg(long, value_name = "N")]
    since_seconds: Option<u64>,
    /// Keep printing new lines
    #[arg(long, short)]
    follow: bool,
    /// The lines of the container's previous run
    #[arg(long, short)]
    previous: bool,
    /// Start each line with its Pod's name
    #[arg(long)]
    prefix: bool,
}

impl Logs {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let Self {
            app,
            group,
            kind,
            name,
            container,
            filter,
            follow,
            previous,
            ..
        } = self;
        let pick = Pick {
            group,
            kind,
            resource_name: name,
            ..Pick::default()
        };
        let tail_lines = self.tail.unwrap_or(0);
        let since_seconds = self.since_seconds.unwrap_or(0);
        let lines = Lines {
            container,
            filter,
            follow,
            previous,
            tail_lines,
            since_seconds,
            ..Lines::default()
        };
        let mut chunks = client
            .open(
                Method::GET,
                &app.path().join("logs").with_all(&pick).with_all(&lines),
                None,
            )
            .await?;
        let mut pending = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            pending.extend(chunk);
            let whole = pending
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |end| end + 1);
            for line in serde_json::Deserializer::from_slice(pending.drain(..whole).as_slice())
                .into_iter::<LogEntry>()
            {
                let entry = line.context("the answer is not the engine's")?;
                if entry.result.last {
                    return Ok(Outcome::Success);
                }
                print_entry(&entry, self.prefix)?;
            }
        }
        bail!("the stream has ended early; the token may have expired, or the engine restarted")
    }
}

/// Tabs stay, as stack traces need them; whatever else could steer the terminal is spelt out.
fn print_entry(entry: &LogEntry, with_pod: bool) -> std::io::Result<()> {
    if let Some(error) = &entry.error {
        cli::print_note(format_args!("warning: {}", printable(&error.message)));
        return Ok(());
    }
    let pod = if with_pod {
        format!("[{}] ", printable(&entry.result.pod_name))
    } else {
        String::new()
    };
    cli::print_line(
        pod + &entry
            .result
            .content
            .split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t"),
    )
}
