//! Tandem's platform engine.

mod commands;
mod controller;
mod deletion;
mod desired;
#[cfg(test)]
mod fuzzing;
mod generated;
mod install;
mod platform;
mod remotes;
mod review;
mod rootsync;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tandem_service::cli::{self, Connection, Outcome, Output};

/// Keeps a cluster equal to its platform repository
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 success, 1 findings or differences, 2 could not run"
)]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a new platform repository
    Init(install::Init),
    /// Install a platform repository on a cluster; safe to repeat
    Bootstrap(install::Bootstrap),
    /// Remove the root engine, and leave what it manages running
    Uninstall(install::Uninstall),
    /// Print the objects that a platform repository stands for
    Render(commands::Render),
    /// Check a platform repository for each of its clusters, with no cluster at hand
    Vet(review::Vet),
    /// Show what syncing a folder would do, against the cluster or another revision
    Diff(review::Diff),
    /// Print a kind's JSON Schema, for editors
    Schema(review::Schema),
    /// Show each RootSync's commit, errors, health and held deletions
    Status(commands::Status),
    /// Say who owns an object, from which file and commit, and how it has drifted lately
    Explain(commands::Explain),
    /// Fetch now, retry what has failed, and wait for the outcome
    Sync(commands::Sync),
    /// Let the deletions that are held at a commit go ahead
    Approve(commands::Approve),
    /// Stop applying and repairing for a while
    Pause(commands::Pause),
    /// End a pause
    Resume(commands::Resume),
    /// Run the controller
    Run(commands::Run),
    /// Print the CustomResourceDefinitions that the controller needs
    Crds(Output),
    Completions(cli::Completions),
}

fn main() -> ExitCode {
    let Cli {
        connection,
        command,
    } = Cli::parse();
    cli::main(async move {
        match command {
            Command::Completions(command) => Ok(command.run::<Cli>()?),
            Command::Init(command) => command.run(),
            Command::Bootstrap(command) => command.run(&connection).await,
            Command::Uninstall(command) => command.run(&connection).await,
            Command::Render(command) => command.run().await,
            Command::Vet(command) => command.run().await,
            Command::Diff(command) => command.run(&connection).await,
            Command::Schema(command) => command.run(),
            Command::Status(command) => command.run(&connection).await,
            Command::Explain(command) => command.run(&connection).await,
            Command::Sync(command) => command.run(&connection).await,
            Command::Approve(command) => command.run(&connection).await,
            Command::Pause(command) => command.run(&connection).await,
            Command::Resume(command) => command.run(&connection).await,
            Command::Run(command) => command.run(&connection).await,
            Command::Crds(output) => {
                output
                    .format
                    .unwrap_or_default()
                    .print_objects(&rootsync::crds())?;
                Ok(Outcome::Success)
            }
        }
    })
}
