//! The `app` commands that delete, or approve a deletion. Each shows what would be deleted before
//! it acts.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use axum::http::Method;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_prune::{DELETION, allows};
use tandem_review::count;
use tandem_service::cli::{self, Outcome, Output, Table};
use tenant_model::{
    application::{AppKey, Application, operation::Selection, status::HeldDeletions},
    metadata::Metadata,
};
use tenant_server::api::retained::{DeleteRetainedBody, ListedRecord};
use tokio::time::{sleep, timeout};

use super::{
    args::{Name, parse_resource},
    show,
    transport::{Client, Path},
    wait::{Goal, WaitFlags},
};

/// How long `app confirm-deletion` waits to hear whether the approval covered everything.
const APPROVAL_WAIT: Duration = Duration::from_secs(20);
const APPROVAL_POLL: Duration = Duration::from_millis(250);

/// `app confirm-deletion`.
#[derive(clap::Args)]
pub struct Confirm {
    #[command(flatten)]
    name: Name,
    /// The id that `app get` shows [default: whatever is held now, which is listed first]
    id: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

/// `app delete`.
#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    name: Name,
    /// Delete its objects too, except those that hold data; --cascade=false leaves them all
    #[arg(
        long,
        default_value_t = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    cascade: bool,
    /// Wait until it is gone, and then delete its data too
    #[arg(long)]
    delete_data: bool,
    /// Whether each object waits for what it owns to be deleted
    #[arg(long, short, default_value = "foreground", value_parser = ["foreground", "background"])]
    propagation_policy: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Wait until it is gone
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

/// `app retained`.
#[derive(clap::Args)]
pub struct Retained {
    /// Only what this application has left: NAME, or NAMESPACE/NAME
    #[arg(value_name = "APP")]
    app: Option<String>,
    /// Only this object; may be repeated
    #[arg(long, value_name = "GROUP:KIND:[NAMESPACE/]NAME", value_parser = parse_resource)]
    resource: Vec<Selection>,
    /// Delete it, after listing everything that would be deleted and asking
    #[arg(long, requires = "app")]
    delete: bool,
    /// Do not ask first
    #[arg(long, short, requires = "delete")]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

/// Fails unless the answer on the standard input is yes.
fn ask(question: &str) -> Result<()> {
    show::note(format_args!("{question} [y/N]"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was deleted; answer y, or pass --yes"
    );
    Ok(())
}

impl Confirm {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let name = &self.name.app;
        let path = self.name.path();
        let app: Application = client.get(&path).await?;
        let Some(held) = app.to_status().held_deletions else {
            bail!("no deletion of '{name}' waits for approval");
        };
        let id = self.id.as_ref().unwrap_or(&held.approval);
        ensure!(
            *id == held.approval,
            "what '{name}' holds has changed since {id} was shown; see `app get {name}`"
        );
        show::held_deletions(&held)?;
        if self.id.is_none() && !self.yes && io::stdin().is_terminal() {
            ask(&format!("Delete {}?", count(held.total, "object")))?;
        }
        let confirm = path.join("confirm-deletion").with("id", id);
        client.send::<Value>(Method::POST, &confirm, None).await?;
        match timeout(APPROVAL_WAIT, held_after_approval(client, &path, id)).await {
            Ok(None) => {}
            Ok(Some(held)) => {
                cli::print_line(
                    "Deletions are held again, since more would be deleted than was approved:",
                )?;
                show::held_deletions(&held)?;
                return Ok(Outcome::Findings);
            }
            Err(_) => show::note(format_args!(
                "The engine has not answered yet. See `app get {name}`."
            )),
        }
        show::line(format_args!("Application '{name}' deletions confirmed"))?;
        Ok(Outcome::Success)
    }
}

/// Waits until the controller has taken `approval`, and returns the deletions that the Application
/// holds then. It holds none if it is gone.
async fn held_after_approval(
    client: &Client,
    path: &Path,
    approval: &str,
) -> Option<HeldDeletions> {
    loop {
        let app: Application = client.get(path).await.ok()?;
        let held = app.to_status().held_deletions?;
        if held.approval != approval {
            return Some(held);
        }
        sleep(APPROVAL_POLL).await;
    }
}

impl Delete {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        ensure!(
            self.cascade || !self.delete_data,
            "--delete-data would take data from objects that --cascade=false leaves"
        );
        let name = &self.name.app;
        let path = self.name.path();
        let app: Application = client.get(&path).await?;
        if self.cascade {
            self.announce_data(client, &app).await;
        }
        if !self.yes && (self.delete_data || io::stdin().is_terminal()) {
            let objects = if self.cascade {
                "and its objects"
            } else {
                "and leave its objects"
            };
            ask(&format!("Delete '{name}' {objects}?"))?;
        }
        let request = path
            .clone()
            .with("cascade", self.cascade)
            .with("propagationPolicy", &self.propagation_policy);
        client.send::<Value>(Method::DELETE, &request, None).await?;
        if self.wait || self.delete_data {
            let outcome = self.wait_flags.wait(client, &path, &Goal::Deleted).await?;
            if outcome != Outcome::Success {
                return Ok(outcome);
            }
        }
        if self.delete_data {
            let mut retained = list_retained(client).await?;
            retained.retain(|listed| is_left_by(listed, &app));
            delete_retained(client, retained, Prompt::unless(self.yes)).await?;
        }
        show::line(format_args!("application '{name}' deleted"))?;
        Ok(Outcome::Success)
    }

    /// Lists the Application's data, and says what will become of it. An Application that is broken
    /// must be deletable too, so a failure here only prints a note.
    async fn announce_data(&self, client: &Client, app: &Object) {
        let data: Vec<ListedRecord> = match client.list(&self.name.path().join("data")).await {
            Ok(data) => data,
            Err(error) => {
                show::note(format_args!("Its data cannot be listed: {error:#}"));
                return;
            }
        };
        if data.is_empty() {
            return;
        }
        let heading = if self.delete_data {
            "This data is deleted too:".into()
        } else if allows(app.annotation(DELETION)) {
            format!("It has {DELETION}: allowed, so this data can be deleted with it:")
        } else {
            format!(
                "This data is kept, unless it has {DELETION}: allowed. See `engine-tenant app \
                 retained`:"
            )
        };
        cli::print_note(heading);
        for ListedRecord { content, .. } in data {
            show::note(format_args!("  {}: {}", content.id, content.reason));
        }
    }
}

/// Whether this very Application has left an object, and not an earlier one of the same name.
fn is_left_by(listed: &ListedRecord, app: &Application) -> bool {
    let record = &listed.content;
    let created_at = app.created_at().map(|time| time.to_string());
    record.app() == AppKey::of(app) && record.since >= created_at.unwrap_or_default()
}

impl Retained {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let mut retained = list_retained(client).await?;
        retained.retain(|listed| self.selects(listed));
        if self.delete {
            ensure!(
                !retained.is_empty(),
                "nothing of that name is retained; see `engine-tenant app retained`"
            );
            delete_retained(client, retained, Prompt::unless(self.yes)).await?;
        } else if let Some(format) = self.output.format {
            format.print(&retained)?;
        } else {
            cli::print(retained_table(&retained))?;
        }
        Ok(Outcome::Success)
    }

    fn selects(&self, listed: &ListedRecord) -> bool {
        let record = &listed.content;
        let matches_app = match &self.app {
            Some(name) => *name == record.application || *name == record.app().to_string(),
            None => true,
        };
        let matches_resource = self.resource.is_empty()
            || self
                .resource
                .iter()
                .any(|resource| resource.matches(&record.id));
        matches_app && matches_resource
    }
}

fn retained_table(retained: &[ListedRecord]) -> Table {
    let mut table = Table::new([
        "APPLICATION",
        "PROJECT",
        "CLUSTER",
        "KIND",
        "NAMESPACE",
        "NAME",
        "SINCE",
        "REASON",
    ]);
    for listed in retained {
        let record = &listed.content;
        table.row([
            &record.app().to_string(),
            &record.origin.project,
            &record.origin.server,
            &record.id.kind,
            &record.id.namespace,
            &record.id.name,
            &record.since,
            &record.reason,
        ]);
    }
    table
}

async fn list_retained(client: &Client) -> Result<Vec<ListedRecord>> {
    client.list(&Path::new(&["retained"])).await
}

/// Whether to ask before deleting.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prompt {
    Ask,
    Skip,
}

impl Prompt {
    fn unless(yes: bool) -> Self {
        if yes { Self::Skip } else { Self::Ask }
    }
}

/// Deletes in two requests. The first returns what would be deleted, and the approval that the
/// second sends back.
async fn delete_retained(
    client: &Client,
    objects: Vec<ListedRecord>,
    prompt: Prompt,
) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    let path = Path::new(&["retained", "delete"]);
    let preview = DeleteRetainedBody {
        records: objects.into_iter().map(|listed| listed.record).collect(),
        approval: String::new(),
    };
    let held: HeldDeletions = client
        .send(Method::POST, &path, Some(json!(preview)))
        .await?;
    if held.total == 0 {
        cli::print_line("it is gone already")?;
        return Ok(());
    }
    show::held_deletions(&held)?;
    let objects = count(held.total, "object");
    if prompt == Prompt::Ask {
        ask(&format!("Delete {objects} for good?"))?;
    }
    // The first request has dropped the records of objects that were gone already.
    let records = list_retained(client)
        .await?
        .into_iter()
        .map(|listed| listed.record)
        .filter(|record| preview.records.contains(record))
        .collect();
    let approved = DeleteRetainedBody {
        records,
        approval: held.approval,
    };
    client
        .send::<Value>(Method::POST, &path, Some(json!(approved)))
        .await?;
    cli::print_line(format_args!("deleted {objects}"))?;
    Ok(())
}
