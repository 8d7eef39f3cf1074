//! `engine-tenant appset`.

mod preview;

use anyhow::{Context, bail, ensure};
use axum::http::Method;
use serde_json::{Value, json};
use tandem_manifest::{Object, printable};
use tandem_service::cli::{self, Connection, Outcome, Output, Table};
use tandem_sync::{Cluster, Patch, Write};
use tenant_model::applicationset::{
    APPROVED_DELETION, ApplicationSet, PAUSED, kind,
    status::{ConditionKind, Deletion, ListedApplication, Status},
};

use crate::client::{Path, Route};

/// Not one of kubectl's names, so that the root engine leaves these annotations on a set that it
/// owns.
const WRITE_AS: &str = "tandem-cli";

/// Preview, inspect and steer ApplicationSets
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: Route,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the Applications that the sets in a file would make
    Generate(preview::Preview),
    /// List the sets of the namespace
    List(Output),
    /// Show a set, its Applications and what its rollout waits for
    Get {
        /// The set
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Keep a rollout from starting any more syncs
    Pause {
        /// The set
        name: String,
    },
    /// Let a paused rollout go on
    Resume {
        /// The set
        name: String,
    },
    /// Let a set delete most of its Applications
    Approve {
        /// The set
        name: String,
        /// The held deletion's id, as `appset get` shows it
        id: String,
    },
}

impl Command {
    /// Runs the command.
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        if self.route.is_remote() && !matches!(self.action, Action::Generate(_)) {
            return self.ask_engine(connection).await;
        }
        let hub = async || anyhow::Ok(Cluster::new(connection.config().await?)?);
        let find = async |name: &str| {
            let hub = hub().await?;
            let (namespace, name) = name
                .split_once('/')
                .unwrap_or((&self.route.namespace, name));
            let set = hub.get(&kind(), namespace, name).await?;
            let missing = || {
                format!(
                    "there is no ApplicationSet {name} in {namespace}; see `engine-tenant appset \
                     list`"
                )
            };
            anyhow::Ok((hub, ApplicationSet::new(set.with_context(missing)?)))
        };
        match &self.action {
            Action::Generate(preview) => {
                return preview.run(connection, &self.route.namespace).await;
            }
            Action::List(output) => {
                let sets = hub()
                    .await?
                    .list(&kind(), &self.route.namespace, "")
                    .await?;
                list(
                    &Vec::from_iter(sets.into_iter().map(ApplicationSet::new)),
                    *output,
                )?;
            }
            Action::Get { name, output } => show(&find(name).await?.1, *output)?,
            Action::Pause { name } => {
                let (hub, set) = find(name).await?;
                ensure!(
                    set.outline().is_rolling_sync,
                    "{name} has no rollout to pause: its spec.strategy.type is not RollingSync"
                );
                annotate(
                    &hub,
                    &set,
                    PAUSED,
                    "true".into(),
                    "is paused; syncs that have started will finish",
                )
                .await?;
            }
            Action::Resume { name } => {
                let (hub, set) = find(name).await?;
                annotate(&hub, &set, PAUSED, Value::Null, "is not paused any more").await?;
            }
            Action::Approve { name, id } => {
                let (hub, set) = find(name).await?;
                let Some(held) = set.status().deletion.clone() else {
                    bail!("{name} holds no deletion")
                };
                ensure!(
                    held.id == *id,
                    "the deletion that {name} holds is not {id}; see `engine-tenant appset get \
                     {name}`"
                );
                let news = approval_news(&held);
                annotate(&hub, &set, APPROVED_DELETION, held.id.into(), &news).await?;
            }
        }
        Ok(Outcome::Success)
    }

    async fn ask_engine(&self, connection: &Connection) -> anyhow::Result<Outcome> {
        let client = self.route.connect(connection).await?;
        let sets = Path::new(&["applicationsets"]);
        match &self.action {
            Action::List(output) => list(&client.list(&sets).await?, *output)?,
            Action::Get { name, output } => show(&client.get(&sets.join(name)).await?, *output)?,
            Action::Approve { name, id } => {
                let path = sets.join(
                    name.strip_prefix(&format!("{}/", self.route.namespace))
                        .unwrap_or(name),
                );
                let held: Deletion = client
                    .send(Method::POST, &path.join("approve").with("id", id), None)
                    .await?;
                cli::print_line(printable(&format!(
                    "ApplicationSet {name} {}",
                    approval_news(&held)
                )))?;
            }
            _ => bail!(
                "pausing a set takes a kubeconfig; leave out --server (ARGOCD_SERVER counts as \
                 --server)"
            ),
        }
        Ok(Outcome::Success)
    }
}

fn approval_news(held: &Deletion) -> String {
    format!(
        "will delete {}; their data is retained unless it allows deletion",
        held.applications.join(", ")
    )
}

async fn annotate(
    hub: &Cluster,
    set: &Object,
    key: &str,
    value: Value,
    news: &str,
) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"uid": set.uid(), "annotations": {key: value}}});
    hub.patch(
        &kind(),
        set.namespace(),
        set.name(),
        Patch::Merge(&patch),
        Write::by(WRITE_AS),
    )
    .await?;
    Ok(cli::print_line(printable(&format!(
        "ApplicationSet {} {news}",
        set.name()
    )))?)
}

/// The state in a word.
fn state(status: &Status) -> &'static str {
    let words = [
        (ConditionKind::ErrorOccurred, "Error"),
        (ConditionKind::DeletionHeld, "DeletionHeld"),
        (ConditionKind::RolloutStalled, "Stalled"),
    ];
    match (
        words.iter().find(|(kind, _)| status.holds(kind).is_some()),
        &status.rollout,
    ) {
        (Some((_, word)), _) => word,
        (_, Some(rollout)) if rollout.paused => "Paused",
        (_, Some(rollout)) if rollout.step.is_some() => "Progressing",
        _ if status.conditions.is_empty() => "Unknown",
        _ => "UpToDate",
    }
}

fn step(status: &Status) -> String {
    status
        .rollout
        .as_ref()
        .and_then(|rollout| Some(format!("{}/{}", rollout.step?, rollout.steps)))
        .unwrap_or_default()
}

fn list(sets: &[ApplicationSet], output: Output) -> anyhow::Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print_objects(sets.iter().map(ApplicationSet::object))?);
    }
    let mut table = Table::new(["NAME", "PROJECT", "APPLICATIONS", "STATE", "STEP"]);
    for set in sets {
        let status = set.status();
        let project = set.project();
        table.row([
            set.name(),
            project,
            &status.resources_count.to_string(),
            state(status),
            &step(status),
        ]);
    }
    Ok(cli::print(table)?)
}

fn show(set: &ApplicationSet, output: Output) -> anyhow::Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print(set)?);
    }
    let status = set.status();
    let mut facts = Table::new(["Name:", &format!("{}/{}", set.namespace(), set.name())]);
    facts.row(["Project:", set.project()]);
    facts.row(["State:", state(status)]);
    for kind in [
        ConditionKind::ErrorOccurred,
        ConditionKind::DeletionHeld,
        ConditionKind::RolloutProgressing,
        ConditionKind::InvalidRolloutConfig,
    ] {
        status
            .holds(&kind)
            .into_iter()
            .for_each(|condition| facts.row([&format!("{kind}:"), &condition.message]));
    }
    status
        .deletion
        .iter()
        .for_each(|deletion| facts.row(["To delete:", &deletion.applications.join(", ")]));
    status
        .notices
        .iter()
        .for_each(|notice| facts.row(["Notice:", notice]));
    let rolling = ["STEP", "ROLLOUT", "REVISION", "MESSAGE"]
        .into_iter()
        .filter(|_| status.rollout.is_some());
    let mut table = Table::new(["APPLICATION", "SYNC", "HEALTH"].into_iter().chain(rolling));
    let part = |app: &ListedApplication| {
        status
            .application_status
            .iter()
            .find(|entry| entry.application == app.name)
    };
    let mut apps: Vec<_> = status.resources.iter().collect();
    apps.sort_by_key(|app| {
        part(app)
            .and_then(|entry| entry.step.0)
            .unwrap_or(usize::MAX)
    });
    for app in &apps {
        let rolling = part(app).into_iter().flat_map(|entry| {
            let short = Vec::from_iter(
                entry
                    .target_revisions
                    .iter()
                    .map(|it| it.get(..7).filter(|_| it.len() >= 40).unwrap_or(it)),
            );
            [
                entry.step.to_string(),
                entry.status.to_string(),
                short.join(","),
                entry.message.clone(),
            ]
        });
        let sync = app.status.map(|status| status.to_string());
        let health = app.health.as_ref().map(|health| health.status.to_string());
        let facts = [
            app.name.clone(),
            sync.unwrap_or_default(),
            health.unwrap_or_default(),
        ];
        table.row(facts.into_iter().chain(rolling));
    }
    cli::print(format_args!("{facts}\n{table}"))?;
    if status.resources_count > apps.len() {
        cli::print_line(format_args!(
            "and {} more",
            status.resources_count - apps.len()
        ))?;
    }
    Ok(())
}
