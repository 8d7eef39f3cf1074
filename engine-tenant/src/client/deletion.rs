//! The `app` commands that delete, or approve a deletion. Each shows what would go before it acts.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use serde_json::{Value, json};
use tandem_manifest::{Object, printable};
use tandem_prune::{DELETION, allows};
use tandem_review::count;
use tandem_service::cli::{self, Outcome, Output, Table};
use tenant_model::{
    application::{self, Application, operation::Selection, status::HeldDeletions},
    metadata::Metadata,
};
use tenant_server::api::retained::{Deletion, Listed};
use tokio::time::{sleep, timeout};

use super::{
    app::{Name, done, selection},
    follow::{Goal, Patience},
    transport::{Client, Path},
};

/// How long `app confirm-deletion` waits to hear whether the approval covered all that would go.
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
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_name = "BOOL")]
    cascade: bool,
    /// Wait until it is gone, and then delete its data too
    #[arg(long)]
    delete_data: bool,
    /// Whether each object waits for what it owns to go
    #[arg(long, short, default_value = "foreground", value_parser = ["foreground", "background"])]
    propagation_policy: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Wait until it is gone
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    patience: Patience,
}

/// `app retained`.
#[derive(clap::Args)]
pub struct Retained {
    /// Only what this application has left: NAME, or NAMESPACE/NAME
    #[arg(value_name = "APP")]
    app: Option<String>,
    /// Only this object; may be repeated
    #[arg(long, value_name = "GROUP:KIND:[NAMESPACE/]NAME", value_parser = selection)]
    resource: Vec<Selection>,
    /// Delete it, after listing all that would go and asking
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
    cli::print_note(format_args!("{} [y/N]", printable(question)));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was deleted; answer y, or pass --yes"
    );
    Ok(())
}

/// Prints all that an approval would delete.
pub fn show_held(held: &HeldDeletions) -> io::Result<()> {
    for object in &held.objects {
        cli::print_line(printable(&format!("  {}: {}", object.id, object.message)))?;
    }
    match held.total.saturating_sub(held.objects.len()) {
        0 => Ok(()),
        more => cli::print_line(format_args!("  and {more} more")),
    }
}

impl Confirm {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let name = &self.name.app;
        let path = self.name.path();
        let held = client
            .get::<Application>(&path)
            .await?
            .to_status()
            .held_deletions;
        let held = held.with_context(|| format!("no deletion of '{name}' waits for approval"))?;
        let id = self.id.as_ref().unwrap_or(&held.approval);
        ensure!(
            *id == held.approval,
            "what '{name}' holds has changed since {id} was shown; see `app get {name}`"
        );
        show_held(&held)?;
        if self.id.is_none() && !self.yes && io::stdin().is_terminal() {
            ask(&format!("Delete {}?", count(held.total, "object")))?;
        }
        client
            .send::<Value>(
                Method::POST,
                &path.join("confirm-deletion").with("id", id),
                None,
            )
            .await?;
        match timeout(APPROVAL_WAIT, answer(client, &path, id)).await {
            Ok(None) => {}
            Ok(Some(held)) => {
                cli::print_line(
                    "Deletions are held again, since more would go than was approved:",
                )?;
                show_held(&held)?;
                return Ok(Outcome::Findings);
            }
            Err(_) => cli::print_note(printable(&format!(
                "The engine has not answered yet. See `app get {name}`."
            ))),
        }
        done(&format!("Application '{name}' deletions confirmed"))
    }
}

/// What an Application holds once it no longer waits for `approval`. It holds nothing if it is
/// gone.
async fn answer(client: &Client, path: &Path, approval: &str) -> Option<HeldDeletions> {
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
            self.name_data(client, &app).await;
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
        if (self.wait || self.delete_data)
            && self.patience.follow(client, &path, &Goal::Gone).await?
        {
            return Ok(Outcome::Findings);
        }
        if self.delete_data {
            let is_left_now = |it: &Listed| {
                let record = &it.content;
                let created = app
                    .created_at()
                    .map(|time| time.to_string())
                    .unwrap_or_default();
                record.app() == application::AppKey::of(&app) && record.since >= created
            };
            let left = client
                .list(&Path::new(&["retained"]))
                .await?
                .into_iter()
                .filter(is_left_now);
            delete_retained(client, left.collect(), self.yes).await?;
        }
        done(&format!("application '{name}' deleted"))
    }

    /// An Application that is broken must be deletable too, so a failure here only gives a note.
    async fn name_data(&self, client: &Client, app: &Object) {
        let data: Vec<Listed> = match client.list(&self.name.path().join("data")).await {
            Ok(data) => data,
            Err(error) => {
                return cli::print_note(printable(&format!(
                    "Its data cannot be listed: {error:#}"
                )));
            }
        };
        if data.is_empty() {
            return;
        }
        cli::print_note(match () {
            () if self.delete_data => "This data is deleted too:".into(),
            () if allows(app.annotation(DELETION)) => {
                format!("It has {DELETION}: allowed, so this data can go with it:")
            }
            () => format!(
                "This data is kept, unless it has {DELETION}: allowed. See `engine-tenant app \
                 retained`:"
            ),
        });
        for Listed { content, .. } in data {
            cli::print_note(printable(&format!("  {}: {}", content.id, content.reason)));
        }
    }
}

impl Retained {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let mut all: Vec<Listed> = client.list(&Path::new(&["retained"])).await?;
        all.retain(|Listed { content, .. }| {
            let is_of_app =
                |name: &String| *name == content.application || *name == content.app().to_string();
            self.app.as_ref().is_none_or(is_of_app)
                && (self.resource.is_empty()
                    || self.resource.iter().any(|it| it.matches(&content.id)))
        });
        if self.delete {
            ensure!(
                !all.is_empty(),
                "nothing of that name is retained; see `engine-tenant app retained`"
            );
            return delete_retained(client, all, self.yes)
                .await
                .map(|()| Outcome::Success);
        }
        if let Some(format) = self.output.format {
            format.print(&all)?;
            return Ok(Outcome::Success);
        }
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
        for Listed { content: it, .. } in &all {
            let app = it.app().to_string();
            let id = &it.id;
            let origin = &it.origin;
            table.row([
                &app,
                &origin.project,
                &origin.server,
                &id.kind,
                &id.namespace,
                &id.name,
                &it.since,
                &it.reason,
            ]);
        }
        cli::print(table)?;
        Ok(Outcome::Success)
    }
}

async fn delete_retained(client: &Client, objects: Vec<Listed>, yes: bool) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    let path = Path::new(&["retained", "delete"]);
    let records = objects.into_iter().map(|it| it.record).collect();
    let asked = Deletion {
        records,
        approval: String::new(),
    };
    let held: HeldDeletions = client.send(Method::POST, &path, Some(json!(asked))).await?;
    if held.total == 0 {
        return Ok(cli::print_line("it is gone already")?);
    }
    show_held(&held)?;
    if !yes {
        ask(&format!("Delete {} for good?", count(held.total, "object")))?;
    }
    // The records of objects that were gone already have been dropped.
    let listed: Vec<Listed> = client.list(&Path::new(&["retained"])).await?;
    let records = listed
        .into_iter()
        .map(|it| it.record)
        .filter(|record| asked.records.contains(record))
        .collect();
    client
        .send::<Value>(
            Method::POST,
            &path,
            Some(json!(Deletion {
                records,
                approval: held.approval
            })),
        )
        .await?;
    Ok(cli::print_line(format_args!(
        "deleted {}",
        count(held.total, "object")
    ))?)
}
