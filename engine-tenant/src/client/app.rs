//! `engine-tenant app`.

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use serde_json::{Value, json};
use tandem_manifest::{ObjectId, printable};
use tandem_service::cli::{self, Connection, Outcome, Output};
use tenant_model::application::{
    self, Application,
    operation::{Selection, Strategy, Way},
    spec::Retry,
};
use tenant_server::api::{
    Error,
    actions::RolloutAction,
    operations::{Items, Rollback, Sync},
};

use super::{
    deletion, follow,
    follow::{Goal, Patience},
    inspect,
    last_diff::LastDiff,
    show,
    transport::{Client, Path, Route},
};

/// See and steer Applications
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: Route,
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
    Logs(inspect::Logs),
    /// Sync, and show the progress; exits with 1 if it fails
    Sync(SyncArgs),
    /// Wait until applications are synced and healthy; exits with 1 if they will not be
    Wait(follow::Wait),
    /// List past syncs
    History(History),
    /// Return to a past sync; exits with 1 if it fails
    Rollback(RollbackArgs),
    /// Stop the running operation
    TerminateOp(Name),
    /// List the deletions that are held, and approve them
    ConfirmDeletion(deletion::Confirm),
    /// Let a paused Argo Rollout go on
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

/// One Application.
#[derive(clap::Args)]
pub struct Name {
    /// NAME, or NAMESPACE/NAME for one outside the engine's namespace
    #[arg(value_name = "APP")]
    pub app: String,
}

impl Name {
    /// Its path in the API.
    pub fn path(&self) -> Path {
        path(&self.app)
    }
}

fn path(app: &str) -> Path {
    let (namespace, name) = app.split_once('/').unwrap_or(("", app));
    Path::new(&["applications", name]).with("appNamespace", namespace)
}

/// Several Applications.
#[derive(clap::Args)]
pub struct Names {
    /// NAME, or NAMESPACE/NAME for one outside the engine's namespace
    #[arg(
        value_name = "APP",
        required_unless_present = "selector",
        conflicts_with = "selector"
    )]
    apps: Vec<String>,
    /// Take the applications with these labels, such as env=prod
    #[arg(long, short = 'l', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
}

impl Names {
    /// Their paths in the API.
    pub async fn paths(&self, client: &Client) -> Result<Vec<Path>> {
        let Some(selector) = &self.selector else {
            return Ok(self.apps.iter().map(|app| path(app)).collect());
        };
        ensure!(
            selector.contains(char::is_alphanumeric),
            "the selector names no label"
        );
        let apps: Vec<Application> = client
            .list(&Path::new(&["applications"]).with("selector", selector))
            .await?;
        ensure!(!apps.is_empty(), "no application has the labels {selector}");
        Ok(apps
            .iter()
            .map(|app| path(&format!("{}/{}", app.namespace(), app.name())))
            .collect())
    }
}

/// The flags that have the engine look at the sources first.
#[derive(clap::Args)]
pub struct Refresh {
    /// Look for new commits first
    #[arg(long)]
    refresh: bool,
    /// Also render again, even if nothing has changed
    #[arg(long)]
    hard_refresh: bool,
}

impl Refresh {
    /// Reads an Application.
    pub async fn read(&self, client: &Client, name: &Name) -> Result<Application> {
        let depth = [(self.hard_refresh, "hard"), (self.refresh, "normal")]
            .into_iter()
            .find(|(is_on, _)| *is_on);
        client
            .get(
                &name
                    .path()
                    .with("refresh", depth.map_or("", |(_, depth)| depth)),
            )
            .await
    }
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

#[derive(clap::Args)]
struct History {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    output: Output,
}

/// The flags that a sync and a rollback share.
#[derive(clap::Args)]
struct Manner {
    /// Delete objects that are no longer declared
    #[arg(long)]
    prune: bool,
    /// Have the cluster check each write, and make none
    #[arg(long)]
    dry_run: bool,
    /// Do not wait for the outcome
    #[arg(long = "async")]
    detach: bool,
    #[command(flatten)]
    patience: Patience,
}

#[derive(clap::Args)]
struct SyncArgs {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    manner: Manner,
    /// Sync this revision in place of the source's own
    #[arg(long)]
    revision: Option<String>,
    /// Sync only this object, and run no hooks; may be repeated
    #[arg(long, value_name = "GROUP:KIND:[NAMESPACE/]NAME", value_parser = selection)]
    resource: Vec<Selection>,
    /// Whether to run hooks
    #[arg(long, default_value = "hook", value_parser = ["hook", "apply"])]
    strategy: String,
    /// Delete and create again an object that cannot be changed in place
    #[arg(long)]
    force: bool,
    /// Replace whole objects, in place of merging fields
    #[arg(long)]
    replace: bool,
    /// Retry this often after a failure
    #[arg(long, value_name = "N")]
    retry_limit: Option<u32>,
}

/// Reads the value of `--resource`.
pub fn selection(text: &str) -> Result<Selection, &'static str> {
    let [group, kind, rest] = text.splitn(3, ':').collect::<Vec<_>>()[..] else {
        return Err("expected such as apps:Deployment:web, or :Service:web in the core group");
    };
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    Ok(ObjectId::new(group, kind, namespace, name).into())
}

#[derive(clap::Args)]
struct RollbackArgs {
    #[command(flatten)]
    name: Name,
    /// The ID in `app history` [default: the last one that succeeded before the latest sync]
    id: Option<u64>,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
struct Rollout {
    #[command(flatten)]
    name: Name,
    /// The Rollout's name, if the application has several
    #[arg(long, value_name = "NAME")]
    rollout: Option<String>,
}

#[derive(clap::Args)]
struct Promote {
    #[command(flatten)]
    rollout: Rollout,
    /// Skip all remaining steps, pauses and analyses
    #[arg(long)]
    full: bool,
}

/// Prints a command's last line.
pub fn done(message: &str) -> Result<Outcome> {
    cli::print_line(printable(message))?;
    Ok(Outcome::Success)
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
            Action::Get(Get {
                name,
                refresh,
                show_operation,
                output,
            }) => {
                show::app(&refresh.read(client, &name).await?, show_operation, output)?;
                Ok(Outcome::Success)
            }
            Action::Diff(diff) => diff.run(client).await,
            Action::Manifests(manifests) => manifests.run(client).await,
            Action::Resources(resources) => resources.run(client).await,
            Action::Logs(logs) => logs.run(client).await,
            Action::Sync(sync) => sync.run(client).await,
            Action::Wait(wait) => wait.run(client).await,
            Action::History(History { name, output }) => {
                show::history(&client.get(&name.path()).await?, output)?;
                Ok(Outcome::Success)
            }
            Action::Rollback(rollback) => rollback.run(client).await,
            Action::TerminateOp(name) => {
                client
                    .send::<Value>(Method::DELETE, &name.path().join("operation"), None)
                    .await?;
                done(&format!("Application '{}' operation terminating", name.app))
            }
            Action::ConfirmDeletion(confirm) => confirm.run(client).await,
            Action::Promote(Promote {
                rollout,
                full: false,
            }) => rollout.act(client, RolloutAction::Resume, "promoted").await,
            Action::Promote(Promote {
                rollout,
                full: true,
            }) => {
                rollout
                    .act(client, RolloutAction::PromoteFull, "fully promoted")
                    .await
            }
            Action::Abort(rollout) => rollout.act(client, RolloutAction::Abort, "aborted").await,
            Action::Retry(rollout) => rollout.act(client, RolloutAction::Retry, "retried").await,
            Action::Delete(delete) => delete.run(client).await,
            Action::Retained(retained) => retained.run(client).await,
        }
    }
}

impl List {
    async fn run(self, client: &Client) -> Result<Outcome> {
        let path = self
            .project
            .iter()
            .fold(Path::new(&["applications"]), |path, name| {
                path.with("projects", name)
            });
        let path = path.with("selector", self.selector.unwrap_or_default());
        show::apps(
            &client
                .list(&path.with("appNamespace", self.app_namespace.unwrap_or_default()))
                .await?,
            self.output,
        )?;
        Ok(Outcome::Success)
    }
}

impl Manner {
    /// Follows the operation that an Application has just been `asked` for. Gives whether it has
    /// failed.
    async fn follow(&self, client: &Client, app: &Path, asked: &Application) -> Result<bool> {
        if self.detach {
            show::app(asked, false, self.patience.output)?;
            return Ok(false);
        }
        self.patience
            .follow(client, app, &Goal::end_of(asked))
            .await
    }
}

impl SyncArgs {
    async fn run(self, client: &Client) -> Result<Outcome> {
        let way = Some(Way { force: self.force });
        let strategy = match self.strategy.as_str() {
            "apply" => Some(Strategy {
                apply: way,
                hook: None,
            }),
            _ => self.force.then_some(Strategy {
                apply: None,
                hook: way,
            }),
        };
        let request = Sync {
            revision: self.revision.unwrap_or_default(),
            prune: self.manner.prune,
            dry_run: self.manner.dry_run,
            resources: Some(self.resource),
            strategy,
            sync_options: self.replace.then(|| Items {
                items: vec!["Replace=true".into()],
            }),
            retry_strategy: self.retry_limit.map(|limit| Retry {
                limit: limit.into(),
                ..Retry::default()
            }),
            ..Sync::default()
        };
        for path in self.names.paths(client).await? {
            let app = client.get(&path).await?;
            let mut request = request.clone();
            if let Some(diff) = LastDiff::load(&app) {
                diff.bind(client, &path, &mut request).await?;
            }
            let asked = client
                .send(Method::POST, &path.join("sync"), Some(json!(request)))
                .await?;
            if !request.dry_run && request.resources.iter().flatten().next().is_none() {
                LastDiff::forget(&app);
            }
            if self.manner.follow(client, &path, &asked).await? {
                return Ok(Outcome::Findings);
            }
        }
        Ok(Outcome::Success)
    }
}

impl RollbackArgs {
    async fn run(self, client: &Client) -> Result<Outcome> {
        let id = match self.id {
            Some(id) => id,
            None => {
                let app: Application = client.get(&self.name.path()).await?;
                app.status()
                    .rollback_targets()
                    .next()
                    .context("the application has no earlier sync to return to")?
                    .id
            }
        };
        let body = Rollback {
            id: id.into(),
            prune: self.manner.prune,
            dry_run: self.manner.dry_run,
            ..Rollback::default()
        };
        let asked = client
            .send(
                Method::POST,
                &self.name.path().join("rollback"),
                Some(json!(body)),
            )
            .await?;
        if let Some(notice) = application::credentials::notice_for_rollback(&asked, id) {
            cli::print_note(notice);
        }
        Ok(Outcome::findings_if(
            self.manner
                .follow(client, &self.name.path(), &asked)
                .await?,
        ))
    }
}

impl Rollout {
    async fn act(self, client: &Client, action: RolloutAction, past: &str) -> Result<Outcome> {
        let path = self
            .name
            .path()
            .join("resource")
            .join("actions")
            .with("group", "argoproj.io")
            .with("kind", "Rollout");
        let path = path.with("resourceName", self.rollout.unwrap_or_default());
        let rollout: ObjectId = client
            .send(Method::POST, &path, Some(action.name().into()))
            .await?;
        done(&format!("{rollout} {past}"))
    }
}
