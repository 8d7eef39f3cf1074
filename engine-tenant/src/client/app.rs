//! `engine-tenant app`: its subcommands, and the simplest of them.

use anyhow::{Result, ensure};
use axum::http::Method;
use serde_json::Value;
use tandem_service::cli::{Connection, Outcome, Output};
use tenant_server::api::{Error, actions::RolloutAction};

use super::{
    args::{Name, Refresh},
    deletion,
    history::History,
    inspect,
    logs::Logs,
    rollout::{Promote, Rollout},
    show::{self, Detail},
    sync::{RollbackArgs, SyncArgs},
    transport::{Client, ConnectionFlags, Path},
    wait::Wait,
};

/// View and manage Applications
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: ConnectionFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List applications
    List(List),
    /// Show an application, its conditions and its objects
    Get(Get),
    /// Show what a sync would change; exits with 1 if anything would
    Diff(inspect::Diff),
    /// Print the manifests that an application declares
    Manifests(inspect::Manifests),
    /// Show the live objects, and what they own
    Resources(inspect::Resources),
    /// Print the logs of an application's Pods
    Logs(Logs),
    /// Sync, and show the progress; exits with 1 if it fails
    Sync(SyncArgs),
    /// Wait until applications are synced and healthy; exits with 1 if they will not be
    Wait(Wait),
    /// List past syncs
    History(History),
    /// Roll back to a past sync; exits with 1 if it fails
    Rollback(RollbackArgs),
    /// Stop the running operation
    TerminateOp(Name),
    /// List the deletions that are held, and approve them
    ConfirmDeletion(deletion::Confirm),
    /// Resume a paused Argo Rollout
    Promote(Promote),
    /// Abort an Argo Rollout's update, and return to its stable version
    Abort(Rollout),
    /// Try an aborted Argo Rollout's update again
    Retry(Rollout),
    /// Delete an application and its objects, and keep its data
    Delete(deletion::Delete),
    /// List the data that has outlived its application, or delete it
    Retained(deletion::Retained),
    /// Not offered: applications are created and changed in Git
    #[command(hide = true, aliases = ["set", "unset", "edit", "patch"])]
    Create {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
        _rest: Vec<String>,
    },
}

#[derive(clap::Args)]
struct List {
    /// Only this project's; may be repeated
    #[arg(long, short)]
    project: Vec<String>,
    /// Only those with these labels, such as env=prod
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// Only those in this namespace
    #[arg(long, short = 'N', value_name = "NAME")]
    app_namespace: Option<String>,
    /// Print a table, names alone, or data
    #[arg(long, short, value_enum, default_value = "wide", value_name = "FORMAT")]
    output: show::Listing,
}

#[derive(clap::Args)]
struct Get {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    refresh: Refresh,
    /// Show the latest operation too
    #[arg(long)]
    show_operation: bool,
    #[command(flatten)]
    output: Output,
}

impl Command {
    /// Runs the command.
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        ensure!(
            !matches!(self.action, Action::Create { .. }),
            Error::declared_in_git()
        );
        let client = &self.route.connect(connection).await?;
        match self.action {
            Action::Create { .. } => unreachable!("refused above"),
            Action::List(list) => list.run(client).await,
            Action::Get(get) => get.run(client).await,
            Action::Diff(diff) => diff.run(client).await,
            Action::Manifests(manifests) => manifests.run(client).await,
            Action::Resources(resources) => resources.run(client).await,
            Action::Logs(logs) => logs.run(client).await,
            Action::Sync(sync) => sync.run(client).await,
            Action::Wait(wait) => wait.run(client).await,
            Action::History(history) => history.run(client).await,
            Action::Rollback(rollback) => rollback.run(client).await,
            Action::TerminateOp(name) => terminate(client, &name).await,
            Action::ConfirmDeletion(confirm) => confirm.run(client).await,
            Action::Promote(promote) => promote.run(client).await,
            Action::Abort(rollout) => rollout.run(client, RolloutAction::Abort).await,
            Action::Retry(rollout) => rollout.run(client, RolloutAction::Retry).await,
            Action::Delete(delete) => delete.run(client).await,
            Action::Retained(retained) => retained.run(client).await,
        }
    }
}

impl List {
    async fn run(self, client: &Client) -> Result<Outcome> {
        let mut path = Path::new(&["applications"]);
        for project in &self.project {
            path = path.with("projects", project);
        }
        let path = path
            .with("selector", self.selector.unwrap_or_default())
            .with("appNamespace", self.app_namespace.unwrap_or_default());
        show::apps(&client.list(&path).await?, self.output)?;
        Ok(Outcome::Success)
    }
}

impl Get {
    async fn run(self, client: &Client) -> Result<Outcome> {
        let app = self.refresh.read(client, &self.name).await?;
        let detail = if self.show_operation {
            Detail::WithOperation
        } else {
            Detail::StatusOnly
        };
        show::app(&app, detail, self.output)?;
        Ok(Outcome::Success)
    }
}

async fn terminate(client: &Client, name: &Name) -> Result<Outcome> {
    let path = name.path().join("operation");
    client.send::<Value>(Method::DELETE, &path, None).await?;
    show::line(format_args!(
        "Application '{}' operation terminating",
        name.app
    ))?;
    Ok(Outcome::Success)
}
