//! `cargo demo`: both engines on a real local control plane, with every line read from the cluster.

mod rollout;
mod setup;
mod steps;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use setup::{Demo, heading, say};
use tandem_service::{
    cli::{self, Outcome, print_note},
    run::shutdown_on_signal,
};
use tandem_tests::sandbox::Program;

/// Runs Tandem on a local Kubernetes control plane
#[derive(Parser)]
#[command(name = "cargo demo")]
struct Args {
    /// Exit after the last step, instead of staying up
    #[arg(long)]
    once: bool,
}

fn main() -> ExitCode {
    let Args { once } = Args::parse();
    // Its links to the console hold tokens for its own throwaway cluster.
    cli::reveal_credentials();
    cli::main(async move {
        // Signals are not handled yet, so Ctrl-C stops the build at once.
        heading("Building engine-root and engine-tenant")?;
        say("the first build takes a minute or two; later runs reuse it")?;
        Program::build_engines()?;
        let stop = shutdown_on_signal()?;
        let Some(demo) = stop.run_until_cancelled(Demo::start()).await.transpose()? else {
            return Ok(Outcome::Findings);
        };
        match stop.run_until_cancelled(run_steps(&demo)).await {
            None => return Ok(Outcome::Findings),
            Some(Err(error)) => {
                print_note(demo.logs());
                return Err(error);
            }
            Some(Ok(())) if once => {}
            Some(Ok(())) => {
                demo.print_instructions().await?;
                stop.cancelled().await;
            }
        }
        Ok(Outcome::Success)
    })
}

/// Each step leaves the platform synced and healthy for the next.
async fn run_steps(demo: &Demo) -> Result<()> {
    steps::platform(demo).await?;
    steps::apps(demo).await?;
    steps::network_policy(demo).await?;
    steps::quota(demo).await?;
    steps::developer(demo).await?;
    steps::guard(demo).await?;
    rollout::run_steps(demo).await
}
