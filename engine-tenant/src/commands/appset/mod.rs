//! `engine-tenant appset`.

mod preview;
mod show;

use anyhow::{bail, ensure};
use axum::http::Method;
use serde_json::json;
use tandem_audit::Requester;
use tandem_manifest::{Object, printable};
use tandem_service::cli::{self, Connection, Outcome, Output};
use tandem_sync::{Cluster, Patch, Write};
use tenant_model::applicationset::{
    APPROVED_DELETION, ApplicationSet, PAUSED, kind, status::Deletion,
};

use self::show::{print_list, print_set};
use crate::client::{ConnectionFlags, Path};

/// It is not one of kubectl's, so that the root engine leaves these annotations on a set that it
/// owns.
const FIELD_MANAGER: &str = "tandem-cli";

/// Preview, inspect and manage ApplicationSets
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: ConnectionFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the Applications that the sets in a file would generate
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
    /// Resume a paused rollout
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
        match &self.action {
            Action::Generate(preview) => {
                return preview.run(connection, &self.route.namespace).await;
            }
            _ if self.route.is_remote() => self.run_through_api(connection).await?,
            Action::List(output) => {
                let hub = Cluster::new(connection.config().await?)?;
                let objects = hub.list(&kind(), &self.route.namespace, "").await?;
                let sets: Vec<_> = objects.into_iter().map(ApplicationSet::new).collect();
                print_list(&sets, *output)?;
            }
            Action::Get { name, output } => {
                let (_, set) = self.find(connection, name).await?;
                print_set(&set, *output)?;
            }
            Action::Pause { name } => {
                let (hub, set) = self.find(connection, name).await?;
                ensure!(
                    set.outline().is_rolling_sync,
                    "{name} has no rollout to pause: its spec.strategy.type is not RollingSync"
                );
                annotate(&hub, &set, PAUSED, Some("true")).await?;
                print_result(set.name(), "is paused; syncs that have started will finish")?;
            }
            Action::Resume { name } => {
                let (hub, set) = self.find(connection, name).await?;
                annotate(&hub, &set, PAUSED, None).await?;
                print_result(set.name(), "is not paused any more")?;
            }
            Action::Approve { name, id } => {
                let (hub, set) = self.find(connection, name).await?;
                let Some(held) = &set.status().deletion else {
                    bail!("{name} holds no deletion")
                };
                ensure!(
                    held.id == *id,
                    "the deletion that {name} holds is not {id}; see `engine-tenant appset get \
                     {name}`"
                );
                annotate(&hub, &set, APPROVED_DELETION, Some(&held.id)).await?;
                print_approval(set.name(), held)?;
            }
        }
        Ok(Outcome::Success)
    }

    /// Connects to the engine's cluster, and gets a set. `name` may be `NAMESPACE/NAME`.
    async fn find(
        &self,
        connection: &Connection,
        name: &str,
    ) -> anyhow::Result<(Cluster, ApplicationSet)> {
        let hub = Cluster::new(connection.config().await?)?;
        let (namespace, name) = name
            .split_once('/')
            .unwrap_or((&self.route.namespace, name));
        let Some(set) = hub.get(&kind(), namespace, name).await? else {
            bail!(
                "there is no ApplicationSet {name} in {namespace}; see `engine-tenant appset list`"
            )
        };
        Ok((hub, ApplicationSet::new(set)))
    }

    /// The actions that work with `--server`.
    async fn run_through_api(&self, connection: &Connection) -> anyhow::Result<()> {
        let client = self.route.connect(connection).await?;
        let sets = Path::new(&["applicationsets"]);
        match &self.action {
            Action::List(output) => print_list(&client.list(&sets).await?, *output),
            Action::Get { name, output } => {
                print_set(&client.get(&sets.join(name)).await?, *output)
            }
            Action::Approve { name, id } => {
                let own_namespace = format!("{}/", self.route.namespace);
                let set = sets.join(name.strip_prefix(&own_namespace).unwrap_or(name));
                let path = set.join("approve").with("id", id);
                let held: Deletion = client.send(Method::POST, &path, None).await?;
                print_approval(name, &held)
            }
            _ => bail!(
                "pausing a set takes a kubeconfig; leave out --server (ARGOCD_SERVER counts as \
                 --server)"
            ),
        }
    }
}

/// Sets an annotation, or removes it if `value` is `None`, and names the caller for the audit trail.
async fn annotate(
    hub: &Cluster,
    set: &Object,
    key: &str,
    value: Option<&str>,
) -> anyhow::Result<()> {
    let requester = Requester::user(tandem_audit::username(hub).await?);
    let annotations = requester.annotations(set, key, value);
    let patch = json!({"metadata": {"uid": set.uid(), "annotations": annotations}});
    let write = Write::by(FIELD_MANAGER);
    hub.patch(
        &kind(),
        set.namespace(),
        set.name(),
        Patch::Merge(&patch),
        write,
    )
    .await?;
    Ok(())
}

fn print_approval(name: &str, held: &Deletion) -> anyhow::Result<()> {
    let applications = held.applications.join(", ");
    let result =
        format!("will delete {applications}; their data is retained unless it allows deletion");
    print_result(name, &result)
}

fn print_result(name: &str, result: &str) -> anyhow::Result<()> {
    cli::print_line(printable(&format!("ApplicationSet {name} {result}")))?;
    Ok(())
}
