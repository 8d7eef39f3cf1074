//! The `app` commands that read manifests and live objects: `diff`, `manifests` and `resources`.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::Object;
use tandem_service::cli::{self, Outcome, Output, Table};
use tenant_model::rules::plan::PlannedAction;
use tenant_server::api::diff::{self, Difference};

use super::{
    args::{Name, Refresh},
    last_diff::LastDiff,
    responses::{self, ResourceTree, TreeNode},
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
        let revision = self.revision.unwrap_or_default();
        let path = self.name.path().join("managed-resources");
        let diff: diff::Diff = client.get(&path.with("revision", revision)).await?;
        if let Err(error) = LastDiff::store(&app, &diff) {
            show::note(format_args!(
                "warning: `app sync` will not be bound to this diff: {error:#}"
            ));
        }
        let (differences, unchanged): (Vec<_>, Vec<_>) = diff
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
                for line in text.lines() {
                    show::line(line)?;
                }
            }
        }
        for item in unchanged
            .iter()
            .filter(|item| item.action != PlannedAction::None)
        {
            show::note(format_args!("Also in a sync: {}", heading(item)));
        }
        let commits = show::commits(&diff.revisions, &diff.commits);
        show::note(format_args!("Compared with {commits}"));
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
    #[arg(long, value_enum, default_value = "git")]
    source: Source,
    #[command(flatten)]
    output: Output,
}

/// The values of `--source`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Source {
    Git,
    Live,
}

impl Manifests {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        match self.source {
            Source::Git => {
                let revision = self.revision.as_deref().unwrap_or_default();
                let path = self.name.path().join("manifests");
                let response: responses::Manifests =
                    client.get(&path.with("revision", revision)).await?;
                self.print(&response.manifests)?;
            }
            Source::Live => {
                let path = self.name.path().join("managed-resources");
                let differences: Vec<Difference> = client.list(&path).await?;
                self.print(
                    differences
                        .iter()
                        .map(|difference| &difference.live_state)
                        .filter(|state| *state != "null"),
                )?;
                fail_on_errors(&differences, "are left out")?;
            }
        }
        Ok(Outcome::Success)
    }

    /// Prints objects that are given as JSON text.
    fn print<'a>(&self, texts: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let mut objects: Vec<Object> = Vec::new();
        for text in texts {
            objects.push(serde_json::from_str(text)?);
        }
        let format = self.output.format.unwrap_or_default();
        format.print_objects(&objects)?;
        Ok(())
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
        let response: Value = client.get(&self.name.path().join("resource-tree")).await?;
        let tree =
            ResourceTree::deserialize(&response).context("the response is not from the engine")?;
        for warning in &tree.warnings {
            show::note(format_args!("warning: {warning}"));
        }
        match self.output.format {
            Some(format) => format.print(&response)?,
            None => {
                let mut table = Table::new(["KIND/NAME", "NAMESPACE", "HEALTH", "MESSAGE"]);
                add_rows(&mut table, &tree.nodes, None, 0);
                cli::print(table)?;
            }
        }
        Ok(Outcome::Success)
    }
}

/// Adds the rows of the objects that have this `owner`, each followed by what it owns.
fn add_rows(table: &mut Table, nodes: &[TreeNode], owner: Option<&str>, depth: usize) {
    for node in nodes
        .iter()
        .filter(|node| node.parent() == owner && node.uid.is_some())
    {
        let indent = match depth {
            0 => String::new(),
            _ => "  ".repeat(depth - 1) + "└─",
        };
        let name = format!("{indent}{}/{}", node.kind, node.name);
        let (health, message) = match &node.health {
            Some(health) => (health.status.to_string(), health.message.clone()),
            None => Default::default(),
        };
        table.row([name, node.namespace.clone(), health, message]);
        add_rows(table, nodes, node.uid.as_deref(), depth + 1);
    }
}
