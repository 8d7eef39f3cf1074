//! The command line. Each command has a file, and those that belong together have a folder:
//! [`install`] puts Tandem on a cluster, and [`review`] checks a change before it is merged.

mod approve;
mod convert;
mod explain;
mod history;
mod install;
mod pause;
mod review;
mod run;
mod selection;
mod status;
mod sync;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tandem_configsync::rootsync;
use tandem_service::cli::{self, Connection, Outcome, Output};

use self::{
    approve::Approve,
    explain::Explain,
    history::History,
    pause::{Pause, Resume},
    run::Run,
    status::Status,
    sync::Sync,
};

/// The field manager of the annotations that commands write. It is not `kubectl`'s, whose
/// annotations count as drift, and not the controller's.
const FIELD_MANAGER: &str = "tandem-cli";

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
    /// Write a repository in Config Sync's hierarchy format again as an unstructured one
    Convert(convert::Convert),
    /// Print the objects that a platform repository expands to
    Render(review::Render),
    /// Check a platform repository for each of its clusters, without connecting to one
    Vet(review::Vet),
    /// Show what syncing a folder would do, against the cluster or another revision
    Diff(review::Diff),
    /// Print a kind's JSON Schema, for editors
    Schema(review::Schema),
    /// Show each RootSync's commit, errors, health and held deletions
    Status(Status),
    /// Show who owns an object, from which file and commit, and how it has drifted lately
    Explain(Explain),
    /// Fetch now, retry what has failed, and wait for the outcome
    Sync(Sync),
    /// Approve the deletions that are held at a commit
    Approve(Approve),
    /// Stop applying and repairing for a while
    Pause(Pause),
    /// End a pause
    Resume(Resume),
    /// Show both engines' audit records: who did what, and when
    History(History),
    /// Run the controller
    Run(Run),
    /// Print the CustomResourceDefinitions that the controller needs
    Crds(Output),
    Completions(cli::Completions),
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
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
            Command::Convert(command) => command.run(),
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
            Command::History(command) => command.run(&connection).await,
            Command::Run(command) => command.run(&connection).await,
            Command::Crds(output) => {
                let format = output.format.unwrap_or_default();
                format.print_objects(&rootsync::crds())?;
                Ok(Outcome::Success)
            }
        }
    })
}
