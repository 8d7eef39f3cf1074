//! Tandem's application engine: syncs tenants' repositories with namespace permissions only.

mod client;
mod commands;
mod run;

#[cfg(test)]
mod manual_tests;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tandem_configsync::rootsync::reposync;
use tandem_manifest::Object;
use tandem_service::cli::{self, Connection, Outcome, Output};
use tenant_model::{application, applicationset, project};

/// Syncs tenants' repositories to Kubernetes, with namespace permissions only
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    App(client::App),
    Proj(client::Proj),
    Repo(client::Repo),
    /// Print the CustomResourceDefinitions
    Crds(Output),
    Appset(commands::appset::Command),
    Cluster(commands::cluster::Command),
    /// Run the controllers
    Run(run::Args),
    Health(commands::health::Command),
    /// Check every Application of a platform against its project and root's claims, without a
    /// cluster
    Vet(commands::review::Vet),
    /// Print the objects that a platform's Applications and ApplicationSets declare
    Render(commands::review::Render),
    /// Show what a change to the platform or to a tenant's repository would do to the Applications
    Diff(commands::review::Diff),
    /// Print a kind's JSON Schema, for editors
    Schema(commands::schema::Schema),
    Completions(cli::Completions),
}

fn main() -> ExitCode {
    let Cli {
        connection,
        command,
    } = Cli::parse();
    cli::main(async move {
        match command {
            Command::App(command) => command.run(&connection).await,
            Command::Proj(command) => command.run(&connection).await,
            Command::Repo(command) => command.run(&connection).await,
            Command::Completions(command) => Ok(command.run::<Cli>()?),
            Command::Crds(output) => crds(output),
            Command::Appset(command) => command.run(&connection).await,
            Command::Cluster(command) => command.run(&connection).await,
            Command::Run(args) => run::run(&connection, args).await,
            Command::Health(command) => command.run(),
            Command::Vet(command) => command.run().await,
            Command::Render(command) => command.run().await,
            Command::Diff(command) => command.run().await,
            Command::Schema(command) => command.run(),
        }
    })
}

fn crds(output: Output) -> anyhow::Result<Outcome> {
    let mut crds = Vec::new();
    for crd in [application::crd(), project::crd(), applicationset::crd()] {
        crds.push(Object(serde_json::to_value(crd)?));
    }
    crds.push(reposync::crd());
    output.format.unwrap_or_default().print_objects(&crds)?;
    Ok(Outcome::Success)
}
