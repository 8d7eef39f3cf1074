//! `engine-tenant cluster`.

mod add;
mod credentials;
mod list;

use std::time::Duration;

use anyhow::Context;
use tandem_service::cli::{Connection, Outcome, Output};
use tandem_sync::{Cluster, Kind};
use tenant_model::cluster::{Registration, SELECTOR};
use tenant_state::clusters::credentials::client_config;

use self::{add::Add, list::list};

const FIELD_MANAGER: &str = "tandem-cli";
/// How long to wait for a cluster whose credentials are tested.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(10);

/// Register and list the clusters that Applications may deploy to
#[derive(clap::Args)]
pub struct Command {
    /// The engine's namespace
    #[arg(long, short, global = true, default_value = "argocd")]
    namespace: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Register the cluster of a kubeconfig context
    Add(Box<Add>),
    /// List the clusters, and try each one's credentials from here
    List(Output),
}

fn secrets() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

impl Command {
    /// Runs the command against the engine's cluster.
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let hub = Cluster::new(connection.config().await?)?;
        let stored = hub
            .list(&secrets(), &self.namespace, SELECTOR)
            .await
            .context("cannot list the cluster Secrets")?;
        match self.action {
            Action::Add(add) => add.run(connection, &hub, &self.namespace, &stored).await,
            Action::List(output) => list(&hub, &stored, output).await,
        }
    }
}

/// A client with a registration's credentials. The engine's own cluster may have none.
async fn connect(registration: &Registration, hub: &Cluster) -> anyhow::Result<Cluster> {
    let Some(access) = registration.access.clone()? else {
        return Ok(hub.clone());
    };
    let (config, _) = client_config(&access, &registration.server)
        .await
        .map_err(anyhow::Error::msg)?;
    Ok(Cluster::new(config)?)
}
